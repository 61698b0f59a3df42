"""Errors, limits, validation, budgets and file access, shared by every other package."""
