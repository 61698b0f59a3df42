"""Compiled kernels for data; the sources are in ``_core/data``."""
