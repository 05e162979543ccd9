"""GGUF vocabularies against llama.cpp: python -m tests.long.compare_vocabularies FILE.gguf ...

Needs `llama-tokenize` on the PATH. The text is 20,000 random mixed-script strings, one to a line.
"""

import json
import subprocess
import sys
import unicodedata
from itertools import accumulate
from pathlib import Path

from llmchat.core.formats.tokenizers.load import load_tokenizer
from tests.tokenizers.vendors import random_texts

# The two know different versions of Unicode. llama.cpp also skips the NFC that Qwen's own tokenizer applies, and
# finds user-defined markers in text. DeepSeek-LLM differs beside U+3000, where we follow its tokenizer.json.
LETTERS = "\n".join(random_texts(20_000, seed=3)).replace("<|im_end|>", "").replace("</s>", "")
TEXT = unicodedata.normalize("NFC", "".join(letter for letter in LETTERS if unicodedata.category(letter) != "Cn"))


def compare(path):
    command = ["llama-tokenize", "-m", path, "--stdin", "--ids", "--no-bos", "--no-escape", "--no-parse-special"]
    theirs = json.loads(subprocess.run(command, input=TEXT.encode(), capture_output=True, check=True).stdout)
    tokenizer = load_tokenizer(Path(path))

    def placed(ids):
        return set(zip(accumulate(len(tokenizer.piece(token)) for token in ids), ids, strict=True))

    wrong = sorted(placed(theirs) - placed(tokenizer.encode(TEXT)))
    data = b"".join(map(tokenizer.piece, theirs))
    examples = [ascii(data[end - 12 : end + 8].decode(errors="ignore")) for end, _ in wrong[:60:15]]
    print(f"{Path(path).name}: {len(wrong)} of {len(theirs):,} tokens differ", *examples, flush=True)
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(max(map(compare, sys.argv[1:])))
