"""Sampling of traces from a Gymnasium environment."""

from collections.abc import Callable
from typing import Any, Protocol, SupportsFloat

import numpy as np

from automata.data import Symbol, Traces
from automata.data.gym_spaces import read_discrete_spaces
from automata.runtime.validation import check_int, require_steps_fit


class GymEnvironment(Protocol):
    """The methods of ``gymnasium.Env`` that `from_gymnasium` calls."""

    def reset(self, *, seed: int | None = None) -> tuple[Any, object]: ...

    def step(self, action: Any, /) -> tuple[Any, SupportsFloat, bool, bool, object]: ...


def from_gymnasium(
    environment: GymEnvironment,
    episodes: int = 100,
    length: int = 20,
    *,
    policy: Callable[[Any], int] | None = None,
    rewards: bool = False,
    seed: int = 0,
) -> Traces:
    """Run episodes in a Gymnasium environment, and return their traces.

    The observation that ``reset`` returns is not recorded, because a `System` has no output before
    its first action.

    Parameters
    ----------
    environment
        An environment with discrete action and observation spaces.
    episodes
        The number of episodes.
    length
        The maximum number of steps per episode. The environment may end an episode earlier.
    policy
        A function from the latest observation to an action. By default actions are uniformly
        random.
    rewards
        Whether to record (observation, reward) pairs as the observations.
    seed
        The seed of the random actions and of the first ``reset``.

    Returns
    -------
    Traces
        One trace per episode.

    Raises
    ------
    AutomataError
        If a space is not discrete, or an argument is invalid.
    """
    actions, to_symbol = read_discrete_spaces(environment)
    require_steps_fit(check_int("episodes", episodes) * check_int("length", length))
    rng = np.random.default_rng(check_int("seed", seed))
    traces = []
    for episode in range(episodes):
        observation, _ = environment.reset(seed=None if episode else int(seed))
        steps: list[tuple[Symbol, Symbol]] = []
        for _ in range(length):
            action = actions[rng.integers(len(actions))] if policy is None else policy(observation)
            observation, reward, terminated, truncated, _ = environment.step(action)
            steps.append(
                (
                    int(action),
                    (to_symbol(observation), float(reward)) if rewards else to_symbol(observation),
                )
            )
            if terminated or truncated:
                break
        traces.append(steps)
    return Traces(traces, actions=actions)
