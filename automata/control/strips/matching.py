"""Atoms, and conjunctive queries over sets of facts."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache
from itertools import combinations, product
from typing import Any

from automata.runtime import limits
from automata.runtime.errors import AutomataError, truncate_repr

#: A predicate or an action name, followed by terms. A fact is an atom without variables.
type Atom = tuple[Hashable, ...]
type State = frozenset[Atom]
type Binding = dict[Hashable, Hashable]
#: A predicate, the length of its atoms, and an index into them.
type Slot = tuple[Hashable, int, int]

VARIABLES = tuple(f"?x{index + 1}" for index in range(limits.MAX_OPERATOR_VARIABLES))
#: The term of a negative precondition that matches every object.
WILDCARD = "?_"
RESERVED_TERMS = frozenset({*VARIABLES, WILDCARD})
# The number of ways to insert wildcards into a fact is exponential in its arity.
_MAX_EXHAUSTIVE_ARITY = 6


def check_atom(name: str, value: Any) -> Atom:
    """Return a ground atom as a tuple, or raise an `AutomataError` that names the argument."""
    if not isinstance(value, tuple | list) or not value:
        raise AutomataError(
            f"{name}: expected a tuple such as ('on', 'a', 'b') or ('handempty',), "
            f"not {truncate_repr(value)}"
        )
    try:
        if RESERVED_TERMS.isdisjoint(value):
            return tuple(value)
    except TypeError:
        raise AutomataError(f"{name}: {truncate_repr(value)} has an unhashable term") from None
    raise AutomataError(f"{name}: {truncate_repr(value)} has a term that is a variable name")


def check_state(name: str, facts: Any) -> State:
    """Return a collection of facts as a frozenset, or raise an `AutomataError`."""
    if not isinstance(facts, Iterable) or isinstance(facts, str | dict):
        raise AutomataError(f"{name} must be a set of facts, not {truncate_repr(facts)}")
    return frozenset(check_atom(f"a fact of {name}", fact) for fact in facts)


def sort_atoms(atoms: Iterable[Atom]) -> tuple[Atom, ...]:
    """Return distinct atoms in an order that does not depend on the hash seed."""
    return tuple(sorted(set(atoms), key=repr))


def format_atom(atom: Atom) -> str:
    """Return an atom as text, such as ``on(a, b)``."""
    return f"{atom[0]}({', '.join(map(str, atom[1:]))})"


def substitute_terms(atom: Atom, binding: Binding) -> Atom:
    """Replace the variables of `atom` that `binding` has."""
    return tuple(map(binding.get, atom, atom, strict=True))


def lift_facts(
    facts: Iterable[Atom], binding: Binding, *, constants: bool = False, wildcards: bool = False
) -> Iterator[Atom]:
    """Yield each way to replace the objects of a fact by their variables in `binding`.

    With `constants`, an unbound object remains. With `wildcards`, any object may become one, but
    above `_MAX_EXHAUSTIVE_ARITY` an atom has at most one wildcard or at most two other terms.
    """
    variables = defaultdict(list)
    for variable, value in binding.items():
        variables[value].append(variable)
    for fact in facts:
        terms = [variables.get(v, [v] * constants) for v in fact[1:]]
        if not wildcards:
            yield from product(fact[:1], *terms)
        elif (arity := len(terms)) <= _MAX_EXHAUSTIVE_ARITY:
            yield from product(fact[:1], *([*choices, WILDCARD] for choices in terms))
        else:
            for retained_count in (0, 1, 2, arity - 1, arity):
                for retained in combinations(range(arity), retained_count):
                    masked = (terms[i] if i in retained else [WILDCARD] for i in range(arity))
                    yield from product(fact[:1], *masked)


def unify_atom(atom: Atom, fact: Atom, binding: Binding) -> Binding | None:
    """Return a copy of `binding`, extended so that `atom` equals `fact`, or None."""
    if len(atom) != len(fact):
        return None
    extended = binding.copy()
    for term, value in zip(atom, fact, strict=True):
        if (extended.setdefault(term, value) if term in RESERVED_TERMS else term) != value:
            return None
    return extended


def index_objects(facts: Iterable[Atom]) -> dict[Hashable, set[Slot]]:
    """Return the slots that each object occupies in `facts`."""
    slots: dict[Hashable, set[Slot]] = {}
    for fact in sort_atoms(facts):
        for index in range(1, len(fact)):
            slots.setdefault(fact[index], set()).add((fact[0], len(fact), index))
    return slots


def select_objects(slots: tuple[Slot, ...], objects: dict[Hashable, set[Slot]]) -> list[Hashable]:
    """Return the objects that occupy at least one of `slots`."""
    return [value for value, occupied in objects.items() if not occupied.isdisjoint(slots)]


@lru_cache(maxsize=1024)
def _order_atoms(atoms: tuple[Atom, ...], bound_variables: frozenset[Hashable]) -> tuple[Atom, ...]:
    """Return a join order: tests first, then the atoms that have the most bound terms."""
    unbound = set[Hashable](VARIABLES) - bound_variables
    remaining, ordered = list(atoms), []
    while remaining:
        atom = max(remaining, key=lambda atom: (unbound.isdisjoint(atom), len({*atom} - unbound)))
        remaining.remove(atom)
        ordered.append(atom)
        unbound -= {*atom}
    return tuple(ordered)


class FactIndex:
    """A growing set of facts, indexed by predicate and by each argument."""

    def __init__(self, facts: Iterable[Atom], check_cancelled: Callable[[], None]) -> None:
        self.facts: set[Atom] = set()
        self._check_cancelled = check_cancelled
        self._buckets: defaultdict[Atom, list[Atom]] = defaultdict(list)
        for fact in facts:
            self.add_fact(fact)

    def add_fact(self, fact: Atom) -> None:
        """Insert a fact that is not in the index."""
        self.facts.add(fact)
        for index, term in enumerate(fact):
            self._buckets[fact[0], index, term].append(fact)

    def find_facts(self, pattern: Atom) -> list[Atom]:
        """Return the facts that equal `pattern` except at its variables and wildcards."""
        if RESERVED_TERMS.isdisjoint(pattern):
            return [pattern] if pattern in self.facts else []
        keys = [item for item in enumerate(pattern) if item[1] not in RESERVED_TERMS]
        facts = self._buckets.get((pattern[0], *keys[-1]), [])
        facts = [fact for fact in facts if len(fact) == len(pattern)]
        for index, term in keys[1:-1]:
            facts = [fact for fact in facts if fact[index] == term]
        return facts

    def match_atoms(self, atoms: tuple[Atom, ...], binding: Binding) -> Iterator[Binding]:
        """Yield each extension of `binding` under which all of `atoms` are facts."""
        ordered = _order_atoms(atoms, frozenset(binding))
        stack = [(0, binding)]
        while stack:
            start, partial = stack.pop()
            for depth in range(start, len(ordered)):
                pattern = substitute_terms(ordered[depth], partial)
                if pattern in self.facts:
                    continue
                if not RESERVED_TERMS.isdisjoint(pattern):
                    self._check_cancelled()
                    for fact in self.find_facts(pattern):
                        if (extended := unify_atom(pattern, fact, partial)) is not None:
                            stack.append((depth + 1, extended))
                break
            else:
                yield partial
