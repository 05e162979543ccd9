"""The grammar of a reply's tool calls, from their first marker to the end of the reply."""

import json
import re
from collections.abc import Sequence

from llmchat.core.errors import LlmchatError
from llmchat.core.formats.calls import ARGUMENTS, ID, ID_PATTERN, NAME, CallSyntax, fields_and_text
from llmchat.core.grammar.arguments import ArgumentRules, LarkRules, either
from llmchat.core.grammar.lark import Grammar, Tokens
from llmchat.core.grammar.schema import enforceable
from llmchat.core.grammar.validation import normalised_parameters
from llmchat.core.text import one_line
from llmchat.core.values.request import Tool, Tools

MAX_BYTES = 2**20  # of all the tools' schemas

# Where a model may write any whitespace: where the syntax has some, unless a word follows, and within JSON's braces.
_LOOSE = re.compile(r"\s+(?!\w)|(?<=\{)|(?=\})")


def call_grammar(syntax: CallSyntax, tools: Tools) -> Grammar:
    offered = [tool for tool in tools.offered if tools.only in (None, tool.name)]
    if not offered:
        raise LlmchatError(f"The tool {one_line(tools.only or '', 80)!r} must be called, but it is not offered.")
    several = tools.parallel and tools.only is None and not syntax.single
    return Grammar("the tools' schemas", lambda tokens: _write(syntax, offered, several, tokens))


def _write(syntax: CallSyntax, tools: Sequence[Tool], several: bool, tokens: Tokens | None) -> str:
    rules = LarkRules(tokens.markers if tokens else {})

    def loosely(text: str) -> str:
        return " WS? ".join(rules.literal(part) if part else "" for part in _LOOSE.split(text))

    calls, size = [], 0
    for tool in tools:
        try:
            size += len(parameters := normalised_parameters(tool))
            if size > MAX_BYTES:
                raise LlmchatError(f"with it, the schemas are past the limit of {MAX_BYTES >> 20} MiB")
            arguments = rules.rule(ArgumentRules(rules, syntax.notation, enforceable(parameters)).arguments())
        except (LlmchatError, RecursionError) as error:
            cause = error if isinstance(error, LlmchatError) else "its parameters nest too deeply"
            raise LlmchatError(f"Cannot use the tool {one_line(tool.name, 80)}: {cause}.") from None
        fields = {NAME: json.dumps(tool.name, ensure_ascii=False), ARGUMENTS: arguments, ID: f"/{ID_PATTERN}/"}
        calls += [" ".join(fields.get(part) or loosely(part) for part in fields_and_text(one)) for one in syntax.call]

    call = rules.rule(either(calls))
    more = f"({loosely(syntax.between)} {call})*" if several and syntax.between else ""
    opener = either(rules.literal(opener.lstrip()) for opener in syntax.openers)
    block = rules.rule(f"{opener} {call} {more} {rules.literal(syntax.close)}")
    further = f"(GAP? {block})*" if several and not syntax.between else ""
    return "\n".join([f"start: GAP? {block} {further} GAP?", r"GAP: /[ \n]{1,4}/", *rules.lines])
