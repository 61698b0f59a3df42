"""Inference that is shared by all models with hidden states."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from automata._core.stochastic.belief_filter import advance_belief
from automata.data import Symbol
from automata.draw.subgraph import Graph
from automata.runtime.arrays import Float64Array, Int32Array, Int64Array
from automata.runtime.validation import check_random_state
from automata.stochastic import networkx_export
from automata.stochastic.base import SequenceModel, require_known_symbols, require_possible_steps
from automata.stochastic.batches import SequenceBatch, Sequences
from automata.stochastic.emissions import (
    Categorical,
    FitOptions,
    sample_categorical,
    sample_state_paths,
)
from automata.stochastic.gaussian import Gaussian
from automata.stochastic.hmm_parameters import HMMParameters
from automata.stochastic.padded_weights import compute_logs
from automata.stochastic.poisson import Poisson
from automata.stochastic.trellis import Trellis
from automata.stochastic.validation import find_minimum

_DEFAULT_OPTIONS = FitOptions()


class LatentStateModel(SequenceModel):
    """A model with hidden states, which are numbered from 0.

    The methods that infer states raise an `AutomataError` that names the step if a sequence has an
    unknown symbol or probability 0.
    """

    _caption = "A state shows what it emits. A dot marks a likely start."

    @property
    @abstractmethod
    def _hmm_parameters(self) -> HMMParameters: ...

    @property
    def size(self) -> int:
        return self._hmm_parameters.size

    def decode(self, sequence: Iterable[Any]) -> Int32Array:
        """Return the most probable state path (the Viterbi path) of `sequence`."""
        return self.decode_all([sequence])[0]

    def decode_all(self, sequences: Sequences) -> list[Int32Array]:
        """Return the most probable state path of each sequence in `sequences`."""
        batch = self._read_batch(sequences)
        return batch.split(self._find_best_paths(batch, 1)[0][0])

    def predict(self, sequences: Sequences) -> Any:
        """Return ``decode_all(sequences)``; this is scikit-learn's name for it."""
        return self.decode_all(sequences)

    def n_best(self, sequence: Iterable[Any], n: int) -> list[tuple[Int32Array, float]]:
        """Find the most probable state paths of one sequence.

        Parameters
        ----------
        sequence
            The steps to decode.
        n
            The maximum number of paths.

        Returns
        -------
        paths
            (path, joint log probability of path and sequence) pairs, most probable first.
        """
        paths, scores = self._find_best_paths(self._read_batch([sequence]), n)
        ranked = zip(paths, scores[0].tolist(), strict=True)
        return [(path, score) for path, score in ranked if score > -np.inf]

    def posteriors(self, sequence: Iterable[Any]) -> Float64Array:
        """Return the state probabilities `[step][state]`, given all of `sequence`."""
        batch = self._read_batch([sequence])
        marginals, totals = self._get_trellis().posteriors(
            self._compute_log_table(batch), batch.steps
        )
        self._require_possible_sequences(batch, totals)
        return marginals

    def filter(self, sequence: Iterable[Any]) -> Float64Array:
        """Return the beliefs `[step][state]`, each given `sequence` up to that step."""
        batch = self._read_batch([sequence])
        beliefs, log_probabilities = self._get_trellis().filter(
            self._compute_log_table(batch), batch.steps
        )
        self._require_possible_sequences(batch, log_probabilities)
        return beliefs

    def sample_paths(self, sequence: Iterable[Any], n: int = 1, *, seed: int = 0) -> Int32Array:
        """Sample state paths from the posterior.

        Parameters
        ----------
        sequence
            The steps to condition on.
        n
            The number of paths.
        seed
            The random seed.

        Returns
        -------
        paths
            `[sample][step]`.
        """
        batch = self._read_batch([sequence])
        self._require_possible_sequences(batch, self._score_batch(batch))
        return self._get_trellis().sample(
            self._compute_log_table(batch), batch.steps, n, check_random_state(seed)
        )

    def simulate(
        self, episodes: int = 100, length: int = 20, *, seed: int = 0
    ) -> tuple[Any, Int32Array]:
        """Sample `episodes` sequences of `length` steps, with their hidden states.

        Returns
        -------
        sequences
            As from `sample` with the same `seed`.
        states
            `[sequence][step]`.
        """
        batch, states = self._simulate_batch(*self._prepare_sampling(episodes, length, seed))
        return batch.to_data(), states.reshape(episodes, length)

    @property
    def _fit_options(self) -> FitOptions:
        n_jobs = getattr(self, "n_jobs", 1)
        return _DEFAULT_OPTIONS if n_jobs == 1 else FitOptions(n_jobs=n_jobs)

    def _get_trellis(self) -> Trellis:
        # The trellis is cached, because padding its weights costs more than scoring a short
        # sequence.
        parameters = self._hmm_parameters
        options = self._fit_options
        cached: tuple[HMMParameters, FitOptions, Trellis] | None = vars(self).get("_trellis_cache")
        if cached is not None:
            cached_parameters, cached_options, trellis = cached
            if cached_parameters is parameters and cached_options == options:
                return trellis
        trellis = parameters.create_trellis(options)
        self._trellis_cache = parameters, options, trellis
        return trellis

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_trellis_cache"}

    def _compute_log_table(self, batch: SequenceBatch) -> Float64Array:
        return self._hmm_parameters.emissions.compute_log_table(batch, self._fit_options)

    def _read_batch(self, sequences: Sequences) -> SequenceBatch:
        return self._assign_contexts(super()._read_batch(sequences))

    def _assign_contexts(self, batch: SequenceBatch) -> SequenceBatch:
        """Return `batch` with the transition matrix and the emission context of each step set."""
        if batch.action_codes is None:
            return batch
        values = None if batch.symbols else batch.values
        matrix_indices = batch.action_codes
        n_contexts = len(batch.actions)
        return replace(
            batch,
            values=values,
            matrix_indices=matrix_indices,
            contexts=matrix_indices,
            n_contexts=n_contexts,
        )

    def _find_best_paths(self, batch: SequenceBatch, n: int) -> tuple[Int32Array, Float64Array]:
        # Repeated symbols make exact ties, which are broken as hmmlearn breaks them.
        paths, scores = self._get_trellis().n_best(
            self._compute_log_table(batch), batch.steps, n, last_wins=True
        )
        self._require_possible_sequences(batch, scores[:, 0])
        return paths, scores

    def _require_possible_sequences(
        self, batch: SequenceBatch, log_probabilities: Float64Array
    ) -> None:
        require_known_symbols(batch)
        if find_minimum(log_probabilities) == -np.inf:
            require_possible_steps(batch, self._score_batch_steps(batch)[0])

    def _score_batch(self, batch: SequenceBatch) -> Float64Array:
        totals = self._get_trellis().log_totals(self._compute_log_table(batch), batch.steps)
        if batch.unknown:
            totals[batch.sequence_indices[batch.is_unknown]] = -np.inf
        return totals

    def _score_batch_steps(self, batch: SequenceBatch) -> tuple[Float64Array, None]:
        log_probabilities = self._get_trellis().filter(self._compute_log_table(batch), batch.steps)[
            1
        ]
        if batch.unknown:
            log_probabilities[batch.is_unknown] = -np.inf
        return log_probabilities, None

    def _generate_batch(
        self, offsets: Int64Array, actions: Int32Array | None, rng: np.random.Generator
    ) -> SequenceBatch:
        return self._simulate_batch(offsets, actions, rng)[0]

    def _simulate_batch(
        self, offsets: Int64Array, actions: Int32Array | None, rng: np.random.Generator
    ) -> tuple[SequenceBatch, Int32Array]:
        parameters = self._hmm_parameters
        symbols, model_actions, _ = self.signature
        matrix_indices = np.zeros(offsets[-1], np.int32) if actions is None else actions
        states = sample_state_paths(
            parameters.first_step_probabilities,
            parameters.transitions,
            matrix_indices,
            offsets,
            rng,
        )
        batch = SequenceBatch(offsets, symbols, actions=model_actions, action_codes=actions)
        if isinstance(parameters.emissions, Gaussian | Poisson):
            return replace(
                batch, values=parameters.emissions.sample_values(matrix_indices, states, rng)
            ), states
        assert isinstance(parameters.emissions, Categorical)
        codes = sample_categorical(
            parameters.emissions.probabilities, (matrix_indices, states), rng
        )
        return replace(batch, codes=codes), states

    def _advance_filter(self, filter_state: Any, batch: SequenceBatch) -> tuple[Any, Float64Array]:
        """The filter state is the log belief, so that no state is lost to underflow."""
        table = self._compute_log_table(batch)
        rows = batch.rows if batch.values is None else range(batch.n_steps)
        log_probabilities = np.full(batch.n_steps, -np.inf)
        if filter_state is None and batch.n_steps > 1:
            beliefs, step_scores = self._get_trellis().filter(table, batch.steps)
            if beliefs[-1].min() > 0 or step_scores[-1] == -np.inf:
                return compute_logs(beliefs[-1]), step_scores
        for step in range(batch.n_steps):
            matrix = 0 if batch.matrix_indices is None else batch.matrix_indices[step]
            log_belief, log_probabilities[step] = self._advance_belief(
                filter_state, matrix, table[rows[step]]
            )
            if log_probabilities[step] == -np.inf:
                break
            filter_state = log_belief
        return filter_state, log_probabilities

    def _advance_symbol(
        self, filter_state: Any, action_code: int, symbol_code: int
    ) -> tuple[Any, float] | None:
        emissions = self._hmm_parameters.emissions
        if type(emissions) is not Categorical:
            return None
        row = action_code * emissions.probabilities.shape[2] + symbol_code
        return self._advance_belief(filter_state, action_code, emissions._log_table[row])

    def _advance_belief(
        self, log_belief: Float64Array | None, matrix_index: int, log_emissions: Float64Array
    ) -> tuple[Float64Array, float]:
        parameters = self._hmm_parameters
        if log_belief is None:
            # The first step is a transition from a single virtual state.
            log_belief = np.zeros(1)
            transitions = parameters.first_step_probabilities[matrix_index, None]
        else:
            transitions = parameters.transitions[matrix_index]
        return advance_belief(log_belief, np.ascontiguousarray(transitions), log_emissions)

    def _export_filter_state(self, filter_state: Any) -> Any:
        return self._hmm_parameters.start if filter_state is None else np.exp(filter_state)

    def _compute_forecast(self, filter_state: Any, actions: Int32Array) -> Any:
        parameters = self._hmm_parameters
        belief = self._export_filter_state(filter_state)
        first_transition = (
            1 if filter_state is None and not parameters.has_initial_transition else 0
        )
        for matrix in actions[first_transition:].tolist():
            belief = belief @ parameters.transitions[matrix]
        if isinstance(parameters.emissions, Gaussian | Poisson):
            return parameters.emissions.compute_forecast(actions[-1], belief)
        assert isinstance(parameters.emissions, Categorical)
        probabilities = belief @ parameters.emissions.probabilities[actions[-1]]
        return dict(zip(self.signature.symbols, probabilities.tolist(), strict=True))

    def _get_state_names(self) -> Sequence[Symbol]:
        return range(self.size)

    def _get_node_attributes(self, state: int) -> dict[str, Any]:
        emissions = self._hmm_parameters.emissions
        symbols, actions, _ = self.signature
        if isinstance(emissions, Categorical):
            texts = [
                networkx_export.format_top_symbols(symbols, row)
                for row in emissions.probabilities[:, state]
            ]
        else:
            assert isinstance(emissions, Gaussian | Poisson)
            belief = np.eye(1, self.size, state)[0]
            moments = (
                emissions.compute_forecast(context, belief)
                for context in range(max(1, len(actions)))
            )
            texts = [
                ", ".join(
                    map("{:.3g} ± {:.2g}".format, mean, np.sqrt(covariance.diagonal()), strict=True)
                )
                for mean, covariance in moments
            ]
        arrays = {name: array[:, state] for name, array in emissions.to_dict().items()}
        if not actions:
            arrays = {name: array[0] for name, array in arrays.items()}
        return arrays | {"details": networkx_export.group_by_action(actions, texts)}

    def _build_graph(self, min_probability: float) -> Graph:
        parameters = self._hmm_parameters
        graph = networkx_export.create_graph(self.representation, self._caption, min_probability)
        nodes = [self._get_node_attributes(state) for state in range(self.size)]
        actions = self.signature.actions if parameters.has_initial_transition else ()
        networkx_export.add_hidden_states(
            graph,
            self._get_state_names(),
            nodes,
            parameters.start,
            parameters.transitions,
            actions,
            min_probability,
        )
        return graph
