"""What the files beside a Hugging Face tokenizer add: special tokens, flags and the chat template."""

import re
from pathlib import Path

from llmchat.core.text import read_text
from llmchat.core.tokenizers.from_json import Json, add_token
from llmchat.core.tokenizers.vocabulary import DamagedError, Vocabulary, expect, expect_list
from llmchat.core.weights.files import read_optional

TOKENIZER_NAMES = ("tokenizer.json", "tokenizer.model", "tekken.json", "tokenizer.bin")  # the best first
_ID = re.compile("[0-9]{1,9}")


def folder_chat_settings(folder: Path) -> tuple[str | None, set[int]]:
    """Return the chat template, and the ids that end a reply."""
    settings = read_optional(folder / "tokenizer_config.json") | read_optional(folder / "chat_template.json")
    template = settings.get("chat_template")
    if (folder / "chat_template.jinja").is_file():
        template = read_text(folder / "chat_template.jinja")
    elif isinstance(template, list):
        named = expect_list(template, dict, "chat template")
        template = next((entry.get("template") for entry in named if entry.get("name") == "default"), None)
    ends = []
    for name in ("config.json", "generation_config.json"):
        if (ids := read_optional(folder / name).get("eos_token_id")) is not None:
            ends += expect_list(ids if isinstance(ids, list) else [ids], int, "eos_token_id")
    return expect(template or "", str, "chat template") or None, set(ends)


def add_folder_settings(vocabulary: Vocabulary, folder: Path, *, is_json: bool) -> None:
    """Apply the folder's settings. A tokenizer.json wins on the tokens that it lists, and on how text is prepared."""
    config = read_optional(folder / "tokenizer_config.json")
    _add_tokens(vocabulary, folder, config, replacing=not is_json)
    if not is_json and config.get("add_prefix_space") is False:
        vocabulary.add_space_prefix = False
    if config.get("tokenizer_class") in ("LlamaTokenizer", "LlamaTokenizerFast"):
        vocabulary.space_after_markers = config.get("legacy") is True  # transformers 5 overrides tokenizer.json

    special = read_optional(folder / "special_tokens_map.json") | config
    vocabulary.bos = _token_id(vocabulary, special.get("bos_token"), vocabulary.bos)
    vocabulary.eos = _token_id(vocabulary, special.get("eos_token"), vocabulary.eos)
    if isinstance(config.get("add_bos_token"), bool):
        vocabulary.add_bos = config["add_bos_token"]
    if isinstance(config.get("add_eos_token"), bool):
        vocabulary.add_eos = config["add_eos_token"]

    vocabulary.chat_template, ends = folder_chat_settings(folder)
    vocabulary.end_ids = {token for token in ends if 0 <= token < len(vocabulary.tokens)}


def _add_tokens(vocabulary: Vocabulary, folder: Path, config: Json, *, replacing: bool) -> None:
    def is_free(token: int) -> bool:
        return not 0 <= token < len(vocabulary.tokens) or not vocabulary.tokens[token]

    # By id, where tokenizer_config.json says more of a token than added_tokens.json does.
    added: dict[int, Json] = {}
    for name, token in read_optional(folder / "added_tokens.json").items():
        if is_free(expect(token, int, "added token's id")):
            added[token] = {"content": name}
    for number, entry in expect(config.get("added_tokens_decoder") or {}, dict, "added_tokens_decoder").items():
        if not _ID.fullmatch(number):
            raise DamagedError("an added token's id is not a number")
        if replacing or is_free(int(number)):
            added[int(number)] = expect(entry, dict, "added token")
    for token, entry in added.items():
        add_token(vocabulary, token, entry)


def _token_id(vocabulary: Vocabulary, name: object, default: int | None) -> int | None:
    name = name.get("content") if isinstance(name, dict) else name
    return vocabulary.tokens.index(name) if isinstance(name, str) and name in vocabulary.tokens else default
