"""Induction of operators: cluster transitions by lifted effect, then generalize each cluster.

The preconditions are the least general generalization of a cluster's states. Counterexamples,
which the operator matches but mispredicts, then specialize it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain, combinations, islice, product
from typing import Any, NamedTuple

from automata.control.strips.coverage import record_conditions
from automata.control.strips.matching import (
    RESERVED_TERMS,
    VARIABLES,
    WILDCARD,
    Atom,
    Binding,
    FactIndex,
    State,
    format_atom,
    index_objects,
    lift_facts,
    sort_atoms,
    substitute_terms,
    unify_atom,
)
from automata.control.strips.operators import Operator
from automata.runtime.errors import InconsistentDataError, LimitError

# The sample of states, and of bindings in each, that estimates where an operator applies.
_MAX_SAMPLED_STATES = 200
_MAX_SAMPLED_BINDINGS = 50
_SIGNIFICANCE_LEVEL = 1e-3


class Transition(NamedTuple):
    """One step of a log."""

    state: State
    action: Atom
    next_state: State


type Example = tuple[Transition, Binding]
#: A state, and a binding of an operator in it.
type Match = tuple[State, Binding]


class OperatorLearner:
    """The indexed log, from which `learn_operators` induces the operators."""

    def __init__(self, log: list[Transition], check_cancelled: Callable[[], None]) -> None:
        self.log = log
        self.counts = Counter(log)
        self.check_cancelled = check_cancelled
        self.get_index = cache(lambda state: FactIndex(sort_atoms(state), check_cancelled))
        self.by_action: defaultdict[Atom, list[Transition]] = defaultdict(list)
        for transition in self.counts:
            self.by_action[transition.action[0], len(transition.action)].append(transition)
        states = list(dict.fromkeys(chain.from_iterable(step[::2] for step in self.counts)))
        self.sampled_states = states[:: len(states) // _MAX_SAMPLED_STATES + 1]
        facts = frozenset[Atom]().union(*states)
        self.slots = index_objects(facts)
        # An object is unique if no other occupies the same slots.
        signature_counts = Counter(map(frozenset, self.slots.values()))
        self.unique = {v for v in self.slots if signature_counts[frozenset(self.slots[v])] == 1}
        # A value is never a first argument. A constant, such as the table, is a unique value
        # that shares a slot with other objects.
        self.values = {v for v, slots in self.slots.items() if all(s[2] > 1 for s in slots)}
        slot_counts = Counter(chain(*self.slots.values()))
        self.constants = [
            value
            for value, slots in self.slots.items()
            if value in self.values
            and value in self.unique
            and any(slot_counts[slot] > 1 for slot in slots)
        ]
        self.fluents = {fact[0] for fact in facts - states[0].intersection(*states)}
        # Failures are random if one action both failed and succeeded in one state.
        self.has_random_failures = any(
            state != next_state and (state, action, state) in self.counts
            for state, action, next_state in self.counts
        )

    def learn_operators(self) -> Iterator[Operator]:
        """Yield operators that together reproduce every change of state in the log."""
        for transitions in self.by_action.values():
            # Largest effects first: an add effect is invisible where its fact already holds.
            pending = sorted(
                (step for step in transitions if step.state != step.next_state),
                key=lambda step: (-len(step.state ^ step.next_state), -len({*step.action})),
            )
            while pending:
                effects, seed_binding = self._lift_effects(pending[0])
                bindings = [seed_binding, *(self._match_effects(effects, t) for t in pending[1:])]
                pairs = list(zip(pending, bindings, strict=True))
                examples = [(step, binding) for step, binding in pairs if binding is not None]
                yield from self._learn_cluster(effects, self._add_context_variables(examples))
                pending = [step for step, binding in pairs if binding is None]

    def _lift_effects(self, transition: Transition) -> tuple[Operator, Binding]:
        state, action, next_state = transition
        deleted, added = sort_atoms(state - next_state), sort_atoms(next_state - state)
        # An argument that occurs in no fact, such as a direction, stays a constant.
        terms = (term for atom in (action, *deleted, *added) for term in atom[1:])
        objects = [term for term in dict.fromkeys(terms) if term in self.slots]
        if len(objects) > len(VARIABLES):
            raise LimitError(
                f"transitions[{self.log.index(transition)}] involves {len(objects):,} objects, "
                f"which exceeds MAX_OPERATOR_VARIABLES={len(VARIABLES)}"
            )
        binding: Binding = dict(zip(VARIABLES, objects, strict=False))
        (head,), add_effects, delete_effects = (
            tuple(lift_facts(facts, binding, constants=True))
            for facts in ([action], added, deleted)
        )
        return Operator(head, (), add_effects, delete_effects), binding

    def _match_effects(self, effects: Operator, transition: Transition) -> Binding | None:
        """Return a binding under which `effects` reproduces `transition`, or None."""
        state, action, next_state = transition
        arguments = unify_atom(effects.action, action, {})
        deleted, added = state - next_state, next_state - state
        if arguments is None or len(deleted) != len(effects.delete_effects):
            return None

        changes = [(False, fact) for fact in sort_atoms(deleted)]
        changes += [(True, fact) for fact in sort_atoms(added)]
        atoms = [(False, atom) for atom in effects.delete_effects]
        atoms += [(True, atom) for atom in effects.add_effects]
        if Counter((s, f[0]) for s, f in changes) - Counter((s, atom[0]) for s, atom in atoms):
            return None
        # Depth-first assignment of each changed fact to a different effect.
        stack = [(changes, atoms, arguments)]
        while stack:
            self.check_cancelled()
            changes, atoms, binding = stack.pop()
            if not changes:
                if effects.apply_effects(state, binding) == next_state:
                    return binding
                continue
            for index, (is_added, atom) in reversed(list(enumerate(atoms))):
                extended = unify_atom(atom, changes[0][1], binding)
                if is_added == changes[0][0] and extended is not None:
                    stack.append((changes[1:], atoms[:index] + atoms[index + 1 :], extended))
        return None

    def _add_context_variables(self, examples: list[Example]) -> list[Example]:
        """Bind the objects that a determinate literal relates to the variables in every example."""
        (state, _, _), first_binding = examples[0]
        patterns = sort_atoms(
            atom
            for atom in lift_facts(state, first_binding, wildcards=True)
            if atom.count(WILDCARD) == 1 and (len(atom) > 2 or atom[0] in self.fluents)
        )
        columns = {name: [binding[name] for _, binding in examples] for name in first_binding}
        for pattern in patterns:
            column = []
            for step, binding in examples:
                facts = self.get_index(step.state).find_facts(substitute_terms(pattern, binding))
                if len(facts) != 1:
                    break
                column.append(facts[0][pattern.index(WILDCARD)])
            else:
                if column not in columns.values() and len(columns) < len(VARIABLES):
                    columns[VARIABLES[len(columns)]] = column
        return [
            (step, {name: column[index] for name, column in columns.items()})
            for index, (step, _) in enumerate(examples)
        ]

    def _learn_cluster(self, effects: Operator, examples: list[Example]) -> list[Operator]:
        """Return one operator for `examples`, or several where an object is a special case."""
        objects = {name: {binding[name] for _, binding in examples} for name in examples[0][1]}
        result = self._learn_operator(effects, examples)
        varying = [name for name in objects if len(objects[name]) > 1]
        for name, constant in product(varying, self.constants):
            if constant in objects[name]:
                special = [example for example in examples if example[1][name] == constant]
                regular = [example for example in examples if example[1][name] != constant]
                regular = self._add_context_variables(regular)
                other = self._learn_operator(effects, regular)
                if not isinstance(result, Operator) or (
                    isinstance(other, Operator)
                    and len(other.negative_preconditions) > len(result.negative_preconditions)
                ):
                    return [
                        op for g in (special, regular) for op in self._learn_cluster(effects, g)
                    ]
        if isinstance(result, Operator):
            matches = ((step.state, binding) for step, binding in examples)
            result = replace(result, special_objects=tuple(self.constants))
            return [record_conditions(result, matches, self.unique, self.check_cancelled)]
        # Implicit values, such as "open" and "closed", may each need an operator.
        names = [n for n in varying if n not in effects.action and objects[n] <= self.values]
        if not names:
            raise InconsistentDataError(
                f"no STRIPS operator for {result.action[0]!r} fits both "
                f"transitions[{self.log.index(examples[0][0])}] and "
                f"transitions[{self.log.index(result)}], {format_atom(result.action)}: the "
                f"state and the action's arguments must determine the outcome"
            )
        variable = min(names, key=lambda name: len(objects[name]))
        groups = defaultdict(list)
        for example in examples:
            groups[example[1][variable]].append(example)
        return [op for group in groups.values() for op in self._learn_cluster(effects, group)]

    def _learn_operator(self, effects: Operator, examples: list[Example]) -> Operator | Transition:
        """Return one operator for `examples`, or a transition that contradicts it."""
        for keep_constants in (False, True):
            operator = self._generalize_examples(effects, examples, keep_constants)
            if any(name not in operator.action for name, _ in operator.domains):
                return examples[-1][0]
            if isinstance(result := self._specialize_operator(operator, examples), Operator):
                return self._prune_context_variables(result)
        return result

    def _prune_context_variables(self, operator: Operator) -> Operator:
        """Remove each redundant fluent whose variable occurs nowhere else, to shrink groundings."""
        for atom in operator.preconditions:
            others = tuple(other for other in operator.preconditions if other != atom)
            pruned = replace(operator, preconditions=others)
            unbound = {*VARIABLES} & {*atom} - {*chain(*others)}
            used = chain(pruned.variables, *pruned.inequalities, *pruned.negative_preconditions)
            if atom[0] in self.fluents and unbound and unbound.isdisjoint(used):
                matches = self._sample_applications(pruned)
                if all(self._test_atom(atom, match) for match in matches):
                    operator = pruned
        return operator

    def _generalize_examples(
        self, effects: Operator, examples: list[Example], keep_constants: bool
    ) -> Operator:
        """Return the operator whose preconditions are the lifted atoms common to `examples`."""
        (state, _, _), first_binding = examples[0]
        preconditions = sort_atoms(
            atom
            for atom in lift_facts(state, first_binding)
            if all(substitute_terms(atom, binding) in step.state for step, binding in examples)
        )
        objects = {name: {binding[name] for _, binding in examples} for name in first_binding}
        matches = self._sample_applications(replace(effects, preconditions=preconditions))
        bindings = [binding for _, binding in matches]
        free_variables = objects.keys() - {*chain(*preconditions)}
        slots = {name: set().union(*map(self.slots.__getitem__, objects[name])) for name in objects}

        def is_constant(name: Hashable) -> bool:
            value = first_binding[name]
            if len(objects[name]) > 1 or keep_constants or value in self.constants:
                return len(objects[name]) == 1
            if name in effects.action and value not in self.unique:
                return False
            # The preconditions admit other objects, yet every example has this one.
            return name in free_variables or any(binding[name] != value for binding in bindings)

        def needs_inequality(left: Hashable, right: Hashable) -> bool:
            if any(binding[left] == binding[right] for _, binding in examples):
                return False
            if free_variables & {left, right}:
                return not slots[left].isdisjoint(slots[right])
            return any(binding[left] == binding[right] for binding in bindings)

        constants = {name: first_binding[name] for name in objects if is_constant(name)}

        def insert_constants(atoms: Iterable[Atom]) -> tuple[Atom, ...]:
            return sort_atoms(substitute_terms(atom, constants) for atom in atoms)

        return Operator(
            substitute_terms(effects.action, constants),
            insert_constants(preconditions),
            insert_constants(effects.add_effects),
            insert_constants(effects.delete_effects),
            inequalities=insert_constants(
                pair
                for pair in combinations(objects, 2)
                if not constants.keys() >= {*pair} and needs_inequality(*pair)
            ),
            domains=tuple(
                (name, tuple(sorted(slots[name], key=repr)))
                for name in objects
                if name in free_variables and name not in constants
            ),
            support=sum(self.counts[step] for step, _ in examples),
        )

    def _sample_applications(self, operator: Operator) -> list[Match]:
        """Return bindings under which `operator` applies in a sample of the logged states."""
        arguments = list(islice(operator.generate_arguments(self.slots), _MAX_SAMPLED_BINDINGS))
        matches = []
        for state in self.sampled_states:
            index = self.get_index(state)
            bindings = (b for partial in arguments for b in operator.find_bindings(index, partial))
            matches += [(state, binding) for binding in islice(bindings, _MAX_SAMPLED_BINDINGS)]
        return matches

    def _find_counterexamples(self, operator: Operator) -> list[Example]:
        return [
            (step, binding)
            for step in self.by_action[operator.action[0], len(operator.action)]
            if (arguments := unify_atom(operator.action, step.action, {})) is not None
            for binding in operator.find_bindings(self.get_index(step.state), arguments)
            if operator.apply_effects(step.state, binding) != step.next_state
        ]

    def _specialize_operator(
        self, operator: Operator, examples: list[Example]
    ) -> Operator | Transition:
        """Add literals until no counterexample remains, or return one that no literal excludes."""
        variables = operator.variables
        positives = [(step.state, {v: binding[v] for v in variables}) for step, binding in examples]
        while counterexamples := self._find_counterexamples(operator):
            negatives = [(step.state, binding) for step, binding in counterexamples]
            refined, excluded_count, level = self._select_literal(operator, positives, negatives)
            if self.has_random_failures and all(
                s.state == s.next_state for s, _ in counterexamples
            ):
                failure_rate = len(negatives) / (len(negatives) + len(positives))
                if failure_rate**excluded_count > level:
                    failures = {step for step, _ in counterexamples}
                    operator = replace(operator, n_failures=sum(self.counts[s] for s in failures))
                    break
            if not excluded_count:
                return counterexamples[0][0]
            operator = refined
        # A log need not contain failures. A literal is also a precondition if it is often false
        # where the operator applies, and random choice is unlikely to have avoided those cases.
        while matches := self._sample_applications(operator):
            sample = matches[:: len(matches) // _MAX_SAMPLED_STATES + 1]
            refined, excluded_count, level = self._select_literal(operator, positives, sample)
            if not excluded_count:
                break
            before, after = (
                Counter(state for state, _ in items)
                for items in (matches, self._sample_applications(refined))
            )
            # The first test pools the states; the second is of the choice within each state.
            pooled = (1 - excluded_count / len(sample)) ** min(operator.support, len(sample))
            conditional = math.prod(
                (after[step.state] / before[step.state]) ** self.counts[step]
                for step, _ in examples
                if after[step.state]
            )
            if min(pooled, conditional) > level:
                break
            operator = refined
        return operator

    def _test_atom(self, atom: Atom, match: Match) -> bool:
        return bool(self.get_index(match[0]).find_facts(substitute_terms(atom, match[1])))

    def _select_literal(
        self, operator: Operator, positives: list[Match], negatives: list[Match]
    ) -> tuple[Operator, int, float]:
        """Add the literal that holds in all of `positives` and excludes the most `negatives`.

        Return the new operator, the number excluded, and a Bonferroni-corrected threshold.
        """
        counts: Counter[tuple[str, Atom]] = Counter()
        for state, binding in negatives:
            self.check_cancelled()
            atoms = {*lift_facts(state, binding, constants=True, wildcards=True)}
            counts.update(("negative_preconditions", atom) for atom in atoms)
            counts.update(
                ("inequalities", pair) for pair in binding.items() if pair[1] in self.unique
            )
        state, binding = positives[0]
        for atom in {*lift_facts(state, binding, constants=True)}:
            if all(self._test_atom(atom, match) for match in positives):
                counts["preconditions", atom] = sum(not self._test_atom(atom, m) for m in negatives)
        level = _SIGNIFICANCE_LEVEL / max(1, len(counts))

        def rank_literal(literal: tuple[str, Atom]) -> tuple[int, int, int, str]:
            constant_count = sum(term not in RESERVED_TERMS for term in literal[1][1:])
            return -counts[literal], constant_count, -literal[1].count(WILDCARD), repr(literal)

        for field, atom in sorted(counts, key=rank_literal):
            if field == "inequalities":
                is_violated = any(binding[atom[0]] == atom[1] for _, binding in positives)
            else:
                is_negated = field != "preconditions"
                is_violated = is_negated and any(self._test_atom(atom, m) for m in positives)
            if not is_violated:
                changes: dict[str, Any] = {field: sort_atoms([*getattr(operator, field), atom])}
                return replace(operator, **changes), counts[field, atom], level
        return operator, 0, level
