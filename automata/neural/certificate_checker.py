"""An independent checker of certificates, which shares no arithmetic with the search.

An interval is an array whose last axis holds a lower and an upper bound. A comparison with NaN is
false, and every condition below is written so that false rejects the certificate.
"""

import numpy as np

from automata.neural.layers import Layer, compute_sigmoid
from automata.neural.network import Network
from automata.runtime.arrays import NONE, Float64Array, Int32Array

#: The assumed float32 error of any value x other than a weighted sum is SLACK * (1 + |x|).
SLACK = 2.0**-19

_OUTWARD_SIGNS = np.array([-1.0, 1.0])
_ACTIVATIONS = {"identity": np.array, "sigmoid": compute_sigmoid, "tanh": np.tanh}


def compute_roundoff(network: Network) -> float:
    """Return a bound on a weighted sum's rounding error, relative to its terms' magnitudes.

    In single precision, a sum of n products in any order has a relative error of at most about n /
    2**24. The result is twice that, which covers the gain and the checker's own rounding.
    """
    n_terms: int = max(layer.weights.shape[1] + layer.n_units for layer in network.layers)
    return (n_terms + 8) / 2.0**23


def compute_initial_box(
    network: Network, all_higher_gains: bool, slack: float = SLACK
) -> Float64Array:
    """Return a box that contains the initial state, optionally at every higher gain too."""
    intervals = [np.column_stack([layer.initial] * 2) for layer in network.layers]
    for index, layer in enumerate(network.layers):
        if layer.gain:
            intervals[index] = _bound_activation(layer, intervals[index], all_higher_gains)
    return _add_slack(np.concatenate(intervals), slack)


def find_violation(
    network: Network,
    model: object,
    boxes: Float64Array,
    states: Int32Array,
    successors: Int32Array,
    all_higher_gains: bool,
) -> str | None:
    """Return the first certificate condition that `boxes` violate, or None if all hold."""
    targets, outputs, initial_label = network.encode_model(model)
    n_boxes = len(boxes)
    state_size = network.state_size
    shapes = boxes.shape, states.shape, successors.shape
    if not n_boxes or shapes != (
        (n_boxes, state_size, 2),
        (n_boxes,),
        (n_boxes, len(network.actions)),
    ):
        return "the shapes of boxes, states and successors do not match the network"
    if not (
        np.isin(states, range(len(targets))).all() and np.isin(successors, range(n_boxes)).all()
    ):
        return "an entry of states or successors is out of range"
    if not (boxes[..., 0] <= boxes[..., 1]).all():
        return "a box is empty"
    if (
        states[0] != 0
        or not _is_contained(compute_initial_box(network, all_higher_gains)[None], boxes[:1])[0]
    ):
        return "box 0 is not the start"
    with np.errstate(invalid="ignore", over="ignore"):
        _, scores = _bound_step(network, boxes[:1], None, all_higher_gains)
        if (
            initial_label != NONE
            and not _is_label_certain(scores, np.array([initial_label], np.int32))[0]
        ):
            return "box 0 does not guarantee the label of the empty word"
        for action, symbol in enumerate(network.actions):
            images, scores = _bound_step(network, boxes, action, all_higher_gains)
            next_boxes = successors[:, action]
            for is_satisfied, violation in [
                (states[next_boxes] == targets[states, action], "leads to a box of another state"),
                (_is_contained(images, boxes[next_boxes]), "may leave the successor box"),
                (_is_label_certain(scores, outputs[states, action]), "may give another label"),
            ]:
                if not is_satisfied.all():
                    return f"from box {np.argmin(is_satisfied)}, {symbol!r} {violation}"
    return None


def bound_images(
    network: Network, boxes: Float64Array, action: int, labels: Int32Array
) -> Float64Array | None:
    """Bound the images of `boxes` under `action`, or return None unless all give their `labels`."""
    with np.errstate(invalid="ignore", over="ignore"):
        images, scores = _bound_step(network, boxes, action, all_higher_gains=False)
        is_valid = _is_label_certain(scores, labels).all() and np.isfinite(images).all()
    return images if is_valid else None


def _bound_step(
    network: Network, boxes: Float64Array, action: int | None, all_higher_gains: bool
) -> tuple[Float64Array, Float64Array]:
    """Bound the next hidden state and its scores; if `action` is None, keep the state."""
    roundoff_bound = compute_roundoff(network)
    embedding = network.embedding
    images = []
    symbol = np.arange(len(network.actions)) == action
    inputs = (symbol if embedding is None else symbol @ embedding)[None, :, None] * np.ones(2)
    for layer in network.layers:
        previous, boxes = np.split(boxes, [len(layer.initial)], axis=1)
        input_sums = _bound_affine(layer.weights, layer.biases, inputs, roundoff_bound)
        if layer.recurrent is None:
            hidden_sums = _bound_affine(
                layer.weights[:, :0], layer.recurrent_biases, previous, roundoff_bound
            )
            current = _add_slack(
                _bound_activation(layer, input_sums + hidden_sums, all_higher_gains=False)
            )
        else:
            current = (
                previous
                if action is None
                else _bound_recurrent_layer(
                    layer, action, input_sums, previous, roundoff_bound, all_higher_gains
                )
            )
            images.append(current)
        inputs = current[:, : layer.n_units]
    return np.concatenate(images, axis=1), inputs


def _bound_recurrent_layer(
    layer: Layer,
    action: int,
    input_sums: Float64Array,
    previous: Float64Array,
    roundoff_bound: float,
    all_higher_gains: bool,
) -> Float64Array:
    assert layer.recurrent is not None
    matrix = layer.recurrent[action] if layer.recurrent.ndim == 3 else layer.recurrent
    n_units = layer.n_units
    hidden_sums = _bound_affine(
        matrix, layer.recurrent_biases, previous[:, :n_units], roundoff_bound
    )
    if layer.cell == "lstm":
        input_gate, forget_gate, candidate, output_gate = np.split(
            input_sums + hidden_sums, 4, axis=1
        )
        cell_update = _multiply_gate(_bound_gate(input_gate), _add_slack(np.tanh(candidate)))
        cell_state = _add_slack(
            _multiply_gate(_bound_gate(forget_gate), previous[:, n_units:]) + cell_update
        )
        units = _add_slack(
            _multiply_gate(_bound_gate(output_gate), _add_slack(np.tanh(cell_state)))
        )
        return np.concatenate([units, cell_state], axis=1)
    if layer.cell.startswith("gru"):
        reset_gate, update_gate = np.split(
            _bound_gate((input_sums + hidden_sums)[:, : 2 * n_units]), 2, axis=1
        )
        if layer.cell == "gru":
            reset_sums = _multiply_gate(reset_gate, hidden_sums[:, 2 * n_units :])
        else:
            reset_sums = _bound_affine(
                matrix, layer.recurrent_biases, _multiply_gate(reset_gate, previous), roundoff_bound
            )[:, 2 * n_units :]
        candidate = _add_slack(np.tanh(input_sums[:, 2 * n_units :] + reset_sums))
        # The update is monotone in the old and the candidate value, so bounds combine by side.
        return _add_slack(candidate + _multiply_gate(update_gate, previous - candidate))
    return _add_slack(_bound_activation(layer, input_sums + hidden_sums, all_higher_gains))


def _bound_affine(
    weights: Float64Array, biases: Float64Array, interval: Float64Array, roundoff_bound: float
) -> Float64Array:
    totals = np.maximum(weights, 0) @ interval + np.minimum(weights, 0) @ interval[..., ::-1]
    magnitudes = np.abs(interval).max(axis=2, initial=0) @ np.abs(weights).T + np.abs(biases)
    # A sum that may overflow in single precision gets NaN bounds.
    errors = np.where(magnitudes < 1e30, roundoff_bound * magnitudes, np.nan)
    return np.asarray(totals + biases[:, None] + errors[..., None] * _OUTWARD_SIGNS)


def _bound_activation(layer: Layer, sums: Float64Array, all_higher_gains: bool) -> Float64Array:
    if layer.cell == "relu":
        return np.maximum(sums, 0)
    units: Float64Array = _ACTIVATIONS[layer.cell]((layer.gain or 1) * sums)  # type: ignore[operator]
    # A higher gain drives a unit towards 0 if its sum is negative, and towards 1 if positive.
    return (
        np.where(sums * _OUTWARD_SIGNS > 0, [0, 1], units)
        if all_higher_gains and layer.gain
        else units
    )


def _bound_gate(sums: Float64Array) -> Float64Array:
    # Strictly positive, so that its product with an unbounded cell state is not NaN.
    return np.clip(_add_slack(compute_sigmoid(sums)), 1e-300, 1)


def _multiply_gate(gate: Float64Array, interval: Float64Array) -> Float64Array:
    lows, highs = gate * interval[..., :1], gate * interval[..., 1:]
    return np.stack([lows.min(axis=-1), highs.max(axis=-1)], axis=-1)


def _add_slack(interval: Float64Array, slack: float = SLACK) -> Float64Array:
    return np.asarray(interval + slack * (1 + np.abs(interval)) * _OUTWARD_SIGNS)


def _is_contained(inner: Float64Array, outer: Float64Array) -> Float64Array:
    return np.array((inner * _OUTWARD_SIGNS <= outer * _OUTWARD_SIGNS).all(axis=(1, 2)))


def _is_label_certain(scores: Float64Array, labels: Int32Array) -> Float64Array:
    if scores.shape[1] == 1:
        scores = np.concatenate([np.zeros_like(scores), scores], axis=1)
    lower_bounds = scores[np.arange(len(labels)), labels, :1]
    is_label = np.arange(scores.shape[1]) == labels[:, None]
    return np.array(((lower_bounds > scores[..., 1]) | is_label).all(axis=1))
