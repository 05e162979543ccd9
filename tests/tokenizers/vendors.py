"""The vendors' own tokenizers, each beside ours, and the texts to compare them on."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path

from llmchat.core.tokenizers.load import load_tokenizer
from tests.support import SMALL_MODEL, public

LLAMA3_FILE = Path(str(resources.files("llama_models"))) / "llama3" / "tokenizer.model"
SMOLLM2_MISSING = {0x04, 0x06, 0x13, 0x14, 0x16, 0x1D, 0xC0, 0xC1, 0xF1, 0xF2, *range(0xF5, 0x100)}
NAMES = ("llama2", "llama3", "smollm2")

CODE_POINTS = [*range(0xD800), *range(0xE000, 0x110000)]
_SCRIPTS = [
    *[range(0x20, 0x7F), range(0x61, 0x7B), range(0x30, 0x3A)] * 3,
    range(0xA1),
    range(0xA0, 0x250),  # accented Latin
    range(0x300, 0x530),  # combining marks, Greek, Cyrillic
    range(0x590, 0x700),  # Hebrew, Arabic
    range(0x900, 0xE80),  # India, Thai
    range(0x1E00, 0x1F00),  # Vietnamese
    range(0x2000, 0x2600),  # spaces, signs, fractions
    range(0x3000, 0x3100),  # kana
    range(0x4E00, 0x5400),
    range(0xAC00, 0xB000),
    range(0xFE00, 0x10000),
    range(0x1F300, 0x1FA00),
    CODE_POINTS,
]
_TRAPS = [
    *(" ", " ", " ", "  ", "\n", "\n\n", "\r\n", "\t", "\x1c", "\x85", "\xa0", "\u2028", "\u3000", "\ufeff", "\u200d"),
    *("'s", "'LL", "'ſ", "’re", " the", "Việt", "1234567", "...", "▁", "<s>", "</s>", "<0x0A>", "<|im_end|>"),
    *("<|eot_id|>", "<unk>", "[INST]", "/", "\ufffd"),
]


def random_texts(count, seed):
    dice = random.Random(seed)

    def part():
        if dice.random() < 0.45:
            return dice.choice(_TRAPS)
        return "".join(map(chr, dice.choices(dice.choice(_SCRIPTS), k=dice.randint(1, 6))))

    return ["".join(part() for _ in range(dice.randint(1, 12))) for _ in range(count)]


def among_others(letter):
    """A letter's category shows only in where the text beside it is cut."""
    return f"a{letter}1{letter}!{letter}  {letter}'s{letter}\n"


@dataclass
class Vendor:
    path: Path
    encode: Callable
    decode: Callable
    size: int
    missing: frozenset = frozenset()  # bytes without a token

    def covers(self, text):
        return self.missing.isdisjoint(text.encode())


@cache
def vendor(name):
    if name == "llama2":
        from sentencepiece import SentencePieceProcessor

        path = public("vocab/llama2-tokenizer.model")
        model = SentencePieceProcessor(model_file=str(path))
        return Vendor(path, model.encode, model.decode, model.vocab_size())
    if name == "llama3":
        from llama_models.llama3.tokenizer import Tokenizer

        meta = Tokenizer(LLAMA3_FILE)
        return Vendor(LLAMA3_FILE, lambda text: meta.encode(text, bos=False, eos=False), meta.decode, meta.n_words)
    path = smollm2_folder() / "tokenizer.json"
    library = hugging_face(json.loads(path.read_bytes()))
    encode = lambda text: library.encode(text).ids  # noqa: E731
    return Vendor(path, encode, library.decode, library.get_vocab_size(), frozenset(SMOLLM2_MISSING))


@cache
def ours(name):
    return load_tokenizer(vendor(name).path)


def smollm2_folder():
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    names = ("config.json", "tokenizer_config.json", "tokenizer.json")
    paths = [try_to_load_from_cache(SMALL_MODEL, name) or hf_hub_download(SMALL_MODEL, name) for name in names]
    return Path(paths[-1]).parent


def hugging_face(document):
    """The `tokenizers` library on a tokenizer.json, with special tokens in text left plain."""
    from tokenizers import Tokenizer

    library = Tokenizer.from_str(json.dumps(document))
    library.encode_special_tokens = True
    return library


def mismatches(tokenizer, theirs, texts):
    """The texts that get other ids than the vendor's, or whose ids decode to another text."""
    for text in filter(theirs.covers, texts):
        ids = theirs.encode(text)
        if tokenizer.encode(text) != ids or tokenizer.decode(ids) != theirs.decode(ids):
            yield text
