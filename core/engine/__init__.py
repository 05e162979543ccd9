"""The inference engine, which turns token ids into logits. Start at engine.py, or at docs/engine.md."""
