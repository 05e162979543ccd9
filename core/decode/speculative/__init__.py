"""Speculative decoding: drafting the next tokens cheaply, so that one pass of the model can verify several."""
