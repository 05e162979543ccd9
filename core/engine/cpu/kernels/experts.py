"""A mixture of experts: choosing them, grouping a pass's tokens by expert, and multiplying by those that are used.

A pair is a token and one of its experts. Pairs are numbered token by token; their slots order them expert by expert.
Each pair is worked out alone, and a token's results are added in its own order, so the batch changes no bit.
"""

from functools import cache

from llmchat.core.engine.cpu.kernels.jit import Bytes, Floats, Ints, Kernel, as_floats, intrinsic, kernel
from llmchat.core.engine.cpu.kernels.ops import LANES, gate_vectors
from llmchat.core.engine.cpu.kernels.rounding import TILE, Rounding, row_rounder
from llmchat.core.engine.cpu.kernels.schedule import ARGUMENTS, KERNEL, call_kernel
from llmchat.core.engine.cpu.kernels.simd.target import ISA
from llmchat.core.engine.kernels import formulas
from llmchat.core.engine.kernels.value import F32, Address, Value

# A row for each pair: its expert, its slot, and its place among the rounded inputs, where each expert starts a tile.
EXPERT, SLOT, PLACE, PAIR = 0, 1, 2, 3
# A row for each expert in use: those three for its first pair, and its number of pairs. Row 0 counts the rows.
SIZE, GROUP = 3, 4


@intrinsic(Ints)
def as_ints(pointer: Address) -> Address:
    return pointer


@intrinsic()
def exp_vector(x: Address, shift: Value) -> None:
    x.store(ISA.exp(x.load(F32, LANES) - shift))


@intrinsic()
def sigmoid_vector(x: Address) -> None:
    x.store(formulas.times_sigmoid(ISA, x.constant(F32, 1.0, LANES), x.load(F32, LANES)))


@kernel
def sigmoid(token: int, scratch: Bytes, x: Floats, size: int) -> None:
    for i in range(token * size, (token + 1) * size, LANES):
        sigmoid_vector(x + i)


@kernel
def softmax(token: int, scratch: Bytes, x: Floats, size: int, count: int) -> None:
    """Apply the softmax to the first `count` numbers in a row of `size`."""
    x = x + token * size
    highest = x[0]
    for i in range(count):
        highest = max(highest, x[i])
    for i in range(0, size, LANES):
        exp_vector(x + i, highest)
    total = 0.0
    for i in range(count):
        total += x[i]
    for i in range(count):
        x[i] /= total


@kernel
def choose(
    token: int, scratch: Bytes, scores: Floats, size: int, count: int, chosen: int,
    bias: Floats, scales: Floats, normalised: int, pairs: Ints, weights: Floats,
) -> None:  # fmt: skip
    """Choose the experts with the highest scores. They are valid and distinct for any scores, NaN included."""
    scores, pairs, weights = scores + token * size, pairs + token * chosen * PAIR, weights + token * chosen
    ranks = as_floats(scratch)  # of those chosen so far, the highest first
    for expert in range(count):
        rank, at = scores[expert] + bias[expert], min(expert, chosen)  # an insertion sort, which drops the last
        while at > 0 and rank > ranks[at - 1]:
            if at < chosen:
                ranks[at], pairs[at * PAIR + EXPERT] = ranks[at - 1], pairs[(at - 1) * PAIR + EXPERT]
            at -= 1
        if at < chosen:
            ranks[at], pairs[at * PAIR + EXPERT] = rank, expert
    total = 0.0
    for i in range(chosen):
        total += scores[pairs[i * PAIR + EXPERT]]
    for i in range(chosen):
        expert = pairs[i * PAIR + EXPERT]
        weights[i] = scores[expert] / (total if normalised else 1.0) * scales[expert]


@kernel
def group(unit: int, scratch: Bytes, pairs: Ints, pair_count: int, count: int, groups: Ints) -> None:
    """Sort the pairs by expert, with a counting sort. This step has one unit."""
    sizes, numbers = as_ints(scratch), as_ints(scratch) + count
    for expert in range(count):
        sizes[expert] = 0
    for pair in range(pair_count):
        sizes[pairs[pair * PAIR + EXPERT]] += 1
    used = slot = place = 0
    for expert in range(count):
        if sizes[expert]:
            used += 1
            row = groups + used * GROUP
            row[EXPERT], row[SLOT], row[PLACE], row[SIZE], numbers[expert] = expert, slot, place, 0, used
            slot += sizes[expert]
            place += (sizes[expert] + TILE - 1) // TILE * TILE
    groups[0] = used
    for pair in range(pair_count):
        own = pairs + pair * PAIR
        row = groups + numbers[own[EXPERT]] * GROUP
        own[SLOT], own[PLACE] = row[SLOT] + row[SIZE], row[PLACE] + row[SIZE]
        row[SIZE] += 1


@cache
def gathering_kernel(form: Rounding) -> Kernel:
    round_blocks, columns = row_rounder(form), form.columns

    def gather(pair: int, scratch: Bytes, pairs: Ints, chosen: int, x: Floats, blocks: int, out: Bytes) -> None:
        """Round the token's input into the pair's place."""
        round_blocks(x + pair // chosen * blocks * columns, out, pairs[pair * PAIR + PLACE], 0, blocks, blocks)

    return Kernel(gather, f"-{form.name}")


@intrinsic()
def call_product(product: Value, strip: Value, scratch: Address, *arguments: Address | Value) -> None:
    """Run one unit of a product's kernel, which is compiled apart, once for experts and all other matrices."""
    call = scratch.stack(8 * (ARGUMENTS + len(arguments)))
    (call + 8 * KERNEL).store(product)
    for index, argument in enumerate(arguments, ARGUMENTS):
        (call + 8 * index).store(Value(argument.builder, argument.ir))
    call_kernel(call, strip, scratch)


@kernel
def multiply_used(
    unit: int, scratch: Bytes, units: int, groups: Ints, product: int, weights: Bytes, expert_bytes: int,
    rows: int, strips: int, columns: int, x: Bytes, place_bytes: int, out: Floats,
) -> None:  # fmt: skip
    """Set out[slot] = the expert's matrix times x[place]. The units share out the strips of the experts in use."""
    total = groups[0] * strips
    for index in range(unit * total // units, (unit + 1) * total // units):
        row = groups + (1 + index // strips) * GROUP
        matrix, inputs = weights + row[EXPERT] * expert_bytes, x + row[PLACE] * place_bytes
        call_product(
            product, index % strips, scratch, matrix, rows, columns, inputs, row[SIZE], out + row[SLOT] * rows, rows
        )


@kernel
def add_bias(pair: int, scratch: Bytes, pairs: Ints, x: Floats, size: int, biases: Floats) -> None:
    x, bias = x + pairs[pair * PAIR + SLOT] * size, biases + pairs[pair * PAIR + EXPERT] * size
    for i in range(size):
        x[i] += bias[i]


@intrinsic()
def clamp_vector(gate: Address, up: Address) -> None:
    for place, value in zip((gate, up), formulas.clamped(gate.load(F32, LANES), up.load(F32, LANES)), strict=True):
        place.store(value)


@kernel
def clamp(pair: int, scratch: Bytes, pairs: Ints, gate: Floats, up: Floats, size: int) -> None:
    start = pairs[pair * PAIR + SLOT] * size
    for i in range(start, start + size, LANES):
        clamp_vector(gate + i, up + i)


@cache
def activating_kernel(form: Rounding) -> Kernel:
    round_blocks, columns = row_rounder(form), form.columns

    def activate_pair(
        pair: int, scratch: Bytes, pairs: Ints, gate: Floats, up: Floats, blocks: int,
        linear: float, cubic: float, out: Bytes,
    ) -> None:  # fmt: skip
        """Round activation(gate) * up into the pair's place."""
        start = pairs[pair * PAIR + SLOT] * blocks * columns
        gate_vectors(gate + start, up + start, blocks * columns // LANES, linear, cubic)
        round_blocks(gate + start, out, pairs[pair * PAIR + PLACE], 0, blocks, blocks)

    return Kernel(activate_pair, f"-{form.name}")


@kernel
def combine(
    token: int, scratch: Bytes, pairs: Ints, chosen: int, weights: Floats, results: Floats, size: int, out: Floats
) -> None:
    out = out + token * size
    for i in range(size):
        out[i] = 0
    for pair in range(token * chosen, (token + 1) * chosen):
        result, weight = results + pairs[pair * PAIR + SLOT] * size, weights[pair]
        for i in range(size):
            out[i] += result[i] * weight
