"""What the cases of Sage2 and Sol share."""

from kernelwatch.ops import Case, Layout, Mode

MOST_SCORES_ON_CPU = 2**28
ADAPTERS = {
    function: f"kernelwatch.kernels.attention_calls:{adapter}"
    for function, adapter in {
        "torch.ops.aten.scaled_dot_product_attention": "from_pytorch",
        "torch.nn.attention.flex_attention:flex_attention": "from_flex",
        "torch.nn.attention.varlen:varlen_attn": "from_pytorch_varlen",
        "flash_attn:flash_attn_func": "from_flash",
        "flash_attn:flash_attn_varlen_func": "from_flash_varlen",
        "flash_attn_interface:flash_attn_func": "only_counted",
        "flash_attn_interface:flash_attn_varlen_func": "only_counted",
        "xformers.ops:memory_efficient_attention": "only_counted",
    }.items()
}


def large_offset_cases(case: Case, memory_gib: tuple[int, int] = (22, 42)) -> list[Case]:
    """Real fused-QKV buffers of 56 heads of 128, just past 2^31 and 2^32 elements."""
    fused = case.variant("", mode=Mode.EQUALS_CONTIGUOUS, layout=Layout.FUSED, full_size=True)
    return [
        fused.variant(f"large/{tokens}", {"tokens": tokens, "heads": 56}, memory_gib=gib)
        for tokens, gib in zip((102_400, 200_704), memory_gib, strict=True)
    ]
