"""Model averaging: a uniform mixture of models of event logs."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
lazy import networkx as nx

from automata.draw.subgraph import Graph
from automata.runtime.arrays import Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, truncate_repr, wrap_field_errors
from automata.runtime.pickling import pickle_as_saved
from automata.runtime.validation import check_random_state
from automata.stochastic import networkx_export
from automata.stochastic.base import SequenceModel, Signature
from automata.stochastic.batches import SequenceBatch
from automata.stochastic.hidden_automaton import HiddenAutomaton
from automata.stochastic.markov import MarkovChain
from automata.stochastic.pdfa import ProbabilisticAutomaton

type Member = ProbabilisticAutomaton | MarkovChain | HiddenAutomaton

_MEMBER_TYPES: dict[str, type[Member]] = {
    member_type.representation: member_type
    for member_type in (ProbabilisticAutomaton, MarkovChain, HiddenAutomaton)
}
# Replaces a log probability of -inf, so that a step which no member allows changes no weight.
_MIN_LOG_PROBABILITY = -1e4


@pickle_as_saved("stochastic.mixture")
class Mixture(SequenceModel):
    """The average of several models: each sequence comes from one of them, chosen uniformly.

    Parameters
    ----------
    members
        Probabilistic automata, Markov chains or hidden automata without actions. They must have the
        same symbols in the same order, and either all or none must predict sequence ends.

    Examples
    --------
    >>> members = [HiddenAutomaton("a", [1], [[[1 - end]]], [end]) for end in (0.25, 0.75)]
    >>> Mixture(members).predict_next()
    {'a': 0.5, END: 0.5}
    """

    representation: ClassVar[str] = "mixture"

    def __init__(self, members: Iterable[Member]) -> None:
        self.members = tuple(members)
        member_types = tuple(_MEMBER_TYPES.values())
        if not self.members or not all(isinstance(member, member_types) for member in self.members):
            raise AutomataError(
                f"members must be one or more probabilistic automata, Markov chains or hidden "
                f"automata, not {truncate_repr(self.members)}"
            )
        symbols = list(self.signature.symbols)
        for index, member in enumerate(self.members):
            if member.signature.actions:
                raise AutomataError(
                    f"members[{index}] has actions, which a Mixture does not support"
                )
            if member.has_ends != self.has_ends or list(member.signature.symbols) != symbols:
                raise AutomataError(
                    f"members[{index}] and members[0] differ in symbols or has_ends"
                )

    @property
    def signature(self) -> Signature:
        return self.members[0].signature

    @property
    def has_ends(self) -> bool:
        """Whether the members also predict where a sequence ends."""
        return self.members[0].has_ends

    @property
    def size(self) -> int:
        """The total number of states of the members."""
        return sum(member.size for member in self.members)

    def _score_batch_steps(self, batch: SequenceBatch) -> tuple[Float64Array, Float64Array | None]:
        steps, ends = zip(
            *(member._score_batch_steps(batch) for member in self.members), strict=True
        )
        if not self.has_ends:
            return _mix_steps(np.array(steps), batch.offsets, 0.0), None
        offsets = batch.offsets + np.arange(len(batch.offsets))
        mixed = _mix_steps(np.insert(steps, batch.offsets[1:], ends, axis=1), offsets, 0.0)
        return np.delete(mixed, offsets[1:] - 1), mixed[offsets[1:] - 1]

    def _get_filter_state(self, filter_state: Any) -> tuple[list[Any], Float64Array]:
        """Return each member's filter state, and the members' log weights."""
        n_members = len(self.members)
        return filter_state or ([None] * n_members, np.full(n_members, -np.log(n_members)))

    def _advance_filter(self, filter_state: Any, batch: SequenceBatch) -> tuple[Any, Float64Array]:
        states, log_weights = self._get_filter_state(filter_state)
        results = [
            member._advance_filter(state, batch)
            for member, state in zip(self.members, states, strict=True)
        ]
        steps = np.array([member_steps for _, member_steps in results])
        totals = log_weights + np.maximum(steps, _MIN_LOG_PROBABILITY).sum(axis=1)
        new_state = [state for state, _ in results], totals - np.logaddexp.reduce(totals)
        return new_state, _mix_steps(steps, batch.offsets, log_weights[:, None])

    def _export_filter_state(self, filter_state: Any) -> Any:
        return np.exp(self._get_filter_state(filter_state)[1])

    def _compute_forecast(self, filter_state: Any, actions: Int32Array) -> Any:
        states, log_weights = self._get_filter_state(filter_state)
        forecast: dict[Any, float] = {}
        for member, state, weight in zip(self.members, states, np.exp(log_weights), strict=True):
            for symbol, probability in member._compute_forecast(state, actions).items():
                forecast[symbol] = forecast.get(symbol, 0.0) + float(weight * probability)
        return forecast

    def _sample_batch(self, episodes: int, length: int | None, seed: int) -> SequenceBatch:
        rng = check_random_state(seed)
        seeds = rng.integers(2**31, size=len(self.members)).tolist()
        batches = [
            member._sample_batch(episodes, length, member_seed)
            for member, member_seed in zip(self.members, seeds, strict=True)
        ]
        return _choose_sequences(batches, rng)

    def _generate_batch(
        self, offsets: Int64Array, actions: Int32Array | None, rng: np.random.Generator
    ) -> SequenceBatch:
        batches = [member._generate_batch(offsets, actions, rng) for member in self.members]
        return _choose_sequences(batches, rng)

    def _build_graph(self, min_probability: float) -> Graph:
        caption = f"Each of the {len(self.members)} automata produces an equal share of sequences."
        graph = networkx_export.create_graph(self.representation, caption, min_probability)
        graphs = (member._build_graph(min_probability) for member in self.members)
        union = nx.disjoint_union_all(list(graphs))
        graph.add_nodes_from(union.nodes(data=True))
        graph.add_edges_from(union.edges(data=True))
        return graph

    def to_dict(self) -> dict[str, Any]:
        return {
            "members": [
                {"representation": member.representation, **member.to_dict()}
                for member in self.members
            ]
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        with wrap_field_errors():
            return cls(
                _MEMBER_TYPES[member["representation"]].from_dict(member)
                for member in fields["members"]
            )

    def __repr__(self) -> str:
        return f"<Mixture of {len(self.members)} models: {self._format_counts()}>"


def _mix_steps(
    steps: Float64Array, offsets: Int64Array, log_weights: Float64Array | float
) -> Float64Array:
    """Return the mixture's log probability of each step, from those in ``steps[member][step]``."""
    finite_steps = np.maximum(steps, _MIN_LOG_PROBABILITY)
    # Only differences between members matter, and they keep the running sums small.
    excess = finite_steps - finite_steps.max(axis=0)
    totals = np.cumsum(excess, axis=1) - excess
    posteriors = log_weights + totals - totals[:, np.repeat(offsets[:-1], np.diff(offsets))]
    return np.asarray(np.logaddexp.reduce(posteriors + steps) - np.logaddexp.reduce(posteriors))


def _choose_sequences(batches: list[SequenceBatch], rng: np.random.Generator) -> SequenceBatch:
    """Return, for each index, the sequence of a uniformly random batch."""
    count = len(batches[0])
    lengths = np.concatenate([batch.lengths for batch in batches])
    codes = np.concatenate([batch.codes for batch in batches])
    union = SequenceBatch(np.append(0, np.cumsum(lengths)), batches[0].symbols, codes)
    return union.take(count * rng.integers(len(batches), size=count) + np.arange(count))
