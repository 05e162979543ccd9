"""Prompts against transformers and mistral-common: python -m tests.long.compare_formats LLAMA_CPP_CHECKOUT.

Needs both packages. The checkout supplies published chat templates and real vocabularies.
"""

import re
import sys
from importlib import resources
from pathlib import Path

from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

from llmchat.core.base.errors import LlmchatError
from llmchat.core.formats.load import _DATES, choose_format, load_format
from llmchat.core.formats.tokenizers.load import load_tokenizer
from tests.formats.byte_vocabulary import spelled, with_markers
from tests.support import vectors
from tests.tokenizers.vendors import random_texts

CHATS = [row["messages"] for row in vectors("chats") if row["format"] == "llama3"]
MARKER = re.compile(r"<[|｜][^<>\s]+[|｜]>|<\w+_of_turn>|</?think>|\[/?[A-Z_]{4,}\]")


def rendered(source, chat, bos):
    try:
        variables = {"bos_token": bos, "eos_token": "</s>", "add_generation_prompt": True}
        return render_jinja_template([chat], chat_template=source, **variables)[0][0]
    except Exception:
        return None


def compare_template(path):
    """The text must be transformers', and a typed marker must add no token of its kind."""
    source = path.read_text(encoding="utf-8")
    bos = "<|begin_of_text|>" if "<|eot_id|>" in source else "<bos>" if "<start_of_turn>" in source else "<s>"
    markers = sorted({bos, "</s>", *MARKER.findall(source)})
    tokenizer = with_markers(*markers, template=source, bos=bos, eos="</s>")
    expected = [(chat, text) for chat in CHATS if (text := rendered(source, chat, bos))]
    try:
        format = choose_format(tokenizer)
    except LlmchatError as error:
        return not expected, f"refused; transformers renders {len(expected)} chats. {error}"
    if format.name == "llama3":  # which leaves the dates out, as Meta's code does
        expected = [(chat, _DATES.sub("", text)) for chat, text in expected if chat[0]["content"]]
    wrong = sum(spelled(format, chat, tokenizer) != text for chat, text in expected)
    prompts = (format.encode([{"role": "user", "content": text}], tokenizer) for text in ("Hi", "".join(markers)))
    clean, typed = ([token for token in prompt.ids if token > 255] for prompt in prompts)
    return not wrong and clean == typed, f"{format.name}; {wrong} of {len(expected)} differ; plain: {clean == typed}"


def compare_mistral(path):
    theirs, tokenizer = MistralTokenizer.from_file(path), load_tokenizer(path)
    format, plain = load_format("mistral"), theirs.instruct_tokenizer.tokenizer
    chats = [chat for chat in CHATS if all(message["content"] for message in chat)]
    wrong = sum(
        format.encode(chat, tokenizer).ids != theirs.encode_chat_completion(ChatCompletionRequest(messages=chat)).tokens
        for chat in chats
    )
    texts = sum(tokenizer.encode(text) != plain.encode(text, False, False) for text in random_texts(5000, seed=2))
    return not wrong and not texts, f"{wrong} of {len(chats)} chats and {texts} of 5,000 texts differ"


def main(checkout):
    mistral = Path(str(resources.files("mistral_common"))) / "data"
    jobs = [(compare_mistral, path) for path in sorted(mistral.iterdir())]
    jobs += [(compare_template, path) for path in sorted(checkout.glob("models/templates/*.jinja"))]
    failures = 0
    for compare, path in jobs:
        same, note = compare(path)
        failures += not same
        print("same   " if same else "DIFFERS", path.name, note, flush=True)
    print(f"{failures} of {len(jobs)} differ")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
