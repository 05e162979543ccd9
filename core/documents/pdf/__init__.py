"""PDFs as a reader sees them. PDFium finds the characters and the shapes, and `page.py` puts the steps together."""
