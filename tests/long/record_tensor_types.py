"""Record llama.cpp's dequantisation of random blocks: python -m tests.long.record_tensor_types LIBGGML_BASE.

It writes tests/vectors/tensor_types.jsonl, for the types of one and two bits, of which `gguf` decodes only TQ2_0.
"""

import ctypes
import json
import sys

import numpy as np

from tests.support import ROOT

# The columns and bytes of a block, and the place of its scale, as in ggml-common.h.
TYPES = {"Q1_0": (128, 18, 0), "Q2_0": (64, 18, 0), "TQ2_0": (256, 66, 64)}
COLUMNS = 256


def main(library):
    ggml, rng, lines = ctypes.CDLL(library), np.random.default_rng(0), []
    for name, (columns, size, scale) in TYPES.items():
        blocks = rng.integers(0, 256, (COLUMNS // columns, size), np.uint8)
        blocks[:, scale : scale + 2] = (rng.integers(1, 40, (len(blocks), 1)) / -8).astype(np.float16).view(np.uint8)
        weights = np.empty(COLUMNS, np.float32)
        getattr(ggml, f"dequantize_row_{name.lower()}")(blocks.ctypes, weights.ctypes, ctypes.c_int64(COLUMNS))
        lines.append(json.dumps({"type": name, "row": blocks.tobytes().hex(), "weights": weights.tolist()}) + "\n")
    (ROOT / "tests" / "vectors" / "tensor_types.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main(sys.argv[1])
