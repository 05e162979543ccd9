"""A graphics card as a device, through NVIDIA's driver or through wgpu."""
