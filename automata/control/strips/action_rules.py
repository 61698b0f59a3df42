"""The estimator that learns STRIPS operators and plans with them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import astuple
from functools import cache
from itertools import chain
from typing import Any, ClassVar, Self

lazy import networkx as nx

from automata.control.strips.induction import OperatorLearner, Transition
from automata.control.strips.matching import (
    WILDCARD,
    Atom,
    FactIndex,
    State,
    check_atom,
    check_state,
    format_atom,
    sort_atoms,
    unify_atom,
)
from automata.control.strips.operators import COVERAGE_KEYS, OPERATOR_KEYS, Operator
from automata.control.strips.pddl import PddlWriter
from automata.control.strips.planner import PartialOrderPlan, find_plan
from automata.data.serialization import symbol_from_json, symbol_to_json
from automata.draw import Drawable
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import (
    AutomataError,
    LimitError,
    NotFittedError,
    format_count,
    truncate_repr,
    wrap_field_errors,
)
from automata.runtime.mixins import DictEqualityMixin
from automata.runtime.pickling import pickle_as_state
from automata.runtime.validation import check_int
lazy from automata.draw.subgraph import Graph


@contextmanager
def _limit_time(timeout: float | None) -> Iterator[Budget]:
    try:
        yield Budget(timeout)
    except Cancelled:
        raise LimitError(f"timeout={timeout} expired") from None


@pickle_as_state("control.action_rules")
class ActionRules(DictEqualityMixin, Drawable):
    """Lifted STRIPS operators that are learned from transitions, and a planner for them.

    A state is a set of facts such as ``("on", "a", "b")``; every other fact is false. An action is
    a tuple of a name and arguments, which need not name every object that it affects.

    Examples
    --------
    >>> rules = ActionRules().fit([
    ...     ({("off", "a"), ("off", "b")}, ("switch", "a"), {("on", "a"), ("off", "b")}),
    ...     ({("on", "a"), ("off", "b")}, ("switch", "b"), {("on", "a"), ("on", "b")}),
    ... ])
    >>> list(rules.plan({("off", "c")}, {("on", "c")}))
    [('switch', 'c')]
    """

    representation: ClassVar[str] = "action_rules"

    def __init__(self) -> None:
        self._operators: tuple[Operator, ...] | None = None

    @property
    def operators(self) -> tuple[Operator, ...]:
        """The learned operators. An action has one for each of its distinct effects."""
        if self._operators is None:
            raise NotFittedError("ActionRules is not fitted; call fit first")
        return self._operators

    def fit(self, transitions: Iterable[Any], *, timeout: float | None = None) -> Self:
        """Learn the operators.

        Parameters
        ----------
        transitions
            Triples (state, action, next state), in any order. A failed action keeps the state.
        timeout
            The time limit in seconds.

        Returns
        -------
        Self
            This estimator.

        Raises
        ------
        InconsistentDataError
            If the state and the action do not determine the effect.
        AutomataError
            If a transition is malformed, none changes the state, or `timeout` expires.
        """
        if not isinstance(transitions, Iterable):
            raise AutomataError(f"transitions must be iterable, not {truncate_repr(transitions)}")
        with _limit_time(timeout) as budget:
            log, intern_state = [], cache(lambda state: state)
            for index, item in enumerate(transitions):
                budget.check_cancelled()
                name = f"transitions[{index}]"
                if not isinstance(item, tuple | list) or len(item) != 3:
                    raise AutomataError(
                        f"{name} must be (state, action, next state), not {truncate_repr(item)}"
                    )
                state, next_state = (intern_state(check_state(name, facts)) for facts in item[::2])
                log.append(Transition(state, check_atom(f"{name}[1]", item[1]), next_state))
            if all(step.state == step.next_state for step in log):
                raise AutomataError("transitions must contain an action that changes the state")
            operators = OperatorLearner(log, budget.check_cancelled).learn_operators()
            self._operators = tuple(sorted(operators, key=lambda op: repr(op.action[0])))
        return self

    def predict(self, state: Iterable[Atom], action: Atom) -> State | None:
        """Return the state after `action`, or None if no operator applies.

        Raises `AutomataError` if the operators give several next states.
        """
        return self._apply_action(check_state("state", state), check_atom("action", action))

    def _apply_action(self, state: State, action: Atom) -> State | None:
        index = FactIndex(state, Budget().check_cancelled)
        outcomes = {
            operator.apply_effects(state, binding)
            for operator in self.operators
            if (arguments := unify_atom(operator.action, action, {})) is not None
            for binding in operator.find_bindings(index, arguments)
        }
        if len(outcomes) > 1:
            raise AutomataError(
                f"{format_atom(action)} has {len(outcomes)} possible outcomes in a state unlike "
                f"those of the log; add the objects that it affects to its arguments"
            )
        return next(iter(outcomes), None)

    def plan(
        self,
        state: Iterable[Atom],
        goal: Iterable[Atom],
        *,
        shortest: bool = False,
        max_states: int = 1_000_000,
        timeout: float | None = None,
    ) -> PartialOrderPlan | None:
        """Find a plan, by greedy best-first search with the FF heuristic.

        Parameters
        ----------
        state, goal
            The facts that hold initially, and those that must hold finally.
        shortest
            Whether to search breadth-first for a plan with the fewest actions.
        max_states
            The maximum number of states that the search stores.
        timeout
            The time limit in seconds.

        Returns
        -------
        PartialOrderPlan or None
            None if the learned operators cannot achieve `goal`. The plan's
            `unobserved_conditions` lists the steps that the log does not support.

        Raises
        ------
        LimitError
            If the search exceeds `max_states` or `timeout`.
        AutomataError
            If an argument is malformed, or an action of the plan has several possible outcomes.
        """
        facts, goal_facts = check_state("state", state), check_state("goal", goal)
        max_states = check_int("max_states", max_states, 1, 2**30)
        with _limit_time(timeout) as budget:
            plan = find_plan(
                self.operators, facts, goal_facts, shortest, max_states, budget.check_cancelled
            )
        # The search chooses the implicit objects, but the executor of a plan cannot.
        names = [op.action[0] for op in self.operators]
        if len({*names}) < len(names) or any({*o.variables} - {*o.action} for o in self.operators):
            for action in plan or ():
                facts = self._apply_action(facts, action) or frozenset()
        return plan

    def to_pddl(self) -> str:
        """Return the operators as a PDDL domain, as `automata.save` writes to a ``.pddl`` file."""
        return "\n".join(PddlWriter(self.operators).domain_lines) + "\n"

    def to_pddl_problem(self, state: Iterable[Atom], goal: Iterable[Atom]) -> str:
        """Return a PDDL problem for the domain of `to_pddl`, with the arguments of `plan`."""
        facts, goal_facts = check_state("state", state), check_state("goal", goal)
        writer = PddlWriter(self.operators)
        for fact in sort_atoms(goal_facts - facts):
            if (fact[0], len(fact)) not in writer.predicates:
                raise AutomataError(f"no operator has the predicate of the goal fact {fact!r}")
        return "\n".join(writer.generate_problem_lines(facts, goal_facts)) + "\n"

    def to_networkx(self) -> Graph:
        """Return the operators as nodes, with an edge where one adds a precondition of another."""
        graph: Graph = nx.MultiDiGraph(caption="An edge shows the preconditions that a rule adds.")
        for index, op in enumerate(self.operators):
            graph.add_node(index, label=format_atom(op.action), details=op.format_lines())
        for source, producer in enumerate(self.operators):
            added = {atom[0] for atom in producer.add_effects}
            for target, consumer in enumerate(self.operators):
                if shared := {str(atom[0]) for atom in consumer.preconditions if atom[0] in added}:
                    graph.add_edge(source, target, label=", ".join(sorted(shared)))
        return graph

    def to_dict(self) -> dict[str, Any]:
        """Return the operators as JSON values."""
        rows = (
            zip(_list_keys(op.observed_atoms is not None), astuple(op), strict=False)
            for op in self.operators
        )
        return {"operators": [{key: symbol_to_json(value) for key, value in row} for row in rows]}

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        """Validate a result of `to_dict` and return the model."""
        model = cls()
        with wrap_field_errors("rule set"):
            rows: Any = [
                [symbol_from_json(row[key]) for key in _list_keys("observed" in row)]
                for row in fields["operators"]
            ]
            model._operators = tuple(_validate_operator(Operator(*row)) for row in rows)
        return model

    def _get_state(self) -> dict[str, Any]:
        return {} if self._operators is None else self.to_dict()

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls.from_dict(state) if state else cls()

    def __repr__(self) -> str:
        if self._operators is None:
            return "ActionRules()"
        return f"<ActionRules: {format_count(len(self._operators), 'operator')}>"

    def __str__(self) -> str:
        return "\n".join(map(str, self._operators)) if self._operators else repr(self)


def _list_keys(has_coverage: bool) -> list[str]:
    return OPERATOR_KEYS.split() + COVERAGE_KEYS.split() * has_coverage


def _validate_operator(op: Operator) -> Operator:
    """Return an operator from a file if it is well-formed and all its variables are bound."""
    check_int("support", op.support, 1)
    check_int("n_failures", op.n_failures)
    atoms = [op.action, *op.preconditions, *op.add_effects, *op.delete_effects]
    bound_terms = {*chain(*op.preconditions), *(name for name, slots in op.domains if {*slots})}
    patterns = [*op.negative_preconditions, *(op.observed_atoms or ()), *op.invariant_atoms]
    if (
        any(type(atom) is not tuple for atom in (*atoms, *patterns))
        or type(op.special_objects) is not tuple
        or any(WILDCARD in atom for atom in atoms)
        or any(len(pair) != 2 for pair in op.inequalities)
        or not bound_terms.issuperset(op.variables)
    ):
        raise AutomataError(f"the operator {truncate_repr(op.action)} is malformed")
    for atom in (*atoms, *patterns):
        check_atom("a predicate", atom[:1])
    return op


def generate_pddl_lines(model: object) -> Iterator[str]:
    """Yield the lines of a ``.pddl`` domain file."""
    if not isinstance(model, ActionRules):
        raise AutomataError(f".pddl files hold only ActionRules, not {truncate_repr(model)}")
    yield from model.to_pddl().splitlines()
