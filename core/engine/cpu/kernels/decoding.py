"""The kernel that turns a file's rows into floats. For one token's embedding, NumPy takes longer than a small layer."""

from functools import cache

from llmchat.core.engine.cpu.kernels.jit import Bytes, Floats, Kernel, intrinsic
from llmchat.core.engine.cpu.kernels.simd.target import ISA
from llmchat.core.engine.cpu.kernels.strip import StripBlock
from llmchat.core.engine.kernels.formats import FORMATS, Format
from llmchat.core.engine.kernels.value import F32, I8, I32, Address, Index, Type, Value, loop
from llmchat.core.weights.tensor_types import TensorType

DECODED = frozenset(kind for kind, format in FORMATS.items() if format.quants)  # a codebook is rare in embeddings


class _FileBlock(StripBlock):
    """A block as a file has it. Every lane has the same number, since the primitives take whole vectors."""

    lift, rows = 0, 1

    def _load(self, field: str, offset: Index, element: Type) -> Value:
        return (self._fields[field] + offset).load(element).splat(ISA.rows)


def _decode_group(format: Format, block: _FileBlock, group: int, out: Address) -> None:
    assert format.quants
    scale, offset = format.scale(block), format.offset and format.offset(block)
    if format.group_scale:
        scale *= format.group_scale(block, group).to(F32)
    if offset and format.group_offset:
        offset *= format.group_offset(block, group).to(F32)
    for word in loop(out.constant(I32, format.group // 4)):
        column = word * 4 + group * format.group
        quants = format.quants(block, column).pick([0]).view(I8).to(I32, signed=format.bits == 8)
        weights = (quants - format.zero).to(F32) * scale.pick(range(4))
        (out + column * 4).store(weights + offset.pick(range(4)) if offset else weights)


@cache
def decoding_kernel(kind: TensorType) -> Kernel:
    format = FORMATS[kind]
    size, columns = format.size, format.columns

    @intrinsic()
    def decode_block(source: Address, out: Address) -> None:
        assert format.quants
        block = _FileBlock(source, format.layout)
        if format.bits == 32:
            for column in loop(out.constant(I32, columns)):
                (out + column * 4).store(format.quants(block, column).lane(0))
        else:
            for group in range(format.groups):
                _decode_group(format, block, group, out)

    def decode(unit: int, scratch: Bytes, source: Bytes, blocks: int, out: Floats) -> None:
        for block in range(blocks):
            decode_block(source + block * size, out + block * columns)

    return Kernel(decode, f"-{kind.name}")
