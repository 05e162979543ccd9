"""Qwen's multi-token prediction block. transformers drops it, so the reference follows llama.cpp's graph for it."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from llmchat.core.backends.local.draft_model import find_draft_model
from llmchat.core.backends.open import open_model
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.decode.speculative import mtp_head
from llmchat.core.decode.speculative.drafter import Drafter
from llmchat.core.decode.speculative.proposer import DraftNode
from llmchat.core.engine.cpu.device import Cpu
from llmchat.core.values.events import ignore
from llmchat.core.values.request import RawText, Request, Signals
from llmchat.core.weights import mtp
from llmchat.core.weights.load import load_network
from llmchat.core.weights.spec import Norm
from tests.decode.babbling import finish
from tests.engine.networks import matrix_of
from tests.reference import norm, reference_logits
from tests.tiny_models import MODELS, gguf_architecture, gguf_tensors, weights, write_folder, write_gguf
from tests.weights.families import FULL, random_values

WIDTH = 128
RANDOM = np.random.RandomState(3)
PROJECTION = random_values(RANDOM, (WIDTH, 2 * WIDTH), 1 / 16)
TOKEN_NORM, STATE_NORM, OUTPUT_NORM = random_values(RANDOM, (3, WIDTH), 0.28, 1)


def one_layer(name):
    return MODELS[name] | {"num_hidden_layers": 1, "layer_types": [FULL]}


def as_gguf(path, name):
    layer = {key.replace("blk.0", "blk.4"): one for key, one in gguf_tensors(one_layer(name)).items() if "blk." in key}
    own = {"eh_proj": PROJECTION, "enorm": TOKEN_NORM, "hnorm": STATE_NORM, "shared_head_norm": OUTPUT_NORM}
    keys = {"block_count": 5, "nextn_predict_layers": 1, "attention.recurrent_layers": [True, True, False, True, False]}
    metadata = {f"{gguf_architecture(MODELS[name])}.{key}": value for key, value in keys.items()}
    tensors = layer | {f"blk.4.nextn.{key}.weight": one for key, one in own.items()}
    return write_gguf(path, MODELS[name], metadata=metadata, tensors=tensors)


def as_ollamas_early_file(path, name):
    """As ollama's llama/compat describes it. The norms lack their offset, and the experts have transformers' names."""
    layer = {key.replace("blk.", "mtp.layers."): one for key, one in gguf_tensors(one_layer(name)).items()}
    layer = {key: one for key, one in layer.items() if key.startswith("mtp.")}
    for matrix in ("gate", "up", "down"):
        for expert, one in enumerate(layer.pop(f"mtp.layers.0.ffn_{matrix}_exps.weight", [])):
            layer[f"mtp.layers.0.mlp.experts.{expert}.{matrix}_proj.weight"] = one
    norms = {"pre_fc_norm_embedding": TOKEN_NORM, "pre_fc_norm_hidden": STATE_NORM, "norm": OUTPUT_NORM}
    tensors = layer | {f"mtp.{key}.weight": one for key, one in norms.items()} | {"mtp.fc.weight": PROJECTION}
    return write_gguf(path, MODELS[name], tensors={k: one - 1 if "norm" in k else one for k, one in tensors.items()})


def as_folder(path, name):
    layer = {key.replace("model.", "mtp."): one for key, one in weights(one_layer(name)).items() if ".layers." in key}
    norms = {"pre_fc_norm_embedding": TOKEN_NORM, "pre_fc_norm_hidden": STATE_NORM, "norm": OUTPUT_NORM}
    own = {f"mtp.{key}.weight": one - 1 for key, one in norms.items()} | {"mtp.fc.weight": PROJECTION}
    return write_folder(path, MODELS[name], tensors=weights(MODELS[name]) | layer | own)


def reference(name, model, tmp_path):
    """Return a function from pairs of a token and a state to the block's next state and logits."""
    epsilon = model.output_norm.epsilon
    layer = replace(
        load_network(write_folder(tmp_path / "layer", one_layer(name)), quant="none"),
        output_norm=Norm(OUTPUT_NORM, epsilon),
    )
    identity = matrix_of(np.eye(WIDTH, dtype=np.float32), Type.F32, WIDTH)
    table, output = (matrix.floats(0, matrix.rows) for matrix in (model.embedding, model.output))

    def after(pairs):
        tokens, states = zip(*pairs, strict=True)
        x = np.hstack(
            [norm(table[list(tokens)], Norm(TOKEN_NORM, epsilon)), norm(np.array(states), Norm(STATE_NORM, epsilon))]
        )
        inputs = matrix_of(np.float32(x @ PROJECTION.T), Type.F32, WIDTH)
        state = reference_logits(replace(layer, embedding=inputs, output=identity), list(range(len(pairs))))[-1]
        return state, output @ state

    return after


class FakeProposer:
    """Stands in for a reply's `Proposer`."""

    def __init__(self):
        self.tokens, self.root, self.pairs = [], None, []

    def go_on(self, block, tokens):
        states = RANDOM.normal(size=(len(tokens), WIDTH)).astype(np.float32)
        self.tokens += tokens
        self.pairs += zip(tokens, states, strict=True)
        self.root = DraftNode(self, None, tokens[-1:])
        block.note_hidden(self, states)


@pytest.mark.parametrize(
    ("name", "write"),
    [("qwen3.5", as_gguf), ("qwen3.5-moe", as_gguf), ("qwen3.5", as_folder), ("qwen3.5-moe", as_ollamas_early_file)],
)
def test_its_logits_after_a_reply_and_down_a_tree(name, write, tmp_path, monkeypatch):
    monkeypatch.setattr(mtp, "SCORED", 200)
    monkeypatch.setattr(mtp, "applied_quant", lambda path: "none")
    model = load_network(path := write(tmp_path / "model", name), quant="none")
    after, proposer = reference(name, model, tmp_path), FakeProposer()
    with closing(find_draft_model(path, model, None, Cpu(1), ignore)) as block:
        assert block.predict([DraftNode(proposer, None, [5])]) == {}
        for tokens in ([5, 250, 7], [9], [11, 13]):
            proposer.go_on(block, tokens)
            child, other = (DraftNode(proposer, proposer.root, [token]) for token in (20, 30))
            grandchild = DraftNode(proposer, child, [40])
            found = block.predict([proposer.root]) | block.predict([grandchild, other])  # the child was never asked for
            state, expected = after(proposer.pairs)
            down_to_child = [*proposer.pairs, (20, state)]
            expected = {
                proposer.root: expected,
                other: after([*proposer.pairs, (30, state)])[1],
                grandchild: after([*down_to_child, (40, after(down_to_child)[0])])[1],
            }
            for node, logits in expected.items():
                np.testing.assert_allclose(found[node].row, logits[:200], atol=0.02)


def test_it_starts_afresh_when_its_context_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(mtp_head, "CONTEXT", 128)
    model, proposer = load_network(path := as_gguf(tmp_path / "model", "qwen3.5")), FakeProposer()
    with closing(find_draft_model(path, model, None, Cpu(1), ignore)) as block:
        for _ in range(9):
            proposer.go_on(block, list(range(40)))
            assert block.predict([proposer.root])


def test_a_reply_gives_it_the_states_that_its_tokens_came_from_and_stays_the_same(tmp_path, monkeypatch):
    path, noted, note = as_gguf(tmp_path / "model.gguf", "qwen3.5"), [], mtp_head.MtpHead.note_hidden

    def spy(block, proposer, states):
        noted.extend(zip(proposer.tokens[-len(states) :], states, strict=True))
        note(block, proposer, states)
        assert not proposer.root or block.predict([proposer.root])

    monkeypatch.setattr(mtp_head.MtpHead, "note_hidden", spy)
    monkeypatch.setattr(Drafter, "search", lambda drafter, find: drafter.adopt(find(ignore)))
    with closing(open_model(ModelOptions(model=str(path), threads=1))) as model:
        options = (ReplyOptions(temp=0, max_tokens=80, no_speculate=off) for off in (True, False))
        plain, drafted = (finish(model.reply(Request(raw=RawText("abab"), options=one), Signals())) for one in options)
    output = load_network(path).output
    assert plain.ids == drafted.ids and len(noted) > 40
    assert all(np.argmax(output.floats(0, output.rows) @ state) == token for token, state in noted)
