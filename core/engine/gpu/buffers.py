"""The buffers that a pass goes through. Each is made when a step first asks for it, and all layers share it."""

from llmchat.core.engine.batch import Batch
from llmchat.core.engine.cache_layout import CacheLayout
from llmchat.core.engine.gpu.driver import Driver
from llmchat.core.engine.gpu.kernels.calls import Buffer
from llmchat.core.engine.gpu.kernels.product import LOGITS_START
from llmchat.core.engine.gpu.kernels.rows import Strided
from llmchat.core.engine.gpu.pass_table import LEAST_PARTS, most_words
from llmchat.core.engine.rows import Rows, padded

PARTS_BYTES = 64 << 20  # for attention's parts; when they run out, a workgroup takes more pages
MOST_PARTS = 4096


class CardBuffers:
    def __init__(self, driver: Driver, batch: Batch, layout: CacheLayout) -> None:
        self._driver, self.tokens = driver, batch.size
        self._buffers: dict[tuple[str, int], Buffer] = {}
        self._part_bytes = 4 * max((layer.heads * (padded(layer.head_size) + 4) for layer in layout.owners), default=1)
        self.part_count = max(LEAST_PARTS * batch.size, min(MOST_PARTS, PARTS_BYTES // self._part_bytes))
        self.table = driver.allocate(4 * most_words(batch, self.part_count), constant=True)

    def __getitem__(self, rows: Rows) -> Strided:
        return Strided(self.words(rows.name, self.tokens * rows.stride), rows.stride, rows.start)

    def words(self, name: str, count: int) -> Buffer:
        """Return the buffer of this name and size."""
        if (name, count) not in self._buffers:
            self._buffers[name, count] = self._driver.allocate(4 * count)
        return self._buffers[name, count]

    def parts(self) -> Buffer:
        return self.words("parts of attention", self.part_count * self._part_bytes // 4)

    def logits(self, tokens: int, vocabulary: int) -> Strided:
        """Return room for so many rows. Those of a whole batch would be large, and are seldom needed."""
        return Strided(self.words("logits", LOGITS_START + tokens * vocabulary), vocabulary, LOGITS_START)
