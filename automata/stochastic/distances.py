"""Monte Carlo estimates of the distance between two stochastic models."""

import math

import numpy as np

from automata.runtime.arrays import Float64Array
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.validation import check_choice, check_int
from automata.stochastic.base import SequenceModel
from automata.stochastic.batches import SequenceBatch

METRICS = "total_variation", "hellinger", "kl"


def compute_distance(
    left: SequenceModel,
    right: SequenceModel,
    metric: str = "total_variation",
    *,
    episodes: int = 10_000,
    length: int | None = None,
    seed: int = 0,
) -> float:
    """Estimate the distance between the distributions of two models, by sampling.

    The models may be of different types. Those with actions get uniformly random actions.

    Parameters
    ----------
    left, right
        Stochastic models. Either both predict where a sequence ends, or neither does.
    metric
        ``"total_variation"`` and ``"hellinger"`` compare whole sequences; they are symmetric and
        lie in [0, 1]. ``"kl"`` is the Kullback-Leibler divergence of `right` from `left` in nats
        per step, which is infinite if `left` samples a sequence that `right` excludes.
    episodes
        The number of sequences to draw from each model. The standard error of the total variation
        is at most ``0.36 / sqrt(episodes)``.
    length
        Compare only the first `length` steps. By default sequences run to their ends, or for 20
        steps if the models have no ends.
    seed
        The random seed.

    Returns
    -------
    float
        The estimate, which is 0 up to rounding for equal distributions.

    Raises
    ------
    AutomataError
        If the models differ in their actions, in the type of observation, or in having ends.

    Examples
    --------
    >>> from automata.stochastic import ProbabilisticAutomaton
    >>> fair = ProbabilisticAutomaton({0: {"h": (0, 0.5), "t": (0, 0.5)}})
    >>> biased = ProbabilisticAutomaton({0: {"h": (0, 0.7), "t": (0, 0.3)}})
    >>> round(compute_distance(fair, biased, length=1), 2)
    0.2
    """
    check_choice("metric", metric, METRICS)
    episodes, seed = check_int("episodes", episodes, 1), check_int("seed", seed)
    length = None if length is None else check_int("length", length, 1)
    _require_comparable(left, right)
    log_ratios, n_steps = _sample_log_ratios(left, right, episodes, length, seed)
    if metric == "kl":
        return max(0.0, -float(log_ratios.sum()) / n_steps)
    # Both samples together are drawn from the mixture (p + q) / 2, so each term is bounded.
    other_log_ratios, _ = _sample_log_ratios(right, left, episodes, length, seed + 1)
    gaps = np.tanh(np.abs(np.append(log_ratios, other_log_ratios)) / 2)  # |p - q| / (p + q)
    if metric == "total_variation":
        return float(gaps.mean())
    return math.sqrt(np.mean(gaps**2 / (1 + np.sqrt(1 - gaps**2))))


def _require_comparable(left: SequenceModel, right: SequenceModel) -> None:
    for name, model in (("left", left), ("right", right)):
        if not isinstance(model, SequenceModel):
            raise AutomataError(
                f"{name} must be a stochastic model, not {truncate_repr(model)}; compare "
                f"deterministic models with equivalent or counterexample"
            )
    signatures = left.signature, right.signature
    if set(signatures[0].actions) != set(signatures[1].actions):
        left_text, right_text = (format_values(part.actions) or "none" for part in signatures)
        raise AutomataError(f"the actions of left are {left_text}, but those of right {right_text}")
    if len({(bool(part.symbols), part.n_values) for part in signatures}) > 1:
        raise AutomataError("left and right must both emit symbols, or vectors of one dimension")
    if getattr(left, "has_ends", False) != getattr(right, "has_ends", False):
        raise AutomataError(
            "only one of left and right predicts where a sequence ends, so they are distributions "
            "over different sets; compare their score on the same data instead"
        )


def _sample_log_ratios(
    source: SequenceModel, other: SequenceModel, episodes: int, length: int | None, seed: int
) -> tuple[Float64Array, int]:
    """Return log(other / source) for sequences from `source`, and their steps including ends."""
    batch = source._sample_batch(episodes, length, seed)
    source_scores, n_steps = _score_sequences(source, batch, length)
    return _score_sequences(other, batch, length)[0] - source_scores, n_steps


def _score_sequences(
    model: SequenceModel, batch: SequenceBatch, length: int | None
) -> tuple[Float64Array, int]:
    steps, ends = model._score_batch_steps(model._read_batch(batch))
    totals = np.bincount(batch.sequence_indices, steps, len(batch)).astype(float)
    if ends is None:
        return totals, len(steps)
    # A sequence of `length` steps was truncated, and has not ended.
    has_ended = batch.lengths < (math.inf if length is None else length)
    return totals + np.where(has_ended, ends, 0), len(steps) + int(has_ended.sum())
