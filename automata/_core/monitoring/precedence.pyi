from automata.runtime.arrays import Int32Array, Int64Array

def count_precedences(
    codes: Int32Array, offsets: Int64Array, n_symbols: int
) -> tuple[Int32Array, Int32Array]: ...
