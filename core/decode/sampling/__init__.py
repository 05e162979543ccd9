"""Logits in, one token out, with llama.cpp's names and meanings."""
