from collections.abc import Callable
from typing import Any

from automata.runtime.arrays import BoolArray, Float64Array, Int32Array, Int64Array

class ImpossibleObservationError(Exception): ...

class BaseEnvironment:
    def set_seed(self, seed: int) -> None: ...
    def reset(self) -> int: ...
    def step(self, action: int) -> tuple[int, float, bool]: ...

class CategoricalSampler:
    def __init__(
        self, offsets: Int64Array, columns: Int32Array, probabilities: Float64Array
    ) -> None: ...

class TableEnvironment(BaseEnvironment):
    state: int
    def __init__(
        self,
        transitions: CategoricalSampler,
        emissions: CategoricalSampler,
        rewards: Float64Array,
        is_terminal: BoolArray,
        actions: Int32Array,
        codes: Int32Array,
        seed: int,
    ) -> None: ...

class PythonEnvironment(BaseEnvironment):
    def __init__(self, adapter: Any, max_reward: float) -> None: ...

class Policy:
    def __init__(self, n_actions: int, exploration: float, seed: int) -> None: ...
    def act(self, action: int, observation: int, reward: float) -> int: ...

class CallbackPolicy(Policy):
    def __init__(
        self,
        find_row: Callable[[int, int], int],
        values: Float64Array,
        exploration: float,
        seed: int,
    ) -> None: ...

class BeliefPolicy(Policy):
    def __init__(
        self,
        start: Float64Array,
        transitions: Float64Array,
        emissions: Float64Array,
        values: Float64Array,
        actions: Int32Array,
        exploration: float,
        seed: int,
    ) -> None: ...

def collect_episodes(
    environment: BaseEnvironment,
    policy: Policy,
    n_steps: int,
    n_episodes: int,
    max_steps: int,
    check_cancelled: Callable[[], None] | None,
) -> tuple[Int32Array, Int32Array, Float64Array, Float64Array, BoolArray]: ...
def replay_episodes(
    policy: Policy, episodes: Any, check_cancelled: Callable[[], None] | None
) -> None: ...
