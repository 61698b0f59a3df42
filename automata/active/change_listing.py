"""The edits that turn a reference model into a learned model."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from automata.active.change import Change
from automata.active.hypotheses import Hypothesis, map_access_sequences
from automata.active.reference_tables import encode_reference
from automata.active.state_matching import match_states
from automata.active.sul import GrowingAlphabet
from automata.data import Alphabet, Symbol
from automata.machines import DFA, Machine, Product, TabularMachine, convert
from automata.machines.to_product import find_action_groups
from automata.runtime.arrays import NONE, Int32Array


def list_changes(reference: Machine, model: Machine) -> tuple[Change, ...]:
    """Return the changes from `reference` to the total `model`, by a matching of their states."""
    changes = [
        Change(kind, None, action)
        for kind, left, right in (
            ("added action", model, reference),
            ("removed action", reference, model),
        )
        for action in left.actions
        if action not in right.actions
    ]
    is_partial = isinstance(reference, TabularMachine) and not reference.is_total
    if len(_get_action_sets(model)) > 1 and not isinstance(reference, Product) and not is_partial:
        reference = convert(reference, "product")
    for actions in _join_action_sets(reference, model):
        observations = GrowingAlphabet(boolean_only=isinstance(model, DFA))
        old, new = (encode_reference(side, actions, observations) for side in (reference, model))
        changes += _TablePair(old, new, actions, observations).iter_changes(reference.actions)
    return tuple(changes)


def _get_action_sets(model: Machine) -> list[Alphabet]:
    return [part.actions for part in (model.components if isinstance(model, Product) else [model])]


def _join_action_sets(reference: Machine, model: Machine) -> list[list[Symbol]]:
    """Return the finest partition of the actions of `model` that splits no component of either."""
    if len(_get_action_sets(model)) == 1:
        return [list(model.actions)]
    is_linked = np.zeros((len(model.actions), len(model.actions)), bool)
    for actions in (*_get_action_sets(reference), *_get_action_sets(model)):
        codes = model.actions.lookup(actions)
        is_linked[np.ix_(codes[codes != NONE], codes[codes != NONE])] = True
    return [
        model.actions.decode(np.flatnonzero(group).astype(np.int32))
        for group in find_action_groups(is_linked)
    ]


class _TablePair(NamedTuple):
    """Two minimal tables with common action and output codes."""

    old: Hypothesis
    new: Hypothesis
    actions: Sequence[Symbol]
    observations: Sequence[Symbol]

    def iter_changes(self, old_actions: Alphabet) -> Iterator[Change]:
        old, new, actions, observations = self
        old_access, new_access = (map_access_sequences(side.targets) for side in (old, new))
        matches = match_states(old, new)
        sources = {state: old_state for old_state, state in matches.items()}
        for state, prefix in new_access.items():
            name = self._decode_word(prefix)
            if (old_state := sources.get(state)) is None:
                yield Change("added state", name, witness=self._find_witness(prefix))
                continue
            if old.labels is not None and new.labels is not None:
                before, after = old.labels[old_state], new.labels[state]
                if before != after:
                    symbols = observations[before], observations[after]
                    yield Change("label", name, None, *symbols, self._find_witness(prefix))
            rows = zip(old.targets[old_state].tolist(), new.targets[state].tolist(), strict=True)
            for column, (old_target, target) in enumerate(rows):
                action = actions[column]
                before, after = old.outputs[old_state, column], new.outputs[state, column]
                if old_target == NONE:
                    if action in old_actions:
                        yield Change("added transition", name, action, None, observations[after])
                    continue
                if new.labels is None and before != after:
                    witness = self._find_witness(np.append(prefix, np.int32(column)))
                    symbols = observations[before], observations[after]
                    yield Change("output", name, action, *symbols, witness)
                if matches.get(old_target) != target:
                    witness = self._find_witness(np.append(prefix, np.int32(column)))
                    names = map(self._decode_word, (old_access[old_target], new_access[target]))
                    yield Change("target", name, action, next(names), next(names), witness)
        for old_state, prefix in old_access.items():
            if old_state not in matches:
                name = self._decode_word(prefix)
                yield Change("removed state", name, witness=self._find_witness(prefix))

    def _decode_word(self, word: Int32Array) -> tuple[Symbol, ...]:
        return tuple(self.actions[code] for code in word.tolist())

    def _find_witness(self, prefix: Int32Array) -> tuple[Symbol, ...] | None:
        """Return a shortest extension of `prefix` whose last outputs differ, or None."""
        old, new = self.old, self.new
        old_state = state = 0
        is_different = (
            old.labels is not None and new.labels is not None and old.labels[0] != new.labels[0]
        )
        for column in prefix.tolist():
            is_different = old.outputs[old_state, column] != new.outputs[state, column]
            old_state, state = old.targets[old_state, column], new.targets[state, column]
            if old_state == NONE:
                return self._decode_word(prefix)
        if is_different:
            return self._decode_word(prefix)
        suffix = old.find_difference(new, old_state, state)
        return None if suffix is None else self._decode_word(np.concatenate([prefix, suffix]))
