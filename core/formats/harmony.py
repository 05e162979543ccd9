"""gpt-oss's layout of a conversation with tools, for a file without a chat template."""

from typing import Any

from llmchat.core.formats.notations import to_json
from llmchat.core.formats.schemas import properties_of, required_of
from llmchat.core.formats.template_messages import one_call_at_a_time, text_into_thought
from llmchat.core.values.messages import Message, ToolCall, ToolResult
from llmchat.core.values.request import Tool

_END = "<|end|>"
_SIMPLE_TYPES = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}


def render(start: str, messages: list[Message], tools: list[Tool]) -> str:
    """Lay out the messages after `start`, which is the format's fixed system message, and open the reply."""
    system = "\n\n".join(message.text for message in messages if message.role == "system")
    developer = f"# Instructions\n\n{system}\n\n" if system else ""
    if tools:
        start = (
            start.removesuffix(_END) + f"\nCalls to these tools must go to the commentary channel: 'functions'.{_END}"
        )
        declarations = "".join(map(_declaration, tools))
        developer += f"# Tools\n\n## functions\n\nnamespace functions {{\n\n{declarations}}} // namespace functions"
    pieces = [start, f"<|start|>developer<|message|>{developer}{_END}" if developer else ""]

    turns = list(one_call_at_a_time([text_into_thought(one) for one in messages if one.role != "system"]))
    answers = [index for index, one in enumerate(turns) if one.role == "assistant" and not one.all(ToolCall)]
    last_answer = max(answers, default=-1)
    for index, message in enumerate(turns):
        if message.role == "user":
            pieces.append(f"<|start|>user<|message|>{message.text}{_END}")
        elif message.role == "tool":
            pieces += map(_result, message.all(ToolResult))
        elif not message.all(ToolCall):
            pieces.append(f"<|start|>assistant<|channel|>final<|message|>{message.text}{_END}")
        else:
            if message.reasoning and index > last_answer:  # a thought is kept until its loop of calls has an answer
                pieces.append(f"<|start|>assistant<|channel|>analysis<|message|>{message.reasoning}{_END}")
            pieces += map(_call, message.all(ToolCall))
    return "".join([*pieces, "<|start|>assistant"])


def _call(call: ToolCall) -> str:
    header = f"<|start|>assistant to=functions.{call.name}<|channel|>commentary json"
    return f"{header}<|message|>{to_json(call.arguments)}<|call|>"


def _result(result: ToolResult) -> str:
    header = f"<|start|>functions.{result.name} to=assistant<|channel|>commentary"
    return f"{header}<|message|>{to_json(result.text)}{_END}"


def _declaration(tool: Tool) -> str:
    """Describe a tool as a TypeScript function."""
    fields = _fields(tool.parameters)
    return f"{_comment(tool.description)}type {tool.name} = ({fields and '_: ' + fields}) => any;\n\n"


def _comment(text: str) -> str:
    return "".join(f"// {line}\n" for line in text.split("\n"))


def _fields(schema: dict[str, Any]) -> str:
    """Return an object's properties in braces, or "" if it has none."""
    lines = []
    for name, value in properties_of(schema).items():
        field = value if isinstance(value, dict) else {}
        comment = _comment(str(field["description"])) if field.get("description") else ""
        line = f"{comment}{name}{'' if name in required_of(schema) else '?'}: {_type(field)}"
        if "default" in field:
            is_bare = field.get("enum") and isinstance(field["default"], str)
            line += f", // default: {field['default'] if is_bare else to_json(field['default'])}"
        lines.append(f"{line},\n")
    return f"{{\n{''.join(lines)}}}" if lines else ""


def _type(schema: object) -> str:
    match schema:
        case {"enum": [_, *_] as values}:
            return " | ".join(map(to_json, values))
        case {"anyOf": [_, *_] as members} | {"oneOf": [_, *_] as members}:
            return " | ".join(map(_type, members))
        case {"type": [_, *_] as names, **rest}:
            return " | ".join(_type(rest | {"type": name}) for name in dict.fromkeys(map(str, names)))
        case {"type": "array", **rest}:
            item = _type(rest.get("items"))
            return f"({item})[]" if " | " in item else f"{item}[]"
        case {"type": "object"} if isinstance(schema, dict):
            return _fields(schema) or "object"
        case {"type": str(name)}:
            return _SIMPLE_TYPES.get(name, "any")
    return "any"
