"""Induction of STRIPS operators, planning, partial orders and PDDL."""

import json
import random
from functools import cache
from itertools import product

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyperplan import planner as pyperplan

import automata as am
from automata.control import ActionRules
from tests.helpers.planning_domains import DOMAINS, is_valid_plan, sample_transitions


@cache
def fit_rules(domain, illegal_rate=0.0, failure_rate=0.0):
    return ActionRules().fit(sample_transitions(domain, 0, illegal_rate, failure_rate))


def sample_linearization(plan, rng):
    priorities = [rng.random() for _ in plan]
    order = nx.lexicographical_topological_sort(plan.partial_order, priorities.__getitem__)
    return [plan.partial_order.nodes[index]["action"] for index in order]


@pytest.mark.parametrize("rates", [(0, 0), (0.4, 0), (0.2, 0.1)])
@pytest.mark.parametrize("domain", DOMAINS)
def test_rules_from_size_three_solve_size_seven(domain, rates):
    expand_state, create_problem, _ = DOMAINS[domain]
    rng = random.Random(1)
    state, goal = create_problem(7, rng)
    plan = fit_rules(domain, *rates).plan(state, goal)
    assert is_valid_plan(expand_state, state, goal, plan)
    assert (plan.probability < 1) == (rates[1] > 0)
    assert set(nx.transitive_reduction(plan.partial_order).edges) == set(plan.orderings)
    for _ in range(5):
        assert is_valid_plan(expand_state, state, goal, sample_linearization(plan, rng))


def test_blocks_operator_equals_the_textbook_operator():
    assert str(fit_rules("blocks").operators[2]).splitlines() == [
        "stack(?x1, ?x2)",
        "  if: clear(?x2), holding(?x1)",
        "  add: clear(?x1), handempty(), on(?x1, ?x2)",
        "  delete: clear(?x2), holding(?x1)",
    ]


@pytest.mark.parametrize("domain", DOMAINS)
def test_predictions_match_the_log(domain):
    for state, action, next_state in set(sample_transitions(domain, 0, 0.4)):
        assert (fit_rules(domain, 0.4, 0).predict(state, action) or state) == next_state


FACT_SETS = st.frozensets(st.sampled_from([(name,) for name in "pqrstu"]), max_size=3)


@settings(max_examples=150)
@given(st.lists(st.tuples(*[FACT_SETS] * 4), max_size=7), FACT_SETS, FACT_SETS, st.booleans())
def test_planner_agrees_with_breadth_first_search(rows, state, goal, shortest):
    def expand_state(facts):
        return {
            (index,): facts - deleted | added
            for index, (required, forbidden, added, deleted) in enumerate(rows)
            if required <= facts and not (forbidden - required) & facts
        }

    operators = [
        {"action": [index], "distinct": [], "domains": [], "support": 1, "n_failures": 0}
        | {
            key: sorted(map(list, facts))
            for key, facts in zip(
                ("preconditions", "negative", "add", "delete"),
                (row[0], row[1] - row[0], *row[2:]),
                strict=True,
            )
        }
        for index, row in enumerate(rows)
    ]
    distances, queue = {state: 0}, [state]
    for facts in queue:
        for successor in set(expand_state(facts).values()) - distances.keys():
            distances[successor] = distances[facts] + 1
            queue.append(successor)
    expected = min((d for facts, d in distances.items() if goal <= facts), default=None)
    plan = ActionRules.from_dict({"operators": operators}).plan(state, goal, shortest=shortest)
    assert (plan is None) == (expected is None)
    if plan:
        assert len(plan) == expected or not shortest
        for order in nx.all_topological_sorts(plan.partial_order):
            assert is_valid_plan(expand_state, state, goal, [plan[index] for index in order])


def test_independent_actions_are_unordered():
    state = {("at-robby", 0), ("room", 0), ("room", 1), ("free", "l"), ("free", "r")}
    state |= {("at", "a", 0), ("at", "b", 0)}
    plan = fit_rules("gripper").plan(state, {("at", "a", 1), ("at", "b", 1)}, shortest=True)
    assert plan.orderings == ((0, 2), (1, 2), (2, 3), (2, 4))


@pytest.mark.parametrize("domain", ["blocks", "moves", "gripper", "logistics"])
def test_pyperplan_solves_the_pddl(domain, tmp_path):
    expand_state, create_problem, _ = DOMAINS[domain]
    rules, (state, goal) = fit_rules(domain), create_problem(4, random.Random(2))
    am.save(rules, domain_path := tmp_path / "domain.pddl")
    (problem_path := tmp_path / "problem.pddl").write_text(rules.to_pddl_problem(state, goal))
    search, heuristic = pyperplan.SEARCHES["gbf"], pyperplan.HEURISTICS["hff"]
    current = state
    for step in pyperplan.search_plan(domain_path, problem_path, search, heuristic):
        name, *arguments = step.name.strip("()").split()
        # A PDDL action has the implicit objects after the logged arguments, and omits constants.
        arguments = [arguments[0], "table"] if name == "move-3" else arguments
        successors = expand_state(current)
        prefixes = ((name.partition("-")[0], *arguments[:length]) for length in (2, 1))
        current = successors[next(action for action in prefixes if action in successors)]
    assert goal <= current


def test_pddl_names_are_unique_and_contain_no_syntax():
    names = ["A", "a", "a) (b", 1, "and"]
    log = [({("is off", name)}, ("Switch!", name), {("not", name)}) for name in names]
    rules = ActionRules().fit(log)
    problem = rules.to_pddl_problem({("is off", name) for name in names}, {("not", 1)})
    assert len(set(problem.partition("(:objects ")[2].partition(")")[0].split())) == len(names)
    assert "(not-2 ?x1) (not (is_off ?x1))" in rules.to_pddl()
    assert "(forall (?any1) (not (on ?any1 ?x1)))" in fit_rules("moves_without_clear").to_pddl()


def test_failures_yield_a_negative_precondition():
    state = frozenset({("closed", 1), ("closed", 2), ("closed", 3), ("locked", 3)})
    log = [
        (state, ("open", door), state - {("closed", door)} | {("open", door)}) for door in (1, 2)
    ]
    rules = ActionRules().fit([*log, (state, ("open", 3), state)])
    assert rules.plan({("closed", 9), ("locked", 9)}, {("open", 9)}) is None
    assert list(rules.plan({("closed", 9)}, {("open", 9)})) == [("open", 9)]


def test_failure_on_a_unique_object_yields_an_inequality():
    state = frozenset({("clear", "table"), *product(("clear", "ontable"), "ab")})
    log = [
        (state, ("stack", x, y), state - {("clear", y), ("ontable", x)} | {("on", x, y)})
        for x, y in ("ab", "ba")
    ]
    log = [(s - {("ontable", a[2])}, a, n - {("ontable", a[2])}) for s, a, n in log]
    rules = ActionRules().fit([*log, (state, ("stack", "a", "table"), state)])
    assert ("?x2", "table") in rules.operators[0].inequalities


def test_implicit_values_become_constants():
    cycle = {"red": "green", "green": "amber", "amber": "red"}
    log = [
        ({("colour", light, old)}, ("advance", light), {("colour", light, new)})
        for light, (old, new) in product("ab", cycle.items())
    ]
    assert len(ActionRules().fit(log).plan({("colour", 7, "red")}, {("colour", 7, "amber")})) == 2


def test_argument_without_precondition_ranges_over_its_type():
    log = [({("at", a), ("gold", a)}, ("go", b), {("at", b), ("gold", a)}) for a, b in ("xy", "yx")]
    log.append(({("at", "x")}, ("go", "z"), {("at", "z")}))
    assert list(ActionRules().fit(log).plan({("at", 1)}, {("at", 2)})) == [("go", 2)]


def test_add_effect_that_already_holds_needs_no_second_operator():
    log = [
        ({("at", 1)}, ("go", 2), {("at", 2), ("visited", 2)}),
        ({("at", 2), ("visited", 1)}, ("go", 1), {("at", 1), ("visited", 1)}),
    ]
    assert [operator.support for operator in ActionRules().fit(log).operators] == [2]


def test_ambiguous_implicit_object_raises():
    def create_transition(ball, hand, *facts):
        state = {("floor", ball), ("free", hand), *facts}
        return state, ("pick", ball), {("carry", ball, hand), *facts}

    log = [create_transition("a", "left"), create_transition("b", "right")]
    ambiguous = create_transition("a", "left", ("free", "right"))
    with pytest.raises(am.AutomataError, match="2 possible outcomes"):
        ActionRules().fit(log).plan(ambiguous[0], {("carry", "a", "left")})
    with pytest.raises(am.InconsistentDataError, match=r"transitions\[2\]"):
        ActionRules().fit([*log, ambiguous])


def test_trivial_unsolvable_and_oversized_problems():
    rules, (state, goal) = fit_rules("blocks"), DOMAINS["blocks"][1](5, random.Random(0))
    cycle = {("on", "b0", "b1"), ("on", "b1", "b0")}
    assert rules.plan(state, [])
    assert list(rules.plan(state, state)) == []
    assert rules.plan(state, cycle) is rules.plan(state, {("on", "b0", "unknown")}) is None
    with pytest.raises(am.LimitError, match="max_states=10 "):
        rules.plan(state, cycle, max_states=10)
    with pytest.raises(am.LimitError, match="timeout=0 expired"):
        rules.plan(state, goal, timeout=0)
    with pytest.raises(am.AutomataError, match="a fact of goal"):
        rules.plan(state, ("on", "b0", "b1"))


def test_plan_lists_conditions_that_the_log_never_showed():
    state = {("closed", "a"), ("power",)}
    rules = ActionRules().fit([(state, ("open", "a"), {("opened", "a"), ("power",)})])
    for model in (rules, ActionRules.from_dict(json.loads(json.dumps(rules.to_dict())))):
        assert model.plan(state, {("opened", "a")}).unobserved_conditions == ()
        plan = model.plan(state | {("locked", "a")}, {("opened", "a")})
        assert plan.unobserved_conditions == ((0, "locked(a)"),)
        assert str(plan) == "open(a)  # never logged with: locked(a)"
        assert "1 under conditions" in repr(plan)


def test_plan_lists_a_missing_fact_about_another_object():
    keys = {("key", 1), ("key", 2)}
    log = [({("closed", d)} | keys, ("open", d), {("opened", d)} | keys) for d in "ab"]
    plan = ActionRules().fit(log).plan({("closed", "c")}, {("opened", "c")})
    assert plan.unobserved_conditions == ((0, "not key(?_)"),)


@pytest.mark.parametrize("seed", range(4))
def test_invalid_plan_from_a_short_log_lists_unobserved_conditions(seed):
    expand_state, create_problem, _ = DOMAINS["moves_without_clear"]
    rules = ActionRules().fit(sample_transitions("moves_without_clear", seed, length=30))
    state, goal = create_problem(5, random.Random(seed))
    plan = rules.plan(state, goal)
    assert is_valid_plan(expand_state, state, goal, plan) or plan.unobserved_conditions


def test_fact_of_high_arity_does_not_enumerate_every_wildcard_pattern():
    record = ("record", *range(20))
    log = [({("p", name), record}, ("a", name), {("q", name), record}) for name in "ab"]
    rules = ActionRules().fit(log)
    assert len(rules.operators[0].observed_atoms) < 300
    assert rules.plan({("p", "c"), record}, {("q", "c")}).unobserved_conditions == ()


def test_lists_from_json_give_the_same_rules():
    log = json.loads(json.dumps(sample_transitions("blocks"), default=list))
    assert ActionRules().fit(iter(log)) == fit_rules("blocks")


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (None, "iterable"),
        ([], "changes the state"),
        ([(set(), ("a",))], "next state"),
        ([(set(), "a", set())], r"transitions\[0\]\[1\]"),
        ([(3, ("a",), set())], "set of facts"),
        ([([("p", [])], ("a",), set())], "unhashable"),
        ([({("p", "?x1")}, ("a",), set())], "variable name"),
        ([({("p", i) for i in range(40)}, ("a",), set())], "MAX_OPERATOR_VARIABLES"),
    ],
)
def test_malformed_log_raises(log, message):
    with pytest.raises(am.AutomataError, match=message):
        ActionRules().fit(log)


def test_saved_operator_with_unbound_variable_raises():
    fields = fit_rules("blocks").to_dict()
    fields["operators"][0]["preconditions"] = []
    with pytest.raises(am.AutomataError, match="malformed"):
        ActionRules.from_dict(fields)
