"""What the passes of a user's model measured."""

from kernelwatch.support.records import Record

IN_A_MODEL = "model-1"
"""The method by which a model's calls are timed on a GPU."""
EXACT = "exact"


class Distance(Record):
    """From the exact pass's output."""

    error: float
    """Relative, in the L2 norm. For tokens, the share that differ."""
    changed_tokens: float | None = None
    psnr: float | None = None


class ModelOutput(Record):
    loss: Distance
    noise: Distance
    """Of a second exact pass."""
    roundings: list[Distance] = []
    """Of passes with emulations of the method."""
    pictures: list[str] = []
    """On request, the exact one and the kernel's, as PNG in base 64."""


class Choice(Record):
    keep_exact: list[str]
    exact_share: float
    """Of the work of the calls that the kernel can take."""
    loss: float
    ms: float
    """Of the op's calls, whether they are kept exact or not."""


class Search(Record):
    passes: int
    budget: float | None
    tried: list[Choice]
    ends: list[Choice]
    """With only the first and the last layers kept exact."""
    best: Choice | None = None
    """As it came out when it was run again."""


class ModelRun(Record):
    judged: int = 0
    """How many of the model's calls were, as the next two count others."""
    kept_exact: int = 0
    fell_back: dict[str, int] = {}
    """By the reason."""
    layer_losses: dict[str, float] = {}
    """The worst of each layer's calls, the largest first."""
    outputs: dict[str, ModelOutput] = {}
    remarks: list[str] = []
    search: Search | None = None

    @property
    def share_fallen_back(self) -> float:
        fell_back = sum(self.fell_back.values())
        return fell_back / (fell_back + self.judged + self.kept_exact or 1)

    @property
    def noise(self) -> float:
        return max((each.noise.error for each in self.outputs.values()), default=0)
