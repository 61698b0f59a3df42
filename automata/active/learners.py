"""The interface between the learning loop and a learner, and its kernel implementation."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from automata._core.active.learner import Learner
from automata._core.active.lsharp import LSharp
from automata._core.active.lstar import LStar
from automata._core.active.query_cache import QueryCache
from automata._core.active.ttt import TTT
from automata.active.hypotheses import Hypothesis
from automata.runtime.arrays import NONE, Int32Array

ALGORITHMS: dict[str, type[Learner]] = {"lsharp": LSharp, "ttt": TTT, "lstar": LStar}


class ActiveLearner(ABC):
    """Builds and refines a hypothesis by membership queries."""

    @property
    @abstractmethod
    def n_states(self) -> int:
        """The current number of states."""

    @abstractmethod
    def build_hypothesis(self) -> None:
        """Build the first hypothesis."""

    @abstractmethod
    def refine_hypothesis(self, word: Int32Array) -> bool:
        """Refine until the hypothesis agrees on `word`. Return whether it was a counterexample."""

    @abstractmethod
    def get_hypothesis(self) -> Hypothesis:
        """Return the hypothesis of a finished round."""

    @abstractmethod
    def get_partial_hypothesis(self) -> Hypothesis | None:
        """Return a completed hypothesis after an exception, or None if no output is known."""

    def test_assumptions(self) -> Int32Array | None:
        """Test what the hypothesis assumes without a query; return a counterexample or None."""
        return None


#: Returns a learner for a query cache and a seed.
type LearnerFactory = Callable[[QueryCache, int], ActiveLearner]


class KernelLearner(ActiveLearner):
    """One of `ALGORITHMS`."""

    def __init__(self, algorithm: str, max_states: int, cache: QueryCache, seed: int) -> None:
        self._kernel = ALGORITHMS[algorithm](cache, max_states, seed)
        self._is_labelled = cache.sul.is_labelled

    @property
    def n_states(self) -> int:
        return self._kernel.n_states

    def build_hypothesis(self) -> None:
        self._kernel.build_hypothesis()

    def refine_hypothesis(self, word: Int32Array) -> bool:
        return self._kernel.refine_hypothesis(word)

    def get_hypothesis(self) -> Hypothesis:
        return Hypothesis.from_learner(self._kernel, self._is_labelled)

    def get_partial_hypothesis(self) -> Hypothesis | None:
        return Hypothesis.from_partial_learner(self._kernel, self._is_labelled)


def query_outputs(cache: QueryCache, word: Int32Array) -> Int32Array:
    """Query `word`, and return the output after each action, or NONE where it is unobservable."""
    cache.query_output(word)
    return np.array(cache.get_cached_outputs(word.tolist())[1:], np.int32)


def find_mismatch(cache: QueryCache, hypothesis: Hypothesis, word: Int32Array) -> Int32Array | None:
    """Query `word`, and return its shortest prefix that is a counterexample, or None."""
    outputs = query_outputs(cache, word)
    indices = np.flatnonzero((outputs != hypothesis.predict_outputs(word)) & (outputs != NONE))
    return word[: indices[0] + 1] if len(indices) else None
