"""Hidden-mode Markov decision processes (Choi, Yeung and Zhang, 2000)."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from automata.data import Alphabet, Symbol
from automata.runtime.arrays import BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, NotFittedError
from automata.runtime.pickling import pickle_as_state
from automata.runtime.validation import require_table_fits
from automata.stochastic.base import Signature
from automata.stochastic.batches import SequenceBatch, Sequences, create_training_batch
from automata.stochastic.baum_welch import EMOptimizer, EMRun
from automata.stochastic.em_estimator import EMEstimator, FitResult
from automata.stochastic.emissions import (
    Categorical,
    Emissions,
    FitOptions,
    normalize_rows,
    sample_state_paths,
)
from automata.stochastic.gaussian import Gaussian
from automata.stochastic.hmm_parameters import HMMParameters
from automata.stochastic.pomdp import POMDP
from automata.stochastic.validation import check_distributions


@dataclass(frozen=True, eq=False)
class StateRewardEmissions(Emissions):
    """Emissions of the next observed state and a Gaussian reward, independent given the mode."""

    states: Categorical
    rewards: Gaussian

    def compute_log_table(self, batch: SequenceBatch, options: FitOptions) -> Float64Array:
        table = self.states.compute_log_table(batch, options)
        if batch.values is None:
            return table
        return table.take(batch.rows, axis=0) + self.rewards.compute_log_table(batch, options)

    def reestimate(self, batch: SequenceBatch, counts: Float64Array, options: FitOptions) -> Self:
        if batch.values is None:
            return replace(self, states=self.states.reestimate(batch, counts, options))
        n_rows = len(self.states.compute_log_table(batch, options))
        by_row: Any = np.column_stack(
            [np.bincount(batch.rows, mode_counts, n_rows) for mode_counts in counts.T]
        )
        states = self.states.reestimate(batch, by_row, options)
        return type(self)(states, self.rewards.reestimate(batch, counts, options))

    def extrapolate(self, other: Self, step_size: float) -> Self:
        states = self.states.extrapolate(other.states, step_size)
        return type(self)(states, self.rewards.extrapolate(other.rewards, step_size))

    def take(self, states: Int64Array) -> Self:
        return type(self)(self.states.take(states), self.rewards.take(states))

    def perturb_states(self, states: BoolArray, rng: np.random.Generator) -> Self:
        return type(self)(
            self.states.perturb_states(states, rng), self.rewards.perturb_states(states, rng)
        )

    def to_dict(self) -> dict[str, Any]:
        return self.states.to_dict() | self.rewards.to_dict()


@pickle_as_state("stochastic.hidden_mode_mdp")
class HiddenModeMDP(EMEstimator):
    """An MDP whose dynamics and rewards switch with a hidden mode, which actions do not affect.

    It learns from `Traces` whose observation is the visible state after each action, or from lists
    of (action, state, reward) steps. The modes are what `decode` and `filter` call states. The
    parameters other than `n_modes` are `HMM`'s.

    Attributes
    ----------
    transitions_
        `[mode][next mode]`
    dynamics_
        `[mode][action][state][next state]`. The last `state` index is the unobserved initial state.
    rewards_
        `[mode][action][state]`: the mean rewards, also with the initial state last.
    """

    representation: ClassVar[str] = "hidden_mode_mdp"
    _size_parameter = "n_modes"
    _caption = "The hidden modes. A dot marks a likely start."

    def __init__(
        self,
        n_modes: int | Iterable[int] | str = "auto",
        *,
        alphabet: Iterable[Symbol] | None = None,
        n_init: int = 8,
        n_moves: int | None = None,
        max_iter: int = 500,
        tol: float = 1e-6,
        smoothing: float = 0.01,
        min_variance: float | None = None,
        seed: int = 0,
        n_jobs: int = 1,
        timeout: float | None = None,
        progress: bool | None = None,
    ) -> None:
        self.n_modes = n_modes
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

    @property
    def actions_(self) -> Alphabet:
        return self.signature.actions

    @property
    def transitions_(self) -> Float64Array:
        transitions: Float64Array = self._hmm_parameters.transitions[0]
        return transitions

    @property
    def dynamics_(self) -> Float64Array:
        return self._reshape_by_mode(self._hmm_parameters.emissions.to_dict()["emissions"])

    @property
    def rewards_(self) -> Float64Array:
        if not isinstance(emissions := self._hmm_parameters.emissions, StateRewardEmissions):
            raise NotFittedError("this model has no rewards_, because its data had no rewards")
        return self._reshape_by_mode(emissions.rewards.means[:, :, 0])[..., 0]

    def to_pomdp(self, discount: float = 0.95) -> POMDP:
        """Return the equivalent POMDP, whose states are (next mode, observed state) pairs.

        Parameters
        ----------
        discount
            The discount factor of the result, from 0 to 1.
        """
        n_modes, n_actions, n_sources, n_observed = self.dynamics_.shape
        size = n_modes * n_sources
        require_table_fits(n_actions * size, size)
        dynamics = np.pad(self.dynamics_, [(0, 0), (0, 0), (0, 0), (0, 1)])
        transitions = np.einsum("masz,mn->amsnz", dynamics, self.transitions_)
        emissions = np.vstack([np.eye(n_observed), np.full(n_observed, 1 / n_observed)])
        rewards = getattr(self, "rewards_", np.zeros((n_modes, n_actions, n_sources)))
        start_name = "start"
        while start_name in self.symbols_:
            start_name += "'"
        return POMDP(
            transitions.reshape(n_actions, size, size),
            np.tile(emissions, (n_modes, 1)),
            rewards.swapaxes(0, 1).reshape(n_actions, size),
            np.outer(self.start_, np.arange(n_sources) == n_observed).ravel(),
            discount,
            states=[
                (mode, observed_state)
                for mode in range(n_modes)
                for observed_state in (*self.symbols_, start_name)
            ],
            actions=self.actions_,
            observations=self.symbols_,
        )

    def _reshape_by_mode(self, by_context: Float64Array) -> Float64Array:
        shape = len(self.actions_), len(self.symbols_) + 1, self.size, -1
        return by_context.reshape(shape).transpose(2, 0, 1, 3)

    def _create_training_batch(self, sequences: Sequences) -> SequenceBatch:
        batch = create_training_batch(
            sequences, has_actions=True, is_numeric=False
        ).declare_symbols(self.alphabet)
        require_table_fits(_count_contexts(batch.symbols, batch.actions), len(batch.symbols))
        return batch

    def _read_batch(self, sequences: Sequences) -> SequenceBatch:
        batch = super()._read_batch(sequences)
        return batch if self.signature.n_values else replace(batch, values=None)

    def _assign_contexts(
        self, batch: SequenceBatch, initial_state: int | None = None
    ) -> SequenceBatch:
        assert batch.action_codes is not None
        n_observed = len(batch.symbols)
        previous_states = np.minimum(np.roll(batch.codes, 1), n_observed)
        previous_states[batch.first_indices] = (
            n_observed if initial_state is None else initial_state
        )
        contexts = batch.action_codes * np.int32(n_observed + 1) + previous_states
        n_contexts = _count_contexts(batch.symbols, batch.actions)
        return replace(batch, contexts=contexts, n_contexts=n_contexts)

    def _fit_size(self, optimizer: EMOptimizer, batch: SequenceBatch, size: int) -> EMRun:
        return optimizer.fit(batch, partial(self._initialize_parameters, size, optimizer.options))

    def _initialize_parameters(
        self, size: int, options: FitOptions, batch: SequenceBatch, rng: np.random.Generator
    ) -> HMMParameters:
        n_contexts = _count_contexts(batch.symbols, batch.actions)
        states = Categorical.create_random(batch, n_contexts, size, rng)
        emissions: Emissions = states
        if batch.values is not None:
            # Estimate each context's pooled mean and variance, and perturb them for each mode.
            pooled = Gaussian.create_random(
                batch, (n_contexts, 1, 1), is_full=False, options=options, rng=rng
            )
            pooled = pooled.reestimate(
                batch, np.ones((batch.n_steps, 1)), replace(options, smoothing=1)
            )
            rewards = pooled.take(np.zeros(size, int)).perturb_states(np.ones(size, bool), rng)
            emissions = StateRewardEmissions(states, rewards)
        return HMMParameters(
            np.full(size, 1 / size), normalize_rows(np.eye(size) + 0.05 / size)[None], emissions
        )

    def _set_arrays(self, symbols: Alphabet, actions: Alphabet, arrays: dict[str, Any]) -> None:
        start = check_distributions("start", arrays["start"], (None,))
        transitions = check_distributions(
            "transitions", arrays["transitions"], (1, len(start), len(start))
        )
        shape = _count_contexts(symbols, actions), len(start)
        states = Categorical(
            check_distributions("emissions", arrays["emissions"], (*shape, len(symbols)))
        )
        emissions: Emissions = states
        if has_rewards := "means" in arrays:
            rewards = Gaussian.from_arrays(
                arrays["weights"], arrays["means"], arrays["covariances"], shape
            )
            if rewards.covariances.shape[2:] != (1, 1):
                raise AutomataError("each reward must have one mean and one variance")
            emissions = StateRewardEmissions(states, rewards)
        signature = Signature(symbols, actions, int(has_rewards))
        self._fitted = FitResult(signature, HMMParameters(start, transitions, emissions))

    def _simulate_batch(
        self, offsets: Int64Array, actions: Int32Array | None, rng: np.random.Generator
    ) -> tuple[SequenceBatch, Int32Array]:
        assert actions is not None
        parameters = self._hmm_parameters
        n_observed = len(self.symbols_)
        modes = sample_state_paths(
            parameters.first_step_probabilities,
            parameters.transitions,
            np.zeros_like(actions),
            offsets,
            rng,
        )
        dynamics = self.dynamics_.reshape(-1, n_observed + 1, n_observed)
        matrix_indices = modes * np.int32(len(self.actions_)) + actions
        codes = sample_state_paths(dynamics[:, -1], dynamics[:, :-1], matrix_indices, offsets, rng)
        batch = self._assign_contexts(
            SequenceBatch(offsets, self.symbols_, codes, None, self.actions_, actions)
        )
        if isinstance(parameters.emissions, StateRewardEmissions):
            assert batch.contexts is not None
            batch = replace(
                batch, values=parameters.emissions.rewards.sample_values(batch.contexts, modes, rng)
            )
        return batch, modes

    def _advance_filter(self, filter_state: Any, batch: SequenceBatch) -> tuple[Any, Float64Array]:
        """The filter state is the pair (log belief over modes, observed state)."""
        log_belief, observed_state = filter_state or (None, None)
        log_belief, log_probabilities = super()._advance_filter(
            log_belief, self._assign_contexts(batch, observed_state)
        )
        return (log_belief, int(batch.codes[-1])), log_probabilities

    def _advance_symbol(self, filter_state: Any, action_code: int, symbol_code: int) -> None:
        # The emission context also depends on the previous observed state.
        return None

    def _export_filter_state(self, filter_state: Any) -> Any:
        return super()._export_filter_state(filter_state and filter_state[0])

    def _compute_forecast(self, filter_state: Any, actions: Int32Array) -> Any:
        dynamics = self.dynamics_
        joint = np.zeros(dynamics.shape[::2])
        joint[:, filter_state[1] if filter_state else -1] = self._export_filter_state(filter_state)
        for index, action in enumerate(actions.tolist()):
            if index or filter_state:
                joint = self.transitions_.T @ joint
            joint = np.pad(np.einsum("ms,msz->mz", joint, dynamics[:, action]), [(0, 0), (0, 1)])
        return dict(zip(self.symbols_, joint[:, :-1].sum(axis=0).tolist(), strict=True))

    def _get_node_attributes(self, state: int) -> dict[str, Any]:
        return {"label": f"mode {state}", "dynamics": self.dynamics_[state]}

    def _format_summary(self) -> str:
        return self._format_counts("mode")


def _count_contexts(symbols: Alphabet, actions: Alphabet) -> int:
    return len(actions) * (len(symbols) + 1)
