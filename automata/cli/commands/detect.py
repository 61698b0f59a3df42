"""``automata detect``."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import click
import numpy as np

from automata.cli import anomaly_labels
from automata.cli.data_options import add_data_options, read_data_with_warnings
from automata.cli.model_options import create_output_option
from automata.cli.output import ExitStatus, json_option, print_json, print_result, print_warning
from automata.data import Alphabet, Data, Traces
from automata.data.io.csv import escape_formula
from automata.data.io.read import SAVED_MODEL_START
from automata.draw.labels import escape_unprintable
from automata.formats import load, save
from automata.monitoring import AnomalyDetector
from automata.runtime import limits
from automata.runtime.arrays import Float64Array
from automata.runtime.errors import AutomataError, format_count, format_values
from automata.runtime.files import atomic_write, get_extension, read_text, require_writable
from automata.stochastic import END

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_COLUMNS = "episode", "verdict", "score", "step", "line", "check", "reason"


def _require_output_path(path: str) -> None:
    if get_extension(path) not in (*_SEPARATORS, ".json"):
        raise AutomataError(
            f"cannot write {path}: use .csv or .tsv for the verdicts, or .json for the detector"
        )
    require_writable(path)


@click.command("detect")
@click.argument("normal_path", metavar="NORMAL")
@click.argument("new_path", metavar="[NEW]", required=False)
@click.option(
    "--false-positive-rate",
    type=float,
    help="The target for the fraction of normal episodes that are reported; by default 0.001.",
)
@click.option(
    "--contamination",
    type=float,
    help="The fraction of NORMAL that may be anomalous; by default, only isolated outliers.",
)
@click.option("--durations/--no-durations", default=None, help="By default, times are checked.")
@click.option("--seed", type=int, help="The seed of the cross-validation; by default 0.")
@click.option("--labels", "labels_path", metavar="FILE", help="A table of NEW's ids and labels.")
@click.option(
    "--normal-label",
    metavar="VALUE",
    help="The label of normal episodes; by default 'normal'.",
)
@click.option(
    "--max-anomalies",
    type=click.IntRange(0),
    default=10,
    show_default=True,
    help="List this many, the highest score first; -o and --json list all.",
)
@create_output_option(
    _require_output_path, "Write one verdict per episode (.csv, .tsv), or the detector (.json)."
)
@json_option
@add_data_options
def detect_anomalies(
    normal_path: str,
    new_path: str | None,
    labels_path: str | None,
    normal_label: str | None,
    max_anomalies: int,
    outputs: Sequence[str],
    as_json: bool,
    read_options: dict[str, Any],
    **parameters: Any,
) -> ExitStatus:
    """Report the episodes of the log NEW that are unlike those of the log NORMAL.

    NORMAL may also be a detector that -o saved. NEW is read with the options and the message
    templates of NORMAL. The exit status is 1 if any episode is anomalous. With labels, precision
    and recall are printed too.
    """
    verdict_paths = [path for path in outputs if get_extension(path) in _SEPARATORS]
    if new_path is None and (verdict_paths or labels_path or as_json or not outputs):
        raise click.UsageError("specify the log NEW, or only save the detector with -o FILE.json")
    parameters = {name: value for name, value in parameters.items() if value is not None}
    if _is_saved_model(normal_path):
        detector = _load_detector(normal_path, parameters)
    else:
        normal = read_data_with_warnings(normal_path, read_options)
        detector = _fit_detector(normal, normal_path, normal_label, parameters)
    detector_paths = [path for path in outputs if path not in verdict_paths]
    if new_path is None:
        _save_detector(detector, detector_paths)
        return ExitStatus.SUCCESS
    data = read_data_with_warnings(
        new_path, read_options | {"read_options": detector.read_options_}
    )
    data = _match_symbols(data, detector, new_path)
    ids = anomaly_labels.get_episode_ids(data)
    if labels_path is None:
        labels = anomaly_labels.get_own_labels(data)
    else:
        labels = anomaly_labels.read_labels(labels_path, ids)
    # The overwrite guard knows only the inputs that were read, so no output may precede them.
    _save_detector(detector, detector_paths)
    scores = -detector.score_samples(data)
    is_reported = scores > -detector.offset_
    accuracy = {}
    if labels is not None:
        is_anomaly = anomaly_labels.flag_anomalies(labels, normal_label, labels_path or new_path)
        accuracy = anomaly_labels.compute_accuracy(is_reported, is_anomaly)
    ranking = np.argsort(-scores, kind="stable")[: is_reported.sum()].tolist()
    n_explained = None if verdict_paths or as_json else max_anomalies
    anomalies = dict(_describe_anomalies(detector, data, ids, ranking[:n_explained]))
    for path in verdict_paths:
        _write_verdicts(path, ids, scores, anomalies)
    if as_json:
        summary = {"episodes": len(data), "threshold": -detector.offset_}
        print_json(summary | accuracy | {"anomalies": list(anomalies.values())})
    else:
        print_result(f"Anomalous: {len(ranking):,} of {format_count(len(data), 'episode')}")
        _print_report(accuracy, islice(anomalies.values(), max_anomalies))
        if 0 < max_anomalies < len(ranking):
            print_result(f"and {len(ranking) - max_anomalies:,} more")
    return ExitStatus.DIFFERENT if ranking else ExitStatus.SUCCESS


def _is_saved_model(path: str) -> bool:
    if get_extension(path) != ".json":
        return False
    return bool(SAVED_MODEL_START.match(next(read_text(path, limits.MAX_DATA_BYTES), "")))


def _load_detector(path: str, parameters: dict[str, Any]) -> AnomalyDetector:
    if parameters:
        option = min(parameters).replace("_", "-")
        raise click.UsageError(f"--{option} applies to fitting, but {path} is already fitted")
    if not isinstance(model := load(path), AnomalyDetector):
        raise AutomataError(
            f"{path} holds a model of type {model.representation}, not a detector; use automata "
            f"score for it"
        )
    return model


def _save_detector(detector: AnomalyDetector, paths: Iterable[str]) -> None:
    for path in paths:
        save(detector, path)
        print_warning(f"Wrote {path}")


def _fit_detector(
    data: Data, path: str, normal_label: str | None, parameters: dict[str, Any]
) -> AnomalyDetector:
    labels = anomaly_labels.get_own_labels(data)
    if labels is not None and len(set(labels)) > 1:
        data = data.take(~anomaly_labels.flag_anomalies(labels, normal_label, path))
        print_warning(f"Note: fitting on the {len(data):,} episodes of {path} labelled normal.")
    detector = AnomalyDetector(**parameters).fit(data)
    if len(outliers := detector.outliers_):
        ids = anomaly_labels.get_episode_ids(data)
        print_warning(
            f"Note: excluded {format_count(len(outliers), 'outlier')} of {path}: "
            f"{format_values((ids[index] for index in outliers), 5)}."
        )
    if detector.false_positive_rate * (len(data) + 1) < 1:
        print_warning(
            f"Note: {path} has {len(data):,} episodes, so up to 1 in {len(data) + 1:,} normal "
            f"episodes may be reported."
        )
    return detector


def _match_symbols(data: Data, detector: AnomalyDetector, path: str) -> Data:
    """Give each symbol the type that it has in the detector, since a reader guesses it per file."""

    def match_alphabet(alphabet: Alphabet, known_symbols: Iterable[Any]) -> list[Any]:
        by_text = {str(symbol): symbol for symbol in known_symbols}
        return [by_text.get(str(symbol), symbol) for symbol in alphabet]

    known: Sequence[Any] = detector.symbols_
    observations: Sequence[Any] = data.observations
    has_pairs = all(isinstance(symbol, tuple) and len(symbol) == 2 for symbol in known)
    if isinstance(data, Traces):
        if not has_pairs:
            raise AutomataError(f"{path} has traces, but the detector was fitted on an event log")
        known, known_observations = zip(*known, strict=True)
        observations = match_alphabet(data.observations, known_observations)
    elif has_pairs and not any(isinstance(symbol, tuple) for symbol in data.actions):
        raise AutomataError(f"{path} is an event log, but the detector was fitted on traces")
    actions = match_alphabet(data.actions, known)
    if set(known).isdisjoint(actions):
        print_warning(f"Note: no event of {path} occurs in the normal log; is it read correctly?")
    if "duration" in detector.checks_ and data.timestamps is None:
        print_warning(f"Note: {path} has no timestamps, so durations are not checked.")
    arrays = data.action_codes, data.observation_codes, data.offsets
    return data.from_codes(actions, observations, *arrays, data.origin, timestamps=data.timestamps)


def _describe_anomalies(
    detector: AnomalyDetector, data: Data, ids: Sequence[str], indices: Sequence[int]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each of `indices` with its episode's id, score and violations, as JSON values."""
    for index, explanation in zip(indices, detector.explain_all(data.take(indices)), strict=True):
        violations = [
            {
                "step": violation.step + 1,
                "line": _get_line_number(data, index, violation.step),
                "check": violation.check,
                "reason": violation.message,
                "is_end": violation.symbol is END,
            }
            for violation in explanation.violations
        ]
        yield index, {"episode": ids[index], "score": explanation.score, "violations": violations}


def _get_line_number(data: Data, index: int, step: int) -> int | None:
    """Return the line of `step` in the episode `index`, or of its last step for its end."""
    if (origin := data.origin) is None:
        return None
    step_lines = origin.lines if isinstance(data, Traces) else origin.step_lines
    start, stop = data.offsets[index : index + 2]
    if step_lines is not None:
        return int(step_lines[min(start + step, stop - 1)]) if start < stop else None
    return None if origin.lines is None else int(origin.lines[index])


def _print_report(accuracy: dict[str, float | None], anomalies: Iterable[dict[str, Any]]) -> None:
    if accuracy:
        texts = ["undefined" if value is None else f"{value:.4f}" for value in accuracy.values()]
        print_result("Precision {}, recall {}, F1 {}, false-positive rate {}".format(*texts))
    for anomaly in anomalies:
        print_result(
            escape_unprintable(f"episode {anomaly['episode']}, score {anomaly['score']:.1f}")
        )
        for violation in anomaly["violations"]:
            location = "end" if violation["is_end"] else f"step {violation['step']}"
            if violation["line"] is not None:
                location += f", line {violation['line']}"
            text = f"  {location}, {violation['check']}: {violation['reason']}"
            print_result(escape_unprintable(text))


def _write_verdicts(
    path: str, ids: Sequence[str], scores: Float64Array, anomalies: dict[int, dict[str, Any]]
) -> None:
    with atomic_write(path) as file:
        stream = io.TextIOWrapper(file, "utf-8", newline="")
        writer = csv.writer(stream, delimiter=_SEPARATORS[get_extension(path)])
        writer.writerow(_COLUMNS)
        for index, (name, score) in enumerate(zip(ids, scores.tolist(), strict=True)):
            details = [""] * 4
            if index in anomalies:
                violation = anomalies[index]["violations"][0]
                details = [violation[key] for key in _COLUMNS[3:]]
                details[-1] = escape_formula(details[-1])
            verdict = "anomaly" if index in anomalies else "normal"
            writer.writerow([escape_formula(name), verdict, f"{max(0, score):.3f}", *details])
        stream.detach()
    print_warning(f"Wrote {path}")
