from typing import Any

from automata.runtime.arrays import Int32Array, Int64Array

def factorize(sequences: list[Any]) -> tuple[list[Any], Int32Array, Int64Array]: ...
def concatenate_small_integers(
    arrays: list[Any],
) -> tuple[Int32Array, Int64Array, Int64Array] | None: ...
