"""How likely the model found a token, and its rivals."""

from llmchat.core.decode.reply.reply import Reply
from llmchat.core.decode.sampling.filters import softmax, top_k
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.values.events import Alternative, TokenOdds
from llmchat.core.weights.spec import Floats


def token_odds(token: int, row: Floats, rivals: int, reply: Reply, tokenizer: Tokenizer) -> TokenOdds:
    """Of the token that was last added to the reply, from the logits that it was picked from."""
    row = row[: tokenizer.size]
    chances, best = softmax(row), top_k(row, rivals).tolist() if rivals else []
    others = [Alternative(one, tokenizer.label(one), tokenizer.piece(one), float(chances[one])) for one in best]
    return TokenOdds(token, reply.spelled, float(chances[token]), others, reply.in_answer)
