"""Supervised hidden Markov model whose states are the labels, estimated from smoothed counts."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from automata._core.tagging.linear_float64 import compute_scores
from automata.data import Symbol
from automata.runtime.arrays import NONE, BoolArray, Float64Array, Int32Array
from automata.runtime.errors import AutomataError
from automata.runtime.pickling import pickle_as_state
from automata.runtime.validation import check_float, require_table_fits
from automata.stochastic import Steps, Trellis
from automata.stochastic.validation import check_distributions
from automata.tagging.base import shift_labels
from automata.tagging.corpus import Corpus
from automata.tagging.feature_matrix import FeatureMatrix
from automata.tagging.features import Features, create_features, load_features
from automata.tagging.lattice import Lattice
from automata.tagging.linear import FeatureTagger
from automata.tagging.serialization import decode_bitmask_array, encode_bitmask_array
from automata.tagging.templates import infer_column_type

# Words with at most this count train the spelling model for unseen words.
_MAX_RARE_COUNT = 5
_SPELLING_TEMPLATES = "x0[0].shape", "x0[0].lower.suffix2", "x0[0].lower.suffix3"


class _Emissions(NamedTuple):
    """P(token | label), with the feature groups conditionally independent given the label.

    Each categorical group has an extra outcome for an absent or unseen value. The bias row holds
    the log probability of that outcome, and the other rows are relative to it.
    """

    features: Features
    #: [feature][label].
    log_probabilities: Float64Array
    #: The indices of the numeric features, and their Gaussian parameters as [feature][label].
    numeric_features: Int32Array
    means: Float64Array
    variances: Float64Array

    @classmethod
    def from_data(
        cls,
        features: Features,
        matrix: FeatureMatrix,
        codes: Int32Array,
        n_labels: int,
        smoothing: float,
    ) -> Self:
        require_table_fits(len(features), n_labels)
        values = np.ones(len(matrix.features)) if matrix.values is None else matrix.values
        flat_indices = matrix.features.astype(np.int64) * n_labels + codes[matrix.entry_rows]

        def sum_by_label(weights: NDArray[np.floating] | None) -> Float64Array:
            return (
                np.bincount(flat_indices, weights, len(features) * n_labels)
                .reshape(-1, n_labels)
                .astype(np.float64)
            )

        is_number = features.get_numeric_mask()
        is_number[matrix.features[(values != 0) & (values != 1)]] = True
        counts = sum_by_label(values)
        log_probabilities = np.zeros((len(features), n_labels))
        group_indices = np.where(is_number, NONE, features.get_group_indices())
        order = np.argsort(group_indices, kind="stable")
        group_offsets = np.searchsorted(group_indices[order], np.arange(len(features.groups)))
        for members in filter(len, np.split(order, group_offsets)[1:]):
            group_counts = counts[members]
            # As in Good-Turing estimation, a label's singletons estimate its unseen values.
            unseen_counts = group_counts[group_counts.sum(axis=1) == 1].sum(axis=0) + smoothing
            other_counts = np.maximum(counts[0] - group_counts.sum(axis=0), 0) + unseen_counts
            group_counts = group_counts + smoothing * unseen_counts / unseen_counts.sum()
            log_probabilities[members] = np.log(group_counts / other_counts)
            log_probabilities[0] += np.log(other_counts / (other_counts + group_counts.sum(axis=0)))
        # Each label gets one pseudo-observation from the distribution pooled over all labels.
        moments = [
            moment[is_number]
            for moment in (sum_by_label(None), counts, sum_by_label(np.square(values, dtype=float)))
        ]
        total_counts = moments[0].sum(axis=1, keepdims=True).clip(1)
        sample_sizes, value_sums, square_sums = (
            moment + moment.sum(axis=1, keepdims=True) / total_counts for moment in moments
        )
        means = value_sums / sample_sizes.clip(1)
        variances = (square_sums / sample_sizes.clip(1) - means**2).clip(1e-6)
        return cls(
            features,
            log_probabilities,
            np.flatnonzero(is_number).astype(np.int32),
            means,
            variances,
        )

    def compute_log_likelihoods(self, matrix: FeatureMatrix) -> Float64Array:
        scores = compute_scores(matrix, matrix.rows, self.log_probabilities)
        if len(self.numeric_features):
            entries = np.flatnonzero(np.isin(matrix.features, self.numeric_features))
            numeric_indices = np.searchsorted(self.numeric_features, matrix.features[entries])
            values = 1 if matrix.values is None else matrix.values[entries, None]
            variances = self.variances[numeric_indices]
            log_densities = (
                -(
                    (values - self.means[numeric_indices]) ** 2 / variances
                    + np.log(2 * np.pi * variances)
                )
                / 2
            )
            offsets = np.searchsorted(entries, matrix.offsets).astype(np.int64)
            entry_matrix = FeatureMatrix(offsets, np.arange(len(entries), dtype=np.int32), None)
            scores += (
                compute_scores(entry_matrix, matrix.rows, log_densities) if len(entries) else 0
            )
        return scores

    def to_dict(self) -> dict[str, Any]:
        tables = {
            "logs": encode_bitmask_array(self.log_probabilities),
            "means": encode_bitmask_array(self.means),
            "variances": encode_bitmask_array(self.variances),
        }
        return {
            "features": self.features.to_dict(),
            "numbers": self.numeric_features.tolist(),
            **tables,
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], n_labels: int) -> Self:
        features = load_features(fields["features"])
        numeric_features = np.unique(np.array(fields["numbers"], np.int32))
        means, variances = (
            decode_bitmask_array(fields[name], np.float64, len(numeric_features), n_labels)
            for name in ("means", "variances")
        )
        if variances.min(initial=1) < 1e-6:
            raise AutomataError(f"each variance must be at least 1e-6, not {variances.min():g}")
        log_probabilities = decode_bitmask_array(
            fields["logs"], np.float64, len(features), n_labels
        )
        return cls(features, log_probabilities, numeric_features, means, variances)


@pickle_as_state("tagging.hmm")
@dataclass(eq=False, repr=False, kw_only=True)
class HMM(FeatureTagger):
    """A first-order hidden Markov model of P(tokens, labels), whose states are the labels.

    By default the columns are emitted independently, and numeric columns are Gaussian. An unseen
    word is scored by its shape and suffixes, with a model trained on the rare words.

    Parameters
    ----------
    smoothing
        The pseudo-count for unseen transitions and emissions.

    Attributes
    ----------
    transitions_
        The probabilities `[from][to]` in the order of `labels_`. An extra last row represents the
        start of a sentence, and an extra last column its end.
    """

    representation: ClassVar[str] = "hmm_tagger"

    smoothing: float = 0.1

    def _create_default_templates(self, corpus: Corpus, columns: list[str]) -> list[str]:
        column_types = (infer_column_type(corpus, column) for column in range(len(columns)))
        return [
            f"{name}[0].number" if column_type == "numbers" else f"{name}[0]"
            for name, column_type in zip(columns, column_types, strict=True)
        ]

    def _fit(self, corpus: Corpus, truth: Corpus, codes: Int32Array) -> None:
        n_labels = len(self.labels_)
        smoothing = check_float("smoothing", self.smoothing, 1e-12, 1e12)
        matrix = self._learn_features(corpus)
        self._emissions = _Emissions.from_data(self.features_, matrix, codes, n_labels, smoothing)
        self._spelling: _Emissions | None = None
        if (
            self.features is None
            and corpus.token_format != "dict"
            and infer_column_type(corpus, 0) == "words"
        ):
            counts = Counter(words := corpus.get_column(0))
            if rare_indices := [
                index for index, word in enumerate(words) if counts[word] <= _MAX_RARE_COUNT
            ]:
                features = create_features(
                    "value", None, _SPELLING_TEMPLATES, mark_boundaries=False
                )
                matrix = features.fit_transform(
                    Corpus.from_sentences([[words[index] for index in rare_indices]])
                )
                self._spelling = _Emissions.from_data(
                    features, matrix, codes[rare_indices], n_labels, 1.0
                )
        transition_counts = np.full((n_labels + 1, n_labels + 1), smoothing)
        np.add.at(transition_counts, (shift_labels(codes, corpus.offsets), codes), 1)
        transition_counts[:n_labels, n_labels] += np.bincount(
            codes[np.unique(corpus.offsets)[1:] - 1], minlength=n_labels
        )
        transition_counts[n_labels, n_labels] = 0
        self.transitions_: Float64Array = transition_counts / transition_counts.sum(
            axis=1, keepdims=True
        )

    def _build_lattice(self, corpus: Corpus, allowed_labels: BoolArray | None) -> Lattice:
        matrix = self.features_.transform_corpus(corpus)
        scores = self._emissions.compute_log_likelihoods(matrix)
        if self._spelling is not None:
            is_unseen = np.ones(len(scores), bool)
            is_unseen[
                matrix.entry_rows[self.features_.get_group_indices()[matrix.features] == 0]
            ] = False
            if is_unseen.any():
                words = corpus.get_column(0)
                unseen_words = Corpus.from_sentences(
                    [[str(words[index]) for index in np.flatnonzero(is_unseen)]]
                )
                scores[is_unseen] += self._spelling.compute_log_likelihoods(
                    self._spelling.features.transform_corpus(unseen_words)
                )
        with np.errstate(divide="ignore"):
            log_transitions = np.log(self.transitions_)
        trellis = Trellis(
            log_transitions[-1, :-1], log_transitions[:-1, :-1], log_transitions[:-1, -1], log=True
        )
        lattice = Lattice(scores, Steps(corpus.offsets), trellis)
        return lattice if allowed_labels is None else lattice.restrict_labels(allowed_labels)

    def _compute_transition_table(self) -> tuple[list[Symbol], Float64Array, str]:
        caption = "The probability of the next label; the remainder is that of the sentence's end."
        return list(self.labels_), self.transitions_[:-1, :-1], caption

    def _to_fields(self) -> dict[str, Any]:
        return {
            "transitions": self.transitions_.tolist(),
            "emissions": self._emissions.to_dict(),
            "spelling": self._spelling and self._spelling.to_dict(),
        }

    def _from_fields(self, fields: dict[str, Any]) -> None:
        n_labels = len(self.labels_)
        spelling = fields["spelling"]
        self.transitions_ = check_distributions(
            "transitions", fields["transitions"], (n_labels + 1, n_labels + 1)
        )
        if min(self.transitions_[:-1].min(), self.transitions_[-1, :-1].min()) <= 0:
            raise AutomataError("every probability in transitions must be positive")
        self._emissions = _Emissions.from_dict(fields["emissions"], n_labels)
        self._spelling = None if spelling is None else _Emissions.from_dict(spelling, n_labels)
        self.features_ = self._emissions.features
