"""From text with places on a page to lines, columns and tables. PDFs and recognised scans share this."""
