"""Tagging metrics: token accuracy, edit accuracy, and precision and recall of chunks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from automata.data import Symbol
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.pickling import pickle_as_record
from automata.tagging.corpus import Corpus, Labellings

_CHUNK_PREFIXES = "B-", "I-", "E-", "S-", "L-", "U-"


@pickle_as_record("tagging.scores", "correct predicted true")
class Scores(NamedTuple):
    """The numbers of correctly predicted, predicted and true items."""

    correct: int
    predicted: int
    true: int

    @property
    def precision(self) -> float:
        return self.correct / max(self.predicted, 1)

    @property
    def recall(self) -> float:
        return self.correct / max(self.true, 1)

    @property
    def f1(self) -> float:
        return 2 * self.correct / max(self.predicted + self.true, 1)


@pickle_as_record("tagging.evaluation", "n_tokens accuracy sentence_accuracy chunks by_type")
@dataclass(frozen=True, repr=False)
class Evaluation:
    """The metrics of a set of predictions. Its `repr` is a table."""

    n_tokens: int
    accuracy: float
    sentence_accuracy: float
    #: The micro-averaged chunk scores, or None if the labels are not chunk labels.
    chunks: Scores | None
    #: The scores by chunk type, or by label if the labels are not chunk labels.
    by_type: dict[Symbol, Scores]

    def __repr__(self) -> str:
        rows = [(truncate_repr(name) if not str(name).isprintable() else str(name), scores)
                for name, scores in self.by_type.items()]  # fmt: skip
        if self.chunks:
            rows.append(("all chunks", self.chunks))
        width = max(len(name) for name, _ in rows)
        lines = [f"{'':{width}}  precision  recall      F1    count"]
        lines += [
            f"{name:{width}}  {100 * scores.precision:9.2f}  {100 * scores.recall:6.2f}  "
            f"{100 * scores.f1:6.2f}  {scores.true:7,}"
            for name, scores in rows
        ]
        lines.append(
            f"accuracy {self.accuracy:.2%} of {self.n_tokens:,} tokens; "
            f"{self.sentence_accuracy:.2%} of sentences are wholly right"
        )
        return "\n".join(lines)


def pair_labels(
    truth: Labellings, predicted: Labellings, aligned: bool = True
) -> list[tuple[list[Symbol], list[Symbol]]]:
    """Validate the lengths of `truth` and `predicted`, and return their pairs by sentence."""
    true_corpus = Corpus.from_sentences(truth, "labels")
    predicted_corpus = Corpus.from_sentences(predicted, "predictions")
    predicted_corpus.require_paired(true_corpus, aligned)
    if not true_corpus.items:
        raise AutomataError("there are no labels to score")
    return list(
        zip(
            true_corpus.split_items(true_corpus.items),
            predicted_corpus.split_items(predicted_corpus.items),
            strict=True,
        )
    )


def accuracy(truth: Labellings, predicted: Labellings) -> float:
    """Compute the token accuracy.

    Parameters
    ----------
    truth, predicted
        The true and the predicted labels of each sentence.

    Returns
    -------
    float
        The fraction of tokens whose predicted label is correct.

    Raises
    ------
    AutomataError
        If the lengths differ, or there are no labels.
    """
    pairs = pair_labels(truth, predicted)
    correct = sum(
        true_label == predicted_label
        for pair in pairs
        for true_label, predicted_label in zip(*pair, strict=True)
    )
    return float(correct / sum(len(labels) for labels, _ in pairs))


def edit_accuracy(truth: Labellings, predicted: Labellings) -> float:
    """Compute the accuracy of unaligned labels from the Levenshtein distance.

    Parameters
    ----------
    truth, predicted
        The true and the predicted labels of each sentence, whose lengths may differ.

    Returns
    -------
    float
        1 minus the number of insertions, deletions and substitutions per true label.

    Raises
    ------
    AutomataError
        If the sentence counts differ, or `truth` has no labels.

    Examples
    --------
    >>> edit_accuracy(["word"], ["wrd"])
    0.75
    """
    pairs = pair_labels(truth, predicted, aligned=False)
    edit_count = 0
    for labels, predictions in pairs:
        positions = row = np.arange(len(labels) + 1)
        for prediction in predictions:
            substitution_costs = row[:-1] + [prediction != label for label in labels]
            row = np.append(row[0] + 1, np.minimum(row[1:] + 1, substitution_costs))
            row = np.minimum.accumulate(row - positions) + positions
        edit_count += int(row[-1])
    return 1 - edit_count / sum(len(labels) for labels, _ in pairs)


def chunks(labels: Sequence[Symbol]) -> list[tuple[str, int, int]]:
    """Extract the chunks of one sentence.

    As in the CoNLL evaluation, an I label that does not continue a chunk starts one.

    Parameters
    ----------
    labels
        Labels in the IOB1, IOB2, IOE, IOBES or BILOU scheme.

    Returns
    -------
    list of tuple
        The type, start index and exclusive end index of each chunk.

    Raises
    ------
    AutomataError
        If a label is neither O nor a chunk label.

    Examples
    --------
    >>> chunks(["B-NP", "I-NP", "O", "I-VP", "B-VP"])
    [('NP', 0, 2), ('VP', 3, 4), ('VP', 4, 5)]
    """
    if not isinstance(labels, Iterable):
        raise AutomataError(f"expected the labels of one sentence, not {truncate_repr(labels)}")
    result: list[tuple[str, int, int]] = []
    open_type = None
    for position, label in enumerate(labels):
        if not _is_chunk_label(label):
            raise AutomataError(
                f"{truncate_repr(label)} is not O or a chunk label such as B-NP or I-NP"
            )
        prefix = str(label)[0]
        chunk_type = str(label)[2:]
        if prefix in "IEL" and chunk_type == open_type:
            result[-1] = chunk_type, result[-1][1], position + 1
        elif prefix != "O":
            result.append((chunk_type, position, position + 1))
        open_type = chunk_type if prefix in "BI" else None
    return result


def chunk_f1(truth: Labellings, predicted: Labellings) -> float:
    """Compute the F1 score of chunks, which match if their type and both boundaries are equal.

    Parameters
    ----------
    truth, predicted
        The true and the predicted chunk labels of each sentence.

    Returns
    -------
    float
        The micro-averaged F1 score, from 0 to 1.

    Raises
    ------
    AutomataError
        If the lengths differ, there are no labels, or a label is not a chunk label.
    """
    return _sum_scores(_score_chunks(pair_labels(truth, predicted))).f1


def evaluate(truth: Labellings, predicted: Labellings) -> Evaluation:
    """Compute accuracy, precision, recall and F1.

    Parameters
    ----------
    truth, predicted
        The true and the predicted labels of each sentence.

    Returns
    -------
    Evaluation
        The accuracy, with scores by chunk type for chunk labels, and otherwise by label.

    Raises
    ------
    AutomataError
        If the lengths differ, or there are no labels.
    """
    pairs = pair_labels(truth, predicted)
    tokens = [token for pair in pairs for token in zip(*pair, strict=True)]
    labels = {label for token in tokens for label in token}
    correct = [
        true_label for true_label, predicted_label in tokens if true_label == predicted_label
    ]
    is_chunked = all(map(_is_chunk_label, labels)) and labels != {"O"}
    if is_chunked:
        by_type = _score_chunks(pairs)
    else:
        by_type = _score_by_type(
            correct,
            [predicted_label for _, predicted_label in tokens],
            [true_label for true_label, _ in tokens],
        )
    sentence_accuracy = sum(expected == actual for expected, actual in pairs) / len(pairs)
    total = _sum_scores(by_type) if is_chunked else None
    return Evaluation(len(tokens), len(correct) / len(tokens), sentence_accuracy, total, by_type)


def _is_chunk_label(label: Symbol) -> bool:
    return isinstance(label, str) and (label == "O" or f"{label}-".startswith(_CHUNK_PREFIXES))


def _score_chunks(pairs: list[tuple[list[Symbol], list[Symbol]]]) -> dict[Symbol, Scores]:
    true, predicted = (
        {
            (*chunk, sentence_index)
            for sentence_index, labels in enumerate(labellings)
            for chunk in chunks(labels)
        }
        for labellings in zip(*pairs, strict=True)
    )
    return _score_by_type(
        *([chunk[0] for chunk in chunk_set] for chunk_set in (true & predicted, predicted, true))
    )


def _score_by_type(*item_lists: Sequence[Symbol]) -> dict[Symbol, Scores]:
    counts = [Counter(items) for items in item_lists]
    names = sorted(counts[1].keys() | counts[2].keys(), key=str)
    return {name: Scores(*(count[name] for count in counts)) for name in names}


def _sum_scores(by_type: dict[Symbol, Scores]) -> Scores:
    return Scores(*(sum(scores[index] for scores in by_type.values()) for index in range(3)))
