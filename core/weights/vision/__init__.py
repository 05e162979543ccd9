"""Vision encoders: finding the one that goes with a model, and reading it into the `Vision` of spec.py."""
