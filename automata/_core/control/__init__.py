"""Compiled kernels for control; the sources are in ``_core/control``."""
