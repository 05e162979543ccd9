"""The vocabulary in a Hugging Face tokenizer.json."""

from typing import Any

from llmchat.core.tokenizers import splits
from llmchat.core.tokenizers.vocabulary import (
    BYTE,
    BYTE_NAMES,
    CONTROL,
    NORMAL,
    SPACE,
    UNKNOWN,
    USER_DEFINED,
    DamagedError,
    UnsupportedError,
    Vocabulary,
    expect,
    expect_list,
)

Json = dict[str, Any]

MAX_PATTERNS = 8  # that cut a text one after the other
_REPLACE_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}


def read_tokenizer_json(document: Json) -> Vocabulary:
    model = expect(document.get("model"), dict, "model")
    if model.get("type", "BPE") != "BPE":
        raise UnsupportedError(f"the tokenizer model {model['type']!r:.80}")
    for setting in ("continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(setting):
            raise UnsupportedError(f"the BPE setting {setting}")

    vocabulary = Vocabulary([], [], merges=_merges(model), whole_pieces=model.get("ignore_merges") is True)
    _read_steps(document, vocabulary)
    ids = expect(model.get("vocab"), dict, "vocab")
    if expect_list(list(ids.values()), int, "vocab") == list(range(len(ids))):
        vocabulary.tokens, vocabulary.kinds = list(ids), [NORMAL] * len(ids)
    else:
        for name, token in ids.items():
            vocabulary.put(token, name, NORMAL)
    if model.get("byte_fallback"):
        for name in BYTE_NAMES.keys() & ids.keys():
            vocabulary.kinds[ids[name]] = BYTE
    for added in expect_list(document.get("added_tokens") or [], dict, "added_tokens"):
        add_token(vocabulary, expect(added.get("id"), int, "added token's id"), added)
    if isinstance(unknown := model.get("unk_token"), str) and unknown in ids:
        vocabulary.kinds[ids[unknown]] = UNKNOWN
    _read_post_processor(document, vocabulary)
    return vocabulary


def add_token(vocabulary: Vocabulary, token: int, added: Json) -> None:
    name = expect(added.get("content"), str, "added token's content")
    vocabulary.put(token, name, CONTROL if added.get("special") else USER_DEFINED)
    if added.get("lstrip"):
        vocabulary.strip_before.add(token)
    if added.get("rstrip"):
        vocabulary.strip_after.add(token)


def _merges(model: Json) -> list[str]:
    """Return the merges as "left right"; the file may write them as pairs."""
    merges = expect(model.get("merges"), list, "list of merges")
    try:
        return [merge if type(merge) is str else " ".join(merge) for merge in merges]
    except TypeError:
        raise DamagedError("its list of merges is of the wrong type") from None


def _steps(document: Json, part: str, members: str) -> list[Json]:
    """Return the steps of one part of the pipeline, with nested sequences flattened."""
    steps, waiting = [], [document[part]] if document.get(part) is not None else []
    while waiting:
        step = expect(waiting.pop(), dict, part)
        if step.get("type") == "Sequence":
            waiting += reversed(expect(step.get(members), list, part))
        else:
            steps.append(step)
    return steps


def _read_steps(document: Json, vocabulary: Vocabulary) -> None:
    """Read the normalizer and the pre-tokenizer."""
    spaces_replaced = byte_level = False
    for step in _steps(document, "normalizer", "normalizers"):
        if step == {"type": "NFC"}:
            vocabulary.nfc = True
        elif step == {"type": "Prepend", "prepend": SPACE}:
            vocabulary.add_space_prefix = True
        elif step == _REPLACE_SPACES:
            spaces_replaced = True
        else:
            raise UnsupportedError(f"the normalizer {step.get('type')!r:.80}")

    patterns: list[str] = []
    for step in _steps(document, "pre_tokenizer", "pretokenizers"):
        kind = step.get("type")
        if kind == "ByteLevel" and not byte_level and not (patterns and step.get("add_prefix_space")):
            byte_level = True
            vocabulary.add_space_prefix = vocabulary.reuse_space = step.get("add_prefix_space") is True
            if step.get("use_regex", True):
                patterns.append(splits.GPT2)
        elif kind == "Metaspace" and step.get("replacement") == SPACE and step.get("split") is False:
            spaces_replaced = True
            if step.get("prepend_scheme") != "never" and not vocabulary.add_space_prefix:
                vocabulary.add_space_prefix = vocabulary.reuse_space = True
                vocabulary.space_after_markers = step.get("prepend_scheme") != "first"
        elif kind == "Split" and step.get("pattern") == {"String": " "} and spaces_replaced:
            continue  # Gemma cuts at spaces, of which none are left
        else:
            patterns.append(_pattern(step))

    if byte_level == spaces_replaced or (patterns and not byte_level) or len(patterns) > MAX_PATTERNS:
        raise UnsupportedError("a pre-tokenizer that is neither byte-level nor SentencePiece's")
    vocabulary.splits = tuple(patterns) if byte_level else None


def _pattern(step: Json) -> str:
    kind, behavior = step.get("type"), step.get("behavior")
    if kind == "Digits":
        return splits.DIGIT if step.get("individual_digits") else splits.DIGITS
    if kind == "Punctuation" and behavior == "Contiguous":
        return splits.PUNCTUATION
    if kind != "Split":
        raise UnsupportedError(f"the pre-tokenizer {kind!r:.80}")
    written = expect(step.get("pattern"), dict, "split pattern")
    pattern = str(written.get("Regex"))
    pattern = splits.SPELLINGS.get(pattern, pattern)
    # Removing what lies between the matches changes nothing if nothing lies there.
    keeps_all = behavior == "Removed" and step.get("invert") and (pattern,) in splits.IN_ONE_PATTERN
    if pattern not in splits.KNOWN or not (behavior == "Isolated" or keeps_all):
        raise UnsupportedError(f"the pre-tokenizer Split({behavior!s:.20}, {written!r:.200})")
    return pattern


def _read_post_processor(document: Json, vocabulary: Vocabulary) -> None:
    """Read the BOS and EOS tokens that the post-processor puts around a text."""
    for step in _steps(document, "post_processor", "processors"):
        if step.get("type") == "TemplateProcessing" and step.get("single"):
            items = expect_list(step["single"], dict, "post_processor")
            first, last = (expect(items[end].get("SpecialToken", {}), dict, "post_processor") for end in (0, -1))
            if first.get("id") in vocabulary.tokens:
                vocabulary.bos, vocabulary.add_bos = vocabulary.tokens.index(first["id"]), True
            if last.get("id") in vocabulary.tokens:
                vocabulary.eos, vocabulary.add_eos = vocabulary.tokens.index(last["id"]), True
            return
