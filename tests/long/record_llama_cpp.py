"""Record what llama.cpp's grammars and samplers do: python -m tests.long.record_llama_cpp PATH/libllama.so

It writes tests/vectors/grammars.jsonl and samplers.jsonl. The calls are those of llama.h at b9222.
"""

import json
import sys
import tempfile
from ctypes import (
    CDLL,
    POINTER,
    Structure,
    addressof,
    byref,
    c_bool,
    c_char_p,
    c_float,
    c_int32,
    c_int64,
    c_size_t,
    c_void_p,
    sizeof,
)
from pathlib import Path
from random import Random

from llmchat.core.grammar import gbnf
from tests.decode.sampling.reference import recorded_logits
from tests.grammar.reference import sentences
from tests.support import ROOT, public
from tests.tiny_models import write_gguf

SIZE, ONE = 288, c_size_t(1)  # in the tiny vocabulary, a byte's id is its value
GRAMMARS = [  # ours, for the syntax that llama.cpp's own samples leave out
    'root ::= ("a" | "ab") "bc"',
    r'root ::= "\u00e9" "\U0001F642" "\[" "\x41" "\t\r\n\\\"\]"',
    r"root ::= [a&&b] [^\n] . [-a] [a-] [\[-\]] [a^] [~~]",
    'root ::= "a"{0} "b"{2} "c"{1,} "d"{ 0 , 2 } "ef"? ("g"+)?',
    'root ::= start # why\n\n# a line\nstart ::=\n  "a" |\n  ( "b"\n  | "#" # and\n  "c" ) | ',
    'root ::= ws "x" list\nws ::= ([ \\t] ws)?\nlist ::= [0-9] rest\nrest ::= "," list | ""',
    'root ::= "(" root ")" root | [🍇-🍓]{2}',
    'root ::= "a"\nroot ::= "b" 1-x\n1-x ::= [^a-cb-e]*',
]
SAMPLERS = [
    {"top_k": 7},
    {"top_p": 0.8},
    {"min_p": 0.1},
    {"typical": 0.6},
    {"top_k": 30, "temp": 0.4},
    {"top_k": 30, "temp": 0.8, "dynatemp_range": 1.0, "dynatemp_exp": 1.5},
    {"top_k": 40, "typical": 0.9, "top_p": 0.95, "min_p": 0.05, "temp": 1.7},
    {"top_k": 20, "repeat_penalty": 1.4, "frequency_penalty": 0.3, "presence_penalty": 0.7, "repeat_last_n": 9},
    {"top_k": 20, "dry_multiplier": 0.8, "dry_allowed_length": 1, "dry_penalty_last_n": 50},
    {"top_k": 20, "dry_multiplier": 0.5, "dry_base": 1.2, "dry_penalty_last_n": -1, "dry_sequence_breaker": ["cc"]},
    {"mirostat": 1, "mirostat_ent": 2, "temp": 1.2},
    {"mirostat": 2, "mirostat_ent": 3, "temp": 0.9},
]


class Parameters(Structure):
    _fields_ = (("opaque", c_int64 * 32),)


class Vector(Structure):
    _fields_ = (("begin", c_size_t), ("end", c_size_t), ("capacity", c_size_t))

    def empty(self):
        return self.begin == self.end


class Candidate(Structure):
    _fields_ = (("id", c_int32), ("logit", c_float), ("p", c_float))


class Candidates(Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t), ("selected", c_int64), ("sorted", c_bool))


def call(name, *arguments, returns=c_void_p):
    function = getattr(LIBRARY, name if name.startswith("_Z") else f"llama_{name}")
    function.restype = returns
    result = function(*(c_float(value) if isinstance(value, float) else value for value in arguments))
    return c_void_p(result) if returns is c_void_p else result


def apply(samplers, logits):
    data = (Candidate * len(logits))(*((token, logit, 0) for token, logit in logits.items()))
    candidates = Candidates(addressof(data), len(data), -1, False)
    for sampler in samplers:
        call("sampler_apply", sampler, byref(candidates))
    return data[: candidates.size]


def accepts(grammar, text):
    """As llama.cpp's own validator does it, through functions that have only C++ names."""
    start = "_Z23llama_grammar_init_implPK11llama_vocabPKcS3_bPS3_mPKim"
    state = call(start, None, grammar.encode(), b"root", False, None, c_size_t(0), None, c_size_t(0))
    assert state.value, grammar
    for character in text:
        call("_Z20llama_grammar_acceptP13llama_grammarj", state, ord(character))
    stacks = call("_Z24llama_grammar_get_stacksP13llama_grammar", state, returns=POINTER(Vector))[0]
    return any(Vector.from_address(at).empty() for at in range(stacks.begin, stacks.end, sizeof(Vector)))


def grammar_cases():
    files = [{"file": path.name} for path in sorted(public("grammars").glob("*.gbnf"))]
    for case in [*files, *({"grammar": text} for text in GRAMMARS)]:
        grammar = case.get("grammar") or public(f"grammars/{case['file']}").read_text("utf-8")
        made = dict.fromkeys(sentences(gbnf.parse(grammar, "grammar"), Random(0), 4000))
        texts = [text for text in made if len(text) < 70][: 200 if "file" in case else 40]
        yield case | {"accepts": {text: accepts(grammar, text) for text in texts}}


def chain(given):
    """In the order of llama.cpp's common/sampling.cpp."""
    o = {"top_k": 0, "top_p": 1.0, "min_p": 0.0, "typical": 1.0, "temp": 1.0, "dynatemp_range": 0.0} | given
    if "mirostat" in o:
        yield call("sampler_init_temp", o["temp"])
        if o["mirostat"] == 1:
            yield call("sampler_init_mirostat", SIZE, 0, float(o["mirostat_ent"]), 0.1, 100)
        else:
            yield call("sampler_init_mirostat_v2", 0, float(o["mirostat_ent"]), 0.1)
        return
    if "repeat_penalty" in o:
        amounts = (o[f"{kind}_penalty"] for kind in ("repeat", "frequency", "presence"))
        yield call("sampler_init_penalties", o["repeat_last_n"], *amounts)
    if "dry_multiplier" in o:
        breakers = [text.encode() for text in o.get("dry_sequence_breaker", '\n:"*')]
        numbers = o["dry_multiplier"], o.get("dry_base", 1.75), o.get("dry_allowed_length", 2), o["dry_penalty_last_n"]
        texts = (c_char_p * len(breakers))(*breakers), c_size_t(len(breakers))
        yield call("sampler_init_dry", VOCABULARY, 2048, *numbers, *texts)
    yield call("sampler_init_top_k", o["top_k"])
    for name in ("typical", "top_p", "min_p"):
        yield call(f"sampler_init_{name}", o[name], ONE)
    yield call("sampler_init_temp_ext", o["temp"], o["dynatemp_range"], o.get("dynatemp_exp", 1.0))
    yield call("sampler_init_dist", 0)


def sampler_cases():
    for options in SAMPLERS:
        for seed in range(5):
            logits = dict(enumerate(recorded_logits(seed)))
            history = "".join(Random(seed).choices("abc:", [9, 9, 4, 1], k=60))
            samplers = list(chain(options))
            for sampler in samplers:
                for token in history.encode():
                    call("sampler_accept", sampler, token)
            chances = {candidate.id: round(candidate.p, 6) for candidate in apply(samplers, logits)}
            yield {"options": options, "seed": seed, "history": history, "chances": chances}


if __name__ == "__main__":
    LIBRARY = CDLL(sys.argv[1])
    call("backend_init")
    with tempfile.TemporaryDirectory() as folder:
        file = bytes(write_gguf(Path(folder, "tiny.gguf")))
        model = call("model_load_from_file", file, call("model_default_params", returns=Parameters))
        VOCABULARY = call("model_get_vocab", model)
    for name, cases in (("grammars", grammar_cases()), ("samplers", sampler_cases())):
        lines = "".join(json.dumps(case, separators=(",", ":")) + "\n" for case in cases)
        (ROOT / "tests" / "vectors" / f"{name}.jsonl").write_text(lines)
