"""Plan extraction from Q-values by beam search (Sun and Sessions, 1998)."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
lazy import networkx as nx

from automata._core.control import rollout
from automata.control.agents.td import SARSA, QLearning
from automata.control.planning.mdp import MDP, require_mdp
from automata.control.rollout import Actor, Codebook, EnvironmentLike
from automata.data import Alphabet, Symbol
from automata.data.serialization import symbol_from_json, symbol_to_json
from automata.draw import Drawable
from automata.runtime.arrays import NONE, BoolArray, Float64Array
from automata.runtime.errors import AutomataError, wrap_field_errors
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_float, check_int, require_table_fits
from automata.stochastic import serialization
from automata.stochastic.validation import check_distributions, check_finite_array
lazy from automata.draw.subgraph import Graph

# Without a discount, a self-loop has the same value as an action that approaches the goal.
_PLANNING_DISCOUNT = 0.99
_MAX_PLAN_STEPS = 100_000
_MAX_REFINEMENT_PASSES = 20


@pickle_as_record("control.plan", "actions goals steps branches chance")
@dataclass(frozen=True, repr=False)
class Plan(Actor, Drawable):
    """A finite sequence of actions towards a goal, optionally conditional on the state.

    Attributes
    ----------
    steps
        The default action of each step.
    branches
        Per step, the states that take a different action. All are empty in an open-loop plan, which
        needs no observations.
    chance
        The probability of reaching a goal within the plan, computed exactly in the model.
    """

    representation: ClassVar[str] = "plan"

    actions: Alphabet
    goals: tuple[Symbol, ...]
    steps: tuple[Symbol, ...]
    branches: tuple[Mapping[Symbol, Symbol], ...]
    chance: float

    def action(self, step: int, state: Symbol = None) -> Symbol:
        """Return the action for the zero-based `step` in `state`; raise if the plan is shorter."""
        if check_int("step", step) >= len(self.steps):
            raise AutomataError(
                f"step={step} is out of range: the plan is over after {len(self.steps):,} steps"
            )
        return self.branches[step].get(state, self.steps[step])

    def simulate(
        self, environment: EnvironmentLike, episodes: int = 1_000, *, seed: int = 0
    ) -> float:
        """Estimate the plan's success probability in an environment.

        Parameters
        ----------
        environment
            An environment whose observations are the model's states.
        episodes
            The number of episodes.
        seed
            Seeds the environment.

        Returns
        -------
        float
            The fraction of episodes that reach a goal.
        """
        log = self.evaluate(environment, episodes, max_steps=len(self.steps), seed=seed)
        is_goal = np.isin(log.observation_codes, log.observations.lookup(self.goals))
        return float(np.logical_or.reduceat(is_goal, log.offsets[:-1]).mean())

    def to_networkx(self) -> Graph:
        """Return the plan as a path graph with one node per step."""
        graph: Graph = nx.MultiDiGraph(start=0)
        graph.graph["caption"] = f"Reaches the goal with chance {self.chance:.3g}."
        graph.add_nodes_from((step, {"start": not step}) for step in range(len(self.steps) + 1))
        for step, (action, branches) in enumerate(zip(self.steps, self.branches, strict=True)):
            for state, branch_action in branches.items():
                graph.add_edge(step, step + 1, label=f"{branch_action} in {state}")
            graph.add_edge(step, step + 1, label=f"else {action}" if branches else str(action))
        return graph

    def to_dict(self) -> dict[str, Any]:
        """Return the plan as JSON values."""
        symbol_lists = {
            "actions": serialization.symbols_to_json(self.actions),
            "goals": serialization.symbols_to_json(self.goals),
            "steps": serialization.symbols_to_json(self.steps),
        }
        branches = [symbol_to_json(tuple(branch.items())) for branch in self.branches]
        return symbol_lists | {"branches": branches, "chance": self.chance}

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        """Validate and rebuild what `to_dict` returned."""
        with wrap_field_errors():
            actions = Alphabet(serialization.symbols_from_json(fields["actions"]), "action")
            goals, steps = (
                tuple(serialization.symbols_from_json(fields[key])) for key in ("goals", "steps")
            )
            pairs: list[Any] = list(map(symbol_from_json, fields["branches"]))
            branches = tuple(map(dict, pairs))
            for step, branch in zip(steps, branches, strict=True):
                actions.encode([step, *branch.values()])
            return cls(actions, goals, steps, branches, check_float("chance", fields["chance"]))

    def __repr__(self) -> str:
        plan_type = "conditional" if any(self.branches) else "open-loop"
        return (
            f"<Plan: {len(self.steps):,} steps, {plan_type}, chance of success {self.chance:.4g}>"
        )

    def _create_codebook(self) -> Codebook:
        return Codebook()

    def _create_greedy_policy(self, codebook: Codebook, seed: int) -> rollout.Policy:
        step = 0

        def select_action(action: int, observation: int) -> int:
            nonlocal step
            step = 0 if action == NONE else step + 1
            # The kernel also requests an action after the last step, but does not execute it.
            return self.actions.code(
                self.action(step % len(self.steps), codebook.symbols[observation])
            )

        return rollout.CallbackPolicy(select_action, np.eye(len(self.actions)), 0.0, seed)


def extract_plan(
    model: MDP,
    goals: Symbol | Iterable[Symbol],
    values: QLearning | SARSA | ArrayLike | None = None,
    *,
    conditional: bool = False,
    refine: bool = True,
    width: int = 100,
    chance: float = 0.95,
    max_steps: int = 100,
    start: Symbol | None = None,
) -> Plan:
    """Extract an explicit plan from action values, by beam search over a model's states.

    Each step selects the action with the highest value, averaged over the `width` most probable
    states at that step.

    Parameters
    ----------
    model
        A known MDP, or one from `MDP.estimate`.
    goals
        A state, or a list of states.
    values
        A `QLearning` or `SARSA` agent that was rewarded at the goals, or an array
        `[state][action]`. By default they are computed from the model.
    conditional
        Give each state of the beam its own greedy action.
    refine
        Values assume state feedback, so their open-loop plan can be very poor. If its success
        probability is below `chance`, also build a plan from the values of the random policy, and
        improve both by changing single steps until a local optimum. False gives the published
        algorithm.
    width
        The beam width.
    chance, max_steps
        The plan ends when its success probability reaches `chance`, or after `max_steps`.
    start
        The start state; by default the model's start distribution.

    Returns
    -------
    Plan
        The plan, with its exact success probability in `model`.

    Raises
    ------
    AutomataError
        If `goals` is empty or has an unknown state, or `values` has the wrong shape.
    """
    n_states = require_mdp(model).size
    goal_states = _check_goals(model, goals)
    width = check_int("width", width, min_value=1)
    chance = check_float("chance", chance, max_value=1)
    max_steps = check_int("max_steps", max_steps, min_value=1, max_value=_MAX_PLAN_STEPS)
    require_table_fits(max_steps, n_states)
    start_distribution = (
        model.start if start is None else np.arange(n_states) == model.states.code(start)
    )
    problem = _ReachabilityProblem(
        model,
        _create_goal_mask(model, goal_states),
        check_distributions("start", start_distribution, (n_states,)),
    )
    table = problem.compute_values(np.max) if values is None else _to_value_table(model, values)
    steps, branches, success_probability = problem.build_plan(
        table, width, chance, max_steps, conditional=conditional
    )
    if refine and not conditional and success_probability < chance:
        random_values = problem.compute_values(np.mean)
        random_value_steps, _, _ = problem.build_plan(
            random_values, n_states, chance, max_steps, conditional=False
        )
        steps, success_probability = max(
            map(problem.refine_plan, (steps, random_value_steps)),
            key=lambda candidate: candidate[1],
        )
        branches = [{} for _ in steps]
    names = tuple(model.actions[action] for action in steps)
    return Plan(model.actions, goal_states, names, tuple(branches), min(success_probability, 1.0))


class _ReachabilityProblem:
    """The problem of maximizing the probability of reaching a goal; it ignores the rewards."""

    def __init__(self, model: MDP, is_goal: BoolArray, start: Float64Array) -> None:
        self.model = model
        self.is_goal = is_goal
        self.start = start
        self.is_active = ~(is_goal | model.endings)

    def compute_backup(self, probabilities: Float64Array) -> Float64Array:
        """Return the success probability `[action][state]`, given that of each next state."""
        expected_values = self.model.moves @ np.where(self.is_active, probabilities, self.is_goal)
        table: Float64Array = expected_values.reshape(-1, self.model.size)
        return table

    def compute_values(self, combine: Callable[..., Float64Array]) -> Float64Array:
        """Return Q-values `[state][action]` of the optimal (np.max) or random (np.mean) policy."""
        probabilities = np.zeros(self.model.size)
        while True:
            table = self.compute_backup(_PLANNING_DISCOUNT * probabilities)
            previous, probabilities = probabilities, combine(table, axis=0)
            if (probabilities - previous <= 1e-3 * probabilities).all():
                return table.T

    def propagate_mass(self, mass: Float64Array, choices: Any) -> Float64Array:
        """Return the next-state distribution of the `mass` in active states, under `choices`."""
        active_states, n_states = np.flatnonzero(mass * self.is_active), self.model.size
        next_mass: Float64Array = (
            mass[active_states]
            @ self.model.moves[
                np.broadcast_to(choices, n_states)[active_states] * n_states + active_states
            ]
        )
        return next_mass

    def build_plan(
        self,
        table: Float64Array,
        width: int,
        min_probability: float,
        max_steps: int,
        *,
        conditional: bool,
    ) -> tuple[list[int], list[dict[Symbol, Symbol]], float]:
        """Return the steps, branches and success probability of the greedy plan for `table`."""
        model, mass, steps, branches = self.model, self.start, [], []
        success_probability = float(mass[self.is_goal].sum())
        for _ in range(max_steps):
            active_states = np.flatnonzero(mass * self.is_active)
            beam = active_states[np.argsort(-mass[active_states], kind="stable")[:width]]
            action = int((mass[beam] @ table[beam]).argmax())
            branch_states = beam[conditional & (table[beam].max(axis=1) > table[beam, action])]
            choices = np.full(model.size, action)
            choices[branch_states] = table[branch_states].argmax(axis=1)
            steps.append(action)
            branches.append(
                {model.states[state]: model.actions[choices[state]] for state in branch_states}
            )
            mass = self.propagate_mass(mass, choices)
            success_probability += float(mass[self.is_goal].sum())
            if success_probability >= min_probability or not mass[self.is_active].any():
                break
        return steps, branches, success_probability

    def refine_plan(self, steps: list[int]) -> tuple[list[int], float]:
        """Optimize each step given the others, last step first, until the probability converges."""
        steps, success_probability = list(steps), 0.0
        for _ in range(_MAX_REFINEMENT_PASSES):
            masses = list(accumulate(steps[:-1], self.propagate_mass, initial=self.start))
            probabilities = np.zeros(self.model.size)
            for step in reversed(range(len(steps))):
                table = self.compute_backup(probabilities)
                scores = table @ (masses[step] * self.is_active)
                if scores.max() > scores[steps[step]]:
                    steps[step] = int(scores.argmax())
                probabilities = table[steps[step]]
            previous = success_probability
            success_probability = float(
                self.start @ np.where(self.is_active, probabilities, self.is_goal)
            )
            if success_probability <= previous * (1 + 1e-4):
                break
        return steps, success_probability


def _check_goals(model: MDP, goals: Any) -> tuple[Symbol, ...]:
    return (goals,) if goals in model.states else tuple(Alphabet(goals, "goal"))


def _create_goal_mask(model: MDP, goals: tuple[Symbol, ...]) -> BoolArray:
    if not goals:
        raise AutomataError("goals must contain at least one goal state")
    terminal_copies = model.states.lookup(("end", goal) for goal in goals)
    return np.isin(np.arange(model.size), np.append(model.states.encode(goals), terminal_copies))


def _to_value_table(model: MDP, values: QLearning | SARSA | ArrayLike) -> Float64Array:
    if not isinstance(values, QLearning | SARSA):
        return check_finite_array("values", values, (model.size, len(model.actions)))
    rows, columns = values.observations.lookup(model.states), values.actions.encode(model.actions)
    return np.vstack([values.values, np.zeros(len(values.actions))])[rows][:, columns]
