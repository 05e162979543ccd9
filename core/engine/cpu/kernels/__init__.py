"""The CPU's kernels, written in numba and in vector instructions for each instruction set."""
