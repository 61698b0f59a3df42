from collections.abc import Callable

from automata.runtime.arrays import Float64Array, Int32Array

def merge_states(
    parents: Int32Array,
    labels: Int32Array,
    step_nodes: Int32Array,
    label_probabilities: Float64Array,
    action_fractions: Float64Array,
    width: int,
    end_label: int,
    alpha: float,
    max_states: int,
    check_cancelled: Callable[[], None] | None,
) -> Int32Array: ...
