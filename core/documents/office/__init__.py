"""Reading presentations, ODT, DOC and RTF through the library anydoc.

It takes no notice of hidden, deleted or raised text, or of where a slide ends. So each module here first edits a copy
of the file. Only `anydoc.to_document` is called, which has no OCR and never uses the network.
"""
