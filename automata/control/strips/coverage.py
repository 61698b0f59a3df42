"""The conditions under which a log shows an operator, and the deviations of a state from them."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from itertools import chain

from automata.control.strips.matching import (
    RESERVED_TERMS,
    WILDCARD,
    Atom,
    Binding,
    State,
    format_atom,
    lift_facts,
    sort_atoms,
    substitute_terms,
)
from automata.control.strips.operators import Operator


def _select_arguments(operator: Operator, variables: list[Hashable], binding: Binding) -> Binding:
    # What holds of a special object, such as the table, is no evidence about other objects.
    special_objects = operator.special_objects
    return {name: binding[name] for name in variables if binding[name] not in special_objects}


def _select_constants(operator: Operator) -> Binding:
    """Return the identity mapping on the objects that the atoms of `operator` name."""
    atoms = chain(
        [operator.action],
        operator.preconditions,
        operator.add_effects,
        operator.delete_effects,
        operator.observed_atoms or (),
    )
    return {term: term for atom in atoms for term in atom[1:] if term not in RESERVED_TERMS}


def record_conditions(
    operator: Operator,
    matches: Iterable[tuple[State, Binding]],
    unique_objects: Iterable[Hashable],
    check_cancelled: Callable[[], None],
) -> Operator:
    """Return `operator` with the atoms that hold in some, and in all, of its logged `matches`."""
    constants = _select_constants(operator) | {value: value for value in unique_objects}
    variables = operator.variables
    observed: set[Atom] = set()
    invariant: set[Atom] | None = None
    for state, binding in matches:
        check_cancelled()
        arguments = _select_arguments(operator, variables, binding)
        atoms = {*lift_facts(state, constants | arguments, wildcards=True)}
        observed |= atoms
        invariant = atoms if invariant is None else invariant & atoms
    return replace(
        operator, observed_atoms=sort_atoms(observed), invariant_atoms=sort_atoms(invariant or ())
    )


class ConditionChecker:
    """Compares states with those in which the log shows one operator."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self._variables = operator.variables
        self._constants = _select_constants(operator)
        self._observed = {*(operator.observed_atoms or ())}
        self._invariants = [
            atom
            for atom in operator.invariant_atoms
            if not any(_subsumes_atom(atom, other) for other in operator.preconditions)
        ]
        # Whether a fact is observed depends only on the variables that its objects are bound to.
        self._is_observed: dict[Hashable, bool] = {}

    def find_unobserved_conditions(self, state: State, binding: Binding) -> list[str]:
        """Return the literals that hold in `state`, but in no logged application."""
        if self._operator.observed_atoms is None:
            return []
        arguments = _select_arguments(self._operator, self._variables, binding)
        roles: dict[Hashable, tuple[Hashable, ...]] = {value: (value,) for value in self._constants}
        for name, value in arguments.items():
            roles[value] = (*roles.get(value, ()), name)
        present = []
        for fact in state:
            key = (fact[0], *map(roles.get, fact[1:]))
            if key not in self._is_observed:
                atoms = lift_facts([fact], self._constants | arguments, wildcards=True)
                self._is_observed[key] = self._observed.issuperset(atoms)
            if not self._is_observed[key]:
                present.append(fact)
        expected = {substitute_terms(atom, binding) for atom in self._invariants} - state
        absent = [atom for atom in expected if not any(_subsumes_atom(atom, f) for f in state)]
        # "not p(?_)" implies "not p(a)", so only the most general pattern is listed.
        general = sort_atoms(
            atom
            for atom in absent
            if not any(other != atom and _subsumes_atom(other, atom) for other in absent)
        )
        return [*map(format_atom, sort_atoms(present)), *(f"not {format_atom(a)}" for a in general)]


def _subsumes_atom(pattern: Atom, atom: Atom) -> bool:
    return (
        pattern[0] == atom[0]
        and len(pattern) == len(atom)
        and all(left in (WILDCARD, right) for left, right in zip(pattern, atom, strict=True))
    )
