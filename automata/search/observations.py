"""The observations that a model must describe, and the rule for whether it generalizes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from automata.data import Data, PrefixTree, Traces
from automata.data.prefix_tree import build_nodes
from automata.machines import Machine
from automata.runtime.arrays import NONE, Int32Array, Int64Array
from automata.runtime.errors import InconsistentDataError
from automata.search.candidate import Candidate, get_total_bits
from automata.search.description_length import (
    compute_baseline_bits,
    compute_machine_bits,
    compute_outlier_bits,
)
from automata.search.mdl import (
    compute_error_bits,
    count_errors,
    find_errors,
    list_outliers,
)
from automata.search.result import Result
from automata.search.schedule import StopReason

# Where prefixes repeat this often on average, new data will mostly repeat them too.
_MIN_MEAN_REPEATS = 4
# The fraction of the baseline that a model may leave unexplained and still generalize. Data that
# never contradicts itself suggests a deterministic system, of which weak statistics say little;
# several episodes that agree with each other suggest it more strongly.
_MAX_UNEXPLAINED = 0.9
_MAX_UNEXPLAINED_IF_CONSISTENT = 0.75
_MAX_UNEXPLAINED_IF_EPISODES_AGREE = 0.5
# Episodes agree if less than this fraction of their repeated steps conflict.
_MAX_CONFLICT_RATE = 0.1


@dataclass(frozen=True)
class Observations:
    """The observations that a description must cover.

    Where the data never contradicts itself, a repeated prefix counts once. Otherwise a model could
    look short by memorizing the first steps, which all episodes share.
    """

    data: Data
    tree: PrefixTree
    #: Rows of (node, observation, count) if `tree` is from a majority vote, or None.
    majority_counts: Int32Array | None = None

    @classmethod
    def from_data(cls, data: Data) -> Self:
        try:
            return cls(data, PrefixTree.from_data(data))
        except InconsistentDataError:
            return cls(data, *PrefixTree.from_majority_vote(data))

    @cached_property
    def node_counts(self) -> Int32Array:
        """Rows of (node, observation, count)."""
        if self.majority_counts is not None:
            return self.majority_counts
        return PrefixTree.from_majority_vote(self.data)[1]

    @cached_property
    def n_conflicts(self) -> int:
        """The observations that differ from the most frequent one after the same actions."""
        if self.majority_counts is None:
            return 0
        nodes, observations, counts = self.majority_counts.T
        return int(counts[observations != self.tree.outputs[nodes]].sum())

    @cached_property
    def baseline_bits(self) -> float:
        """The length of the observations with no model."""
        return compute_baseline_bits(self.count_symbols())

    @property
    def is_consistent(self) -> bool:
        return not self.n_conflicts

    @cached_property
    def ignores_repeats(self) -> bool:
        n_distinct = np.count_nonzero(self.tree.outputs != NONE)
        is_sparse = len(self.data.observation_codes) < _MIN_MEAN_REPEATS * n_distinct
        return self.is_consistent and bool(is_sparse)

    def count_symbols(self) -> Int64Array:
        codes = self.data.observation_codes
        if self.ignores_repeats:
            codes = self.tree.outputs[self.tree.outputs != NONE]
        return np.bincount(codes, minlength=len(self.data.observations))

    def find_outliers(self, model: Machine) -> Int32Array:
        errors = np.flatnonzero(find_errors(model, self.data))
        if self.ignores_repeats and len(errors):
            nodes = build_nodes(self.data)[2]
            errors = errors[np.unique(nodes[errors], return_index=True)[1]]
        return self.data.observation_codes[errors]

    def measure_machine(self, model: Machine) -> Candidate:
        """Return the candidate of a deterministic model that may contradict the data."""
        model = model.with_support(self.data)
        counts = self.count_symbols()
        return Candidate(
            model,
            0,
            count_errors(model, self.data),
            model_bits=compute_machine_bits(model),
            data_bits=compute_outlier_bits(
                self.find_outliers(model), int(counts.sum()), len(counts)
            ),
        )

    def build_result(
        self, candidates: dict[str, Candidate], name: str, stop_reason: StopReason
    ) -> Result:
        best, data = candidates[name], self.data
        assert best.model is not None
        n_repeats = len(data.observation_codes) - np.count_nonzero(self.tree.outputs != NONE)
        if isinstance(data, Traces) and self.n_conflicts < _MAX_CONFLICT_RATE * n_repeats:
            limit = _MAX_UNEXPLAINED_IF_EPISODES_AGREE
        else:
            limit = _MAX_UNEXPLAINED_IF_CONSISTENT if self.is_consistent else _MAX_UNEXPLAINED
        result = Result(
            best.model,
            candidates,
            stop_reason,
            baseline_bits=self.baseline_bits,
            generalizes=check_generalization(best, self.baseline_bits, limit),
        )
        if not (best.n_exceptions and isinstance(best.model, Machine)):
            return result
        n_observed = len(data.observation_codes)
        return replace(
            result,
            disbelieved=list_outliers(best.model, data),
            noise_rate=best.n_exceptions / n_observed,
            exception_bits=compute_error_bits(
                best.n_exceptions, n_observed, len(data.observations)
            ),
        )


def check_generalization(
    candidate: Candidate, baseline_bits: float, limit: float = _MAX_UNEXPLAINED
) -> bool:
    """A valid code saves b bits on structureless data with a probability of at most 2 ** -b."""
    is_shorter = get_total_bits(candidate) < baseline_bits
    return is_shorter and candidate.data_bits <= limit * baseline_bits
