"""Training of sigmoid recurrent networks, until they are certified equal to an automaton."""

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from automata._core.machines import transition_table
from automata._core.neural.rnn_training import Trainer
from automata.data import Data, PrefixTree, Symbol, Traces
from automata.data.datasets import require_data
from automata.machines import TabularMachine
from automata.neural.base import CancelCheck
from automata.neural.certificates import find_certificate
from automata.neural.clustering import build_grid_tables
from automata.neural.history import Training
from automata.neural.language_training import LanguageOptions, train_language_model
from automata.neural.network import Network
from automata.neural.rule_insertion import Rules
from automata.neural.schedules import CONVERGED_LOSS, SCHEDULES, ConstantSchedule
from automata.neural.training_forest import LabelledTree, TrainingForest, Weights
from automata.runtime.arrays import NONE, Int32Array
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import AutomataError, format_values
from automata.runtime.validation import check_choice, check_float, check_int, check_positive
from automata.stochastic.batches import create_batch
lazy from automata.search.inference import convert_sequences, is_event_log

ARCHITECTURES = "second_order", "elman"

_DEFAULT_EPOCHS = 2000
_CERTIFICATION_INTERVAL = 50
_INITIAL_UNITS = 16
_MAX_UNITS = 64
_MAX_CELLS = 3000
# A run has stalled if its lowest error rate exceeds this value.
_STALLED_ERROR_RATE = 0.01
# The runs from random weights that precede rule insertion, and its maximum number of units.
_N_RUNS_BEFORE_INSERTION = 2
_MAX_INSERTED_UNITS = 512
# Inserted rules already fit the data, so their run is one step at a low rate.
_INSERTION_RATE = 1e-3


def train(
    data: Data | Sequence[Sequence[Symbol]],
    *,
    architecture: str = "second_order",
    units: int | None = None,
    schedule: str = "noisy",
    epochs: int = _DEFAULT_EPOCHS,
    restarts: int = 4,
    gain: float = 1.0,
    gain_step: float = 0.005,
    rate: float | None = None,
    noise: float | None = None,
    certify: bool = True,
    insert_rules: bool | None = None,
    timeout: float | None = None,
    seed: int = 0,
    progress: bool | None = None,
    stop: threading.Event | None = None,
) -> Any:
    """Train a recurrent network on a `Sample`, on `Traces`, or on unlabelled sequences.

    With labels, a run ends once the network fits the data and is certified equal to some automaton.
    The run with the fewest errors is selected, and among those the one with the smallest certified
    automaton. Unlabelled sequences give a `LanguageModel`, selected by its loss on held-out data.

    Parameters
    ----------
    data
        Data with at least two distinct labels or observations; or unlabelled sequences, as a list
        or as a `Sample` whose labels are all True.
    architecture
        ``"second_order"`` has one recurrent matrix per symbol, and ``"elman"`` a single matrix.
    units
        The number of hidden units. By default 16, doubled up to 64 after each uncertified run.
    schedule
        ``"noisy"``, ``"adaptive"``, ``"fixed_step"`` or ``"constant"``. A language model has a
        constant gain.
    epochs
        The maximum number of epochs per run. An epoch is one full-batch Adam step, or for a
        language model a pass over at most 200 minibatches.
    restarts
        The maximum number of additional runs. Training ends once two runs agree on the best
        automaton, or once a run does not improve a language model.
    gain, gain_step
        The initial neuro gain, and its increase per epoch (the initial one in an adaptive
        schedule).
    rate, noise
        The learning rate at gain 1, and the standard deviation of the noise in each pre-activation.
        The defaults are 0.1 and 0.5 for ``"noisy"``, halved after a stalled run, and otherwise 0.05
        and 0; for a language model, 0.05 and 0.2.
    certify
        If false, skip certification: run every epoch, and restart only if errors remain.
    insert_rules
        If two runs do not agree on a certified automaton, start the third from weights that encode
        the automaton that `infer` finds, provided that it generalizes and fits in `units`.
        ``training.has_inserted_rules`` tells whether that run was selected. The default is true
        unless `epochs` is lowered or `schedule` is changed, as in a study of gradient descent.
    seed
        The seed for the initial weights and the noise.
    timeout, stop, progress
        As for `infer`. After `timeout` or `stop`, the best network so far is returned.

    Returns
    -------
    Network or LanguageModel
        The selected network, whose `training` attribute records the run; or the language model.

    Raises
    ------
    AutomataError
        If an argument is invalid, or the loss diverges.
    LimitError
        If the weights or the stored hidden states would exceed a limit.

    Examples
    --------
    >>> from automata import worlds
    >>> network = train(worlds.balanced_sample(worlds.tomita(4)))
    >>> network.training.fitted, network.classify("1001" * 1000), network.classify("10001")
    (True, True, False)
    """
    check_choice("architecture", architecture, ARCHITECTURES)
    check_choice("schedule", schedule, SCHEDULES)
    schedule_arguments = (
        check_positive("gain", gain, 1e6),
        check_positive("gain_step", gain_step, 1e6),
        None if rate is None else check_positive("rate", rate),
        None if noise is None else check_float("noise", noise, max_value=1e6),
    )
    epochs = check_int("epochs", epochs, 1)
    restarts = check_int("restarts", restarts)
    n_units = _INITIAL_UNITS if units is None else check_int("units", units, 1)
    rng = np.random.default_rng(seed := check_int("seed", seed))
    second_order = architecture == "second_order"
    if is_event_log(data := convert_sequences(data)):
        if schedule not in ("noisy", "constant"):
            raise AutomataError(f"schedule={schedule!r} needs labelled data")
        noise = 0 if noise is None and schedule == "constant" else noise
        options = LanguageOptions(second_order, units, epochs, restarts, gain, rate, noise)
        with Budget(timeout, stop, progress) as budget:
            return train_language_model(create_batch(data, False, False), options, rng, budget)
    if insert_rules is None:
        insert_rules = epochs >= _DEFAULT_EPOCHS and schedule == "noisy"
    training_data = TrainingData(data, second_order)
    runs: list[_TrainingRun] = []
    with Budget(timeout, stop, progress) as budget, suppress(Cancelled):
        while len(runs) <= restarts and not _should_stop(runs, certify):
            if certify and insert_rules and len(runs) == _N_RUNS_BEFORE_INSERTION:
                remaining = None if timeout is None else max(0, timeout - budget.elapsed)
                rules = Rules.from_data(
                    data, second_order, seed=seed, timeout=remaining, stop=stop, progress=False
                )
                budget.check_cancelled()
                if rules and (run := _run_from_rules(training_data, rules, units, gain, budget)):
                    runs.append(run)
                    continue
            n_stalled_runs = sum(
                run.n_errors > _STALLED_ERROR_RATE * training_data.n_labels for run in runs
            )
            trainer = training_data.create_trainer(n_units, rng, budget.check_cancelled)
            run = _TrainingRun(training_data, trainer, len(runs) + 1, gain)
            runs.append(run)
            run.run_epochs(
                SCHEDULES[schedule](*schedule_arguments, n_stalled_runs), epochs, certify, budget
            )
            if units is None and run.model is None and training_data.is_within_limits(2 * n_units):
                n_units = min(2 * n_units, _MAX_UNITS)
    best_run = min(runs, key=_TrainingRun.get_sort_key)
    losses, gains = np.reshape(best_run.history, (-1, 2)).T
    n_states = None if best_run.model is None else best_run.model.size
    counts = best_run.n_errors, training_data.n_labels, n_states, len(runs)
    record = Training(losses, gains, *counts, best_run.has_inserted_rules)
    return training_data.build_network(best_run.weights, best_run.gain, record)


class TrainingData(TrainingForest):
    """The prefix tree of labelled data, as one batch."""

    def __init__(self, data: Data, second_order: bool) -> None:
        self.data = require_data(data)
        tree = PrefixTree.from_data(data)
        nodes = np.flatnonzero(tree.outputs != NONE)
        observed_outputs = np.unique(tree.outputs[nodes])
        if len(observed_outputs) < 2:
            raise AutomataError(
                f"training needs at least two distinct {data.observations.role}s, or unlabelled "
                f"sequences, but the data has "
                f"{format_values(data.observations.decode(observed_outputs)) or 'none'}"
            )
        labelled_tree = LabelledTree(tree.parents, tree.incoming, nodes, tree.outputs[nodes])
        super().__init__([labelled_tree], len(data.actions), len(data.observations), second_order)
        self.n_labels = len(nodes)

    def build_network(
        self, weights: Weights, gain: float, training: Training | None = None
    ) -> Network:
        """Return a `Network` with `weights` in the layout of `Trainer.weights`."""
        return Network(
            self.data.actions,
            self.build_layers(weights, gain),
            self.data.observations,
            is_system=isinstance(self.data, Traces),
            training=training,
            data=self.data,
        )

    def find_certified_model(
        self, network: Network, check_cancelled: CancelCheck
    ) -> TabularMachine | None:
        """Return an automaton that fits the data and is certified equal to `network`, or None."""
        tested_models = set()
        for n_bins in (2, 4, 8):
            if (tables := build_grid_tables(network, n_bins, _MAX_CELLS, check_cancelled)) is None:
                break
            if (
                self._is_consistent(*tables)
                and (model := network.build_machine(*tables)) not in tested_models
            ):
                tested_models.add(model)
                if find_certificate(network, model, check_cancelled):
                    return model
        return None

    def _is_consistent(self, targets: Int32Array, outputs: Int32Array) -> bool:
        data = self.data
        labels = data.observation_codes
        transitions = transition_table.trace_transitions(
            targets.astype(np.int32), data.action_codes, data.offsets, 0
        )
        if not isinstance(data, Traces):
            has_steps = np.diff(data.offsets) > 0
            transitions, labels = transitions[data.offsets[1:][has_steps] - 1], labels[has_steps]
        return np.array_equal(outputs.ravel()[transitions], labels)


@dataclass
class _TrainingRun:
    """One training run, with the best weights that it has reached."""

    training_data: TrainingData
    trainer: Trainer
    run_number: int
    gain: float
    history: list[tuple[float, float]] = field(default_factory=list)
    model: TabularMachine | None = None
    has_inserted_rules: bool = False

    def __post_init__(self) -> None:
        self.n_errors = self.training_data.n_labels
        self.weights = [np.array(array) for array in self.trainer.weights]

    def get_sort_key(self) -> tuple[float, ...]:
        return self.n_errors, math.inf if self.model is None else self.model.size

    def run_epochs(
        self, schedule: ConstantSchedule, epochs: int, certify: bool, budget: Budget
    ) -> None:
        trainer = self.trainer
        weight_views = trainer.weights

        def is_converged_at(gain: float) -> bool:
            loss, n_errors = trainer.compute_loss(gain)
            return not n_errors and loss < CONVERGED_LOSS

        for epoch in range(1, epochs + 1):
            trainer.run_epoch(schedule.gain, schedule.rate, schedule.noise, schedule.l1_penalty)
            loss, n_errors = trainer.compute_loss(schedule.gain)
            if not loss < 1e9:
                raise AutomataError(
                    f"training diverged in epoch {epoch}: the loss is {loss:g}; decrease rate"
                )
            self.history.append((loss, schedule.gain))
            if n_errors <= self.n_errors:
                self.n_errors = n_errors
                self.gain = schedule.gain
                self.weights = [array.copy() for array in weight_views]
            budget.check_cancelled()
            if budget.should_report:
                budget.report_progress(
                    f"run {self.run_number}, epoch {epoch}: loss {loss:.4f}, {n_errors:,} wrong, "
                    f"gain {schedule.gain:.2f}"
                )
            if (
                certify
                and not n_errors
                and (epoch % _CERTIFICATION_INTERVAL == 0 or epoch == epochs)
            ):
                network = self.training_data.build_network(self.weights, self.gain)
                self.model = self.training_data.find_certified_model(
                    network, budget.check_cancelled
                )
                if self.model is not None:
                    break
            schedule.advance_epoch(loss, not n_errors and loss < CONVERGED_LOSS, is_converged_at)


def _run_from_rules(
    training_data: TrainingData, rules: Rules, units: int | None, gain: float, budget: Budget
) -> _TrainingRun | None:
    """Return a certified run from `rules`, or None if they need too many units or fail."""
    n_units = min(rules.n_units, _MAX_INSERTED_UNITS) if units is None else units
    if rules.n_units > n_units or not training_data.is_within_limits(n_units):
        return None
    # The weights are overwritten and there is no noise, so the seed has no effect.
    rng = np.random.default_rng(0)
    trainer = training_data.create_trainer(n_units, rng, budget.check_cancelled)
    rules.write_weights(trainer.weights, gain)
    run_number = _N_RUNS_BEFORE_INSERTION + 1
    run = _TrainingRun(training_data, trainer, run_number, gain, has_inserted_rules=True)
    run.run_epochs(ConstantSchedule(gain, 0, _INSERTION_RATE, 0, 0), 1, True, budget)
    return None if run.model is None else run


def _should_stop(runs: list[_TrainingRun], certify: bool) -> bool:
    if not runs:
        return False
    best_run = min(runs, key=_TrainingRun.get_sort_key)
    if not certify:
        return not best_run.n_errors
    return best_run.model is not None and (
        runs[-1].has_inserted_rules or sum(run.model == best_run.model for run in runs) > 1
    )
