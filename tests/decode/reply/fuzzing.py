"""Properties of replies, each checked on the input that a seed makes. tests/long/fuzz_replies.py runs many."""

import json
from functools import partial
from itertools import dropwhile
from random import Random

import jsonschema
import numpy as np

from llmchat.core.decode.reply.parser import ReplyParser
from llmchat.core.decode.reply.start import start_ids
from llmchat.core.grammar.reply_validator import call_fault
from llmchat.core.values.message_builder import MessageBuilder
from llmchat.core.values.messages import Text, ToolCall
from llmchat.core.values.openai_shape import read_tool
from llmchat.core.values.request import ReplyStart
from llmchat.core.values.utf8 import Utf8Stream
from tests.formats.families import FAMILIES, family

KEYS = ["a", "ab", "a b", "from", "-x", "é", "type", "properties"]
TOOLS = [{"name": name, "parameters": {"type": "object"}} for name in ("f", "fg")]
FORMATS = jsonschema.FormatChecker()
UNENFORCED = ("uniqueItems", "oneOf")
SCRAPS = [" ", "\n", "\n\n", "a", "篇", "<", "</", "{", "}", "]", '"', "{}", '{"a": 1}', "f", "<think>", "</think>"]


def random_schema(dice, depth=0):
    def some(count):
        return [random_schema(dice, depth + 1) for _ in range(count)]

    plain = [
        lambda: {"type": "string"},
        lambda: {"type": "string", "minLength": dice.randint(0, 2), "maxLength": dice.randint(2, 5)},
        lambda: {"type": "string", "pattern": dice.choice(["^a+$", "b", r"^\d{2}/", "^(x|yz)$"])},
        lambda: {"type": "string", "format": "date"},
        lambda: {"type": "integer", "minimum": dice.randint(-9, 0), "maximum": dice.randint(0, 200)},
        lambda: {"type": dice.sample(["number", "boolean", "null", "string", "integer"], 2)},
        lambda: {"enum": dice.sample([1, 12, 1.5, "a", "ab", "", "it's", "x\ny", None, True, [1], {"a": "b"}], 3)},
        dict,
    ]
    nested = [
        lambda: {"type": "array", "items": some(1)[0], "minItems": dice.randint(0, 1), "maxItems": dice.randint(1, 3)},
        lambda: {"type": "array", "prefixItems": some(2), "items": False},
        lambda: {dice.choice(["anyOf", "anyOf", "oneOf"]): some(2)},
        lambda: {"type": "array", "items": some(1)[0], "uniqueItems": True, "maxItems": 3},
        lambda: {"allOf": [{"type": "object", "properties": {key: some(1)[0]}} for key in dice.sample(KEYS, 2)]},
        lambda: {"type": "object", "additionalProperties": some(1)[0]},
        lambda: {"anyOf": [{"type": "null"}, {"$ref": "#"}]},
        partial(random_object, dice, depth + 1),
    ]
    return dice.choice(plain + nested if depth < 3 else plain)()


def random_object(dice, depth=0):
    keys = dice.sample(KEYS, dice.randint(0, 3))
    schema = {"type": "object", "properties": {key: random_schema(dice, depth + 1) for key in keys}}
    more = dice.choice([{}, {}, {"additionalProperties": False}, {"additionalProperties": {"type": "boolean"}}])
    return schema | more | {"required": keys[dice.randint(0, len(keys)) :]}


def check_calls_are_valid(seed):
    """Any sampled call is valid, also when the drafter asks for fixed text on the way."""
    dice = Random(seed)
    speaker = family(dice.choice(list(FAMILIES)))
    schemas = {name: random_object(dice) for name in ("f", "fg")}
    tools = [{"name": name, "parameters": schema} for name, schema in schemas.items()]
    settings = {"tools": tools, "think": "off", "choice": {"choice": "required", "parallel": dice.random() < 0.3}}
    said, asked = speaker.begin(**settings), speaker.begin(**settings)

    def compare():
        for token in said.ids[len(asked.ids) :]:
            asked.add(token)
        forced = asked.reply.forced()
        assert not forced or said.reply.allows(forced[0]), said.script
        assert np.array_equal(asked.reply.allowed(), said.reply.allowed()), said.script

    said.babble(seed, most=600, each=compare)
    if said.reply.stop_reason:
        assert said.calls and not said.parts[1], said.script
    for name, arguments in said.calls:
        valid = jsonschema.Draft202012Validator(schemas[name], format_checker=FORMATS).is_valid(arguments)
        assert valid == (not call_fault(ToolCall(name, arguments), map(read_tool, tools))), said.script
        assert valid or any(keyword in str(schemas[name]) for keyword in UNENFORCED), said.script


def check_any_reply_ends_whole(seed):
    """With a budget, a schema, tools and stop strings in any mix: no token that is allowed may lead to a dead end."""
    dice = Random(seed)
    speaker = family(dice.choice(list(FAMILIES)))
    options = {"think": dice.choice([None, "off", 1, 5]), "stop": dice.choice([None, ["\n\n", "篇"]])}
    options["json_schema"] = dice.choice([None, '{"enum": ["a", [1], {"name": "f"}]}'])
    choice = {"choice": dice.choice(["auto", "none", "required"]), "parallel": dice.random() < 0.5}
    said = speaker.begin(tools=TOOLS, choice=choice, **options)
    reply = said.reply
    for token in speaker.tokens(random_script(dice, speaker.prompt(tools=TOOLS)), dice):
        if reply.allows(token) and not reply.stop_reason:
            said.add(token)
        elif not reply.stop_reason:
            said.add(dice.choice(np.flatnonzero(reply.allowed()).tolist()))
    if not reply.stop_reason and reply.allows(speaker.tokenizer.eos):
        said.add(speaker.tokenizer.eos)
    said.finish()
    assert Utf8Stream().feed(said.streamed()) == reply.message.text or said.calls, said.script
    assert not (said.calls and choice["choice"] == "none"), said.script
    if reply.stop_reason == "eos" and not said.calls:
        assert not reply.incomplete and choice["choice"] != "required", said.script
        assert not options["json_schema"] or json.loads(reply.message.text) in ("a", [1], {"name": "f"}), said.script


def random_script(dice, prompt):
    call = prompt.calls.write([ToolCall("f", {"a": "b"})])
    marks = [prompt.thought.open, prompt.thought.closing, prompt.thought.answer, *prompt.calls.openers]
    scraps = [*SCRAPS, *marks, prompt.calls.close, call, call, call[: len(call) // 2], call[len(call) // 2 :]]
    scraps.append(call.removeprefix(prompt.calls.openers[0]))
    return "".join(dice.choices(scraps, k=dice.randint(0, 10)))


def check_any_tokens_are_read(seed):
    """Unconstrained tokens parse alike however they are split, and again from their message alone."""
    dice = Random(seed)
    speaker = family(dice.choice(list(FAMILIES)))
    prompt = speaker.prompt(tools=TOOLS)
    script = random_script(dice, prompt)
    marks = [prompt.thought.open, prompt.thought.closing, prompt.thought.answer]

    def read(ids):
        parser, builder = ReplyParser(prompt, speaker.tokenizer), MessageBuilder()
        for token in ids:
            parser.add(token)
        parser.finish()
        for event in parser.take_events():
            builder.add(event)
        return builder.message

    def content(message):
        return message.reasoning, message.text, [(call.name, call.arguments) for call in message.all(ToolCall)]

    ids = speaker.tokens(script, dice)
    message = read(ids)
    assert content(message) == content(read(speaker.tokens(script))), script
    from_first_call = dropwhile(lambda part: not isinstance(part, ToolCall), message.parts)
    if not any(isinstance(part, Text) for part in from_first_call):  # which the grammar of calls does not allow
        again = read(start_ids(ReplyStart(tuple(ids), message), prompt, speaker.tokenizer))
        assert content(again) == content(message), script
    if prompt.place == "start" and not message.all(ToolCall) and not any(mark and mark in script for mark in marks):
        shown = b"".join(speaker.tokenizer.pieces[token] for token in ids).decode()
        assert message.text == shown, script
