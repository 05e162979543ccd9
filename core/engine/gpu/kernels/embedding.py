"""Looking tokens up in a table that is on the card. The host would take as long for it as a small model's layers do."""

from llmchat.core.engine.gpu.kernels.rows import Four, Row, Strided
from llmchat.core.engine.gpu.kernels.tables import ID, token_row
from llmchat.core.engine.gpu.kernels.target import Pointer
from llmchat.core.engine.gpu.kernels.tiles import STRIP, RowsBlock, group_factors, signed_quants
from llmchat.core.engine.kernels.formats import FORMATS, Format
from llmchat.core.engine.kernels.value import F32, Value, choose
from llmchat.core.weights.tensor_types import TensorType


def look_up(row: Row, x: Strided, table: Pointer, kind: TensorType, weights: Pointer) -> None:
    """A step of a row: set x to the token's embedding. A token without an id has brought its own, which stays."""
    format, token = FORMATS[kind], (token_row(table, row.token) + ID).word()
    strip, strip_row = divmod(token.at_least(0), STRIP)
    results = []
    for column, own in zip(row.columns, row[x], strict=True):
        number = strip * (row.width // format.columns) + column // format.columns
        block = RowsBlock(weights + number * (format.size * STRIP // 4), format, strip_row, rows=1)
        found = _four_weights(format, block, column % format.columns)
        results.append([new.where(token.compare(">=", 0), old) for new, old in zip(found, own, strict=True)])
    row[x] = results


def _four_weights(format: Format, block: RowsBlock, column: Value) -> Four:
    if format.codebook:  # its words are transposed, so each has one of the four columns
        words = map(format.codebook(block, column // 16 * 16), range(4))
        places = [(signed_quants(format, word), column % 16 // 4) for word in words]
    else:
        assert format.quants
        if format.bits == 32:
            return [format.quants(block, column + i) for i in range(4)]
        places = [(signed_quants(format, format.quants(block, column)), column.like(i)) for i in range(4)]
    scales, offsets = zip(*(group_factors(format, block, group) for group in range(format.groups)), strict=True)
    weights = [
        (word >> index * 8 << 24).shift_signed(24).to(F32) * choose(list(scales), column // format.group)
        for word, index in places
    ]
    return [weight + choose(list(offsets), column // format.group) for weight in weights] if format.offset else weights
