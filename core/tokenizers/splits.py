"""The patterns that cut text into the pieces within which byte-level BPE merges."""

_CONTRACTIONS = r"'s|'t|'re|'ve|'m|'ll|'d"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_DEEPSEEK_LETTERS = (
    "A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373\u0376"
    "\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f"
    "\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77"
    "\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d"
    "\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4"
    "\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139"
    "\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d"
    "\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a"
    "\uff41-\uff5a\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2"
    "\U00010cc0-\U00010cf2\U000118a0-\U000118df\U0001e900-\U0001e943"
)
_DEEPSEEK_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"


def _words(digits: str, marks: str = "") -> str:
    """With `marks`, an accent stays with its letter."""
    letter = rf"[\p{{L}}{marks}]" if marks else r"\p{L}"
    return rf"(?i:{_CONTRACTIONS})|{_LEAD}{letter}+|{digits}| ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased_words(ending: str, digits: str) -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


DIGIT, DIGITS = r"\p{N}", r"\p{N}+"
PUNCTUATION = r"[\p{P}$+<=>^~|`]+"
GPT2 = _CONTRACTIONS + r"| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3 = _words(r"\p{N}{1,3}")
QWEN2 = _words(DIGIT)
QWEN35 = _words(DIGIT, r"\p{M}")
TEKKEN = _cased_words("", DIGIT)
GPT4O = _cased_words(f"(?i:{_CONTRACTIONS})?", r"\p{N}{1,3}")

# By GGUF's `tokenizer.ggml.pre`. Each pattern cuts the pieces of the one before, and keeps what lies between matches.
BY_NAME: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["gpt-2", "phi-2", "mpt", "olmo", "granite-docling"], (GPT2,)),
    **dict.fromkeys(["smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"], (DIGIT, GPT2)),
    **dict.fromkeys(["llama-bpe", "llama3", "llama-v3", "falcon3", "smaug-bpe", "dbrx", "lfm2"], (LLAMA3,)),
    **dict.fromkeys(["qwen2", "deepseek-r1-qwen", "stablelm2", "megrez"], (QWEN2,)),
    **dict.fromkeys(["tekken", "pixtral"], (TEKKEN,)),
    "qwen35": (QWEN35,),
    "gpt-4o": (GPT4O,),
    "minicpm5": (r"\p{N}{1,3}", _words(DIGITS)),
    "falcon": (PUNCTUATION, GPT2, "[0-9][0-9][0-9]"),
    "deepseek-coder": ("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _DEEPSEEK_CJK, DIGIT),
    "deepseek-llm": (
        "[\r\n]",
        rf"\s?[{_DEEPSEEK_LETTERS}]+",
        "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
        r"\s+$",
        _DEEPSEEK_CJK,
        DIGITS,
    ),
    "deepseek-v3": (
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
        "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ),
}
WHOLE_PIECES = {"llama-bpe", "llama3", "llama-v3", "falcon3", "lfm2", "tekken", "pixtral", "minicpm5"}
NFC = {"qwen2", "qwen35", "deepseek-r1-qwen"}

# A file may use only these, so none can bring a pattern that takes for ever.
KNOWN = {pattern for patterns in BY_NAME.values() for pattern in patterns}
# Other spellings of those, which make the same cuts. This is Liquid's, for the newer LFM2.5 models.
SPELLINGS = {
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]|\s+(?!\S)|\s": LLAMA3
}

# The same matches, without starting again at each space of a run.
_QUICKER = {r"\s+$": r"(?<!\s)\s+$"}

# The `tokenizers` library finds digits by Unicode 17, and tiktoken knows Unicode 16.
_NUMBERS = "\\p{N}\U00011de0-\U00011de9\U00016ff4-\U00016ff6"

# Splits that one pattern can make, leaving nothing between its matches. tiktoken then does all the work.
IN_ONE_PATTERN: dict[tuple[str, ...], str] = {
    **{(pattern,): pattern for pattern in (GPT2, LLAMA3, QWEN2, QWEN35, TEKKEN, GPT4O)},
    (DIGIT, GPT2): rf"{_CONTRACTIONS}| ?\p{{L}}+|[{_NUMBERS}]| ?[^\s\p{{L}}{_NUMBERS}]+|\s+(?![^\s{_NUMBERS}])|\s+",
}


def cut(text: str, patterns: tuple[str, ...]) -> list[str]:
    import regex  # slow to import, and most vocabularies do without

    pieces = [text]
    for pattern in patterns:
        split = regex.compile(f"({_QUICKER.get(pattern, pattern)})").split
        pieces = [part for piece in pieces for part in split(piece) if part]
    return pieces
