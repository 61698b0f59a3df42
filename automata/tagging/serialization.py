"""JSON encoding of large sparse arrays as a bitmask and the nonzero values."""

import base64
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from automata.runtime.errors import AutomataError
from automata.runtime.pickling import is_pickling
from automata.runtime.validation import require_table_fits


def encode_bitmask_array(array: NDArray[Any]) -> Any:
    """Return the shape of `array`, and its nonzero bitmask and nonzero values in Base64."""
    if is_pickling():
        return array
    is_nonzero = array != 0
    values = array[is_nonzero].astype(array.dtype.newbyteorder("<"))
    return {
        "shape": list(array.shape),
        "present": base64.b64encode(np.packbits(is_nonzero).tobytes()).decode(),
        "values": base64.b64encode(values.tobytes()).decode(),
    }


def decode_bitmask_array(
    fields: Any, dtype: type, n_rows: int | None, n_columns: int
) -> NDArray[Any]:
    """Invert `encode_bitmask_array`, and require finite values and the expected shape.

    If `n_rows` is None, any row count is accepted.
    """
    if isinstance(fields, np.ndarray):
        # A pickled table can have padding columns.
        return np.array(fields[:, :n_columns], dtype)
    shape = fields["shape"][0] if n_rows is None else n_rows, n_columns
    bits = np.frombuffer(base64.b64decode(fields["present"]), np.uint8)
    if fields["shape"] != list(shape) or len(bits) != (math.prod(shape) + 7) // 8:
        raise AutomataError(
            f"an array of the shape {fields['shape']} does not match its bitmask or the expected "
            f"shape {list(shape)}"
        )
    require_table_fits(*shape)
    values: np.ndarray = np.frombuffer(
        base64.b64decode(fields["values"]), np.dtype(dtype).newbyteorder("<")
    )
    is_nonzero = np.unpackbits(bits, count=math.prod(shape)).view(bool).reshape(shape)
    if len(values) != np.count_nonzero(is_nonzero) or not np.isfinite(values).all():
        raise AutomataError(
            "an array's value count does not match its bitmask, or a value is not finite"
        )
    array: NDArray[Any] = np.zeros(shape, dtype)
    array[is_nonzero] = values
    return array
