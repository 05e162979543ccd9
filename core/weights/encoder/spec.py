"""A text encoder as the engine sees it. Every family is read into these values."""

from dataclasses import dataclass
from typing import Literal

from llmchat.core.weights.spec import Activation, Attention, FeedForward, Floats, Matrix, Norm

Pooling = Literal["first", "mean", "last"]  # which tokens' final states make a text's vector


@dataclass(frozen=True, eq=False)
class EncoderLayer:
    """A decoder norms the input of each part. BERT instead norms the stream after each part has been added to it."""

    attention: Attention  # in a two-way layer, the window reaches as far ahead as back
    ffn: FeedForward
    attention_norm: Norm | None = None
    ffn_norm: Norm | None = None
    post_attention_norm: Norm | None = None  # before the residual add
    post_ffn_norm: Norm | None = None
    attention_sum_norm: Norm | None = None  # after the residual add
    ffn_sum_norm: Norm | None = None


@dataclass(frozen=True, eq=False)
class Dense:
    """A layer after the pooling. It runs once for each text, so it stays in floats."""

    weight: Floats  # (outputs, inputs)
    bias: Floats | None = None
    tanh: bool = False


@dataclass(frozen=True, eq=False)
class TextEncoder:
    embedding: Matrix
    layers: tuple[EncoderLayer, ...]
    activation: Activation
    max_tokens: int
    pooling: Pooling = "first"
    embedding_scale: float = 1.0
    positions: Floats | None = None  # a row for each position, which is added to the token's embedding
    token_types: Floats | None = None  # likewise, a row for the first text of a pair and one for the second
    embedding_norm: Norm | None = None
    output_norm: Norm | None = None
    head: tuple[Dense, ...] = ()
    is_reranker: bool = False  # it reads a question and a text together, and its head gives one score
    lower_case: bool = False  # texts are put in lower case before the tokenizer gets them
    query_prefix: str = ""
    document_prefix: str = ""

    @property
    def dimensions(self) -> int:
        return len(self.head[-1].weight) if self.head else self.embedding.columns
