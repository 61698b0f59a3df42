"""Passive inference of the smallest model across several representations."""

from automata.search.candidate import Candidate
from automata.search.enumeration import enumerate_models
from automata.search.inference import infer
from automata.search.mdl import Outlier
from automata.search.online import Change, OnlineLearner
from automata.search.result import Result
from automata.search.size_report import sizes
from automata.search.size_table import Size, Sizes

__all__ = [
    "Candidate",
    "Change",
    "OnlineLearner",
    "Outlier",
    "Result",
    "Size",
    "Sizes",
    "enumerate_models",
    "infer",
    "sizes",
]
