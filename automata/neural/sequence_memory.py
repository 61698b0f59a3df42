"""Associative memory for sequences, by the projection rule (Guyon and others, 1988)."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import networkx as nx

from automata.draw import Drawable
from automata.runtime import limits
from automata.runtime.errors import (
    AutomataError,
    InconsistentDataError,
    LimitError,
    NotFittedError,
    format_count,
    truncate_repr,
    wrap_field_errors,
)
from automata.runtime.mixins import DictEqualityMixin
from automata.runtime.pickling import export_array, pickle_as_state
from automata.runtime.validation import check_int, require_table_fits
lazy from automata.draw.subgraph import Graph

type Patterns = NDArray[np.int8]
#: Consecutive patterns, as indices into `patterns_`.
type Context = tuple[int, ...]

_MAX_RELAXATION_STEPS = 200
# Saturating linear units with a gain just above 1 have larger basins than threshold units.
_GAIN = 1.1
_MIN_MARGIN = 1e-6


def _check_patterns(name: str, value: Any, allowed_values: tuple[int, ...]) -> Patterns:
    try:
        array = np.asarray(value)
    except ValueError:
        raise AutomataError(f"the patterns of {name} differ in length") from None
    if array.dtype.kind not in "iuf" or not array.size or not np.isin(array, allowed_values).all():
        raise AutomataError(
            f"{name} must be a non-empty array of the values {allowed_values}, not "
            f"{truncate_repr(value)}; convert bits with 2 * bits - 1"
        )
    return array.astype(np.int8)


@pickle_as_state("neural.sequence_memory")
class SequenceMemory(DictEqualityMixin, Drawable):
    """A network of threshold units that maps the last `order` patterns to the next one.

    The weights are the successors times the pseudoinverse of their contexts, so correlated
    patterns are stored exactly too. The same rule, applied autoassociatively, corrects a cue.

    Parameters
    ----------
    order
        The number of patterns in a context. None selects the smallest that stores the sequences.

    Attributes
    ----------
    order_
        The order in use.
    patterns_
        The distinct stored patterns, one per row.
    """

    representation: ClassVar[str] = "sequence_memory"
    order_: int
    patterns_: Patterns

    def __init__(self, order: int | None = None) -> None:
        self.order = order
        self._sequences: list[Context] = []

    def fit(self, sequences: Iterable[ArrayLike]) -> Self:
        """Store sequences, replacing any earlier ones.

        Parameters
        ----------
        sequences
            Arrays ``[step][unit]`` of -1 and 1, or one such array.
            A cycle ends with its first pattern.

        Returns
        -------
        Self
            This memory.

        Raises
        ------
        AutomataError
            If the input is malformed, or no permitted order stores every transition.
        """
        items = list(sequences) if np.iterable(sequences) else []
        arrays = [_check_patterns(f"sequences[{i}]", item, (-1, 1)) for i, item in enumerate(items)]
        if len({array.shape[-1:] for array in arrays}) != 1:
            raise AutomataError("sequences must be one or more arrays with equal numbers of units")
        if all(array.ndim == 1 for array in arrays):
            arrays = [np.stack(arrays)]
        if any(array.ndim != 2 or len(array) < 2 for array in arrays):
            raise AutomataError("each sequence must be an array [step][unit] of 2 or more steps")
        ids: dict[bytes, int] = {}
        encoded = [tuple(ids.setdefault(row.tobytes(), len(ids)) for row in a) for a in arrays]
        patterns = np.frombuffer(b"".join(ids), np.int8).reshape(len(ids), -1)
        # A sequence must be longer than the order, or none of its transitions would be stored.
        max_order = min(min(map(len, encoded)) - 1, limits.MAX_MARKOV_ORDER)
        orders = range(1, max_order + 1)
        if self.order is not None:
            orders = orders[check_int("order", self.order, 1, max_order) - 1 :][:1]
        for order in orders:
            if (problem := self._store_transitions(encoded, patterns, order)) is None:
                return self
        raise InconsistentDataError(f"cannot store the sequences: with order={order}, {problem}")

    def _store_transitions(
        self, sequences: list[Context], patterns: Patterns, order: int
    ) -> str | None:
        """Compute the weights, or return the reason why `order` is insufficient."""
        successors: dict[Context, int] = {}
        for index, ids in enumerate(sequences):
            for step in range(order, len(ids)):
                if successors.setdefault(ids[step - order : step], ids[step]) != ids[step]:
                    return f"sequences[{index}][{step}] and another pattern follow the same context"
        n_inputs = order * patterns.shape[1]
        if len(successors) > n_inputs:
            return f"{len(successors):,} transitions exceed the capacity of {n_inputs:,}"
        if len(successors) * n_inputs > limits.MAX_NETWORK_WEIGHTS:
            raise LimitError(
                f"{len(successors):,} transitions of {n_inputs:,} inputs exceed "
                f"MAX_NETWORK_WEIGHTS={limits.MAX_NETWORK_WEIGHTS:,}"
            )
        contexts = patterns[np.array(list(successors))].reshape(-1, n_inputs).astype(float)
        targets = patterns[list(successors.values())].astype(float)
        # The weights stay factored as projection @ targets, whose rank is at most len(successors).
        projection = contexts.T @ np.linalg.pinv(contexts @ contexts.T, 1e-12, hermitian=True)
        if (contexts @ projection @ targets * targets).min() < _MIN_MARGIN:
            return "the contexts are linearly dependent"
        self._sequences, self.patterns_, self.order_ = sequences, patterns, order
        self._projection, self._contexts, self._successors = projection, contexts, successors
        self._targets = targets
        self._pattern_ids = {row.tobytes(): index for index, row in enumerate(patterns)}
        self._final_contexts = {ids[-order:] for ids in sequences} - successors.keys()
        return None

    def recall(self, cue: ArrayLike, length: int) -> Patterns:
        """Return the `length` patterns after `cue`. The last pattern of a sequence repeats.

        Parameters
        ----------
        cue
            A pattern, or consecutive patterns, possibly with errors. 0 marks an unknown unit.
        length
            The number of patterns to return.

        Returns
        -------
        numpy.ndarray
            An array ``[step][unit]`` of -1 and 1.

        Raises
        ------
        AutomataError
            If `cue` is malformed or ambiguous, or the network does not reach a stored sequence.
        """
        self._require_fitted()
        n_units, order = self.patterns_.shape[1], self.order_
        rows = np.atleast_2d(_check_patterns("cue", cue, (-1, 0, 1)))
        if rows.shape[1:] != (n_units,):
            raise AutomataError(f"cue must have {n_units} units, not the shape {np.shape(cue)}")
        require_table_fits(length := check_int("length", length), n_units)
        rows = rows[-order:]
        ids = self._match_cue(rows)
        # A cue that is shorter than the order, or ends a sequence, is no input of the weights.
        if len(rows) == order and ids not in self._final_contexts:
            ids = self._relax_cue(rows)
        # `fit` verified that the weights map each stored context to its successor.
        recalled = list(ids[len(rows) :])
        while len(recalled) < length:
            if ids in self._successors:
                ids = (*ids[1:], self._successors[ids])
            recalled.append(ids[-1])
        return self.patterns_[recalled[:length]]

    def _relax_cue(self, rows: Patterns) -> Context:
        """Iterate the autoassociative projection rule until the state is a stored context."""
        state = rows.ravel().astype(float)
        for _ in range(_MAX_RELAXATION_STEPS):
            signs = np.sign(state).astype(np.int8).reshape(rows.shape)
            ids = tuple(self._pattern_ids.get(row.tobytes(), -1) for row in signs)
            if ids in self._successors:
                return ids
            state = np.clip(_GAIN * state @ self._projection @ self._contexts, -1, 1)
        raise AutomataError(
            "the network did not converge to a stored pattern: cue has too many errors for "
            f"{len(self._successors):,} transitions on {rows.size:,} inputs"
        )

    def _match_cue(self, rows: Patterns) -> Context:
        """Return the stored context whose first patterns have the greatest overlap with `rows`."""
        order, size = self.order_, len(rows)
        windows = [*self._successors, *self._final_contexts]
        if size < order:
            # Near the end of a sequence, a window is padded with the last pattern.
            padded = [ids + ids[-1:] * (order - size) for ids in self._sequences]
            windows = [ids[i : i + order] for ids in padded for i in range(len(ids) - order + 1)]
        overlaps = self.patterns_ @ rows.T.astype(np.float32)
        scores = overlaps[np.array(windows)[:, :size], np.arange(size)].sum(axis=1)
        matches = {windows[index] for index in np.flatnonzero(scores == scores.max())}
        if len(matches) > 1:
            raise AutomataError(
                f"cue matches {len(matches)} stored contexts equally well; pass "
                f"{format_count(order, 'consecutive pattern')} with fewer errors"
            )
        return matches.pop()

    @property
    def weights_(self) -> NDArray[np.float64]:
        """The matrix W for which ``sign(W @ context.ravel())`` is the next pattern."""
        self._require_fitted()
        require_table_fits(len(self._projection), self.patterns_.shape[1])
        return np.asarray(self._projection @ self._targets).T

    def _require_fitted(self) -> None:
        if not self._sequences:
            raise NotFittedError("SequenceMemory is not fitted; call fit first")

    def to_networkx(self) -> Graph:
        """Return the stored transitions, between nodes that are row indices of `patterns_`."""
        self._require_fitted()
        graph: Graph = nx.MultiDiGraph(caption="Each node is a stored pattern.")
        graph.add_nodes_from((index, {"label": str(index)}) for index in range(len(self.patterns_)))
        edges = dict.fromkeys(pair for ids in self._sequences for pair in pairwise(ids))
        graph.add_edges_from(list(edges))
        return graph

    def to_dict(self) -> dict[str, Any]:
        """Return the patterns and the sequences, which determine the weights, as JSON values."""
        self._require_fitted()
        return {
            "order": self.order_,
            "selects_order": self.order is None,
            "patterns": export_array(self.patterns_),
            "sequences": list(map(list, self._sequences)),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        """Validate a result of `to_dict` and return the model."""
        with wrap_field_errors("sequence memory"):
            patterns = _check_patterns("patterns", fields["patterns"], (-1, 1))
            sequences = [[check_int("an index", i) for i in ids] for ids in fields["sequences"]]
            model = cls(fields["order"]).fit(patterns[ids] for ids in sequences)
            model.order = None if fields["selects_order"] else model.order
        return model

    def _get_state(self) -> dict[str, Any]:
        return self.to_dict() if self._sequences else {"order": self.order}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls.from_dict(state) if "patterns" in state else cls(state["order"])

    def __repr__(self) -> str:
        if not self._sequences:
            return f"SequenceMemory(order={self.order})"
        n_patterns, n_units = self.patterns_.shape
        return (
            f"<SequenceMemory: {n_patterns:,} patterns of {n_units:,} units, order {self.order_}>"
        )
