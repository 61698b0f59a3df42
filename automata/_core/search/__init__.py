"""Compiled kernels for search; the sources are in ``_core/search``."""
