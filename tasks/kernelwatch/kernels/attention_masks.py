"""A masked attention call as the plain ones that it amounts to, since most kernels take no mask."""

from collections.abc import Iterator
from typing import Any

import torch

from kernelwatch.calls.model import UnfitError

_HIDES_FROM = -1e4  # Added to a score, this leaves it no weight even in float32.
_UNFIT = "its mask is more than causal or padding"
Arguments = dict[str, Any]


def without_mask(attn_mask: torch.Tensor | None = None, **call: Any) -> Iterator[Arguments]:
    """Padding is cut off, so members that are padded differently each become a call. A causal mask becomes the flag."""
    if attn_mask is None or (seen := _seen(attn_mask)).all():
        yield call
        return
    along = 1 if call.get("tensor_layout") == "NHD" else 2
    queries, keys = (call[name].shape[along] for name in "qk")
    seen = seen[(None,) * (4 - seen.dim())].expand(-1, -1, -1, keys)
    if not (seen == seen[:, :1]).all():
        raise UnfitError(_UNFIT)
    seen = seen[:, 0].expand(-1, queries, -1).tril() if call.get("is_causal") else seen[:, 0]
    members = [slice(None)] if (seen == seen[:1]).all() else [slice(at, at + 1) for at in range(len(seen))]
    for member, (rows, columns, is_causal) in [(each, _unpadded(seen[each][0])) for each in members]:
        parts = zip("qkv", (rows, columns, columns), strict=True)
        yield call | {name: _kept(call[name][member], along, kept) for name, kept in parts} | {"is_causal": is_causal}


def _seen(mask: torch.Tensor) -> torch.Tensor:
    if mask.dtype is torch.bool:
        return mask
    if not ((seen := mask == 0) | (mask <= _HIDES_FROM)).all():
        raise UnfitError("its mask adds a bias to the scores")
    return seen


def _possible_keys(seen: torch.Tensor) -> Iterator[torch.Tensor]:
    """All of them, or else those of the widest row that does not see all. Only then are the rows counted."""
    yield seen.new_ones(seen.shape[1])
    if (widest := seen[(seen.sum(1) % seen.shape[1]).argmax()]).any():
        yield widest


def _unpadded(seen: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, bool]:
    """The queries and the keys that are no padding, and whether they attend causally."""
    every_row = seen.new_ones(len(seen))
    for keys in _possible_keys(seen):
        for rows in (every_row, keys) if len(seen) == len(keys) else (every_row,):
            inner = _kept(_kept(seen, 0, rows), 1, keys)
            if _sees_only(seen, rows, keys) and (inner.all() or torch.equal(inner, torch.ones_like(inner).tril_())):
                return rows, keys, not inner.all()
    raise UnfitError(_UNFIT)


def _sees_only(seen: torch.Tensor, rows: torch.Tensor, keys: torch.Tensor) -> bool:
    """Models keep a padded query from having no key at all, by letting it see itself or everything."""
    others = seen[:, ~keys].sum(1)
    if rows.all():
        return not others.any()
    return bool(torch.where(rows, others == 0, (others == seen.diagonal()) | seen.all(1)).all())


def _kept(x: torch.Tensor, along: int, kept: torch.Tensor) -> torch.Tensor:
    """A view, if the padding is at the ends."""
    if kept.all():
        return x
    places = kept.nonzero()[:, 0]
    first, last = places[[0, -1]].tolist()
    return x.narrow(along, first, len(places)) if last - first + 1 == len(places) else x.index_select(along, places)
