"""Linear-chain conditional random field (Lafferty, McCallum and Pereira, 2001)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from automata._core.tagging.linear_float32 import decode_viterbi
from automata.runtime.arrays import BoolArray, Int32Array, Int64Array
from automata.runtime.pickling import pickle_as_state
from automata.stochastic import Steps, Trellis
from automata.tagging.corpus import Corpus
from automata.tagging.feature_matrix import FeatureMatrix
from automata.tagging.lattice import Lattice
from automata.tagging.linear_chain import LabelChainTagger
from automata.tagging.optimizers import Batch, Objective, WeightTable, allocate_weights


@pickle_as_state("tagging.crf")
@dataclass(eq=False, repr=False, kw_only=True)
class CRF(LabelChainTagger):
    """A linear-chain conditional random field, normalized globally over label sequences.

    The options are those of `FeatureTagger`, `LinearTagger` and `LinearChainTagger`.

    Examples
    --------
    >>> sentences = [["do", "you", "want", "fries"], ["you", "want", "tea"]]
    >>> labels = [["verb", "pronoun", "verb", "noun"], ["pronoun", "verb", "noun"]]
    >>> CRF().fit(sentences, labels).predict([["you", "want", "pies"]])
    [['pronoun', 'verb', 'noun']]
    """

    representation: ClassVar[str] = "crf"

    def _create_objective(
        self,
        matrix: FeatureMatrix,
        edge_matrix: FeatureMatrix | None,
        codes: Int32Array,
        offsets: Int64Array,
    ) -> Objective:
        n_labels = len(self.labels_)
        start = np.zeros(n_labels)

        def compute_loss(table: WeightTable, batch: Batch) -> float:
            scores = table.compute_scores(matrix, batch.rows)
            edge_features = self._factorize_transitions(edge_matrix, batch.rows)
            transition_scores = self._compute_transition_scores(table, edge_features)
            truth = codes[batch.rows]
            steps = Steps(batch.offsets, moves=edge_features.token_indices)
            expected = Trellis(start, transition_scores, log=True).expect(scores, steps)
            pairs = truth[:-1].astype(np.int64) * n_labels + truth[1:]
            if edge_features.token_indices is not None:
                pairs += edge_features.token_indices[1:].astype(np.int64) * (n_labels * n_labels)
            is_transition = np.ones(len(truth) + 1, bool)
            is_transition[batch.offsets] = False
            counts = np.bincount(pairs[is_transition[1:-1]], minlength=transition_scores.size)
            true_indices = np.arange(0, scores.size, n_labels) + truth
            true_score = scores.ravel()[true_indices].sum() + counts @ transition_scores.ravel()
            expected.emissions.ravel()[true_indices] -= 1
            table.backpropagate(matrix, batch.rows, expected.emissions)
            residuals = (expected.transitions.ravel() - counts).reshape(-1, n_labels)
            table.backpropagate(edge_features.matrix, edge_features.matrix.rows, residuals)
            return float(expected.log_totals.sum() - true_score)

        run_length = len(codes) / (1 + int(np.count_nonzero(np.diff(codes))))
        return Objective(
            compute_loss,
            offsets,
            allocate_weights(*self._get_weight_shape()),
            n_labels,
            mean_run_length=run_length,
        )

    def _decode_best_path(self, corpus: Corpus) -> Int32Array:
        if self.transition_features_ is not None:
            return super()._decode_best_path(corpus)
        matrix = self.features_.transform_corpus(corpus)
        return decode_viterbi(matrix, corpus.offsets, self.weights_, len(self.labels_))

    def _build_lattice(self, corpus: Corpus, allowed_labels: BoolArray | None) -> Lattice:
        matrix = self.features_.transform_corpus(corpus)
        edge_features = self._factorize_transitions(self._build_edge_matrix(corpus), matrix.rows)
        trellis = Trellis(
            np.zeros(len(self.labels_)),
            self._compute_transition_scores(self._weight_table, edge_features),
            log=True,
        )
        steps = Steps(corpus.offsets, moves=edge_features.token_indices)
        return Lattice(self._compute_scores(matrix, allowed_labels), steps, trellis)
