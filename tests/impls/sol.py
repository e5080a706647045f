from functools import partial

import torch


def masked(
    q,
    k,
    v,
    *,
    scale=None,
    tau=1.0,
    thresh_type="diag",
    int8_qk=False,
    int8_pv=False,
    sink_blocks=(0, 0),
    sink_q=(0, 0),
    bug=None,
):
    """Sol as dense attention in which each key and value outside the routed blocks is its block's mean."""
    q, k, v = (x.transpose(1, 2).float() for x in (q, k, v))
    q = q * (scale if scale and bug != "scale_ignored" else 128**-0.5)
    block = torch.arange(q.shape[2]) // 64
    members = torch.nn.functional.one_hot(block).float().T
    mean_q, mean_k, mean_v = (
        members @ x / (64 if bug == "tail_block_counted_as_64" else members.sum(1, keepdim=True)) for x in (q, k, v)
    )
    scores = mean_q @ mean_k.mT
    if thresh_type == "diag" or bug == "threshold_type_ignored":
        deviation = (mean_q.square() @ mean_k.var(2, correction=0, keepdim=True).mT + 4.8e-7).sqrt()
    else:
        deviation = (scores.var(3, correction=0, keepdim=True) + 4.8e-7).sqrt()
    tau = {"tau_a_tenth_high": tau + 0.1, "always_dense": -1e4}.get(bug, tau)
    centre = 0 if bug == "threshold_not_centred" else scores.mean(3, keepdim=True)
    index = torch.arange(len(members))
    exact = (scores > centre + tau * deviation) | ((index - index[:, None]).abs() <= (bug != "neighbours_not_exact"))
    exact[
        ...,
        0 if bug == "sink_start_ignored" else sink_blocks[0] : sink_blocks[1]
        - (bug == "sink_one_block_short" and any(sink_blocks)),
    ] = True
    if bug != "sink_rows_ignored":
        exact[..., sink_q[0] : sink_q[1], :] = True
    exact = exact[:, :, block][..., block]
    weights = torch.where(
        exact, q @ k.mT, -torch.inf if bug == "pooled_blocks_dropped" else q @ mean_k[:, :, block].mT
    ).softmax(-1)
    return ((weights * exact) @ v + (weights * ~exact) @ mean_v[:, :, block]).transpose(1, 2).bfloat16()


_NAMES = """scale_ignored tail_block_counted_as_64 threshold_type_ignored tau_a_tenth_high always_dense
    threshold_not_centred neighbours_not_exact sink_start_ignored sink_one_block_short sink_rows_ignored
    pooled_blocks_dropped"""
BUGS = _NAMES.split()
globals().update({bug: partial(masked, bug=bug) for bug in BUGS})
