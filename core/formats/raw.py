"""Prompts without a chat format: text to continue, and a gap to fill."""

from llmchat.core.errors import LlmchatError, OptionName
from llmchat.core.formats.prompt_format import Prompt, encode_markup
from llmchat.core.text import check_unicode
from llmchat.core.tokenizers.tokenizer import Tokenizer, check_length

_INFILL_END_NAMES = ("<|fim_pad|>", "<fim_pad>", "<fim-pad>", "<|repo_name|>", "<|file_sep|>", "<|file_separator|>")


def raw_prompt(text: str, tokenizer: Tokenizer, *, markup: bool = False) -> Prompt:
    """Encode a text as it is, with BOS and EOS where the model wants them. With `markup`, it may hold markers."""
    ids = encode_with_markers(text, tokenizer) if markup else tokenizer.encode(text)
    start = [] if markup and ids[:1] == tokenizer.start_ids else tokenizer.start_ids
    stop_ids = _infill_ends(tokenizer) if set(tokenizer.infill_ids or ()) & set(ids) else tokenizer.end_ids
    ids = start + ids + tokenizer.closing_ids
    if not ids:
        # A model without BOS saw its documents start after the end of another.
        first = tokenizer.markers.get("<|endoftext|>", tokenizer.bos)
        if first is None:
            raise LlmchatError("The prompt is empty, and this model has no token to start from. Give some text.")
        ids.append(first)
    return Prompt(ids, stop_ids, continues=bool(text))


def encode_with_markers(text: str, tokenizer: Tokenizer) -> list[int]:
    """Encode a prompt that a client has laid out itself."""
    check_length(len(text))
    return encode_markup(
        check_unicode(text), tokenizer, lambda part, after_marker: tokenizer.space_after_markers or not after_marker
    )


def infill_prompt(prefix: str, suffix: str, tokenizer: Tokenizer) -> Prompt:
    """Build a fill-in-the-middle prompt, whose reply belongs between `prefix` and `suffix`."""
    markers = tokenizer.markers
    before, after = tokenizer.encode(prefix), tokenizer.encode(suffix, space_prefix=False)
    if tokenizer.infill_ids:
        first, second, third = tokenizer.infill_ids
        ids = [*tokenizer.start_ids, first, *before, second, *after, third]
        return Prompt(ids, _infill_ends(tokenizer), continues=bool(prefix or suffix))
    if "[PREFIX]" in markers and "[SUFFIX]" in markers:  # Codestral reads the suffix first
        ids = [*tokenizer.start_ids, markers["[SUFFIX]"], *after, markers["[PREFIX]"], *before]
        return Prompt(ids, tokenizer.end_ids, continues=bool(prefix or suffix))
    raise LlmchatError(
        "This model has no fill-in-the-middle tokens. Leave out ", OptionName("suffix"), ", or use a code model."
    )


def _infill_ends(tokenizer: Tokenizer) -> frozenset[int]:
    named = [tokenizer.markers[name] for name in _INFILL_END_NAMES if name in tokenizer.markers]
    return tokenizer.end_ids.union(named, tokenizer.infill_ids or ())
