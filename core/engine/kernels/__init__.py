"""Machine code for the forward pass, generated through numba."""
