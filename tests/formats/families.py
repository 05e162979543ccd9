"""Small templates that mark thoughts and calls as each family's real one does. tests/long checks the real ones."""

from functools import cache

from llmchat.core.values.messages import Message, Reasoning, ToolCall, ToolResult
from tests.decode.reply.replying import Speaker

CHATML = ["<|im_start|>", "<|im_end|>"]
THINK = ["<think>", "</think>"]


def chatml(opening="", call=None, reads_thoughts=False):
    """`call` is what the template writes for a call `c`."""
    tools = "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}" if call else ""
    calls = (
        "{% for c in m.tool_calls | default([]) | map(attribute='function') %}" + call + "{% endfor %}" if call else ""
    )
    thought = (
        "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}" if reads_thoughts else ""
    )
    turn = "<|im_start|>{{ m.role }}\n" + thought + "{{ m.content }}" + calls + "<|im_end|>\n"
    return tools + "{% for m in messages %}" + turn + "{% endfor %}{{ '<|im_start|>assistant\n' }}" + opening


JSON = "{{ c.arguments | tojson }}"
SWITCH = "{% if enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}"
OPENS = "{{ '<think>\n' }}"
HERMES = '<tool_call>\n{"name": "{{ c.name }}", "arguments": ' + JSON + "}\n</tool_call>"
TAGS = (
    "<tool_call>\n<function={{ c.name }}>\n{% for key, value in c.arguments | items %}"
    "<parameter={{ key }}>\n{{ value }}\n</parameter>\n{% endfor %}</function>\n</tool_call>"
)
GEMMA = (
    "<|tool_call>call:{{ c.name }}{{ '{' }}{% for key, value in c.arguments | items %}"
    '{{ key }}:<|"|>{{ value }}<|"|>{% endfor %}}<tool_call|>'
)
PYTHON = (
    "<|tool_call_start|>[{{ c.name }}({% for key, value in c.arguments | items %}{{ key }}='{{ value }}'{% endfor %})]"
    "<|tool_call_end|>"
)
HARMONY = (
    "<|start|>system<|message|>Effort: {{ reasoning_effort | default('medium') }} {{ tools | tojson }}<|end|>"
    "{% for m in messages %}{% if m.tool_calls %}{% set c = m.tool_calls[0].function %}"
    "{% if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
    "<|start|>assistant to=functions.{{ c.name }}<|channel|>commentary json<|message|>" + JSON + "<|call|>"
    "{% else %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}{% endfor %}<|start|>assistant"
)
HARMONY_MARKERS = ["<|start|>", "<|channel|>", "<|message|>", "<|constrain|>", "<|end|>", "<|call|>", "<|return|>"]
CALL_TAGS = ["<tool_call>", "</tool_call>"]

FAMILIES = {
    "plain": lambda: Speaker(chatml(), CHATML),
    "qwen3": lambda: Speaker(chatml(SWITCH, HERMES, reads_thoughts=True), CHATML, THINK + CALL_TAGS),
    "spelt out": lambda: Speaker(chatml(SWITCH, HERMES), CHATML),
    "r1": lambda: Speaker(chatml(OPENS), CHATML, THINK),
    "qwen3.5": lambda: Speaker(chatml(SWITCH, TAGS), CHATML, THINK + CALL_TAGS),
    "mistral": lambda: Speaker(
        chatml("{# [THINK] #}", "[TOOL_CALLS]{{ c.name }}[ARGS]" + JSON),
        [*CHATML, "[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]"],
    ),
    "nemo": lambda: Speaker(
        chatml("", '[TOOL_CALLS][{"name": "{{ c.name }}", "arguments": ' + JSON + ', "id": "abcdefghi"}]'),
        [*CHATML, "[TOOL_CALLS]"],
    ),
    "gemma4": lambda: Speaker(
        chatml("{% if enable_thinking is false %}<|channel>thought\n<channel|>{% endif %}", GEMMA),
        CHATML,
        ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>'],
    ),
    "harmony": lambda: Speaker(HARMONY, HARMONY_MARKERS, eos="<|return|>"),
    "lfm2": lambda: Speaker(chatml("", PYTHON), [*CHATML, "<|tool_call_start|>", "<|tool_call_end|>"]),
    "llama3": lambda: Speaker(
        chatml("", '{"name": "{{ c.name }}", "parameters": ' + JSON + "}"),
        [*CHATML, "<|start_header_id|>", "<|python_tag|>"],
    ),
}


@cache
def family(name):
    return FAMILIES[name]()


def used(text="x", thought="", count=1):
    """A round of tool use."""
    calls = [ToolCall("get", {"text": text}) for _ in range(count)]
    results = [ToolResult(call.id, "get", f"{text}{number}") for number, call in enumerate(calls)]
    before = [Reasoning(thought)] if thought else []
    return [Message.of("user", text), Message("assistant", (*before, *calls)), Message("tool", tuple(results))]
