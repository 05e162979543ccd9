"""Prompts without a chat format: text to continue, and a gap to fill."""

from llmchat.core.base.errors import LlmchatError, OptionName
from llmchat.core.formats.prompt_format import Prompt
from llmchat.core.formats.tokenizers.tokenizer import Tokenizer

_INFILL_END_NAMES = ("<|fim_pad|>", "<fim_pad>", "<fim-pad>", "<|repo_name|>", "<|file_sep|>", "<|file_separator|>")


def raw_prompt(text: str, tokenizer: Tokenizer) -> Prompt:
    """The text as it is, with BOS and EOS where the model wants them."""
    ids = tokenizer.start_ids + tokenizer.encode(text) + tokenizer.closing_ids
    if not ids:
        # A model without BOS saw its documents start after the end of another.
        start = tokenizer.markers.get("<|endoftext|>", tokenizer.bos)
        if start is None:
            raise LlmchatError("The prompt is empty, and this model has no token to start from. Give some text.")
        ids.append(start)
    return Prompt(ids, tokenizer.end_ids, continues=bool(text))


def infill_prompt(prefix: str, suffix: str, tokenizer: Tokenizer) -> Prompt:
    """The reply is what belongs between `prefix` and `suffix`."""
    markers = tokenizer.markers
    before, after = tokenizer.encode(prefix), tokenizer.encode(suffix, space_prefix=False)
    ends = {markers[name] for name in _INFILL_END_NAMES if name in markers}
    if tokenizer.infill_ids:
        first, second, third = tokenizer.infill_ids
        ids = [*tokenizer.start_ids, first, *before, second, *after, third]
        return Prompt(ids, tokenizer.end_ids | ends | {first, second, third}, continues=bool(prefix or suffix))
    if "[PREFIX]" in markers and "[SUFFIX]" in markers:  # Codestral reads the suffix first
        ids = [*tokenizer.start_ids, markers["[SUFFIX]"], *after, markers["[PREFIX]"], *before]
        return Prompt(ids, tokenizer.end_ids, continues=bool(prefix or suffix))
    raise LlmchatError(
        "This model has no fill-in-the-middle tokens. Leave out ", OptionName("suffix"), ", or use a code model."
    )
