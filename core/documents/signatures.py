"""Telling a file's kind from its first bytes and its name."""

import re
from pathlib import PurePath

from llmchat.core.values.pictures import media_type

HEAD = 8000  # bytes that tell the kind; git looks for a NUL in as many
COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # starts Office's old formats, and the new ones when they are locked
UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")

OFFICE_FILE = "office document"  # a container whose name does not say what it holds, as a pipe's does not
SHEET_EXPORT = "exported sheet"
TEXT_KINDS = ("text", "web page", SHEET_EXPORT)  # their bytes are decoded before they are read
SAVE_AS = {
    **dict.fromkeys((".pages", ".doc"), "DOCX or PDF"),  # the latter only if it is Word's XML
    **dict.fromkeys((".ppt", ".pps", ".odp"), "PPTX or PDF"),
    ".msg": "EML, text or PDF",
    ".numbers": "XLSX",
    ".avif": "PNG or JPEG",
}

_CONTAINERS = (b"PK\x03\x04", COMPOUND_FILE)  # the first is ZIP
_PICTURES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".heic", ".heif")
_DOCUMENTS = {
    ".pdf": "PDF",
    **dict.fromkeys((".docx", ".docm", ".dotx", ".doc"), "Word document"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "spreadsheet"),
    **dict.fromkeys((".pptx", ".pptm", ".ppsx"), "presentation"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "web page"),
    **dict.fromkeys((".mhtml", ".mht", ".webarchive"), "web archive"),
    ".odt": "OpenDocument text",
    ".epub": "e-book",
    ".eml": "e-mail",
    ".ipynb": "notebook",
}
_RTF = re.compile(rb"(\xef\xbb\xbf)?\s*\{\\rtf")
_MIME = re.compile(rb"(?im)^mime-version:")
_WORD_XML = re.compile(rb"<w:wordDocument\b|<pkg:package\b")
_HTML = re.compile(rb"(?i)<(html|body|table|p)\b")


def kind_of(data: bytes, name: str) -> str:
    """Return the kind as a user would call it, "binary" or "unsupported". The bytes count for more than the name."""
    head, suffix = data[:HEAD], PurePath(name).suffix.lower()
    is_text = b"\0" not in head or head.startswith(UTF16_MARKS)
    if head.startswith(b"%PDF-"):
        return "PDF"
    if _RTF.match(head):
        return "RTF document"
    if media_type(head) or suffix in _PICTURES:
        return "picture"
    if suffix in (".xls", ".doc") and head and is_text and not head.startswith(_CONTAINERS):
        # Banks and web applications give these names to whatever Excel or Word will open.
        if _MIME.search(head):
            return "web archive"
        if suffix == ".doc" and _WORD_XML.search(head):
            return "unsupported"  # as text, it would be markup, hidden words and encoded pictures
        return SHEET_EXPORT if suffix == ".xls" else "web page" if _HTML.search(head) else "text"
    if suffix in _DOCUMENTS:
        return _DOCUMENTS[suffix]
    if is_text:
        return "text"
    if suffix in SAVE_AS:
        return "unsupported"
    return OFFICE_FILE if head.startswith(_CONTAINERS) and not suffix else "binary"
