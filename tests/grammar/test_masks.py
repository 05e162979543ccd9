"""Grammars and schemas over whole vocabularies."""

import json
import re
from importlib import resources
from pathlib import Path
from random import Random
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest
from llguidance import LLParserLimits

from llmchat.core.config.options import ReplyOptions
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.errors import LlmchatError
from llmchat.core.grammar.lark import TokenList
from llmchat.core.grammar.matcher import MOST_FIXED_BYTES, Masks, check_follows
from llmchat.core.grammar.source import from_gbnf, load_schema
from llmchat.core.tokenizers.load import load_tokenizer
from tests.backends.remote.mock import MockServer
from tests.grammar.reference import accepts

LONGER = [b"ab", b"abc", b'{"', b'":', b'",', b'"}', b" the", b"true", b"12", b"\\u", b"\xe7\xaf", b"\x87a", b"\xffa"]
PIECES = [*(bytes([byte]) for byte in range(256)), *LONGER, b"<think>", b"", b""]
THINK, CALL, END = range(len(PIECES) - 3, len(PIECES))
MASKS = Masks(TokenList(PIECES, {"<|call|>": CALL, "<|end|>": END}))
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 1, "maxLength": 6},
        "age": {"type": "integer", "minimum": -3, "maximum": 120},
        "share": {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
        "code": {"type": "string", "pattern": "^[A-Z]{2}-[0-9]+$"},
        "mood": {"enum": ["篇", "sad", None, 3]},
        "pets": {"type": "array", "items": {"$ref": "#/$defs/pet"}, "minItems": 1, "maxItems": 2},
    },
    "required": ["name", "age", "pets"],
    "additionalProperties": False,
    "$defs": {"pet": {"anyOf": [{"type": "boolean"}, {"type": "string", "format": "date"}]}},
}


def offered(source, *tokens):
    matcher = MASKS.matcher(from_gbnf(source, "g"), {END})
    for token in tokens:
        matcher.accept(token)
    return set(np.flatnonzero(matcher.allowed()).tolist())


def ids(*pieces):
    return {PIECES.index(piece) for piece in pieces}


@pytest.mark.parametrize("more", ["", ' | "(" root ")"'])
def test_every_spelling_of_a_text_is_offered(more):
    assert offered('root ::= "abc"' + more) - ids(b"(") == ids(b"a", b"ab", b"abc")
    assert offered('root ::= "篇a"' + more) - ids(b"(") == ids(b"\xe7", b"\xe7\xaf")
    assert offered('root ::= "篇a"' + more, 0xE7, 0xAF) == ids(b"\x87", b"\x87a")
    assert offered('root ::= "a" "b"?' + more, 97) == {98, END}


def test_tokens_by_name_and_by_id():
    assert offered("root ::= <|call|> | <think> | <[97,99-100]>") == {CALL, THINK, 97, 99, 100}
    assert offered('root ::= <|call|> "x"', CALL) == ids(b"x")
    assert offered("root ::= !<think>") == set(range(END)) - {THINK}
    assert offered("root ::= !<think>* <think>", 97, CALL, THINK) == {END}
    for source, problem in (("<nope>", "no such token"), ("<[9999]>", f"ids run from 0 to {END}")):
        with pytest.raises(LlmchatError, match=f"line 1, column 10: .*{problem}"):
            offered(f"root ::= {source}")


@pytest.mark.parametrize(
    "source",
    [
        "root ::= .*",
        'root ::= "(" root ")" | [^()]+',
        'root ::= <think> !<|call|>{0,3} <|call|> "ab"',
        "{}",
    ],
)
def test_asking_about_one_token_agrees_with_the_mask(source):
    grammar = load_schema(source) if source == "{}" else from_gbnf(source, "g")
    for seed in range(4):
        matcher, random, token = MASKS.matcher(grammar, {END}), Random(seed), None
        for _ in range(8):
            one_by_one = [token for token in range(len(PIECES)) if matcher.allows(token)]
            assert np.flatnonzero(matcher.allowed()).tolist() == one_by_one
            if (token := random.choice(one_by_one[-12:])) == END:
                break
            matcher.accept(token)


def test_a_loop_within_a_loop_leaves_the_parser_no_more_to_keep_as_the_text_grows(monkeypatch):
    monkeypatch.setattr("llmchat.core.grammar.matcher._LIMITS", LLParserLimits(max_items_in_row=50))
    nested_text = 'root ::= item+\nitem ::= text | "(" root ")"\ntext ::= [^()]+'
    assert END in offered(nested_text, *b"word (and " * 50, *b")" * 50, *b"x" * 500)
    with pytest.raises(LlmchatError):  # which shows that the limit would tell
        offered('root ::= root root | "x"', *b"x" * 500)


def test_a_grammar_under_which_every_token_is_slow_is_given_up(monkeypatch):
    monkeypatch.setattr("llmchat.core.grammar.matcher.SLOW_SECONDS", -1)
    assert offered('root ::= "x"+', *b"xxxx")
    with pytest.raises(LlmchatError, match="many ways"):
        offered('root ::= "x"+', *b"xxxxx")


def test_one_very_slow_token_is_not_waited_for(monkeypatch):
    grammar = from_gbnf('root ::= "x"+', "g")
    monkeypatch.setattr("llmchat.core.grammar.matcher.MAX_TOKEN_SECONDS", -1)
    for follow in (lambda: MASKS.matcher(grammar, {END}).allows(120), lambda: check_follows(grammar, "x", "text")):
        with pytest.raises(LlmchatError, match="many ways"):
            follow()


def test_a_long_list_of_words_leaves_the_parser_few_to_keep_open(monkeypatch):
    monkeypatch.setattr("llmchat.core.grammar.matcher._LIMITS", LLParserLimits(max_items_in_row=60))
    words = " | ".join(f'"no{number}"' for number in range(0, 900, 3))
    source = f'root ::= "(" root ")" | {words}'
    assert offered(source, *b"(no12") == ids(b")", b"0", b"3", b"6", b"9")
    assert offered(source, *b"(no13") == ids(b"2", b"5", b"8")


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ('root ::= "ab篇" [cd]', "ab篇".encode()),
        ('root ::= "ab" "c"?', b"ab"),
        ('root ::= "ab" <|call|> "c"', b"ab"),
        ('root ::= "a" root', b"a" * MOST_FIXED_BYTES),
    ],
)
def test_fixed_text_goes_up_to_a_choice_a_marker_or_a_limit(monkeypatch, source, text):
    monkeypatch.setattr("llmchat.core.grammar.matcher._QUICK_SECONDS", 600)
    matcher = MASKS.matcher(from_gbnf(source, "g"), {END})
    assert matcher.fixed_text() == matcher.fixed_text() == text


def test_counts_within_counts_over_llama_3s_vocabulary():
    tokenizer = load_tokenizer(Path(str(resources.files("llama_models") / "llama3" / "tokenizer.model")))
    grammar = from_gbnf('root ::= ([a-zA-Z ]{1,20} " "?){0,200}', "g")
    matcher = Masks(tokenizer).matcher(grammar, ())
    assert matcher.allowed().tolist() == [bool(re.fullmatch(b"[a-zA-Z ]+", piece)) for piece in tokenizer.pieces]


def test_200_replies_under_a_schema_all_validate():
    grammar, random, replies = load_schema(json.dumps(SCHEMA)), np.random.RandomState(0), set()
    validator = jsonschema.Draft202012Validator(SCHEMA)
    for seed in range(200):
        options = ReplyOptions(seed=seed, temp=1.5, top_k=[40, 0][seed % 2], min_p=0)
        matcher, reply = MASKS.matcher(grammar, {END}), b""
        constraint = SimpleNamespace(constrains=True, allows=matcher.allows, allowed=matcher.allowed)
        sampler = Sampler(options, seed, [], PIECES.__getitem__, len(PIECES), constraint)
        while (token := sampler.pick(np.float32(random.randn(len(PIECES))))) != END:
            matcher.accept(token)
            reply += PIECES[token]
        validator.validate(json.loads(reply.decode()))
        replies.add(reply)
    assert len(replies) == 200


def test_a_schema_that_does_not_compile_whole_keeps_its_structure():
    never_ending = {"type": "string", "pattern": "^(a|b)*a(a|b){40}$", "minLength": 9000}
    schema = {"type": "object", "properties": {"a": never_ending, "b": {"$ref": "#", "minProperties": 1}}}
    grammar = load_schema(json.dumps(schema))
    assert accepts(grammar, '{"a": "x", "b": {}}') and not accepts(grammar, '{"a": 1}')


def nested(depth, inner):
    for _ in range(depth):
        inner = {"items": inner}
    return inner


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        ('{"type": "string",}', "line 1, column .*not JSON"),
        ('{"type": "strng"}', r'at \$.type, JSON Schema does not allow "strng"'),
        ('{"items": [1], "total": 1}', "not a JSON Schema"),
        ('{"$schema": "http://json-schema.org/draft-07/schema", "items": [{"type": "nul"}]}', "does not allow"),
        ('{"title": "Dune", "description": "A novel"}', "not a JSON Schema"),
        ('{"items": [1]}', r"at \$.items, JSON Schema does not allow \[1\]"),
        ('{"type": "number", "minimum": NaN}', "not finite"),
        ('{"type": "integer", "minimum": 3, "maximum": 2}', "no value can satisfy it"),
        ('{"$ref": "#/$defs/none"}', "/\\$defs/none"),
        ('{"name": "person", "schema": {"type": "null"}}', "not a JSON Schema"),
        (json.dumps(nested(127, {})), "limit of 127"),
        ('{"items":' * 100_000, "nests too deeply"),
        (json.dumps({"type": "null"} | dict.fromkeys(map(str, range(3000)))), "3,001 keys, and the limit is 3,000"),
    ],
    ids=lambda text: text[:20],
)
def test_a_schema_that_cannot_be_kept_to_is_refused(schema, problem):
    with pytest.raises(LlmchatError, match=problem):
        load_schema(schema)


def test_the_deepest_schema_does_not_overflow_the_stack():
    links = {str(i): nested(124, {"$ref": f"#/$defs/{i + 1}"}) for i in range(23)}
    grammar = load_schema(json.dumps({"$ref": "#/$defs/0", "$defs": links | {"23": {}}}))
    assert MASKS.matcher(grammar, {END}).allows(ord("["))


def test_a_reference_is_never_fetched(tmp_path):
    (tmp_path / "other.json").write_text('{"type": "null"}')
    with MockServer() as server:
        for address in (f"{server.url}/other.json", (tmp_path / "other.json").as_uri()):
            with pytest.raises(LlmchatError, match=r"other\.json"):
                load_schema(json.dumps({"$ref": address}))
        assert not server.requests
