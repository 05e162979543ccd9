"""A vocabulary of single bytes and any markers, in which a prompt can be read as text."""

from llmchat.core.tokenizers import splits
from llmchat.core.tokenizers.alphabet import ALPHABET
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.tokenizers.vocabulary import CONTROL, NORMAL, USER_DEFINED, Vocabulary


def with_markers(*markers, defined=(), template=None, bos=None, eos=None, **settings):
    """A byte's id is its value. The markers follow from 256, then the user-defined tokens."""
    tokens = [*ALPHABET, *markers, *defined]
    kinds = [NORMAL] * 256 + [CONTROL] * len(markers) + [USER_DEFINED] * len(defined)
    bos, eos = (name and tokens.index(name) for name in (bos, eos))
    return Tokenizer(Vocabulary(tokens, kinds, (splits.GPT2,), bos=bos, eos=eos, chat_template=template, **settings))


def spelled(format, messages, tokenizer, around="{}", **settings):
    """The prompt as text, with each marker's name set in `around`."""
    ids = format.encode(messages, tokenizer, **settings).ids
    return b"".join(
        bytes([token]) if token < 256 else around.format(tokenizer.label(token)).encode() for token in ids
    ).decode()


def chat(*texts, system=None):
    """The user and the assistant in turn."""
    turns = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
    return turns if system is None else [{"role": "system", "content": system}, *turns]
