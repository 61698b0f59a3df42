"""PDDL domains and problems.

Inequalities and argument domains are written as static predicates, since not every planner
supports ``:equality``.
"""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, count, permutations

from automata.control.strips.matching import (
    RESERVED_TERMS,
    WILDCARD,
    Atom,
    State,
    index_objects,
    select_objects,
    sort_atoms,
)
from automata.control.strips.operators import Operator

_KEYWORDS = "and or not imply exists forall when either object number define domain problem"


class PddlWriter:
    """A domain and its problems, which share one mapping from symbols to PDDL names."""

    def __init__(self, operators: Sequence[Operator]) -> None:
        self.operators = operators
        self._names: dict[Hashable, str] = {}
        self._used_names = set(_KEYWORDS.split())
        atoms = [
            atom
            for op in operators
            for atom in op.preconditions
            + op.negative_preconditions
            + op.add_effects
            + op.delete_effects
        ]
        self.predicates = {(atom[0], len(atom)): None for atom in atoms}
        terms = chain(
            (term for atom in atoms for term in atom[1:]),
            (term for op in operators for pair in op.inequalities for term in pair),
        )
        self.constants = [term for term in dict.fromkeys(terms) if term not in RESERVED_TERMS]
        self.has_inequalities = any(op.inequalities for op in operators)
        # The domain is formatted first, so that its names do not depend on a problem.
        self.domain_lines = list(self._generate_domain_lines())

    def _get_name(self, key: Hashable, symbol: Hashable) -> str:
        """Return a unique name that resembles `symbol`. PDDL names are case-insensitive."""
        if key not in self._names:
            stem = re.sub(r"[^a-z0-9_-]", "_", str(symbol).lower())
            stem = stem if stem[:1].isalpha() else f"x{stem}"
            names = chain([stem], (f"{stem}-{suffix}" for suffix in count(2)))
            self._names[key] = next(name for name in names if name not in self._used_names)
            self._used_names.add(self._names[key])
        return self._names[key]

    def _format_terms(self, terms: Iterable[Hashable]) -> list[str]:
        return [
            str(term) if term in RESERVED_TERMS else self._get_name(("object", term), term)
            for term in terms
        ]

    def _format_atom(self, atom: Atom, namespace: str = "predicate") -> str:
        name = self._get_name((namespace, atom[0], len(atom)), atom[0])
        return f"({' '.join([name, *self._format_terms(atom[1:])])})"

    def _format_negation(self, atom: Atom) -> str:
        text, *parts = f"(not {self._format_atom(atom)})".split(WILDCARD)
        variables = [f"?any{index + 1}" for index in range(len(parts))]
        text += "".join(chain(*zip(variables, parts, strict=True)))
        return f"(forall ({' '.join(variables)}) {text})" if parts else text

    def _format_domain_atom(self, operator_index: int, variable: Hashable, term: Hashable) -> str:
        return self._format_atom((f"domain-{operator_index}-{str(variable)[1:]}", term), "static")

    def _generate_domain_lines(self) -> Iterator[str]:
        negated = [atom for op in self.operators for atom in op.negative_preconditions]
        requirements = [":strips"] + [":negative-preconditions"] * bool(negated)
        requirements += [":universal-preconditions"] * any(WILDCARD in atom for atom in negated)
        yield f"(define (domain learned)\n  (:requirements {' '.join(requirements)})"
        if self.constants:
            yield f"  (:constants {' '.join(self._format_terms(self.constants))})"
        yield "  (:predicates"
        for predicate, length in self.predicates:
            name = self._get_name(("predicate", predicate, length), predicate)
            yield f"    ({' '.join([name, *(f'?x{index}' for index in range(1, length))])})"
        if self.has_inequalities:
            yield f"    {self._format_atom(('distinct', '?x1', '?x2'), 'static')}"
        for index, op in enumerate(self.operators):
            yield from (f"    {self._format_domain_atom(index, v, v)}" for v, _ in op.domains)
        yield "  )"
        for index, op in enumerate(self.operators):
            conditions = chain(
                map(self._format_atom, op.preconditions),
                map(self._format_negation, op.negative_preconditions),
                (self._format_atom(("distinct", *pair), "static") for pair in op.inequalities),
                (self._format_domain_atom(index, name, name) for name, _ in op.domains),
            )
            effects = chain(
                map(self._format_atom, op.add_effects),
                map(self._format_negation, op.delete_effects),
            )
            yield f"  (:action {self._get_name(('action', index), op.action[0])}"
            yield f"    :parameters ({' '.join(self._format_terms(op.variables))})"
            yield f"    :precondition (and {' '.join(conditions)})"
            yield f"    :effect (and {' '.join(effects)}))"
        yield ")"

    def generate_problem_lines(self, state: State, goal: State) -> Iterator[str]:
        """Yield a problem. The domain must declare the predicate of each fact in `goal - state`."""
        slots = index_objects(state | goal)
        objects = [value for value in slots if value not in self.constants]
        yield "(define (problem task)\n  (:domain learned)"
        yield f"  (:objects {' '.join(self._format_terms(objects))})\n  (:init"
        yield from self._format_facts(state)
        if self.has_inequalities:
            for pair in permutations([*self.constants, *objects], 2):
                yield f"    {self._format_atom(('distinct', *pair), 'static')}"
        for index, op in enumerate(self.operators):
            for variable, domain in op.domains:
                for value in select_objects(domain, slots):
                    yield f"    {self._format_domain_atom(index, variable, value)}"
        yield "  )\n  (:goal (and"
        yield from self._format_facts(goal)
        yield "  ))\n)"

    def _format_facts(self, facts: State) -> list[str]:
        declared = (fact for fact in facts if (fact[0], len(fact)) in self.predicates)
        return [f"    {self._format_atom(fact)}" for fact in sort_atoms(declared)]
