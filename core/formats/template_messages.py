"""Messages in the shapes that chat templates take."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from llmchat.core.values.messages import Image, Message, Reasoning, Text, ToolCall, ToolResult

_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking")  # each family reads another


def entries(messages: list[Message]) -> list[dict[str, Any]]:
    """Return messages as transformers passes them: in OpenAI's shape, but with arguments as objects.

    Calls are numbered, since random ids would make a seed useless. Mistral insists on nine letters or digits.
    """
    found: list[dict[str, Any]] = []
    ids: dict[str, str] = {}
    count = 0
    for message in messages:
        for result in message.all(ToolResult):
            call_id = ids.get(result.call_id, f"call{count:05}")
            found.append({"role": "tool", "content": result.text, "name": result.name, "tool_call_id": call_id})
        if message.role == "tool":
            continue
        entry: dict[str, Any] = {"role": message.role, "content": message.text}
        if images := message.all(Image):  # the template writes a marker for each
            entry["content"] = [*({"type": "image"} for _ in images), {"type": "text", "text": message.text}]
        if message.reasoning:
            entry |= dict.fromkeys(_THOUGHT_FIELDS, message.reasoning)
        for call in message.all(ToolCall):
            count += 1
            ids[call.id] = f"call{count:05}"
            function = {"name": call.name, "arguments": call.arguments}
            entry.setdefault("tool_calls", []).append({"id": ids[call.id], "type": "function", "function": function})
        found.append(entry)
    return found


def one_call_at_a_time(messages: list[Message]) -> Iterator[Message]:
    """Split a message with several calls into one for each, followed by its result."""
    moved: list[ToolResult] = []
    for message, after in zip(messages, [*messages[1:], Message("user")], strict=True):
        calls = message.all(ToolCall)
        if len(calls) > 1:
            before = [part for part in message.parts if not isinstance(part, ToolCall)]
            moved = []
            for call in calls:
                yield Message("assistant", (*before, call))
                before = []
                if results := [result for result in after.all(ToolResult) if result.call_id == call.id]:
                    yield Message("tool", tuple(results))
                    moved += results
        else:
            yield Message(message.role, tuple(part for part in message.parts if part not in moved))
            moved = []


def text_into_thought(message: Message) -> Message:
    if not (calls := message.all(ToolCall)) or not message.text:
        return message
    return Message("assistant", (Reasoning("\n\n".join(filter(None, [message.reasoning, message.text]))), *calls))


def alternating(messages: list[Message]) -> list[Message]:
    """Reshape messages as every template takes them: at most one system prompt, then user and assistant in turn."""
    said = [message for message in messages if message.role != "assistant" or message.text or message.all(ToolCall)]
    joined = []
    for role, group in groupby(sorted(said, key=lambda one: one.role != "system"), key=lambda one: one.role):
        run = list(group)
        text = "\n\n".join(message.text for message in run if message.text)
        others = [part for message in run for part in message.parts if not isinstance(part, Text)]
        joined.append(Message.of(role, text, *others))
    first = 1 if joined[0].role == "system" else 0
    if joined[first].role != "user":
        joined.insert(first, Message.of("user", ""))
    return joined


def system_into_user(
    messages: list[Message], around: tuple[str, str] = ("", "\n\n"), *, last: bool = False
) -> list[Message]:
    """Put the system prompt, between the `around` texts, before the first or last user message."""
    before = "".join(message.text.join(around) for message in messages if message.role == "system")
    others = [message for message in messages if message.role != "system"]
    users = [index for index, message in enumerate(others) if message.role == "user"]
    index = users[-1] if last else users[0]
    others[index] = Message.of("user", before + others[index].text, *others[index].all(Image))
    return others


def later_system_into_user(messages: list[Message]) -> list[Message]:
    """Move each later system message before the user's next message, or else after the last one."""
    folded, waiting = messages[:1], list[str]()
    for message in messages[1:]:
        if message.role == "system":
            waiting.append(message.text)
        elif message.role == "user" and waiting:
            folded.append(Message.of("user", "\n\n".join([*waiting, message.text]), *message.all(Image)))
            waiting = []
        else:
            folded.append(message)
    last = max(index for index, message in enumerate(folded) if message.role == "user")
    folded[last] = Message.of("user", "\n\n".join([folded[last].text, *waiting]), *folded[last].all(Image))
    return folded
