"""Which layers of a network keep something of earlier tokens, and in which kind of memory."""

from typing import cast

from llmchat.core.engine.kernels.tables import FULL, SLIDING
from llmchat.core.weights.spec import Attention, Network, Recurrent


class CacheLayout:
    def __init__(self, net: Network) -> None:
        mixers = [layer.mixer for layer in net.layers]
        # For each attention layer, the one whose keys and values it reads: mostly itself.
        self.owners = {
            mixer: mixer if mixer.cache_layer is None else cast(Attention, mixers[mixer.cache_layer])
            for mixer in mixers
            if isinstance(mixer, Attention)
        }
        # For each layer with keys and values of its own, the kind of page that they are in.
        self.writers = {owner: SLIDING if 0 < owner.window < net.context else FULL for owner in self.owners.values()}
        self.recurrent: list[Recurrent] = [mixer for mixer in mixers if not isinstance(mixer, Attention)]
        self.window = max((layer.window for layer, kind in self.writers.items() if kind == SLIDING), default=0)
        self.last_writer = [mixer for mixer in mixers if mixer in self.writers or mixer in self.recurrent][-1]
