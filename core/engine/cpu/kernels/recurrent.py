"""The mixers that carry a state from token to token: the gated delta net, and the short convolution.

Both obey the moves of tables.py, one token at a time and always with the same arithmetic, so a result does not depend
on how the tokens were batched. A unit is one part of the channels for one span. Its share of a state, and of a note,
is one stretch of floats, which starts with the inputs of the last tokens, the newest first.
"""

import operator
from functools import reduce

from llmchat.core.engine.cpu.kernels.jit import Bytes, Floats, Ints, as_floats, intrinsic, kernel
from llmchat.core.engine.cpu.kernels.ops import LANES
from llmchat.core.engine.cpu.kernels.simd.target import ISA
from llmchat.core.engine.kernels import formulas
from llmchat.core.engine.kernels.tables import FROM_NOTE, IN_SCRATCH, MAX_VALUE_HEADS, MOVE, NOTE, ROW, SOURCE, TARGET
from llmchat.core.engine.kernels.value import F32, Address, Value, Variable, loop

VECTOR = 4 * LANES  # bytes
GROUP = MAX_VALUE_HEADS
GATES = 2 * GROUP  # floats: each value head's strength, then each one's decay
STRETCH = 16  # tokens that move one slab of a delta net's state, before the next slab has its turn
SCRATCH = 2**20  # bytes, for a unit's state and the inputs of a stretch
CHAINS = max(1, ISA.lanes // 8)  # sums that take turns, so that wide registers do not wait for each addition


@intrinsic(Floats)
def floats_at(scratch: Address, address: Value, offset: Value) -> Value:
    """Locate a unit's share of a state or a note, `offset` bytes into it, or else the scratch memory."""
    builder = scratch.builder
    given = Value(builder, builder.inttoptr((address + offset).ir, scratch.ir.type))
    return Value(builder, builder.select(address.compare("==", IN_SCRATCH).ir, scratch.ir, given.ir))


@intrinsic()
def copy(source: Address, target: Address, count: Value) -> None:
    """Copy `count` floats, a multiple of 8."""
    for i in loop(count // 8):
        (target + i * 32).store((source + i * 32).load(F32, 8))


@intrinsic()
def convolve(
    source: Address, target: Address, x: Address, taps: Address, earlier: Value, size: Value, out: Address
) -> None:
    """Convolve one token, and shift its input in among the `earlier` tokens'. `target` may be `source`."""
    for i in loop(size // LANES):
        newer = Variable((x + i * VECTOR).load(F32, LANES))
        total = Variable(newer.value * (taps + i * VECTOR).load(F32, LANES))
        for age in loop(earlier):
            at = age * size * 4 + i * VECTOR
            older = (source + at).load(F32, LANES)
            (target + at).store(newer.value)
            total.value = ISA.fma(older, (taps + size * 4 + at).load(F32, LANES), total.value)
            newer.value = older
        (out + i * VECTOR).store(total.value)


@kernel
def short_convolution(
    unit: int, scratch: Bytes, moves: Ints, runs: Ints, state_start: int, note_start: int,
    bcx: Floats, width: int, size: int, taps: Floats, earlier: int, out: Floats,
) -> None:  # fmt: skip
    """Set out = c * convolution(b * x), for `size` of the `width` channels."""
    span, part = unit // (width // size), unit % (width // size)
    own, spare_state = as_floats(scratch), as_floats(scratch) + 2 * size
    result, state_offset = own + size, state_start + 4 * part * earlier * size
    for index in range(runs[span], runs[span + 1]):
        move = moves + index * MOVE
        row, inputs = move[ROW], floats_at(own, move[NOTE], note_start + 4 * part * size)
        b = bcx + (row * 3 * width + part * size)
        if row != FROM_NOTE:
            for i in range(size):
                inputs[i] = b[i] * b[2 * width + i]
        source = floats_at(spare_state, move[SOURCE], state_offset)
        target = floats_at(spare_state, move[TARGET], state_offset)
        convolve(source, target, inputs, taps + part * (earlier + 1) * size, earlier, size, result)
        if row != FROM_NOTE:
            for i in range(size):
                out[row * width + part * size + i] = result[i] * b[width + i]


@intrinsic()
def silu(x: Address, size: Value) -> None:
    for i in loop(size // LANES):
        numbers = (x + i * VECTOR).load(F32, LANES)
        (x + i * VECTOR).store(formulas.times_sigmoid(ISA, numbers, numbers))


@intrinsic()
def open_gates(inputs: Address, constants: Address, out: Address) -> None:
    """Work out a token's strengths and decays. The `GATES` constants are the decay's rates, then its biases."""
    strength, decay = inputs.load(F32, GATES).split(GROUP)
    rate, bias = constants.load(F32, GATES).split(GROUP)
    strength, decay = formulas.delta_gates(ISA, strength, decay, rate, bias)
    out.store(strength)
    (out + 4 * GROUP).store(decay)


@intrinsic(float)
def dot(a: Address, b: Address, size: Value) -> Value:
    total = Variable(a.constant(F32, 0.0, LANES))
    for i in loop(size // LANES):
        total.value = ISA.fma((a + i * VECTOR).load(F32, LANES), (b + i * VECTOR).load(F32, LANES), total.value)
    return total.value.fold(operator.add)


@intrinsic()
def normalise(q: Address, k: Address, size: Value) -> None:
    """Scale the key to the length 1, and the query to 1 / sqrt(size)."""
    for x, count in ((q, size.to(F32)), (k, q.constant(F32, 1.0))):
        factor = formulas.length_factor(ISA, dot(x, x, size), count)
        for i in loop(size // LANES):
            (x + i * VECTOR).store((x + i * VECTOR).load(F32, LANES) * factor)


@intrinsic()
def delta_rule(
    source: Address, target: Address, q: Address, k: Address, size: Value,
    overlap: Value, gates: Address, v: Address, later: Address,
) -> None:  # fmt: skip
    """Move `LANES` columns of a head's state by one token. They stay in the L1 cache from one loop to the next.

    The output replaces `v`. Meanwhile, `later` columns are prefetched.
    """
    with_key, with_query = ([Variable(v.constant(F32, 0.0, LANES)) for _ in range(CHAINS)] for _ in range(2))
    for turn in loop(size // CHAINS):
        for chain in range(CHAINS):
            i = turn * CHAINS + chain
            old = (source + i * VECTOR).load(F32, LANES)
            for total, x in ((with_key[chain], k), (with_query[chain], q)):
                total.value = ISA.fma(old, (x + i * 4).load(F32), total.value)
    recalled, answer = (reduce(operator.add, (total.value for total in totals)) for totals in (with_key, with_query))
    strength, decay = ((gates + 4 * place).load(F32).splat(LANES) for place in (0, GROUP))
    error, output = formulas.delta_rule(ISA, v.load(F32, LANES), recalled, answer, overlap, strength, decay)
    v.store(output)
    for i in loop(size):
        (later + i * VECTOR).prefetch(VECTOR)
        (target + i * VECTOR).store(
            ISA.fma((source + i * VECTOR).load(F32, LANES), decay, error * (k + i * 4).load(F32))
        )


@kernel
def delta_net(
    unit: int, scratch: Bytes, moves: Ints, runs: Ints, state_start: int, note_start: int,
    qkv: Floats, strength: Floats, decay: Floats, key_heads: int, key_size: int, group: int, value_size: int,
    value_heads: Ints, taps: Floats, earlier: int, constants: Floats, out: Floats,
) -> None:  # fmt: skip
    """Move the state of one key head, with the `group` of value heads that `value_heads` lists, through a span.

    A token's input is its query, key and values, and then its gates. After the convolution's inputs, the state has
    each value head's matrix as [LANES columns][key_size][LANES].
    """
    span, head = unit // key_heads, unit % key_heads
    size, keys, heads = 2 * key_size + group * value_size, key_heads * key_size, key_heads * group
    padded_heads = (heads + LANES - 1) // LANES * LANES  # floats in a row of strengths or decays
    own_heads, matrices_start = value_heads + head * group, earlier * size
    state_offset = state_start + 4 * head * (matrices_start + group * value_size * key_size)
    own, slot = as_floats(scratch), size + 2 * GATES  # a token's q, k and v, its gates, then its overlap
    slots, spare_state = own + (size + GATES), own + (size + GATES + STRETCH * slot)

    for first in range(runs[span], runs[span + 1], STRETCH):
        count = min(STRETCH, runs[span + 1] - first)

        # Gather each token's input, and take it through the convolution.
        for index in range(count):
            move, q = moves + (first + index) * MOVE, slots + index * slot
            row, inputs = move[ROW], floats_at(own, move[NOTE], note_start + 4 * head * (size + GATES))
            if row != FROM_NOTE:
                token = qkv + row * (2 * keys + heads * value_size)
                copy(token + head * key_size, inputs, key_size)
                copy(token + (keys + head * key_size), inputs + key_size, key_size)
                for i in range(group):
                    values = token + (2 * keys + own_heads[i] * value_size)
                    copy(values, inputs + (2 * key_size + i * value_size), value_size)
                    inputs[size + i] = strength[row * padded_heads + own_heads[i]]
                    inputs[size + GROUP + i] = decay[row * padded_heads + own_heads[i]]
            source = floats_at(spare_state, move[SOURCE], state_offset)
            target = floats_at(spare_state, move[TARGET], state_offset)
            convolve(source, target, inputs, taps + head * (earlier + 1) * size, earlier, size, q)
            silu(q, size)
            normalise(q, q + key_size, key_size)
            open_gates(inputs + size, constants + head * GATES, q + size)
            q[size + GATES] = dot(q, q + key_size, key_size)

        # Move the state, a slab of columns at a time. Each token's output replaces its values.
        for column in range(0, group * value_size, LANES):
            for index in range(count):
                move, q = moves + (first + index) * MOVE, slots + index * slot
                offset = matrices_start + column * key_size
                source = floats_at(spare_state, move[SOURCE], state_offset) + offset
                target = floats_at(spare_state, move[TARGET], state_offset) + offset
                later = source + LANES * key_size if index == count - 1 else source
                gates, v = q + (size + column // value_size), q + (2 * key_size + column)
                delta_rule(source, target, q, q + key_size, key_size, q[size + GATES], gates, v, later)

        for index in range(count):
            row, v = moves[(first + index) * MOVE + ROW], slots + (index * slot + 2 * key_size)
            if row != FROM_NOTE:
                for i in range(group):
                    copy(v + i * value_size, out + (row * heads + own_heads[i]) * value_size, value_size)
