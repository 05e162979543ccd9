"""The tables of 64-bit words through which the kernels learn what a pass is about. engine/batch.py fills them."""

PAGE = 128  # positions in a page of the cache
TREE_PAGE = -1  # where a page table has the page of a tree's pending nodes, each in the slot of its number
MAX_TREE = 64  # pending nodes in a sequence

# A row for each token of the pass.
POSITION = 0
NODE = 1  # its number among the pending nodes of its sequence, or NO_NODE if it is no guess
SETTLED = 2  # how many positions are in their own pages by the time that it attends
LAST_SEEN = 3  # in a two-way layer: its own position, or that of its picture's last token
PAGE_TABLES = 4  # the addresses of its sequence's two lists of pages' addresses, in the order below
TOKEN = 6
NO_NODE = -1
FULL, SLIDING = 0, 1  # layers that see everything, and those with a window, have pages of their own

# Beside these, a row of MAX_TREE words for each token that is a node: the nodes from its root down to itself.

# A row for each block of queries: neighbouring tokens of one sequence, which read its cache together.
FIRST_TOKEN, TOKEN_COUNT, BLOCK = 0, 1, 2

# A row for each move of a recurrent state by one token. The moves of a span follow each other.
SOURCE, TARGET = 0, 1  # addresses of states, or IN_SCRATCH
ROW = 2  # the token's row in the pass, or FROM_NOTE: then its input is read from the note, and it has no output
NOTE = 3  # the address at which the token's input is kept, or 0
MOVE = 4
IN_SCRATCH, FROM_NOTE = 0, -1
