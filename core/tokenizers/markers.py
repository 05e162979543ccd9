"""Markers: the special tokens that structure a prompt, which typed text must never become."""

import re
from collections.abc import Callable, Iterator, Mapping

from llmchat.core.tokenizers.vocabulary import (
    BYTE,
    CONTROL,
    NORMAL,
    UNKNOWN,
    UNUSED,
    USER_DEFINED,
    DamagedError,
    Vocabulary,
)

# Models end a turn with these even where their settings name only one of them.
END_NAMES = (
    *("</s>", "<eos>", "<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>"),
    *("<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|EOT|>", "▁<EOT>"),
    *("<turn|>", "<|tool_response>", "<|return|>", "<|call|>"),
)
_INFILL_NAMES = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen, CodeGemma
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder, Granite
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),  # SantaCoder
    ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),  # DeepSeek
    ("▁<PRE>", "▁<SUF>", "▁<MID>"),  # Code Llama
)

# Control tokens in all but their type: files call them normal or user-defined.
_MISLABELLED = re.compile(r"<[|｜]\w.*[|｜]>|<(start|end)_of_turn>|<fim[_-]\w+>|▁<(PRE|SUF|MID|EOT)>")
_STAND_INS = range(0xDC00, 0xDFFF)  # low surrogates, so that no two of them pair up
_BREAK = chr(0xDFFF)  # the last of them stands for nothing
_BRACKETED = re.compile(r"\s*▁?(<.+>|\[.+\])\s*")
# Gemma's user-defined tokens include HTML tags, which are ordinary text.
_HTML = re.compile(
    r"</?(table|caption|thead|tbody|tfoot|t[rhd]|h[1-6]|blockquote|strong|em|[abius]|su[bp]|code|html|body|img|span"
    r"|bbox|ul|li|div|iframe|footer)>"
)


def _is_html(name: str, defined: set[str]) -> bool:
    """Return whether a token is an HTML tag. `</s>` is one only beside a user-defined `<s>`."""
    return bool(_HTML.fullmatch(name)) and name.replace("/", "") in defined


def settle_kinds(vocabulary: Vocabulary) -> list[int]:
    """Return the token types, with the control tokens that a file mislabels corrected."""
    tokens, kinds = vocabulary.tokens, list(vocabulary.kinds)
    closed = {token: name for token, name in enumerate(tokens) if name[-1:] == ">"}
    defined = {name for token, name in closed.items() if kinds[token] == USER_DEFINED}
    for token, name in closed.items():
        if kinds[token] == NORMAL and _MISLABELLED.fullmatch(name):
            kinds[token] = CONTROL
        if kinds[token] == USER_DEFINED and name in END_NAMES and not _is_html(name, defined):
            kinds[token] = CONTROL
    for special in (vocabulary.bos, vocabulary.eos, *vocabulary.end_ids, *vocabulary.infill_ids):
        if special is not None and kinds[special] != BYTE and _BRACKETED.fullmatch(tokens[special]):
            kinds[special] = CONTROL
    return kinds


def find_markers(special: Mapping[int, str], kinds: list[int]) -> set[int]:
    """Return the ids of the markers. A user-defined token may be a marker (`<think>`) or text (`ü`, spaces)."""
    defined = {name for token, name in special.items() if kinds[token] == USER_DEFINED}
    return {
        token
        for token, name in special.items()
        if kinds[token] in (CONTROL, UNKNOWN, UNUSED)
        or (kinds[token] == USER_DEFINED and _BRACKETED.fullmatch(name) and not _is_html(name, defined))
    }


def find_tags(markers: Mapping[str, int], kinds: list[int]) -> dict[str, int]:
    """Return the markers that the vendor's tokenizer finds in ordinary text, such as `<think>` and `[REF]`."""
    defined = {name: token for name, token in markers.items() if kinds[token] == USER_DEFINED}
    return {name: token for name, token in defined.items() if not _MISLABELLED.fullmatch(name)}


def find_ends(named: frozenset[int], markers: Mapping[str, int]) -> frozenset[int]:
    """Return the end tokens that the model's settings name, and the usual ones that its vocabulary has."""
    ends = named | {markers[name] for name in END_NAMES if name in markers}
    if {"<|end|>", "<|return|>", "<|call|>"} <= markers.keys():  # in Harmony, the first ends only a part of a reply
        ends -= {markers["<|end|>"]}
    return ends


def find_infill(named: list[int], markers: Mapping[str, int]) -> list[int] | None:
    """Return the fill-in-the-middle tokens (prefix, suffix, middle) that the file names, or else well-known ones."""
    if len(named) == 3 and set(named) <= set(markers.values()):
        return named
    return next(([markers[name] for name in names] for names in _INFILL_NAMES if set(names) <= markers.keys()), None)


class Finder:
    """Finds tokens in text by their names, the longest first. One pattern of them all would be slow to compile."""

    def __init__(self, ids: Mapping[str, int]) -> None:
        self._ids = ids
        lengths: dict[str, set[int]] = {}
        for name in filter(None, ids):
            lengths.setdefault(name[0], set()).add(len(name))
        self._lengths = {first: sorted(found, reverse=True) for first, found in lengths.items()}
        self._first = re.compile(f"[{re.escape(''.join(lengths))}]" if lengths else r"\A(?!)")

    def split(self, text: str) -> Iterator[str | int]:
        """Yield the ids of the tokens, and the text between them."""
        done = 0
        for match in self._first.finditer(text):
            start = match.start()
            if start < done:
                continue
            for length in self._lengths[match[0]]:
                if (name := text[start : start + length]) in self._ids:
                    if start > done:
                        yield text[done:start]
                    yield self._ids[name]
                    done = start + len(name)
                    break
        if done < len(text):
            yield text[done:]

    def encode(self, text: str, encode_between: Callable[[str], list[int]]) -> list[int]:
        ids: list[int] = []
        for part in self.split(text):
            ids += encode_between(part) if isinstance(part, str) else [part]
        return ids


def _first_sign(name: str) -> str:
    """Return a name's first punctuation mark, or its first character if it has none."""
    sign = re.search(r"[^\w\s]", name)
    return sign[0] if sign else name[0]


class Markup:
    """Text in which markers stand for their tokens, except where it was quoted.

    Quoting hides one character of every marker, wherever it stands, so that nothing that a template does to quoted
    text can make a marker of it. The stand-ins are lone surrogates, which no valid text holds. A template may
    also supply that character itself, by making a tag of a schema's key, so a text such as "think" gets a break.
    """

    def __init__(self, markers: Mapping[str, int]) -> None:
        self._finder = Finder(markers)
        self._lengths = {token: len(name) for name, token in markers.items()}
        self._longest = max(self._lengths.values(), default=0)
        hidden = sorted(set(map(_first_sign, markers)))
        if len(hidden) > len(_STAND_INS):
            raise DamagedError(f"its special tokens start with more than {len(_STAND_INS):,} different signs")
        self._stand_ins = list(zip(hidden, map(chr, _STAND_INS), strict=False))

    def quote(self, text: str) -> str:
        for letter, stand_in in self._stand_ins:
            text = text.replace(letter, stand_in)
        for opener in ("<", "</"):
            first = next(self._finder.split(f"{opener}{text[: self._longest]}>"))
            if isinstance(first, int) and (last := self._lengths[first] - len(opener) - 1) > 0:
                text = text[:last] + _BREAK + text[last:]
        return text

    def split(self, text: str) -> Iterator[str | int]:
        """Yield the ids of the markers, and the text between them with its quoting undone."""
        for part in self._finder.split(text):
            if isinstance(part, str):
                for letter, stand_in in self._stand_ins:
                    part = part.replace(stand_in, letter)
                part = part.replace(_BREAK, "")
            yield part
