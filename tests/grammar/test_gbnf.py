from random import Random

import pytest

from llmchat.core.errors import LlmchatError, PlacedError
from llmchat.core.grammar import gbnf
from llmchat.core.grammar.matcher import check_follows
from llmchat.core.grammar.source import from_gbnf
from tests.grammar.reference import accepts, random_grammar, recognises, sentences
from tests.support import public, vectors


@pytest.mark.parametrize("case", vectors("grammars"), ids=lambda case: case.get("file", "syntax"))
def test_the_same_sentences_as_llama_cpp(case):
    grammar = from_gbnf(case.get("grammar") or public(f"grammars/{case['file']}").read_text("utf-8"), "g")
    assert set(case["accepts"].values()) == {True, False}
    assert {text: accepts(grammar, text) for text in case["accepts"]} == case["accepts"]


def test_random_grammars_mean_what_they_say():
    for seed in range(80):
        source = "root ::= | start\n" + random_grammar(Random(seed)).replace("root", "start")
        rules, grammar = gbnf.parse(source, "g"), from_gbnf(source, "g")
        for text in sentences(rules, Random(seed), 8):
            assert accepts(grammar, text[:7]) == recognises(rules, text[:7]), (source, text)


@pytest.mark.parametrize("recursive", [False, True])
@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        ('x ::= x "+" [0-9] | [0-9]', "1" + "+2" * 5000, "1+"),
        ('x ::= ("a" x)?', "a" * 20000, "ab"),
        ('x ::= [0-9] rest\nrest ::= "," x | ""', "1," * 5000 + "1", "1,"),
        ('x ::= (" "? "\\t"?)* "ok"', "\t  \t" * 2000 + "ok", " o k"),
        ("x ::= [🍇-🍓]{2}", "🍇🍓", "🍇🍔"),
        ("x ::= [a-f]{0,3000}", "f" * 3000, "f" * 3001),
        ('x ::= "a" ""* "b"', "ab", "aab"),
        ('x ::= "a"\n  | "b"', "b", "ab"),
        ("x ::= r0\n" + "".join(f"r{i} ::= r{i + 1} r{i + 1}\n" for i in range(60)) + 'r60 ::= "a"?', "aaa", "b"),
    ],
    ids=lambda text: text[:12],
)
def test_hard_grammars(source, good, bad, recursive):
    grammar = from_gbnf("root ::= x" + ' | "(" root ")"' * recursive + "\n" + source, "g")
    assert accepts(grammar, good) and not accepts(grammar, bad)


@pytest.mark.parametrize(
    ("source", "line", "column", "problem"),
    [
        ("", 1, 1, "no rule named root"),
        ('start ::= "a"', 1, 1, "no rule named root"),
        ('root = "a"', 1, 6, "expected ::="),
        ('root ::= "a"\n\nx ::= "b', 3, 7, 'this " is never closed'),
        ("root ::= [a-", 1, 10, "this [ is never closed"),
        ('root ::= ("a"\n', 2, 1, "close the ( of line 1"),
        ('root ::= "a")', 1, 13, "unexpected ')'"),
        ("root ::= “a”", 1, 10, "unexpected '“'"),
        ('root ::= "é" iten\nitem ::= "a"', 1, 14, "iten is not defined; did you mean item?"),
        (r"root ::= [\d]", 1, 11, "unknown escape"),
        (r'root ::= "\u12"', 1, 11, "unknown escape"),
        (r'root ::= "\ud83d\ude42"', 1, 11, r"\UXXXXXXXX"),
        (r'root ::= "\U00110000"', 1, 11, "no character matches"),
        ("root ::= [z-a]", 1, 11, "runs backwards"),
        ("root ::= []", 1, 10, "empty []"),
        ('root ::= "a"{3,2}', 1, 13, "less than the first"),
        ('root ::= "a"{,2}', 1, 13, "expected a count"),
        ("root ::= *", 1, 10, "unexpected '*'"),
        ("root ::= <[1-]>", 1, 10, "expected token ids"),
    ],
)
def test_a_mistake_has_its_place(source, line, column, problem):
    with pytest.raises(PlacedError) as caught:
        from_gbnf(source, "g.gbnf")
    assert str(caught.value).startswith(f"g.gbnf, line {line}, column {column}: ") and problem in str(caught.value)


def test_a_grammar_under_which_nothing_can_begin_is_refused():
    with pytest.raises(LlmchatError, match="nothing may follow"):
        from_gbnf('root ::= root "a"', "g")


@pytest.mark.parametrize(
    ("limit", "make"),
    [
        (100, lambda n: "root ::= " + "(" * n + '"a"' + ")" * n),
        (100_000, lambda n: f'root ::= "a"{{0,{n}}}'),
        (1000, lambda n: "root ::= " + '"a"?' * n),
        (20_000, lambda n: 'root ::= "a"' + '|""' * n),
        (500, lambda n: "root ::= r2\n" + "".join(f"r{i} ::= r{i + 1}\n" for i in range(2, n)) + f'r{n} ::= "a"'),
    ],
)
def test_a_grammar_past_each_limit_is_refused(limit, make):
    assert accepts(from_gbnf(make(limit), "g"), "a")
    with pytest.raises(LlmchatError, match=f" {limit:,}"):
        from_gbnf(make(limit + 1), "g")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("篇\n篇篆", "line 2, column 2: the grammar does not allow '篆'"),  # they share two bytes of three
        ("篇" * 300 + "x", "line 1, column 301: the grammar does not allow 'x'"),
        ("篇\n", "line 2, column 1: the text ends here, but the grammar needs more"),
        ("篇.\n", "line 1, column 3: the text should end here, before '\\n'"),
    ],
    ids=range(4),
)
def test_the_first_departure_from_a_grammar(text, message):
    with pytest.raises(PlacedError) as caught:
        check_follows(from_gbnf('root ::= [篇\\n]+ "."', "g"), text, "t")
    assert str(caught.value) == f"t, {message}."
