"""Feature selection over the templates, or feature dict keys, of a tagger.

Each function uses the features of its `tagger` argument as candidates, and does not modify it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import numpy as np

from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import AutomataError, LimitError, truncate_repr
from automata.runtime.parallel import map_in_threads
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_float, check_int, check_random_state, get_thread_count
from automata.tagging.corpus import Corpus, Labellings, Sentences
from automata.tagging.feature_matrix import FeatureMatrix
from automata.tagging.linear import FeatureTagger, LinearTagger, compute_cross_entropy
from automata.tagging.sliding_window import SlidingWindow

type Metric = Callable[[Labellings, Labellings], float]
type _Dataset = tuple[list[list[Any]], list[list[Any]]]

# Without `n_features`, a ranking selects the scores above this fraction of the highest score.
_MIN_RELATIVE_SCORE = 0.02
_BIN_COUNT = 8


class GreedyOptions(TypedDict, total=False):
    """The keyword arguments of `forward_selection` and `backward_elimination`."""

    n_features: int | None
    tolerance: float
    metric: Metric | None
    held_out: float
    seed: int
    n_jobs: int
    timeout: float | None
    progress: bool | None


@pickle_as_record("tagging.selection", "features scores")
@dataclass(frozen=True, repr=False)
class Selection:
    """The selected features, to pass as ``features=``, and the scores that determined them."""

    features: list[str]
    #: For a ranking, the score of every candidate in descending order. For greedy selection, the
    #: held-out score after each feature was added or removed, in that order.
    scores: dict[str, float]

    def __repr__(self) -> str:
        rows = [
            f"{'kept' if name in self.features else '':4}  {score:9.4f}  {name}"
            for name, score in self.scores.items()
        ]
        unscored_rows = [
            f"kept  {'':9}  {name}" for name in self.features if name not in self.scores
        ]
        return "\n".join(rows + unscored_rows) or "no features"


def forward_selection(
    tagger: FeatureTagger,
    sentences: Sentences,
    labels: Labellings,
    **options: Unpack[GreedyOptions],
) -> Selection:
    """Select features greedily, adding the one that most increases the held-out score.

    Selection starts with no features and stops when no candidate increases the score.

    Parameters
    ----------
    tagger
        The tagger whose templates or keys are the candidates.
    sentences, labels
        The data, as for `Tagger.fit`.
    n_features
        Stop at this number of features instead.
    tolerance
        The largest score difference that counts as no change; by default 0.001.
    metric
        A function of the true and predicted labels, such as `chunk_f1`; by default `Tagger.score`.
    held_out
        The fraction of sentences used for scoring instead of training; by default 0.25.
    seed, n_jobs, timeout, progress
        After `timeout` seconds, the current selection is returned.

    Returns
    -------
    Selection
        The selected features, and the held-out score after each step.

    Raises
    ------
    AutomataError
        If `tagger` has no features, or fewer than two sentences are non-empty.
    LimitError
        If `timeout` expires before the first step is complete.
    """
    return _run_greedy_selection(
        tagger, _validate_data(tagger, sentences, labels), is_forward=True, **options
    )


def backward_elimination(
    tagger: FeatureTagger,
    sentences: Sentences,
    labels: Labellings,
    **options: Unpack[GreedyOptions],
) -> Selection:
    """Remove features greedily, each time the one that contributes least to the held-out score.

    Selection starts with all features and stops when every removal reduces the score. The
    parameters, result and errors are those of `forward_selection`.
    """
    return _run_greedy_selection(
        tagger, _validate_data(tagger, sentences, labels), is_forward=False, **options
    )


def select_by_penalty(
    tagger: LinearTagger,
    sentences: Sentences,
    labels: Labellings,
    *,
    l1: float = 5.0,
    n_features: int | None = None,
) -> Selection:
    """Rank features by the sum of their absolute weights after a fit with an L1 penalty.

    Parameters
    ----------
    tagger
        The tagger whose templates or keys are the candidates.
    sentences, labels
        The data, as for `Tagger.fit`.
    l1
        The coefficient of the L1 penalty.
    n_features
        The number of features to select; by default all above 2% of the highest score.

    Returns
    -------
    Selection
        The selected features, and the score of every candidate.

    Raises
    ------
    AutomataError
        If `tagger` has no weights, or the data is invalid.
    """
    data = _validate_data(tagger, sentences, labels)
    if not isinstance(tagger, LinearTagger):
        raise AutomataError(f"{type(tagger).__name__} has no weights to penalise")
    model = tagger.clone(l1=l1).fit(*data)
    model._get_label_weights()
    magnitudes = abs(model.weights_[: len(model.features_)]).sum(axis=1)
    groups = model.features_.groups
    sums = np.bincount(model.features_.get_group_indices() - NONE, magnitudes, len(groups) + 1)[1:]
    return _rank_features(groups, sums.tolist(), n_features)


def select_by_information(
    tagger: FeatureTagger,
    sentences: Sentences,
    labels: Labellings,
    *,
    n_features: int | None = None,
    seed: int = 0,
) -> Selection:
    """Rank features by the mutual information, in bits, between their value and the label.

    The mutual information with shuffled labels, plus three standard deviations, is subtracted to
    correct the bias towards features with many values. Numeric values are put into eight bins.

    Parameters
    ----------
    tagger, sentences, labels, n_features
        As for `select_by_penalty`.
    seed
        The seed of the label permutation.

    Returns
    -------
    Selection
        The selected features, and the score of every candidate.

    Raises
    ------
    AutomataError
        If `tagger` has no features, or `labels` does not have one label per token.
    """
    data = _validate_data(tagger, sentences, labels)
    model = tagger.clone()
    matrix = model._learn_features(Corpus.from_sentences(data[0]))
    label_codes: dict[Any, int] = {}
    codes = np.array(
        [label_codes.setdefault(label, len(label_codes)) for row in data[1] for label in row]
    )
    if len(codes) != len(matrix.rows):
        raise AutomataError("mutual information needs a label for each token")
    shuffled = check_random_state(seed).permutation(codes)
    entry_rows = matrix.entry_rows
    scores = []
    for entries in _group_entries(
        matrix, model.features_.get_group_indices(), len(model.features_.groups)
    ):
        outcomes = matrix.features[entries].astype(np.int64) * _BIN_COUNT
        if matrix.values is not None:
            bin_edges = np.quantile(
                values := matrix.values[entries], np.arange(1, _BIN_COUNT) / _BIN_COUNT
            )
            outcomes += np.searchsorted(bin_edges, values)
        absent = np.flatnonzero(np.bincount(entry_rows[entries], minlength=len(codes)) == 0)
        rows = np.append(entry_rows[entries], absent)
        outcomes = np.append(outcomes, 0 * absent)
        # Under independence, the estimate has a scaled chi-squared distribution with this mean.
        baseline = max(0.0, _compute_mutual_information(outcomes, shuffled[rows]))
        baseline += 3 * np.sqrt(baseline / len(rows) / np.log(2))
        scores.append(max(0.0, _compute_mutual_information(outcomes, codes[rows]) - baseline))
    return _rank_features(model.features_.groups, scores, n_features)


def select_by_importance(
    tagger: FeatureTagger,
    sentences: Sentences,
    labels: Labellings,
    *,
    n_features: int | None = None,
    held_out: float = 0.25,
    seed: int = 0,
) -> Selection:
    """Rank features by their permutation importance in a sliding-window logistic regression.

    The score is the increase in cross-entropy, in bits per held-out token.

    Parameters
    ----------
    tagger, sentences, labels, n_features
        As for `select_by_penalty`.
    held_out
        The fraction of sentences used for scoring instead of training.
    seed
        The seed of the split, the training and the permutation.

    Returns
    -------
    Selection
        The selected features, and the score of every candidate.

    Raises
    ------
    AutomataError
        If `tagger` has no features, or fewer than two sentences are non-empty.
    """
    data = _validate_data(tagger, sentences, labels)
    train, (tokens, truth) = _split_data(data, held_out, rng := check_random_state(seed))
    groups = _list_candidates(tagger, data)
    model = SlidingWindow(features=groups, columns=tagger.columns, seed=seed).fit(*train)
    matrix = model.features_.transform_corpus(Corpus.from_sentences(tokens))
    codes = model.labels_.lookup(label for row in truth for label in row)
    rows = np.flatnonzero(codes != NONE)
    order = rng.permutation(len(codes))
    base_scores = model._weight_table.compute_scores(matrix, rows)
    scores = dict.fromkeys(groups, 0.0)
    base_loss = compute_cross_entropy(base_scores.copy(), codes[rows])
    names = model.features_.groups
    by_group = _group_entries(matrix, model.features_.get_group_indices(), len(names))
    for name, entries in zip(names, by_group, strict=True):
        subset = matrix.select_entries(entries)
        permuted_scores = (
            base_scores
            - model._weight_table.compute_scores(subset, rows)
            + model._weight_table.compute_scores(subset, order[rows])
        )
        scores[name] = (
            (compute_cross_entropy(permuted_scores, codes[rows]) - base_loss)
            / max(len(rows), 1)
            / np.log(2)
        )
    return _rank_features(groups, list(scores.values()), n_features)


def _run_greedy_selection(
    tagger: FeatureTagger,
    data: _Dataset,
    *,
    is_forward: bool,
    n_features: int | None = None,
    tolerance: float = 0.001,
    metric: Metric | None = None,
    held_out: float = 0.25,
    seed: int = 0,
    n_jobs: int = 1,
    timeout: float | None = None,
    progress: bool | None = None,
) -> Selection:
    groups = _list_candidates(tagger, data)
    tolerance = check_float("tolerance", tolerance)
    if n_features is None:
        target_count = len(groups) if is_forward else 0
    else:
        target_count = check_int("n_features", n_features)
    train, test = _split_data(data, held_out, check_random_state(seed))
    selected = [] if is_forward else groups
    scores: dict[str, float] = {}
    budget = Budget(timeout, progress=progress)

    def toggle_feature(name: str) -> list[str]:
        return (
            [*selected, name]
            if is_forward
            else [feature for feature in selected if feature != name]
        )

    def score_features(features: list[str]) -> float:
        budget.check_cancelled()
        options = {"progress": False} if isinstance(tagger, LinearTagger) else {}
        model = tagger.clone(features=features, **options).fit(*train)
        return model.score(*test) if metric is None else metric(test[1], model.predict(test[0]))

    def score_feature_sets(feature_sets: list[list[str]]) -> list[float]:
        jobs = [(index, index + 1) for index in range(len(feature_sets))]
        return list(
            map_in_threads(
                lambda job, _: score_features(feature_sets[job[0]]), jobs, get_thread_count(n_jobs)
            )
        )

    try:
        with budget:
            best_score = score_features(selected)
            while (
                len(selected) < min(target_count, len(groups))
                if is_forward
                else len(selected) > target_count
            ):
                names = [name for name in groups if (name in selected) != is_forward]
                results = score_feature_sets(list(map(toggle_feature, names)))
                score = max(results)
                name = names[int(np.argmax(results))]
                has_stalled = (
                    score <= best_score + tolerance
                    if is_forward
                    else score < best_score - tolerance
                )
                if has_stalled and n_features is None:
                    break
                selected = toggle_feature(name)
                scores[name] = score
                best_score = max(best_score, score)
                budget.report_progress(f"{len(selected)} features, score {score:.4f}")
    except Cancelled:
        if not scores:
            raise LimitError(
                f"timeout={timeout} expired before the first feature was selected or eliminated; "
                f"increase timeout"
            ) from None
    return Selection(selected, scores)


def _validate_data(tagger: FeatureTagger, sentences: Sentences, labels: Labellings) -> _Dataset:
    if not isinstance(tagger, FeatureTagger):
        raise AutomataError(
            f"expected a tagger with features, such as CRF(), not {truncate_repr(tagger)}"
        )
    corpus = Corpus.from_sentences(sentences)
    truth = Corpus.from_sentences(labels, "labels")
    corpus.require_paired(truth, tagger._is_aligned())
    if not corpus.items:
        raise AutomataError("there is nothing to select from: no sentence has a token")
    return corpus.split_items(corpus.items), truth.split_items(truth.items)


def _list_candidates(tagger: FeatureTagger, data: _Dataset) -> list[str]:
    model = tagger.clone()
    model._learn_features(Corpus.from_sentences(data[0]))
    return model.features_.groups


def _split_data(
    data: _Dataset, held_out: float, rng: np.random.Generator
) -> tuple[_Dataset, _Dataset]:
    order = rng.permutation([index for index, sentence in enumerate(data[0]) if sentence])
    if len(order) < 2:
        raise AutomataError(
            "held_out requires at least two non-empty sentences; split a long sentence into several"
        )
    fraction = check_float("held_out", held_out, max_value=1)
    test_count = int(np.clip(round(fraction * len(order)), 1, len(order) - 1))
    test, train = (
        ([data[0][index] for index in subset], [data[1][index] for index in subset])
        for subset in np.split(order, [test_count])
    )
    return train, test


def _group_entries(
    matrix: FeatureMatrix, group_indices: Int32Array, n_groups: int
) -> list[Int64Array]:
    groups = group_indices[matrix.features]
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.searchsorted(groups[order], np.arange(n_groups)))[1:]


def _compute_mutual_information(outcomes: Int64Array, labels: Int64Array) -> float:
    joint = outcomes * (labels.max() + 1) + labels
    return _compute_entropy(outcomes) + _compute_entropy(labels) - _compute_entropy(joint)


def _compute_entropy(values: Int64Array) -> float:
    probabilities: Float64Array = np.unique(values, return_counts=True)[1] / len(values)
    return -float(probabilities @ np.log2(probabilities))


def _rank_features(
    groups: Sequence[str], scores: Sequence[float], n_features: int | None
) -> Selection:
    ranking = dict(sorted(zip(groups, map(float, scores), strict=True), key=lambda item: -item[1]))
    if n_features is not None:
        return Selection(list(ranking)[: check_int("n_features", n_features)], ranking)
    threshold = _MIN_RELATIVE_SCORE * max([0, *scores])
    return Selection([name for name, score in ranking.items() if score > threshold], ranking)
