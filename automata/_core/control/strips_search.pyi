from collections.abc import Callable

from automata.runtime.arrays import Int32Array, Int64Array

def search_plan(
    facts: Int32Array,
    offsets: Int64Array,
    n_facts: int,
    n_initial_facts: int,
    shortest: bool,
    max_states: int,
    max_bytes: int,
    check_cancelled: Callable[[], None] | None,
) -> tuple[str, list[int]]: ...
