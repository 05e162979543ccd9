"""A model's own Jinja template as a prompt format. What it can do is found by trying it."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from llmchat.core.formats import plain_tools, template_messages
from llmchat.core.formats.calls import CallSyntax, built_in_calls, generic_calls
from llmchat.core.formats.notations import Cursor
from llmchat.core.formats.prompt_format import DEFAULT_LEVEL, LEVELS, USUAL_LEVELS, PromptContent, PromptFormat
from llmchat.core.formats.sandbox import TemplateRefusal
from llmchat.core.formats.thoughts import Thought, thought_of_template
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.values.messages import Message, Reasoning, ToolCall, ToolResult
from llmchat.core.values.openai_shape import write_tool
from llmchat.core.values.request import Tool

# For the trials. No template says these words.
_SYSTEM = "qzsystemzq"
_QUESTION = Message.of("user", "Hi")
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}, "required": ["key"]}
_TOOL = Tool("qztoolzq", "qzpurposezq", _PARAMETERS)
_CALL = ToolCall(_TOOL.name, {"key": "qzvaluezq"})
_RESULT = ToolResult(_CALL.id, _TOOL.name, "qzresultzq")
_BRIDGE = "qzbridgezq"  # an answer that only satisfies a template's check of turns, and is cut from its text


@dataclass(frozen=True)
class _ToolSupport:
    """What a template that describes tools can write, and the syntax of its calls."""

    syntax: CallSyntax
    writes_calls: bool
    writes_results: bool


class Template(PromptFormat):
    name = "the model's own template"

    def __init__(self, fill: Callable[[Mapping[str, object]], str], tokenizer: Tokenizer) -> None:
        """`fill` renders the template with the given variables."""
        self._fill, self._markers = fill, tokenizer.markers
        source = tokenizer.chat_template or ""
        self._thought = thought_of_template(source)
        self._takes_xml_tools = "xml_tools" in source  # SmolLM3's name for them
        self.space_after_markers = tokenizer.space_after_markers
        names = tokenizer.marker_names
        bos, eos = ("" if token is None else names.get(token, "") for token in (tokenizer.bos, tokenizer.eos))
        self._variables = {"bos_token": bos, "eos_token": eos, "add_generation_prompt": True, "tools": None}
        self._variables["preserve_thinking"] = False  # or Qwen3.8 gives each earlier answer an empty thought
        # Some templates print whatever level they are given, so an unusual one counts only if the template names it.
        named = [level for level in LEVELS if level in USUAL_LEVELS or level in source]
        self._possible_levels = named if "reasoning_effort" in source else []
        self._default_level: str | None = None
        without = self._run(PromptContent([_QUESTION], (), None, datetime.date.today()))
        with_system_prompt = self._trial([Message.of("system", _SYSTEM), _QUESTION])
        # Some templates refuse a system prompt, and some leave it out without a word.
        before, found, after = with_system_prompt.partition(_SYSTEM)
        self._takes_system = bool(found)
        has_default = found and without.startswith(before) and without[len(before) :].endswith(after)
        self.default_system = without[len(before) :].removesuffix(after) if has_default else None
        if "xhigh" in self._possible_levels and without == self._trial([_QUESTION], think="xhigh"):
            self._default_level = DEFAULT_LEVEL  # at its own default, Qwen3.8 thinks for very long

    def own_thought(self, tokenizer: Tokenizer) -> Thought | None:
        return self._thought

    def has_switch(self) -> bool:
        return self._thought is not None and self._switches

    def levels(self) -> tuple[str, ...]:
        return self._levels

    def call_syntax(self) -> CallSyntax:
        return self._tool_support.syntax if self._tool_support else generic_calls()

    def render(self, content: PromptContent, tokenizer: Tokenizer) -> str:
        if self._thought and self._thought.in_content:
            content = replace(content, messages=[_thought_as_text(one, self._thought) for one in content.messages])
        if content.uses_tools and self._tool_support:
            native = replace(content, messages=_adapted_to(content.messages, self._tool_support))
            with suppress(TemplateRefusal):
                return self._render(native)
            with suppress(TemplateRefusal):
                return self._render_repaired(native)
        messages = plain_tools.without_tool_parts(
            content.messages, content.tools, self.default_system, self.call_syntax()
        )
        return self._render(replace(content, messages=messages, tools=()))

    def takes_space_prefix(self, text: str, after_marker: bool) -> bool:
        """Add no prefix where the template has written that space itself."""
        return not text.startswith(" ") and (self.space_after_markers or not after_marker)

    def joined(self, rendered: str, begun: str, tokenizer: Tokenizer) -> str:
        # After plain text such as "[/INST]", the reply began with a space that decoding dropped.
        if begun and tokenizer.add_space_prefix and not (rendered[-1:].isspace() or begun[0].isspace()):
            rendered += " "
        return rendered + begun

    def _render_repaired(self, content: PromptContent) -> str:
        """Render in spite of two common refusals: of a tool's schema, and of a user's text right after a result."""
        tools = [tool if self._trial([_QUESTION], [tool]) else plain_tools.simplified(tool) for tool in content.tools]
        messages = content.messages[:1]
        for before, message in pairwise(content.messages):
            if (before.role, message.role) == ("tool", "user") and not self._takes_user_after_result:
                messages.append(Message.of("assistant", _BRIDGE))
            messages.append(message)
        text = self._render(replace(content, messages=messages, tools=tools))
        return text.replace(f"{_BRIDGE}{self._variables['eos_token']}", "").replace(_BRIDGE, "")

    def _render(self, content: PromptContent) -> str:
        if not self._takes_system:
            content = replace(content, messages=template_messages.system_into_user(content.messages))
        elif any(message.role == "system" for message in content.messages[1:]) and not self._takes_later_system:
            content = replace(content, messages=template_messages.later_system_into_user(content.messages))
        try:
            return self._run(content)
        except TemplateRefusal:
            return self._run(replace(content, messages=template_messages.alternating(content.messages)))

    def _run(self, content: PromptContent) -> str:
        variables = {**self._variables, "messages": template_messages.entries(content.messages)}
        variables["today"] = content.date.isoformat()
        if content.tools and self._takes_xml_tools:
            variables["xml_tools"] = [write_tool(tool)["function"] for tool in content.tools]
        elif content.tools:
            variables["tools"] = list(map(write_tool, content.tools))
        if content.think is not None:
            variables["enable_thinking"] = content.think != "off"
        if content.think in LEVELS:
            variables["reasoning_effort"] = content.think
        elif self._default_level and content.think != "off":
            variables["reasoning_effort"] = self._default_level
        return self._fill(variables)

    def _trial(self, messages: list[Message], tools: Sequence[Tool] = (), think: str | None = None) -> str:
        """Render trial messages, or return "" if the template refuses them."""
        with suppress(TemplateRefusal):
            return self._run(PromptContent(messages, tools, think, datetime.date.today()))
        return ""

    @cached_property
    def _takes_later_system(self) -> bool:
        system = Message.of("system", _SYSTEM)
        return self._trial([system, _QUESTION, Message.of("assistant", "Hi"), system, _QUESTION]).count(_SYSTEM) == 2

    @cached_property
    def _takes_user_after_result(self) -> bool:
        return bool(
            self._trial([_QUESTION, Message("assistant", (_CALL,)), Message("tool", (_RESULT,)), _QUESTION], [_TOOL])
        )

    @cached_property
    def _switches(self) -> bool:
        return self._trial([_QUESTION], think="on") != self._trial([_QUESTION], think="off")

    @cached_property
    def _levels(self) -> tuple[str, ...]:
        texts = {level: text for level in self._possible_levels if (text := self._trial([_QUESTION], think=level))}
        return tuple(texts) if len(set(texts.values())) > 1 else ()

    @cached_property
    def _tool_support(self) -> _ToolSupport | None:
        described = self._trial([_QUESTION], [_TOOL])
        if _TOOL.description not in described:
            return None
        used = self._trial([_QUESTION, Message("assistant", (_CALL,)), Message("tool", (_RESULT,))], [_TOOL])
        writes_calls = _CALL.arguments["key"] in used
        for syntax in built_in_calls().values():
            if syntax.needs is not None and syntax.needs not in self._markers:
                continue
            has_sign = syntax.sign is not None and syntax.sign in described
            if _finds_call(syntax, used) if writes_calls else has_sign:
                return _ToolSupport(syntax, writes_calls, _RESULT.text in used)
        return None


def _finds_call(syntax: CallSyntax, text: str) -> bool:
    for opener in syntax.openers:
        for head in syntax.heads(_TOOL.name):
            start = text.rfind(opener + head)
            calls = syntax.read(Cursor(text, start + len(opener)), {_TOOL.name: _PARAMETERS}) if start >= 0 else None
            if calls and calls[0].arguments == _CALL.arguments:
                return True
    return False


def _adapted_to(messages: list[Message], support: _ToolSupport) -> list[Message]:
    if support.syntax.text_in_thought:
        messages = list(map(template_messages.text_into_thought, messages))
    if support.syntax.single:
        messages = list(template_messages.one_call_at_a_time(messages))
    if not support.writes_calls:
        messages = [plain_tools.calls_as_text(message, support.syntax) for message in messages]
    if not support.writes_results:
        messages = list(map(plain_tools.results_as_text, messages))
    return messages


def _thought_as_text(message: Message, thought: Thought) -> Message:
    if not message.all(Reasoning):
        return message
    text = thought.opening + message.reasoning + thought.closing + message.text
    return Message.of("assistant", text, *message.all(ToolCall))
