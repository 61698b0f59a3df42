"""Compiled kernels for machines; the sources are in ``_core/machines``."""
