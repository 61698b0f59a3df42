"""The records in a result of `infer`: candidates and held-out accuracy."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from automata.machines import Machine
from automata.runtime.pickling import pickle_as_record
lazy from automata.stochastic.hidden_automaton import HiddenAutomaton
lazy from automata.stochastic.pdfa import ObservableStateModel


@pickle_as_record("search.accuracy", "fraction majority_fraction n_tested unit")
class Accuracy(NamedTuple):
    """The outcome of a test on held-out data."""

    fraction: float
    #: The accuracy of always predicting the most frequent symbol.
    majority_fraction: float
    n_tested: int
    unit: str


@pickle_as_record("search.candidate", "model lower_bound n_exceptions model_bits data_bits")
@dataclass(frozen=True)
class Candidate:
    """The best model and the lower bound of one representation."""

    #: The best model found, or None.
    model: Machine | ObservableStateModel | HiddenAutomaton | None
    #: Every model with fewer bits than this contradicts the data. It is 0 unless the result is
    #: a consistent model.
    lower_bound: int
    #: The number of errors of a deterministic model on the data.
    n_exceptions: int = 0
    #: The length of the model's used part, in a code that favours regular tables.
    model_bits: float = math.nan
    #: The length of the data given the model.
    data_bits: float = 0.0

    @property
    def bits(self) -> int | None:
        """A deterministic model's exact code length, a stochastic one's `model_bits`, or None."""
        if self.model is None:
            return None
        return self.model.bits if isinstance(self.model, Machine) else math.ceil(self.model_bits)

    @property
    def total_bits(self) -> float | None:
        """The length of the model plus that of the data given the model, or None."""
        return None if self.model is None else self.model_bits + self.data_bits

    @property
    def proved_minimal(self) -> bool:
        """Whether no smaller model in this representation is consistent with the data."""
        return self.bits == self.lower_bound


def get_total_bits(candidate: Candidate) -> float:
    """Return `total_bits` as a sort key, which is infinite for a candidate with no model."""
    return math.inf if candidate.total_bits is None else candidate.total_bits
