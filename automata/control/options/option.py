"""Options: temporally extended actions (Sutton, Precup and Singh, 1999)."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
lazy from scipy.sparse.csgraph import connected_components

from automata.control.agents.td import TableAgent
from automata.control.episodes import to_symbol
from automata.control.planning.dynamic_programming import Policy, policy_iteration
from automata.control.planning.mdp import MDP
from automata.control.planning.plan_extraction import Plan
from automata.data import Alphabet, Symbol
from automata.data.serialization import symbol_from_json, symbol_to_json
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_float, require_table_fits

# Near 1, so that a subgoal option prefers a safe path to a short one.
_SUBGOAL_DISCOUNT = 0.99


@pickle_as_record("control.option", "policy initiation termination name")
@dataclass(frozen=True, repr=False)
class Option:
    """A policy with an initiation set and a termination condition, or a sequence of actions.

    Parameters
    ----------
    policy
        A mapping from observation to action, a function that returns the action or None, a `Policy`
        or a trained `TableAgent`; the option terminates where it gives no action. Or any iterable
        of actions, such as a plan, which runs open-loop to its end.
    initiation
        The observations at which the option may start, or a predicate. By default, all at which
        `policy` gives an action.
    termination
        The observations at which the option terminates, or a mapping or a function that gives the
        probability of that. It is tested after each step.
    name
        The label in diagrams.

    Examples
    --------
    >>> Option("EEN"), Option(lambda cell: "E", termination={4}, name="east wall")
    (<Option: E, E, N>, <Option: east wall>)
    """

    policy: Any
    initiation: Any = None
    termination: Any = ()
    name: str | None = None

    def __post_init__(self) -> None:
        initiation, termination = self.initiation, self.termination
        if not (initiation is None or callable(initiation)):
            initiation = dict.fromkeys(_list_observations("initiation", initiation))
        if isinstance(termination, Mapping):
            termination = {key: _check_probability(value) for key, value in termination.items()}
        elif not callable(termination):
            termination = dict.fromkeys(_list_observations("termination", termination), 1.0)
        name = None if self.name is None else str(self.name)
        policy = _normalize_policy(self.policy)
        vars(self).update(policy=policy, initiation=initiation, termination=termination, name=name)

    @property
    def sequence(self) -> tuple[Symbol, ...]:
        """The actions of an open-loop option; otherwise empty."""
        return self.policy if isinstance(self.policy, tuple) else ()

    def describe_observation(self, observation: Symbol) -> tuple[bool, Symbol, float]:
        """Return whether the option may start, its action or None, and its stop probability."""
        termination = _check_probability(_look_up(self.termination, observation) or 0)
        can_start = self.initiation is None or bool(
            self.initiation(observation)
            if callable(self.initiation)
            else observation in self.initiation
        )
        if self.sequence or (termination == 1 and not can_start):
            return can_start, None, termination
        action = to_symbol(_look_up(self.policy, observation))
        return (False, None, 1.0) if action is None else (can_start, action, termination)

    def to_json(self, observations: Iterable[Symbol]) -> dict[str, Any]:
        """Return JSON values, in which each function is tabulated on `observations`."""
        parts = {key: getattr(self, key) for key in ("policy", "initiation", "termination")}
        if any(map(callable, parts.values())):
            rows = [(key, *self.describe_observation(key)) for key in observations]
            tables = {
                "policy": {key: action for key, _, action, _ in rows if action is not None},
                "initiation": [key for key, can_start, _, _ in rows if can_start],
                "termination": {key: probability for key, _, _, probability in rows if probability},
            }
            parts = {key: tables[key] if callable(part) else part for key, part in parts.items()}
        policy, initiation, termination = parts.values()
        return {
            "sequence": symbol_to_json(self.sequence),
            "policy": symbol_to_json(() if self.sequence else tuple(policy.items())),
            "initiation": None if initiation is None else symbol_to_json(tuple(initiation)),
            "termination": symbol_to_json(tuple(termination.items())),
            "name": self.name,
        }

    @classmethod
    def from_json(cls, saved_fields: dict[str, Any]) -> Self:
        """Rebuild what `to_json` returned."""
        parts: dict[str, Any] = {key: symbol_from_json(part) for key, part in saved_fields.items()}
        policy = parts["sequence"] or dict(parts["policy"])
        return cls(policy, parts["initiation"], dict(parts["termination"]), parts["name"])

    def __repr__(self) -> str:
        return f"<Option: {self.name or ', '.join(map(str, self.sequence)) or 'closed-loop'}>"


def create_subgoal_options(model: Any, subgoals: Iterable[Symbol]) -> list[Option]:
    """Return an option from each region of a model to each subgoal at its boundary.

    The regions are the connected components that remain when the subgoals and the terminal states
    are removed. An option starts in its region or at another of that region's subgoals, follows an
    optimal policy to its subgoal, and terminates on leaving the region. Rewards are ignored.

    Parameters
    ----------
    model
        An `MDP`, or a source for `MDP.of`, whose states are the environment's observations.
    subgoals
        States, such as `worlds.FOUR_ROOMS_HALLWAYS`.

    Returns
    -------
    list of Option
        The options, by region and then by subgoal.

    Raises
    ------
    AutomataError
        If a subgoal is not a state of `model`.
    """
    mdp = model if isinstance(model, MDP) else MDP.of(model)
    states, shape = mdp.states, (len(mdp.actions), mdp.size)
    is_subgoal = np.isin(range(mdp.size), states.encode(_list_observations("subgoals", subgoals)))
    starts = range(0, mdp.moves.shape[0], mdp.size)
    edges: Any = sum(mdp.moves[row : row + mdp.size] for row in starts)
    interior = np.flatnonzero(~is_subgoal & ~mdp.endings)
    n_regions, regions = connected_components(edges[interior][:, interior], directed=False)
    require_table_fits(n_regions, mdp.size)
    options = []
    for region in range(n_regions):
        in_region = np.isin(range(mdp.size), interior[regions == region])
        is_exit = is_subgoal & (in_region @ edges > 0)
        is_entry = is_subgoal & (edges @ in_region > 0) & ~mdp.endings
        for subgoal in np.flatnonzero(is_exit).tolist():
            can_start = (in_region | is_entry) & (np.arange(mdp.size) != subgoal)
            rewards = mdp.moves[:, [subgoal]].toarray().reshape(shape)
            endings = np.flatnonzero(~can_start).tolist()
            solution = policy_iteration(
                MDP(mdp.moves.copy(), rewards, None, _SUBGOAL_DISCOUNT, endings=endings)
            )
            policy = {
                states[state]: mdp.actions[solution.choices[state]]
                for state in np.flatnonzero(can_start & (solution.values > 0))
            }
            termination = [states[state] for state in np.flatnonzero(is_entry)]
            options.append(Option(policy, None, termination, f"to {states[subgoal]}"))
    return options


def _normalize_policy(policy: Any) -> Any:
    """Return `policy` as a dict, a function or a non-empty tuple of actions."""
    match policy:
        case Mapping():
            return dict(policy)
        case Policy():
            return {state: policy.action(state) for state in policy.model.states}
        case TableAgent() if policy.n_tilings is None:
            policy._require_trained()
            return {state: policy.action(state) for state in policy.observations}
        case Plan() if not any(policy.branches):
            return _normalize_policy(policy.steps)
        case Iterable() if not isinstance(policy, Set):
            if not (sequence := tuple(map(to_symbol, policy))):
                raise AutomataError("an option's sequence must have at least one action")
            return sequence
        case _ if callable(policy):
            return policy
    raise AutomataError(
        f"an option's policy must be an ordered iterable of actions, an open-loop Plan, a mapping, "
        f"a function, a Policy or a tabular agent, not {truncate_repr(policy)}"
    )


def _list_observations(name: str, observations: Any) -> list[Symbol]:
    if isinstance(observations, str) or not isinstance(observations, Iterable):
        raise AutomataError(
            f"{name} must be a collection of observations, not {truncate_repr(observations)}"
        )
    symbols = list(Alphabet(map(to_symbol, observations), "observation"))
    # The order of a set depends on the hash seed, which must not affect a saved file.
    return sorted(symbols, key=repr) if isinstance(observations, Set) else symbols


def _look_up(table: Any, observation: Symbol) -> Any:
    return table(observation) if callable(table) else table.get(observation)


def _check_probability(value: Any) -> float:
    return check_float("the termination probability", to_symbol(value), max_value=1)
