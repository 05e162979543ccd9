"""Finding a prompt format: by name, from a file, or from what a model says about itself."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from llmchat.core.errors import LlmchatError, OptionName, UsageError
from llmchat.core.formats.format_file import built_in, read_format
from llmchat.core.formats.prompt_format import PromptFormat
from llmchat.core.formats.sandbox import Sandbox, TemplateRefusal
from llmchat.core.formats.template import Template
from llmchat.core.formats.toml_format import TomlFormat
from llmchat.core.text import one_line
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.values.messages import Message

# Trial chats, with what templates treat differently: padding, and a system prompt with a switch in it.
_TURNS = [
    Message.of("user", " One \n"),
    Message.of("assistant", "\nTwo \n"),
    Message.of("user", "\nThree "),
    Message.of("assistant", "Four"),
    Message.of("user", "Five"),
]
_PROBES = [_TURNS[:1], _TURNS, [Message.of("system", " Zero /no_think \n"), *_TURNS]]

# The templates of Llama 3.1 and later add these lines, in a system turn of their own if there is none. Meta's code
# does not, and today's date would make yesterday's seeds and saved caches useless, so they count for nothing here.
_DATE_LINES = r"Cutting Knowledge Date: [\w ]{1,30}\nToday Date: [\w ]{1,30}\n\n"
_DATES = re.compile(rf"<\|start_header_id\|>system<\|end_header_id\|>\n\n{_DATE_LINES}<\|eot_id\|>|{_DATE_LINES}")


def load_format(name_or_path: str | Path) -> PromptFormat:
    """Load a built-in format by its name, or a format file by its path."""
    formats, name = built_in(), str(name_or_path)
    if isinstance(name_or_path, str) and name in formats:
        return read_format(formats[name])
    if name.replace("-", "").replace("_", "").isalnum() and not Path(name[:200]).is_file():
        raise UsageError(f"There is no format {one_line(name, 80)!r}. Give a file, or one of {', '.join(formats)}.")
    return read_format(Path(name))


def choose_format(tokenizer: Tokenizer) -> PromptFormat:
    """Return a built-in format that gives the same ids as the model's chat template, or else the template itself."""
    formats = [format for format in map(read_format, built_in().values()) if not format.missing_marker(tokenizer)]
    if tokenizer.chat_template is None:
        return _by_end_token(formats, tokenizer)

    fill = Sandbox(tokenizer.chat_template).render
    own = Template(fill, tokenizer)
    if own.own_thought(tokenizer):  # only the template knows its switches
        return own
    template = Template(lambda variables: _DATES.sub("", fill(variables)), tokenizer)
    template.space_after_markers = True  # as Meta and Mistral trained, whatever transformers does today
    with suppress(TemplateRefusal):  # of a probe, which says nothing about the user's messages
        expected = [template.encode(probe, tokenizer).ids for probe in _PROBES]
        candidates = [replace(one, default_system=template.default_system) for one in formats if one.thought is None]
        for format in candidates:
            if all(format.encode(probe, tokenizer).ids == ids for probe, ids in zip(_PROBES, expected, strict=True)):
                return replace(format, template=own)
    return own


def _by_end_token(formats: list[TomlFormat], tokenizer: Tokenizer) -> TomlFormat:
    """Choose the format whose end of turn the model stops at. `</s>` says nothing, since any model may stop there."""
    for format in formats:
        if format.stop[0] != "</s>" and tokenizer.markers.get(format.stop[0]) in tokenizer.named_end_ids:
            return format
    if tokenizer.template_elsewhere:  # then its markers tell, unless they are plain text, which every vocabulary has
        older = [format.otherwise.name for format in formats if format.otherwise]  # a newer one fits too
        if marked := [format for format in formats if not format.plain and format.name not in older]:
            return marked[0]
    raise LlmchatError(
        "This model has no chat template, so it is probably a base model. Continue a text with ",
        OptionName("raw"),
        ", or name a ",
        OptionName("format"),
        f" ({', '.join(format.name for format in formats) or 'a format file'}).",
    )
