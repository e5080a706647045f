"""The least Triton kernel. It has a file of its own because Triton may not be installed."""

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def set_flag(flag: tl.tensor) -> None:
    tl.store(flag, 1)
