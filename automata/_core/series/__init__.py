"""Compiled kernels for series; the sources are in ``_core/series``."""
