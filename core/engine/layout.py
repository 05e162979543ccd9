"""Where each layer keeps its past, within the pages and states of a sequence."""

from typing import NamedTuple, cast

import numpy as np

from llmchat.core.engine.kernels.attention import padded
from llmchat.core.engine.kernels.ops import LANES
from llmchat.core.engine.kernels.tables import FULL, PAGE, SLIDING
from llmchat.core.engine.pages import Sizes
from llmchat.core.engine.recurrent import Recurrent, note_bytes, state_bytes
from llmchat.core.weights.spec import Attention, Bytes, Network


class PagePlace(NamedTuple):
    kind: int  # FULL or SLIDING
    start: int  # in halves


def halves_in_page(attention: Attention) -> int:
    """kernels/attention.py has their order."""
    return attention.kv_heads * 2 * PAGE * padded(attention.head_size)


class Layout:
    def __init__(self, net: Network) -> None:
        self.pages: dict[Attention, PagePlace] = {}
        self.writers: list[Attention] = []  # the layers with keys and values of their own
        self.states: dict[Recurrent, tuple[int, int]] = {}  # where each starts in a state and in a note, in bytes
        self.last_writer = net.layers[0].mixer  # the layers after this one keep nothing
        ends, window, state, note = {FULL: 0, SLIDING: 0}, 0, 0, 0
        for layer in net.layers:
            mixer = layer.mixer
            if not isinstance(mixer, Attention):
                self.states[mixer], self.last_writer = (state, note), mixer
                state, note = state + state_bytes(mixer), note + note_bytes(mixer)
                continue
            if mixer.cache_layer is not None:
                self.pages[mixer] = self.pages[cast(Attention, net.layers[mixer.cache_layer].mixer)]
                continue
            kind = SLIDING if 0 < mixer.window < net.context else FULL
            self.pages[mixer] = PagePlace(kind, ends[kind])
            ends[kind] += halves_in_page(mixer)
            window = max(window, mixer.window) if kind == SLIDING else window
            self.writers.append(mixer)
            self.last_writer = mixer
        self.sizes = Sizes(2 * ends[FULL], 2 * ends[SLIDING], window, state, note)

    def cleared(self, page: Bytes, kind: int, used: int) -> Bytes:
        """A copy of a page with zeros past its first slots, where something of another conversation may be left."""
        copy = page.copy()
        stale = np.arange(PAGE).reshape(-1, 1, LANES) >= used
        for attention in self.writers:
            if self.pages[attention].kind == kind:
                halves = copy.view(np.uint16)[self.pages[attention].start :][: halves_in_page(attention)]
                keys, values = halves.reshape(attention.kv_heads, 2, -1).swapaxes(0, 1)
                np.copyto(keys.reshape(len(keys), PAGE // LANES, -1, LANES), 0, where=stale)
                values.reshape(len(values), -1, PAGE, LANES)[:, :, used:] = 0
        return copy
