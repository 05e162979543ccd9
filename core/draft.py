"""Guessing the next tokens, so that one pass can check several."""

from collections.abc import Sequence

from llmchat.core.weights.spec import Floats


class Drafter:
    def guess(self, tokens: Sequence[int]) -> list[int]:
        tail = list(tokens[-3:])
        for start in range(len(tokens) - 4, -1, -1):
            if tokens[start] == tail[0] and list(tokens[start : start + 3]) == tail:
                return list(tokens[start + 3 : start + 6])
        return []

    def learn(self, tokens: Sequence[int], logits: Floats, drafted: int, accepted: int, seconds: float) -> None:
        pass
