"""Compiled kernels for stochastic; the sources are in ``_core/stochastic``."""
