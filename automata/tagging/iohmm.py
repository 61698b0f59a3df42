"""Input-output HMM taggers: forward (Bengio and Frasconi, 1995) and bidirectional (Baldi et al.).

The bidirectional model adds a chain that reads the input from its end::

    P(f[t] | f[t - 1], input[t]) * P(b[t - 1] | b[t], input[t]) * P(label[t] | f[t], b[t], input)

Both chains take a step on ``input[t]`` between t - 1 and t, so the pairs (f, b) form one linear
chain, on which forward-backward is exact. The first f leaves state 0, and the last b is state 0.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from automata._core.tagging.linear_float64 import add_gradient, apply_softmax
from automata.data import Symbol
from automata.runtime.arrays import BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.limits import MAX_LABELS
from automata.runtime.pickling import pickle_as_state
from automata.runtime.validation import check_int, require_table_fits
from automata.stochastic import Steps, Trellis
from automata.stochastic.padded_weights import compute_logs
from automata.tagging.corpus import Corpus
from automata.tagging.feature_matrix import FIXED_FEATURE_NAMES, FeatureMatrix, Float32Array
from automata.tagging.lattice import Lattice
from automata.tagging.linear_chain import LinearChainTagger, TransitionFeatures
from automata.tagging.optimizers import (
    Batch,
    FrozenWeights,
    Objective,
    Optimizer,
    WeightTable,
    allocate_weights,
)
from automata.tagging.templates import check_strings, infer_column_type

# The trellis has the square of this many states, and a transition matrix for each distinct token.
_MAX_BIDIRECTIONAL_STATES = 12
_MAX_RESTART_TOKENS = 50_000
_MAX_LBFGS_TOKENS, _MAX_LBFGS_WEIGHTS = 20_000, 50_000
_SELF_LOOP_WEIGHT = 4.0
# A rarer feature gets a smaller initial weight, which training would otherwise not remove.
_MIN_SELECTOR_FREQUENCY = 0.05


class _Distributions(NamedTuple):
    """The probabilities of a batch. With two chains, a state is the pair ``f * n_states + b``."""

    #: [token][state][label]
    outputs: Float64Array
    #: [matrix][chain][from][to]
    chains: Float64Array

    def compute_trellis_weights(self) -> tuple[Float64Array, Float64Array, Float64Array]:
        """Return the start, transition and end weights of the states."""
        n_matrices, n_chains, n_states, _ = self.chains.shape
        forward = self.chains[:, 0]
        if n_chains == 1:
            return forward[:, 0], forward, np.ones(n_states)
        require_table_fits(n_matrices, n_states**4)
        transitions = np.einsum("mfg,mcb->mfbgc", forward, self.chains[:, 1], order="C")
        return (
            np.repeat(forward[:, 0], n_states, axis=1),
            transitions.reshape(n_matrices, n_states**2, -1),
            np.tile(np.eye(1, n_states)[0], n_states),
        )

    def count_chain_transitions(self, start: Float64Array, counts: Float64Array) -> Float64Array:
        """Convert the expected counts of the trellis weights to the shape of `chains`."""
        n_matrices, n_chains, n_states, _ = self.chains.shape
        if n_chains == 1:
            counts = counts[:, None]
        else:
            pairs = counts.reshape(n_matrices, *[n_states] * 4)
            counts = np.stack([np.einsum("mfbgc->mfg", pairs), np.einsum("mfbgc->mcb", pairs)], 1)
        counts[:, 0, 0] += start.reshape(n_matrices, n_states, -1).sum(axis=2)
        return counts


@pickle_as_state("tagging.iohmm")
@dataclass(eq=False, repr=False, kw_only=True)
class IOHMM(LinearChainTagger):
    """A tagger with input-driven hidden states, which carry information beyond the window.

    It learns P(state | previous state, input) and P(label | state, input) by maximizing the
    likelihood of the labels. Both depend on the state through the `transitions` features, by
    default the current token. ``loss="sequence"`` decodes the most probable joint path of states
    and labels.

    Parameters
    ----------
    n_states
        The number of hidden states. Each sentence starts with a transition from state 0.
    n_init
        The number of random initializations; the one with the lowest loss is used. The default is 5
        where ``algorithm="auto"`` selects L-BFGS or a bidirectional model has at most 50,000
        tokens, and otherwise 1.
    bidirectional
        Whether a second chain of `n_states` states reads the input from its end, so that a label
        can also depend on input far after it. ``algorithm="auto"`` is then also L-BFGS for up to
        20,000 tokens and 50,000 weights.
    """

    representation: ClassVar[str] = "iohmm_tagger"

    n_states: int = 4
    n_init: int | None = None
    bidirectional: bool = False

    def _get_state_count(self) -> int:
        """Return the total state count of the chains, each of which has its own weight rows."""
        if self.bidirectional not in (False, True):
            raise AutomataError(
                f"bidirectional must be True or False, not {truncate_repr(self.bidirectional)}"
            )
        max_states = _MAX_BIDIRECTIONAL_STATES if self.bidirectional else MAX_LABELS
        return check_int("n_states", self.n_states, 1, max_states) * (1 + bool(self.bidirectional))

    def _get_pair_count(self) -> int:
        return self.n_states**2 if self.bidirectional else 0

    def _create_pair_matrix(self) -> FeatureMatrix:
        """Return a feature for each pair of states; they have the last rows of the weights."""
        n_rows = self._get_weight_shape()[0]
        return FeatureMatrix.from_indices(
            np.arange(n_rows - self._get_pair_count(), n_rows)[:, None]
        )

    def _has_label_paths(self) -> bool:
        return False

    def _get_weight_shape(self) -> tuple[int, int]:
        # The columns are labels, then next states.
        n_rows = super()._get_weight_shape()[0] + self._get_pair_count()
        return n_rows, len(self.labels_) + self.n_states

    def _count_entries_per_token(self) -> int:
        pair_count = self._get_pair_count()
        return self._get_weight_shape()[1] * (pair_count or self.n_states) + pair_count**2 // 4

    def _get_transition_templates(self, corpus: Corpus) -> list[str] | None:
        if self.transitions is not None:
            return super()._get_transition_templates(corpus)
        if corpus.token_format == "dict":
            return None if self.features is None else check_strings("features", self.features)
        suffixes = {"words": ".lower", "numbers": ".number"}
        names = enumerate(self._get_column_names(corpus))
        return [
            f"{name}[0]{suffixes.get(infer_column_type(corpus, index), '')}"
            for index, name in names
        ]

    def _optimize_weights(
        self,
        matrix: FeatureMatrix,
        edge_matrix: FeatureMatrix | None,
        codes: Int32Array,
        offsets: Int64Array,
        optimizer: Optimizer,
    ) -> None:
        n_rows, n_columns = self._get_weight_shape()
        base_index = len(self.features_)
        n_features = (n_rows - base_index - self._get_pair_count()) // self._get_state_count()
        # Noise breaks the symmetry between states. It is scaled by frequency, because training
        # would not remove it from a rare feature.
        frequency_scale = (
            np.ones(1, np.float32)
            if edge_matrix is None
            else edge_matrix.compute_frequency_scale(n_features)
        )
        scales = 2 * np.repeat(frequency_scale, self._get_state_count())[:, None]
        objective = self._create_objective(matrix, edge_matrix, codes, offsets)
        is_small = len(codes) <= _MAX_LBFGS_TOKENS and n_rows * n_columns <= _MAX_LBFGS_WEIGHTS
        if self.bidirectional and is_small and optimizer.algorithm == "auto":
            # AdaGrad more often ends in a local optimum that ignores distant input.
            optimizer.algorithm = "lbfgs"
        has_few_tokens = self.bidirectional and len(codes) <= _MAX_RESTART_TOKENS
        default_n_init = 5 if objective.is_small or has_few_tokens else 1
        n_init = (
            default_n_init if self.n_init is None else check_int("n_init", self.n_init, min_value=1)
        )
        best_loss = np.inf
        losses = optimizer.losses
        for start_index in range(n_init):
            objective = objective._replace(weights=allocate_weights(n_rows, n_columns))
            noise = optimizer.rng.standard_normal((len(scales), n_columns), np.float32)
            objective.weights[base_index:][: len(scales), :n_columns] = scales * noise
            if self.bidirectional:
                self._initialize_memory(
                    objective.weights, frequency_scale, start_index, optimizer.rng
                )
            optimizer.losses = []
            weights = optimizer.minimize(objective)
            loss = (
                objective.compute_total_loss(FrozenWeights(weights, n_columns))
                if n_init > 1
                else 0.0
            )
            if loss < best_loss:
                best_loss = loss
                losses = optimizer.losses
                self.weights_ = weights
            if optimizer.timed_out:
                break
        optimizer.losses = losses

    def _initialize_memory(
        self,
        weights: Float32Array,
        frequency_scale: Float32Array,
        start_index: int,
        rng: np.random.Generator,
    ) -> None:
        """Make both chains keep their state, unless a feature selects another.

        Random transitions forget within a few steps, so distant input would have no gradient.
        """
        n_states, n_labels, pair_count = self.n_states, len(self.labels_), self._get_pair_count()
        weights[-pair_count:, :n_labels] = rng.normal(size=(pair_count, n_labels))
        # A view [feature][chain][from][column]; feature 0 is the bias.
        by_feature = weights[len(self.features_) : -pair_count].reshape(
            len(frequency_scale), 2, n_states, -1
        )
        by_feature *= 0.1
        transitions = by_feature[..., n_labels : n_labels + n_states]
        transitions[0] += _SELF_LOOP_WEIGHT * np.eye(n_states)
        scale = frequency_scale[len(FIXED_FEATURE_NAMES) :]
        targets = 0.75 * rng.normal(size=(len(scale), 2, n_states))
        if start_index % 2 and n_states > 1:
            # Every feature of a minority of the tokens selects a state, and never the initial one.
            states = 1 + rng.permutation(len(scale)) % (n_states - 1)
            targets = 2 * np.eye(n_states)[states, None] * (scale**2 < 0.5)[:, None, None]
        strengths = _SELF_LOOP_WEIGHT * np.minimum(1, scale / _MIN_SELECTOR_FREQUENCY**0.5)
        transitions[len(FIXED_FEATURE_NAMES) :] += (strengths[:, None, None] * targets)[:, :, None]

    def _compute_distributions(
        self,
        table: WeightTable,
        matrix: FeatureMatrix,
        rows: Int64Array,
        edge_features: TransitionFeatures,
    ) -> _Distributions:
        n_labels = len(self.labels_)
        transition_scores = self._compute_transition_scores(table, edge_features)
        state_scores = transition_scores[:, :, :n_labels]
        if self.bidirectional:
            pair_matrix = self._create_pair_matrix()
            forward_scores, backward_scores = np.split(state_scores, 2, axis=1)
            state_scores = (forward_scores[:, :, None] + backward_scores[:, None]).reshape(
                len(state_scores), -1, n_labels
            ) + table.compute_scores(pair_matrix, pair_matrix.rows)[:, :n_labels]
        require_table_fits(len(rows), state_scores[0].size)
        if edge_features.token_indices is not None:
            state_scores = state_scores[edge_features.token_indices]
        outputs = np.ascontiguousarray(
            table.compute_scores(matrix, rows)[:, None, :n_labels] + state_scores
        )
        transitions = transition_scores[:, :, n_labels:].copy()
        apply_softmax(outputs.reshape(-1, n_labels))
        apply_softmax(transitions.reshape(-1, self.n_states))
        return _Distributions(
            outputs, transitions.reshape(len(transitions), -1, self.n_states, self.n_states)
        )

    def _create_objective(
        self,
        matrix: FeatureMatrix,
        edge_matrix: FeatureMatrix | None,
        codes: Int32Array,
        offsets: Int64Array,
    ) -> Objective:
        n_states = self.n_states
        n_labels = len(self.labels_)

        def compute_loss(table: WeightTable, batch: Batch) -> float:
            edge_features = self._factorize_transitions(edge_matrix, batch.rows)
            tokens = np.arange(len(batch.rows))
            distributions = self._compute_distributions(table, matrix, batch.rows, edge_features)
            outputs, transitions = distributions
            true_indices = tokens, slice(None), codes[batch.rows]
            steps = Steps(batch.offsets, moves=edge_features.token_indices)
            trellis = Trellis(*distributions.compute_trellis_weights())
            expected = trellis.expect(outputs[true_indices], steps)
            outputs[true_indices] -= 1
            outputs *= expected.emissions[:, :, None]
            counts = distributions.count_chain_transitions(expected.start, expected.transitions)
            output_residuals = np.zeros((len(counts), outputs[0].size))
            assignment = FeatureMatrix.from_indices(
                (0 * tokens if steps.moves is None else steps.moves)[:, None]
            )
            add_gradient(assignment, tokens, outputs.reshape(len(tokens), -1), output_residuals)
            if self.bidirectional:
                by_pair = output_residuals.reshape(-1, n_states, n_states, n_labels)
                pair_matrix = self._create_pair_matrix()
                pair_residuals = by_pair.sum(axis=0).reshape(-1, n_labels)
                table.backpropagate(
                    pair_matrix, pair_matrix.rows, np.pad(pair_residuals, ((0, 0), (0, n_states)))
                )
                output_residuals = np.hstack([by_pair.sum(axis=2), by_pair.sum(axis=1)])
            transition_residuals = transitions * counts.sum(axis=3, keepdims=True) - counts
            residuals = np.hstack(
                [output_residuals.reshape(-1, n_labels), transition_residuals.reshape(-1, n_states)]
            )
            table.backpropagate(edge_features.matrix, edge_features.matrix.rows, residuals)
            table.backpropagate(
                matrix, batch.rows, np.pad(outputs.sum(axis=1), ((0, 0), (0, n_states)))
            )
            return -float(expected.log_totals.sum())

        return Objective(
            compute_loss,
            offsets,
            allocate_weights(*self._get_weight_shape()),
            self._get_weight_shape()[1],
            is_divisible=False,
        )

    def _build_lattice(self, corpus: Corpus, allowed_labels: BoolArray | None) -> Lattice:
        matrix = self.features_.transform_corpus(corpus)
        edge_features = self._factorize_transitions(self._build_edge_matrix(corpus), matrix.rows)
        distributions = self._compute_distributions(
            self._weight_table, matrix, matrix.rows, edge_features
        )
        steps = Steps(corpus.offsets, moves=edge_features.token_indices)
        outputs = distributions.outputs
        trellis = Trellis(*map(compute_logs, distributions.compute_trellis_weights()), log=True)
        lattice = Lattice(np.zeros(outputs.shape[:2]), steps, trellis, outputs)
        return lattice if allowed_labels is None else lattice.restrict_labels(allowed_labels)

    def _compute_transition_table(self) -> tuple[list[Symbol], Float64Array, str]:
        table = self._compute_base_scores()[:, len(self.labels_) :].copy()
        apply_softmax(table)
        caption = "The probability of the next hidden state, from the input-independent weights."
        if self.bidirectional:
            # The two chains are the diagonal blocks.
            table = np.tile(table, 2) * np.kron(np.eye(2), np.ones((self.n_states, self.n_states)))
            caption += " The f states read forward, and the b states backward."
        prefixes = "fb" if self.bidirectional else "s"
        names: list[Symbol] = [
            f"{prefix}{state}" for prefix in prefixes for state in range(self.n_states)
        ]
        return names, table, caption
