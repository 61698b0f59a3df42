"""Nondeterministic probabilistic automata, whose state is hidden."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from automata._core.stochastic.edge_viterbi import decode_transitions
from automata._core.stochastic.expected_counts import filter_steps
from automata._core.stochastic.sampling import sample_columns
from automata.data import Alphabet, Data, Symbol
from automata.draw.labels import format_symbol
from automata.draw.subgraph import Graph
from automata.runtime.arrays import BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import wrap_field_errors
from automata.runtime.limits import MAX_STEPS
from automata.runtime.pickling import pickle_as_saved
from automata.runtime.validation import check_int, check_random_state
from automata.stochastic import networkx_export, serialization
from automata.stochastic.backoff_transitions import encode_labels
from automata.stochastic.base import SequenceModel, Signature
from automata.stochastic.batches import SequenceBatch, Sequences
from automata.stochastic.lockstep_sampling import sample_in_lockstep
from automata.stochastic.padded_weights import compute_logs
from automata.stochastic.pdfa import END
from automata.stochastic.validation import check_distributions, check_finite_array


@pickle_as_saved("stochastic.hidden_automaton")
class HiddenAutomaton(SequenceModel):
    """A probabilistic automaton in which a symbol may lead from a state to several states.

    It includes HMMs with sequence ends, whose next state does not depend on the symbol.

    Parameters
    ----------
    symbols
        The symbols, in the order of `transitions`.
    start
        The probability of starting in each state.
    transitions
        ``[symbol][source][target]``: the probability of a symbol and a target, given the source.
    ends
        The probability of ending in each state. With the state's transitions, it sums to 1.
    support
        The expected training count of each transition. If given, the graph omits those below 1/2.

    Examples
    --------
    >>> transitions = [[[0.5, 0.5], [0, 0]], [[0, 0], [0.5, 0]]]
    >>> HiddenAutomaton("ab", [1, 0], transitions, [0, 0.5]).predict_next("a")
    {'a': 0.5, 'b': 0.25, END: 0.25}
    """

    representation: ClassVar[str] = "hidden_automaton"

    def __init__(
        self,
        symbols: Iterable[Symbol],
        start: ArrayLike,
        transitions: ArrayLike,
        ends: ArrayLike,
        *,
        support: ArrayLike | None = None,
    ) -> None:
        self.symbols = Alphabet(symbols, "symbol")
        self.start = check_distributions("start", start, (None,))
        size = len(self.start)
        shape = len(self.symbols), size, size
        self.transitions = _copy_readonly("transitions", transitions, shape)
        self.ends = _copy_readonly("ends", ends, (size,))
        self.support = None if support is None else _copy_readonly("support", support, shape)
        check_distributions("transitions with ends", self._get_outcomes(), (size, None))

    @property
    def signature(self) -> Signature:
        return Signature(self.symbols, Alphabet((), "action"))

    @property
    def size(self) -> int:
        return len(self.start)

    @property
    def has_ends(self) -> bool:
        """Whether the model also predicts where a sequence ends, which it always does."""
        return True

    def _get_outcomes(self) -> Float64Array:
        """Return each state's probabilities of ``symbol * size + target``, and then of the end."""
        steps = self.transitions.transpose(1, 0, 2).reshape(self.size, -1)
        return np.column_stack([steps, self.ends])

    def _filter_batch(
        self, batch: SequenceBatch, belief: Float64Array | None = None
    ) -> tuple[Float64Array, Float64Array, Float64Array]:
        start = self.start if belief is None else belief
        labels = encode_labels(batch, has_ends=True)
        return filter_steps(self.transitions, self.ends, start, labels, batch.offsets)

    def _score_batch_steps(self, batch: SequenceBatch) -> tuple[Float64Array, Float64Array]:
        steps, ends, _ = self._filter_batch(batch)
        return compute_logs(steps), compute_logs(ends)

    def _trace_transitions(self, data: Data) -> Int64Array:
        batch = self._read_batch(data)
        log_transitions, log_ends, log_start = map(
            compute_logs, (self.transitions, self.ends, self.start)
        )
        labels = encode_labels(batch, has_ends=True)
        return decode_transitions(log_transitions, log_ends, log_start, labels, batch.offsets)

    def _advance_filter(self, filter_state: Any, batch: SequenceBatch) -> tuple[Any, Float64Array]:
        steps, _, belief = self._filter_batch(batch, filter_state)
        return belief, compute_logs(steps)

    def _export_filter_state(self, filter_state: Any) -> Any:
        return np.array(self.start if filter_state is None else filter_state)

    def _compute_forecast(self, filter_state: Any, actions: Int32Array) -> Any:
        belief = self._export_filter_state(filter_state)
        belief = belief @ np.linalg.matrix_power(self.transitions.sum(axis=0), len(actions) - 1)
        probabilities = self.transitions.sum(axis=2) @ belief
        end_probability = max(0.0, 1 - float(belief.sum())) + float(belief @ self.ends)
        return dict(zip(self.symbols, probabilities.tolist(), strict=True)) | {END: end_probability}

    def _match_predictions(self, sequences: Sequences) -> BoolArray:
        """Flag each step whose symbol is the most probable one, given the steps before it."""
        batch = self._read_batch(sequences)
        labels = encode_labels(batch, has_ends=True)
        emissions = self.transitions.sum(axis=2)
        is_first = np.isin(np.arange(len(labels)), batch.offsets)
        is_correct = np.zeros(len(labels), bool)
        belief, offsets = self.start, np.arange(2)
        for step, label in enumerate(labels):
            belief = self.start if is_first[step] else belief
            is_correct[step] = (emissions @ belief).argmax() == label
            belief = filter_steps(self.transitions, self.ends, belief, label[None], offsets)[2]
        return is_correct

    def _generate_batch(
        self, offsets: Int64Array, actions: Int32Array | None, rng: np.random.Generator
    ) -> SequenceBatch:
        return self._sample_sequences(len(offsets) - 1, int(np.diff(offsets).max(initial=0)), rng)

    def _sample_batch(self, episodes: int, length: int | None, seed: int) -> SequenceBatch:
        if length is not None:
            return super()._sample_batch(episodes, length, seed)
        episodes = check_int("episodes", episodes, 0, MAX_STEPS)
        return self._sample_sequences(episodes, None, check_random_state(seed))

    def _sample_sequences(
        self, n_sequences: int, length: int | None, rng: np.random.Generator
    ) -> SequenceBatch:
        cumulative = self._get_outcomes().cumsum(axis=1)

        def draw_steps(states: Int32Array) -> tuple[Int32Array, Int32Array]:
            outcomes = sample_columns(cumulative, states.astype(np.int64), rng.random(len(states)))
            codes, targets = np.divmod(outcomes, np.int32(self.size))
            return codes, targets[codes < len(self.symbols)]

        states = rng.choice(self.size, n_sequences, p=self.start)
        return sample_in_lockstep(self.symbols, states, draw_steps, length)

    def _build_graph(self, min_probability: float) -> Graph:
        caption = "An edge shows its symbol and its probability."
        graph = networkx_export.create_graph(self.representation, caption, min_probability)
        nodes = [
            {
                "label": str(state),
                "end_probability": probability,
                "accepting": True,
                "observation": f"end: {networkx_export.format_probability(probability)}",
            }
            if probability >= max(min_probability, np.finfo(float).tiny)
            else {"label": str(state)}
            for state, probability in enumerate(self.ends.tolist())
        ]
        no_edges = np.zeros((1, self.size, self.size))
        networkx_export.add_hidden_states(
            graph, range(self.size), nodes, self.start, no_edges, (), 0.0
        )
        is_shown = self.transitions > 0 if self.support is None else self.support >= 0.5
        is_shown &= self.transitions >= min_probability
        for code, source, target in np.argwhere(is_shown).tolist():
            symbol, probability = self.symbols[code], float(self.transitions[code, source, target])
            label = f"{format_symbol(symbol)}: {networkx_export.format_probability(probability)}"
            edge = {"symbol": symbol, "probability": probability, "label": label}
            if self.support is not None:
                edge["support"] = max(1, round(self.support[code, source, target]))
            edge |= self._annotations.get_edge_attributes(
                (code * self.size + source) * self.size + target
            )
            graph.add_edges_from([(source, target, edge)])
        return graph

    def to_dict(self) -> dict[str, Any]:
        return {
            "symbols": serialization.symbols_to_json(self.symbols),
            "start": self.start.tolist(),
            "transitions": serialization.array_to_json(self.transitions),
            "ends": self.ends.tolist(),
            "support": None if self.support is None else serialization.array_to_json(self.support),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        with wrap_field_errors():
            return cls(
                serialization.symbols_from_json(fields["symbols"]),
                fields["start"],
                serialization.array_from_json(fields["transitions"]),
                fields["ends"],
                support=serialization.array_from_json(fields["support"]),
            )

    def __repr__(self) -> str:
        return f"<HiddenAutomaton: {self._format_counts()}>"


def _copy_readonly(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Float64Array:
    array = np.array(check_finite_array(name, values, shape), float, order="C")
    array.flags.writeable = False
    return array
