"""Classifiers, which map each word to a label: Moore machines and DFAs."""

import re
from collections.abc import Container, Iterable, Mapping
from functools import cached_property
from itertools import count
from typing import Any, Self, TypedDict, Unpack

import numpy as np

from automata._core.machines import transition_table
from automata._core.machines.vector_updates import GatherUpdate, ProductUpdate
from automata.data import Alphabet, Data, Sample, Symbol
from automata.data.alphabet import SEQUENCE_TYPES, to_sequence
from automata.machines import code_length
from automata.machines.alphabet_checks import get_common_actions, unite_alphabets
from automata.machines.base import Support, find_first_steps, make_single_offsets
from automata.machines.languages.language import RegularLanguage
from automata.machines.languages.nfa_table import DFATable, NFATable
from automata.machines.languages.regex_compiler import compile_regex
from automata.machines.open_targets import flag_guessed_steps
from automata.machines.state_outputs import (
    init_labelled_model,
    require_all_edges,
    require_all_labelled,
)
from automata.machines.tabular import (
    TabularMachine,
    build_target_table,
    collect_actions,
    compute_equivalence_classes,
    compute_transition_outputs,
)
from automata.machines.vector_system import check_max_size, enumerate_states
from automata.runtime.arrays import NONE, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.limits import MAX_CONVERTED_SIZE
from automata.runtime.pickling import pickle_as_state
from automata.runtime.validation import require_table_fits

_BOOLEAN_LABELS = Alphabet((False, True), "label")


class _ProductOptions(TypedDict, total=False):
    actions: Iterable[Symbol] | None
    max_size: int


@pickle_as_state("machines.moore")
class Moore(TabularMachine):
    """A Moore machine used as a classifier: a word's label is that of its final state.

    Parameters
    ----------
    transitions
        ``{state: {action: next_state}}``. Taking a missing transition raises.
    labels
        ``{state: label}``.
    start
        By default the first state.
    actions, observations
        Actions and labels to declare, in this order, whether or not they are used.

    Examples
    --------
    >>> Moore({0: {"a": 1}, 1: {"a": 0}}, {0: "even", 1: "odd"}).classify("aaa")
    'odd'
    """

    representation = "moore"
    unit = "state"
    _observation_role = "label"

    def __init__(
        self,
        transitions: Mapping[Any, Mapping[Any, Symbol]],
        labels: Mapping[Any, Symbol],
        start: Symbol | None = None,
        *,
        actions: Iterable[Symbol] | None = None,
        observations: Iterable[Symbol] | None = None,
    ) -> None:
        init_labelled_model(
            self, transitions, labels, start, actions, observations, is_start_observed=True
        )

    @property
    def labels(self) -> Alphabet:
        """The output alphabet; the same object as `observations`."""
        return self.observations

    @cached_property
    def bits(self) -> int:
        counts = self.size, len(self.actions), len(self.labels)
        return code_length.compute_labelled_graph_bits(*counts, partial=not self.is_total)

    def classify(self, word: Iterable[Symbol]) -> Symbol:
        """Return the label of a word.

        Parameters
        ----------
        word
            The actions.

        Returns
        -------
        Symbol
            The label of the state that `word` leads to.

        Raises
        ------
        AutomataError
            If an action is unknown, or `word` takes an undefined transition.
        """
        if (
            isinstance(word, SEQUENCE_TYPES)
            and (final_state := self._simulator._find_end_state(word)) is not None
        ):
            return self.labels[self.outputs.item(final_state)]
        codes = self.actions.encode(word)
        return self.labels.decode(self.classify_codes(codes, make_single_offsets(codes)))[0]

    def classify_codes(self, action_codes: Int32Array, offsets: Int64Array) -> Int32Array:
        """Classify a batch of encoded words, laid out as in `Sample`, without validation."""
        return self.outputs[self._trace_defined_words(action_codes, offsets)[1]]

    def rests_on_guess(self, word: Iterable[Symbol]) -> bool:
        codes = self.actions.encode(word)
        path, final_states = self._trace_defined_words(codes, make_single_offsets(codes))
        if self.support is None:
            return False
        is_guess = flag_guessed_steps(self.support.edges, self.open_targets, path)
        return bool(is_guess.any() or not self.support.outputs[final_states[0]])

    def _locate_failures(self, data: Data) -> tuple[Int64Array, Int64Array, Int32Array]:
        action_codes, labels = self._encode_data(data, Sample, allow_unknown=True)
        path, final_states = self._trace_words(np.maximum(action_codes, 0), data.offsets)
        steps = np.diff(data.offsets)
        predicted = self.outputs[final_states]
        is_blocked = action_codes == NONE
        if (final_states == NONE).any():
            is_blocked |= self.targets.ravel()[path] == NONE
        blocked, blocked_steps = find_first_steps(is_blocked, data.offsets)
        steps[blocked] = blocked_steps
        predicted[blocked] = NONE
        episodes = np.flatnonzero((predicted != labels) | (predicted == NONE))
        return episodes, steps[episodes], predicted[episodes]

    def minimize(self) -> Self:
        model = self._trim_unreachable()
        return model._build_quotient(compute_equivalence_classes(model.targets, model.outputs))

    def reverse(self, max_size: int = MAX_CONVERTED_SIZE) -> Self:
        """Return the minimal machine that gives each word's label to the reversed word.

        Reversing twice minimizes a machine (Brzozowski, 1962).

        Parameters
        ----------
        max_size
            The maximum number of states. The result can be exponentially larger than this machine.

        Returns
        -------
        Moore
            The dual machine, of the same type.

        Raises
        ------
        AutomataError
            If a reachable transition is undefined.
        LimitError
            If the result exceeds `max_size` states.
        """
        model = self._trim_unreachable()
        require_all_edges(model)
        update = GatherUpdate(np.ascontiguousarray(model.targets.T))
        targets, transition_outputs, _ = enumerate_states(
            update, model.outputs, check_max_size(max_size), "states"
        )
        outputs = np.full(len(targets), model.outputs[0])
        outputs[targets] = transition_outputs
        return self.from_arrays(self.actions, self.labels, targets, outputs)

    def mealy_table(self, max_size: int) -> tuple[Int32Array, Int32Array]:
        return self.targets, compute_transition_outputs(self.targets, self.outputs)

    def _trace_words(
        self, action_codes: Int32Array, offsets: Int64Array
    ) -> tuple[Int32Array, Int32Array]:
        """Return each step's transition index, and each word's final state or NONE."""
        path = transition_table.trace_transitions(self.targets, action_codes, offsets, 0)
        is_nonempty = offsets[1:] > offsets[:-1]
        last_transitions = path[offsets[1:][is_nonempty] - 1]
        final_states = np.zeros(len(is_nonempty), np.int32)
        final_states[is_nonempty] = np.where(
            last_transitions == NONE, NONE, self.targets.ravel()[last_transitions]
        )
        return path, final_states

    def _trace_defined_words(
        self, action_codes: Int32Array, offsets: Int64Array
    ) -> tuple[Int32Array, Int32Array]:
        path, final_states = self._trace_words(action_codes, offsets)
        undefined_words = np.flatnonzero(final_states == NONE)
        if undefined_words.size:
            word = int(undefined_words[0])
            word_path = path[offsets[word] : offsets[word + 1]]
            step = int(np.count_nonzero(word_path != NONE))
            action = self.actions[word_path[step - 1] % len(self.actions)]
            raise AutomataError(
                f"the model is undefined for {truncate_repr(action)} at step {step}"
            )
        return path, final_states

    def _validate_tables(self) -> None:
        require_all_labelled(self)

    def _count_support(self, data: Data) -> Support:
        path, final_states = self._trace_defined_words(
            self._encode_data(data, Sample)[0], data.offsets
        )
        edges = np.bincount(path, minlength=self.targets.size).reshape(self.targets.shape)
        return Support(edges, np.bincount(final_states, minlength=self.size))


@pickle_as_state("machines.dfa")
class DFA(Moore, RegularLanguage):
    """A deterministic finite automaton: a Moore machine with the labels False and True.

    Parameters
    ----------
    transitions
        ``{state: {action: next_state}}``. Missing transitions lead to an added sink, ``"reject"``.
    accepting
        The states that are labelled True.
    start
        By default the first state.
    actions
        Symbols to declare, in this order, whether or not they are used.

    Examples
    --------
    >>> ab_star = DFA({0: {"a": 1}, 1: {"b": 0}}, accepting={0})
    >>> ab_star.classify("abab"), ab_star.classify("ba"), ab_star.size
    (True, False, 3)
    """

    representation = "dfa"

    def __init__(
        self,
        transitions: Mapping[Any, Mapping[Any, Symbol]],
        accepting: Iterable[Symbol],
        start: Symbol | None = None,
        *,
        actions: Iterable[Symbol] | None = None,
    ) -> None:
        action_alphabet = collect_actions(transitions, actions)
        states, targets, start_index = build_target_table(transitions, start, (), action_alphabet)
        if isinstance(accepting, Mapping):
            raise AutomataError(
                "accepting must list the accepting states, not map states to labels"
            )
        outputs = np.zeros(len(states), np.int32)
        outputs[Alphabet(states, "state").encode(accepting)] = 1
        names = list(states)
        if (targets == NONE).any():
            names.append(_create_sink_name(states))
            targets = np.pad(targets, ((0, 1), (0, 0)), constant_values=NONE)
            targets[targets == NONE] = len(states)
            outputs = np.append(outputs, np.int32(0))
        self._init_tables(action_alphabet, (False, True), targets, outputs, start_index, names)

    @classmethod
    def from_regex(
        cls,
        pattern: str | re.Pattern[str],
        alphabet: Iterable[Symbol] | None = None,
        *,
        flags: int = 0,
        max_size: int = MAX_CONVERTED_SIZE,
    ) -> Self:
        r"""Return the minimal DFA of the strings that ``re.fullmatch(pattern, string)`` matches.

        Parameters
        ----------
        pattern
            A regular expression in Python's syntax, as text or compiled.
        alphabet
            The actions; a word is accepted if the concatenated ``str`` of its actions matches. By
            default, all of Unicode, with a `CharacterClass` for characters that behave alike.
        flags
            Flags of `re`, such as ``re.ASCII`` or ``re.IGNORECASE``.
        max_size
            The maximum number of states before minimization.

        Returns
        -------
        DFA
            The minimal DFA.

        Raises
        ------
        AutomataError
            If `pattern` is invalid, has a backreference, a conditional or an atomic group, or has
            a literal character that is not in `alphabet`.
        LimitError
            If the construction exceeds `max_size` states.

        Examples
        --------
        >>> identifier = DFA.from_regex(r"[^\W\d]\w*")
        >>> "größe_2" in identifier, "2x" in identifier, identifier.size
        (True, False, 3)
        """
        return cls._from_table(compile_regex(pattern, alphabet, flags, check_max_size(max_size)))

    @classmethod
    def _from_table(cls, table: DFATable) -> Self:
        """Adopt a breadth-first table; `from_arrays` would take longer than a small pattern."""
        actions, targets, outputs = table
        targets.setflags(write=False)
        outputs.setflags(write=False)
        model = cls.__new__(cls)
        vars(model).update(
            actions=actions,
            observations=_BOOLEAN_LABELS,
            targets=targets,
            outputs=outputs,
            names=None,
            support=None,
        )
        return model

    def _get_nfa_table(self) -> NFATable:
        return NFATable.from_dfa(self._get_dfa_table())

    def _get_dfa_table(self) -> DFATable:
        return DFATable(self.actions, self.targets, self.outputs)

    def __contains__(self, word: Iterable[Symbol]) -> bool:
        """Return whether `word` is accepted. A word with an unknown action is not."""
        if not isinstance(word, SEQUENCE_TYPES):
            word = to_sequence(word, "action")
        if (state := self._simulator._find_end_state(word)) is not None:
            return bool(self.outputs.item(state))
        return self.actions.contains_all(word) and bool(self.classify(word))

    def extend_actions(self, actions: Iterable[Symbol]) -> Self:
        """Return a DFA of the same language over a larger alphabet.

        Parameters
        ----------
        actions
            The actions to include. Each new one leads to an added rejecting sink.

        Returns
        -------
        DFA
            The extended DFA, or this one if no action is new.

        Examples
        --------
        >>> a_star = DFA({0: {"a": 0}}, [0])
        >>> (~a_star).shortest_word(), (~a_star.extend_actions("b")).shortest_word()
        (None, ('b',))
        """
        united = unite_alphabets(self.actions, Alphabet(actions, "action"))
        new_actions = [action for action in united if action not in self.actions]
        if not new_actions:
            return self
        require_table_fits(self.size + 1, len(self.actions) + len(new_actions))
        padding = (0, 1), (0, len(new_actions))
        return self._replace(
            actions=[*self.actions, *new_actions],
            targets=np.pad(self.targets, padding, constant_values=self.size),
            outputs=np.pad(self.outputs, (0, 1)),
            names=self.names and [*self.names, _create_sink_name(self.names)],
            support=self.support
            and (np.pad(self.support.edges, padding), np.pad(self.support.outputs, (0, 1))),
            open_targets=None if self.open_targets is None else np.pad(self.open_targets, padding),
        )

    def complement(self) -> Self:
        """Return the DFA of the complement language over the same alphabet: ``~a``.

        For the complement over a larger alphabet, call `extend_actions` first.
        """
        return self._replace(outputs=1 - self.outputs)

    def union(self, other: Self, **options: Unpack[_ProductOptions]) -> Self:
        """Return the minimal DFA of the union of both languages: ``a | b``.

        Parameters
        ----------
        other
            The second DFA.
        actions
            The alphabet of the result. A DFA rejects every word with an action that it lacks. By
            default, the union of both alphabets.
        max_size
            The maximum number of states of the product automaton.

        Returns
        -------
        DFA
            The minimized product automaton.

        Raises
        ------
        LimitError
            If the product exceeds `max_size` states.

        Examples
        --------
        >>> a, b = (DFA({0: {letter: 1}}, [1], actions="ab") for letter in "ab")
        >>> (a | b).classify("b"), (a & b).is_empty, a <= a | b, (~a).shortest_word()
        (True, True, True, ())
        """
        return self._build_product(other, np.bitwise_or, **options).minimize()

    def intersection(self, other: Self, **options: Unpack[_ProductOptions]) -> Self:
        """Return the minimal DFA of the intersection: ``a & b``. See `union` for `options`."""
        return self._build_product(other, np.bitwise_and, **options).minimize()

    def difference(self, other: Self, **options: Unpack[_ProductOptions]) -> Self:
        """Return the minimal DFA of the set difference: ``a - b``. See `union` for `options`."""
        return self._build_product(other, np.greater, **options).minimize()

    def symmetric_difference(self, other: Self, **options: Unpack[_ProductOptions]) -> Self:
        """Return the minimal DFA of the symmetric difference: ``a ^ b``. See `union`."""
        return self._build_product(other, np.bitwise_xor, **options).minimize()

    def issubset(self, other: Self, **options: Unpack[_ProductOptions]) -> bool:
        """Return whether this language is a subset of that of `other`: ``a <= b``."""
        return self._build_product(other, np.greater, **options).is_empty

    def concatenate(self, other: Self, max_size: int = MAX_CONVERTED_SIZE) -> Self:
        """Return the minimal DFA of the concatenation: ``a + b``. See `union` for `max_size`."""
        table = self._get_nfa_table().concatenate(_require_dfa(other)._get_nfa_table())
        return self._from_table(table.determinize(check_max_size(max_size)).minimize())

    def star(self, max_size: int = MAX_CONVERTED_SIZE) -> Self:
        """Return the minimal DFA of the Kleene star. See `union` for `max_size`."""
        table = self._get_nfa_table().star()
        return self._from_table(table.determinize(check_max_size(max_size)).minimize())

    __add__ = concatenate
    __invert__ = complement
    __or__ = union
    __and__ = intersection
    __sub__ = difference
    __xor__ = symmetric_difference
    __le__ = issubset

    @property
    def is_empty(self) -> bool:
        """Whether the language is empty."""
        return not self.outputs[transition_table.compute_bfs_order(self.targets, 0)].any()

    def shortest_word(self) -> tuple[Symbol, ...] | None:
        """Return a shortest accepted word, or None if there is none."""
        if self.outputs[0]:
            return ()
        empty_table = np.zeros((1, len(self.actions)), np.int32)
        word = transition_table.find_shortest_difference(
            *self.mealy_table(self.size), empty_table, empty_table
        )
        return None if word is None else self.actions.decode_word(word)

    def _build_product(
        self,
        other: Self,
        combine: np.ufunc,
        *,
        actions: Iterable[Symbol] | None = None,
        max_size: int = MAX_CONVERTED_SIZE,
    ) -> Self:
        action_alphabet = get_common_actions(self, _require_dfa(other), actions)
        if not action_alphabet:
            raise AutomataError("a model needs at least one action")
        # One table holds the states of both DFAs, followed by a rejecting sink.
        sink = self.size + other.size
        targets = np.full((sink + 1, len(action_alphabet)), sink, np.int32)
        for model, offset in ((self, 0), (other, self.size)):
            columns = model.actions.lookup(action_alphabet)
            product_targets = np.where(columns == NONE, sink, model.targets[:, columns] + offset)
            targets[offset : offset + model.size] = product_targets
        start = np.array([0, self.size], np.int32)
        max_states = check_max_size(max_size)
        product_targets, _, pairs = enumerate_states(
            ProductUpdate(targets, 2), start, max_states, "states", with_vectors=True
        )
        acceptance = np.concatenate([self.outputs, other.outputs, [0]])[pairs]
        return self.from_arrays(
            action_alphabet, self.labels, product_targets, combine(*acceptance.T).astype(np.int32)
        )

    def _get_arguments(self) -> list[Any]:
        edges, labels = super()._get_arguments()
        return [edges, [state for state, is_accepting in labels.items() if is_accepting]]

    def _validate_tables(self) -> None:
        if not has_boolean_labels(self.labels) or self.labels != (False, True):
            raise AutomataError(f"a DFA's labels are False, True, not {format_values(self.labels)}")
        require_all_labelled(self)
        require_all_edges(self)


def _require_dfa(other: object) -> DFA:
    if not isinstance(other, DFA):
        raise AutomataError(f"a DFA combines only with another DFA, not {truncate_repr(other)}")
    return other


def _create_sink_name(names: Container[Symbol]) -> str:
    candidates = (f"reject{number or ''}" for number in count())
    return next(name for name in candidates if name not in names)


def has_boolean_labels(labels: Alphabet) -> bool:
    """Return whether all `labels` are bools, as a DFA requires."""
    return all(isinstance(label, bool) for label in labels)
