"""The NVIDIA cards: finding one, and running kernels on it."""
