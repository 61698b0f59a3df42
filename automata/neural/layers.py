"""The weights of a recurrent or feed-forward layer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from automata._core.neural.rnn_forward import CELLS
from automata.runtime.arrays import Float64Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_choice, check_positive

#: Rows of weights per unit for the gated cells; other cells have 1.
N_GATES = {"gru": 3, "gru_reset_first": 3, "lstm": 4}

# The float32 maximum is 3e38, so the product of a weight and a gain cannot overflow.
_MAX_MAGNITUDE = 1e18


@pickle_as_record("neural.layer", "cell weights biases recurrent recurrent_biases initial gain")
@dataclass(frozen=True, eq=False, init=False, repr=False)
class Layer:
    """A layer of units, which is recurrent if `recurrent` is given.

    Parameters
    ----------
    cell
        ``"identity"``, ``"sigmoid"``, ``"tanh"`` or ``"relu"``; or, with gates in PyTorch's order,
        ``"lstm"``, ``"gru"`` or ``"gru_reset_first"``, which applies the reset gate before the
        recurrent product.
    weights, biases
        ``[row, input]`` and ``[row]``. A gated cell has one block of rows per gate.
    recurrent, recurrent_biases
        ``[row, unit]``, or ``[action, row, unit]`` in a second-order layer; and ``[row]``.
    initial
        The initial units, followed by an LSTM's cell state. By default zeros.
    gain
        The neuro gain of a recurrent sigmoid layer: a unit is ``sigmoid(gain * sum)``, and its
        initial value is ``sigmoid(gain * initial)``.

    Raises
    ------
    AutomataError
        If an array has the wrong shape or is not finite, or `gain` is given for another cell.
    """

    cell: str
    weights: Float64Array
    biases: Float64Array
    recurrent: Float64Array | None
    recurrent_biases: Float64Array
    initial: Float64Array
    gain: float | None

    def __init__(
        self,
        cell: str,
        weights: ArrayLike,
        biases: ArrayLike | None = None,
        recurrent: ArrayLike | None = None,
        recurrent_biases: ArrayLike | None = None,
        initial: ArrayLike | None = None,
        gain: float | None = None,
    ) -> None:
        check_choice("cell", cell, CELLS)
        matrix = copy_float_array(weights, "weights")
        n_gates = N_GATES.get(cell, 1)
        if matrix.ndim != 2 or not matrix.size or len(matrix) % n_gates:
            raise AutomataError(
                f"the weights of a {cell} layer must have the shape ({n_gates} x units, inputs), "
                f"not {matrix.shape}"
            )
        n_rows, n_units = len(matrix), len(matrix) // n_gates
        state_size = 0
        recurrent_matrix = None
        if recurrent is not None:
            state_size = 2 * n_units if cell == "lstm" else n_units
            recurrent_matrix = copy_float_array(recurrent, "recurrent")
            copy_float_array(
                recurrent_matrix, "recurrent", (*recurrent_matrix.shape[:-2][:1], n_rows, n_units)
            )
        elif n_gates > 1:
            raise AutomataError(f"a {cell} layer needs recurrent weights")
        if gain is not None and (cell != "sigmoid" or recurrent_matrix is None):
            raise AutomataError(f"gain={gain!r} requires cell='sigmoid' and recurrent weights")
        vars(self).update(
            cell=cell,
            weights=matrix,
            biases=copy_float_array(biases, "biases", (n_rows,)),
            recurrent=recurrent_matrix,
            recurrent_biases=copy_float_array(recurrent_biases, "recurrent_biases", (n_rows,)),
            initial=copy_float_array(initial, "initial", (state_size,)),
            gain=None if gain is None else check_positive("gain", gain, _MAX_MAGNITUDE),
        )

    @property
    def n_units(self) -> int:
        """The number of outputs of the layer."""
        return len(self.weights) // N_GATES.get(self.cell, 1)

    @property
    def start(self) -> Float64Array:
        """The layer's slice of the network's initial hidden state."""
        return self.initial if self.gain is None else compute_sigmoid(self.gain * self.initial)

    def to_dict(self) -> dict[str, Any]:
        """Return the constructor's arguments as JSON values."""
        values = {
            "cell": self.cell,
            "weights": self.weights,
            "biases": self.biases,
            "recurrent": self.recurrent,
            "recurrent_biases": self.recurrent_biases,
            "initial": self.initial,
            "gain": self.gain,
        }
        return {key: np.asarray(value).tolist() for key, value in values.items()}

    def __repr__(self) -> str:
        order = "second-order " if self.recurrent is not None and self.recurrent.ndim == 3 else ""
        gain = "" if self.gain is None else f" at gain {self.gain:.3g}"
        return f"{self.n_units} {order}{self.cell} units{gain}"


def compute_sigmoid(values: Float64Array) -> Float64Array:
    """Return the logistic function of `values`, without overflow."""
    return np.asarray((1 + np.tanh(values / 2)) / 2)


def copy_float_array(
    values: object, name: str, shape: tuple[int, ...] | None = None
) -> Float64Array:
    """Return a read-only float64 copy of finite `values`; None gives zeros of `shape`."""
    try:
        source = np.zeros(shape or 0) if values is None else np.asarray(values)
        array = source.astype(np.float64, "C", "same_kind")
    except TypeError, ValueError:
        raise AutomataError(
            f"{name} must be an array of numbers, not {truncate_repr(values)}"
        ) from None
    if shape is not None and array.shape != shape:
        raise AutomataError(f"{name} must have the shape {shape}, not {array.shape}")
    if not (np.abs(array) <= _MAX_MAGNITUDE).all():
        raise AutomataError(
            f"{name} contains NaN or a magnitude above {_MAX_MAGNITUDE:g}; training may have "
            "diverged"
        )
    array.flags.writeable = False
    return array
