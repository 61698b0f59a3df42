"""Maximum-entropy Markov model (McCallum, Freitag and Pereira, 2000)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from automata._core.tagging.linear_float64 import apply_softmax
from automata.runtime.arrays import NONE, BoolArray, Int32Array, Int64Array
from automata.runtime.pickling import pickle_as_state
from automata.stochastic import Steps, Trellis
from automata.tagging.base import shift_labels
from automata.tagging.corpus import Corpus
from automata.tagging.feature_matrix import FeatureMatrix
from automata.tagging.lattice import Lattice
from automata.tagging.linear import compute_cross_entropy
from automata.tagging.linear_chain import LabelChainTagger
from automata.tagging.optimizers import Batch, Objective, WeightTable, allocate_weights


@pickle_as_state("tagging.memm")
@dataclass(eq=False, repr=False, kw_only=True)
class MEMM(LabelChainTagger):
    """A maximum-entropy Markov model: P(label | previous label, input), normalized at each token.

    The options are those of `CRF`.
    """

    representation: ClassVar[str] = "memm"

    def _create_objective(
        self,
        matrix: FeatureMatrix,
        edge_matrix: FeatureMatrix | None,
        codes: Int32Array,
        offsets: Int64Array,
    ) -> Objective:
        n_labels = len(self.labels_)
        previous = shift_labels(codes, offsets)

        def compute_loss(table: WeightTable, batch: Batch) -> float:
            scores = table.compute_scores(matrix, batch.rows)
            edge_features = self._factorize_transitions(edge_matrix, batch.rows)
            noninitial_rows = np.flatnonzero(previous[batch.rows] != NONE)
            sources = previous[batch.rows[noninitial_rows]].astype(np.int64)
            if edge_features.token_indices is not None:
                sources += edge_features.token_indices[noninitial_rows].astype(np.int64) * n_labels
            scores[noninitial_rows] += table.compute_scores(edge_features.matrix, sources)
            total = compute_cross_entropy(scores, codes[batch.rows])
            table.backpropagate(matrix, batch.rows, scores)
            table.backpropagate(edge_features.matrix, sources, scores[noninitial_rows])
            return total

        return Objective(
            compute_loss, offsets, allocate_weights(*self._get_weight_shape()), n_labels
        )

    def _build_lattice(self, corpus: Corpus, allowed_labels: BoolArray | None) -> Lattice:
        matrix = self.features_.transform_corpus(corpus)
        scores = self._compute_scores(matrix)
        edge_features = self._factorize_transitions(self._build_edge_matrix(corpus), matrix.rows)
        transition_scores = self._compute_transition_scores(self._weight_table, edge_features)
        probabilities = scores.copy()
        transition_probabilities = transition_scores.copy()
        apply_softmax(probabilities)
        log_row_sums = apply_softmax(transition_probabilities.reshape(-1, scores.shape[1])).reshape(
            transition_scores.shape[:2]
        )
        if edge_features.token_indices is None:
            log_normalizers = (
                np.log((probabilities @ transition_probabilities[0].T).clip(1e-300)) + log_row_sums
            )
        else:
            sums = np.einsum(
                "tj,tij->ti", probabilities, transition_probabilities[edge_features.token_indices]
            )
            log_normalizers = np.log(sums.clip(1e-300)) + log_row_sums[edge_features.token_indices]
        # The normalizer of a step depends on the previous label, so it is folded into that label's
        # emission score.
        log_normalizers[corpus.offsets[corpus.offsets < len(scores)]] = 0
        scores[:-1] -= log_normalizers[1:]
        trellis = Trellis(np.zeros(len(self.labels_)), transition_scores, log=True)
        lattice = Lattice(scores, Steps(corpus.offsets, moves=edge_features.token_indices), trellis)
        return lattice if allowed_labels is None else lattice.restrict_labels(allowed_labels)
