"""Black boxes: classifiers of whole words, which are queried in batches."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from typing import Any, Self

import numpy as np

from automata.data import Alphabet, Symbol
from automata.neural.base import CancelCheck, HiddenStates
from automata.neural.black_box import OpaqueNetwork, disable_gradients
from automata.runtime.arrays import Float64Array, Int32Array
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.pickling import State, pickle_as_state
from automata.runtime.validation import check_int

#: A word as action codes.
type Word = tuple[int, ...]

_MAX_CACHED_WORDS = 1_000_000


@pickle_as_state("neural.black_box")
class BlackBox(OpaqueNetwork):
    """A classifier with no accessible hidden state; its state is the word that it has read."""

    step_cost = 2000

    def __init__(
        self,
        function: Any,
        alphabet: Iterable[Symbol],
        batch_size: int | None = None,
        max_length: int | None = None,
    ) -> None:
        self._function = function
        self.actions = Alphabet(alphabet, "action")
        if not callable(function) or not self.actions:
            raise AutomataError(
                f"expected a function of words and its alphabet, not "
                f"{truncate_repr(function)} and {format_values(self.actions)}"
            )
        self.batch_size = None if batch_size is None else check_int("batch_size", batch_size, 1)
        self.max_length = None if max_length is None else check_int("max_length", max_length, 1)
        self.start = np.fromiter([()], object)
        self._cache: dict[Word, int] | None = None

    @contextmanager
    def cache_labels(self) -> Iterator[None]:
        """Query each word only once in the block. The classifier may change between blocks."""
        self._cache = {}
        try:
            yield
        finally:
            self._cache = None

    def compute_scores(
        self, words: Int32Array, check_cancelled: CancelCheck
    ) -> Float64Array | None:
        """Return ``[word, label]``, highest for each word's label, or None without scores."""
        return None

    def classify_words(self, words: Sequence[Word], check_cancelled: CancelCheck) -> list[int]:
        """Return the label codes of `words`, which have equal lengths."""
        if words and self.max_length is not None and len(words[0]) > self.max_length:
            raise AutomataError(
                f"a word of length {len(words[0]):,} exceeds max_length={self.max_length:,}"
            )
        cache = {} if self._cache is None else self._cache
        if len(cache) > _MAX_CACHED_WORDS:
            cache.clear()
        new_words = [word for word in dict.fromkeys(words) if word not in cache]
        with disable_gradients():
            for batch in batched(new_words, self.batch_size or 256, strict=False):
                if check_cancelled is not None:
                    check_cancelled()
                labels = self._query_labels(batch, check_cancelled)
                cache.update(zip(batch, labels.tolist(), strict=True))
        return [cache[word] for word in words]

    def _query_labels(self, words: Sequence[Word], check_cancelled: CancelCheck) -> Int32Array:
        symbols = tuple(self.actions)
        arguments = [tuple(map(symbols.__getitem__, word)) for word in words]
        if self.batch_size is None:
            labels = []
            for argument in arguments:
                if check_cancelled is not None:
                    check_cancelled()
                labels.append(self._function(argument))
            return self._encode_labels(labels)
        labels = self._function(arguments)
        if isinstance(labels, str) or not (
            getattr(labels, "ndim", 1) and hasattr(labels, "__len__") and len(labels) == len(words)
        ):
            raise AutomataError(
                f"with batch_size={self.batch_size}, the function must return one label for each "
                f"of the {len(words):,} words in its list, not {truncate_repr(labels)}"
            )
        return self._encode_labels(list(labels))

    def classify_batch(self, words: Int32Array, check_cancelled: CancelCheck = None) -> Int32Array:
        rows = list(map(tuple, words.tolist()))
        return np.array(self.classify_words(rows, check_cancelled), np.int32)

    @property
    def initial_label(self) -> int:
        return self.classify_words([()], None)[0]

    def run_batch(
        self, states: HiddenStates, words: Int32Array, check_cancelled: CancelCheck = None
    ) -> tuple[HiddenStates, Int32Array]:
        labels = np.empty(words.shape, np.int32)
        for step, actions in enumerate(words.T.tolist()):
            prefixes = [(*state, action) for state, action in zip(states, actions, strict=True)]
            labels[:, step] = self.classify_words(prefixes, check_cancelled)
            states = np.fromiter(prefixes, object)
        return states, labels

    def unroll_tree(
        self, parents: Int32Array, incoming: Int32Array, check_cancelled: CancelCheck = None
    ) -> tuple[HiddenStates, Int32Array]:
        states = self.start.repeat(len(parents))
        for node in range(1, len(parents)):
            states[node] = *states[parents[node]], int(incoming[node])
        labels = [self.classify_words([word], check_cancelled)[0] for word in states]
        return states, np.array(labels, np.int32)

    def compute_state_keys(self, states: HiddenStates) -> Sequence[Hashable]:
        return list(states)

    def compute_coordinates(self, states: HiddenStates) -> Float64Array:
        raise AutomataError("expected a network with hidden states, not a black box")

    def __repr__(self) -> str:
        return f"<BlackBox: {len(self.actions):,} actions>"

    def _get_state(self) -> State:
        return {
            "actions": self.actions,
            "function": self._function,
            "batch_size": self.batch_size,
            "max_length": self.max_length,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        options = state.get("batch_size"), state.get("max_length")
        return cls(state["function"], state["actions"], *options)


def from_function(
    function: Callable[[Any], Any],
    alphabet: Iterable[Symbol],
    *,
    batch_size: int | None = None,
    max_length: int | None = None,
) -> BlackBox:
    """Wrap a classifier of words as a black box for `extract` and `verify`.

    Parameters
    ----------
    function
        Maps a tuple of symbols to its label, or is an object with such a ``classify`` method.
    alphabet
        The input symbols.
    batch_size
        If given, `function` maps a list of at most this many tuples to a sequence of labels. The
        words of one list have equal lengths, so they need no padding.
    max_length
        The length of the longest word that `function` can take.

    Returns
    -------
    BlackBox
        A network that can be refuted or checked up to a length, but not certified.

    Raises
    ------
    AutomataError
        If `function` is not callable, or `alphabet` is empty.

    Examples
    --------
    >>> from automata import neural
    >>> parity = from_function(lambda words: [sum(word) % 2 for word in words], [0, 1],
    ...                        batch_size=512)
    >>> neural.extract(parity)
    <Extraction: moore, 2 states, unknown>
    """
    return BlackBox(getattr(function, "classify", function), alphabet, batch_size, max_length)
