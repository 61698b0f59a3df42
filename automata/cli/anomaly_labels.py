"""The known verdicts of episodes, and the accuracy of a detector on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from automata.data import Data, Sample, read_data
from automata.runtime.arrays import BoolArray
from automata.runtime.errors import AutomataError, format_count, format_values, truncate_repr

_ANOMALY_LABELS = {"anomaly", "anomalous", "abnormal"}
_BOOLEAN_TEXTS = {"true": "1", "false": "0"}


def get_episode_ids(data: Data) -> Sequence[str]:
    """Return the id of each episode in its file, or else its number."""
    names = data.origin and data.origin.names
    return names or [str(number) for number in range(1, len(data) + 1)]


def get_own_labels(data: Data) -> list[Any] | None:
    """Return the label of each episode, or None if `data` is traces or an unlabelled event log."""
    if not isinstance(data, Sample) or set(data.labels) <= {True, None}:
        return None
    return data.labels.decode(data.observation_codes)


def read_labels(path: str, ids: Sequence[str]) -> list[Any]:
    """Return the label of each of `ids`, from a table of ids and labels."""
    # A header row is read as one more id, which no episode has.
    table = read_data(path, header=("id", "label"), episode="id", symbol="label", keep_order=True)
    labels = {name: set(table.word(index)) for index, name in enumerate(get_episode_ids(table))}
    if missing := [name for name in ids if name not in labels]:
        raise AutomataError(
            f"{path} has no label for {format_count(len(missing), 'episode')}: "
            f"{format_values(missing, 3)}. Its two columns must be the id and the label"
        )
    for name in ids:
        if len(labels[name]) > 1:
            raise AutomataError(f"{path} has several labels for the episode {truncate_repr(name)}")
    return [next(iter(labels[name])) for name in ids]


def flag_anomalies(labels: Sequence[Any], normal_label: str | None, path: str) -> BoolArray:
    """Flag the `labels` that differ from `normal_label`, which is ``normal`` by default."""
    texts = {label: _normalize_label(label) for label in labels}
    normal_text = _normalize_label("normal" if normal_label is None else normal_label)
    if None in texts:
        raise AutomataError(f"{path} has episodes with a label and episodes without one")
    # A file of anomalies only has no normal label.
    is_anomalous_only = (
        set(texts.values()) <= _ANOMALY_LABELS if normal_label is None else len(texts) == 1
    )
    if normal_text not in texts.values() and not is_anomalous_only:
        raise AutomataError(
            f"{path} has the labels {format_values(dict.fromkeys(texts.values()))}; name the one "
            f"of normal episodes with --normal-label"
        )
    return np.array([texts[label] != normal_text for label in labels], bool)


def compute_accuracy(is_reported: BoolArray, is_anomaly: BoolArray) -> dict[str, float | None]:
    """Return the precision, recall, F1 and false-positive rate; None where one is undefined."""
    detected = int((is_reported & is_anomaly).sum())
    reported, actual = int(is_reported.sum()), int(is_anomaly.sum())
    ratios = {
        "precision": (detected, reported),
        "recall": (detected, actual),
        "f1": (2 * detected, reported + actual),
        "false_positive_rate": (reported - detected, len(is_anomaly) - actual),
    }
    return {name: count / total if total else None for name, (count, total) in ratios.items()}


def _normalize_label(label: object) -> str:
    text = str(label).strip().casefold()
    return _BOOLEAN_TEXTS.get(text, text)
