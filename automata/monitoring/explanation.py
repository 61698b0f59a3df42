"""The reasons for the anomaly detector's verdict on one episode."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from automata.data import Alphabet, Symbol
from automata.monitoring.calibration import CalibratedChecks
from automata.monitoring.checks.base import Events
from automata.runtime.pickling import pickle_as_record
from automata.stochastic import END

# A check is listed if it contributes this score, or this fraction of the highest contribution.
_MIN_SCORE = 3.0
_MIN_FRACTION = 0.3


@pickle_as_record("monitoring.violation", "check step symbol expected message score")
@dataclass(frozen=True)
class Violation:
    """A rule that an episode violates.

    Attributes
    ----------
    check
        ``"count"``, ``"order"``, ``"precedence"``, ``"invariant"`` or ``"duration"``.
    step
        The index of the event that violates the rule; the episode's length for its end.
    symbol
        That event, or `stochastic.END`.
    expected
        The symbols that the rule requires, if it requires any.
    message
        What happened, what was expected, and how often that happened in the training data.
    score
        The check's surprise above its baseline, in nats.
    """

    check: str
    step: int
    symbol: Symbol
    expected: tuple[Symbol, ...]
    message: str
    score: float

    def __str__(self) -> str:
        location = "end" if self.symbol is END else f"step {self.step + 1}"
        return f"{location}, {self.check}: {self.message}"


@pickle_as_record("monitoring.explanation", "score threshold violations")
@dataclass(frozen=True)
class Explanation:
    """The verdict on one episode. ``print`` shows one line per violation.

    Attributes
    ----------
    score
        The anomaly score, which is the negative of `AnomalyDetector.score_samples`.
    threshold
        The highest score of a normal episode.
    violations
        At most one for each check, the highest score first. A normal episode has none.
    """

    score: float
    threshold: float
    violations: tuple[Violation, ...]

    @property
    def is_anomaly(self) -> bool:
        """Whether `score` exceeds `threshold`."""
        return self.score > self.threshold

    def __str__(self) -> str:
        verdict = "anomaly" if self.is_anomaly else "normal"
        heading = f"{verdict}: score {self.score:.1f}, threshold {self.threshold:.1f}"
        return "\n  ".join([heading, *map(str, self.violations)])


def explain_episode(
    model: CalibratedChecks,
    symbols: Alphabet,
    episode: Events,
    word: Sequence[Symbol],
    is_closed: bool = True,
) -> Explanation:
    """Explain `episode`, which encodes `word`. Its end is checked only if `is_closed`."""
    steps = slice(len(word) + is_closed)
    gaps = None if episode.gaps is None else episode.gaps[steps]
    results = [check.create_scan()(episode.labels[steps], gaps) for check in model.checks]
    maxima = np.array([surprises.max() for surprises, _ in results])
    score = float(model.combine_surprises(maxima[:, None])[0])
    if score <= model.threshold:
        return Explanation(score, model.threshold, ())
    excess = maxima - model.baselines
    violations = []
    for index in np.argsort(-excess, kind="stable").tolist():
        if excess[index] < min(_MIN_SCORE, _MIN_FRACTION * excess.max()):
            break
        check, (surprises, rules) = model.checks[index], results[index]
        # Steps after a fault may be more surprising than the fault itself.
        step = int(np.argmax(surprises >= maxima[index] - excess[index] / 3))
        symbol = word[step] if step < len(word) else END
        # The label NONE indexes the last name.
        names = *symbols, END, symbol
        message, expected = check.describe(int(rules[step]), episode, step, names)
        violations.append(
            Violation(check.name, step, symbol, expected, message, float(excess[index]))
        )
    return Explanation(score, model.threshold, tuple(violations))
