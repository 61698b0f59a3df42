"""Alphabets, `Traces` and `Sample`, their readers and writers, and the prefix tree."""

from automata.data.alphabet import Alphabet, Symbol
from automata.data.character_class import CharacterClass
from automata.data.datasets import Data, Sample, SourceInfo, Traces
from automata.data.prefix_tree import PrefixTree
from automata.data.read_options import ReadOptions
lazy from automata.data.io.read import read_data
lazy from automata.data.io.write import write_data

__all__ = [
    "Alphabet",
    "CharacterClass",
    "Data",
    "PrefixTree",
    "ReadOptions",
    "Sample",
    "SourceInfo",
    "Symbol",
    "Traces",
    "read_data",
    "write_data",
]
