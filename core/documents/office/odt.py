"""An OpenDocument text as Markdown, with its tracked changes accepted."""

import io
import zipfile

from llmchat.core.documents import markdown
from llmchat.core.documents.converter import ConversionJob
from llmchat.core.documents.office.blocks import Writer, parsed
from llmchat.core.documents.office_xml import Element, attribute, name, parse, with_parts
from llmchat.core.documents.opendocument import Styles, member
from llmchat.core.documents.reading import HIDDEN_TEXT, Converted, check_container, naming_left_out

_MARGINS = [f"{{*}}{kind}{pages}" for kind in ("header", "footer") for pages in ("", "-left", "-first")]
_PARAGRAPHS = ("{*}p", "{*}h")
_DRAWN = ("{*}frame", "{*}custom-shape", "{*}rect", "{*}g")


def read(job: ConversionJob) -> Converted:
    check_container(job)
    archive = zipfile.ZipFile(io.BytesIO(job.data))
    content, shared = parse(archive.read("content.xml")), member(archive, "styles.xml")
    has_hidden_text = _edit(content, Styles([*shared, content]), _has_plain_paper(content, shared))
    margins: dict[str, list[str]] = {"header": [], "footer": []}
    for root in shared:
        has_hidden_text |= _edit(root, Styles([root]), plain_paper=False)
        for margin in root.iter(*_MARGINS):
            if attribute(margin, "display") != "false":
                margins[name(margin).partition("-")[0]].append(_words(margin))
    document = parsed(job, with_parts(job.data, {"content.xml": content}), "odt")
    writer = Writer(document)
    headers, footers = (markdown.margins(kind, texts) for kind, texts in margins.items())
    page = job.span.lines_of("\n\n".join([*headers, writer.text(document.blocks), *footers]), job.name)
    yield from naming_left_out(job.name, page, [HIDDEN_TEXT] * has_hidden_text + writer.left_out)


def _has_plain_paper(content: Element, shared: list[Element]) -> bool:
    """Return whether white text can only lie on white: the pages have no colour, and no drawing floats on them."""
    layouts = [layout for root in shared for layout in root.iter("{*}page-layout-properties")]
    if any(attribute(layout, "background-color", "#ffffff") not in ("#ffffff", "transparent") for layout in layouts):
        return False
    drawings = [drawing for root in (content, *shared) for drawing in root.iter(*_DRAWN)]
    return all(attribute(drawing, "anchor-type") == "as-char" for drawing in drawings)


def _edit(root: Element, styles: Styles, plain_paper: bool) -> bool:
    """Write comments, raised text and ticks into the text, and remove what is hidden. Return whether any text was."""
    for annotation in list(root.iter("{*}annotation")):
        _replace(annotation, " " + markdown.comment(annotation.findtext("{*}creator") or "", _words(annotation)))
    boxes = {attribute(box, "id"): attribute(box, "current-state") == "checked" for box in root.iter("{*}checkbox")}
    for control in list(root.iter("{*}control")):
        if attribute(control, "control") in boxes:
            _replace(control, markdown.checkbox(boxes[attribute(control, "control")]))
    hidden = [one for one in root.iter("{*}section") if attribute(one, "display") == "none" or _is_switched_off(one)]
    hidden += [one.getparent() for one in root.iter("{*}hidden-paragraph") if _is_switched_off(one)]
    hidden += filter(_is_switched_off, root.iter("{*}hidden-text"))
    removed = [_replace(element, "") for element in hidden if element.getparent() is not None]
    for element in root.iter(*_PARAGRAPHS, "{*}span", "{*}a"):
        around = [attribute(one, "style-name") for one in (element, *element.iterancestors())]
        display = next(filter(None, (styles.properties(style).get("display") for style in around)), "true")
        if display == "none" or (plain_paper and styles.is_invisible(around)):
            removed += [element.text or "", *(child.tail or "" for child in element)]
            element.text = None
            for child in element:
                child.tail = None
        elif name(element) == "span" and styles.is_raised(around[0]) and not len(element):
            element.text = markdown.marked(markdown.RAISED, element.text or "")
    return any(map(str.strip, removed))


def _is_switched_off(element: Element) -> bool:
    """Return whether the element's condition hid it when the file was saved."""
    return attribute(element, "is-hidden") == "true"


def _replace(element: Element, text: str) -> str:
    """Put a text in the element's place, and return the text that it had."""
    parent, before, text = element.getparent(), element.getprevious(), text + (element.tail or "")
    if before is None:
        parent.text = (parent.text or "") + text
    else:
        before.tail = (before.tail or "") + text
    parent.remove(element)
    return "".join(element.itertext())


def _words(element: Element) -> str:
    return " ".join("".join(paragraph.itertext()) for paragraph in element.iter(*_PARAGRAPHS))
