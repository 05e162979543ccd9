"""What the engine asks of a device, beside the `Steps` of a forward pass: memory for the KV cache, and passes."""

from typing import NamedTuple, Protocol

from llmchat.core.engine.batch import Batch
from llmchat.core.engine.deferred_logits import Logits
from llmchat.core.engine.pages import CacheMemory
from llmchat.core.values.events import Report
from llmchat.core.weights.spec import Floats, Network


class Output(NamedTuple):
    """The results for the tokens that were asked for, a row for each."""

    logits: Logits
    hidden: Floats  # the normed hidden state that the logits came from


class Runner(Protocol):
    """A network whose weights are on a device. The engine describes a pass in `batch`, and then has it run."""

    @property
    def memory(self) -> CacheMemory: ...

    @property
    def batch(self) -> Batch: ...

    def run(self) -> Output | None:
        """Run the forward pass. Returns None if a logit is infinite or not a number."""

    def settle(self) -> None:
        """Make the accepted path of a draft tree part of its sequence's KV cache and recurrent state."""


class Device(Protocol):
    """Engines that take turns, such as a model's and its draft model's, may share a device."""

    @property
    def name(self) -> str: ...

    @property
    def fingerprint(self) -> str:
        """Changes with anything that could change a bit of a result."""

    @property
    def prefill_chunk(self) -> int:
        """The tokens of a prompt for one pass. Only a picture that has to stay whole makes a pass longer."""

    def free_memory(self) -> int:
        """Return the bytes that it has left for more networks."""

    def load(self, net: Network, context: int, kv_bits: int, report: Report) -> Runner:
        """Put a network on the device, with a KV cache of 16 or 8 bits a number."""

    def close(self) -> None: ...
