"""CuTe DSL classes with the slot's interface. They compute nothing; only their PTX matters."""

import cutlass
from cutlass import cute
from cutlass._mlir.dialects import llvm

_ONE_MMA = """{
.reg .f32 d<4>; .reg .b32 z; mov.b32 z, 0;
mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3
  {d0, d1, d2, d3}, {z, z, z, z}, {z, z}, {d0, d1, d2, d3}, z, {0, 0}, z, {0, 0};
}"""


class BlockScaled:
    instructions = _ONE_MMA

    def __init__(self, accumulator, vector_size, tile, epilogue_tile):
        pass

    @cute.kernel
    def kernel(self):
        llvm.inline_asm(None, [], self.instructions, "", has_side_effects=True)

    @cute.jit
    def __call__(self, a, b, sfa, sfb, c, clusters: cutlass.Constexpr, stream):
        self.kernel().launch(grid=(1, 1, 1), block=(32, 1, 1), stream=stream)


class FusedAlpha(BlockScaled):
    @cute.jit
    def __call__(self, a, b, sfa, sfb, c, alpha, clusters: cutlass.Constexpr, stream):
        self.kernel().launch(grid=(1, 1, 1), block=(32, 1, 1), stream=stream)


class NoTensorCores(BlockScaled):
    instructions = "// mma.sync.aligned.kind::mxf4nvf4.block_scale"


class DoesNotCompile(BlockScaled):
    instructions = "no.such.instruction;"
