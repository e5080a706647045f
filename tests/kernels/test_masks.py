"""The plain calls that stand for a masked one give the same answers for every token that is no padding."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention as attend

from kernelwatch.calls.model import UnfitError
from kernelwatch.kernels.attention_masks import without_mask

TOKENS = 6
KEPT = st.lists(st.booleans(), min_size=TOKENS, max_size=TOKENS).filter(lambda kept: sum(kept) > 1)


def answers(mask, batch):
    """The real answers, and those of the plain calls, with NaN for each query that they leave out."""
    q, k, v = torch.randn(3, batch, 2, TOKENS, 8, generator=torch.Generator().manual_seed(0))
    found = torch.full_like(q, torch.nan)
    for call in without_mask(mask, q=q, k=k, v=v):
        out = attend(call["q"], call["k"], call["v"], is_causal=call.get("is_causal", False))
        members, rows = (q[:, 0, :, 0, None] == call["q"][:, 0, :, 0].flatten()).nonzero().T[:2]
        found[members, :, rows] = out.transpose(1, 2).flatten(0, 1)
    return attend(q, k, v, mask), found


@given(st.lists(KEPT, min_size=1, max_size=3), st.booleans(), st.sampled_from(["keys", "nothing", "itself", "all"]))
def test_padding_is_cut_off(members, is_causal, padded_queries_see):
    kept = torch.tensor(members)
    mask = kept[:, None, None].expand(-1, 1, TOKENS, -1)
    mask = mask.tril() if is_causal else mask
    if padded_queries_see != "keys":
        mask = mask & kept[:, None, :, None]
    if padded_queries_see == "itself":
        mask = mask | torch.eye(TOKENS, dtype=torch.bool)
    if padded_queries_see == "all":
        mask = mask | ~kept[:, None, :, None]
    real, found = (x.transpose(1, 2)[kept] for x in answers(mask, len(kept)))
    torch.testing.assert_close(found, real)


@given(st.lists(KEPT, min_size=TOKENS, max_size=TOKENS))
def test_any_mask_is_refused_or_answered_rightly(rows):
    try:
        real, found = answers(torch.tensor(rows), 1)
    except UnfitError as reason:
        assert "mask" in str(reason)
    else:
        assert not found.isnan().all()
        torch.testing.assert_close(found.where(~found.isnan(), real), real)
