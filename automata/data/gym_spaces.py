"""Conversion of the discrete spaces of a Gymnasium environment to symbols."""

from collections.abc import Callable
from typing import Any

import numpy as np

from automata.data.alphabet import Symbol
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.optional import import_optional


def read_discrete_spaces(environment: Any) -> tuple[range, Callable[[Any], Symbol]]:
    """Return the actions of `environment`, and a function from its observations to symbols."""
    spaces = import_optional("gymnasium.spaces", "Gymnasium environments")
    action_space = getattr(environment, "action_space", None)
    if not isinstance(action_space, spaces.Discrete):
        raise AutomataError(f"the action space must be Discrete, not {truncate_repr(action_space)}")
    actions = range(int(action_space.start), int(action_space.start + action_space.n))
    return actions, _create_converter(environment.observation_space, spaces)


def _create_converter(space: Any, spaces: Any) -> Callable[[Any], Symbol]:
    if isinstance(space, spaces.Discrete):
        return int
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        return lambda observation: tuple(np.ravel(observation).tolist())
    if isinstance(space, spaces.Tuple | spaces.Dict):
        keys = list(space.spaces) if isinstance(space, spaces.Dict) else range(len(space))
        converters = {key: _create_converter(space[key], spaces) for key in keys}
        return lambda observation: tuple(
            convert(observation[key]) for key, convert in converters.items()
        )
    raise AutomataError(
        f"the observation space must be discrete, not {truncate_repr(space)}; wrap the environment "
        f"so that it sorts its observations into a few classes"
    )
