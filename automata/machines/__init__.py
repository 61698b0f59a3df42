"""Deterministic models: simulation, minimization, conversion and equivalence checking."""

from automata.machines.base import Machine, Simulation, Support, System
from automata.machines.conversion import MACHINE_TYPES, convert
from automata.machines.difference_diagram import Difference
from automata.machines.diversity import Diversity
from automata.machines.equivalence import UNDEFINED, counterexample, equivalent
from automata.machines.graph_isomorphism import isomorphic, isomorphism
from automata.machines.linear import LinearMachine
from automata.machines.mealy import DeterministicPOMDP, Mealy
from automata.machines.moore import DFA, Moore
from automata.machines.nfa import NFA
from automata.machines.product import Product
from automata.machines.psr import EPSR, PSR
from automata.machines.suffix_tree import LoopingSuffixTree
from automata.machines.tabular import TabularMachine

__all__ = [
    "DFA",
    "EPSR",
    "MACHINE_TYPES",
    "NFA",
    "PSR",
    "UNDEFINED",
    "DeterministicPOMDP",
    "Difference",
    "Diversity",
    "LinearMachine",
    "LoopingSuffixTree",
    "Machine",
    "Mealy",
    "Moore",
    "Product",
    "Simulation",
    "Support",
    "System",
    "TabularMachine",
    "convert",
    "counterexample",
    "equivalent",
    "isomorphic",
    "isomorphism",
]
