"""The one buffer of words that tells kernels what a pass is about. It extends the tables of all devices.

A handle is one more than the number of its page, state or note in each layer's buffer.
"""

from llmchat.core.engine.gpu.kernels.target import Pointer
from llmchat.core.engine.kernels import tables
from llmchat.core.engine.kernels.value import Index, Value

# The header. Each count comes twice: of the whole pass, and of the tokens that give logits.
TOKEN_COUNT, ITEM_COUNT, SPAN_COUNT = 0, 2, 4
ITEMS_START, RUNS_START, SERIAL = 5, 6, 7  # the last is another number in each pass
HEADER = 8

# Then a row for each token. Its page tables, like its path, are given by where they start in this buffer.
PATH = tables.TOKEN
FIRST_PART = PATH + 1  # attention.py explains parts
JOINED = PATH + 2  # how many pages its first part covers; each later page has a part of its own
ID = PATH + 3  # or -1, if it brings its own embedding
TOKEN = PATH + 4

# A row for each item of attention: some neighbouring tokens of one sequence, and the pages that they attend to.
ITEM = 4  # the first token, their count, the first page, and the page after the last

# The runs of recurrent moves are given by where their rows start in this buffer.


def token_row(table: Pointer, token: Index) -> Pointer:
    return table + HEADER + token * TOKEN


def page_number(table: Pointer, token: Pointer, kind: int, index: Index) -> Value:
    """Return the number of a page of the token's sequence."""
    return (table + (token + tables.PAGE_TABLES + kind).word() + index).word() - 1
