"""Matrix products, generated for each tensor type from its description.

A result is the sum of its chunks of columns, added in order, and a chunk's sum starts from zero. So the bits are the
same whether the teams of a workgroup take several chunks of one strip, which keeps a card busy with few tokens,
or each takes a strip of its own, which lets a prompt's strips share their reading of the input.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llmchat.core.engine.gpu.kernels import tiles
from llmchat.core.engine.gpu.kernels.experts import ExpertLists
from llmchat.core.engine.gpu.kernels.ptx import Ptx
from llmchat.core.engine.gpu.kernels.rows import Strided
from llmchat.core.engine.gpu.kernels.tables import SERIAL
from llmchat.core.engine.gpu.kernels.target import Pointer, Target
from llmchat.core.engine.gpu.kernels.tiles import STRIP, TEAM
from llmchat.core.engine.kernels import formulas
from llmchat.core.engine.kernels.block import Block
from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.engine.kernels.value import I32, Index, Value
from llmchat.core.weights.tensor_types import TensorType

PITCH = STRIP + 4  # floats from one token's sums to the next in shared memory; the four more avoid bank conflicts
LOGITS_START = 4  # words before the logits, the first of which gets the pass's serial number if one is not finite


class Tiling(NamedTuple):
    """What a workgroup takes. Either `strips` or `chunks` is 1."""

    tokens: int
    strips: int
    chunks: int  # at a time

    @property
    def threads(self) -> int:
        return TEAM * self.strips * self.chunks


class Factors(NamedTuple):
    """A matrix, or a stack of experts' matrices of these `rows` each, with its input and its output."""

    kind: TensorType
    rows: int
    columns: int
    weights: Any  # like the next two, a buffer, which the kernel gets as a pointer
    bias: Any
    x: Any
    out: Strided

    @property
    def chunk(self) -> int:
        """The columns in a chunk: as many as a thread's registers hold, in whole blocks."""
        format = FORMATS[self.kind]
        most = 64 if format.bits == 32 else 256
        return max(size for size in range(format.columns, most + 1, format.columns) if self.columns % size == 0)

    def workgroups(self, tiling: Tiling) -> int:
        return -(-self.rows // (STRIP * tiling.strips))


class Tokens(NamedTuple):
    """The tokens of a workgroup. Both functions take the number of one of them."""

    size: Value  # how many there are
    input_number: Callable[[Value], Value]
    output_number: Callable[[Value], Value]
    expert: Index = 0


Finish = Callable[[Value], Value]


def dense(g: Target, line: Value, factors: Factors, tiling: Tiling, table: Pointer, count_at: int) -> None:
    _multiply(g, line, factors, tiling, _in_order(g, tiling, table + count_at), lambda total: total)


def logits(g: Target, line: Value, factors: Factors, tiling: Tiling, table: Pointer, count_at: int, cap: float) -> None:
    def finish(logit: Value) -> Value:
        with g.when((logit.view(I32) & 0x7F800000).compare("==", 0x7F800000)):
            factors.out.start.store((table + SERIAL).word())
        return formulas.soft_capped(g, logit, cap) if cap else logit

    _multiply(g, line, factors, tiling, _in_order(g, tiling, table + count_at), finish)


def of_experts(g: Target, line: Value, factors: Factors, tiling: Tiling, lists: ExpertLists, shared_by: int) -> None:
    """Multiply a tile of one expert's pairs. `shared_by` pairs in a row have the same input."""
    g.await_inputs()
    expert, pairs, count = lists.tile(g.workgroup(0))
    tokens = Tokens(count, lambda i: (pairs + i).word() // shared_by, lambda i: (pairs + i).word(), expert)
    _multiply(g, line, factors, tiling, tokens, lambda total: total)


def _in_order(g: Target, tiling: Tiling, count: Pointer) -> Tokens:
    first = g.workgroup(0) * tiling.tokens
    return Tokens((count.word() - first).at_most(tiling.tokens), lambda i: first + i, lambda i: first + i)


def _multiply(g: Target, line: Value, factors: Factors, tiling: Tiling, tokens: Tokens, finish: Finish) -> None:
    format, chunk, chunks = FORMATS[factors.kind], factors.chunk, factors.columns // factors.chunk
    team, lane = divmod(g.thread, TEAM)
    tile = tiles.TensorTile(g, lane) if isinstance(g, Ptx) and format.bits != 32 else tiles.DotTile(g, lane)
    decode = tiles.float_chunk if format.bits == 32 else tiles.quantised_chunk

    strips, block_words = -(-factors.rows // STRIP), format.size * STRIP // 4
    strip_words = factors.columns // format.columns * block_words
    strip = (line * tiling.strips + team % tiling.strips).at_most(strips - 1)
    weights = factors.weights + (strip + tokens.expert * strips) * strip_words

    # Each team has room for a sum for each of its rows and tokens. Teams that share a strip have the totals apart.
    area, together = tiling.tokens * PITCH, tiling.chunks > 1
    totals = g.shared("sums", (tiling.strips + together * tiling.chunks) * area)
    parts = totals + together * area

    with g.when(tokens.size.compare(">", 0)):
        if together:
            g.prefetch(weights, strip_words)
        for cell in g.loop(g.thread, tiling.strips * area, g.threads):
            (totals + cell).store(g.constant(0.0))
        g.barrier()

        for first_chunk in g.loop(0, chunks, tiling.chunks):
            own_chunk = first_chunk + team % tiling.chunks
            with g.when(own_chunk.compare("<", chunks)):
                start = weights + own_chunk * (chunk // format.columns * block_words)
                blocks: list[Block] = [
                    tiles.RowsBlock(start + index * block_words, format, tile.first_row, tile.rows)
                    for index in range(chunk // format.columns)
                ]
                multiply = decode(tile, format, blocks, factors.x, factors.columns, own_chunk * chunk)
                g.await_inputs()
                for step in g.loop(0, tokens.size, tile.tokens):
                    sums = multiply(_inputs_from(tokens, step))
                    for token, own in zip(tile.own_tokens, sums, strict=True):
                        place = parts + team * area + (step + token) * PITCH + tile.first_row
                        total = own if together else Value.of_lanes(place.floats(tile.rows)) + g.pin(own)
                        place.store(*total.all_lanes())
            if together:
                _add_parts(g, totals, tiling, tokens.size, first_chunk.like(chunks) - first_chunk)

        g.barrier()
        width = tiling.strips * STRIP
        for cell in g.loop(g.thread, tokens.size * width, g.threads):
            token, own_row = divmod(cell, width)
            row = line * width + own_row
            with g.when(row.compare("<", factors.rows)):
                total = (totals + own_row // STRIP * area + token * PITCH + own_row % STRIP).float()
                if factors.bias:
                    total += (factors.bias + row + tokens.expert * factors.rows).float()
                (factors.out.row(tokens.output_number(token)) + row).store(finish(total))


def _inputs_from(tokens: Tokens, step: Value) -> Callable[[Index], Value]:
    """The last step may reach past the tokens. It repeats the last one there, and those sums are never used."""
    return lambda token: tokens.input_number((step + token).at_most(tokens.size - 1))


def _add_parts(g: Target, totals: Pointer, tiling: Tiling, count: Value, chunks_left: Value) -> None:
    """Add each team's chunk to the totals, in order."""
    g.barrier()
    for cell in g.loop(g.thread, count * STRIP, g.threads):
        place = totals + cell // STRIP * PITCH + cell % STRIP
        total = place.float()
        for team in range(tiling.chunks):
            part = (place + (1 + team) * tiling.tokens * PITCH).float()
            total = g.pin(total + part.where(chunks_left.compare(">", team), 0.0))
        place.store(total)
    g.barrier()
