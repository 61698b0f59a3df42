"""The base class of the latent-state estimators that are fitted by EM."""

from abc import abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from automata.data import Alphabet
from automata.runtime.arrays import Float64Array
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import AutomataError, wrap_field_errors
from automata.runtime.limits import MAX_HIDDEN_STATES
from automata.runtime.pickling import State
from automata.runtime.validation import (
    check_float,
    check_int,
    check_random_state,
    get_thread_count,
    require_table_fits,
)
from automata.stochastic import serialization
from automata.stochastic.base import Signature
from automata.stochastic.batches import SequenceBatch, Sequences
from automata.stochastic.baum_welch import EMOptimizer, EMRun, EMRunner
from automata.stochastic.emissions import FitOptions
from automata.stochastic.estimator import Estimator, create_untrained_error
from automata.stochastic.gaussian import compute_variance_floors
from automata.stochastic.hmm_parameters import HMMParameters
from automata.stochastic.latent import LatentStateModel
from automata.stochastic.model_selection import (
    list_candidate_sizes,
    select_size,
    split_train_validation,
)

# With "auto", size selection stops after this many larger sizes are not better.
_MAX_SIZE_FAILURES = 3
_DEFAULT_MOVE_COUNT = 3


@dataclass(frozen=True)
class FitResult:
    """Fitted parameters, with the history of their training."""

    signature: Signature
    parameters: HMMParameters
    history: list[float] = field(default_factory=list)
    n_iter: int = 0
    converged: bool = False
    held_out_scores: dict[int, float] = field(default_factory=dict)


class EMEstimator(Estimator, LatentStateModel):
    """An estimator with hidden states, fitted by EM.

    Attributes
    ----------
    n_states_, symbols_, start_
        The number of states, the alphabet, and the initial state distribution.
    history_, n_iter_, converged_
        For the best EM run: its log-likelihoods, its iteration count, and whether it met `tol`.
    held_out_scores_
        The held-out log-likelihood of each evaluated size.
    feature_names_in_
        The columns that ``automata fit --numbers`` read, which ``automata score`` matches by name.
    """

    n_init: int
    n_moves: int | None
    max_iter: int
    tol: float
    smoothing: float
    seed: int
    n_jobs: int
    timeout: float | None
    progress: bool | None

    feature_names_in_: list[str] | None = None

    #: The name of the parameter that holds the candidate sizes.
    _size_parameter = "n_states"

    @property
    def _can_segment(self) -> bool:
        """Whether sequences may be split into segments to form a validation set."""
        return True

    @abstractmethod
    def _create_training_batch(self, sequences: Sequences) -> SequenceBatch: ...

    @abstractmethod
    def _fit_size(self, optimizer: EMOptimizer, batch: SequenceBatch, size: int) -> EMRun: ...

    def fit(self, sequences: Sequences, y: object = None) -> Self:
        """Fit the model from random initializations.

        Parameters
        ----------
        sequences
            The training data.
        y
            Ignored; scikit-learn passes it.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        AutomataError
            If a parameter or the data is invalid.
        LimitError
            If `timeout` expires before one EM iteration is complete.
        """
        self._fit_batch(sequences)
        return self

    def _fit_batch(self, sequences: Sequences) -> SequenceBatch:
        sizes = list_candidate_sizes(
            self._size_parameter, getattr(self, self._size_parameter), MAX_HIDDEN_STATES
        )
        batch = self._assign_contexts(self._create_training_batch(sequences))
        require_table_fits(max(1, len(batch.actions)) * sizes[-1], sizes[-1])
        with Budget(self.timeout, progress=self.progress) as budget:
            optimizer = self._create_optimizer(batch, budget)
            run, scores = self._fit_sizes(optimizer, batch, sizes)
        if not run.is_trained:
            raise create_untrained_error(self, self.timeout)
        self.feature_names_in_ = None
        n_values = 0 if batch.values is None else batch.values.shape[1]
        self._store_result(Signature(batch.symbols, batch.actions, n_values), run, scores)
        return batch

    def _fit_sizes(
        self, optimizer: EMOptimizer, batch: SequenceBatch, sizes: list[int]
    ) -> tuple[EMRun, dict[int, float]]:
        """Return a fit of the best of `sizes`, and the held-out score of each evaluated size."""
        size = sizes[0]
        scores = dict[int, float]()
        if len(sizes) > 1:
            training, validation = split_train_validation(batch, optimizer.rng, self._can_segment)
            # Size selection gets 70% of the timeout; the rest is reserved for the final fit.
            selection_timeout = None if self.timeout is None else 0.7 * self.timeout
            with Budget(selection_timeout, progress=self.progress) as selection_budget:
                selection_optimizer = self._create_optimizer(batch, selection_budget)

                def score_size(size: int) -> Float64Array:
                    parameters = self._fit_size(selection_optimizer, training, size).parameters
                    return parameters.compute_log_likelihoods(validation, self._fit_options)

                sizes[1:] = [
                    candidate
                    for candidate in sizes[1:]
                    if candidate <= self._get_max_size(training)
                ]
                sizes_in_budget = (
                    candidate
                    for candidate in sizes
                    if candidate == sizes[0] or _has_time(selection_budget)
                )
                max_failures = (
                    _MAX_SIZE_FAILURES
                    if isinstance(getattr(self, self._size_parameter), str)
                    else np.inf
                )
                size, scores = select_size(sizes_in_budget, score_size, max_failures)
        return self._fit_size(optimizer, batch, size), scores

    def refine(self, sequences: Sequences, *, accelerate: bool = True) -> Self:
        """Run EM from the current parameters. Probabilities of 0 remain 0.

        Parameters
        ----------
        sequences
            The training data.
        accelerate
            Whether to use overrelaxation. False gives standard EM.

        Returns
        -------
        self
            The updated estimator.

        Raises
        ------
        AutomataError
            If the data is empty, or has probability 0 under the current parameters.
        """
        batch = self._read_batch(sequences)
        if not batch.n_steps:
            raise AutomataError("cannot refine the model: the data is empty")
        run = EMRun(self._hmm_parameters)
        with Budget(self.timeout, progress=self.progress) as budget, suppress(Cancelled):
            runner = self._create_runner(batch, budget, accelerate)
            if runner.run_em(run, batch, 1).log_likelihood == -np.inf or batch.unknown:
                self._require_possible_sequences(batch, self._score_batch(batch))
            runner.run_em(run, batch, runner.max_iter)
        self._store_result(self.signature, run, {})
        return self

    def _get_max_size(self, batch: SequenceBatch) -> int:
        """Return the largest size to evaluate on `batch`."""
        return batch.n_steps

    def _store_result(self, signature: Signature, run: EMRun, scores: dict[int, float]) -> None:
        parameters = run.parameters
        for array in (
            parameters.start,
            parameters.transitions,
            *parameters.emissions.to_dict().values(),
        ):
            array.setflags(write=False)
        self._fitted = FitResult(
            signature, parameters, run.history, run.n_iter, run.converged, scores
        )

    def _create_optimizer(self, batch: SequenceBatch, budget: Budget) -> EMOptimizer:
        n_init = check_int("n_init", self.n_init, 1, 10_000)
        n_moves = min(n_init - 1, _DEFAULT_MOVE_COUNT) if self.n_moves is None else self.n_moves
        return EMOptimizer(
            **vars(self._create_runner(batch, budget, accelerate=True)),
            rng=check_random_state(self.seed),
            n_init=n_init,
            n_moves=check_int("n_moves", n_moves),
        )

    def _create_runner(self, batch: SequenceBatch, budget: Budget, accelerate: bool) -> EMRunner:
        floors = None if batch.values is None else compute_variance_floors(batch.values)
        min_variance = getattr(self, "min_variance", None)
        if floors is not None and min_variance is not None:
            floors[:] = check_float("min_variance", min_variance, 1e-280, 1e280)
        smoothing = check_float("smoothing", self.smoothing, 0, 1e100)
        return EMRunner(
            FitOptions(
                smoothing,
                floors,
                get_thread_count(self.n_jobs),
                budget.check_cancelled,
                getattr(self, "covariance", "diagonal"),
            ),
            budget,
            check_int("max_iter", self.max_iter, 1),
            check_float("tol", self.tol),
            accelerate,
        )

    @property
    def _fit_result(self) -> FitResult:
        result: FitResult = self._get_fitted()
        return result

    @property
    def _hmm_parameters(self) -> HMMParameters:
        return self._fit_result.parameters

    @property
    def signature(self) -> Signature:
        return self._fit_result.signature

    @property
    def n_states_(self) -> int:
        return self.size

    @property
    def symbols_(self) -> Alphabet:
        return self.signature.symbols

    @property
    def start_(self) -> Float64Array:
        return self._hmm_parameters.start

    @property
    def history_(self) -> list[float]:
        return self._fit_result.history

    @property
    def n_iter_(self) -> int:
        return self._fit_result.n_iter

    @property
    def converged_(self) -> bool:
        return self._fit_result.converged

    @property
    def held_out_scores_(self) -> dict[int, float]:
        return self._fit_result.held_out_scores

    def _format_summary(self) -> str:
        return self._format_counts()

    def to_dict(self) -> dict[str, Any]:
        parameters = self._hmm_parameters
        arrays = {"start": parameters.start, "transitions": parameters.transitions}
        arrays |= parameters.emissions.to_dict()
        return {
            "parameters": self._serialize_params(),
            "symbols": serialization.symbols_to_json(self.signature.symbols),
            "actions": serialization.symbols_to_json(self.signature.actions),
            "feature_names": self.feature_names_in_,
        } | {name: serialization.array_to_json(array) for name, array in arrays.items()}

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        with wrap_field_errors():
            model = cls._from_saved_params(fields["parameters"])
            symbols, actions = serialization.alphabets_from_json(fields)
            names = "start", "transitions", "emissions", "weights", "means", "covariances", "rates"
            arrays = {
                name: serialization.array_from_json(fields[name])
                for name in names
                if name in fields
            }
            model._set_arrays(symbols, actions, arrays)
            if (feature_names := fields.get("feature_names")) is not None:
                model.feature_names_in_ = list(map(str, feature_names))
        return model

    @abstractmethod
    def _set_arrays(self, symbols: Alphabet, actions: Alphabet, arrays: dict[str, Any]) -> None:
        """Validate and store `arrays`, which have all the axes of `HMMParameters`."""

    def _get_fitted_state(self) -> State:
        result: FitResult = self._fitted
        return super()._get_fitted_state() | {
            "history": result.history,
            "n_iter": result.n_iter,
            "converged": result.converged,
            "held_out_scores": result.held_out_scores,
        }

    @classmethod
    def _from_fitted_state(cls, state: State) -> Self:
        model = cls.from_dict(state)
        model._fitted = replace(
            model._fitted,
            history=state["history"],
            n_iter=state["n_iter"],
            converged=state["converged"],
            held_out_scores=state["held_out_scores"],
        )
        return model


def _has_time(budget: Budget) -> bool:
    with suppress(Cancelled):
        budget.check_cancelled()
        return True
    return False
