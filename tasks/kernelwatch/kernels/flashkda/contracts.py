"""The calls that FlashKDA must answer."""

from collections.abc import Iterator

from kernelwatch.kernels.flashkda.specs import HERE, FlashKdaOptions, KdaSpec
from kernelwatch.ops import Argument, Case, Contract, Count, Option
from kernelwatch.ops.contract import BATCHES, HARD_VALUES, HEADS, PAST_GRID, Fields


def _spec(fields: Fields) -> KdaSpec:
    """Packed sequences are about `tokens` and `later` long, in turns."""
    fields = dict(fields)
    pair, sequences = (fields.pop("tokens"), fields.pop("later")), fields.pop("sequences")
    dtype = fields.pop("state", "bfloat16")
    if sequences > 1 or fields.get("padding") or fields.get("bounds"):
        fields |= {"batch": 1, "bounds": fields.get("bounds", "int64")}
    lengths = tuple(pair[index % 2] + index // 2 % 3 for index in range(sequences))
    return KdaSpec(lengths, **({"state_in": dtype, "state_out": dtype} | fields))


def contracts(options: FlashKdaOptions) -> Iterator[Contract]:
    wide = Argument(4, (-10, 3, 13), HARD_VALUES)
    yield Contract(
        Case("flashkda.fwd", "", f"{HERE}.forward:Forward", KdaSpec(()), options.seed),
        arguments={
            **dict.fromkeys("qkv", wide),
            "g": Argument(4, (-10, 3, 5, 13)),
            "beta": Argument(3, (-10, 3, 5, 13)),
            "initial_state": Argument(4, (-10, 3, 13)),
            "out": Argument(4),
            "final_state": Argument(4),
            "dt_bias": Argument(2),
        },
        counts={
            "tokens": Count(21, (3, 7, 47, 49, 65), (*range(1, 33), *range(1, 65), *range(1, 65), *range(65, 321, 5))),
            "heads": Count(2, (3, 5, 7, 9, 17, 33), HEADS),
            "batch": Count(2, (5, 9), BATCHES),
            "sequences": Count(1, (2, 7, 33), (1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 3, 4, 5, 7)),
            "later": Count(47, (), (0, 0, 0, 1, 16, 32, *range(49))),
        },
        options={
            "packed": Option({"sequences": 3}),
            "no-initial-state": Option({"state_in": None}),
            "no-final-state": Option({"state_out": None}),
            "float32-state": Option({"state": "float32"}),
            "scale": Option({"scale": 0.5}, masks_or_scales=True),
            "lower-bound": Option({"lower_bound": -1.5}, masks_or_scales=True),
            "little-decay": Option({"lower_bound": -0.25}),
            "padded": Option({"padding": 15}, promised=False),
            "int32-bounds": Option({"bounds": "int32"}, promised=False),
        },
        independent={
            "batch": {"batch": 3},
            "sequences": {"sequences": 3},
            "padding": {"padding": 15},
            "heads": {"heads": 3},
        },
        aliases={"state-in-place": ("initial_state", "final_state"), "q-is-k": ("q", "k")},
        past_grid={
            name: {
                "tokens": 1,
                "later": 1,
                "heads": 1,
                name: PAST_GRID,
                "no-initial-state": True,
                "no-final-state": True,
            }
            for name in ("batch", "sequences")
        },
        spec=_spec,
    )
