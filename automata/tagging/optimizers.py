"""Minimization of a penalized loss over a weight table.

The algorithms are AdaGrad (Duchi, Hazan and Singer, 2011), L-BFGS (Liu and Nocedal, 1989) with
OWL-QN (Andrew and Gao, 2007) for L1 penalties, and AdaGrad followed by L-BFGS.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from automata._core.tagging import linear_float32, linear_float64
from automata.runtime.arrays import Float64Array, Int64Array
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.validation import require_table_fits
from automata.tagging.corpus import compute_chunk_boundaries
from automata.tagging.feature_matrix import FeatureMatrix, Float32Array, concatenate_ranges

ALGORITHMS = "auto", "adagrad", "lbfgs"

# Up to these numbers of weights and tokens, "auto" selects L-BFGS.
_LBFGS_MAX_WEIGHTS = 5_000
_LBFGS_MAX_TOKENS = 200_000
_FULL_PASS_BATCH_SIZE = 16_384
# L-BFGS keeps as many correction pairs as this many entries allow, within these bounds.
_HISTORY_ENTRIES, _MIN_HISTORY, _MAX_HISTORY = 12_000_000, 8, 40
# "auto" refines AdaGrad's result by L-BFGS where the problem is ill-conditioned, and the vector
# operations of an iteration cost less than its pass over the data.
_REFINE_MIN_TOKENS_PER_ROW, _REFINE_MIN_CONDITIONING = 3, 8
_REFINE_MAX_WEIGHTS = 1_000_000
_WARM_START_EPOCHS = 12
_REFINE_TOLERANCE, _LBFGS_TOLERANCE = 3e-3, 1e-5
_LBFGS_MAX_ITERATIONS = 300
# AdaGrad: the bounds on the tokens per batch, and the arguments of the kernel.
_MAX_BATCH_SIZE = 2_500
_MIN_BATCH_SIZE = 50
_LEARNING_RATE = 2.0
_DAMPING = 10.0
_SAMPLING_THRESHOLD = 0.03
_MIN_EPOCHS = 6
# The epoch count rises with `Objective.conditioning`.
_EPOCHS_PER_CONDITIONING, _MAX_DENSE_EPOCHS = 2.5, 20
# The rows with the largest squared gradients are the worst conditioned, and get momentum.
_MOMENTUM, _MOMENTUM_ROW_COUNT = 0.9, 1_024
# The final fraction of the epochs has no momentum, which would move weights that l1 has zeroed.
_NO_MOMENTUM_FRACTION = 0.1
# The fraction of the squared gradients that is retained after an epoch. Runs beyond
# _MAX_DENSE_EPOCHS retain more, so that their steps shrink and their noise vanishes.
_SQUARES_DECAY = 0.3
# l2 starts this many times larger and decays geometrically over this fraction of the epochs, which
# removes early overshoot along the directions in which the loss is flat.
_INITIAL_L2_FACTOR, _L2_DECAY_FRACTION = 20.0, 0.75
# Small data gets smaller batches and more epochs, up to this many steps.
_TARGET_STEP_COUNT = 150
# AdaGrad splits longer sentences, so that a single long sentence still yields many steps.
_MAX_SENTENCE_LENGTH = 512


class Batch(NamedTuple):
    """A minibatch: sentence indices, their offsets into `rows`, and the token row indices."""

    sentences: Int64Array
    offsets: Int64Array
    rows: Int64Array


class WeightTable(Protocol):
    """The interface through which a loss function reads weights and reports its gradient."""

    def compute_scores(self, matrix: FeatureMatrix, rows: Int64Array) -> Float64Array:
        """Return ``matrix[rows] @ weights``."""

    def backpropagate(
        self, matrix: FeatureMatrix, rows: Int64Array, residuals: Float64Array
    ) -> None:
        """Consume `residuals`, the gradient with respect to a result of `compute_scores`.

        A loss must make all its `compute_scores` calls first, as this may change the weights.
        """


class Objective(NamedTuple):
    """A loss function that is a sum over sentences, and the initial weights."""

    compute_loss: Callable[[WeightTable, Batch], float]
    offsets: Int64Array
    #: From `allocate_weights`; the columns from `n_columns` on are padding.
    weights: Float32Array
    n_columns: int
    #: Whether a long sentence may be split for training.
    is_divisible: bool = True
    #: The mean number of consecutive tokens whose errors coincide, as in a run of one label.
    mean_run_length: float = 1.0

    @property
    def is_small(self) -> bool:
        n_weights = len(self.weights) * self.n_columns
        return n_weights <= _LBFGS_MAX_WEIGHTS and int(self.offsets[-1]) <= _LBFGS_MAX_TOKENS

    @property
    def tokens_per_row(self) -> float:
        return int(self.offsets[-1]) / len(self.weights)

    @property
    def conditioning(self) -> float:
        """A proxy for the condition number: frequent features and long runs shorten the steps."""
        return self.tokens_per_row * self.mean_run_length

    @property
    def is_refinable(self) -> bool:
        return (
            self.tokens_per_row >= _REFINE_MIN_TOKENS_PER_ROW
            and self.conditioning >= _REFINE_MIN_CONDITIONING
            and len(self.weights) * self.n_columns <= _REFINE_MAX_WEIGHTS
        )

    def compute_total_loss(
        self, table: WeightTable, check_cancelled: Callable[[], None] = lambda: None
    ) -> float:
        """Return the loss summed over all sentences, with the weights of `table`."""
        total = 0.0
        for batch in create_batches(
            self.offsets, np.arange(len(self.offsets) - 1), _FULL_PASS_BATCH_SIZE
        ):
            total += self.compute_loss(table, batch)
            check_cancelled()
        return total


def allocate_weights(n_rows: int, n_columns: int) -> Float32Array:
    """Return a zero weight table with padded rows, aligned to a 64-byte cache line."""
    width = -(-n_columns // linear_float32.PADDING) * linear_float32.PADDING
    require_table_fits(n_rows, width)
    memory = np.zeros(n_rows * width + 16, np.float32)
    alignment_offset = -memory.ctypes.data % 64 // 4
    return memory[alignment_offset : alignment_offset + n_rows * width].reshape(n_rows, width)


@dataclass
class FrozenWeights:
    """A float32 `WeightTable` that ignores gradients."""

    weights: Float32Array
    n_columns: int

    def compute_scores(self, matrix: FeatureMatrix, rows: Int64Array) -> Float64Array:
        return linear_float32.compute_scores(matrix, rows, self.weights, self.n_columns)

    def backpropagate(
        self, matrix: FeatureMatrix, rows: Int64Array, residuals: Float64Array
    ) -> None:
        pass


class AdaGradWeights(FrozenWeights):
    """A float32 `WeightTable` that applies an AdaGrad step for each gradient."""

    def __init__(self, weights: Float32Array, n_columns: int) -> None:
        super().__init__(weights, n_columns)
        self.kernel = linear_float32.AdaGrad(weights, _DAMPING, _SAMPLING_THRESHOLD)
        self.rate = _LEARNING_RATE

    def backpropagate(
        self, matrix: FeatureMatrix, rows: Int64Array, residuals: Float64Array
    ) -> None:
        self.kernel.step(matrix, rows, residuals, self.rate)


class GradientAccumulator:
    """A float64 `WeightTable` that sums the gradients in `gradient`."""

    def __init__(self, weights: Float64Array) -> None:
        self.weights = weights
        self.gradient = np.zeros_like(weights)

    def compute_scores(self, matrix: FeatureMatrix, rows: Int64Array) -> Float64Array:
        return linear_float64.compute_scores(matrix, rows, self.weights)

    def backpropagate(
        self, matrix: FeatureMatrix, rows: Int64Array, residuals: Float64Array
    ) -> None:
        linear_float64.add_gradient(matrix, rows, residuals, self.gradient)


class _CurvatureAccumulator(GradientAccumulator):
    """Accumulates a diagonal Hessian estimate: a softmax residual bounds its second derivative."""

    def backpropagate(
        self, matrix: FeatureMatrix, rows: Int64Array, residuals: Float64Array
    ) -> None:
        selected = matrix.take_rows(rows)
        if selected.values is not None:
            selected = selected._replace(values=selected.values**2)
        super().backpropagate(selected, selected.rows, abs(residuals))


class _Momentum:
    """Replaces the steps of some rows by their Nesterov moving average, in place."""

    def __init__(self, weights: Float32Array, squared_gradients: Float32Array) -> None:
        count = min(_MOMENTUM_ROW_COUNT, len(squared_gradients))
        self.weights = weights
        self.rows = np.sort(np.argpartition(squared_gradients, -count)[-count:])
        self.velocity = np.zeros((count, weights.shape[1]), np.float32)

    def run_step(self, objective: Objective, table: WeightTable, batch: Batch) -> float:
        """Return the loss of `batch`, and apply its step."""
        previous = self.weights.take(self.rows, axis=0)
        loss = objective.compute_loss(table, batch)
        linear_float32.apply_momentum(self.weights, self.rows, previous, self.velocity, _MOMENTUM)
        return loss


def create_batches(offsets: Int64Array, order: Int64Array, batch_size: int) -> list[Batch]:
    """Split the sentences, taken in `order`, into batches of about `batch_size` tokens."""
    row_offsets, rows = concatenate_ranges(offsets[order], offsets[order + 1] - offsets[order])
    return [
        Batch(
            order[start:end],
            row_offsets[start : end + 1] - row_offsets[start],
            rows[row_offsets[start] : row_offsets[end]],
        )
        for start, end in pairwise(compute_chunk_boundaries(row_offsets, batch_size))
    ]


@dataclass
class Optimizer:
    """Minimizes ``loss + l1 * sum(|w|) + l2 * sum(w ** 2)``; a timeout keeps the last weights."""

    algorithm: str
    l1: float
    l2: float
    max_iter: int | None
    tol: float | None
    rng: np.random.Generator
    budget: Budget
    #: The loss without its penalty, after each iteration or summed over each epoch.
    losses: list[float] = field(default_factory=list)
    timed_out: bool = False

    def minimize(self, objective: Objective) -> Float32Array:
        """Optimize ``objective.weights`` in place, and return them."""
        try:
            if self.algorithm == "lbfgs" or (self.algorithm == "auto" and objective.is_small):
                self._run_lbfgs(objective, self.max_iter or _LBFGS_MAX_ITERATIONS, _LBFGS_TOLERANCE)
            elif self.algorithm == "auto" and objective.is_refinable:
                max_iterations = self.max_iter or _LBFGS_MAX_ITERATIONS
                n_epochs = min(_WARM_START_EPOCHS, max_iterations)
                self._run_adagrad(objective, n_epochs)
                if max_iterations > n_epochs:
                    scales = self._estimate_step_scales(objective)
                    self._run_lbfgs(objective, max_iterations - n_epochs, _REFINE_TOLERANCE, scales)
            else:
                self._run_adagrad(objective, self.max_iter)
        except Cancelled:
            self.timed_out = True
        return objective.weights

    def _record_loss(self, loss: float) -> None:
        self.losses.append(loss)
        self.budget.report_progress(f"pass {len(self.losses)}, loss {loss:,.1f}")

    def _run_adagrad(self, objective: Objective, n_epochs: int | None) -> None:
        offsets = objective.offsets
        n_tokens = int(objective.offsets[-1])
        if objective.is_divisible:
            long_sentences = np.flatnonzero(np.diff(offsets) > _MAX_SENTENCE_LENGTH)
            split_points = [
                np.arange(offsets[index], offsets[index + 1], _MAX_SENTENCE_LENGTH // 2)
                for index in long_sentences
            ]
            offsets = np.unique(np.concatenate([offsets, *split_points]))
        batch_size = int(
            np.clip(n_tokens * _MIN_EPOCHS // _TARGET_STEP_COUNT, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE)
        )
        n_batches = min(-(-n_tokens // batch_size), len(offsets) - 1)
        dense_epochs = min(_EPOCHS_PER_CONDITIONING * objective.conditioning, _MAX_DENSE_EPOCHS)
        n_epochs = n_epochs or int(
            np.clip(
                max(_TARGET_STEP_COUNT // n_batches, dense_epochs), _MIN_EPOCHS, 5 * _MIN_EPOCHS
            )
        )
        table = AdaGradWeights(objective.weights, objective.n_columns)
        step_count = 0
        squared_gradients = np.asarray(table.kernel.squared_gradients)
        l2_decay_epochs = _L2_DECAY_FRACTION * min(n_epochs, _MAX_DENSE_EPOCHS)
        decay = _SQUARES_DECAY ** (min(1, _MAX_DENSE_EPOCHS / n_epochs) ** 2)
        for epoch in range(n_epochs):
            table.rate = _LEARNING_RATE * (1 - (epoch + 0.5) / n_epochs)
            loss = 0.0
            for batch in create_batches(
                offsets, self.rng.permutation(len(offsets) - 1), batch_size
            ):
                if step_count == 0:
                    # A step at rate 0 only accumulates the squares by which rows are selected.
                    rate, table.rate = table.rate, 0.0
                    objective.compute_loss(table, batch)
                    table.rate = rate
                if step_count in (0, 4, 16, 64):
                    momentum = _Momentum(objective.weights, squared_gradients)
                if epoch < (1 - _NO_MOMENTUM_FRACTION) * n_epochs:
                    loss += momentum.run_step(objective, table, batch)
                else:
                    loss += objective.compute_loss(table, batch)
                step_count += 1
                self.budget.check_cancelled()
            # The penalty is one more term of the sum. A weight of 0 stays there if its gradient
            # over the epoch is within l1, which is the condition that it meets at the optimum.
            remaining = max(0.0, 1 - (epoch + 0.5) / l2_decay_epochs)
            l2_factor = _INITIAL_L2_FACTOR**remaining
            table.kernel.apply_penalty(table.rate, self.l1, self.l2 * l2_factor)
            squared_gradients[:] = _DAMPING + decay * (squared_gradients - _DAMPING)
            self._record_loss(loss)

    def _estimate_step_scales(self, objective: Objective) -> Float64Array:
        """Return a diagonal preconditioner for L-BFGS at the current weights."""
        table = _CurvatureAccumulator(
            objective.weights[:, : objective.n_columns].astype(np.float64)
        )
        for batch in create_batches(
            objective.offsets, np.arange(len(objective.offsets) - 1), _MAX_BATCH_SIZE
        ):
            objective.compute_loss(table, batch)
            self.budget.check_cancelled()
        # The full inverse would slow the directions in which correlated features cancel.
        scales: Float64Array = (1 + 2 * self.l2 + table.gradient.ravel()) ** -0.75
        return scales

    def _run_lbfgs(
        self,
        objective: Objective,
        max_iterations: int,
        default_tolerance: float,
        scales: Float64Array | float = 1.0,
    ) -> None:
        """Run L-BFGS, or OWL-QN if `l1` is positive. SciPy has no OWL-QN."""
        weights = objective.weights[:, : objective.n_columns]

        def evaluate_objective(point: Float64Array) -> tuple[float, float, Float64Array]:
            table = GradientAccumulator(point.reshape(weights.shape))
            loss = objective.compute_total_loss(table, self.budget.check_cancelled)
            value = loss + self.l2 * float(point @ point) + self.l1 * float(abs(point).sum())
            return value, loss, table.gradient.ravel() + 2 * self.l2 * point

        point = weights.astype(np.float64).ravel()
        value, loss, gradient = evaluate_objective(point)
        history_size = int(np.clip(_HISTORY_ENTRIES // point.size, _MIN_HISTORY, _MAX_HISTORY))
        history: deque[tuple[Float32Array, Float32Array, float]] = deque(maxlen=history_size)
        values = deque([value], maxlen=6)
        tolerance = default_tolerance if self.tol is None else self.tol
        for _ in range(max_iterations):
            pseudo_gradient = _compute_pseudo_gradient(point, gradient, self.l1)
            if not pseudo_gradient.any():
                return
            direction = _compute_direction(pseudo_gradient, history, scales)
            if self.l1:
                direction[direction * pseudo_gradient >= 0] = 0
            for halvings in range(40):
                candidate = point + direction / 2**halvings
                if self.l1:
                    candidate[candidate * point < 0] = 0
                value, loss, new_gradient = evaluate_objective(candidate)
                if value <= values[-1] + 1e-4 * (pseudo_gradient @ (candidate - point)):
                    break
            else:
                return
            step, gradient_change = candidate - point, new_gradient - gradient
            if (curvature := float(step @ gradient_change)) > 1e-12:
                history.append(
                    (step.astype(np.float32), gradient_change.astype(np.float32), curvature)
                )
            point, gradient = candidate, new_gradient
            weights[:] = candidate.reshape(weights.shape)
            values.append(value)
            self._record_loss(loss)
            if len(values) == values.maxlen and values[0] - value <= tolerance * max(value, 1):
                return


def _compute_pseudo_gradient(
    point: Float64Array, gradient: Float64Array, l1: float
) -> Float64Array:
    """Return the minimum-norm subgradient at `point` of the objective with the penalty `l1`."""
    if not l1:
        return gradient
    return gradient + np.where(point == 0, -np.clip(gradient, -l1, l1), l1 * np.sign(point))


def _compute_direction(
    pseudo_gradient: Float64Array,
    history: deque[tuple[Float32Array, Float32Array, float]],
    scales: Float64Array | float,
) -> Float64Array:
    """Return the two-loop recursion's direction; single precision halves its memory traffic."""
    if not history:
        return -scales * pseudo_gradient / np.linalg.norm(scales * pseudo_gradient)
    direction = -pseudo_gradient.astype(np.float32)
    coefficients = []
    for step, gradient_change, curvature in reversed(history):
        coefficients.append(step @ direction / curvature)
        direction -= coefficients[-1] * gradient_change
    _, gradient_change, curvature = history[-1]
    direction *= scales * (
        curvature / (gradient_change @ (scales * gradient_change.astype(np.float64)))
    )
    for step, gradient_change, curvature in history:
        direction += (coefficients.pop() - gradient_change @ direction / curvature) * step
    return direction.astype(np.float64)
