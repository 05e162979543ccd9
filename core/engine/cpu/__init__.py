"""The CPU as a device: a thread pool that works through a plan of generated kernels."""
