"""The operations that a forward pass is written in. This is what a device implements.

A forward pass runs once, while its model loads. Each step only records kernel calls, which the device then repeats for
every batch of tokens.
"""

from abc import ABC, abstractmethod

from llmchat.core.engine.inputs import Inputs
from llmchat.core.engine.rows import Rows
from llmchat.core.weights.spec import Activation, Attention, Experts, Limits, Linear, Matrix, Mixer, Norm, Recurrent

Product = tuple[Linear, Rows]  # a layer, and where its output goes


class Steps(ABC):
    """Steps work in place unless they are given an `out`. A step that is given None for its weights does nothing."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs

    def linear(self, x: Rows, *products: tuple[Linear | None, Rows]) -> None:
        """Set out = layer(x) for each (layer, out). Layers that clip their input alike are multiplied together."""
        present = [(layer, out) for layer, out in products if layer]
        for limits in dict.fromkeys(layer.input_limits for layer, _ in present):
            clipped = Rows.named("clipped", x.width) if limits else x
            if limits:
                self.clip(x, limits, out=clipped)
            self._multiply_adapted(clipped, [(layer, out) for layer, out in present if layer.input_limits == limits])
        for layer, out in present:
            if layer.output_limits:
                self.clip(out, layer.output_limits, out=out)

    def _multiply_adapted(self, x: Rows, products: list[Product]) -> None:
        """Multiply, and add each LoRA adapter's update. The adapters' first matrices go with the layers' own."""
        adapted = [
            (layer.adapter, Rows.named(f"adapter {index}", layer.adapter.down.rows), out)
            for index, (layer, out) in enumerate(products)
            if layer.adapter
        ]
        self.multiply(x, [*products, *((adapter.down, narrow) for adapter, narrow, _ in adapted)])
        for adapter, narrow, out in adapted:
            update = out._replace(name="adapter's update")
            self.multiply(narrow, [(adapter.up, update)])
            self.add(out._replace(width=out.stride), update._replace(width=out.stride))  # with any padding

    @abstractmethod
    def multiply(self, x: Rows, products: list[Product]) -> None:
        """Set out = x @ matrix.T + bias for each product."""

    @abstractmethod
    def norm(self, x: Rows, norm: Norm | None, *, out: Rows | None = None) -> None:
        """Apply RMSNorm or LayerNorm to each row. RMSNorm may be narrower than a row, and then norms each piece."""

    def norm_heads(self, x: Rows, norm: Norm | None, layer: Attention) -> None:
        """Norm each head. A device may do that head by head, together with the rotation that follows."""
        self.norm(x, norm)

    @abstractmethod
    def add(self, x: Rows, other: Rows) -> None:
        """Set x += other."""

    @abstractmethod
    def scale(self, x: Rows, factor: float | Rows) -> None:
        """Multiply by one number, or by one for each token."""

    @abstractmethod
    def clip(self, x: Rows, limits: Limits, *, out: Rows) -> None:
        """Keep each number within the limits."""

    @abstractmethod
    def activate(self, x: Rows, activation: Activation, up: Rows | None = None) -> None:
        """Set x = activation(x) * up, or only activation(x)."""

    @abstractmethod
    def sigmoid_gate(self, x: Rows, gate: Rows) -> None:
        """Set x *= sigmoid(gate). The gate is as wide as x, or has one number for each token."""

    @abstractmethod
    def rotate(self, x: Rows, layer: Attention) -> None:
        """Apply the layer's RoPE to each head, by the angles in `inputs.rope_table`."""

    @abstractmethod
    def store(self, k: Rows, v: Rows, layer: Attention) -> None:
        """Write each token's keys and values to its sequence's KV cache."""

    @abstractmethod
    def attend(self, q: Rows, layer: Attention, *, out: Rows) -> None:
        """Let each token attend to what it sees of the KV cache: earlier tokens, and in a two-way layer later ones."""

    @abstractmethod
    def recur(self, mixer: Recurrent, inputs: list[Rows], *, out: Rows) -> None:
        """Move each sequence's recurrent state through its tokens. The inputs are those of `mixer.projections`."""

    @abstractmethod
    def experts(self, x: Rows, scores: Rows, part: Experts, activation: Activation, *, out: Rows) -> None:
        """Choose each token's experts by the router's scores, and sum their weighted outputs. `out` may be `x`."""

    @abstractmethod
    def cache_written(self, mixer: Mixer) -> None:
        """Say that the mixer has stored what later tokens need. After the last such, only tokens with logits go on."""

    @abstractmethod
    def logits(self, x: Rows, output: Matrix, cap: float) -> None:
        """Make the pass's result, x @ output.T, and soft-cap it unless `cap` is 0."""
