"""Base classes of the feature-based taggers and of those with a linear weight table."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from automata._core.tagging.linear_float64 import apply_softmax
from automata.data import Symbol
from automata.runtime.arrays import BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.budget import Budget
from automata.runtime.errors import AutomataError
from automata.runtime.limits import MAX_TEMPLATES
from automata.runtime.pickling import State
from automata.runtime.validation import check_choice, check_float, check_int, check_random_state
from automata.stochastic.estimator import create_untrained_error
from automata.tagging.base import Tagger
from automata.tagging.corpus import Corpus, TokenFormat
from automata.tagging.feature_matrix import FeatureMatrix, Float32Array
from automata.tagging.features import Features, create_features, load_features
from automata.tagging.optimizers import ALGORITHMS, FrozenWeights, Optimizer, allocate_weights
from automata.tagging.serialization import decode_bitmask_array, encode_bitmask_array
from automata.tagging.templates import check_strings, create_default_templates, resolve_column_names


@dataclass(eq=False, repr=False, kw_only=True)
class FeatureTagger(Tagger):
    """A tagger that represents tokens by features.

    Parameters
    ----------
    features
        Templates such as ``"word[-1].lower word[0].suffix3"``; for dicts, the keys to use. The
        default is a set of templates for the type of each column, or all keys.
    columns
        The column names used in templates; by default word, x1, x2 and so on.
    min_count
        Features with fewer occurrences in the training data are dropped.
    """

    features: Sequence[str] | None = None
    columns: Sequence[str] | None = None
    min_count: int = 1

    def _learn_features(self, corpus: Corpus) -> FeatureMatrix:
        texts = None if self.features is None else check_strings("features", self.features)
        if texts is None and corpus.token_format != "dict":
            texts = self._create_default_templates(corpus, self._get_column_names(corpus))
        self.features_: Features = create_features(corpus.token_format, self.columns, texts)
        return self.features_.fit_transform(
            corpus, check_int("min_count", self.min_count, min_value=1)
        )

    def _get_column_names(self, corpus: Corpus) -> list[str]:
        return resolve_column_names(
            self.columns, corpus.token_format if isinstance(corpus.token_format, int) else 1
        )

    def _get_token_format(self) -> TokenFormat:
        return self.features_.token_format

    def _format_summary(self) -> str:
        return f"{super()._format_summary()}, {len(self.features_):,} features"

    @abstractmethod
    def _create_default_templates(self, corpus: Corpus, columns: list[str]) -> list[str]: ...


@dataclass(eq=False, repr=False, kw_only=True)
class LinearTagger(FeatureTagger):
    """A tagger that minimizes its negative log-likelihood plus ``l1 * |w| + l2 * w ** 2``.

    Parameters
    ----------
    window
        The number of tokens on each side that the default templates cover.
    l1, l2
        The penalty coefficients, on the scale of CRFsuite's c1 and c2.
    algorithm
        ``"adagrad"`` runs epochs of minibatches, and ``"lbfgs"`` runs to convergence. ``"auto"`` is
        L-BFGS for up to 5,000 weights and 200,000 tokens. Otherwise it is AdaGrad, followed by
        L-BFGS if features are frequent or labels form long runs, up to 1,000,000 weights.
    max_iter
        The number of AdaGrad epochs, by default 6 to 30; or the maximum number of L-BFGS
        iterations, by default 300, which includes any preceding AdaGrad epochs.
    tol
        L-BFGS stops when five iterations reduce the objective by less than this fraction: by
        default 1e-5, or 3e-3 after AdaGrad.
    timeout
        Seconds after which training stops with the current weights and sets `timed_out_`. If no
        pass is complete by then, `fit` raises `LimitError`.
    """

    window: int = 2
    l1: float = 0.0
    l2: float = 0.1
    algorithm: str = "auto"
    max_iter: int | None = None
    tol: float | None = None
    timeout: float | None = None
    seed: int = 0
    progress: bool | None = None

    # Set by `fit`; without an annotation it is not a dataclass field.
    timed_out_ = False

    def top_features(self, label: Symbol, n: int = 10) -> list[tuple[str, float]]:
        """Return the features with the largest weights for a label.

        Parameters
        ----------
        label
            One of `labels_`.
        n
            The maximum number of features.

        Returns
        -------
        list of tuple
            The name and weight of each feature, in descending order of weight.

        Raises
        ------
        AutomataError
            If `label` is unknown, or the tagger wraps an external classifier.
        """
        weights = self._get_fitted_model()._get_label_weights()[:, self.labels_.code(label)]
        top_indices = np.argsort(-weights, kind="stable")[: check_int("n", n)].tolist()
        return [
            (self.features_.format_name(feature), float(weights[feature]))
            for feature in top_indices
        ]

    def _get_label_weights(self) -> Float32Array:
        """Return the weights [feature][label]."""
        return self._weight_table.weights[: len(self.features_), : len(self.labels_)]

    def _create_default_templates(self, corpus: Corpus, columns: list[str]) -> list[str]:
        window = check_int("window", self.window, max_value=MAX_TEMPLATES)
        return create_default_templates(corpus, columns, window)

    def _fit(self, corpus: Corpus, truth: Corpus, codes: Int32Array) -> None:
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        with Budget(self.timeout, progress=self.progress) as budget:
            optimizer = Optimizer(
                self.algorithm,
                check_float("l1", self.l1, max_value=1e12),
                check_float("l2", self.l2, max_value=1e12),
                None if self.max_iter is None else check_int("max_iter", self.max_iter, 1),
                None if self.tol is None else check_float("tol", self.tol),
                check_random_state(self.seed),
                budget,
            )
            self._train_weights(corpus, self._learn_features(corpus), truth, codes, optimizer)
        if optimizer.timed_out and not optimizer.losses:
            raise create_untrained_error(self, self.timeout)
        self.losses_ = optimizer.losses
        self.timed_out_ = optimizer.timed_out

    @property
    def _weight_table(self) -> FrozenWeights:
        return FrozenWeights(self.weights_, self._get_weight_shape()[1])

    def _compute_scores(
        self,
        matrix: FeatureMatrix,
        allowed_labels: BoolArray | None = None,
        score_rows: Callable[[FeatureMatrix, Int64Array], Float64Array] | None = None,
    ) -> Float64Array:
        """Return the scores [token][column], skipping the tokens with a single allowed label."""
        score_rows = score_rows or self._weight_table.compute_scores
        if allowed_labels is None:
            return score_rows(matrix, matrix.rows)
        ambiguous_rows = np.flatnonzero(allowed_labels.sum(axis=1) > 1)
        scores = np.zeros(allowed_labels.shape)
        scores[ambiguous_rows] = score_rows(matrix, ambiguous_rows)
        scores[~allowed_labels] = -np.inf
        return scores

    def _to_fields(self) -> dict[str, Any]:
        weights = self.weights_[:, : self._get_weight_shape()[1]]
        return {"features": self.features_.to_dict(), "weights": encode_bitmask_array(weights)}

    def _from_fields(self, fields: dict[str, Any]) -> None:
        self.features_ = load_features(fields["features"])
        n_rows, n_columns = self._get_weight_shape()
        weights = decode_bitmask_array(fields["weights"], np.float32, n_rows, n_columns)
        if abs(weights).max() > 1e9:
            raise AutomataError("a weight is out of range: its magnitude exceeds 1e9")
        self.weights_: Float32Array = allocate_weights(n_rows, n_columns)
        self.weights_[:, :n_columns] = weights

    @abstractmethod
    def _get_weight_shape(self) -> tuple[int, int]:
        """Return the shape of the weight table, whose first rows correspond to `features_`."""

    @abstractmethod
    def _train_weights(
        self,
        corpus: Corpus,
        matrix: FeatureMatrix,
        truth: Corpus,
        codes: Int32Array,
        optimizer: Optimizer,
    ) -> None:
        """Train the model on `matrix` and the label `codes`, and set `weights_`."""

    def _get_fitted_state(self) -> State:
        return self._get_scorer_state() | {
            "losses": getattr(self, "losses_", None),
            "timed_out": self.timed_out_,
        }

    def _set_fitted_state(self, state: State) -> None:
        self._set_scorer_state(state)
        self.timed_out_ = state["timed_out"]
        if state["losses"] is not None:
            self.losses_ = state["losses"]

    def _get_scorer_state(self) -> State:
        return self._to_fields()

    def _set_scorer_state(self, state: State) -> None:
        self._from_fields(state)


def compute_cross_entropy(scores: Float64Array, truth: Int32Array) -> float:
    """Return the summed softmax cross-entropy, and overwrite `scores` with its gradient."""
    true_indices = np.arange(0, scores.size, scores.shape[1]) + truth
    true_score = scores.ravel()[true_indices].sum()
    total = apply_softmax(scores).sum()
    scores.ravel()[true_indices] -= 1
    return float(total - true_score)
