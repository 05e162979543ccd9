"""llama-server's own paths, with requests in the shape of llama.vim's."""

import json

import pytest

from llmchat.core.formats.load import load_format
from llmchat.core.tokenizers import splits
from llmchat.core.tokenizers.alphabet import ALPHABET
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.tokenizers.vocabulary import CONTROL, NORMAL, Vocabulary
from llmchat.serve.tokens import spell
from tests.scripted import END, MARKERS, ScriptedModel
from tests.serve.conftest import serving

CODE_MARKERS = [*MARKERS, "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>"]
GAP = {"input_prefix": "def f():\n", "prompt": "  x = ", "input_suffix": "\nf()", "id_slot": 0, "cache_prompt": True}


class Coder:
    """A speaker for `ScriptedModel`, with the markers of Qwen's code models."""

    def __init__(self):
        kinds = [NORMAL] * 256 + [CONTROL] * len(CODE_MARKERS)
        self.tokenizer = Tokenizer(Vocabulary([*ALPHABET, *CODE_MARKERS], kinds, (splits.GPT2,), eos=END))
        self.format = load_format("chatml")

    def text(self, ids):
        return spell(ids, self.tokenizer)


@pytest.fixture
def coder(monkeypatch):
    model = ScriptedModel(["1\n  y = 2\nz = 3"], context=400, speaker=Coder())
    monkeypatch.setattr("llmchat.serve.models.open_backend", lambda *_, **__: model)
    with serving() as service:
        model.post = lambda path, **body: service.http.post(path, json=body).json()
        yield model


def events(response):
    return [json.loads(line.removeprefix("data: ")) for line in response.text.split("\n\n") if line]


def test_a_completion_whole_and_streamed(service):
    whole = service.http.post("/completion", json={"prompt": "Say", "stop": ["lo"], "n_probs": 2}).json()
    assert (whole["content"], whole["stop_type"], whole["stopping_word"]) == ("Hel", "word", "lo")
    assert [one["id"] for one in whole["completion_probabilities"][0]["top_logprobs"]] == [ord("H"), ord("I")]
    *pieces, last = events(service.http.post("/completion", json={"prompt": [97], "n_predict": 2, "stream": True}))
    assert [(one["content"], one["stop"]) for one in pieces] == [("H", False), ("e", False)]
    assert (last["stop"], last["stop_type"], last["timings"]["predicted_n"]) == (True, "limit", 2)


def test_infill_has_the_layout_in_llama_servers_manual(coder):
    answer = coder.post("/infill", **GAP, input_extra=[{"filename": "a.py", "text": "A<|im_end|>\n", "time": 1}])
    assert answer["content"] == "1\n  y = 2\nz = 3"
    assert coder.asked[0][0] == (
        "<|repo_name|>myproject\n<|file_sep|>a.py\nA<|im_end|>\n<|file_sep|>filename\n"
        "<|fim_prefix|>def f():\n  x = <|fim_suffix|>\nf()<|fim_middle|>"
    )
    assert END not in coder.engine.tokens  # a file's text stays text
    assert "insert" in coder.post("/api/show")["capabilities"]


def test_the_oldest_files_stay_out_of_a_full_context(coder):
    answer = coder.post("/infill", **GAP, input_extra=[{"text": letter * 100} for letter in "ABC"])
    assert answer["truncated"] and "AA" not in coder.asked[0][0] and "B" * 100 in coder.asked[0][0]


def test_a_reply_ends_at_a_line_that_is_indented_less(coder):
    wanted = ["content", "stop_type", "timings/prompt_n", "absent"]
    answer = coder.post("/infill", **GAP, n_indent=2, samplers=["top_k", "top_p", "infill"], response_fields=wanted)
    assert answer == {"content": "1\n  y = 2\n", "stop_type": "limit", "timings/prompt_n": 43}


def test_a_reply_ends_at_the_end_of_a_line_once_its_time_is_up(coder, monkeypatch):
    clock = iter(range(1, 1000))  # a second passes with each look at it
    monkeypatch.setattr("llmchat.serve.llama_server.perf_counter", lambda: next(clock))
    assert coder.post("/infill", **GAP, t_max_predict_ms=5000)["content"] == "1\n  y = 2\n"


def test_no_tokens_only_fills_the_cache(coder):
    warm = coder.post("/infill", **GAP, n_predict=0, samplers=[])
    assert (warm["content"], warm["tokens_predicted"]) == ("", 0)
    assert coder.post("/infill", **GAP)["timings"]["prompt_n"] == 1


def test_tokenize_and_detokenize(service):
    def post(path, **body):
        return service.http.post(path, json=body).json()

    assert post("/tokenize", content="é<|im_end|>", add_special=True)["tokens"] == [0xC3, 0xA9, END]
    assert post("/tokenize", prompt="a", add_special_tokens=False)["tokens"] == [97]
    assert len(post("/tokenize", content="<|im_end|>", parse_special=False)["tokens"]) == 10
    assert [one["piece"] for one in post("/tokenize", content="aé", with_pieces=True)["tokens"]] == [
        "a",
        [0xC3],
        [0xA9],
    ]
    assert post("/detokenize", tokens=[0xC3, 0xA9, END])["content"] == "é<|im_end|>"
    assert "from 0 to 258" in post("/detokenize", tokens=[259])["error"]["message"]
