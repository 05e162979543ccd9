"""Gemma 4's layout of a conversation with tools, for a file without a chat template."""

from itertools import groupby
from typing import Any

from llmchat.core.formats.notations import gemma_value
from llmchat.core.formats.schemas import properties_of, required_of
from llmchat.core.formats.template_messages import text_into_thought
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.values.messages import Message, ToolCall, ToolResult
from llmchat.core.values.request import Tool

_OPEN_THOUGHT = "<|channel>thought\n"
_END = "<turn|>\n"


def render(start: str, messages: list[Message], tools: list[Tool]) -> str:
    """Lay out the messages after `start`, and open the reply. Calls and their results stand inside the model's turn."""
    system = "\n\n".join(message.text for message in messages if message.role == "system")
    declarations = "".join(map(_declaration, tools))
    pieces = [start, f"<|turn>system\n{system}{declarations}{_END}" if system or tools else ""]

    turns = [text_into_thought(message) for message in messages if message.role != "system"]
    runs = [list(run) for _, run in groupby(turns, key=lambda message: message.role == "user")]
    for run in runs:
        if run[0].role == "user":
            pieces += (f"<|turn>user\n{message.text.strip()}{_END}" for message in run)
        else:  # thoughts are kept only since the user last spoke
            pieces += ["<|turn>model\n", *(_said(message, with_thought=run is runs[-1]) for message in run), _END]
    if turns[-1].role == "tool":  # the model's turn goes on
        return "".join(pieces[:-1])
    return "".join([*pieces, "<|turn>model\n"])


def reply_start(last: Message, tokenizer: Tokenizer, *, thinks: bool) -> str:
    """Return what the prompt ends with: an open thought after a result, or the empty one that larger sizes expect."""
    if last.role == "tool":
        return _OPEN_THOUGHT if thinks else ""
    return f"{_OPEN_THOUGHT}<channel|>" if tokenizer.needs_empty_thought and not thinks else ""


def _said(message: Message, *, with_thought: bool) -> str:
    pieces = [f"{_OPEN_THOUGHT}{message.reasoning}\n<channel|>" if with_thought and message.reasoning else ""]
    for call in message.all(ToolCall):
        pieces.append(f"<|tool_call>call:{call.name}{gemma_value(_sorted(call.arguments))}<tool_call|>")
    for result in message.all(ToolResult):
        pieces.append(f"<|tool_response>response:{result.name}{gemma_value({'value': result.text})}<tool_response|>")
    return "".join([*pieces, message.text.strip()])


def _declaration(tool: Tool) -> str:
    parameters = {"parameters": _described({"type": "object"} | tool.parameters)} if tool.parameters else {}
    fields = gemma_value(_sorted({"description": tool.description, **parameters}))
    return f"<|tool>declaration:{tool.name}{fields}<tool|>"


def _described(schema: object) -> dict[str, Any]:
    """Keep the keywords that Gemma was trained on, with types in capitals. A union is kept, or it would say nothing."""
    if not isinstance(schema, dict):
        return {}
    kind, union = schema.get("type"), schema.get("anyOf") or schema.get("oneOf")
    described = {
        **{key: schema.get(key) for key in ("description", "enum", "nullable")},
        "anyOf": list(map(_described, union)) if isinstance(union, list) else None,
        "items": _described(schema.get("items")),
        "properties": {name: _described(value) for name, value in properties_of(schema).items()},
        "required": required_of(schema),
        "type": [str(name).upper() for name in kind] if isinstance(kind, list) else str(kind or "").upper(),
    }
    return {key: value for key, value in described.items() if value}


def _sorted(value: Any) -> Any:
    """Sort every object's keys, ignoring case, as the model saw them in training."""
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value, key=str.lower)}
    return list(map(_sorted, value)) if isinstance(value, list) else value
