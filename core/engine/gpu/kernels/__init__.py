"""The GPU's kernels: Python functions that are traced once for each shape, and printed as WGSL or as PTX."""
