"""Vector code: a small notation for it, and what each instruction set contributes."""
