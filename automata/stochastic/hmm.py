"""Hidden Markov models (Rabiner, 1989) and input-output HMMs (Bengio and Frasconi, 1995)."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from automata.data import Alphabet, Symbol
from automata.runtime.arrays import BoolArray, Float64Array
from automata.runtime.errors import AutomataError, NotFittedError
from automata.runtime.pickling import pickle_as_state
from automata.runtime.validation import check_choice, check_int, check_positive
from automata.stochastic.base import Signature
from automata.stochastic.batches import SequenceBatch, Sequences, create_training_batch
from automata.stochastic.baum_welch import EMOptimizer, EMRun
from automata.stochastic.em_estimator import EMEstimator, FitResult
from automata.stochastic.emissions import Categorical, Emissions, FitOptions, normalize_rows
from automata.stochastic.gaussian import Gaussian
from automata.stochastic.hmm_parameters import HMMParameters
from automata.stochastic.poisson import Poisson
from automata.stochastic.size_search import fit_with_effort
from automata.stochastic.validation import (
    check_distributions,
    check_finite_array,
    check_names,
    check_real_array,
)

_IS_NUMERIC = {"auto": None, "categorical": False, "gaussian": True, "poisson": True}
#: For each value of `covariance`, whether it has off-diagonal entries.
IS_FULL_COVARIANCE = {"diagonal": False, "full": True, "tied": True, "spherical": False}


@pickle_as_state("stochastic.hmm")
class HMM(EMEstimator):
    """A hidden Markov model of sequences of symbols, numbers or vectors.

    An observation or an entry of a vector may be missing: NaN, `pandas.NA` or masked. It is
    marginalized out, which assumes that it is missing at random.

    Parameters
    ----------
    n_states
        An integer; or an iterable of integers, or ``"auto"``, to select from on held-out data.
    emissions
        ``"categorical"``, ``"gaussian"`` or ``"poisson"``. By default floats, vectors and integers
        that behave like measurements are Gaussian, and all else is categorical.
    covariance, n_components
        For Gaussian emissions: ``"diagonal"``, ``"full"``, ``"spherical"`` or ``"tied"``, and the
        number of mixture components per state. A tied covariance is one full matrix for all
        states or, in a mixture, for the components of each state.
    topology
        ``"full"``; ``"left-right"``, which starts in state 0 and has no transition to a lower
        state; or a mask `[from][to]` of the allowed transitions.
    alphabet
        Symbols to declare, in this order, whether or not the data contains them.
    n_init
        The number of random initializations. The worse half is dropped every few iterations.
    n_moves
        The maximum number of consecutive failed split-merge moves. By default ``min(3, n_init -
        1)``.
    max_iter, tol
        An EM run stops after `max_iter` iterations, or when one improves the log-likelihood by less
        than `tol` per step.
    smoothing
        A pseudo-count that is added to each count, so that no probability becomes 0.
    min_variance
        The variance floor. By default it is derived from the gaps between neighbouring values in
        each dimension.
    effort
        With ``n_states="auto"``, split and merge the states of one model, within this multiple of a
        work limit of a few seconds. By default each size is fitted independently.
    seed, n_jobs, timeout, progress
        The `n_jobs` threads partition the sequences and do not change the result. On a timeout,
        `fit` keeps the best model so far, or raises `LimitError` if no EM iteration is complete.

    Attributes
    ----------
    transitions_, emissions_
        `[from][to]` and `[state][symbol]`.
    means_, covariances_, weights_
        Indexed by state; then, for mixtures, by component; then by dimension.
    rates_
        For Poisson emissions, `[state][dimension]`.
    n_parameters_
        The number of free parameters. A probability of exactly 0 is fixed, so it does not count.

    Examples
    --------
    >>> model = HMM(2).fit(["abababab", "bababa"])
    >>> round(model.predict_next("aba")["b"], 2)
    1.0
    """

    representation: ClassVar[str] = "hmm"
    _has_actions = False
    _allows_missing = True
    effort: float | None = None

    def __init__(
        self,
        n_states: int | Iterable[int] | str = "auto",
        *,
        emissions: str = "auto",
        covariance: str = "diagonal",
        n_components: int = 1,
        topology: str | ArrayLike = "full",
        alphabet: Iterable[Symbol] | None = None,
        n_init: int = 8,
        n_moves: int | None = None,
        max_iter: int = 500,
        tol: float = 1e-6,
        smoothing: float = 0.01,
        min_variance: float | None = None,
        effort: float | None = None,
        seed: int = 0,
        n_jobs: int = 1,
        timeout: float | None = None,
        progress: bool | None = None,
    ) -> None:
        self.n_states = n_states
        self.emissions = emissions
        self.covariance = covariance
        self.n_components = n_components
        self.topology = topology
        self.alphabet = alphabet
        self.n_init = n_init
        self.n_moves = n_moves
        self.max_iter = max_iter
        self.tol = tol
        self.smoothing = smoothing
        self.min_variance = min_variance
        self.seed = seed
        self.n_jobs = n_jobs
        self.timeout = timeout
        self.progress = progress
        self.effort = effort

    @classmethod
    def from_parameters(
        cls,
        start: ArrayLike,
        transitions: ArrayLike,
        emissions: ArrayLike | None = None,
        *,
        symbols: Iterable[Symbol] | None = None,
        means: ArrayLike | None = None,
        covariances: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        rates: ArrayLike | None = None,
        actions: Iterable[Symbol] | None = None,
    ) -> Self:
        """Create a fitted model from `emissions`, from `means` and `covariances`, or from `rates`.

        Parameters
        ----------
        start, transitions, emissions, means, covariances, weights, rates
            Arrays with the shapes of the fitted attributes. A dimension axis of length 1 may be
            omitted.
        symbols, actions
            The alphabets; by default the integers from 0.

        Raises
        ------
        AutomataError
            If the shapes disagree, a row is not a distribution, or a covariance is not positive
            definite.
        """
        family_count = sum(array is not None for array in (emissions, means, rates))
        if family_count != 1 or (means is None) != (covariances is None):
            raise AutomataError("give either emissions, or means and covariances, or rates")
        n_states = len(check_distributions("start", start, (None,)))
        leading_shape: tuple[int, ...] = ()
        if cls._has_actions:
            leading_shape = check_finite_array(
                "transitions", transitions, (None, n_states, n_states)
            ).shape[:1]
        action_alphabet = check_names("action", actions, sum(leading_shape))
        arrays = {
            "transitions": check_distributions(
                "transitions", transitions, (*leading_shape, n_states, n_states)
            )
        }
        alphabet = Alphabet(())
        params = dict[str, Any]()
        if emissions is not None:
            arrays["emissions"] = check_distributions(
                "emissions", emissions, (*leading_shape, n_states, None)
            )
            role = "observation" if action_alphabet else "symbol"
            alphabet = check_names(role, symbols, arrays["emissions"].shape[-1])
            params = {"emissions": "categorical"}
        elif rates is not None:
            rate_array = check_real_array("rates", rates)
            if rate_array.ndim == len(leading_shape) + 1:
                rate_array = rate_array[..., None]
            arrays["rates"] = check_finite_array(
                "rates", rate_array, (*leading_shape, n_states, None)
            )
            params = {"emissions": "poisson"}
        else:
            arrays |= _check_gaussian_arrays(
                weights, means, covariances, (*leading_shape, n_states)
            )
            is_full = arrays["covariances"].ndim > arrays["means"].ndim
            params = {"emissions": "gaussian", "covariance": "full" if is_full else "diagonal"}
            params["n_components"] = arrays["weights"].shape[-1]
        model = cls(n_states, **params)
        with_action_axis = {
            name: array if leading_shape else array[None] for name, array in arrays.items()
        }
        model._set_arrays(alphabet, action_alphabet, {"start": start, **with_action_axis})
        return model

    @property
    def transitions_(self) -> Float64Array:
        return (
            self._hmm_parameters.transitions
            if self._has_actions
            else self._hmm_parameters.transitions[0]
        )

    @property
    def emissions_(self) -> Float64Array:
        return self._get_emission_array("emissions")

    @property
    def means_(self) -> Float64Array:
        return self._get_emission_array("means")

    @property
    def covariances_(self) -> Float64Array:
        return self._get_emission_array("covariances")

    @property
    def weights_(self) -> Float64Array:
        return self._get_emission_array("weights")

    @property
    def rates_(self) -> Float64Array:
        return self._get_emission_array("rates")

    @property
    def n_parameters_(self) -> int:
        parameters = self._hmm_parameters
        arrays = parameters.emissions.to_dict()
        distributions = [parameters.start, parameters.transitions]
        distributions += [arrays[name] for name in ("emissions", "weights") if name in arrays]
        count = int(sum(np.count_nonzero(array) - array[..., 0].size for array in distributions))
        count += sum(arrays[name].size for name in ("means", "rates") if name in arrays)
        if isinstance(parameters.emissions, Gaussian):
            count += parameters.emissions.count_covariance_parameters(self.covariance)
        return count

    def aic(self, sequences: Sequences) -> float:
        """Return Akaike's information criterion on `sequences`; lower is better."""
        return 2 * self.n_parameters_ - 2 * self.score(sequences)

    def bic(self, sequences: Sequences) -> float:
        """Return the Bayesian information criterion on `sequences`; lower is better.

        The sample size is the number of steps whose observation is not entirely missing.
        """
        batch = self._read_batch(sequences)
        if not (sample_size := batch.n_observed_steps):
            raise AutomataError("bic needs at least one observed step")
        return float(self.n_parameters_ * np.log(sample_size)) - 2 * self.score(batch)

    def _get_emission_array(self, name: str) -> Float64Array:
        arrays = self._hmm_parameters.emissions.to_dict()
        if name not in arrays:
            raise NotFittedError(f"this model has no {name}_, but {'_, '.join(arrays)}_")
        array: Float64Array = arrays[name]
        if name in ("means", "covariances") and array.shape[2] == 1:
            array = array[:, :, 0]
        return array if self._has_actions else array[0]

    def _set_arrays(self, symbols: Alphabet, actions: Alphabet, arrays: dict[str, Any]) -> None:
        start = check_distributions("start", arrays["start"], (None,))
        shape = max(1, len(actions)), len(start)
        transitions = check_distributions(
            "transitions", arrays["transitions"], (*shape, len(start))
        )
        emissions: Emissions
        if symbols:
            probabilities = check_distributions(
                "emissions", arrays["emissions"], (*shape, len(symbols))
            )
            emissions = Categorical(probabilities)
            n_values = 0
        elif "rates" in arrays:
            emissions = Poisson.from_array(arrays["rates"], shape)
            n_values = emissions.rates.shape[2]
        else:
            gaussian_arrays = arrays["weights"], arrays["means"], arrays["covariances"]
            emissions = Gaussian.from_arrays(*gaussian_arrays, shape)
            n_values = emissions.means.shape[3]
        parameters = HMMParameters(
            start, transitions, emissions, has_initial_transition=bool(actions)
        )
        self._fitted = FitResult(Signature(symbols, actions, n_values), parameters)

    def _create_training_batch(self, sequences: Sequences) -> SequenceBatch:
        check_choice("emissions", self.emissions, list(_IS_NUMERIC))
        check_choice("covariance", self.covariance, list(IS_FULL_COVARIANCE))
        is_mixture = check_int("n_components", self.n_components, 1, 10_000) > 1
        is_numeric = _IS_NUMERIC[self.emissions]
        if is_mixture or self.covariance != "diagonal":
            if self.emissions in ("categorical", "poisson"):
                raise AutomataError("covariance and n_components require Gaussian emissions")
            is_numeric = True
        if self.alphabet is not None:
            if is_numeric:
                raise AutomataError("alphabet requires categorical emissions")
            is_numeric = False
        batch = create_training_batch(sequences, self._has_actions, is_numeric, allow_missing=True)
        if is_numeric and batch.symbols:
            family = "Poisson" if self.emissions == "poisson" else "Gaussian"
            raise AutomataError(f"{family} emissions need numbers, but these steps are symbols")
        if self.emissions == "poisson":
            # Validate here, so that an error locates the step in the data and not in a subset.
            _ = batch.count_features
        if batch.lengths.max() == 1 < len(batch) and not self._has_actions:
            raise AutomataError(
                "every sequence has one step, so there are no transitions to learn; if these are "
                "the steps of one sequence, put them in one list"
            )
        return batch.declare_symbols(self.alphabet)

    @property
    def _can_segment(self) -> bool:
        return isinstance(self.topology, str) and self.topology == "full"

    def _create_topology_mask(self, n_states: int) -> Float64Array:
        if isinstance(self.topology, str):
            check_choice("topology", self.topology, ["full", "left-right"])
            return (
                np.ones((n_states, n_states))
                if self.topology == "full"
                else np.triu(np.ones((n_states, n_states)))
            )
        allowed: BoolArray = (
            check_finite_array("topology", self.topology, (n_states, n_states)) != 0
        )
        if not allowed.any(axis=1).all():
            raise AutomataError(
                f"topology allows no transition from state {allowed.any(1).argmin()}"
            )
        return allowed.astype(float)

    def _fit_sizes(
        self, optimizer: EMOptimizer, batch: SequenceBatch, sizes: list[int]
    ) -> tuple[EMRun, dict[int, float]]:
        if self.effort is None:
            return super()._fit_sizes(optimizer, batch, sizes)
        effort = check_positive("effort", self.effort)
        if not (isinstance(self.n_states, str) and self._can_segment):
            raise AutomataError("effort needs n_states='auto' and topology='full'")
        dimension = 0 if batch.values is None else batch.values.shape[1]
        values_per_state = self.n_components * dimension ** (
            1 + IS_FULL_COVARIANCE[self.covariance]
        )

        def create_parameters(
            size: int, subset: SequenceBatch, rng: np.random.Generator
        ) -> HMMParameters:
            return self._initialize_parameters(size, optimizer.options, subset, rng)

        return fit_with_effort(optimizer, batch, create_parameters, effort, values_per_state)

    def _fit_size(self, optimizer: EMOptimizer, batch: SequenceBatch, size: int) -> EMRun:
        if not self._create_topology_mask(size).all():
            # A split-merge move would renumber the states, and a segment does not begin in a start
            # state.
            optimizer = replace(optimizer, n_moves=0, can_segment=False)
        return optimizer.fit(batch, partial(self._initialize_parameters, size, optimizer.options))

    def _initialize_parameters(
        self, size: int, options: FitOptions, batch: SequenceBatch, rng: np.random.Generator
    ) -> HMMParameters:
        n_matrices = max(1, len(batch.actions))
        emissions: Emissions
        if batch.values is None:
            emissions = Categorical.create_random(batch, n_matrices, size, rng)
        elif self.emissions == "poisson":
            emissions = Poisson.create_random(batch, n_matrices, size, rng)
        else:
            shape = n_matrices, size, self.n_components
            emissions = Gaussian.create_random(
                batch, shape, IS_FULL_COVARIANCE[self.covariance], options, rng
            )
        # Some initializations favour self-transitions, and others do not.
        self_loop_weights = np.eye(size) * size * rng.choice([0, 0, 1, 4])
        weights = rng.exponential(size=(n_matrices, size, size)) + 0.1 + self_loop_weights
        transitions = normalize_rows(weights * self._create_topology_mask(size))
        parameters = HMMParameters(
            np.full(size, 1 / size), transitions, emissions, self._has_actions
        )
        if isinstance(self.topology, str) and self.topology == "left-right":
            return _initialize_left_right(parameters, batch, options, rng)
        return parameters


@pickle_as_state("stochastic.iohmm")
class IOHMM(HMM):
    """An input-output HMM, in which each step's action selects its transitions and emissions.

    It takes `HMM`'s parameters, and learns from `Traces` or from lists of (action, observation)
    steps, whose observations may be vectors. `start_` is the distribution before the first action,
    and the other arrays have a leading action axis.

    Examples
    --------
    >>> model = IOHMM(2).fit([[("push", "on"), ("wait", "on"), ("push", "off")] * 5] * 5)
    >>> round(model.predict_next([("push", "on")], actions=["wait", "push"])["off"], 2)
    1.0
    """

    representation: ClassVar[str] = "iohmm"
    _has_actions = True

    @property
    def actions_(self) -> Alphabet:
        return self.signature.actions


def _initialize_left_right(
    parameters: HMMParameters, batch: SequenceBatch, options: FitOptions, rng: np.random.Generator
) -> HMMParameters:
    """Initialize each state of a left-right HMM from one consecutive segment of every sequence."""
    n_states = parameters.size
    positions = np.arange(batch.n_steps) - batch.offsets[batch.sequence_indices]
    progress = positions / batch.lengths[batch.sequence_indices]
    initial_states = np.searchsorted(rng.dirichlet(np.full(n_states, 8.0)).cumsum()[:-1], progress)
    rows = np.arange(batch.n_steps) if batch.steps.rows is None else batch.steps.rows
    counts = np.zeros(parameters.emissions.compute_log_table(batch, options).shape)
    np.add.at(counts, (rows, initial_states), 1.0)
    emissions = parameters.emissions.reestimate(batch, counts, replace(options, smoothing=0.1))
    self_loop_weight = max(1.0, batch.n_steps / len(batch) / n_states)
    weights = (
        np.triu(np.full((n_states, n_states), 0.01))
        + np.eye(n_states, k=1)
        + self_loop_weight * np.eye(n_states)
    )
    transitions = np.tile(normalize_rows(weights), (len(parameters.transitions), 1, 1))
    return HMMParameters(
        np.eye(1, n_states)[0], transitions, emissions, parameters.has_initial_transition
    )


def _check_gaussian_arrays(
    weights: ArrayLike | None, means: Any, covariances: Any, shape: tuple[int, ...]
) -> dict[str, Float64Array]:
    """Validate the Gaussian arrays, and add any omitted component and dimension axes."""
    mixture_weights = np.ones((*shape, 1))
    if weights is not None:
        mixture_weights = check_distributions("weights", weights, (*shape, None))
    mean_array = check_real_array("means", means)
    covariance_array = check_real_array("covariances", covariances)
    is_mixture = mixture_weights.shape[-1] > 1
    leading_shape = mixture_weights.shape if is_mixture else shape
    if mean_array.ndim == len(leading_shape):
        mean_array = mean_array[..., None]
    if covariance_array.ndim == len(leading_shape):
        covariance_array = covariance_array[..., None]
    n_dimensions = check_finite_array("means", mean_array, (*leading_shape, None)).shape[-1]
    trailing_shape = (
        (n_dimensions, n_dimensions) if covariance_array.ndim > mean_array.ndim else (n_dimensions,)
    )
    return {
        "weights": mixture_weights,
        "means": mean_array.reshape(*mixture_weights.shape, n_dimensions),
        "covariances": check_finite_array(
            "covariances", covariance_array, leading_shape + trailing_shape
        ).reshape(mixture_weights.shape + trailing_shape),
    }
