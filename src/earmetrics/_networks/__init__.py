"""Checkpoints, the shared transformer and its kernels."""
