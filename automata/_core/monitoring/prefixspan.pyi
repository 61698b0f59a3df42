from collections.abc import Hashable

from automata.runtime.arrays import Int32Array, Int64Array

def find_patterns(
    codes: Int32Array,
    offsets: Int64Array,
    n_symbols: int,
    min_support: int,
    max_length: int,
    max_patterns: int,
    max_events: int,
) -> Int32Array | None: ...
def build_patterns[T](
    rows: Int32Array, symbols: tuple[Hashable, ...], pattern_type: type[T]
) -> list[T]: ...
