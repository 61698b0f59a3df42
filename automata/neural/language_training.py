"""Training of a language model on unlabelled sequences, with minibatches and early stopping."""

import math
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from automata._core.data.prefix_tree import build_tree
from automata._core.neural.rnn_training import Trainer
from automata.neural.language_model import LanguageModel
from automata.neural.network import Network
from automata.neural.training_forest import LabelledTree, TrainingForest, Weights
from automata.runtime.arrays import Int64Array
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import AutomataError
from automata.stochastic.batches import SequenceBatch

_INITIAL_UNITS = 16
_MAX_UNITS = 64
_DEFAULT_RATE = 0.05
_DEFAULT_NOISE = 0.5
_L1_PENALTY = 2e-5
# A longer sequence is cut into windows, each preceded by steps that only set the hidden state.
_WINDOW_LENGTH = 200
_BURN_IN_LENGTH = 40
_STEPS_PER_BATCH = 2000
_MIN_WINDOWS_FOR_VALIDATION = 20
_MAX_VALIDATION_STEPS = 100_000
# The rate is halved after this many updates without progress, and training ends after this many
# halvings.
_MAX_STALLED_UPDATES = 100
_MAX_HALVINGS = 5
# In nats per step: progress within a run, and the improvement that justifies another run.
_MIN_PROGRESS = 3e-4
_MIN_RUN_IMPROVEMENT = 3e-3


@dataclass(frozen=True)
class LanguageOptions:
    """The validated options of `train` that apply to a language model."""

    second_order: bool
    units: int | None
    epochs: int
    restarts: int
    gain: float
    rate: float | None
    noise: float | None


def train_language_model(
    batch: SequenceBatch, options: LanguageOptions, rng: np.random.Generator, budget: Budget
) -> LanguageModel:
    """Return the run with the lowest held-out loss; runs end when one brings no improvement."""
    data = _Minibatches(batch, options.second_order, rng)
    n_units = options.units or _INITIAL_UNITS
    runs: list[_LanguageRun] = []
    with suppress(Cancelled):
        while len(runs) <= options.restarts:
            previous_loss = min((run.best_loss for run in runs), default=math.inf)
            trainer = data.forest.create_trainer(n_units, rng, budget.check_cancelled)
            runs.append(run := _LanguageRun(data, trainer, options))
            run.run_epochs(rng, budget)
            if run.best_loss > previous_loss - _MIN_RUN_IMPROVEMENT:
                break
            if options.units is None and data.forest.is_within_limits(2 * n_units):
                if n_units == _MAX_UNITS:
                    break
                n_units *= 2
    best_run = min(runs, key=lambda run: run.best_loss)
    network = Network(batch.symbols, data.forest.build_layers(best_run.weights, options.gain))
    validation_losses = best_run.validation_losses if data.has_validation else []
    return LanguageModel(network, best_run.losses, validation_losses)


class _Minibatches:
    """A forest with one tree per minibatch, and a last tree for validation.

    With few windows, there is one tree for both.
    """

    def __init__(self, batch: SequenceBatch, second_order: bool, rng: np.random.Generator) -> None:
        self._batch = batch
        # A sequence has one target per step, and one for its end.
        n_windows = batch.lengths // _WINDOW_LENGTH + 1
        self._sequences = np.repeat(np.arange(len(batch)), n_windows)
        first_windows = (np.cumsum(n_windows) - n_windows)[self._sequences]
        self._starts = (np.arange(len(self._sequences)) - first_windows) * _WINDOW_LENGTH
        windows = rng.permutation(len(self._sequences))
        n_targets = batch.n_steps + len(batch)
        self.has_validation = len(windows) >= _MIN_WINDOWS_FOR_VALIDATION
        groups = [windows]
        if self.has_validation:
            n_held_out = math.ceil(len(windows) * min(0.1, _MAX_VALIDATION_STEPS / n_targets))
            n_batches = min(len(windows) - n_held_out, math.ceil(n_targets / _STEPS_PER_BATCH))
            groups = [*np.array_split(windows[n_held_out:], n_batches), windows[:n_held_out]]
        trees = list(map(self._build_tree, groups))
        self.validation_tree = len(trees) - 1
        self.n_training_trees = len(trees) - self.has_validation
        n_symbols = len(batch.symbols)
        self.forest = TrainingForest(trees, n_symbols, n_symbols + 1, second_order)
        self.label_counts = np.append(np.bincount(batch.codes, minlength=n_symbols), len(batch))

    def _build_tree(self, windows: Int64Array) -> LabelledTree:
        batch, sequences, starts = self._batch, self._sequences[windows], self._starts[windows]
        lengths = batch.offsets[sequences + 1] - batch.offsets[sequences]
        burn_ins = np.minimum(starts, _BURN_IN_LENGTH)
        segments = batch.take_segments(
            batch.offsets[sequences] + starts - burn_ins,
            burn_ins + np.minimum(lengths - starts, _WINDOW_LENGTH),
        )
        n_symbols = len(batch.symbols)
        parents, incoming, nodes = build_tree(segments.codes, segments.offsets, n_symbols)
        first_targets = segments.offsets[:-1] + burn_ins
        is_target = np.arange(segments.n_steps) >= first_targets[segments.sequence_indices]
        final_nodes = np.pad(nodes, (1, 0))[np.where(segments.lengths, segments.offsets[1:], 0)]
        end_nodes = final_nodes[lengths - starts < _WINDOW_LENGTH]
        return LabelledTree(
            parents,
            incoming,
            np.append(parents[nodes[is_target]], end_nodes),
            np.append(segments.codes[is_target], np.full(len(end_nodes), n_symbols)),
        )


@dataclass
class _LanguageRun:
    """One run from random weights, with the best weights that it has reached."""

    data: _Minibatches
    trainer: Trainer
    options: LanguageOptions
    best_loss: float = math.inf
    losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        # The head starts at the label frequencies; with two labels it has one score.
        head_biases = self.trainer.weights[-1]
        log_counts = np.log(self.data.label_counts + 0.5)
        head_biases[:] = (log_counts - log_counts[0])[-len(head_biases) :]
        self.weights = self._copy_weights()

    def _copy_weights(self) -> Weights:
        return [array.copy() for array in self.trainer.weights]

    def _run_epoch(self, rate: float, trees: Int64Array, budget: Budget) -> float:
        gain = self.options.gain
        noise = _DEFAULT_NOISE if self.options.noise is None else self.options.noise
        total = 0.0
        for tree in trees.tolist():
            budget.check_cancelled()
            total += self.trainer.run_epoch(gain, rate / gain, noise, _L1_PENALTY, tree)
        return total / len(trees)

    def run_epochs(self, rng: np.random.Generator, budget: Budget) -> None:
        data, options = self.data, self.options
        rate = _DEFAULT_RATE if options.rate is None else options.rate
        n_halvings = n_stalled_updates = 0
        reference_loss = math.inf
        while len(self.losses) < options.epochs and n_halvings <= _MAX_HALVINGS:
            trees = rng.permutation(data.n_training_trees)[: 2 * _MAX_STALLED_UPDATES]
            loss = self._run_epoch(rate / 2**n_halvings, trees, budget)
            validation_loss = self.trainer.compute_loss(options.gain, data.validation_tree)[0]
            if not validation_loss < 1e9:
                raise AutomataError(
                    f"training diverged in epoch {len(self.losses) + 1}: the loss is "
                    f"{validation_loss:g}; decrease rate"
                )
            self.losses.append(loss)
            self.validation_losses.append(validation_loss)
            if validation_loss < self.best_loss:
                self.best_loss, self.weights = validation_loss, self._copy_weights()
            n_stalled_updates += len(trees)
            if validation_loss < reference_loss - _MIN_PROGRESS:
                reference_loss, n_stalled_updates = validation_loss, 0
            elif n_stalled_updates >= _MAX_STALLED_UPDATES:
                n_halvings, n_stalled_updates = n_halvings + 1, 0
                for array, best_array in zip(self.trainer.weights, self.weights, strict=True):
                    array[:] = best_array
            budget.report_progress(
                f"{len(self.weights[2])} units, epoch {len(self.losses)}: "
                f"loss {validation_loss:.4f}"
            )
