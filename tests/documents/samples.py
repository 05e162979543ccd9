"""Documents and pictures, written as their specifications say."""

import io
import random
import struct
import textwrap
import zipfile
import zlib

import PIL.Image
import xlsxwriter

FACT = "The access code for the Lisbon warehouse is 7341."
QUESTION = "What is the access code for the Lisbon warehouse?"


def pdf(pages, trailer=b"", page_keys=b"", font_keys=b"/Encoding /WinAnsiEncoding"):
    """Each page is its text, or in bytes its content stream."""
    kids = b" ".join(b"%d 0 R" % (4 + 2 * number) for number in range(len(pages)))
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [%s] /Count %d >>" % (kids, len(pages)),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica %s >>" % font_keys,
    ]
    for page in pages:
        if isinstance(page, str):
            lines = b" ".join(b"<%s> '" % line.encode("cp1252").hex().encode() for line in page.split("\n"))
            page = b"BT /F 10 Tf 14 TL 50 780 Td %s ET" % lines
        stream = zlib.compress(page)
        objects += [
            b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] /Resources << /Font << /F 3 0 R >> >>"
            b" /Contents %d 0 R %s >>" % (len(objects) + 2, page_keys),
            b"<< /Filter /FlateDecode /Length %d >>\nstream\n%s\nendstream" % (len(stream), stream),
        ]
    data, table = bytearray(b"%PDF-1.4\n"), bytearray(b"0000000000 65535 f \n")
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    size = len(objects) + 1
    end = b"trailer\n<< /Size %d /Root 1 0 R %s >>\nstartxref\n%d\n%%%%EOF\n" % (size, trailer, len(data))
    return bytes(data + b"xref\n0 %d\n" % size + table + end)


def report_pages(count, fact_on):
    """A company's report, full of the question's words, with the fact on one page."""
    rng = random.Random(0)
    cities = ["Lisbon", "Porto", "Madrid", "Lyon", "Turin", "Graz", "Ghent", "Malmo", "Gdansk", "Brno"]
    places = ["office", "warehouse", "shop", "depot", "plant"]
    things = ["turnover", "access road", "dress code", "roof", "budget", "night shift", "stock count", "lease"]
    verbs = ["was reviewed", "was discussed", "came up", "was audited", "was put off"]
    pages = []
    for number in range(1, count + 1):
        sentences = [
            f"The {rng.choice(things)} of the {rng.choice(cities)} {rng.choice(places)} {rng.choice(verbs)}"
            f" in week {rng.randrange(1, 53)}."
            for _ in range(40)
        ]
        if number == fact_on:
            sentences[17] = FACT
        pages.append(textwrap.fill(" ".join(sentences), 100))
    return pages


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def docx(body, **parts):
    """Each other part is named by its kind, which is also the id of the link to it."""
    root = "http://schemas.openxmlformats.org"
    names = f'xmlns:w="{root}/wordprocessingml/2006/main" xmlns:m="{root}/officeDocument/2006/math"'
    names += f' xmlns:r="{root}/officeDocument/2006/relationships" xmlns:mc="{root}/markup-compatibility/2006"'
    kinds = f"{root}/officeDocument/2006/relationships"
    links = "".join(f'<Relationship Id="{kind}" Type="{kinds}/{kind}" Target="{kind}.xml"/>' for kind in parts)
    members = {f"word/{kind}.xml": f"<w:{kind} {names}>{xml}</w:{kind}>" for kind, xml in parts.items()}
    members["word/_rels/document.xml.rels"] = f"<Relationships>{links}</Relationships>"
    return zipped({"word/document.xml": f"<w:document {names}><w:body>{body}</w:body></w:document>"} | members)


def run(text, look=""):
    return f"<w:r><w:rPr>{look}</w:rPr><w:t>{text}</w:t></w:r>"


def paragraph(text, style=None):
    look = f'<w:pPr><w:pStyle w:val="{style}"/></w:pPr>' if style else ""
    return f"<w:p>{look}{run(text)}</w:p>"


def saved(picture, format="PNG", **options):
    data = io.BytesIO()
    picture.save(data, format, **options)
    return data.getvalue()


def square(colour="red", mode="RGB", size=(8, 8)):
    return PIL.Image.new(mode, size, colour)


def xlsx(fill):
    """`fill` gets XlsxWriter's workbook and its first sheet."""
    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as book:
        fill(book, book.add_worksheet())
    return data.getvalue()


def record(kind, body=b""):
    """A record of XLSB."""
    return bytes([kind] if kind < 128 else [kind & 127 | 128, kind >> 7]) + bytes([len(body)]) + body


def wide(text):
    """A string of XLSB."""
    return struct.pack("<I", len(text)) + text.encode("utf-16-le")


def opendocument(kind, body, footer="", **styles):
    """Each style is given by the attributes of its text properties."""
    names = {one: f"{one}:1.0" for one in ("office", "table", "text", "style")}
    names |= {"draw": "drawing:1.0", "fo": "xsl-fo-compatible:1.0"}
    spaces = " ".join(f'xmlns:{one}="urn:oasis:names:tc:opendocument:xmlns:{end}"' for one, end in names.items())
    spaces += ' xmlns:dc="http://purl.org/dc/elements/1.1/"'
    style = '<style:style style:name="{}" style:family="text"><style:text-properties {}/></style:style>'
    automatic = (
        f"<office:automatic-styles>{''.join(style.format(*one) for one in styles.items())}</office:automatic-styles>"
    )
    content = f"{automatic}<office:body><office:{kind}>{body}</office:{kind}></office:body>"
    footer = f"<style:footer>{footer}</style:footer>"
    return zipped(
        {
            "mimetype": f"application/vnd.oasis.opendocument.{kind}",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content {spaces}>{content}</office:document-content>",
            "styles.xml": f"<office:document-styles {spaces}>{footer}</office:document-styles>",
        }
    )
