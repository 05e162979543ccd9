"""One reply, from logits to events. Chat, raw text, grammars and drafting all go through it."""

import threading
import time
from collections.abc import Sequence

from llmchat.core.decode.jobs import Job
from llmchat.core.decode.logprobs import token_logprobs
from llmchat.core.decode.reply.reply import Reply
from llmchat.core.decode.sampling.sampler import Sampler
from llmchat.core.decode.speculative.proposer import Proposer
from llmchat.core.decode.speculative.tree import DraftTree
from llmchat.core.engine.deferred_logits import Logits
from llmchat.core.engine.sequences import TokenSequence
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.values.events import Finished, Progress, StopReason
from llmchat.core.values.request import Request
from llmchat.core.weights.spec import Floats


class Generation(Job):
    """A job that prefills a prompt and then decodes a reply."""

    def __init__(
        self,
        request: Request,
        prompt: Sequence[int],
        reply: Reply,
        sampler: Sampler,
        tokenizer: Tokenizer,
        *,
        context: int,
        cancel: threading.Event,
    ) -> None:
        super().__init__([*prompt, *reply.start_ids], cancel)
        self.reply, self.sampler = reply, sampler
        self.speculates = not request.options.no_speculate
        self.proposer: Proposer | None = None  # from its first draft on
        self.sampling_seconds = 0.0  # of CPU time, for the tokens of its last pass
        self._request, self._tokenizer = request, tokenizer
        self._prompt_length, self._given = len(prompt), len(self.tokens)
        self._limit = min(context, self._given + (request.options.max_tokens or context))
        self._prefilled = 0  # of the given tokens; the others were cached
        self._began = self._first_token_at = self._last_token_at = 0.0
        if sampler.learns:
            self.next_row = len(prompt) - 1
        else:
            self.next_row = self._given - 1
            for token in reply.start_ids:
                sampler.accept(token)
                self.events += reply.add(token)
            self.done = self._stop_reason() is not None

    @property
    def made(self) -> int:
        """The number of tokens that have been sampled."""
        return len(self.tokens) - self._given

    @property
    def room(self) -> int:
        """The number of tokens that may still be sampled."""
        return self._limit - len(self.tokens)

    def decodes(self, sequence: TokenSequence) -> bool:
        """Return whether its prefill is over: the sequence holds all but the token that was sampled last."""
        return self.made > 0 and len(sequence.tokens) == self.next_row

    def begin(self) -> None:
        self._began = time.perf_counter()

    def read(self, start: int, stop: int, rows: Floats) -> None:
        if not self.made:
            self._prefilled += stop - start
            if stop < len(self.tokens):
                super().read(start, stop, rows)
        for row in rows:
            if self.next_row + 1 < self._given:  # the reply's start, which the sampler has to see again
                self.next_row += 1
                self.events += self.reply.add(self.sampler.pick(row, self.tokens[self.next_row]))
                self.done = self.next_row + 1 == self._given and self._stop_reason() is not None
            elif not self.done:
                self.verify(DraftTree.bare(self.tokens[-1]), row[None])

    def verify(self, draft: DraftTree, rows: Logits) -> list[int]:
        """Sample tokens for as long as the draft has them, and return the nodes that were accepted.

        A draft token's logits are used only if the sampler picked that very token from its parent's, so no draft
        changes a reply.
        """
        path, began = [0], time.thread_time()
        while True:
            self._pick(row := rows[path[-1]])
            node = draft.child(path[-1], self.tokens[-1])
            if node is None or self.done:
                break
            path.append(node)
        self.sampling_seconds = time.thread_time() - began
        if self.proposer:
            self.proposer.note_logits(row)
        return path

    def cut_short(self) -> None:
        """End the reply as a full context would, since there is no memory for a longer KV cache."""
        self._limit, self.done = len(self.tokens), True

    def end(self) -> None:
        reply, made = self.reply, self.made
        for token in self.tokens[self.next_row + 1 : self._given]:  # what a cancel left unread of the reply's start
            self.events += reply.add(token)
        reason = self._stop_reason() or "cancelled"
        self.events += reply.finish()
        finished = Finished(
            message=reply.message,
            prompt_ids=self.tokens[: self._prompt_length],
            ids=self.tokens[self._prompt_length :],
            stop_reason=reason,
            seed=self.sampler.seed,
            prompt_tokens=self._prompt_length,
            reply_tokens=len(self.tokens) - self._prompt_length,
            prompt_tps=self._prefilled / (self._first_token_at - self._began) if made else 0.0,
            # The first token came with the prompt.
            generate_tps=(made - 1) / (self._last_token_at - self._first_token_at) if made > 1 else 0.0,
            incomplete=reply.incomplete,
            cached_tokens=min(max(self._given - self._prefilled, 0), self._prompt_length) if made else 0,
            reasoning_tokens=reply.reasoning_tokens,
            stop_text=reply.stop_text,
        )
        self.events.append(finished)

    def _pick(self, row: Floats) -> None:
        token = self.sampler.pick(row)
        events = self.reply.add(token)
        if self._request.top_logprobs is not None:
            self.events.append(token_logprobs(token, row, self._request.top_logprobs, self.reply, self._tokenizer))
        self.events += events
        if call := self.reply.open_call:
            self.events.append(Progress("call", len(call), 0))
        self.next_row = len(self.tokens)
        self.tokens.append(token)
        self.done = self._stop_reason() is not None
        self._last_token_at = time.perf_counter()
        if self.made == 1:
            self._first_token_at = self._last_token_at

    def _stop_reason(self) -> StopReason | None:
        if self.reply.stop_reason or self.room > 0:
            return self.reply.stop_reason
        return "length" if self.made == self._request.options.max_tokens else "context"
