"""Sequence clustering with one hidden Markov model per cluster (Oates, Firoiu and Cohen, 1999)."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from automata.data import Alphabet, Symbol
from automata.runtime.arrays import Float64Array, Int64Array
from automata.runtime.budget import Cancelled
from automata.runtime.errors import AutomataError, format_count, wrap_field_errors
from automata.runtime.limits import MAX_HIDDEN_STATES
from automata.runtime.pickling import export_array, pickle_as_state
from automata.runtime.validation import check_int
from automata.stochastic.batches import SequenceBatch, Sequences
from automata.stochastic.baum_welch import EMOptimizer, EMRun
from automata.stochastic.em_estimator import EMEstimator, FitResult
from automata.stochastic.emissions import normalize_rows
from automata.stochastic.gaussian import run_k_means
from automata.stochastic.hmm import HMM
from automata.stochastic.hmm_parameters import HMMParameters
from automata.stochastic.padded_weights import compute_logs

_MAX_ROUNDS = 30
_MAX_FEATURE_STATES = 16


@pickle_as_state("stochastic.hmm_clusters")
class HMMClusters(EMEstimator):
    """A mixture of HMMs, in which one component generates each whole sequence.

    Training alternates between assigning each sequence to its most probable HMM and refitting the
    HMMs, until no assignment changes. As a single model it is an HMM whose state ``cluster *
    n_states + i`` is state i of that cluster. The parameters not listed are those of `HMM`.

    Parameters
    ----------
    n_clusters
        An integer; or an iterable of integers, or ``"auto"``, to select from on held-out sequences.
    n_states
        The number of states per cluster.
    init
        An initial cluster for each sequence, as from `series.dtw_matrix` and a linkage. By default,
        `n_init` runs of k-means on each sequence's transition frequencies under one shared HMM.

    Attributes
    ----------
    labels_, weights_, models_
        The cluster of each training sequence, the mixture weights, and the `HMM` of each cluster.
    """

    representation: ClassVar[str] = "hmm_clusters"
    _size_parameter = "n_clusters"
    _allows_missing = True

    def __init__(
        self,
        n_clusters: int | Iterable[int] | str = "auto",
        n_states: int = 3,
        *,
        emissions: str = "auto",
        covariance: str = "diagonal",
        n_components: int = 1,
        topology: str | ArrayLike = "full",
        alphabet: Iterable[Symbol] | None = None,
        init: ArrayLike | None = None,
        n_init: int = 4,
        n_moves: int | None = 1,
        max_iter: int = 500,
        tol: float = 1e-5,
        smoothing: float = 0.01,
        min_variance: float | None = None,
        seed: int = 0,
        n_jobs: int = 1,
        timeout: float | None = None,
        progress: bool | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_states = n_states
        self.init = init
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

    def fit(self, sequences: Sequences, y: object = None) -> Self:
        """Cluster `sequences` and fit one HMM per cluster. `y` is ignored, as in scikit-learn."""
        batch = self._fit_batch(sequences)
        self._states_per_cluster = int(self.n_states)
        self.labels_ = self.predict(batch)
        return self

    def refine(self, sequences: Sequences, *, accelerate: bool = True) -> Self:
        """Run EM on all clusters together, as `HMM.refine` does."""
        if self.covariance == "tied" and self.n_components == 1:
            raise AutomataError(
                "refine would tie the covariances of different clusters; refine models_ instead"
            )
        return super().refine(sequences, accelerate=accelerate)

    def fit_predict(self, sequences: Sequences, y: object = None) -> Int64Array:
        """Fit the model to `sequences` and return `labels_`. `y` is ignored."""
        return self.fit(sequences).labels_

    def predict(self, sequences: Sequences) -> Int64Array:
        """Return the most probable cluster of each sequence in `sequences`."""
        labels: Int64Array = self.predict_proba(sequences).argmax(axis=1)
        return labels

    def predict_proba(self, sequences: Sequences) -> Float64Array:
        """Return the posterior probabilities `[sequence][cluster]` of `sequences`."""
        batch = self._read_batch(sequences)
        log_likelihoods = np.column_stack(
            [
                parameters.compute_log_likelihoods(batch, self._fit_options)
                for parameters in self._list_components()
            ]
        )
        log_likelihoods += compute_logs(self.weights_)
        maxima = log_likelihoods.max(axis=1, keepdims=True)
        self._require_possible_sequences(batch, maxima)
        return normalize_rows(np.exp(log_likelihoods - maxima))

    @property
    def n_states_(self) -> int:
        self._get_fitted()
        return self._states_per_cluster

    @property
    def n_clusters_(self) -> int:
        return self.size // self._states_per_cluster

    @property
    def weights_(self) -> Float64Array:
        weights: Float64Array = self.start_.reshape(-1, self._states_per_cluster).sum(axis=1)
        return weights

    @property
    def models_(self) -> list[HMM]:
        models = [
            self._create_component().set_params(n_states=self._states_per_cluster)
            for _ in self.weights_
        ]
        for model, parameters in zip(models, self._list_components(), strict=True):
            model._fitted = FitResult(self.signature, parameters)
        return models

    @property
    def _can_segment(self) -> bool:
        return False

    def _get_max_size(self, batch: SequenceBatch) -> int:
        return len(batch)

    def _list_components(self) -> list[HMMParameters]:
        return list(
            map(
                self._hmm_parameters.take,
                np.arange(self.size).reshape(-1, self._states_per_cluster),
            )
        )

    def _create_component(self) -> HMM:
        params = self.get_params()
        del params["n_clusters"], params["init"]
        return HMM(**params)

    def _create_training_batch(self, sequences: Sequences) -> SequenceBatch:
        check_int("n_states", self.n_states, 1, MAX_HIDDEN_STATES)
        return self._create_component()._create_training_batch(sequences)

    def _fit_size(self, optimizer: EMOptimizer, batch: SequenceBatch, size: int) -> EMRun:
        check_int("n_clusters times n_states", size * self.n_states, 1, MAX_HIDDEN_STATES)
        initial_labels = (
            None if self.init is None else self._check_init_labels(batch, size)[batch.lengths > 0]
        )
        batch = batch.take(batch.lengths > 0)
        if len(batch) < size:
            raise AutomataError(f"{size} clusters need as many sequences, not {len(batch)}")
        runs = []
        features = (
            self._compute_features(optimizer, batch, size) if initial_labels is None else None
        )
        for _ in range(optimizer.n_init if initial_labels is None and size > 1 else 1):
            labels = (
                initial_labels
                if features is None
                else run_k_means(features, size, optimizer.rng)[1]
            )
            runs.append(self._run_hard_em(optimizer, batch, np.array(labels), size))
        return max(runs, key=lambda run: (run.is_trained, run.log_likelihood))

    def _check_init_labels(self, batch: SequenceBatch, size: int) -> Int64Array:
        distinct, labels = np.unique(np.asarray(self.init), return_inverse=True)
        if labels.shape != (len(batch),) or len(distinct) != size:
            raise AutomataError(
                "init must have one label per sequence, and n_clusters distinct labels"
            )
        return labels

    def _compute_features(
        self, optimizer: EMOptimizer, batch: SequenceBatch, size: int
    ) -> Float64Array:
        """Return a feature vector per sequence: its transition frequencies under one shared HMM."""
        n_states = min(size * self.n_states, _MAX_FEATURE_STATES)
        initialize = partial(
            self._create_component().set_params(topology="full")._initialize_parameters,
            n_states,
            optimizer.options,
        )
        parameters = (
            replace(optimizer, n_init=2, n_moves=0, max_iter=60).fit(batch, initialize).parameters
        )
        options = replace(optimizer.options, check_cancelled=None)
        log_table = parameters.emissions.compute_log_table(batch, options)
        posteriors, _ = parameters.create_trellis(options).posteriors(log_table, batch.steps)
        previous_posteriors = np.roll(posteriors, 1, axis=0)
        previous_posteriors[batch.first_indices] = 1 / n_states
        transition_counts = [
            np.add.reduceat(posteriors * source_posteriors[:, None], batch.first_indices)
            for source_posteriors in previous_posteriors.T
        ]
        features: Float64Array = np.sqrt(np.hstack(transition_counts) / batch.lengths[:, None])
        return features

    def _run_hard_em(
        self, optimizer: EMOptimizer, batch: SequenceBatch, labels: Int64Array, size: int
    ) -> EMRun:
        component = self._create_component()
        component_optimizer = replace(optimizer, n_init=min(optimizer.n_init, 3))
        _fill_empty_clusters(labels, size, optimizer.rng.random(len(batch)))
        component_runs = [
            component._fit_size(component_optimizer, batch.take(labels == cluster), self.n_states)
            for cluster in range(size)
        ]
        components = [component_run.parameters for component_run in component_runs]
        is_trained = all(component_run.is_trained for component_run in component_runs)
        run = EMRun(_combine_components(components, labels), is_trained=is_trained)
        with suppress(Cancelled):
            while run.n_iter < _MAX_ROUNDS and not run.converged:
                optimizer.budget.check_cancelled()
                log_likelihoods = np.column_stack(
                    [
                        parameters.compute_log_likelihoods(batch, optimizer.options)
                        for parameters in components
                    ]
                )
                log_likelihoods += np.log(np.bincount(labels) / len(labels))
                run.parameters = _combine_components(components, labels)
                new_labels = log_likelihoods.argmax(axis=1)
                run.history.append(float(np.logaddexp.reduce(log_likelihoods, axis=1).sum()))
                was_empty = _fill_empty_clusters(
                    new_labels, size, log_likelihoods.max(axis=1) / batch.lengths
                )
                run.n_iter += 1
                run.converged = bool((new_labels == labels).all())
                for cluster in np.union1d(
                    new_labels[new_labels != labels], labels[new_labels != labels]
                ).tolist():
                    cluster_batch = batch.take(new_labels == cluster)
                    if was_empty[cluster]:
                        components[cluster] = component._fit_size(
                            component_optimizer, cluster_batch, self.n_states
                        ).parameters
                    else:
                        components[cluster] = optimizer.run_em(
                            EMRun(components[cluster]), cluster_batch, 30
                        ).parameters
                labels = new_labels
        return run

    def _set_arrays(self, symbols: Alphabet, actions: Alphabet, arrays: dict[str, Any]) -> None:
        combined = HMM()
        combined._set_arrays(symbols, actions, arrays)
        self._fitted = combined._fitted

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "n_states": self._states_per_cluster,
            "labels": export_array(self.labels_),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        model = super().from_dict(fields)
        with wrap_field_errors():
            model._states_per_cluster = check_int("n_states", fields["n_states"], 1)
            model.labels_ = np.array(fields["labels"], np.int64)
        clusters = np.arange(model.size) // model._states_per_cluster
        if (
            model.size % model._states_per_cluster
            or model._hmm_parameters.transitions[:, clusters != clusters[:, None]].any()
        ):
            raise AutomataError(
                f"the states do not form disconnected clusters of "
                f"n_states={model._states_per_cluster}"
            )
        return model

    def _get_node_attributes(self, state: int) -> dict[str, Any]:
        cluster, cluster_state = divmod(state, self._states_per_cluster)
        return super()._get_node_attributes(state) | {
            "cluster": cluster,
            "label": f"cluster {cluster}: {cluster_state}",
        }

    def _format_summary(self) -> str:
        return f"{format_count(self.n_clusters_, 'cluster')}, {super()._format_summary()}"


def _fill_empty_clusters(labels: Int64Array, size: int, scores: Float64Array) -> list[bool]:
    """Move the lowest-scoring sequence of a cluster with several into each empty cluster.

    Modify `labels` in place, and return for each cluster whether it was empty.
    """
    was_empty = np.bincount(labels, minlength=size) == 0
    for cluster in np.flatnonzero(was_empty):
        is_movable = np.bincount(labels)[labels] > 1
        labels[np.flatnonzero(is_movable)[scores[is_movable].argmin()]] = cluster
    return list(was_empty)


def _combine_components(components: list[HMMParameters], labels: Int64Array) -> HMMParameters:
    """Return the mixture of `components` as one HMM with a block-diagonal transition matrix."""
    weights = np.bincount(labels) / len(labels)
    n_states = components[0].size
    transitions = np.zeros((1, n_states * len(components), n_states * len(components)))
    for cluster, parameters in enumerate(components):
        transitions[
            :,
            cluster * n_states : (cluster + 1) * n_states,
            cluster * n_states : (cluster + 1) * n_states,
        ] = parameters.transitions
    start = np.concatenate(
        [weight * component.start for weight, component in zip(weights, components, strict=True)]
    )
    arrays = zip(
        *(parameters.emissions.to_dict().values() for parameters in components), strict=True
    )
    emission_type: Any = type(components[0].emissions)
    return HMMParameters(
        start,
        transitions,
        emission_type(*(np.concatenate(component_arrays, axis=1) for component_arrays in arrays)),
    )
