"""A pytest plugin that has the kernels run as they would on a CPU that we lack: the one that $PRETEND_ISA names.

Its shapes, signs and sums are kept. Only its own instructions are replaced, by the portable ones of that meaning.
"""

import os

from llmchat.core.engine.cpu.kernels.simd import target
from llmchat.core.engine.cpu.kernels.simd.x86 import Avx2
from llmchat.core.engine.kernels.value import I16

real = next(isa for isa in target.BEST_FIRST if isa.__name__ == os.environ["PRETEND_ISA"])
# Not the wider sets' own: 16 rows do not fill their registers, and this way every x86 host runs the same code.
host = Avx2 if isinstance(target.ISA, Avx2) else type(target.ISA)


class Host(host):
    def dot_bytes(self, total, weights, inputs):
        """Even and odd bytes apart, as shorts."""

        def halves(words, signed):
            shorts = words.view(I16)
            return [part.shift_signed(8) if signed else part >> 8 for part in (shorts << 8, shorts)]

        if real.partial == I16:
            pairs = zip(halves(weights, False), halves(inputs, True), strict=True)
            even, odd = (a * b for a, b in pairs)
            return even + odd if total is None else total + even + odd
        for a, b in zip(halves(weights, not real.unsigned_weights), halves(inputs, True), strict=True):
            total = self.dot_shorts(total, a, b)
        return total


KEPT = "rows tokens direct_tokens multiplies_bytes multiplies_shorts unsigned_weights partial spread_words"
facts = {name: getattr(real, name) for name in KEPT.split()}
target.ISA = type(f"Pretended{real.__name__}", (Host,), facts)()
