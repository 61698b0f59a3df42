from collections.abc import Callable

from automata.runtime.arrays import Float64Array, Int32Array, Int64Array

NATS_PER_STATE: int

def sum_log_rising(priors: Float64Array, counts: Int64Array) -> float: ...
def anneal_transitions(
    parents: Int32Array,
    labels: Int32Array,
    weights: Int32Array,
    label_actions: Int32Array,
    end_label: int,
    priors: Float64Array,
    initial_rows: Int32Array,
    max_states: int,
    temperature: float,
    work: int,
    seed: int,
    check_cancelled: Callable[[], None] | None,
    degree_code: Float64Array | None = None,
    negative_tree: Int32Array | None = None,
    false_positive_nats: float = 0,
) -> tuple[Int32Array, float]: ...
