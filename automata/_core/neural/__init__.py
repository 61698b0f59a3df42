"""Compiled kernels for neural; the sources are in ``_core/neural``."""
