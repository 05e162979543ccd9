"""What the kernels of all devices share: traced values, tensor formats, formulas, and the tables of a pass."""
