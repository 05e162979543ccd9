"""The families of encoders: which models have them, and what their files leave unsaid.

To add one, give it an entry here, a function in assemble.py, and markers in backends/local/image_processor.py. Then add
a small model to tests/pictures/families.py, and record it with tests/long/record_pictures.py.
"""

from dataclasses import dataclass
from typing import Any

SMOLVLM, GEMMA3, GEMMA4, GEMMA4_UNIFIED, QWEN = "idefics3", "gemma3", "gemma4v", "gemma4uv", "qwen3vl_merger"


@dataclass(frozen=True)
class Family:
    model_types: tuple[str, ...]  # in config.json
    architectures: tuple[str, ...]  # of the text model's GGUF file
    defaults: dict[str, Any]  # where a file is silent: transformers' own, or else those of the published models


_SIGLIP = {"num_hidden_layers": 12, "image_size": 224, "layer_norm_eps": 1e-6}
_GEMMA4 = {"patch_size": 16, "scale_factor": 3, "layer_norm_eps": 1e-6, "max_soft_tokens": 280}

# Keyed by the type of projector that an mmproj file names.
FAMILIES = {
    SMOLVLM: Family(
        ("idefics3", "smolvlm"),
        ("llama",),
        _SIGLIP | {"hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32, "scale_factor": 2},
    ),
    GEMMA3: Family(
        ("gemma3",),
        ("gemma3",),
        _SIGLIP | {"hidden_size": 768, "num_attention_heads": 12, "patch_size": 16, "mm_tokens_per_image": 256},
    ),
    GEMMA4: Family(
        ("gemma4",),
        ("gemma4",),
        _GEMMA4 | {"hidden_size": 768, "num_hidden_layers": 16, "num_attention_heads": 12, "rope_theta": 100.0},
    ),
    GEMMA4_UNIFIED: Family(("gemma4_unified",), ("gemma4",), _GEMMA4 | {"hidden_size": 3840}),
    QWEN: Family(
        ("qwen3_5", "qwen3_5_moe", "qwen3_vl", "qwen3_vl_moe"),
        ("qwen35", "qwen35moe", "qwen3vl", "qwen3vlmoe"),
        {
            "hidden_size": 1152,
            "num_hidden_layers": 27,
            "num_attention_heads": 16,
            "patch_size": 16,
            "scale_factor": 2,
            "rope_theta": 10_000.0,
            "shortest_edge": 2**16,  # despite their names, these two count a picture's pixels
            "longest_edge": 2**24,
        },
    ),
}


def family_of_folder(model_type: object) -> str | None:
    return next((name for name, family in FAMILIES.items() if model_type in family.model_types), None)


def families_of_gguf(architecture: object) -> list[str]:
    return [name for name, family in FAMILIES.items() if architecture in family.architectures]
