"""A PPTX presentation as one page for each slide, with the speaker's notes and the comments."""

import re
from collections.abc import Callable
from copy import deepcopy
from functools import cache

import anydoc

from llmchat.core.documents import markdown
from llmchat.core.documents.converter import ConversionJob
from llmchat.core.documents.office.blocks import Writer, parsed
from llmchat.core.documents.office.slide_looks import OFF, ON, SlideLook
from llmchat.core.documents.office_xml import Element, Package, attribute, find, find_all, parse, texts, with_parts
from llmchat.core.documents.ranges import listed
from llmchat.core.documents.reading import HIDDEN_TEXT, Converted, check_container, naming_left_out
from llmchat.core.values.messages import Page

_SLIDE_START = "\ue000slide\ue000"  # the text of a shape that is put first on each slide
_START_SHAPE = parse(
    '<p:sp xmlns:p="http://schemas.openxmlformats.org/presentationml/2006/main"'
    ' xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main"><p:txBody><a:p><a:pPr><a:buNone/></a:pPr>'
    f"<a:r><a:t>{_SLIDE_START}</a:t></a:r></a:p></p:txBody></p:sp>".encode()
)


def read(job: ConversionJob) -> Converted:
    check_container(job)
    package = Package(job.data, "ppt/presentation.xml")
    links = [slide.xpath("string(@*[local-name()='id' and namespace-uri()])") for slide in _slide_list(package)]
    paths = [package.path_of(link) for link in links]
    wanted = job.span.within(len(paths), "slide", job.name)
    slides = {path: parse(package.read(path)) for path in paths}
    notes = {part: parse(package.read(part)) for path in paths for part in package.paths("notesSlide", path)}
    hidden = [number for number in wanted if slides[paths[number - 1]].get("show") in OFF]
    part_at = cache(lambda path: parse(package.read(path)))
    looks = {path: _look(package, path, slide, part_at) for path, slide in slides.items()}
    with_hidden_text = {path for path, slide in slides.items() if _remove_invisible_runs(slide, looks[path])}
    for path in paths:
        if any([_edit(slides[path]), *(_edit(notes[part]) for part in package.paths("notesSlide", path))]):
            with_hidden_text.add(path)
    for slide in slides.values():
        find(slide, "cSld/spTree").insert(0, deepcopy(_START_SHAPE))
    document = parsed(job, with_parts(job.data, slides | notes), "pptx")
    blocks, writer, pages = _by_slide(document), Writer(document), list[Page]()
    for number in wanted:
        if number not in hidden:
            path = paths[number - 1]
            text = "\n\n".join([_slide_text(writer, blocks[number - 1], looks[path]), *_comments(package, path)])
            pages.append(Page(text.strip(), f"slide {number}"))
    left_out = [f"hidden slide{'s' * (len(hidden) > 1)} {listed(list(map(str, hidden)))}"] if hidden else []
    left_out += [HIDDEN_TEXT] * any(paths[number - 1] in with_hidden_text for number in wanted) + writer.left_out
    yield from pages[:-1]
    yield from naming_left_out(job.name, pages[-1] if pages else Page(""), left_out)


def _slide_list(package: Package) -> list[Element]:
    return find_all(package.document, "sldIdLst/sldId")


def _look(package: Package, path: str, slide: Element, part_at: Callable[[str], Element]) -> SlideLook:
    layouts = package.paths("slideLayout", path)[:1]
    masters = [master for layout in layouts for master in package.paths("slideMaster", layout)[:1]]
    themes = [theme for master in masters for theme in package.paths("theme", master)]
    return SlideLook([slide, *map(part_at, layouts + masters)], part_at(themes[0]) if themes else None)


def _remove_invisible_runs(slide: Element, look: SlideLook) -> bool:
    """Remove the runs in the colour of their background. Return whether they had any text."""
    runs = list(filter(look.blends_in, slide.iter("{*}r")))
    for run in runs:
        run.getparent().remove(run)
    return any(text.strip() for run in runs for text in texts(run, "t"))


def _inherited_text(look: SlideLook) -> list[str]:
    """Return the words that the slide shows from its layout and its master, such as "Confidential"."""
    lines = [
        "".join(text for run in find_all(line, "r") if not look.blends_in(run) for text in texts(run, "t"))
        for shape in look.inherited
        for line in shape.iter("{*}p")
        if not any(attribute(find(one, "*/cNvPr"), "hidden") in ON for one in line.iterancestors())
    ]
    return markdown.margins("master", [" ".join(lines)])


def _edit(root: Element) -> bool:
    """Mark the raised text and remove the hidden shapes. Return whether those had any text."""
    hidden = [one.getparent().getparent() for one in root.iter("{*}cNvPr") if one.get("hidden") in ON]
    hidden = [shape for shape in hidden if shape.getparent() is not None and not shape.tag.endswith("}spTree")]
    had_text = any(text.strip() for shape in hidden for text in texts(shape, "t"))
    for shape in hidden:
        shape.getparent().remove(shape)
    for run in root.iter("{*}r"):
        if re.match("[1-9]", attribute(find(run, "rPr"), "baseline")) and (text := find(run, "t")) is not None:
            text.text = markdown.marked(markdown.RAISED, text.text or "")
    for placeholder in list(root.iter("{*}ph")):  # anydoc would drop a footer, and a date
        if placeholder.get("type") in ("ftr", "dt") and root.tag.endswith("}sld"):
            placeholder.getparent().remove(placeholder)
    return had_text


def _by_slide(document: anydoc.Document) -> list[list[anydoc.Block]]:
    slides = list[list[anydoc.Block]]()
    for block in document.blocks:
        if any(inline.text == _SLIDE_START for inline in block.content or ()):
            slides.append([])
        elif slides:
            slides[-1].append(block)
    return slides


def _slide_text(writer: Writer, blocks: list[anydoc.Block], look: SlideLook) -> str:
    notes = blocks[-1].blocks if blocks else None  # anydoc puts them last, as a quotation
    shown = [writer.text(blocks[:-1] if notes else blocks), *_inherited_text(look)]
    return "\n\n".join([*shown, f"[speaker's notes]\n{writer.text(notes)}"] if notes else shown)


def _comments(package: Package, slide: str) -> list[str]:
    """Return the slide's comments, of the older kind and of the newer, threaded one."""
    authors = {one.get("id"): one.get("name", "") for kind in ("commentAuthors", "authors")
               for root in package.parts(kind) for one in root}  # fmt: skip
    comments = [one for root in package.parts("comments", slide) for one in root.iter("{*}cm", "{*}reply")]
    return [
        markdown.comment(
            authors.get(one.get("authorId"), ""), one.findtext("{*}text") or " ".join(texts(find(one, "txBody"), "t"))
        )
        for one in comments
    ]
