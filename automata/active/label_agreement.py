"""Agreement between a classifier and a system for each label, and words that reach each label."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from automata._core.machines import transition_table
from automata.data import Symbol
from automata.runtime.arrays import NONE, Int32Array
from automata.runtime.errors import truncate_repr
from automata.runtime.pickling import pickle_as_record

_MAX_DESCRIBED_LABELS = 8


@pickle_as_record("active.agreement", "matched total")
class Agreement(NamedTuple):
    """Counts of the comparisons in which the system output one label."""

    #: The number of these comparisons in which the model output the same label.
    matched: int
    total: int


type LabelAgreement = Mapping[Symbol, Agreement]


def build_agreement(
    labels: Sequence[Symbol],
    matched: Iterable[int],
    totals: Iterable[int],
    model_labels: Iterable[Symbol],
) -> LabelAgreement:
    """Return the counts of the observed `labels`, and zeros for the other `model_labels`."""
    rows = zip(labels, matched, totals, strict=True)
    observed = {
        label: Agreement(int(match_count), int(total))
        for label, match_count, total in rows
        if total
    }
    return frozendict(dict.fromkeys(model_labels, Agreement(0, 0)) | observed)


def describe_single_label(agreement: LabelAgreement) -> str | None:
    """Return a caveat if all comparisons had the same label, since a constant passes them."""
    match [label for label, counts in agreement.items() if counts.total]:
        case [False]:
            return "no accepted word was seen"
        case [True]:
            return "no rejected word was seen"
        case [label]:
            return f"no label other than {truncate_repr(label)} was seen"
    return None


def describe_agreement(agreement: LabelAgreement, unit: str = "words") -> str:
    """Return one line with the counts of the labels that have the lowest agreement."""
    rows = sorted(agreement.items(), key=lambda row: row[1].matched / max(1, row[1].total))
    parts = [
        f"{truncate_repr(label)} {counts.matched:,} of {counts.total:,}"
        for label, counts in rows[:_MAX_DESCRIBED_LABELS]
    ]
    if len(rows) > _MAX_DESCRIBED_LABELS:
        parts.append("...")
    return f"agreement by label, in {unit}: {', '.join(parts)}"


def serialize_agreement(agreement: LabelAgreement) -> list[dict[str, Any]]:
    """Return one record for each label, since JSON keys must be strings."""
    return [
        {"label": label, "matched": counts.matched, "total": counts.total}
        for label, counts in agreement.items()
    ]


def find_label_words(
    targets: Int32Array, outputs: Int32Array, codes: Iterable[int]
) -> list[Int32Array]:
    """Return a shortest non-empty word that ends with each of the reachable output `codes`."""
    if not (codes := list(codes)):
        return []
    order = transition_table.compute_bfs_order(targets, 0)

    def index_first_transitions(values: Int32Array) -> dict[int, int]:
        ordered = np.where(targets == NONE, NONE, values)[order]
        unique, indices = np.unique(ordered, return_index=True)
        return dict(zip(unique.tolist(), indices.tolist(), strict=True))

    by_target, by_output = index_first_transitions(targets), index_first_transitions(outputs)
    words = []
    for transition in (by_output[code] for code in codes if code in by_output):
        row, action = divmod(transition, targets.shape[1])
        word = [action]
        while row:
            row, action = divmod(by_target[int(order[row])], targets.shape[1])
            word.append(action)
        words.append(np.array(word[::-1], np.int32))
    return words
