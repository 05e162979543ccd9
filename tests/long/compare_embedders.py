"""Record transformers' results for the small encoders, or compare real ones with it. Needs torch and transformers.

python -m tests.long.compare_embedders                 writes tests/vectors/encoders.jsonl
python -m tests.long.compare_embedders FOLDER FILE     saves a real model's vectors or scores for TEXTS in FILE
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
import transformers

from tests.embedding.encoders import ENCODERS, QUESTION, TEXTS, dense_layers, write_encoder
from tests.support import ROOT


def results(folder, dense=()):
    """Return a vector or a score for each of TEXTS. Each runs alone and in float32."""
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    is_reranker = not (folder / "modules.json").exists()
    kind = transformers.AutoModelForSequenceClassification if is_reranker else transformers.AutoModel
    model, loading = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not [key for key in loading["missing_keys"] if not key.startswith("pooler")], loading
    if is_reranker:
        has_types = model.config.model_type == "bert"
        pairs = [tokenizer(QUESTION, text, return_tensors="pt", return_token_type_ids=has_types) for text in TEXTS]
        return [model(**pair).logits.item() for pair in pairs]
    pooling, vectors = json.loads((folder / "1_Pooling" / "config.json").read_text()), []
    longest = json.loads((folder / "sentence_bert_config.json").read_text())["max_seq_length"]
    for text in TEXTS:
        ids = tokenizer(text, return_tensors="pt", truncation=True, max_length=longest).input_ids
        states = model(ids).last_hidden_state[0]
        vector = states[0] if pooling.get("pooling_mode_cls_token") else states.mean(0)
        vector = states[-1] if pooling.get("pooling_mode_lasttoken") else vector
        for weight in dense:
            vector = torch.from_numpy(weight) @ vector
        vectors.append((vector / vector.norm()).double().numpy().round(5).tolist())
    return vectors


def record(scratch):
    with open(ROOT / "tests" / "vectors" / "encoders.jsonl", "w") as file:
        for name in ENCODERS:
            found = results(write_encoder(scratch / name, name), dense_layers(name))
            print(json.dumps({"name": name, "transformers": transformers.__version__, "results": found}), file=file)


if __name__ == "__main__":
    with torch.no_grad(), tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1:]:
            Path(sys.argv[2]).write_text(json.dumps(results(Path(sys.argv[1]))))
        else:
            record(Path(scratch))
