"""Infer the finite model with the shortest description of your data; run, compare and draw it."""

from automata.data import Alphabet, CharacterClass, Sample, Traces
from automata.machines import (
    DFA,
    EPSR,
    NFA,
    PSR,
    DeterministicPOMDP,
    Difference,
    Diversity,
    LinearMachine,
    LoopingSuffixTree,
    Machine,
    Mealy,
    Moore,
    Product,
    System,
    convert,
    counterexample,
    equivalent,
    isomorphic,
    isomorphism,
)
from automata.runtime.errors import AutomataError, InconsistentDataError, LimitError, NotFittedError
from automata.runtime.pickling import restore_object
lazy import automata.active as active
lazy import automata.cli as cli
lazy import automata.control as control
lazy import automata.formats as formats
lazy import automata.merging as merging
lazy import automata.migrations as migrations
lazy import automata.monitoring as monitoring
lazy import automata.neural as neural
lazy import automata.properties as properties
lazy import automata.search as search
lazy import automata.series as series
lazy import automata.stochastic as stochastic
lazy import automata.tagging as tagging
lazy import automata.testing as testing
lazy import automata.worlds as worlds
lazy from automata.data import read_data, write_data
lazy from automata.formats import from_aalpy, from_gymnasium, from_networkx, load, save, to_aalpy
lazy from automata.properties import check_property
lazy from automata.search import OnlineLearner, Result, enumerate_models, infer, sizes

__version__ = "0.1.0"

__all__ = [
    "DFA",
    "EPSR",
    "NFA",
    "PSR",
    "Alphabet",
    "AutomataError",
    "CharacterClass",
    "DeterministicPOMDP",
    "Difference",
    "Diversity",
    "InconsistentDataError",
    "LimitError",
    "LinearMachine",
    "LoopingSuffixTree",
    "Machine",
    "Mealy",
    "Moore",
    "NotFittedError",
    "OnlineLearner",
    "Product",
    "Result",
    "Sample",
    "System",
    "Traces",
    "active",
    "check_property",
    "cli",
    "control",
    "convert",
    "counterexample",
    "enumerate_models",
    "equivalent",
    "formats",
    "from_aalpy",
    "from_gymnasium",
    "from_networkx",
    "infer",
    "isomorphic",
    "isomorphism",
    "load",
    "merging",
    "migrations",
    "monitoring",
    "neural",
    "properties",
    "read_data",
    "restore_object",
    "save",
    "search",
    "series",
    "sizes",
    "stochastic",
    "tagging",
    "testing",
    "to_aalpy",
    "worlds",
    "write_data",
]
