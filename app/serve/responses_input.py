"""The input of POST /v1/responses: its items as messages, and its kinds of tools as functions."""

from dataclasses import dataclass, replace

from llmchat.core.values.messages import Message, Part, Reasoning, Text, ToolCall, join_runs
from llmchat.core.values.openai_shape import ROLES, read_image, read_past_call, read_tool, result_message
from llmchat.core.values.request import Tool, Tools
from llmchat.serve.fields import Fields, Json
from llmchat.serve.openai_common import HOSTED_TOOLS, take_tool_choice
from llmchat.serve.stored_responses import StoredResponses

CUSTOM_INPUT = "input"  # the one parameter of the function that stands for a custom tool

_CALLS = ("function_call", "custom_tool_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")


@dataclass(frozen=True)
class ClientTool:
    """A tool as the client knows it. The model knows it as a function with one flat name."""

    name: str
    namespace: str | None
    custom: bool  # it takes one text in place of JSON


def take_tools(body: Fields) -> tuple[Tools, dict[str, ClientTool]]:
    """Take the tools, also by the names that the model sees. Those that a vendor would run itself are passed over."""
    offered: list[Tool] = []
    by_name: dict[str, ClientTool] = {}
    for entry in body.each("tools"):
        kind = str(entry.rest().get("type"))
        if kind.startswith(HOSTED_TOOLS):
            continue
        namespace = entry.need("name", str) if kind == "namespace" else None
        for member in entry.each("tools") if namespace else [entry]:
            custom = member.rest().get("type") == "custom"
            tool = _custom_tool(member) if custom else read_tool(member.rest())
            offered.append(replace(tool, name=_flat_name(tool.name, namespace)))
            by_name[offered[-1].name] = ClientTool(tool.name, namespace, custom)
    tools = take_tool_choice(body, tuple(offered))
    if tools.only and tools.only not in by_name:  # it may be a namespace's
        tools = replace(tools, only=next((flat for flat, one in by_name.items() if one.name == tools.only), tools.only))
    return tools, by_name


def take_messages(body: Fields, stored: StoredResponses) -> list[Message]:
    """Take the input. A thought, a text and calls are items of their own there, and parts of one message here."""
    items = body.each("input", text_as={"role": "user"}, text_in="content")
    referenced: set[str] = set()
    return join_runs((_message(item, stored, referenced) for item in items), "assistant")


def item_id(prefix: str, response_id: str, index: int) -> str:
    """Return the id of an item of a response's output, from which an `item_reference` finds it again."""
    return f"{prefix}_{response_id.removeprefix('resp_')}_{index}"


def _flat_name(name: str, namespace: str | None) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


def _custom_tool(tool: Fields) -> Tool:
    """Describe a custom tool as a function of one text. The model is shown its grammar, but not held to it."""
    name, description = tool.need("name", str), tool.take("description", str)
    text: Json = {"type": "string"}
    if grammar := tool.inner("format").take("definition", str):
        text["description"] = f"Text that follows this grammar:\n{grammar}"
    parameters = {"type": "object", "properties": {CUSTOM_INPUT: text}, "required": [CUSTOM_INPUT]}
    return read_tool({"name": name, "description": description, "parameters": parameters})


def _message(item: Fields, stored: StoredResponses, referenced: set[str]) -> Message:
    kind = item.choice("type", "message", "reasoning", "item_reference", "web_search_call", *_CALLS, *_RESULTS)
    if kind == "web_search_call":  # of a conversation that began on a vendor's server
        return Message("assistant")
    if kind == "item_reference":
        return Message("assistant", (_stored_item(item, stored, referenced),))
    if kind == "reasoning":
        thought = "".join(part.need("text", str) for part in item.each("content"))
        return Message("assistant", (Reasoning(thought),) if thought else ())
    if kind in _CALLS:
        return Message("assistant", (_call(item, custom=kind == "custom_tool_call"),))
    if kind in _RESULTS:
        return result_message(item.need("call_id", str), "", _content(item, "output", pictures=True))
    role = ROLES.get(item.choice("role", "system", "developer", "user", "assistant"))
    if role is None:
        raise item.wrong("role", "is missing")
    return Message(role, _content(item, "content", pictures=role == "user"))


def _stored_item(item: Fields, stored: StoredResponses, referenced: set[str]) -> Part:
    """Return the part that a reference names. Each may come once, or a small body could stand for gigabytes."""
    id = item.need("id", str).partition("_")[2]
    if id in referenced:
        raise item.wrong("id", "names the same item as an earlier reference")
    referenced.add(id)
    response, _, index = id.partition("_")
    parts = {str(at): part for at, part in enumerate(stored.get(f"resp_{response}").messages[-1].parts)}
    if index not in parts:
        raise item.wrong("id", "names no item of that response")
    return parts[index]


def _call(item: Fields, *, custom: bool) -> ToolCall:
    name = _flat_name(item.need("name", str), item.take("namespace", str))
    arguments = {CUSTOM_INPUT: item.need("input", str)} if custom else item.take("arguments", str)
    return read_past_call({"id": item.need("call_id", str), "function": {"name": name, "arguments": arguments}})


def _content(item: Fields, name: str, *, pictures: bool) -> tuple[Part, ...]:
    images, texts = [], []
    for part in item.each(name, text_as={"type": "input_text"}):
        kind = part.choice("type", "input_text", "output_text", "refusal", *(["input_image"] if pictures else []))
        if kind == "input_image":
            images.append(read_image(part.need("image_url", str)))
        else:
            texts.append(part.need("refusal" if kind == "refusal" else "text", str))
    return (*images, Text("\n".join(texts)))
