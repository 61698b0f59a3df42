"""Compiled kernels: integer arrays in, arrays out. Callers validate; kernels trust."""
