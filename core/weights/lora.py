"""Attaching LoRA adapters to a network's linear layers. They run beside the weights, which stay as they are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xxhash
from numpy.typing import NDArray

from llmchat.core.errors import LlmchatError
from llmchat.core.weights.convert import BLOCK, substitute
from llmchat.core.weights.files import damaged, digest
from llmchat.core.weights.lora_files import Lora, Update, not_plain
from llmchat.core.weights.rows import in_memory
from llmchat.core.weights.spec import Adapter, Attention, DeltaNet, Experts, Floats, Layer, Linear, Network

Order = NDArray[np.intp]


@dataclass(frozen=True)
class _Target:
    """A linear layer, and which rows and columns of an adapter's update are its own, in its order."""

    linear: Linear
    rows: Order
    columns: Order | slice


def with_adapters(network: Network, adapters: Sequence[tuple[Lora, float]], *, permuted: bool) -> Network:
    """Return the network with each adapter at its scale. `permuted` says that its Q and K are in GGUF's order."""
    halves: dict[Linear, list[tuple[Floats, Floats]]] = {}
    for lora, scale in adapters:
        known = {
            f"blk.{index}.{name}": targets
            for index, layer in enumerate(network.layers)
            for name, targets in _targets(layer, lora, permuted).items()
        }
        for name, update in lora.updates.items():
            for target in _checked(lora, name, update, known, len(network.layers)):
                with np.errstate(all="ignore"):
                    down, up = update.down[:, target.columns], update.up[target.rows] * np.float32(scale)
                if not all(np.abs(half).max() <= np.finfo(np.float16).max for half in (down, up)):
                    raise damaged(lora.path, f"at this scale, {update.module[:200]!r} is too large or not a number")
                halves.setdefault(target.linear, []).append((down, up))
    new = {linear: replace(linear, adapter=_joined(pairs)) for linear, pairs in halves.items()}
    contents = [(name, scale, _hash(update)) for lora, scale in adapters for name, update in lora.updates.items()]
    adapted: Network = substitute(network, new)
    return replace(adapted, identity=digest(network.identity, contents, [lora.from_gguf for lora, _ in adapters]))


def _hash(update: Update) -> str:
    return xxhash.xxh3_128_hexdigest(update.down.tobytes() + update.up.tobytes())


def _checked(
    lora: Lora, name: str, update: Update, known: dict[str, list[list[_Target]]], layers: int
) -> list[_Target]:
    """Return the layers that an update belongs to, or raise with the shapes that do not fit."""
    shape, module = (len(update.up), update.down.shape[1]), repr(update.module[:200])
    shapes = []
    for targets in known.get(name, []):
        if not targets:  # the keys or values of a layer that reads another's cache
            return []
        shapes.append((max(int(target.rows.max()) for target in targets) + 1, targets[0].linear.columns))
        if shape == shapes[-1]:
            return targets
    number = name.split(".")[1] if name.startswith("blk.") else ""
    if shapes:
        cause = f"its {module} is {shape[0]} x {shape[1]}, and the model's is {shapes[0][0]} x {shapes[0][1]}"
    elif number.isdecimal() and len(number) < 10 and int(number) >= layers:
        cause = f"it has {module}, and the model has {layers} layers"
    else:
        raise not_plain(lora.path, f"an update of {module}")
    raise LlmchatError(
        f"The adapter {lora.path} is for another model: {cause}. Choose the model that it was trained on."
    )


def _targets(layer: Layer, lora: Lora, permuted: bool) -> dict[str, list[list[_Target]]]:
    """Return the ways in which each of a layer's matrices may be stored in an adapter, by its GGUF name."""
    mixer, ffn = layer.mixer, layer.ffn
    if isinstance(mixer, Attention):
        found = _attention(mixer, to_gguf=permuted and not lora.permuted, from_gguf=lora.permuted and not permuted)
    elif isinstance(mixer, DeltaNet):
        found = _delta_net(
            mixer, to_gguf=mixer.tiled and not lora.from_gguf, from_gguf=lora.from_gguf and not mixer.tiled
        )
    else:
        found = {"shortconv.in_proj": _whole(mixer.input), "shortconv.out_proj": _whole(mixer.output)}
    if layer.input_gate:
        found |= {"inp_gate": _whole(layer.input_gate.gate), "proj": _whole(layer.input_gate.down)}
    ending = ""
    if isinstance(ffn, Experts):
        found["ffn_gate_inp"] = _whole(ffn.router)
        if ffn.shared_gate:
            found["ffn_gate_inp_shexp"], ending = _whole(ffn.shared_gate), "_shexp"
    dense = ffn.shared if isinstance(ffn, Experts) else ffn
    ways = {name: [targets] for name, targets in found.items()}
    if dense:
        gate, up = _whole(dense.gate), _whole(dense.up)
        ways[f"ffn_gate{ending}"], ways[f"ffn_down{ending}"] = [gate], [_whole(dense.down)]
        ways[f"ffn_up{ending}"] = [up, _fused(gate, up)]  # Phi-3 and Granite 4 store the gate above it
    return ways


def _whole(linear: Linear | None, rows: Order | None = None, columns: Order | slice = slice(None)) -> list[_Target]:
    if not linear:
        return []
    return [_Target(linear, np.arange(linear.rows) if rows is None else rows, columns)]


def _fused(*parts: list[_Target]) -> list[_Target]:
    """Return the targets of a matrix that holds these parts, each below the last."""
    fused: list[_Target] = []
    for part in parts:
        start = sum(len(target.rows) for target in fused)
        fused += [replace(target, rows=target.rows + start) for target in part]
    return fused


def _reordered(shape: tuple[int, ...], axis: int, to_gguf: bool, from_gguf: bool) -> Order:
    """Return the order of rows of this shape. GGUF's converters exchange `axis` with the next one."""
    rows = np.arange(np.prod(shape), dtype=np.intp)
    exchanged = rows.reshape(shape).swapaxes(axis, axis + 1).ravel()
    return exchanged if to_gguf else np.argsort(exchanged) if from_gguf else rows


def _attention(mixer: Attention, *, to_gguf: bool, from_gguf: bool) -> dict[str, list[_Target]]:
    def rope_order(heads: int) -> Order:
        return _reordered((heads, 2, mixer.head_size // 2), 1, to_gguf, from_gguf)

    query, key = _whole(mixer.query, rope_order(mixer.heads)), _whole(mixer.key, rope_order(mixer.kv_heads))
    value = _whole(mixer.value)
    if mixer.gate:  # each head's queries are followed by its gates
        rows = np.arange(2 * mixer.query.rows).reshape(mixer.heads, 2, mixer.head_size)
        query = _whole(mixer.query, rows[:, 0].ravel()) + _whole(mixer.gate, rows[:, 1].ravel())
    keys_are_values = mixer.key and mixer.value and mixer.key.matrix is mixer.value.matrix
    return {
        "attn_q": query,
        "attn_k": key + value if keys_are_values else key,
        "attn_v": value,
        "attn_qkv": _fused(query, key, value),
        "attn_output": _whole(mixer.output),
    }


def _delta_net(mixer: DeltaNet, *, to_gguf: bool, from_gguf: bool) -> dict[str, list[_Target]]:
    heads, values = (
        _reordered((mixer.key_heads, mixer.value_heads // mixer.key_heads, size), 0, to_gguf, from_gguf)
        for size in (1, mixer.value_size)
    )
    queries_and_keys = mixer.qkv.rows - len(values)
    return {
        "attn_qkv": _whole(mixer.qkv, np.concatenate([np.arange(queries_and_keys), queries_and_keys + values])),
        "attn_gate": _whole(mixer.gate, values),
        "ssm_beta": _whole(mixer.strength, heads),
        "ssm_alpha": _whole(mixer.decay, heads),
        "ssm_out": _whole(mixer.output, columns=values),
    }


def _joined(pairs: list[tuple[Floats, Floats]]) -> Adapter:
    """Join several updates of one layer into one of their summed rank, padded with zeros to a whole block."""
    down, up = np.vstack([down for down, _ in pairs]), np.hstack([up for _, up in pairs])
    padding = -len(down) % BLOCK
    down, up = np.pad(down, ((0, padding), (0, 0))), np.pad(up, ((0, 0), (0, padding)))
    return Adapter(Linear(in_memory(down.astype(np.float16))), Linear(in_memory(up.astype(np.float16))))
