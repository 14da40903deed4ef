"""numba kernels of the monolithic camera, on bare arrays."""
