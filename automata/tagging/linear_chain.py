"""Base classes of the taggers whose states form a Markov chain given the input."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from automata._core.tagging.linear_float64 import apply_softmax, factorize_rows
from automata.data import Symbol
from automata.runtime.arrays import Float64Array, Int32Array, Int64Array
from automata.tagging.corpus import Corpus
from automata.tagging.feature_matrix import FeatureMatrix
from automata.tagging.features import Features, create_features, load_features
from automata.tagging.linear import LinearTagger
from automata.tagging.optimizers import Objective, Optimizer, WeightTable
from automata.tagging.templates import check_strings


class TransitionFeatures(NamedTuple):
    """The distinct transition feature vectors of a batch, each defining a transition matrix."""

    #: The index of each token's transition matrix, or None if all tokens share one.
    token_indices: Int32Array | None
    #: The features, with a row for each transition matrix and source state.
    matrix: FeatureMatrix


@dataclass(eq=False, repr=False, kw_only=True)
class LinearChainTagger(LinearTagger):
    """A tagger with a weight row for each pair of a source state and a transition feature.

    Parameters
    ----------
    transitions
        The templates, or dict keys, on which the transition into a token depends. By default none.
    """

    transitions: Sequence[str] | None = None

    def _train_weights(
        self,
        corpus: Corpus,
        matrix: FeatureMatrix,
        truth: Corpus,
        codes: Int32Array,
        optimizer: Optimizer,
    ) -> None:
        self.transition_features_: Features | None = None
        edge_matrix = None
        if (texts := self._get_transition_templates(corpus)) != []:
            self.transition_features_ = create_features(
                corpus.token_format, self.columns, texts, mark_boundaries=False
            )
            edge_matrix = self.transition_features_.fit_transform(corpus, self.min_count)
        self._optimize_weights(matrix, edge_matrix, codes, corpus.offsets, optimizer)

    def _optimize_weights(
        self,
        matrix: FeatureMatrix,
        edge_matrix: FeatureMatrix | None,
        codes: Int32Array,
        offsets: Int64Array,
        optimizer: Optimizer,
    ) -> None:
        self.weights_ = optimizer.minimize(
            self._create_objective(matrix, edge_matrix, codes, offsets)
        )

    def _get_transition_templates(self, corpus: Corpus) -> list[str] | None:
        return [] if self.transitions is None else check_strings("transitions", self.transitions)

    def _get_state_count(self) -> int:
        return len(self.labels_)

    def _get_weight_shape(self) -> tuple[int, int]:
        n_edge_features = 1 if self.transition_features_ is None else len(self.transition_features_)
        return len(self.features_) + n_edge_features * self._get_state_count(), len(self.labels_)

    def _count_entries_per_token(self) -> int:
        return self._get_weight_shape()[1] * (
            self._get_state_count() // 4 + 1 if self.transition_features_ else 1
        )

    def _build_edge_matrix(self, corpus: Corpus) -> FeatureMatrix | None:
        features = self.transition_features_
        return None if features is None else features.transform_corpus(corpus)

    def _factorize_transitions(
        self, edge_matrix: FeatureMatrix | None, rows: Int64Array
    ) -> TransitionFeatures:
        n_states = self._get_state_count()
        base_index = len(self.features_)
        if edge_matrix is None:
            return TransitionFeatures(
                None,
                FeatureMatrix.from_indices(np.arange(base_index, base_index + n_states)[:, None]),
            )
        token_indices, first_rows = factorize_rows(edge_matrix, rows)
        return TransitionFeatures(
            token_indices, edge_matrix.expand_by_state(first_rows, n_states, base_index)
        )

    def _compute_transition_scores(
        self, table: WeightTable, edge_features: TransitionFeatures
    ) -> Float64Array:
        """Return the scores [transition matrix][from][column]."""
        scores = table.compute_scores(edge_features.matrix, edge_features.matrix.rows)
        return scores.reshape(-1, self._get_state_count(), scores.shape[1])

    def _compute_base_scores(self) -> Float64Array:
        """Return the input-independent transition scores [from][column]."""
        scores: Float64Array = self._compute_transition_scores(
            self._weight_table, self._factorize_transitions(None, np.zeros(0, np.int64))
        )[0]
        return scores

    def _to_fields(self) -> dict[str, Any]:
        features = self.transition_features_
        return super()._to_fields() | {"transition_features": features and features.to_dict()}

    def _from_fields(self, fields: dict[str, Any]) -> None:
        features = fields["transition_features"]
        self.transition_features_ = None if features is None else load_features(features)
        super()._from_fields(fields)

    @abstractmethod
    def _create_objective(
        self,
        matrix: FeatureMatrix,
        edge_matrix: FeatureMatrix | None,
        codes: Int32Array,
        offsets: Int64Array,
    ) -> Objective: ...


class LabelChainTagger(LinearChainTagger):
    """A linear-chain tagger whose states are the labels."""

    @property
    def transition_weights_(self) -> Float64Array:
        """The input-independent transition weights `[from][to]`, in the order of `labels_`."""
        return self._compute_base_scores()

    def _compute_transition_table(self) -> tuple[list[Symbol], Float64Array, str]:
        table = self._compute_base_scores() + self._get_label_weights()[0]
        apply_softmax(table)
        caption = "The probability of the next label, from the input-independent weights."
        return list(self.labels_), table, caption
