"""Readers of the files that earlier releases wrote."""

from automata.migrations.unpickler import load_pickle

__all__ = ["load_pickle"]
