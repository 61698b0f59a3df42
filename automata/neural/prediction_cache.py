"""Cached and batched queries to a language model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from automata.data import Alphabet, Symbol
from automata.runtime.arrays import NONE, Float64Array, Int64Array
from automata.runtime.errors import AutomataError, truncate_repr

#: From prefixes to ``[prefix][symbol]``, with one more column for the end of the sequence.
type Predictor = Callable[[list[tuple[Any, ...]]], Any]

# Allows for a softmax in half precision.
_SUM_TOLERANCE = 0.01


class QueryLimitReached(Exception):
    """The next batch of prefixes would exceed `max_queries`."""


class PredictionCache:
    """A prefix tree with the next-symbol distribution of each node; node 0 is the empty prefix.

    No prefix is queried twice, and none of probability 0 is queried at all.
    """

    def __init__(
        self,
        predict_next: Predictor,
        symbols: Alphabet,
        batch_size: int,
        max_queries: int,
        check_cancelled: Callable[[], None],
    ) -> None:
        self.symbols = symbols
        self.prefixes: list[tuple[Symbol, ...]] = []
        #: ``[node][symbol]``. Rows beyond ``len(self)`` are unused capacity.
        self.predictions: Float64Array = np.zeros((1, len(symbols) + 1))
        self._predict_next = predict_next
        self._batch_size = batch_size
        self._max_queries = max_queries
        self._check_cancelled = check_cancelled
        self._children: dict[int, int] = {}
        self._append_nodes([()])

    def __len__(self) -> int:
        return len(self.prefixes)

    def get_children(self, nodes: Int64Array, codes: Int64Array) -> Int64Array:
        """Return the child of each node by its symbol code, and query those that are new.

        The two arrays broadcast. The result is NONE for a node that is NONE, and for a symbol of
        probability 0.
        """
        self._check_cancelled()
        nodes, codes = np.broadcast_arrays(nodes, codes)
        n_symbols = len(self.symbols)
        is_possible = (nodes != NONE) & (self.predictions[nodes, codes] > 0)
        keys = (nodes * n_symbols + codes)[is_possible].tolist()
        new_keys = [key for key in dict.fromkeys(keys) if key not in self._children]
        if len(self) + len(new_keys) > self._max_queries:
            raise QueryLimitReached
        symbols = list(self.symbols) if new_keys else []
        for start in range(0, len(new_keys), self._batch_size):
            self._check_cancelled()
            batch = new_keys[start : start + self._batch_size]
            self._append_nodes(
                [(*self.prefixes[key // n_symbols], symbols[key % n_symbols]) for key in batch]
            )
            self._children.update(zip(batch, range(len(self) - len(batch), len(self)), strict=True))
        children = np.full(nodes.shape, NONE, np.int64)
        children[is_possible] = list(map(self._children.__getitem__, keys))
        return children

    def _append_nodes(self, prefixes: list[tuple[Symbol, ...]]) -> None:
        rows = _check_predictions(self._predict_next(list(prefixes)), prefixes, len(self.symbols))
        end = len(self) + len(rows)
        if end > len(self.predictions):
            n_added = min(2 * end, self._max_queries) - len(self.predictions)
            self.predictions = np.pad(self.predictions, ((0, n_added), (0, 0)))
        self.predictions[len(self) : end] = rows
        self.prefixes += prefixes


def compute_total_variation(left: Float64Array, right: Float64Array) -> Float64Array:
    """Return the total variation distance between distributions along the last axis."""
    differences = left - right
    # einsum is faster than sum on a short axis.
    return np.asarray(np.einsum("...i->...", np.abs(differences, out=differences)) / 2)


def _check_predictions(
    result: Any, prefixes: Sequence[tuple[Symbol, ...]], n_symbols: int
) -> Float64Array:
    """Return `result`, which may be a PyTorch tensor, as normalized rows."""
    try:
        values = result.detach().cpu().double().numpy() if hasattr(result, "detach") else result
        rows = np.asarray(values).astype(np.float64, casting="same_kind")
    except TypeError, ValueError:
        raise AutomataError(
            f"predict_next must return an array of probabilities, not {truncate_repr(result)}"
        ) from None
    if rows.shape != (shape := (len(prefixes), n_symbols + 1)):
        raise AutomataError(
            f"predict_next returned the shape {rows.shape}, not {shape}: it needs one row per "
            f"prefix, with a column for each symbol of alphabet and a last column for the end"
        )
    with np.errstate(invalid="ignore", over="ignore"):
        totals = rows.sum(axis=1)
    is_valid = (rows >= 0).all(axis=1) & (np.abs(totals - 1) <= _SUM_TOLERANCE)
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise AutomataError(
            f"predict_next returned {truncate_repr(rows[index].round(4).tolist())} for the prefix "
            f"{truncate_repr(prefixes[index])}, but a row must be nonnegative and sum to 1; apply "
            f"a softmax to logits, and renormalize a subset of a vocabulary"
        )
    return np.asarray(rows / totals[:, None])
