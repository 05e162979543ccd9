"""Presentations, ODT, DOC, RTF, e-books and e-mail."""

import io
from email.message import EmailMessage
from pathlib import Path

import pptx
import pytest
from pptx.dml.color import RGBColor
from pptx.enum.dml import MSO_THEME_COLOR

from llmchat.core.errors import LlmchatError
from llmchat.core.values.messages import Page
from tests.documents.samples import docx, opendocument, paragraph, pdf, saved, square, xlsx, zipped

FILES = Path(__file__).with_name("files")


def deck():
    slides, data = pptx.Presentation(), io.BytesIO()
    first, hidden, _blank, last = (slides.slides.add_slide(slides.slide_layouts[layout]) for layout in (1, 1, 6, 6))
    first.shapes.title.text, first.notes_slide.notes_text_frame.text = "Plan", "Mention Graz."
    line = first.placeholders[1].text_frame.paragraphs[0]
    for text, look in (("10", {}), ("6", {"baseline": "30000"}), (" not ", {}), ("1200", {"strike": "sngStrike"})):
        run = line.add_run()
        run.text = text
        run._r.get_or_add_rPr().attrib.update(look)
    box = first.shapes.add_textbox(0, 0, 9, 9)
    box.text_frame.text = hidden.shapes.title.text = "secret"
    box.element.nvSpPr.cNvPr.set("hidden", "1")
    hidden.element.set("show", "0")
    table = last.shapes.add_table(3, 2, 0, 0, 9, 9).table
    for place, text in {(0, 0): "Area", (0, 1): "Sum", (1, 0): "North", (1, 1): "1", (2, 1): "2"}.items():
        table.cell(*place).text = text
    table.cell(1, 0).merge(table.cell(2, 0))
    last.shapes.add_picture(io.BytesIO(saved(square())), 0, 0).element.nvPicPr.cNvPr.set("descr", "A map")
    slides.save(data)
    return data.getvalue()


def test_a_presentation_gives_each_slide_with_its_notes(read):
    pages, notices = read("a.pptx", deck())
    table = "| Area | Sum |\n| --- | --- |\n| North | 1 |\n| North | 2 |\n\n[picture: A map]"
    named = "hidden slide 2; hidden text; 1 picture"
    assert pages == [
        Page("## Plan\n\n- 10^6 not ~~1200~~\n\n[speaker's notes]\nMention Graz.", "slide 1"),
        Page(f"{table}\n\n[left out: {named}]", "slide 4"),
    ]
    assert notices == [f"Left out of a.pptx: {named}."]
    assert read("download:3-", deck())[0] == [Page(f"{table}\n\n[left out: 1 picture]", "slide 4")]


def labelled(slide, text, colour=None, left=0):
    box = slide.shapes.add_textbox(left, 0, 100, 100)
    box.text_frame.text = text
    font = box.text_frame.paragraphs[0].runs[0].font
    if colour is not None:
        setattr(font.color, "rgb" if isinstance(colour, RGBColor) else "theme_color", colour)
    return box


def paint(fill, colour):
    fill.solid()
    fill.fore_color.rgb = colour


def test_text_on_a_slide_in_the_colour_of_its_background_is_left_out(read):
    slides, data, white, navy = pptx.Presentation(), io.BytesIO(), RGBColor(255, 255, 255), RGBColor(0, 0, 128)
    light, dark = (slides.slides.add_slide(slides.slide_layouts[6]) for _ in range(2))
    labelled(light, "secret", white)
    labelled(light, "secret", MSO_THEME_COLOR.BACKGROUND_1)
    paint(labelled(light, "Filled", white, left=200).fill, navy)
    paint(labelled(light, "secret", navy, left=400).fill, navy)
    light.shapes.add_shape(1, 600, 0, 100, 100)
    labelled(light, "On a shape", white, left=650)
    paint(dark.background.fill, navy)
    labelled(dark, "On navy", white)
    labelled(dark, "secret", navy)
    slides.save(data)
    texts = [page.text for page in read("a.pptx", data.getvalue())[0]]
    assert texts == ["Filled\n\nOn a shape", "On navy\n\n[left out: hidden text]"]


def test_a_slide_has_the_words_that_it_shows_from_its_layout_and_master(read):
    slides, data = pptx.Presentation(), io.BytesIO()
    first, second, bare = (slides.slides.add_slide(slides.slide_layouts[layout]) for layout in (6, 5, 6))
    first.slide_layout.element.cSld.spTree.append(labelled(first, "In thousands.").element)
    slides.slide_master.element.cSld.spTree.append(labelled(second, "Draft").element)
    bare.element.set("showMasterSp", "0")
    slides.save(data)
    pages = [Page("[master: In thousands. Draft]", "slide 1"), Page("[master: Draft]", "slide 2")]
    assert read("a.pptx", data.getvalue()) == (pages, [])


@pytest.mark.parametrize(("name", "file"), [("a.rtf", "rtf"), ("a.doc", "rtf"), ("a.doc", "doc"), ("download", "doc")])
def test_doc_and_rtf_lose_hidden_and_deleted_text_and_mark_raised_and_struck_text(read, name, file):
    (page,), notices = read(name, (FILES / f"offer.{file}").read_bytes())
    assert page.text.split("\n\n") == [
        "**Café** costs 10^6 € in C:\\v, not ~~1200~~.",
        "| Item | Price |\n| --- | --- |\n| Tea | 5 |",
        "End[^1]",
        "[^1]: A note.",
        "[left out: hidden text; headers and footers]",
    ]
    assert notices == [f"Left out of {name}: hidden text; headers and footers."]


@pytest.mark.parametrize("name", ["white.rtf", "white.doc"])
def test_doc_and_rtf_lose_text_that_a_colour_or_a_style_hides_and_the_notes_that_it_cites(read, name):
    paragraphs = [
        "Plain again pale shaded",
        "On navy",
        "Banner",
        "Cell",
        "# Head",
        "End ~~old~~",
        "[left out: hidden text]",
    ]
    assert read(name, (FILES / name).read_bytes())[0] == [Page("\n\n".join(paragraphs))]


def test_a_doc_that_lists_an_unused_sector_past_its_end_is_read(read):
    data = (FILES / "white.doc").read_bytes()
    start = 512 * (1 + int.from_bytes(data[76:80], "little"))  # of the table, in which a free sector is FFFFFFFF
    padded = data[: start + 508] + b"\xfe\xff\xff\xff" + data[start + 512 :]
    assert padded != data and read("a.doc", padded) == read("a.doc", data)


def test_a_doc_whose_sectors_form_a_loop_is_refused_before_any_limit(read):
    looped = (FILES / "white.doc").read_bytes().replace(b"4\0\0\x005\0\0\0", b"4\0\0\x001\0\0\0", 1)
    with pytest.raises(LlmchatError, match="is damaged, or is no Word document"):
        read("a.doc", looped)


def test_ending_a_deletion_does_not_show_hidden_text_in_rtf(read):
    data = rb"{\rtf1 a{\v b\deleted c\deleted0 d\pard e\plain f}}"
    assert read("a.rtf", data)[0] == [Page("af\n\n[left out: hidden text]")]


def test_words_xml_that_is_named_doc_is_not_sent_as_markup(read):
    with pytest.raises(LlmchatError, match="Save it as DOCX"):
        read("a.doc", '<?xml version="1.0"?><w:wordDocument><w:body/></w:wordDocument>')


def test_rtf_keeps_text_after_a_misplaced_star_and_after_binary_data(read):
    assert read("a.rtf", rb"{\rtf1{\f0\*\cs7 Fox}{\*\x\bin3 \v}}, dog}")[0] == [Page("Fox, dog")]


def test_a_web_page_that_is_named_doc_is_read_as_one(read):
    assert read("a.doc", "<html><body><h1>Café</h1>")[0] == [Page("# Café")]


def test_an_opendocument_text(read):
    def span(style, text):
        return f'<text:span text:style-name="{style}">{text}</text:span>'

    note = '<text:note text:id="n"><text:note-body><text:p>secret</text:p></text:note-body></text:note>'
    comment = "<office:annotation><dc:creator>Ana</dc:creator><text:p>Low</text:p></office:annotation>"
    body = (
        f'<text:h text:outline-level="2">Offer{span("hidden", "secret")}</text:h>'
        f"<text:p>10{span('raised', '6')} H{span('lowered', '2')}O {span('struck', '1200')}{comment}.</text:p>"
        f"<text:p>{span('white', 'secret')}{span('hidden', span('struck', 'secret') + note)}End</text:p>"
        '<text:section text:display="none"><text:p>secret</text:p></text:section>'
    )
    styles = {
        "hidden": 'text:display="none"',
        "white": 'fo:color="#FFFFFF"',
        "raised": 'style:text-position="33% 58%"',
        "lowered": 'style:text-position="sub 58%"',
        "struck": 'style:text-line-through-style="solid"',
    }
    (page,), _ = read("a.odt", opendocument("text", body, "<text:p>Draft</text:p>", **styles))
    paragraphs = ["## Offer", "10^6 H2O ~~1200~~ [comment by Ana: Low].", "End", "[footer: Draft]"]
    assert page.text.split("\n\n") == [*paragraphs, "[left out: hidden text]"]


def book(**more):
    items = '<item id="a" href="text/part%201.xhtml"/><item id="b" href="b.xhtml"/>'
    spine = '<itemref idref="b"/><itemref idref="a"/>'
    return zipped(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": '<container><rootfiles><rootfile full-path="o/i.opf"/></rootfiles></container>',
            "o/i.opf": f"<package><manifest>{items}</manifest><spine>{spine}</spine></package>",
            "o/b.xhtml": '<html><head><title/></head><body><h1>Café</h1><img src="a"/></body></html>',
            "o/text/part 1.xhtml": '<link href="../s.css"/><p>10<sup>6</sup></p><p class="x">secret</p>',
            "o/s.css": ".x { display: none }",
        }
        | {f"META-INF/{name}.xml": xml for name, xml in more.items()}
    )


def test_a_book_is_read_in_its_reading_order_and_with_its_styles(read):
    assert read("a.epub", book())[0] == [
        Page("# Café\n\n[picture]", "section 1"),
        Page("10^6\n\n[left out: hidden text; 1 picture]", "section 2"),
    ]
    assert read("a.epub:1", book(encryption='<e><CipherReference URI="o/font.otf"/></e>'))[0][0].label == "section 1"
    with pytest.raises(LlmchatError, match="DRM"):
        read("a.epub", book(encryption='<e><CipherReference URI="o/b.xhtml"/></e>'))


def mail(subject, text, **options):
    message = EmailMessage()
    message["From"], message["Subject"], message["X-Spam"] = "Zoë <zoe@example.com>", subject, "no"
    message.set_content(text, **options)
    return message


def test_an_e_mail_gives_its_headers_its_text_and_its_attachments(read):
    message, forwarded = mail("Grüße", "Plain"), mail("Earlier", "Café", charset="cp1252", cte="quoted-printable")
    message.add_alternative('<p>Pay <s>90</s> 80<p style="display:none">secret', subtype="html")
    forwarded.add_attachment(docx(paragraph("Terms")), "application", "octet-stream", filename="terms.docx")
    sheet = xlsx(lambda book, sheet: sheet.write_row(0, 0, ["a", 1]))
    files = {
        "bill ü.pdf": pdf(["Due"]),
        "a.xlsx": sheet,
        "p.png": saved(square()),
        "z.zip": zipped({"a": ""}),
        "b.docx": b"x",
    }
    for name, data in files.items():
        message.add_attachment(data, "application", "octet-stream", filename=name)
    message.add_attachment("Müller;5", subtype="csv", charset="cp1252", filename="list.csv")
    message.add_attachment(forwarded)
    pages, notices = read("a.eml", bytes(message))
    named = "hidden text; the picture p.png; the attachment z.zip; the attachment b.docx"
    listing = f"Attachments: {', '.join(files)}, list.csv, unnamed.eml"
    sender = "From: Zoë <zoe@example.com>"
    assert pages == [
        Page(f"{sender}\nSubject: Grüße\n\nPay ~~90~~ 80\n\n{listing}\n\n[left out: {named}]"),
        Page("Due", "attachment bill ü.pdf, page 1"),
        Page("a,1", "attachment a.xlsx, sheet Sheet1"),
        Page("Müller;5", "attachment list.csv"),
        Page(f"{sender}\nSubject: Earlier\n\nCafé\n\nAttachments: terms.docx", "attachment unnamed.eml"),
        Page("Terms", "attachment unnamed.eml, attachment terms.docx"),
    ]
    assert "b.docx in a.eml is damaged" in notices[0] and notices[1] == f"Left out of a.eml: {named}."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_e_mail_that_an_editor_saved_reads_the_same(read, encoding):
    text = "From: Zoë <z@example.com>\r\nX-Spam: no\r\nSubject: Grüße\r\n\r\nCafé\r\n"
    assert read("a.eml", text.encode(encoding))[0] == [Page("From: Zoë <z@example.com>\nSubject: Grüße\n\nCafé")]
