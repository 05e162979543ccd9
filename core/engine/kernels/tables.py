"""The tables of integers through which kernels learn what a pass is about, and the limits that all kernels keep."""

MAX_HEAD_SIZE = 512
MAX_EXPERTS = 1024
MAX_VALUE_HEADS = 8  # for each key head of a delta net
EVERYTHING = 1 << 30  # a window that no context reaches

PAGE = 128  # positions in a page of the cache
TREE_PAGE = -1  # where a page table has the page of a tree's pending nodes, each in the slot of its number
MAX_TREE = 64  # pending nodes in a sequence

# A row for each token of the pass.
POSITION = 0
NODE = 1  # its number among the pending nodes of its sequence, or NO_NODE if it is no draft token
SETTLED = 2  # how many positions are in their own pages by the time that it attends
LAST_SEEN = 3  # in a two-way layer: its own position, or that of its picture's last token
PAGE_TABLES = 4  # where its sequence's two page tables start in the list of pages, in the order below
TOKEN = 6
NO_NODE = -1
FULL, SLIDING = 0, 1  # layers that see everything, and those with a window, have pages of their own
STATES, NOTES = 2, 3  # the other kinds of memory in a KV cache, for recurrent layers

# A list of pages: for each sequence and kind, the handle of the tree's page, and then those of pages 0, 1 and so on.

# A row of MAX_TREE words for each token that is a node: the nodes from its root down to itself.

# A row for each block of queries: neighbouring tokens of one sequence, which read its cache together.
FIRST_TOKEN, TOKEN_COUNT, BLOCK = 0, 1, 2

# A row for each move of a recurrent state by one token. The moves of a span follow each other.
SOURCE, TARGET = 0, 1  # handles of states, or IN_SCRATCH
ROW = 2  # the token's row in the pass, or FROM_NOTE: then its input is read from the note, and it has no output
NOTE = 3  # the handle of the note that keeps the token's input, or 0
MOVE = 4
IN_SCRATCH, FROM_NOTE = 0, -1
