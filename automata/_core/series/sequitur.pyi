from collections.abc import Callable

from automata.runtime.arrays import Int32Array, Int64Array

def build_grammar(
    codes: Int32Array, check_cancelled: Callable[[], None] | None
) -> tuple[Int32Array, Int64Array]: ...
def compute_lengths(symbols: Int32Array, offsets: Int64Array, max_length: int) -> Int64Array: ...
def expand_rule(
    symbols: Int32Array, offsets: Int64Array, sizes: Int64Array, rule: int
) -> Int32Array: ...
