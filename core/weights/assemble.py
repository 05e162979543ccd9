"""A checkpoint's numbers and tensors, checked against each other and put together as a `Network`."""

import math
from functools import cache

import numpy as np

from llmchat.core.weights.checkpoint import MAX_WIDTH, Checkpoint, Tensors
from llmchat.core.weights.config import Config
from llmchat.core.weights.feed_forward import feed_forward
from llmchat.core.weights.files import digest, unsupported
from llmchat.core.weights.layer_kinds import layer_configs
from llmchat.core.weights.mixers import RopeFor, mixer
from llmchat.core.weights.rope import make_rope, rope_config, usable_context
from llmchat.core.weights.spec import Activation, InputGate, Layer, LayerInputs, Linear, Matrix, Network, Rope

ACTIVATIONS: dict[str, Activation] = {"silu": "silu", "gelu_pytorch_tanh": "gelu", "gelu_new": "gelu"}
CLAMPED = {"swiglu_limit": 7.0, "swiglu_alpha": 1.702}  # gpt-oss's activation, as the engine has it


def assemble(checkpoint: Checkpoint, context: int | None) -> Network:
    """Build the network. `context` is the one that the user asked for, if any."""
    config, family, tensors = checkpoint.config, checkpoint.architecture, Tensors(checkpoint)
    if config.get("attn_logit_softcapping"):
        raise unsupported(checkpoint.path, "soft-capping of attention")
    if config.get("use_bidirectional_attention") not in (None, False, "vision"):
        raise unsupported(checkpoint.path, "bidirectional attention")
    width, activation = config.count("hidden_size", high=MAX_WIDTH), _activation(checkpoint)
    usable = usable_context(rope_config(config, sliding=False), context)
    input_size = config.count("hidden_size_per_layer_input", 0, low=0, high=MAX_WIDTH)

    @cache
    def rope_for(sliding: bool, head_size: int) -> Rope:
        neighbours = checkpoint.from_gguf and family.permuted
        return make_rope(rope_config(config, sliding=sliding), head_size, context=usable, neighbours=neighbours)

    layers = []
    for index, own_config in enumerate(layer_configs(config, family)):
        tensors.prefix = f"blk.{index}."
        layers.append(_layer(tensors, own_config, width, input_size, rope_for))
    tensors.prefix = ""
    embedding = tensors.matrix("token_embd.weight", None, width)
    tied = config.get("tie_word_embeddings") and "output.weight" not in tensors
    with np.errstate(over="ignore"):  # Granite divides its logits, which the last norm can do
        output_norm = tensors.norm_weight("output_norm.weight", width) / np.float32(config.number("logits_scaling", 1))
    network = Network(
        embedding=embedding,
        layers=tuple(layers),
        output_norm=tensors.norm_of(output_norm),
        output=embedding if tied else tensors.matrix("output.weight", embedding.rows, width),
        context=usable,
        identity=digest(checkpoint.version, config.values, usable),
        embedding_scale=config.number("embedding_multiplier", math.sqrt(width) if family.scaled_embedding else 1),
        residual_scale=config.number("residual_multiplier", 1),
        activation=activation,
        logit_cap=config.number("final_logit_softcapping") if config.get("final_logit_softcapping") else 0.0,
        layer_inputs=_layer_inputs(tensors, embedding, len(layers), input_size) if input_size else None,
        deepstack_layers=config.count("n_deepstack_layers", 0, low=0, high=len(layers)),
    )
    tensors.finish()
    return network


def _activation(checkpoint: Checkpoint) -> Activation:
    config = checkpoint.config
    if checkpoint.architecture.clamped:
        if any(not math.isclose(config.number(key, usual), usual, rel_tol=1e-6) for key, usual in CLAMPED.items()):
            raise unsupported(checkpoint.path, "other constants in gpt-oss's activation")
        return "clamped"
    name = config.text("hidden_activation", config.get("hidden_act"))
    if name not in ACTIVATIONS:
        raise unsupported(checkpoint.path, f"the activation {name[:80]!r}")
    return ACTIVATIONS[name]


def _layer(tensors: Tensors, config: Config, width: int, input_size: int, rope_for: RopeFor) -> Layer:
    post_norms, scaled = tensors.family.post_norms, "layer_output_scale.weight" in tensors
    return Layer(
        mixer=mixer(tensors, config, width, rope_for),
        mixer_norm=tensors.norm("attn_norm.weight", width),
        ffn=feed_forward(tensors, config, width),
        ffn_norm=tensors.norm("ffn_norm.weight", width),
        post_mixer_norm=tensors.norm("post_attention_norm.weight", width) if post_norms else None,
        post_ffn_norm=tensors.norm("post_ffw_norm.weight", width) if post_norms else None,
        input_gate=_input_gate(tensors, width, input_size) if input_size else None,
        output_scale=float(tensors.vector("layer_output_scale.weight", 1)[0]) if scaled else 1.0,
    )


def _input_gate(tensors: Tensors, width: int, size: int) -> InputGate:
    return InputGate(
        gate=Linear(tensors.matrix("inp_gate.weight", size, width)),
        down=Linear(tensors.matrix("proj.weight", width, size)),
        norm=tensors.norm("post_norm.weight", width),
    )


def _layer_inputs(tensors: Tensors, embedding: Matrix, layers: int, size: int) -> LayerInputs:
    return LayerInputs(
        table=tensors.matrix("per_layer_token_embd.weight", embedding.rows, layers * size),
        projection=Linear(tensors.matrix("per_layer_model_proj.weight", layers * size, embedding.columns)),
        norm=tensors.norm("per_layer_proj_norm.weight", size),
        padding=tensors.checkpoint.config.count("pad_token_id", 0, low=0, high=embedding.rows - 1),
    )
