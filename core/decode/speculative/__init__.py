"""Speculative decoding: guessing tokens ahead, so that one pass can yield several."""
