"""Compiled kernels for monitoring; the sources are in ``_core/monitoring``."""
