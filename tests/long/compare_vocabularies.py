"""Real vocabularies against other tokenizers: python -m tests.long.compare_vocabularies PATH ...

A GGUF file is compared with `llama-tokenize`, which must be on the PATH. A model's folder is compared with the
`tokenizers` library on its tokenizer.json, and so is each GGUF file in it, such as `convert_hf_to_gguf.py --vocab-only`
makes. The text is 20,000 random mixed-script strings, one to a line; for a folder, also each of its tokens.

No token differs for 16 GGUF vocabularies, among them Gemma 4's, gpt-oss's, LFM2's, Granite 4's and Tekken, nor for the
tokenizer.json of gpt-oss, LFM2, Granite 4, Tekken, Qwen3 and Gemma 3. Three of llama.cpp's patterns depart from the
vendors' on letters with case beyond ASCII, or on U+3000, so it is not given those.
"""

import json
import subprocess
import sys
import unicodedata
from itertools import accumulate
from pathlib import Path

from llmchat.core.tokenizers.load import load_tokenizer
from llmchat.core.weights.gguf_file import read_metadata
from tests.tokenizers.vendors import hugging_face, random_texts

# The programs know different versions of Unicode. llama.cpp also skips the NFC that Qwen's own tokenizer applies, and
# finds user-defined markers in text.
LETTERS = "\n".join(random_texts(20_000, seed=3)).replace("<|im_end|>", "").replace("</s>", "")
TEXT = unicodedata.normalize("NFC", "".join(letter for letter in LETTERS if unicodedata.category(letter) != "Cn"))
CASED = ("Lu", "Lt", "Ll")


def differs(name, tokenizer, text, theirs):
    def placed(ids):
        return set(zip(accumulate(len(tokenizer.piece(token)) for token in ids), ids, strict=True))

    wrong = sorted(placed(theirs) - placed(tokenizer.encode(text)))
    data = b"".join(map(tokenizer.piece, theirs))
    examples = [ascii(data[end - 12 : end + 8].decode(errors="ignore")) for end, _ in wrong[:60:15]]
    print(f"{name}: {len(wrong)} of {len(theirs):,} tokens differ", *examples, flush=True)
    return bool(wrong)


def without_what_llama_cpp_cuts_wrongly(pre):
    """Where it differs from the vendor's tokenizer, which is compared on the whole text."""
    if pre == "deepseek-llm":  # its pattern lists U+3000 as punctuation, but llama.cpp matches it as U+000B
        return TEXT.replace("\u3000", " ")
    if pre in ("gpt-4o", "tekken", "pixtral"):  # they cut at capitals, and llama.cpp knows the case of ASCII alone
        return "".join(letter for letter in TEXT if letter.isascii() or unicodedata.category(letter) not in CASED)
    return TEXT


def compare_with_llama_cpp(path):
    text = without_what_llama_cpp_cuts_wrongly(read_metadata(path).get("tokenizer.ggml.pre"))
    command = ["llama-tokenize", "-m", path, "--stdin", "--ids", "--no-bos", "--no-escape", "--no-parse-special"]
    theirs = json.loads(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)
    return differs(f"{path}, llama.cpp", load_tokenizer(path), text, theirs)


def compare_with_tokenizers(folder):
    own = load_tokenizer(folder)
    entries = [piece.decode(errors="ignore") for token, piece in enumerate(own.pieces) if token not in own.marker_names]
    text = "\n".join([TEXT, *entries])
    theirs = hugging_face(json.loads((folder / "tokenizer.json").read_bytes())).encode(text, add_special_tokens=False)
    tokenizers = {folder: own} | {path: load_tokenizer(path) for path in folder.glob("*.gguf")}
    return max(differs(f"{path}, tokenizers", tokenizer, text, theirs.ids) for path, tokenizer in tokenizers.items())


def compare(path):
    return compare_with_tokenizers(path) if path.is_dir() else compare_with_llama_cpp(path)


if __name__ == "__main__":
    sys.exit(max(compare(Path(name)) for name in sys.argv[1:]))
