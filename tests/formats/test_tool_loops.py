"""Prompts through a loop of calls: where a template refuses, and where a file has none.

tests/long/compare_formats.py checks the same against the vendors' own templates.
"""

import pytest

from llmchat.core.errors import UsageError
from llmchat.core.formats.load import choose_format
from llmchat.core.tokenizers.from_gguf import read_gguf
from llmchat.core.values.messages import Message, ToolCall
from tests.decode.reply.replying import Speaker
from tests.formats.byte_vocabulary import chat, spelled, with_markers
from tests.formats.families import CHATML, HARMONY_MARKERS, JSON, THINK, chatml, used

PARAMETERS = {
    "type": "object",
    "properties": {"text": {"type": "string", "description": "A <b>"}},
    "required": ["text"],
}
TOOLS = [{"name": "get", "description": "Gets it.", "parameters": PARAMETERS}]
DAYS = {"name": "plan", "description": "", "parameters": {"properties": {"days": {"enum": [1, 3, 7], "default": 3}}}}
GEMMA_MARKERS = [
    *("<bos>", "<eos>", "<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>", '<|"|>', "<|tool>", "<tool|>"),
    *("<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>"),
]
CALL = "[TOOL_CALLS]{{ c.name }}[ARGS]" + JSON


def mistral_like(check):
    template = check + chatml("", CALL).replace("<|im_end|>\n", "<|im_end|>")
    return Speaker(template, [*CHATML, "[TOOL_CALLS]", "[ARGS]"])


def test_a_schema_that_a_template_refuses_is_simplified_and_the_others_stay():
    adds_default = "{% for t in tools or [] %}{% for p in t.function.parameters.properties.values() %}"
    speaker = mistral_like(adds_default + "{% set _ = '' + p.default | default('') %}{% endfor %}{% endfor %}")
    text = speaker.text(speaker.prompt(used(), tools=[*TOOLS, DAYS]).ids)
    assert r'"days": {"type": "integer", "description": "{\"enum\": [1, 3, 7], \"default\": 3}"}' in text
    assert '"text": {"type": "string", "description": "A <b>"}' in text and "[TOOL_CALLS]get[ARGS]" in text


def test_a_simplified_tool_keeps_what_its_references_point_to():
    speaker = mistral_like("{% if tools and '$defs' in tools[0].function.parameters %}{{ 1 / 0 }}{% endif %}")
    parameters = {"properties": {"unit": {"$ref": "#/$defs/Unit"}}, "$defs": {"Unit": {"enum": ["kelvin"]}}}
    text = speaker.text(speaker.prompt(tools=[DAYS | {"parameters": parameters}]).ids)
    assert '"unit": {"type": "string"' in text and "kelvin" in text


def test_a_users_text_may_follow_a_result_though_the_template_refuses_that():
    speaker = mistral_like(
        "{% for m in messages if m.role in ('user', 'assistant') and not m.tool_calls %}"
        "{% if (m.role == 'user') != (loop.index is odd) %}{{ raise_exception('Alternate') }}{% endif %}{% endfor %}"
    )
    text = speaker.text(speaker.prompt([*used(), Message.of("user", "Go on")], tools=TOOLS).ids)
    assert '[TOOL_CALLS]get[ARGS]{"text": "x"}<|im_end|><|im_start|>tool\nx0' in text
    assert "user\nGo on" in text and "qz" not in text


def test_as_a_last_resort_plain_text_teaches_the_syntax_that_is_parsed():
    speaker = mistral_like("{% if tools and tools | length > 1 %}{{ raise_exception('One tool only') }}{% endif %}")
    text = speaker.text(speaker.prompt(tools=[*TOOLS, DAYS]).ids)
    taught = text.partition("its result will follow:\n")[2].partition("\n")[0]
    assert taught == '[TOOL_CALLS]tool_name[ARGS]{"argument": "value"}'


def without_template(markers, eos):
    return Speaker(None, markers, eos=eos)


def test_gpt_oss_without_a_template_keeps_its_thought_between_calls():
    speaker, loop = without_template(HARMONY_MARKERS, "<|return|>"), used("<|end|>", "Hm")
    ids = speaker.prompt(loop, tools=[*TOOLS, DAYS]).ids
    text = speaker.text(ids)
    assert "// Gets it.\ntype get = (_: {\n// A <b>\ntext: string,\n}) => any;" in text
    assert "days?: 1 | 3 | 7, // default: 3," in text
    assert text.partition("<|start|>user")[2] == (
        "<|message|><|end|><|end|><|start|>assistant<|channel|>analysis<|message|>Hm<|end|>"
        '<|start|>assistant to=functions.get<|channel|>commentary json<|message|>{"text": "<|end|>"}<|call|>'
        '<|start|>functions.get to=assistant<|channel|>commentary<|message|>"<|end|>0"<|end|><|start|>assistant'
    )
    assert ids.count(speaker.tokenizer.control("<|end|>")) == 5  # the typed ones stay text
    answered = [*loop, Message.of("assistant", "Done"), Message.of("user", "Thanks")]
    assert "Hm" not in speaker.text(speaker.prompt(answered, tools=TOOLS).ids)
    said = speaker.say('<|channel|>commentary to=functions.get <|constrain|>json<|message|>{"text": "y"}', tools=TOOLS)
    assert [event.arguments for event in said.events if isinstance(event, ToolCall)] == [{"text": "y"}]


def test_gemma4_without_a_template_has_calls_and_results_inside_its_turn():
    speaker = without_template(GEMMA_MARKERS, "<turn|>")
    assert speaker.text(speaker.prompt(used("x", "Hm"), tools=TOOLS, think="on").ids).replace('<|"|>', "'") == (
        "<bos><|turn>system\n<|think|>\n<|tool>declaration:get{description:'Gets it.',parameters:{properties:"
        "{text:{description:'A <b>',type:'STRING'}},required:['text'],type:'OBJECT'}}<tool|><turn|>\n"
        "<|turn>user\nx<turn|>\n<|turn>model\n<|channel>thought\nHm\n<channel|><|tool_call>call:get{text:'x'}"
        "<tool_call|><|tool_response>response:get{value:'x0'}<tool_response|><|channel>thought\n"
    )
    said = speaker.say('<|tool_call>call:get{text:<|"|>y<|"|>}<tool_call|>', tools=TOOLS)
    assert [event.arguments for event in said.events if isinstance(event, ToolCall)] == [{"text": "y"}]


@pytest.mark.parametrize(
    ("layer_inputs", "think", "ending"),
    [
        (256, None, ""),
        (0, None, "<|channel>thought\n<channel|>"),
        (0, "off", "<|channel>thought\n<channel|>"),
        (0, "on", ""),
    ],
)
def test_gemma4_from_12b_up_gets_an_empty_thought_unless_it_thinks(layer_inputs, think, ending):
    metadata = {"tokenizer.ggml.model": "gemma4", "tokenizer.ggml.tokens": ["a"], "tokenizer.ggml.merges": []}
    metadata |= {"general.architecture": "gemma4", "gemma4.block_count": 48}
    needed = read_gguf(metadata | {"gemma4.embedding_length_per_layer_input": layer_inputs}).needs_empty_thought
    tokenizer = with_markers(*GEMMA_MARKERS, eos="<turn|>", needs_empty_thought=needed)
    assert spelled(choose_format(tokenizer), chat("Hi"), tokenizer, think=think).endswith(f"<|turn>model\n{ending}")


def test_levels_come_from_the_template_and_old_answers_get_no_empty_thought():
    """It does what Qwen3.8's does."""
    template = (
        "{% set effort = reasoning_effort | default('xhigh') %}"
        "{% if effort not in ('xhigh', 'medium', 'low') %}{{ raise_exception('Unknown') }}{% endif %}{{ effort }}:"
        "{% for m in messages %}{% if m.role == 'assistant' and preserve_thinking is not false %}<think></think>"
        "{% endif %}{{ m.content }}{% endfor %}<think>"
    )
    speaker = Speaker(template, CHATML, THINK)
    prompts = {think: speaker.prompt(chat("a", "b", "c"), think=think) for think in (None, 64, "low", "high", "xhigh")}
    assert {think: speaker.text(prompt.ids) for think, prompt in prompts.items()} == {
        None: "medium:abc<think>",
        64: "medium:abc<think>",
        "low": "low:abc<think>",
        "high": "xhigh:abc<think>",
        "xhigh": "xhigh:abc<think>",
    }
    with pytest.raises(UsageError, match=r"no thinking level 'xhigh'.* low, medium, high, on, off"):
        without_template(HARMONY_MARKERS, "<|return|>").prompt(think="xhigh")
