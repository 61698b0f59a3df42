"""Sliding-window and recurrent sliding-window taggers (Dietterich, 2002) over a classifier."""

import copy
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from automata._core.tagging.linear_float64 import add_history_scores, apply_softmax
from automata.data import Symbol
from automata.runtime.arrays import NONE, BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.limits import MAX_TEMPLATES
from automata.runtime.pickling import State, pickle_as_state
from automata.runtime.validation import check_choice, check_int, require_table_fits
from automata.stochastic import Steps
from automata.tagging.base import shift_labels
from automata.tagging.corpus import Corpus
from automata.tagging.feature_matrix import FeatureMatrix, Float32Array, concatenate_ranges
from automata.tagging.features import load_features
from automata.tagging.lattice import Lattice, argmax_rows
from automata.tagging.linear import LinearTagger, compute_cross_entropy
from automata.tagging.optimizers import (
    Batch,
    FrozenWeights,
    Objective,
    Optimizer,
    WeightTable,
    allocate_weights,
)

# Classifier probabilities are clipped to this minimum, so that every label stays possible.
_MIN_PROBABILITY = 1e-12
# Up to this number of features, a classifier receives a dense array instead of a sparse matrix.
_MAX_DENSE_FEATURES = 256
# decision_function is compared with predict on this many training rows.
_PROBE_ROW_COUNT, _MIN_AGREEMENT = 500, 0.9


class _SklearnAdapter:
    """Fits a copy of a scikit-learn classifier, and gives it the `compute_scores` interface."""

    #: Whether the columns of `decision_function` are one score per class.
    has_class_scores = True

    def __init__(self, classifier: Any, n_features: int, n_labels: int) -> None:
        if not (hasattr(classifier, "fit") and hasattr(classifier, "predict")) or isinstance(
            classifier, type
        ):
            raise AutomataError(
                f"classifier must be an object with fit and predict, not "
                f"{truncate_repr(classifier)}"
            )
        self.classifier = copy.deepcopy(classifier)
        self.shape = (n_features, n_labels)
        if hasattr(classifier, "get_params") and hasattr(classifier, "set_params"):
            # With "ovo", decision_function has a column for each pair of classes.
            names = [
                name for name in classifier.get_params() if name.endswith("decision_function_shape")
            ]
            self.classifier.set_params(**dict.fromkeys(names, "ovr"))
        tags = classifier.__sklearn_tags__() if hasattr(classifier, "__sklearn_tags__") else None
        self.is_dense = n_features <= _MAX_DENSE_FEATURES or not (
            tags is None or tags.input_tags.sparse
        )

    def fit(self, matrix: FeatureMatrix, codes: Int32Array) -> None:
        # Some classifiers require consecutive classes from 0, and most require at least two.
        self.classes, class_indices = np.unique(codes, return_inverse=True)
        if len(self.classes) > 1:
            self.classifier.fit(self._build_inputs(matrix), class_indices)
            if not hasattr(self.classifier, "predict_proba"):
                self.has_class_scores = self._check_class_scores(matrix)

    def _check_class_scores(self, matrix: FeatureMatrix) -> bool:
        """Return whether `decision_function` exists and its largest column is the prediction."""
        if not hasattr(self.classifier, "decision_function"):
            return False
        inputs = self._build_inputs(
            matrix.take_rows(matrix.rows[:: len(matrix.rows) // _PROBE_ROW_COUNT + 1].copy())
        )
        margins = self._compute_margins(inputs)
        agreement = np.mean(margins.argmax(axis=1) == self.classifier.predict(inputs))
        return margins.shape[1] == len(self.classes) and bool(agreement >= _MIN_AGREEMENT)

    def _compute_margins(self, inputs: Any) -> Float64Array:
        margins = np.array(self.classifier.decision_function(inputs), np.float64, order="C")
        margins = margins.reshape(len(margins), -1)
        return np.hstack([-margins, margins]) if margins.shape[1] == 1 else margins

    def compute_scores(self, matrix: FeatureMatrix, rows: Int64Array) -> Float64Array:
        """Return the log probabilities `[row][label]` of ``matrix[rows]``."""
        table = np.zeros((len(rows), self.shape[1]))
        if len(rows):
            table[:, self.classes] = self._predict_probabilities(
                self._build_inputs(matrix.take_rows(rows))
            )
        np.log(table.clip(_MIN_PROBABILITY), out=table)
        return table

    def _build_inputs(self, matrix: FeatureMatrix) -> Any:
        inputs = matrix.to_csr_array(self.shape[0])
        if self.is_dense:
            require_table_fits(*inputs.shape)
        return inputs.toarray() if self.is_dense else inputs

    def _predict_probabilities(self, inputs: Any) -> Any:
        if len(self.classes) == 1:
            return 1
        if hasattr(self.classifier, "predict_proba"):
            return self.classifier.predict_proba(inputs)
        if not (self.has_class_scores and hasattr(self.classifier, "decision_function")):
            return np.eye(len(self.classes))[np.asarray(self.classifier.predict(inputs), int)]
        margins = self._compute_margins(inputs)
        apply_softmax(margins)
        return margins


type _Scorer = FrozenWeights | _SklearnAdapter


@dataclass(eq=False, repr=False, kw_only=True)
class _WindowTagger(LinearTagger):
    classifier: Any = None

    def _create_objective(self, matrix: FeatureMatrix, codes: Int32Array) -> Objective:
        def compute_loss(table: WeightTable, batch: Batch) -> float:
            scores = table.compute_scores(matrix, batch.rows)
            total = compute_cross_entropy(scores, codes[batch.rows])
            table.backpropagate(matrix, batch.rows, scores)
            return total

        # Tokens are independent, so blocks of 8 take the role of sentences in shuffling.
        offsets = np.append(np.arange(0, len(codes), 8), len(codes))
        return Objective(
            compute_loss, offsets, allocate_weights(*self._get_weight_shape()), len(self.labels_)
        )

    def _fit_scorer(
        self, matrix: FeatureMatrix, codes: Int32Array, optimizer: Optimizer
    ) -> _Scorer:
        if self.classifier is None:
            return FrozenWeights(
                optimizer.minimize(self._create_objective(matrix, codes)), len(self.labels_)
            )
        adapter = _SklearnAdapter(self.classifier, *self._get_weight_shape())
        adapter.fit(matrix, codes)
        return adapter

    def _set_scorer(self, scorer: _Scorer) -> None:
        if isinstance(scorer, FrozenWeights):
            self.weights_ = scorer.weights
        else:
            self._adapter = scorer
            self.classifier_ = scorer.classifier

    def _get_scorer(self) -> _Scorer:
        return self._weight_table if self.classifier is None else self._adapter

    def _require_built_in(self, limitation: str) -> None:
        if self.classifier is not None:
            raise AutomataError(f"a tagger around {type(self.classifier).__name__} {limitation}")

    def _get_label_weights(self) -> Float32Array:
        self._require_built_in("has no weight table; inspect its classifier_ attribute")
        return super()._get_label_weights()

    def _get_saved_options(self) -> dict[str, Any]:
        self._require_built_in("cannot be saved as JSON; pickle it instead")
        return super()._get_saved_options()

    def _from_fields(self, fields: dict[str, Any]) -> None:
        self._require_built_in("cannot be loaded from a file")
        super()._from_fields(fields)

    def _get_scorer_state(self) -> State:
        if self.classifier is None:
            return self._to_fields()
        return {
            "features": self.features_.to_dict(),
            "classifier": self._adapter.classifier,
            "classes": self._adapter.classes,
            "is_dense": self._adapter.is_dense,
            "has_class_scores": self._adapter.has_class_scores,
        }

    def _set_scorer_state(self, state: State) -> None:
        if self.classifier is None:
            self._from_fields(state)
            return
        self.features_ = load_features(state["features"])
        scorer = _SklearnAdapter.__new__(_SklearnAdapter)
        scorer.shape = self._get_weight_shape()
        scorer.classifier = state["classifier"]
        scorer.is_dense = state["is_dense"]
        scorer.has_class_scores = state["has_class_scores"]
        scorer.classes = state["classes"]
        self._set_scorer(scorer)


@pickle_as_state("tagging.sliding_window")
@dataclass(eq=False, repr=False, kw_only=True)
class SlidingWindow(_WindowTagger):
    """A tagger that classifies each token independently, from a window of the input.

    Parameters
    ----------
    classifier
        An object with scikit-learn's `fit` and `predict`; a copy is fitted. The default is logistic
        regression with the options of `LinearTagger`.
    """

    representation: ClassVar[str] = "sliding_window"

    def _get_weight_shape(self) -> tuple[int, int]:
        return len(self.features_), len(self.labels_)

    def _train_weights(
        self,
        corpus: Corpus,
        matrix: FeatureMatrix,
        truth: Corpus,
        codes: Int32Array,
        optimizer: Optimizer,
    ) -> None:
        self._set_scorer(self._fit_scorer(matrix, codes, optimizer))

    def _build_lattice(self, corpus: Corpus, allowed_labels: BoolArray | None) -> Lattice:
        matrix = self.features_.transform_corpus(corpus)
        scores = self._compute_scores(matrix, allowed_labels, self._get_scorer().compute_scores)
        return Lattice(scores, Steps(corpus.offsets))


@pickle_as_state("tagging.recurrent_window")
@dataclass(eq=False, repr=False, kw_only=True)
class RecurrentWindow(_WindowTagger):
    """A `SlidingWindow` whose features include its own previous predictions.

    The probabilities of a token are conditional on those predictions.

    Parameters
    ----------
    history
        The number of previous labels used as features.
    direction
        ``"forward"``, or ``"backward"`` to start at the last token.
    rounds
        With 0, training uses the true previous labels. Each round retrains on predicted labels,
        obtained by two-fold cross-validation over the sentences.
    """

    representation: ClassVar[str] = "recurrent_window"

    history: int = 2
    direction: str = "forward"
    rounds: int = 0

    def _get_weight_shape(self) -> tuple[int, int]:
        # After the features, each lag has a row per label and one for the sentence boundary.
        check_choice("direction", self.direction, ("forward", "backward"))
        history = check_int("history", self.history, min_value=1, max_value=MAX_TEMPLATES)
        return len(self.features_) + history * (len(self.labels_) + 1), len(self.labels_)

    @property
    def _sign(self) -> int:
        return 1 if self.direction == "forward" else -1

    def _append_history(
        self, matrix: FeatureMatrix, previous_labels: list[Int32Array]
    ) -> FeatureMatrix:
        """Return `matrix` with features for `previous_labels`, which has one array per lag."""
        n_labels = len(self.labels_)
        table = np.column_stack(previous_labels)
        rows = len(self.features_) + (n_labels + 1) * np.arange(self.history)
        return matrix.append_features(np.where(table == NONE, n_labels, table) + rows)

    def _train_weights(
        self,
        corpus: Corpus,
        matrix: FeatureMatrix,
        truth: Corpus,
        codes: Int32Array,
        optimizer: Optimizer,
    ) -> None:
        self._get_weight_shape()

        def build_training_matrix(labels: Int32Array) -> FeatureMatrix:
            distances = [self._sign * lag for lag in range(1, self.history + 1)]
            return self._append_history(
                matrix, [shift_labels(labels, corpus.offsets, distance) for distance in distances]
            )

        boundaries = np.unique(corpus.offsets)
        boundaries = (
            boundaries if len(boundaries) > 2 else np.unique([0, len(codes) // 2, len(codes)])
        )
        halves = [
            concatenate_ranges(boundaries[:-1][parity::2], np.diff(boundaries)[parity::2])
            for parity in (0, 1)
        ]
        history_labels = codes.copy()
        n_rounds = check_int("rounds", self.rounds)
        for round_index in range(n_rounds if len(boundaries) > 2 else 0):
            extended = build_training_matrix(history_labels)
            predicted_labels = history_labels.copy()
            for (_, training_rows), (offsets, rows) in (halves, halves[::-1]):
                scorer = self._fit_scorer(
                    extended.take_rows(training_rows), codes[training_rows], optimizer
                )
                predicted_labels[rows] = argmax_rows(
                    self._decode_greedily(scorer, matrix.take_rows(rows), offsets, None)
                )
            # A uniform mixture of all rounds converges, whereas the last round would oscillate.
            is_updated = optimizer.rng.random(len(boundaries) - 1) * (round_index + 1) < 1
            history_labels = np.where(
                np.repeat(is_updated, np.diff(boundaries)), predicted_labels, history_labels
            )
        optimizer.losses.clear()
        self._set_scorer(self._fit_scorer(build_training_matrix(history_labels), codes, optimizer))

    def _get_history_weights(self, table: FrozenWeights) -> Float64Array:
        """Return the weights [lag - 1][previous label][current label]."""
        matrix = FeatureMatrix.from_indices(
            np.arange(len(self.features_), self._get_weight_shape()[0])[:, None]
        )
        return table.compute_scores(matrix, matrix.rows).reshape(
            self.history, -1, len(self.labels_)
        )

    def _decode_greedily(
        self,
        scorer: _Scorer,
        matrix: FeatureMatrix,
        offsets: Int64Array,
        allowed_labels: BoolArray | None,
    ) -> Float64Array:
        """Return the scores [token][label], conditional on the greedy labels of earlier tokens."""
        if isinstance(scorer, FrozenWeights):
            scores = self._compute_scores(matrix, allowed_labels, scorer.compute_scores)
            add_history_scores(scores, offsets, self._get_history_weights(scorer), self._sign < 0)
            return scores
        scores = np.empty((offsets[-1], len(self.labels_)))
        predicted = np.empty(len(scores), np.int32)
        lengths = np.diff(offsets)
        first_rows = offsets[:-1] if self._sign > 0 else offsets[1:] - 1
        for step in range(lengths.max()):
            rows = first_rows[lengths > step] + self._sign * step
            previous_labels = [
                predicted[rows - self._sign * lag]
                if lag <= step
                else np.full(len(rows), NONE, np.int32)
                for lag in range(1, self.history + 1)
            ]
            step_matrix = self._append_history(matrix.take_rows(rows), previous_labels)
            scores[rows] = self._compute_scores(
                step_matrix,
                None if allowed_labels is None else allowed_labels[rows],
                scorer.compute_scores,
            )
            predicted[rows] = argmax_rows(scores[rows])
        return scores

    def _build_lattice(self, corpus: Corpus, allowed_labels: BoolArray | None) -> Lattice:
        scores = self._decode_greedily(
            self._get_scorer(),
            self.features_.transform_corpus(corpus),
            corpus.offsets,
            allowed_labels,
        )
        return Lattice(scores, Steps(corpus.offsets))

    def _has_label_paths(self) -> bool:
        return False

    def _compute_transition_table(self) -> tuple[list[Symbol], Float64Array, str]:
        table = self._get_label_weights()[0] + self._get_history_weights(self._weight_table)[0, :-1]
        apply_softmax(table)
        caption = f"The probability of the next label {self.direction}, from the lag-1 weights."
        return list(self.labels_), table, caption
