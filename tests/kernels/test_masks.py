"""The plain calls that stand for a masked one give the same answer."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention as attend

from kernelwatch.calls.model import UnfitError
from kernelwatch.kernels.attention import pytorch_attention
from kernelwatch.kernels.attention_masks import without_mask

TOKENS = 6
KEPT = st.lists(st.booleans(), min_size=TOKENS, max_size=TOKENS).filter(lambda kept: sum(kept) > 1)


def plain_calls(mask, batch, queries=TOKENS, is_causal=False):
    """How many queries and keys each of them has, once their answer has been found right."""
    q, k, v = torch.randn(3, batch, 2, TOKENS, 8, generator=torch.Generator().manual_seed(0))
    q, sizes = q[:, :, :queries], []

    def plain(**call):
        sizes.extend([(call["q"].shape[2], call["k"].shape[2])] * len(call["q"]))
        return pytorch_attention(**call)

    found = without_mask(plain, mask, q=q, k=k, v=v, tensor_layout="HND", is_causal=is_causal)
    whole = mask.expand(*mask.shape[:-2], queries, -1).tril() if is_causal else mask
    torch.testing.assert_close(found, attend(q, k, v, whole))
    return sizes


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
    sizes = plain_calls(mask, len(kept))
    assert all(queries == keys >= sum(member) for (queries, keys), member in zip(sizes, members, strict=True))


@given(st.lists(KEPT, min_size=1, max_size=3), st.sampled_from([1, 4, TOKENS]), st.booleans())
def test_one_row_of_a_mask_may_stand_for_all_queries(members, queries, as_addends):
    mask = torch.tensor(members)[:, None, None]
    sizes = plain_calls(torch.where(mask, 0, -1e9) if as_addends else mask, len(members), queries)
    assert sizes == [(sum(each) if queries == TOKENS else queries, sum(each)) for each in members]


@given(st.lists(KEPT, min_size=TOKENS, max_size=TOKENS), st.booleans())
def test_any_mask_is_refused_or_answered_rightly(rows, is_causal):
    try:
        assert plain_calls(torch.tensor(rows), 1, is_causal=is_causal)
    except UnfitError as reason:
        assert "mask" in str(reason)
