"""Compiled kernels for active; the sources are in ``_core/active``."""
