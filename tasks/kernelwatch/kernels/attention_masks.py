"""A masked attention call as the plain ones that it amounts to, since most kernels take no mask."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from kernelwatch.calls.model import UnfitError
from kernelwatch.kernels.attention_calls import Attend

_HIDES_FROM = -1e4  # Added to a score, this leaves it no weight even in float32.
_UNFIT = "its mask is more than causal or padding"


def without_mask(attend: Attend, /, attn_mask: torch.Tensor | None = None, **call: Any) -> torch.Tensor:
    """Padding is cut off, so members that are padded differently each become a call. A causal mask becomes the flag.

    PyTorch answers the padded queries, since a model's output may hold their rows too.
    """
    if attn_mask is None or (seen := _seen(attn_mask)).all():
        return attend(**call)

    def swapped(x: torch.Tensor) -> torch.Tensor:
        return x.transpose(1, 2) if call.get("tensor_layout") == "NHD" else x

    q, k, v = (swapped(call[name]) for name in "qkv")
    seen, mask = (x[(None,) * (4 - x.dim())].expand(-1, -1, -1, k.shape[2]) for x in (seen, attn_mask))
    if not (seen == seen[:, :1]).all():
        raise UnfitError(_UNFIT)
    mask, seen = mask[:, :1].expand(-1, -1, q.shape[2], -1), seen[:, 0]
    if call.get("is_causal"):
        mask = (seen := seen.expand(-1, q.shape[2], -1).tril())[:, None]
    members = [slice(None)] if (seen == seen[:1]).all() else [slice(at, at + 1) for at in range(len(seen))]
    output, plans = torch.empty_like(q), [_unpadded(seen[each][0], q.shape[2]) for each in members]
    for member, (rows, keys, is_causal) in zip(members, plans, strict=True):
        parts = zip("qkv", (q, k, v), (rows, keys, keys), strict=True)
        cut = {name: swapped(_kept(x[member], 2, kept)) for name, x, kept in parts}
        output[member, :, rows] = swapped(attend(**call | cut | {"is_causal": is_causal}))
        if not rows.all():
            padded = (q[member, :, ~rows], k[member], v[member], mask[member, :, ~rows])
            grouped = k.shape[1] != q.shape[1]
            output[member, :, ~rows] = scaled_dot_product_attention(
                *padded, scale=call.get("sm_scale"), enable_gqa=grouped
            )
    return swapped(output)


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


def _unpadded(seen: torch.Tensor, queries: int) -> tuple[torch.Tensor, torch.Tensor, bool]:
    """The queries and the keys that are no padding, and whether they attend causally. One row may stand for all.

    Where there are as many queries as keys they are cut alike, since some kernels take nothing else.
    """
    every_row = seen.new_ones(queries)
    for keys in _possible_keys(seen):
        for rows in (keys, every_row) if queries == len(keys) else (every_row,):
            among = rows if len(seen) == queries else every_row[:1]
            inner = _kept(_kept(seen, 0, among), 1, keys)
            is_whole = bool(inner.all())
            is_causal = not is_whole and len(seen) > 1 and torch.equal(inner, torch.ones_like(inner).tril_())
            if (is_whole or is_causal) and _sees_only(seen, among, keys):
                return rows, keys, is_causal
    raise UnfitError(_UNFIT)


def _sees_only(seen: torch.Tensor, rows: torch.Tensor, keys: torch.Tensor) -> bool:
    """Models keep a padded query from having no key at all, by letting it see itself or everything."""
    is_clear = (others := seen[:, ~keys].sum(1)) == 0
    if rows.all():
        return bool(is_clear.all())
    return bool((is_clear | (~rows & ((others == seen.diagonal()) | seen.all(1)))).all())


def _kept(x: torch.Tensor, along: int, kept: torch.Tensor) -> torch.Tensor:
    """A view, if the padding is at the ends."""
    if kept.all():
        return x
    places = kept.nonzero()[:, 0]
    first, last = places[[0, -1]].tolist()
    return x.narrow(along, first, len(places)) if last - first + 1 == len(places) else x.index_select(along, places)
