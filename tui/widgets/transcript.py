"""The conversation. Only the messages in view are laid out, so its length costs nothing."""

from collections.abc import Callable
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

from rich.segment import Segment
from textual import events

from llmchat.core.history.conversation import Node
from llmchat.tui.render.message import Look, MessageLines
from llmchat.tui.render.pointer import Click, Point, click_at, marked
from llmchat.tui.render.wrap import Line, filled, width_of
from llmchat.tui.session.streaming_reply import Activity
from llmchat.tui.widgets.lines import Lines

WIDEST = 104  # longer lines are hard to read
NARROWEST = 16
GUTTER = 2
SIDE_BY_SIDE = 110  # from this width on, two compared replies share the screen
KEPT_MESSAGES = 128  # that stay laid out
WHEEL_LINES = 3
SCROLL_MARK_ROWS = 2
_BETWEEN = " │ "
_SPACE = Segment(" ")

Position = tuple[int, int]  # a message, and a line of it


class Transcript(Lines, can_focus=True):
    FOCUS_ON_CLICK = False  # a click that only raises the window must not turn typing into commands

    def __init__(
        self,
        welcome: Callable[[], list[Line]],
        moved: Callable[[], object],
        clicked: Callable[[int, Click], object],
        copy: Callable[[str], object],
    ) -> None:
        """`clicked` gets a message and what was clicked in it; `copy`, the text that was dragged over."""
        super().__init__()
        self.nodes: list[Node] = []  # the system prompt, if there is one, and the branch
        self.selected: int | None = None
        self.raw = False
        self.unfolded: set[int] = set()
        self.places: list[Position] = []  # of each row in view
        self._welcome, self._moved, self._clicked, self._copy = welcome, moved, clicked, copy
        self._drag: tuple[Point, Point] | None = None
        self._still: list[Line] = []  # the rows without the scroll mark; they do not move under a drag
        self._dropped = range(0)
        self._activity: Activity | None = None  # of the model, while the last message grows
        self._compared: list[Node] = []
        self._top: Position | None = None  # None follows the end
        self._drawn = lru_cache(maxsize=KEPT_MESSAGES)(lambda node_id, look: MessageLines(look))

    def allow_focus(self) -> bool:
        return bool(self.nodes)

    @property
    def following(self) -> bool:
        return self._top is None

    @property
    def at_end(self) -> bool:
        return self.following and self.selected in (None, len(self.nodes) - 1)

    def update(self, nodes: list[Node], dropped: range, activity: Activity | None, compared: list[Node]) -> None:
        self.nodes, self._dropped, self._activity, self._compared = nodes, dropped, activity, compared
        self.places = [place for place in self.places if place[0] < len(nodes)]
        if self._top is not None and self._top[0] >= len(nodes):
            self._top = None
        if self.selected is not None:
            self.selected = min(self.selected, len(nodes) - 1) if nodes else None
        self.draw()

    def follow(self) -> None:
        self._move(None)

    def go_to(self, index: int) -> None:
        self._move((index, 0) if self.nodes else None)

    def scroll_lines(self, count: int) -> None:
        if self.places:
            self._move(self._walk(self.places[0], count))

    def select(self, index: int | None) -> None:
        """Bring it into view: all of it, or else its beginning."""
        self.selected = index = None if index is None or not self.nodes else max(0, min(index, len(self.nodes) - 1))
        if index is None or not self.places:
            return self.draw()
        last = (index, self._height(index) - 1)
        self._move(min((index, 0), max(self.places[0], self._walk(last, 1 - self.size.height))))

    def fold(self, index: int) -> None:
        self.unfolded ^= {self.nodes[index].id}
        self._move(min(self.places[0], (index, 0)) if self.places else None)

    def _move(self, top: Position | None) -> None:
        self._top = top
        self.draw()
        if self.selected is not None and self.places:
            self.selected = max(self.places[0][0], min(self.selected, self.places[-1][0]))
            self.draw()
        self._moved()

    def on_resize(self) -> None:
        self.draw()
        self._moved()

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.button == 1:
            self._drag = ((event.y, event.x), (event.y, event.x))
            self.capture_mouse()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._drag:
            self._drag = (self._drag[0], (event.y, event.x))
            self.show(self._dragged(*self._drag)[0])

    def on_mouse_up(self, event: events.MouseUp) -> None:
        if self._drag:
            start, end = self._drag[0], (event.y, event.x)
            self._drag = None
            self.release_mouse()
            if start != end:
                if text := self._dragged(start, end)[1]:
                    self._copy(text)
            elif 0 <= event.y < len(self.places) and (click := click_at(self._still[event.y], event.x)):
                self._clicked(self.places[event.y][0], click)
            self.draw()

    def _dragged(self, start: Point, end: Point) -> tuple[list[Line], str]:
        """Return the marked rows and their text. Of two replies side by side, it takes the one where the drag began."""
        (y, x), column = start, range(self._margin(None) + GUTTER, self.size.width)
        if 0 <= y < len(self.places) and self._pair(index := self.places[y][0]):
            left = self._margin(index) + GUTTER
            if x > left + self._half:
                left += self._half + len(_BETWEEN)
            column = range(left, left + self._half)
        return marked(self._still, min(start, end), max(start, end), column, self.palette.marked)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.scroll_lines(-WHEEL_LINES)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.scroll_lines(WHEEL_LINES)

    def draw(self) -> None:
        height = self.size.height
        if not height or self._drag:
            return
        self.places = self._in_view(height) if self.nodes else []
        rows: list[Line] = []
        for index, places in groupby(self.places, itemgetter(0)):
            rows += self._shown(index, [line for _, line in places])
        if all(node.role == "system" for node in self.nodes[:2]):  # nothing was said yet
            rows += self._centred(self._welcome(), height - len(rows))
        rows += [[]] * (height - len(rows))
        self._still = list(rows)
        if not self.following:
            self._add_scroll_mark(rows)
        self.show(rows)

    def _centred(self, lines: list[Line], height: int) -> list[Line]:
        """Return the lines centred, or none if they would touch what stands below."""
        if len(lines) >= height:
            return []
        left = Segment(" " * max((self.size.width - max(map(width_of, lines))) // 2, 0))
        above: list[Line] = [[]] * ((height - len(lines)) // 2)
        return above + [[left, *line] for line in lines]

    def _add_scroll_mark(self, rows: list[Line]) -> None:
        """Add a mark whose height is by messages, since the lines of those out of view are not known."""
        index, line = self.places[0]
        top = int((index + line / self._height(index)) / len(self.nodes) * (len(rows) - 1))
        for y in range(top, min(top + SCROLL_MARK_ROWS, len(rows))):
            rows[y] = [*filled(rows[y], self.size.width - 1, self.palette.page), Segment("▐", self.palette.muted)]

    def _in_view(self, height: int) -> list[Position]:
        """Return the position of each row. A view that reaches the end follows it from then on."""
        if self._top is not None:
            places = self._from(self._walk(self._top, 0), height + 1)
            if len(places) > height:
                return places[:height]
        self._top, last = None, len(self.nodes) - 1
        return self._from(self._walk((last, self._height(last) - 1), 1 - height), height)

    def _from(self, top: Position, count: int) -> list[Position]:
        places: list[Position] = []
        index, first = top
        while index < len(self.nodes) and len(places) < count:
            places += [(index, line) for line in range(first, self._height(index))[: count - len(places)]]
            index, first = index + 1, 0
        return places

    def _walk(self, start: Position, count: int) -> Position:
        """Return the position that is `count` lines further down, or the first or last of all."""
        index, line = start[0], min(start[1], self._height(start[0]) - 1) + count
        while line < 0 and index > 0:
            index -= 1
            line += self._height(index)
        while line >= self._height(index) and index < len(self.nodes) - 1:
            line -= self._height(index)
            index += 1
        return index, max(0, min(line, self._height(index) - 1))

    @property
    def _width(self) -> int:
        """The width of a message."""
        return max(min(self.size.width, WIDEST) - 2 * GUTTER, NARROWEST)

    @property
    def _half(self) -> int:
        """The width of each of two messages side by side."""
        return min((self.size.width - 2 * GUTTER - len(_BETWEEN)) // 2, WIDEST)

    def _margin(self, index: int | None) -> int:
        is_pair = index is not None and self._pair(index)
        taken = 2 * (self._half + GUTTER) + len(_BETWEEN) if is_pair else WIDEST
        return max(self.size.width - taken, 0) // 2

    def _pair(self, index: int) -> list[Node]:
        """Return the two compared replies that stand at this index, if they do."""
        node = self.nodes[index]
        if self.size.width < SIDE_BY_SIDE or all(each.id != node.id for each in self._compared):
            return []
        return [node if each.id == node.id else each._replace(siblings=()) for each in self._compared]

    def _message(self, index: int, node: Node, width: int) -> list[Line]:
        look = Look(
            width,
            self.palette,
            raw=self.raw,
            unfolded=self.nodes[index].id in self.unfolded,
            activity=self._activity if node is self.nodes[-1] else None,
            calls_running=self._activity is not None and index == len(self.nodes) - 2 and self._joins_next(index),
            after_tool=index > 0 and self.nodes[index - 1].role == "tool",
        )
        return self._drawn(node.id, look).lines(node)

    def _columns(self, index: int) -> list[list[Line]]:
        """Return the lines of a message, or of two side by side."""
        if pair := self._pair(index):
            return [self._message(index, node, self._half) for node in pair]
        return [self._message(index, self.nodes[index], self._width)]

    def _below(self, index: int, is_empty: bool) -> list[Line]:
        """Return the gap after a message, with the line that marks where the prompt begins."""
        lines: list[Line] = [] if self._joins_next(index) and not is_empty else [[]]
        if self._dropped and index == self._dropped[-1]:
            text = f" ↑ {len(self._dropped):,} earlier messages no longer fit in the prompt "
            lines += [[Segment(text.center(self._width, "┄")[: self._width], self.palette.accent)], []]
        return lines

    def _height(self, index: int) -> int:
        height = max(map(len, self._columns(index)))
        return height + len(self._below(index, is_empty=not height))

    def _shown(self, index: int, numbers: list[int]) -> list[Line]:
        """Return some rows of a message. Only these are put together, so a frame of a long reply costs no more."""
        columns, margin = self._columns(index), Segment(" " * self._margin(index))
        height = max(map(len, columns))
        below, rows = self._below(index, is_empty=not height), []
        for number in numbers:
            if number < height:
                line = self._beside([lines[number] if number < len(lines) else [] for lines in columns])
                rows.append([margin, *self._with_gutter(line, index)])
            elif index in self._dropped and number == height:  # the mark runs on through the gap
                rows.append([margin, Segment("┆", self.palette.muted)])
            else:
                rows.append([margin, Segment(" " * GUTTER), *below[number - height]])
        return rows

    def _beside(self, parts: list[Line]) -> Line:
        if len(parts) == 1:
            return parts[0]
        left, right = parts
        return [*left, Segment(" " * (self._half - width_of(left))), Segment(_BETWEEN, self.palette.rule), *right]

    def _joins_next(self, index: int) -> bool:
        """Return whether tools' results follow, which stand right below their calls."""
        return index + 1 < len(self.nodes) and self.nodes[index + 1].role == "tool"

    def _with_gutter(self, line: Line, index: int) -> Line:
        mark = _SPACE
        if index in self._dropped:
            muted = self.palette.muted
            mark, line = Segment("┆", muted), list(Segment.apply_style(line, post_style=muted))
        if index == self.selected:
            mark = Segment("▌", self.palette.primary)
        if line and self.nodes[index].role == "user":  # its card reaches into the margins
            edge = Segment(" ", self.palette.card)
            return [mark, edge, *line, edge]
        return [mark, _SPACE, *line]
