"""Tools, calls and results as ordinary text, for a format that has no place for them."""

from collections.abc import Sequence

from llmchat.core.formats.calls import CallSyntax
from llmchat.core.formats.notations import to_json
from llmchat.core.formats.schemas import TYPES, choices, properties_of, required_of, types_of
from llmchat.core.values.messages import Message, Reasoning, ToolCall, ToolResult
from llmchat.core.values.request import Tool

_EXAMPLE = ToolCall("tool_name", {"argument": "value"})
# Without this, a small model makes the same call again and again.
_AFTER_RESULTS = "\nUse this result to answer me in words. Do not repeat the call."


def describe_tools(
    messages: list[Message], tools: Sequence[Tool], default_system: str | None, syntax: CallSyntax
) -> list[Message]:
    """Add the tools, and how to call them, to the end of the system prompt."""
    if not tools:
        return messages
    system, rest = (messages[0].text, messages[1:]) if messages[0].role == "system" else (default_system, messages)
    entries = [{"name": tool.name, "description": tool.description, "parameters": tool.parameters} for tool in tools]
    paragraphs = [
        "You can use these tools:\n" + "\n".join(map(to_json, entries)),
        f"To use one, write a call in this form, and its result will follow:\n{syntax.write([_EXAMPLE])}",
        "If no tool is needed, just answer.",
    ]
    return [Message.of("system", "\n\n".join([system, *paragraphs] if system else paragraphs)), *rest]


def simplified(tool: Tool) -> Tool:
    """Return a tool whose arguments have only a type and a description, which quotes the rest of their schemas."""
    properties = {}
    for name, schema in properties_of(tool.parameters).items():
        rest = dict(schema) if isinstance(schema, dict) else {}
        kinds = [kind for choice in choices(schema, tool.parameters) for kind in types_of(choice)]
        kind = rest.pop("type") if rest.get("type") in TYPES else next(iter(kinds), "string")
        description = " ".join(filter(None, [str(rest.pop("description", "")), to_json(rest) if rest else ""]))
        properties[name] = {"type": kind, "description": description}
    parameters = {"type": "object", "properties": properties, "required": required_of(tool.parameters)}
    # A `$ref` that is quoted above would otherwise point at nothing.
    definitions = {key: value for key, value in tool.parameters.items() if key in ("$defs", "definitions")}
    return Tool(tool.name, tool.description + (f" {to_json(definitions)}" if definitions else ""), parameters)


def calls_as_text(message: Message, syntax: CallSyntax) -> Message:
    if not (calls := message.all(ToolCall)):
        return message
    before = message.text + syntax.gap if message.text else ""
    return Message.of("assistant", before + syntax.write(calls), *message.all(Reasoning))


def results_as_text(message: Message, after: str = "") -> Message:
    if message.role != "tool":
        return message
    results = (f"<tool_response>\n{result.text}\n</tool_response>" for result in message.all(ToolResult))
    return Message.of("user", "\n".join(results) + after)


def without_tool_parts(
    messages: list[Message], tools: Sequence[Tool], default_system: str | None, syntax: CallSyntax
) -> list[Message]:
    """Rewrite messages as plain text that teaches `syntax`, which must be the one that the reply is parsed with."""
    plain = [results_as_text(calls_as_text(message, syntax), _AFTER_RESULTS) for message in messages]
    return describe_tools(plain, tools, default_system, syntax)
