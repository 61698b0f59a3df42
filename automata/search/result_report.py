"""The text report of a result: a table of candidates, a summary and advice."""

import math
from collections.abc import Mapping
from typing import Protocol

from automata.machines import Machine, Moore
from automata.runtime.errors import format_count, truncate_repr
from automata.runtime.text_table import format_table
from automata.search.candidate import Accuracy, Candidate
from automata.search.mdl import Outlier
from automata.search.schedule import StopReason
lazy from automata.stochastic.pdfa import ObservableStateModel

_MAX_OUTLIERS_SHOWN = 5
_STOP_MESSAGES = {
    "budget": "the work budget ran out",
    "timeout": "time ran out",
    "interrupt": "the search was interrupted",
}
# A proof is worth suggesting once every lower bound has reached this fraction of the model's bits.
_PROOF_BOUND_RATIO = 0.7
_HIGH_ACCURACY = 0.999


class ResultSummary(Protocol):
    """The attributes of a search result that its report shows."""

    @property
    def model(self) -> Machine | ObservableStateModel: ...
    @property
    def candidates(self) -> Mapping[str, Candidate]: ...
    @property
    def stopped_by(self) -> StopReason: ...
    @property
    def disbelieved(self) -> tuple[Outlier, ...]: ...
    @property
    def noise_rate(self) -> float | None: ...
    @property
    def baseline_bits(self) -> float: ...
    @property
    def generalizes(self) -> bool: ...
    @property
    def representation(self) -> str: ...
    @property
    def bits(self) -> int: ...
    @property
    def total_bits(self) -> float: ...
    @property
    def is_consistent(self) -> bool: ...
    @property
    def proved_among(self) -> tuple[str, ...]: ...
    @property
    def proved_minimal(self) -> bool: ...


def format_result(result: ResultSummary, accuracy: Accuracy | None) -> str:
    """Return the table of candidates, followed by the summary with one sentence per line."""
    lines = [_format_candidates(result), "", _describe_model(result)]
    if not math.isnan(result.baseline_bits):
        lines.append(_describe_generalization(result))
    if accuracy is not None:
        lines.append(
            f"Held-out accuracy: {_format_percent(accuracy.fraction)} of {accuracy.n_tested:,} "
            f"{accuracy.unit}; always guessing the most frequent one gives "
            f"{_format_percent(accuracy.majority_fraction)}."
        )
    if result.disbelieved:
        lines += _list_outliers(result)
    elif result.proved_minimal:
        lines.append(
            "Proved smallest for this data; the system may differ where the data is silent."
        )
    elif result.is_consistent:
        lines.append(f"Not proved smallest: {_STOP_MESSAGES[result.stopped_by]}.")
    if advice := _choose_advice(result, accuracy):
        lines.append(advice)
    return "\n".join(lines)


def _format_candidates(result: ResultSummary) -> str:
    if result.is_consistent:
        rows = [("representation", "best found", "bits", "lower bound", "")]
        rows += [_format_bound_row(result, name) for name in result.candidates]
    else:
        rows = [("representation", "best found", "total bits", "exceptions", "")]
        rows += [_format_length_row(result, name) for name in result.candidates]
        if not any(
            isinstance(candidate.model, Machine) for candidate in result.candidates.values()
        ):
            rows = [(name, size, bits, "", remark) for name, size, bits, _, remark in rows]
    return format_table(rows, "<>>><")


def _format_bound_row(result: ResultSummary, name: str) -> tuple[str, str, str, str, str]:
    candidate = result.candidates[name]
    if name == result.representation:
        remark = "<- smallest" if result.proved_minimal else "<- smallest found"
        if any(
            other.model and (other.bits or 0) < result.bits for other in result.candidates.values()
        ):
            remark = "<- fewest total bits"
    else:
        remark = "cannot be smaller" if name in result.proved_among else "open"
    bits = "-" if candidate.model is None else f"{candidate.bits:,}"
    return name, _format_size(candidate), bits, f"{candidate.lower_bound:,}", remark


def _format_length_row(result: ResultSummary, name: str) -> tuple[str, str, str, str, str]:
    candidate = result.candidates[name]
    total_bits = candidate.total_bits
    bits = "-" if total_bits is None or math.isnan(total_bits) else f"{total_bits:,.0f}"
    errors = f"{candidate.n_exceptions:,}" if isinstance(candidate.model, Machine) else "-"
    remark = "<- best found" if name == result.representation else ""
    return name, _format_size(candidate), bits, errors, remark


def _format_size(candidate: Candidate) -> str:
    if candidate.model is None:
        return "-"
    model = candidate.model
    return model.size_text if isinstance(model, Machine) else format_count(model.size, "state")


def _describe_model(result: ResultSummary) -> str:
    size = _format_size(result.candidates[result.representation])
    text = f"Model: {result.representation}, {size}, {result.bits:,} bits."
    if not isinstance(result.model, Machine) or (coverage := result.model.coverage) is None:
        return text
    suffix = "." if coverage == 1 else "; the rest are guesses."
    return f"{text} The data determines {_format_percent(coverage)} of its edges{suffix}"


def _describe_generalization(result: ResultSummary) -> str:
    lengths = (
        f"the model and the data take {result.total_bits:,.0f} bits together, and the data alone "
        f"{result.baseline_bits:,.0f}"
    )
    if result.generalizes:
        return f"It generalizes: {lengths}."
    if result.total_bits < result.baseline_bits:
        return f"It does NOT generalize, as it explains little: {lengths}."
    return f"It does NOT generalize: {lengths}."


def _choose_advice(result: ResultSummary, accuracy: Accuracy | None) -> str | None:
    more_data = "More labelled words" if isinstance(result.model, Moore) else "More episodes"
    if result.stopped_by in ("timeout", "interrupt"):
        if result.is_consistent:
            return None if result.generalizes else "Allow the search more time."
        return f"A longer search may do better: {_STOP_MESSAGES[result.stopped_by]}."
    if not result.generalizes:
        return (
            f"{more_data} would help most, unless the data is random or its symbols hold ids or "
            f"times. More effort rarely helps."
        )
    if not result.is_consistent:
        return None
    if accuracy is not None and accuracy.fraction < _HIGH_ACCURACY:
        return f"{more_data} would improve it more than more effort would."
    min_bound = min(candidate.lower_bound for candidate in result.candidates.values())
    if _PROOF_BOUND_RATIO * result.bits <= min_bound < result.bits:
        return "A proof may be within reach: use prove=True (--prove)."
    return None


def _list_outliers(result: ResultSummary) -> list[str]:
    count = len(result.disbelieved)
    heading = f"Disbelieved {count:,} of the observations ({result.noise_rate:.2%})"
    if result.total_bits >= result.baseline_bits and count > _MAX_OUTLIERS_SHOWN:
        # The errors of a model that is no better than the baseline single out no observation.
        return [f"{heading}."]
    lines = [f"{heading}:"]
    for outlier in result.disbelieved[:_MAX_OUTLIERS_SHOWN]:
        if outlier.line is not None:
            location = f"line {outlier.line}"
        elif outlier.step is None:
            location = f"word {outlier.episode + 1}"
        else:
            location = f"episode {outlier.episode + 1}, step {outlier.step + 1}"
        observed, expected = truncate_repr(outlier.observed), truncate_repr(outlier.expected)
        lines.append(f"  {location}: {observed}, expected {expected}")
    if count > _MAX_OUTLIERS_SHOWN:
        lines.append(f"  and {count - _MAX_OUTLIERS_SHOWN:,} more")
    return lines


def _format_percent(fraction: float) -> str:
    # Rounded down, so that 100% means all.
    return f"{int(1000 * fraction + 1e-9) / 10:g}%"
