from collections.abc import Callable

from automata._core.control.rollout import BaseEnvironment, Policy
from automata.runtime.arrays import BoolArray, Float64Array, Int32Array, Int64Array

class PopulationPolicy(Policy): ...

class MachinePolicy(PopulationPolicy):
    is_used: BoolArray
    def __init__(self, genomes: Int32Array, n_actions: int) -> None: ...

class NetworkPolicy(PopulationPolicy):
    def __init__(
        self, inputs: Float64Array, recurrent: Float64Array, head: Float64Array
    ) -> None: ...

def compute_returns(
    environment: BaseEnvironment,
    policy: PopulationPolicy,
    members: Int64Array,
    seeds: Int64Array,
    max_steps: int,
    discount: float,
    check_cancelled: Callable[[], None] | None,
) -> tuple[Float64Array, int]: ...
