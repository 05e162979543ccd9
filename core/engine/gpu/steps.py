"""A card's steps. Each adds kernel calls to a list, for passes of up to some number of tokens."""

from typing import Any, NamedTuple

from llmchat.core.engine.gpu.buffers import CardBuffers
from llmchat.core.engine.gpu.cache_memory import CardMemory, shares_of
from llmchat.core.engine.gpu.fusion import CallList
from llmchat.core.engine.gpu.kernels import (
    attention,
    attention_tiles,
    embedding,
    experts,
    kv_cache,
    product,
    recurrent,
    rounded,
    rows,
)
from llmchat.core.engine.gpu.kernels.calls import Buffer, Section
from llmchat.core.engine.gpu.kernels.experts import ExpertLists, Routing
from llmchat.core.engine.gpu.kernels.product import Factors, Tiling
from llmchat.core.engine.gpu.kernels.rows import Strided
from llmchat.core.engine.gpu.kernels.tables import ITEM_COUNT, TOKEN_COUNT
from llmchat.core.engine.gpu.pass_table import FEW_TOKENS
from llmchat.core.engine.gpu.weights import CardWeights
from llmchat.core.engine.inputs import Inputs
from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.engine.kernels.tables import EVERYTHING, LAST_SEEN, NOTES, POSITION, STATES
from llmchat.core.engine.rows import Rows
from llmchat.core.engine.steps import Product, Steps
from llmchat.core.weights.spec import (
    Activation,
    Attention,
    DeltaNet,
    Experts,
    Limits,
    Linear,
    Matrix,
    Mixer,
    Norm,
    Recurrent,
)

BLOCK_TOKENS = 16  # neighbouring tokens whose queries read the cache together
ITEMS_AT_ONCE = 48  # the width of attention's grid; with more items, each workgroup takes several
# By whether there are tensor cores, and whether a pass has many tokens.
TILINGS = {
    (True, False): Tiling(tokens=32, strips=1, chunks=8),
    (True, True): Tiling(tokens=64, strips=4, chunks=1),
    (False, False): Tiling(tokens=8, strips=1, chunks=8),
    (False, True): Tiling(tokens=32, strips=4, chunks=1),
}
QUERY_ROWS = {(True, False): 16, (True, True): 32, (False, False): 8, (False, True): 8}
MOST_QUERY_FLOATS = 11_000  # with their scores, in the 48 KB of shared memory that CUDA gives a workgroup
FEW_ROWS = 512  # so few, as a router has, fill a card only if their chunks are shared out
LAYERS_TO_SETTLE = 16  # in one call; a kernel has a limited number of buffers


class Loaded(NamedTuple):
    """What the passes of one network share."""

    inputs: Inputs
    weights: CardWeights
    buffers: CardBuffers
    memory: CardMemory
    last_writer: Mixer
    tensor_cores: bool


class GpuSteps(Steps):
    def __init__(self, loaded: Loaded, tokens: int, logit_tokens: int) -> None:
        super().__init__(loaded.inputs)
        self._loaded, self._weights, self._buffers = loaded, loaded.weights, loaded.buffers
        self._table, self._logit_tokens = loaded.buffers.table, logit_tokens
        self.calls = CallList(self._table, tokens, TOKEN_COUNT)

    def multiply(self, x: Rows, products: list[Product]) -> None:
        outputs = [(layer, self._buffers[out]) for layer, out in products]
        self._products(product.dense, x, outputs, None, *self.calls.count)

    def norm(self, x: Rows, norm: Norm | None, *, out: Rows | None = None) -> None:
        if norm:
            size, numbers = len(norm.weight), map(self._weights.vector, (norm.weight, norm.bias))
            self._row_step(rows.norm, x, out or x, *numbers, size, norm.epsilon, out=out or x, piece=size)

    def add(self, x: Rows, other: Rows) -> None:
        self._row_step(rows.add, x, other, out=x)

    def scale(self, x: Rows, factor: float | Rows) -> None:
        if factor != 1:
            self._row_step(rows.scale, x, factor, out=x)

    def clip(self, x: Rows, limits: Limits, *, out: Rows) -> None:
        self._row_step(rows.clip, x, out, *limits, out=out)

    def activate(self, x: Rows, activation: Activation, up: Rows | None = None) -> None:
        self._row_step(rows.activate, x, activation, up, out=x)

    def sigmoid_gate(self, x: Rows, gate: Rows) -> None:
        self._row_step(rows.sigmoid_gate, x, gate, gate.width != x.width, out=x)

    def rotate(self, x: Rows, layer: Attention) -> None:
        if rope := layer.rope:
            shape = (layer.head_size, len(rope.frequencies), rope.neighbours)
            self._row_step(rows.rotate, x, self.inputs.rope_table(rope), *shape, out=x, piece=layer.head_size)

    def store(self, k: Rows, v: Rows, layer: Attention) -> None:
        cache = self._loaded.memory.layer_cache(layer)
        for x in (k, v):
            self._spread_outliers(x, cache)
            self._row_step(kv_cache.store, x, self._table, cache, x is v, out=x, piece=cache.size)

    def attend(self, q: Rows, layer: Attention, *, out: Rows) -> None:
        cache, tokens = self._loaded.memory.layer_cache(layer), self.calls.tokens
        window, horizon = min(layer.window or EVERYTHING, EVERYTHING), LAST_SEEN if layer.two_way else POSITION
        queries = attention.Queries(layer.heads, layer.scale, window, horizon, self._buffers.parts())
        height = QUERY_ROWS[self._case()]
        if height * (cache.room + attention_tiles.SCORES_PITCH) > MOST_QUERY_FLOATS:
            height = QUERY_ROWS[self._loaded.tensor_cores, False]
        lines = layer.kv_heads * -(-min(tokens, BLOCK_TOKENS) * (layer.heads // layer.kv_heads) // height)
        items = (self._table, ITEM_COUNT + self.calls.count_at - TOKEN_COUNT, ITEMS_AT_ONCE)
        section = Section(attention.attend, lines, (self._buffers[q], *items, cache, queries, height))

        self._spread_outliers(q, cache)
        self.calls.add(attention_tiles.THREADS, ITEMS_AT_ONCE if tokens else 0, section)
        self._row_step(attention.finish, out, self._table, cache, queries, self._weights.vector(layer.sinks), out=out)
        self._spread_outliers(out, cache)

    def recur(self, mixer: Recurrent, inputs: list[Rows], *, out: Rows) -> None:
        shares, vector = shares_of(mixer), self._weights.vector
        states, notes = (self._loaded.memory.buffer(kind, mixer) for kind in (STATES, NOTES))
        memory = recurrent.Memory(self._table, states, notes, shares)
        sources, target = tuple(self._buffers[each] for each in inputs), self._buffers[out]
        if isinstance(mixer, DeltaNet):
            shape = recurrent.DeltaShape(mixer.key_heads, mixer.key_size, mixer.tiled, len(mixer.taps))
            numbers = map(vector, (mixer.taps, mixer.decay_rate, mixer.decay_bias))
            section = Section(recurrent.delta_net, shares.parts, (memory, shape, sources, *numbers, target))
        else:
            section = Section(recurrent.short_convolution, shares.parts, (memory, *sources, vector(mixer.taps), target))
        self.calls.add(shares.threads, self.calls.tokens, section)

    def experts(self, x: Rows, scores: Rows, part: Experts, activation: Activation, *, out: Rows) -> None:
        routing, lists = self._route(scores, part)
        pairs, hidden = self.calls.tokens * part.chosen, part.down.columns
        tiles = min(pairs, part.count + pairs // self._tiling().tokens)
        # A token's row holds those of all its pairs, so steps on rows need to know nothing of pairs.
        gate, up = (Rows.named(f"{name} of experts", part.chosen * hidden) for name in ("gates", "ups"))
        gates, ups = (self._buffers[each]._replace(stride=hidden) for each in (gate, up))
        results = self._buffers[Rows.named("results of experts", part.chosen * x.width)]._replace(stride=x.width)

        inner = [(part.gate, gates), (part.up, ups)]
        self._products(product.of_experts, x, inner, tiles, lists, part.chosen, stacked=part.count)
        self.activate(gate, activation, up)
        self._products(product.of_experts, gate, [(part.down, results)], tiles, lists, 1, stacked=part.count)
        self._row_step(experts.combine, out, results, routing, out=out)

    def cache_written(self, mixer: Mixer) -> None:
        if mixer is self._loaded.last_writer:
            self.calls.narrow(self._logit_tokens, TOKEN_COUNT + 1)

    def logits(self, x: Rows, output: Matrix, cap: float) -> None:
        out = self._buffers.logits(self.calls.tokens, output.rows)
        self._products(product.logits, x, [(Linear(output), out)], None, *self.calls.count, cap)

    def look_up(self, table: Matrix, *, out: Rows) -> None:
        self._row_step(embedding.look_up, out, self._table, table.kind, self._weights[table], out=out)

    def settle(self, layers: list[Attention]) -> None:
        """Copy the keys and values of a tree's accepted path to their positions."""
        caches = map(self._loaded.memory.layer_cache, layers)
        sections = [Section(kv_cache.settle, 1, (self._table, cache)) for cache in caches]
        for first in range(0, len(sections), LAYERS_TO_SETTLE):
            self.calls.add(rows.THREADS, self.calls.tokens, *sections[first : first + LAYERS_TO_SETTLE])

    def _spread_outliers(self, x: Rows, cache: kv_cache.LayerCache) -> None:
        if cache.bits == 8:
            self._row_step(kv_cache.hadamard, x, cache.size, out=x, piece=cache.size)

    def _case(self) -> tuple[bool, bool]:
        return self._loaded.tensor_cores, self.calls.tokens > FEW_TOKENS

    def _tiling(self) -> Tiling:
        return TILINGS[self._case()]

    def _row_step(self, function: Any, *arguments: Any, out: Rows, piece: int | None = None) -> None:
        on_card = [self._buffers[each] if isinstance(each, Rows) else each for each in arguments]
        self.calls.row_step(function, *on_card, width=out.width, writes=[self._buffers[out]], piece=piece)

    def _product_inputs(self, x: Rows, layers: list[Linear]) -> list[Buffer]:
        """Round x once in each form that the layers need, and return what each multiplies by."""
        formats, columns = [FORMATS[layer.matrix.kind] for layer in layers], layers[0].columns
        forms = [None if format.bits == 32 else format.codebook is not None for format in formats]
        inputs: dict[bool | None, Buffer] = {None: self._buffers[x].start}
        for transposed in sorted({form for form in forms if form is not None}):
            size = rounded.size(self._buffers.tokens * x.width // columns, columns)
            inputs[transposed] = self._buffers.words(f"rounded, transposed: {transposed}", size // 4)
            self._row_step(rows.round_to_bytes, x, inputs[transposed], columns, transposed, out=x)
        return [inputs[form] for form in forms]

    def _products(
        self,
        kernel: Any,
        x: Rows,
        outputs: list[tuple[Linear, Strided]],
        tiles: int | None,
        *more: Any,
        stacked: int = 1,
    ) -> None:
        """Multiply x by each layer in one call. For `stacked` experts, there are at most so many `tiles` of pairs."""
        tiling, sections = self._tiling(), []
        if tiles is None:
            if sum(layer.rows for layer, _ in outputs) <= FEW_ROWS:
                tiling = TILINGS[self._loaded.tensor_cores, False]
            tiles = -(-self.calls.tokens // tiling.tokens)
        for (layer, out), source in zip(outputs, self._product_inputs(x, [each for each, _ in outputs]), strict=True):
            weights, bias = self._weights[layer.matrix], self._weights.vector(layer.bias)
            factors = Factors(layer.matrix.kind, layer.rows // stacked, layer.columns, weights, bias, source, out)
            sections.append(Section(kernel, factors.workgroups(tiling), (factors, tiling, *more)))
        self.calls.add(tiling.threads, tiles, *sections)

    def _route(self, scores: Rows, part: Experts) -> tuple[Routing, ExpertLists]:
        """Choose each token's experts, and list each expert's pairs."""
        words, room, tokens = self._buffers.words, self._buffers.tokens, self.calls.tokens
        choices = (words(name, room * part.chosen) for name in ("chosen experts", "their weights"))
        numbers = map(self._weights.vector, (part.choice_bias, part.scales))
        routing = Routing(part.count, part.chosen, part.scoring, part.normalised, *numbers, *choices)
        header = words("tiles of experts", experts.TILE * (1 + room * part.chosen))
        lists = ExpertLists(header, words("pairs of experts", part.count * room), room)

        choosing = Section(experts.choose, 1, (*self.calls.count, self._buffers[scores], routing))
        listing = Section(experts.make_lists, 1, (*self.calls.count, routing, lists, self._tiling().tokens))
        self.calls.add(experts.THREADS, tokens, choosing)
        self.calls.add(experts.THREADS, min(1, tokens), listing)
        return routing, lists
