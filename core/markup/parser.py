"""The Markdown parser. It departs from CommonMark wherever that would drop characters that were meant to be seen.

There is no HTML, no entity, no link definition and no picture. Beside markdown-it's tokens it makes `formula`, and
`table`, which holds its lines.
"""

from markdown_it import MarkdownIt

from llmchat.core.markup import blocks, spans

MAX_NESTING = 20  # the parser skips what lies deeper


def is_web_link(url: str) -> bool:
    return url.lower().startswith(("http://", "https://", "mailto:"))


class MarkdownParser(MarkdownIt):
    def __init__(self) -> None:
        super().__init__("js-default", {"html": False, "breaks": True, "maxNesting": MAX_NESTING})
        self.disable(["entity", "reference", "image", "lheading", "table"])
        self.block.ruler.before("heading", "rows", blocks.table, {"alt": ["paragraph"]})
        self.block.ruler.at("fence", blocks.fence, {"alt": ["paragraph", "blockquote", "list"]})
        self.block.ruler.at("paragraph", blocks.paragraph)
        self.inline.ruler.before("escape", "formula", spans.formula)
        self.inline.ruler.at("newline", spans.line_break)
        self.inline.ruler.at("escape", spans.escape)
        self.inline.ruler.at("emphasis", spans.emphasis)
        self.inline.ruler.at("link", spans.link)

    def validateLink(self, url: str) -> bool:
        return is_web_link(url)
