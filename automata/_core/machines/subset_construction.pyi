import numpy as np
from numpy.typing import NDArray

ACCEPTING: int
REJECTING: int
AUXILIARY: int

def determinize_nfa(
    edges: NDArray[np.int32],
    starts: NDArray[np.int32],
    flags: NDArray[np.uint8],
    n_symbols: int,
    max_states: int,
    max_members: int,
) -> tuple[NDArray[np.int32], NDArray[np.int32]] | None: ...
def simulate_nfa(
    edges: NDArray[np.int32],
    starts: NDArray[np.int32],
    flags: NDArray[np.uint8],
    word: NDArray[np.int32],
) -> bool: ...
