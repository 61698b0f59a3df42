"""Probabilistic deterministic finite automata, whose state is a function of the prefix."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, ClassVar, Self

import numpy as np

from automata._core.stochastic.backoff import BackoffAutomaton
from automata.data import Alphabet, Data, Symbol
from automata.draw import picture
from automata.draw.subgraph import Graph
from automata.machines.validation import require_mapping
from automata.runtime.arrays import NONE, BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, truncate_repr, wrap_field_errors
from automata.runtime.pickling import State, pickle_as_saved, pickle_as_state
from automata.stochastic import networkx_export, serialization
from automata.stochastic.backoff_transitions import BackoffTransitions, encode_labels
from automata.stochastic.base import (
    DEFAULT_MIN_PROBABILITY,
    SequenceModel,
    Signature,
    require_known_symbols,
    require_possible_steps,
)
from automata.stochastic.batches import SequenceBatch, Sequences
from automata.stochastic.padded_weights import compute_logs
from automata.stochastic.paths import sample_until_end, trace_path
from automata.stochastic.validation import check_distributions, check_names
lazy from automata.draw.render import Diagram

_MAX_CHUNK_ENTRIES = 1 << 20


@pickle_as_state("stochastic.mark")
class SpecialSymbol(Enum):
    """A key of a prediction that is not in the alphabet."""

    END = "end"

    def __repr__(self) -> str:
        return self.name

    def _get_state(self) -> State:
        return {"value": self.value}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls(state["value"])


#: The key of a prediction for the end of the sequence.
END = SpecialSymbol.END


class ObservableStateModel(SequenceModel):
    """A model whose state is determined by the observed steps."""

    @property
    @abstractmethod
    def _backoff_transitions(self) -> BackoffTransitions: ...

    @property
    def signature(self) -> Signature:
        return Signature(self._backoff_transitions.symbols, self._backoff_transitions.actions)

    @property
    def has_ends(self) -> bool:
        """Whether the model also predicts where a sequence ends."""
        return self._backoff_transitions.has_ends

    @property
    def size(self) -> int:
        return int(self._flag_reachable_states().sum())

    def decode(self, sequence: Iterable[Any]) -> list[Symbol]:
        """Return the state after each step of `sequence`.

        Raises
        ------
        AutomataError
            If a step is unknown or has probability 0.
        """
        batch = self._read_batch([sequence])
        require_known_symbols(batch)
        probabilities, states = self._follow_batch(batch)
        require_possible_steps(batch, compute_logs(probabilities))
        names = {state: self._get_state_name(state) for state in np.unique(states).tolist()}
        return list(map(names.__getitem__, states.tolist()))

    def _get_state_name(self, state: int) -> Symbol:
        return state

    def _match_predictions(self, sequences: Sequences) -> BoolArray:
        """Flag each step whose symbol is the most probable one, given the steps before it."""
        transitions = self._backoff_transitions
        batch = self._read_batch(sequences)
        n_actions = max(1, len(transitions.actions))
        n_symbols = len(transitions.symbols)
        sources = np.roll(self._follow_batch(batch)[1], 1).astype(np.int64)
        sources[batch.first_indices] = transitions.start
        actions = 0 if batch.action_codes is None else batch.action_codes
        contexts, inverse = np.unique(sources * n_actions + actions, return_inverse=True)
        predictions = []
        for chunk in np.array_split(contexts, 1 + len(contexts) * n_symbols // _MAX_CHUNK_ENTRIES):
            labels = (chunk[:, None] % n_actions * transitions.width + np.arange(n_symbols)).ravel()
            states = (chunk // n_actions).repeat(n_symbols)
            offsets = np.arange(len(labels) + 1)
            probabilities = transitions.follow_labels(labels.astype(np.int32), offsets, states)[0]
            predictions.append(probabilities.reshape(-1, n_symbols).argmax(axis=1))
        return np.asarray(np.concatenate(predictions)[inverse] == batch.codes)

    def _format_state_label(self, state: int) -> str:
        return str(self._get_state_name(state))

    def _flag_reachable_states(self) -> BoolArray:
        """Flag the states that are reachable by transitions, which excludes backoff-only states."""
        transitions = self._backoff_transitions
        offsets = transitions.offsets.tolist()
        targets = np.where(
            transitions.labels == transitions.end_label, transitions.start, transitions.targets
        ).tolist()
        is_reached = bytearray(len(transitions.backoff_states))
        queue = [transitions.start]
        is_reached[transitions.start] = True
        for state in queue:
            for target in targets[offsets[state] : offsets[state + 1]]:
                if not is_reached[target]:
                    is_reached[target] = True
                    queue.append(target)
        return np.frombuffer(is_reached, np.bool_)

    def _follow_batch(
        self, batch: SequenceBatch, start: int | None = None
    ) -> tuple[Float64Array, Int32Array]:
        return self._backoff_transitions.follow_labels(
            encode_labels(batch, self.has_ends), batch.offsets, start
        )

    def _trace_transitions(self, data: Data) -> Int64Array:
        batch = self._read_batch(data)
        sources = np.roll(self._follow_batch(batch)[1], 1).astype(np.int64)
        sources[batch.first_indices] = self._backoff_transitions.start
        labels = encode_labels(batch, self.has_ends)
        return np.where(labels < 0, -1, (sources << 32) + labels)

    def _score_batch_steps(self, batch: SequenceBatch) -> tuple[Float64Array, Float64Array | None]:
        transitions = self._backoff_transitions
        probabilities, states = self._follow_batch(batch)
        if not transitions.has_ends:
            return compute_logs(probabilities), None
        final_states = np.append([transitions.start], states)[
            np.where(batch.lengths, batch.offsets[1:], 0)
        ]
        ends = np.full(len(batch), transitions.end_label, np.int32)
        return compute_logs(probabilities), compute_logs(
            transitions.follow_labels(ends, np.arange(len(ends) + 1), final_states)[0]
        )

    def _flag_unseen_steps(self, sequences: Sequences) -> BoolArray:
        batch = self._read_for_scoring(sequences)[0]
        transitions = self._backoff_transitions
        labels = encode_labels(batch, transitions.has_ends)
        offsets = batch.offsets
        if transitions.has_ends:
            labels = np.insert(labels, offsets[1:], transitions.end_label)
            offsets = offsets + np.arange(len(offsets))
        sources = np.roll(transitions.follow_labels(labels, offsets)[1], 1)
        sources[offsets[offsets < len(labels)]] = transitions.start
        return ~transitions.has_transitions(sources, labels)

    def _generate_batch(
        self, offsets: Int64Array, actions: Int32Array | None, rng: np.random.Generator
    ) -> SequenceBatch:
        transitions = self._backoff_transitions
        action_codes = np.zeros(offsets[-1], np.int32) if actions is None else actions
        uniforms = rng.random(len(action_codes))
        labels = BackoffAutomaton(transitions).sample_labels(
            action_codes, offsets, uniforms, transitions.start, transitions.end_label
        )
        is_step = labels != NONE
        return SequenceBatch(
            np.append(0, np.cumsum(is_step))[offsets],
            transitions.symbols,
            labels[is_step] % np.int32(transitions.width),
            actions=transitions.actions,
            action_codes=None if actions is None else actions[is_step],
        )

    def _sample_batch(self, episodes: int, length: int | None, seed: int) -> SequenceBatch:
        if length is None and self.has_ends:
            return sample_until_end(self._backoff_transitions, episodes, seed)
        return super()._sample_batch(episodes, length, seed)

    def _advance_filter(self, filter_state: Any, batch: SequenceBatch) -> tuple[Any, Float64Array]:
        probabilities, states = self._follow_batch(batch, filter_state)
        return int(states[-1]), compute_logs(probabilities)

    def _advance_symbol(
        self, filter_state: Any, action_code: int, symbol_code: int
    ) -> tuple[Any, float]:
        transitions = self._backoff_transitions
        probability, state = transitions.follow_label(
            transitions.start if filter_state is None else filter_state,
            action_code * transitions.width + symbol_code,
        )
        return state, float(np.log(probability)) if probability else -np.inf

    def _export_filter_state(self, filter_state: Any) -> Any:
        return self._get_state_name(
            self._backoff_transitions.start if filter_state is None else filter_state
        )

    def _compute_forecast(self, filter_state: Any, actions: Int32Array) -> Any:
        transitions = self._backoff_transitions
        width = self._backoff_transitions.width
        masses = np.zeros(len(transitions.backoff_states))
        end_mass = 0.0
        masses[transitions.start if filter_state is None else filter_state] = 1
        for action in actions.tolist():
            active_states = np.flatnonzero(masses)
            next_masses = np.zeros_like(masses)
            label_masses = np.zeros(width)
            for states in np.array_split(
                active_states, 1 + len(active_states) * width // _MAX_CHUNK_ENTRIES
            ):
                labels = np.tile(np.arange(width, dtype=np.int32) + action * width, len(states))
                offsets = np.arange(len(labels) + 1)
                probabilities, targets = transitions.follow_labels(
                    labels, offsets, states.repeat(width)
                )
                flows = probabilities.reshape(-1, width) * masses[states, None]
                label_masses += flows.sum(axis=0)
                flows[:, len(transitions.symbols) :] = 0
                next_masses += np.bincount(targets, flows.ravel(), len(masses))
            masses = next_masses
            end_mass = end_mass + float(label_masses[len(transitions.symbols) :].sum())
        forecast = dict(zip(transitions.symbols, label_masses.tolist(), strict=False))
        return forecast | {END: end_mass} if transitions.has_ends else forecast

    def to_graphviz(
        self,
        min_probability: float | None = None,
        *,
        highlight: Iterable[Any] | None = None,
        **view: Any,
    ) -> Diagram:
        """Return a diagram, in which a large learned model is reduced to its main paths.

        Parameters
        ----------
        min_probability
            Hide less probable edges. The default is 0.02 if the model has no training counts.
        highlight
            Colour the path of a sequence. With actions, each step is an (action, observation)
            pair, or an action alone, which takes its most probable observation.
        **view
            The options of `draw.View`.
        """
        graph = self._build_graph(0.0)
        if min_probability is None and self._backoff_transitions.counts is None:
            min_probability = DEFAULT_MIN_PROBABILITY
        if highlight is not None:
            steps = trace_path(self._backoff_transitions, highlight)
            networkx_export.highlight_steps(
                graph, self._backoff_transitions, self._get_node_keys(), steps
            )
        return picture(graph, min_probability=min_probability, **view)

    def run(self, word: Iterable[Symbol]) -> list[Symbol]:
        """Return the most probable observation for each action, given those returned before it.

        Raises
        ------
        AutomataError
            If the model has no actions, or an action is unknown or has no outcome in its state.

        Examples
        --------
        >>> login = {("pin", "ok"): ("open", 0.8), ("pin", "wrong"): ("locked", 0.2)}
        >>> states = {"locked": login, "open": {("pin", "ignored"): ("open", 1)}}
        >>> ProbabilisticAutomaton(states, has_actions=True).run(["pin", "pin"])
        ['ok', 'ignored']
        """
        transitions = self._backoff_transitions
        if not transitions.actions:
            raise AutomataError(
                "run needs a model with actions; for sequences of symbols, use score_steps, "
                "decode or predict_next"
            )
        return [
            transitions.symbols[step.label % transitions.width]
            for step in trace_path(transitions, word)
        ]

    def guesses(self, word: Iterable[Symbol]) -> list[bool]:
        """Return, for each output of `run`, whether the data leaves it uncertain.

        That holds from the first step at which the data shows no observation for the action, or
        more than one.

        Raises
        ------
        AutomataError
            If `run` would.
        """
        transitions = self._backoff_transitions
        actions = list(word)
        if not transitions.actions:
            raise AutomataError("guesses needs a model with actions; use score_steps instead")
        groups = (
            transitions.sources * len(transitions.actions) + transitions.labels // transitions.width
        )
        n_observations = np.bincount(groups, minlength=transitions.backoff_weights.size)
        sources = [transitions.start, *(step.target for step in trace_path(transitions, actions))]
        visited = np.array(sources[:-1], np.int64) * len(transitions.actions)
        is_uncertain = n_observations[visited + transitions.actions.encode(actions)] != 1
        return [bool(flag) for flag in np.logical_or.accumulate(is_uncertain)]

    def rests_on_guess(self, word: Iterable[Symbol]) -> bool:
        """Return whether the last output of `run` is one of its `guesses`."""
        return any(self.guesses(word)[-1:])

    def _get_node_keys(self) -> dict[int, Symbol]:
        """Return the graph's node for each reachable state."""
        names = {
            state: self._get_state_name(state)
            for state in np.flatnonzero(self._flag_reachable_states()).tolist()
        }
        # networkx has no node None.
        return {state: state for state in names} if None in names.values() else names

    def _build_graph(self, min_probability: float) -> Graph:
        transitions = self._backoff_transitions
        keys = self._get_node_keys()
        graph = networkx_export.create_graph(self.representation, "")
        if transitions.counts is None:
            graph.graph["caption"] = "An edge shows its symbol and its probability."
        graph.graph["start"] = keys[transitions.start]
        for state, key in keys.items():
            graph.add_node(
                key, start=state == transitions.start, label=self._format_state_label(state)
            )
        networkx_export.add_transitions(graph, transitions, keys, self._annotations)
        return graph


@pickle_as_saved("stochastic.probabilistic_automaton")
class ProbabilisticAutomaton(ObservableStateModel):
    """A deterministic automaton with transition probabilities, as `merging.alergia` learns.

    Parameters
    ----------
    transitions
        ``{state: {symbol: (next state, probability)}}``; the first state is the start. The key
        `END` maps to the probability of ending in that state.
    has_actions
        The keys are (action, observation) pairs, and each action's probabilities sum to 1.

    Examples
    --------
    >>> model = ProbabilisticAutomaton({0: {"a": (0, 0.5), "b": (1, 0.5)}, 1: {END: 1}})
    >>> model.predict_next("a", steps=2)
    {'a': 0.25, 'b': 0.25, END: 0.5}
    """

    representation: ClassVar[str] = "probabilistic_automaton"
    _names: Alphabet | None = None

    def __init__(
        self, transitions: Mapping[Any, Mapping[Any, Any]], *, has_actions: bool = False
    ) -> None:
        names = self._names = Alphabet(list(require_mapping(transitions, "transitions")), "state")
        entries = [
            (state, key, (name, value) if key is END else value)
            for state, name in enumerate(names)
            for key, value in require_mapping(
                transitions[name], "the transitions of a state"
            ).items()
        ]
        keys = [key for _, key, _ in entries if key is not END]
        pairs = [value for *_, value in entries]
        if has_actions:
            pairs += keys
        for pair in pairs:
            if not (isinstance(pair, tuple | list) and len(pair) == 2):
                raise AutomataError(
                    f"expected a pair, such as (next state, probability), not {truncate_repr(pair)}"
                )
        actions = Alphabet.from_used_symbols([key[0] for key in keys if has_actions], "action")
        role = "observation" if has_actions else "symbol"
        symbols = Alphabet.from_used_symbols([key[1] if has_actions else key for key in keys], role)
        has_ends = len(keys) < len(entries)
        groups: dict[tuple[int, int], list[tuple[int, int, Any]]] = {}
        for state, key, (target, probability) in entries:
            action, symbol = (
                (actions.code(key[0]), key[1]) if actions and key is not END else (0, key)
            )
            label = len(symbols) if symbol is END else action * len(symbols) + symbols.code(symbol)
            groups.setdefault((state, action), []).append((label, names.code(target), probability))
        rows: list[tuple[int, int, int, float]] = []
        for (state, _), group in groups.items():
            description = f"a distribution of the state {truncate_repr(names[state])}"
            labels, targets, weights = zip(*group, strict=True)
            probabilities = check_distributions(description, list(weights), (None,)).tolist()
            rows += [(state, *row) for row in zip(labels, targets, probabilities, strict=True)]
        if not keys:
            raise AutomataError("transitions must contain at least one transition")
        states, labels, targets, probabilities = zip(*sorted(rows), strict=True)
        self._transitions = BackoffTransitions(
            symbols,
            actions,
            has_ends,
            0,
            np.searchsorted(states, np.arange(len(names) + 1)),
            np.array(labels, np.int32),
            np.array(targets, np.int32),
            np.array(probabilities),
            np.zeros((len(names), max(1, len(actions)))),
            np.full(len(names), NONE, np.int32),
        )
        if has_ends and has_actions:
            raise AutomataError("a model with actions has no END; use has_actions=False")

    @classmethod
    def from_transitions(cls, transitions: BackoffTransitions) -> Self:
        """Create a model from `transitions`, whose states are named by their indices."""
        model = cls.__new__(cls)
        model._transitions = transitions
        return model

    @property
    def _backoff_transitions(self) -> BackoffTransitions:
        return self._transitions

    def _get_state_name(self, state: int) -> Symbol:
        return state if self._names is None else self._names[state]

    def to_dict(self) -> dict[str, Any]:
        names = None if self._names is None else serialization.symbols_to_json(self._names)
        return self._backoff_transitions.to_dict() | {"names": names}

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        with wrap_field_errors():
            model = cls.from_transitions(BackoffTransitions.from_dict(fields))
            if fields["names"] is not None:
                names = serialization.symbols_from_json(fields["names"])
                model._names = check_names(
                    "state", names, len(model._backoff_transitions.backoff_states)
                )
        return model

    def __repr__(self) -> str:
        return f"<ProbabilisticAutomaton: {self._format_counts()}>"
