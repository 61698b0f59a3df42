from collections.abc import Callable

from automata.runtime.arrays import Int32Array

N_STATES: int
WORK_PER_STEP: int

def resample_states(
    labels: Int32Array,
    states: Int32Array,
    n_labels: int,
    target_concentration: float,
    label_pseudocount: float,
    n_sweeps: int,
    seed: int,
    check_cancelled: Callable[[], None] | None,
) -> None: ...
