"""Compiled kernels for tagging; the sources are in ``_core/tagging``."""
