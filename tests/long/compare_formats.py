"""Prompts against transformers and mistral-common: python -m tests.long.compare_formats LLAMA_CPP OLLAMA.

Needs transformers; mistral-common is used if it is installed. The two checkouts supply published chat templates.
ollama's are those that its own renderers are tested against.

The ids equal mistral-common's for its 7 tokenizer files, and the text equals transformers' for each template that
transformers can render a plain chat with. The others are refused.

On 19 of them, with each --think value and a round of tool use, the text is the same and each call is read
back from it. SmolLM3's and LFM2's templates write no calls, so there llmchat does.
"""

import re
import sys
from dataclasses import replace
from importlib import resources
from importlib.util import find_spec
from itertools import product
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

from llmchat.core.decode.reply.parser import ReplyParser
from llmchat.core.errors import LlmchatError
from llmchat.core.formats.load import _DATES, choose_format, load_format
from llmchat.core.formats.prompt_format import LEVELS, encode_markup
from llmchat.core.formats.template_messages import entries
from llmchat.core.formats.thoughts import built_in_thoughts
from llmchat.core.tokenizers.load import load_tokenizer
from llmchat.core.values.messages import Reasoning, ToolCall
from llmchat.core.values.openai_shape import read_messages
from tests.formats.byte_vocabulary import spelled, with_markers
from tests.formats.families import used
from tests.support import vectors
from tests.tokenizers.vendors import random_texts

CHATS = [row["messages"] for row in vectors("chats") if row["format"] == "llama3"]
MARKER = re.compile(r"<[|｜][^<>\s]+[|｜]>|<\|\w+>|<\w+\|>|<\w+_of_turn>|</?think>|</?tool_call>|\[/?[A-Z_]{4,}\]")
PROPERTIES = {"text": {"type": "string", "description": "a <b> [c]"}, "all": {"type": "boolean", "description": "d"}}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["text"]}
TOOLS = [{"type": "function", "function": {"name": "get", "description": "Gets <it>.", "parameters": PARAMETERS}}]
CALL = {"name": "get", "arguments": {"text": "Paris <é> [1]", "all": True}}
TOOL_CHAT = [
    {"role": "user", "content": "Where?"},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "call00001", "type": "function", "function": CALL}]},
    {"role": "tool", "content": "In <France>", "name": "get", "tool_call_id": "call00001"},
]
RICH_PROPERTIES = {
    "Unit": {"type": "string", "enum": ["c", "f"], "default": "c", "description": "Which"},
    "count": {"type": "integer", "default": 3, "description": "How many"},
    "cities": {"type": "array", "items": {"type": "string"}, "description": "Where"},
}
RICH_TOOL, AWKWARD_TOOL = (
    {"type": "function", "function": {"name": name, "description": "Forecasts.", "parameters": parameters}}
    for name, parameters in [
        ("weather", {"type": "object", "properties": RICH_PROPERTIES, "required": ["cities"]}),
        ("plan", {"type": "object", "properties": {"days": {"enum": [1, 3, 7], "default": 3}, "any": True}}),
    ]
)
SECOND_CALL = {"name": "weather", "arguments": {"count": 2, "Unit": "f", "cities": ["Paris", "Ulm"]}}
LOOP = [
    {"role": "system", "content": "Be brief."},
    TOOL_CHAT[0],
    TOOL_CHAT[1] | {"reasoning_content": "I should look."},
    TOOL_CHAT[2],
    {
        "role": "assistant",
        "content": "",
        "reasoning_content": "Now the weather.",
        "tool_calls": [{"id": "call00002", "type": "function", "function": SECOND_CALL}],
    },
    {"role": "tool", "content": 'It is "mild"\nand dry', "name": "weather", "tool_call_id": "call00002"},
    {"role": "assistant", "content": "Mild."},
    {"role": "user", "content": "Thanks"},
]
LOOP_STEPS = (2, 4, 6, 8)  # the model is asked after this many of those messages
# The names, in prompts/replies, of each template's thought and call syntax.
FAMILIES = {
    "HuggingFaceTB-SmolLM3-3B": ("think", "hermes"),
    "LFM2-8B-A1B": (None, "lfm2"),
    "LFM2.5-8B-A1B": ("think", "lfm2"),
    "LFM3": ("think", "qwen-xml"),
    "Mistral-Small-3.2-24B-Instruct-2506": (None, "mistral"),
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": ("think", "qwen-xml"),
    "Qwen-Qwen2.5-7B-Instruct": (None, "hermes"),
    "Qwen-Qwen3-0.6B": ("think", "hermes"),
    "Qwen3-Coder": (None, "qwen-xml"),
    "Qwen3.5-4B": ("think", "qwen-xml"),
    "google-gemma-4-31B-it": ("gemma4", "gemma4"),
    "ibm-granite-granite-4.0": (None, "hermes"),
    "ibm-granite-granite-4.1": (None, "hermes"),
    "meta-llama-Llama-3.1-8B-Instruct": (None, "llama3"),
    "meta-llama-Llama-3.2-3B-Instruct": (None, "llama3"),
    "meta-llama-Llama-3.3-70B-Instruct": (None, "llama3"),
    "mistralai-Ministral-3-14B-Reasoning-2512": ("mistral", "mistral"),
    "mistralai-Mistral-Nemo-Instruct-2407": (None, "mistral-v3"),
    "openai-gpt-oss-120b": ("harmony", "harmony"),
    # ollama's
    "gemma4_31b_chat_template": ("gemma4", "gemma4"),
    "gemma4_e2b_chat_template": ("gemma4", "gemma4"),
    "nemotron35_chat_template": ("think", "qwen-xml"),
    "nemotron3nano_chat_template": ("think", "qwen-xml"),
    "qwen38_chat_template": ("think", "qwen-xml"),
}
# The templates that a built-in format stands in for in ollama's files, and whether the model needs an empty thought.
BUILT_IN = {
    "gemma4_31b_chat_template": ("gemma4", True),
    "gemma4_e2b_chat_template": ("gemma4", False),
    "openai-gpt-oss-120b": ("harmony", False),
}
WRITE_NO_CALLS = ("HuggingFaceTB-SmolLM3-3B", "LFM2-8B-A1B")


def rendered(source, chat, bos, tools=None, **variables):
    variables = {"preserve_thinking": False} | variables
    if re.search(r"default\(.xhigh", source):  # llmchat's default for Qwen3.8
        variables.setdefault("reasoning_effort", "medium")
    variables |= {"bos_token": bos, "eos_token": "</s>", "add_generation_prompt": True}
    try:
        return render_jinja_template([chat], tools=tools, chat_template=source, **variables)[0][0]
    except Exception:
        return None


def with_template(path):
    source = path.read_text(encoding="utf-8")
    bos = "<|begin_of_text|>" if "<|eot_id|>" in source else "<bos>" if "<start_of_turn>" in source else "<s>"
    extra = ["<|tool_call_start|>", "<|tool_call_end|>"] if path.name.startswith("LFM2") else []
    markers = sorted({bos, "</s>", *MARKER.findall(source), *extra})
    return source, bos, markers, with_markers(*markers, template=source, bos=bos, eos="</s>")


def compare_template(path):
    """The text must be transformers', and a typed marker must add no token of its kind."""
    source, bos, markers, tokenizer = with_template(path)
    expected = [(chat, text) for chat in CHATS if (text := rendered(source, chat, bos))]
    try:
        format = choose_format(tokenizer)
    except LlmchatError as error:
        return not expected, f"refused; transformers renders {len(expected)} chats. {error}"
    if format.name == "llama3":  # which leaves the dates out, as Meta's code does
        expected = [(chat, _DATES.sub("", text)) for chat, text in expected if chat[0]["content"]]
    wrong = sum(spelled(format, chat, tokenizer) != text for chat, text in expected)

    def marker_ids(text):
        messages = used(text, text) if len(expected) == len(CHATS) else [{"role": "user", "content": text}]
        return [token for token in format.encode(messages, tokenizer, tools=TOOLS).ids if token > 255]

    plain = marker_ids("Hi") == marker_ids("".join(markers))
    syntax = format.encode(CHATS[0], tokenizer, tools=TOOLS).calls.name
    return not wrong and plain, f"{format.name}; {syntax}; {wrong} of {len(expected)} differ; plain: {plain}"


def compare_family(path):
    """Thinking and a round of tool use must be rendered as by transformers, and the call be read from that text."""
    source, bos, _, tokenizer = with_template(path)
    format, (thought, syntax) = choose_format(tokenizer), FAMILIES[path.stem]
    faults = []
    if format.own_thought(tokenizer) != built_in_thoughts().get(thought):
        faults.append("thought")
    for think in ["on", "off", *format.levels()] if thought else []:
        variables = {"enable_thinking": think != "off"} | ({"reasoning_effort": think} if think in LEVELS else {})
        if spelled(format, CHATS[-1], tokenizer, think=think) != rendered(source, CHATS[-1], bos, **variables):
            faults.append(think)
    prompt = format.encode(TOOL_CHAT[:1], tokenizer, tools=TOOLS)
    if prompt.calls.name != syntax:
        faults.append(prompt.calls.name)
    ours = spelled(format, TOOL_CHAT, tokenizer, tools=TOOLS)
    if path.stem in WRITE_NO_CALLS:
        return not faults and "Paris" in ours, f"{faults or ''}"
    theirs = rendered(source, TOOL_CHAT, bos, TOOLS)
    if ours != theirs:
        faults.append("tools")
    opener, head = max(
        product(prompt.calls.openers, prompt.calls.heads("get")), key=lambda pair: "".join(pair) in theirs
    )
    parser = ReplyParser(replace(prompt, place="start"), tokenizer)
    for token in encode_markup(theirs[theirs.rindex(opener + head) :], tokenizer):
        parser.add(token)
    if [event.arguments for event in parser.take_events() if isinstance(event, ToolCall)] != [CALL["arguments"]]:
        faults.append("reading")
    return not faults, f"{faults or ''}"


def compare_loop(path):
    """At each step of a loop of calls, the template and any built-in format must give transformers' text."""
    source, bos, markers, tokenizer = with_template(path)
    format, faults = choose_format(tokenizer), []
    thinks, tools = format.own_thought(tokenizer), [*TOOLS, RICH_TOOL]
    formats = [(format, tokenizer)]
    if path.stem in BUILT_IN:
        name, is_large = BUILT_IN[path.stem]
        bare = with_markers(*markers, "<eos>", "<bos>", bos=bos, eos="</s>", needs_empty_thought=is_large)
        formats.append((load_format(name), bare))
    for (format, tokenizer), think, end in product(formats, ["on", "off"] if thinks else [None], LOOP_STEPS):
        messages = read_messages(LOOP[:end])
        if thinks and thinks.in_content:  # transformers takes such a thought only as a block
            messages = [
                replace(one, parts=tuple(p for p in one.parts if not isinstance(p, Reasoning))) for one in messages
            ]
        theirs = rendered(source, entries(messages), bos, tools, **{"enable_thinking": think == "on"} if think else {})
        ours = spelled(format, messages, tokenizer, tools=tools, think=think)
        if ours.removeprefix("<bos>").removeprefix(bos) != (theirs or "").removeprefix(bos):
            faults.append((format.name, think, end))
    # Templates refuse these two, and the prompt must still be in the family's own syntax.
    awkward = [*LOOP[:4], {"role": "user", "content": "Go on"}]
    for format, tokenizer in formats:
        text = spelled(format, awkward, tokenizer, tools=[*TOOLS, AWKWARD_TOOL])
        if "You can use these tools" in text or "qz" in text or not all(word in text for word in ("Go on", "days")):
            faults.append((format.name, "awkward"))
    return not faults, f"{faults or ''}"


def compare_mistral(path):
    from mistral_common.protocol.instruct.request import ChatCompletionRequest
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    theirs, tokenizer = MistralTokenizer.from_file(path), load_tokenizer(path)
    format, plain = load_format("mistral"), theirs.instruct_tokenizer.tokenizer
    chats = [chat for chat in CHATS if all(message["content"] for message in chat)]
    wrong = sum(
        format.encode(chat, tokenizer).ids != theirs.encode_chat_completion(ChatCompletionRequest(messages=chat)).tokens
        for chat in chats
    )
    texts = sum(tokenizer.encode(text) != plain.encode(text, False, False) for text in random_texts(5000, seed=2))
    return not wrong and not texts, f"{wrong} of {len(chats)} chats and {texts} of 5,000 texts differ"


def main(llama_cpp, ollama):
    templates = sorted([*llama_cpp.glob("models/templates/*.jinja"), *ollama.glob("model/renderers/testdata/*.jinja*")])
    families = [path for path in templates if path.stem in FAMILIES]
    jobs = [(compare_family, path) for path in families]
    jobs += [(compare_loop, path) for path in families if path.stem not in WRITE_NO_CALLS]
    jobs += [(compare_template, path) for path in templates]
    if find_spec("mistral_common"):
        jobs += [
            (compare_mistral, path) for path in sorted(Path(str(resources.files("mistral_common"))).glob("data/*"))
        ]
    failures = 0
    for compare, path in jobs:
        same, note = compare(path)
        failures += not same
        print("same   " if same else "DIFFERS", path.name, note, flush=True)
    print(f"{failures} of {len(jobs)} differ")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
