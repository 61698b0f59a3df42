import numpy as np
from numpy.typing import NDArray

def parse_flat_dot(
    text: bytes, node_keys: frozenset[str], edge_keys: frozenset[str]
) -> (
    tuple[
        dict[str, dict[str, str]],
        NDArray[np.int32],
        NDArray[np.int32],
        list[dict[str, str]],
        NDArray[np.int32],
    ]
    | None
): ...
