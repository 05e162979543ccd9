"""Logprobs: how likely the model found a token, and the likeliest tokens in its place."""

from llmchat.core.decode.reply.reply import Reply
from llmchat.core.decode.sampling.filters import softmax, top_k
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.values.events import Alternative, TokenLogprobs
from llmchat.core.weights.spec import Floats


def token_logprobs(token: int, row: Floats, top_logprobs: int, reply: Reply, tokenizer: Tokenizer) -> TokenLogprobs:
    """Return the logprobs of the token that was last added to the reply, from the logits that it was sampled from."""
    row = row[: tokenizer.size]
    probabilities, best = softmax(row), top_k(row, top_logprobs).tolist() if top_logprobs else []
    others = [Alternative(id, tokenizer.label(id), tokenizer.piece(id), float(probabilities[id])) for id in best]
    return TokenLogprobs(token, reply.spelled, float(probabilities[token]), others, reply.in_answer)
