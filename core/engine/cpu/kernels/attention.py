"""Attention over a paged KV cache, in integers. kv_format.py has the pages, and attention_tile.py the arithmetic.

The softmax is updated page by page. Pages begin at fixed positions, and a masked key adds an exact zero, so the batch
cannot change a result.

A tree's pending nodes have a page of their own. A node's scores for its ancestors go to their true positions for
the softmax, and their values are added last and in order, just as if the path were in the cache.
"""

from functools import cache, partial

from llmchat.core.engine.cpu.kernels import attention_tile
from llmchat.core.engine.cpu.kernels.attention_tile import ROW, SCORES, SLOTS, TILE, TILE_LANES, UNSCALE, WORK
from llmchat.core.engine.cpu.kernels.jit import Bytes, Floats, Ints, Kernel, as_floats, intrinsic
from llmchat.core.engine.cpu.kernels.kv_format import KEYS, KvFormat
from llmchat.core.engine.cpu.kernels.kv_store import page_of
from llmchat.core.engine.cpu.kernels.ops import LANES
from llmchat.core.engine.kernels.formulas import MASKED
from llmchat.core.engine.kernels.tables import (
    BLOCK,
    FIRST_TOKEN,
    MAX_TREE,
    NODE,
    PAGE,
    POSITION,
    SETTLED,
    TOKEN,
    TOKEN_COUNT,
    TREE_PAGE,
)

QUERIES = 48  # the most rows in a unit of work; a row is one query head of one token
NEAR = 6144  # bytes by which a lone tile prefetches ahead, so that they are still in the L1 cache when used
PEAKS = WORK + QUERIES * ROW  # where the scratch memory has each row's highest score so far, a vector for each tile
SCRATCH = PEAKS + 4 * TILE_LANES * QUERIES // TILE

prefetch_scales = intrinsic()(attention_tile.prefetch_scales)
unscale = intrinsic()(attention_tile.unscale)
find_peaks = intrinsic()(attention_tile.find_peaks)


@cache
def attend_kernel(format: KvFormat) -> Kernel:
    start_row = intrinsic()(partial(attention_tile.start_row, format))
    score = intrinsic()(partial(attention_tile.score, format))
    weigh = intrinsic()(partial(attention_tile.weigh, format))
    clear_tree_weights = intrinsic()(partial(attention_tile.clear_tree_weights, format))
    move_weight = intrinsic()(partial(attention_tile.move_weight, format))
    mix = intrinsic()(partial(attention_tile.mix, format))
    finish_row = intrinsic()(partial(attention_tile.finish_row, format))

    def attend(
        unit: int, scratch: Bytes, q: Floats, out: Floats, heads: int, group: int, together: int, size: int, room: int,
        scale: float, sinks: Floats, window: int, horizon: int, blocks: Ints, block_count: int, paths: Ints,
        batch: Ints, pages: Ints, kind: int, base: int, head_bytes: int,
    ) -> None:  # fmt: skip
        """Attend with one block of tokens, for `together` of the `group` heads that share a key/value head.

        `horizon` is the column of `batch` that has the last position which a token sees.
        """
        block, first_head = blocks + unit % block_count * BLOCK, unit // block_count * together
        first, rows = block[FIRST_TOKEN], block[TOKEN_COUNT] * together
        start, first_token = base + first_head // group * head_bytes, batch + first * TOKEN
        scores, unscales, peaks = as_floats(scratch + SCORES), as_floats(scratch + UNSCALE), as_floats(scratch + PEAKS)

        # Round the queries. Find the positions and nodes that any of them sees, and the positions that all see.
        lowest, end, nodes = first_token[POSITION], 0, 0
        common_start, common_end = 0, first_token[SETTLED]
        for row in range(rows):
            index, head = first + row // together, first_head + row % together
            query, peak = q + (index * heads + head) * size, peaks + (row // TILE * TILE_LANES + row % TILE)
            start_row(query, size, room, scale, sinks[head], scratch + (WORK + row * ROW), peak)
            token = batch + index * TOKEN
            lowest, end, nodes = min(lowest, token[POSITION]), max(end, token[horizon] + 1), max(nodes, token[NODE] + 1)
            common_start, common_end = (
                max(common_start, token[POSITION] + 1 - window),
                min(common_end, token[horizon] + 1),
            )

        settled, tree = min(end, first_token[SETTLED]), page_of(pages, first_token, kind, TREE_PAGE) + start
        tiles = (rows + TILE - 1) // TILE
        # Several tiles each prefetch their share of the next page.
        pace, share = 256 // tiles, (head_bytes - KEYS) // tiles
        lead = NEAR if tiles == 1 else head_bytes - KEYS
        for origin in range(max(0, lowest + 1 - window) // PAGE * PAGE, end, PAGE):
            page, reach = page_of(pages, first_token, kind, origin // PAGE) + start, min(PAGE, end - origin)
            next_page = (
                page_of(pages, first_token, kind, origin // PAGE + 1) + start if origin + PAGE < settled else page
            )
            in_page, in_tree = min(PAGE, settled - origin), nodes if settled < origin + reach else 0
            slots = (reach + LANES - 1) // LANES * LANES
            all_seen = common_start <= origin and origin + PAGE <= common_end
            prefetch_scales(next_page)
            for slot in range(max(0, in_page), slots):  # another kernel may have left a NaN, which no weight of 0 hides
                unscales[slot] = 0
            for part in range(2):  # as a loop over the page and the tree, the vector code is compiled once
                source, count = (page, in_page) if part == 0 else (tree, in_tree)
                if count > 0:
                    unscale(source, count, unscales + part * PAGE)

            for number in range(tiles):
                tile, height = scratch + (WORK + number * TILE * ROW), min(TILE, rows - number * TILE)
                ahead = lead + number * share
                for part in range(2):
                    source, count = (page, in_page) if part == 0 else (tree, in_tree)
                    if count > 0:
                        score(
                            tile, height, source, count, size, room, scores + part * PAGE, page, next_page, ahead, pace
                        )

                # Bring the ancestors' scores to their true slots, and mask what a row does not see.
                for row in range(0 if all_seen else height):
                    index, by_slot = first + (number * TILE + row) // together, scores + row * SLOTS
                    seen, path = batch[index * TOKEN + horizon] + 1 - origin, paths + index * MAX_TREE
                    for slot in range(max(0, in_page), min(PAGE, seen)):
                        by_slot[slot] = by_slot[PAGE + path[origin + slot - settled]]
                    for slot in range(min(slots, batch[index * TOKEN + POSITION] + 1 - origin - window)):
                        by_slot[slot] = MASKED
                    for slot in range(max(0, seen), slots):
                        by_slot[slot] = MASKED

                # Turn the scores into weights. The ancestors' weights go back to their nodes.
                find_peaks(scratch, height, slots, peaks + number * TILE_LANES)
                for row in range(height):
                    ancestors, path = range(0), paths
                    if in_tree:
                        index = first + (number * TILE + row) // together
                        ancestors = range(max(0, in_page), min(PAGE, batch[index * TOKEN + horizon] + 1 - origin))
                        path = paths + (index * MAX_TREE + origin - settled)
                        clear_tree_weights(scratch, row)
                    for slot in ancestors:
                        unscales[slot] = unscales[PAGE + path[slot]]
                    weigh(scratch, row, slots, tile + row * ROW)
                    for slot in ancestors:
                        move_weight(scratch, row, slot, path[slot])

                mix(scratch, tile, height, room, page, in_page, tree, in_tree, next_page, ahead + share // 2, pace)

        for row in range(rows):
            index, head = first + row // together, first_head + row % together
            finish_row(scratch + (WORK + row * ROW), size, room, out + (index * heads + head) * size)

    return Kernel(attend, f"-{format.bits}")
