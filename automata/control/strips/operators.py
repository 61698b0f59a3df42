"""The lifted STRIPS operator."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import chain, product

from automata.control.strips.matching import (
    VARIABLES,
    Atom,
    Binding,
    FactIndex,
    Slot,
    State,
    format_atom,
    select_objects,
    substitute_terms,
)
from automata.runtime.pickling import pickle_as_record

#: The keys of an operator in saved files and pickles, in field order.
OPERATOR_KEYS = "action preconditions add delete negative distinct domains support n_failures"
#: The keys that follow them, which an operator that was not learned from a log lacks.
COVERAGE_KEYS = "observed invariant special"


@pickle_as_record("control.operator", f"{OPERATOR_KEYS} {COVERAGE_KEYS}")
@dataclass(frozen=True)
class Operator:
    """One rule of `ActionRules`. The terms ``"?x1"``, ``"?x2"``, ... are variables.

    Attributes
    ----------
    action
        The action's name and arguments. The preconditions bind every other variable.
    preconditions, add_effects, delete_effects
        The atoms that must hold, that become true, and that become false.
    negative_preconditions
        The atoms that must not hold, in which ``"?_"`` matches every object.
    inequalities
        The pairs of terms that must be different objects.
    domains
        For each argument that is in no precondition, the variable and the slots (predicate, atom
        length, index) that its objects occupied in the log.
    support, n_failures
        The numbers of logged transitions in which the operator took effect, and failed at random.
    observed_atoms, invariant_atoms
        The atoms that held in some, and in all, of the logged states in which the operator took
        effect. `observed_atoms` is None if the log is unknown.
    special_objects
        The objects, such as a table, that those atoms never replace by a variable.
    """

    action: Atom
    preconditions: tuple[Atom, ...]
    add_effects: tuple[Atom, ...]
    delete_effects: tuple[Atom, ...]
    negative_preconditions: tuple[Atom, ...] = ()
    inequalities: tuple[Atom, ...] = ()
    domains: tuple[tuple[Hashable, tuple[Slot, ...]], ...] = ()
    support: int = 1
    n_failures: int = 0
    observed_atoms: tuple[Atom, ...] | None = field(default=None, repr=False)
    invariant_atoms: tuple[Atom, ...] = field(default=(), repr=False)
    special_objects: tuple[Hashable, ...] = field(default=(), repr=False)

    @property
    def variables(self) -> list[Hashable]:
        """The variables of the action, the preconditions and the effects."""
        terms = {*chain(self.action, *self.preconditions, *self.add_effects, *self.delete_effects)}
        return [variable for variable in VARIABLES if variable in terms]

    def satisfies_inequalities(self, binding: Binding) -> bool:
        """Return whether `binding` maps each pair of `inequalities` to different objects."""
        return all(binding.get(a, a) != binding.get(b, b) for a, b in self.inequalities)

    def generate_arguments(self, objects: dict[Hashable, set[Slot]]) -> Iterator[Binding]:
        """Yield each binding of the variables of `domains` to `objects` that occupy their slots."""
        choices = (
            [(name, value) for value in select_objects(slots, objects)]
            for name, slots in self.domains
        )
        return map(dict, product(*choices))

    def find_bindings(self, index: FactIndex, arguments: Binding) -> Iterator[Binding]:
        """Yield the extensions of `arguments` under which the operator applies in a state."""
        for binding in index.match_atoms(self.preconditions, arguments):
            if self.satisfies_inequalities(binding) and not any(
                index.find_facts(substitute_terms(atom, binding))
                for atom in self.negative_preconditions
            ):
                yield binding

    def apply_effects(self, state: State, binding: Binding) -> State:
        """Return the next state. As in PDDL, a fact that is both deleted and added holds."""
        deleted = {substitute_terms(atom, binding) for atom in self.delete_effects}
        return (state - deleted) | {substitute_terms(atom, binding) for atom in self.add_effects}

    def format_lines(self) -> list[str]:
        """Return one line of text each for the preconditions, add effects and delete effects."""
        conditions = [
            *map(format_atom, self.preconditions),
            *(f"not {format_atom(atom)}" for atom in self.negative_preconditions),
            *(f"{left} != {right}" for left, right in self.inequalities),
        ]
        parts = {
            "if": conditions,
            "add": list(map(format_atom, self.add_effects)),
            "delete": list(map(format_atom, self.delete_effects)),
        }
        return [f"{name}: {', '.join(texts)}" for name, texts in parts.items() if texts]

    def __str__(self) -> str:
        return "\n  ".join([format_atom(self.action), *self.format_lines()])
