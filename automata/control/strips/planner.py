"""Grounding, heuristic search, and deordering of the plan into a partial order."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
lazy import networkx as nx

from automata._core.control import strips_search
from automata.control.strips.coverage import ConditionChecker
from automata.control.strips.matching import (
    Atom,
    Binding,
    FactIndex,
    State,
    format_atom,
    index_objects,
    sort_atoms,
    substitute_terms,
    unify_atom,
)
from automata.control.strips.operators import Operator
from automata.draw import Drawable
from automata.runtime import limits
from automata.runtime.errors import LimitError, format_count
from automata.runtime.pickling import pickle_as_record
lazy from automata.draw.subgraph import Graph


@pickle_as_record("control.partial_order_plan", "actions orderings probability unobserved")
@dataclass(frozen=True, repr=False)
class PartialOrderPlan(Drawable):
    """The result of `ActionRules.plan`. It iterates over its actions in a valid total order.

    Attributes
    ----------
    actions
        The total order.
    orderings
        Pairs of indices into `actions`, of which the first must precede the second. Every order
        that respects them achieves the goal. No pair is implied by the others.
    probability
        The estimated probability that no action fails; 1 if the log had no random failures.
        It assumes that the operators have all their preconditions.
    unobserved_conditions
        Pairs of an index into `actions` and a literal, as text, that holds before that step of the
        total order but held in no logged application of its operator. Such a step may fail.
    """

    actions: tuple[Atom, ...]
    orderings: tuple[tuple[int, int], ...]
    probability: float = 1.0
    unobserved_conditions: tuple[tuple[int, str], ...] = ()

    @property
    def partial_order(self) -> nx.DiGraph[int]:
        """A `networkx.DiGraph` of `orderings`, whose nodes have the attribute ``action``."""
        graph: nx.DiGraph[int] = nx.DiGraph()
        for index, action in enumerate(self.actions):
            graph.add_node(index, action=action, label=format_atom(action))
        graph.add_edges_from(self.orderings)
        return graph

    def to_networkx(self) -> Graph:
        """Return `partial_order` as a multigraph, for diagrams."""
        graph: Graph = nx.MultiDiGraph(self.partial_order)
        graph.graph["caption"] = "An edge leads to an action that must come later."
        return graph

    def __iter__(self) -> Iterator[Atom]:
        return iter(self.actions)

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, index: Any) -> Any:
        return self.actions[index]

    def __bool__(self) -> bool:
        # An empty plan is a success, unlike None.
        return True

    def __repr__(self) -> str:
        step_count = len(dict(self.unobserved_conditions))
        note = f", {step_count} under conditions that the log never showed" * bool(step_count)
        return f"<PartialOrderPlan: {format_count(len(self), 'action')}{note}>"

    def __str__(self) -> str:
        lines = list(map(format_atom, self.actions))
        for index, pairs in groupby(self.unobserved_conditions, itemgetter(0)):
            lines[index] += f"  # never logged with: {', '.join(text for _, text in pairs)}"
        return "\n".join(lines)


class GroundAction(NamedTuple):
    """An operator under one binding. The first four fields are sets of fact indices."""

    required: set[int]
    forbidden: set[int]
    added: set[int]
    deleted: set[int]
    action: Atom
    operator: Operator
    binding: Binding


def _ground_operators(
    operators: Sequence[Operator], state: State, goal: State, check_cancelled: Callable[[], None]
) -> tuple[dict[Atom, int], list[GroundAction]]:
    """Return the facts and actions that are reachable if delete effects are ignored."""
    objects = index_objects(state | goal)
    queue = list(sort_atoms(state))
    fact_ids = {fact: index for index, fact in enumerate(queue)}
    instances: dict[Atom, tuple[Operator, Binding, set[int]]] = {}

    def add_instances(operator_index: int, partial: Binding) -> None:
        operator = operators[operator_index]
        for arguments in operator.generate_arguments(objects) if operator.domains else [{}]:
            binding = partial | arguments
            if not operator.satisfies_inequalities(binding):
                continue
            added = set()
            for atom in operator.add_effects:
                if (fact := substitute_terms(atom, binding)) not in fact_ids:
                    fact_ids[fact] = len(queue)
                    queue.append(fact)
                added.add(fact_ids[fact])
            instances[operator_index, frozenset(binding.items())] = operator, binding, added
            check_cancelled()
            if len(instances) > limits.MAX_GROUND_ACTIONS:
                raise LimitError(
                    f"the problem exceeds MAX_GROUND_ACTIONS={limits.MAX_GROUND_ACTIONS:,}"
                )

    triggers = defaultdict(list)
    for operator_index, operator in enumerate(operators):
        for atom in operator.preconditions:
            others = tuple(other for other in operator.preconditions if other != atom)
            triggers[atom[0]].append((operator_index, atom, others))
        if not operator.preconditions:
            add_instances(operator_index, {})
    # Semi-naive evaluation: a binding is found when the last of its facts enters the index.
    index = FactIndex((), check_cancelled)
    for fact in queue:
        index.add_fact(fact)
        for operator_index, atom, others in triggers[fact[0]]:
            if (partial := unify_atom(atom, fact, {})) is not None:
                for binding in index.match_atoms(others, partial):
                    add_instances(operator_index, binding)

    actions = []
    for operator, binding, added in instances.values():
        check_cancelled()
        required = {fact_ids[substitute_terms(atom, binding)] for atom in operator.preconditions}
        forbidden, deleted = (
            {
                fact_ids[f]
                for atom in atoms
                for f in index.find_facts(substitute_terms(atom, binding))
            }
            for atoms in (operator.negative_preconditions, operator.delete_effects)
        )
        action = substitute_terms(operator.action, binding)
        actions.append(
            GroundAction(required, forbidden, added, deleted - added, action, operator, binding)
        )
    return fact_ids, actions


def find_plan(
    operators: Sequence[Operator],
    state: State,
    goal: State,
    shortest: bool,
    max_states: int,
    check_cancelled: Callable[[], None],
) -> PartialOrderPlan | None:
    """Return a plan from `state` to a superset of `goal`, or None if there is none."""
    fact_ids, actions = _ground_operators(operators, state, goal, check_cancelled)
    if not fact_ids.keys() >= goal:
        return None
    initial_ids, goal_ids = set(range(len(state))), {fact_ids[fact] for fact in goal}
    rows = [*(sorted(ids) for action in actions for ids in action[:4]), sorted(goal_ids)]
    status, path = strips_search.search_plan(
        np.fromiter(chain.from_iterable(rows), np.int32),
        np.cumsum([0, *map(len, rows)], dtype=np.int64),
        len(fact_ids),
        len(state),
        shortest,
        max_states,
        limits.MAX_SOLVER_BYTES,
        check_cancelled,
    )
    if status == "unsolvable":
        return None
    if status != "solved":
        limit = max_states if status == "max_states" else limits.MAX_SOLVER_BYTES
        raise LimitError(f"the search reached {status}={limit:,} before it found a plan")
    steps = [actions[index] for index in path]
    steps = _eliminate_actions(steps, initial_ids, goal_ids, check_cancelled)
    rates = [s.operator.support / (s.operator.support + s.operator.n_failures) for s in steps]
    return PartialOrderPlan(
        tuple(step.action for step in steps),
        _deorder_steps(steps, initial_ids, goal_ids),
        float(np.prod(rates)),
        tuple(_generate_unobserved_conditions(steps, state, check_cancelled)),
    )


def _generate_unobserved_conditions(
    steps: list[GroundAction], state: State, check_cancelled: Callable[[], None]
) -> Iterator[tuple[int, str]]:
    # Keyed by identity, since hashing an operator hashes all its atoms.
    operators = {id(step.operator): step.operator for step in steps}
    checkers = {key: ConditionChecker(operator) for key, operator in operators.items()}
    for index, step in enumerate(steps):
        check_cancelled()
        for literal in checkers[id(step.operator)].find_unobserved_conditions(state, step.binding):
            yield index, literal
        state = step.operator.apply_effects(state, step.binding)


def _eliminate_actions(
    steps: list[GroundAction], state: set[int], goal: set[int], check_cancelled: Callable[[], None]
) -> list[GroundAction]:
    """Remove each step, with those that it enables, if the remaining steps achieve `goal`."""
    index = 0
    while index < len(steps):
        check_cancelled()
        facts, retained = state.copy(), []
        for step in steps[index + 1 :]:
            if step.required <= facts and step.forbidden.isdisjoint(facts):
                facts -= step.deleted
                facts |= step.added
                retained.append(step)
        if goal <= facts:
            steps = steps[:index] + retained
        else:
            state = (state - steps[index].deleted) | steps[index].added
            index += 1
    return steps


def _deorder_steps(
    steps: list[GroundAction], state: set[int], goal: set[int]
) -> tuple[tuple[int, int], ...]:
    """Return the transitive reduction of the causal links and the orderings that protect them."""
    # A literal is a fact's index, or its bitwise complement for the negation.
    producers = defaultdict(list)
    for index, step in enumerate(steps):
        for literal in (*step.added, *(~fact for fact in step.deleted)):
            producers[literal].append(index)
    conditions = [[*step.required, *(~fact for fact in step.forbidden)] for step in steps]
    # Bit i of predecessors[j] orders step i before step j. The last entry is the goal's.
    predecessors = [0] * (len(steps) + 1)
    for consumer, literals in enumerate([*conditions, list(goal)]):
        for literal in literals:
            threats = producers[~literal]
            if earlier := [threat for threat in threats if threat < consumer]:
                producer = next(index for index in producers[literal] if index > earlier[-1])
                predecessors[producer] |= sum(1 << threat for threat in earlier)
                predecessors[consumer] |= 1 << producer
            elif (literal not in state) if literal >= 0 else (~literal in state):
                predecessors[consumer] |= 1 << producers[literal][0]
            for threat in threats:
                if threat > consumer:
                    predecessors[threat] |= 1 << consumer
    orderings, ancestors = [], [0] * len(steps)
    for index in range(len(steps)):
        while remaining := predecessors[index] & ~ancestors[index]:
            latest = remaining.bit_length() - 1
            orderings.append((latest, index))
            ancestors[index] |= ancestors[latest] | 1 << latest
    return tuple(sorted(orderings))
