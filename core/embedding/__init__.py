"""Texts as vectors: embedding models, rerankers, and the cache of vectors that search keeps."""
