"""Proposes edits of a quantizer from a task model: refining, joining and merging tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from automata.control.planning.bisimulation import partition_states
from automata.control.udm.model import UDMModel
from automata.control.udm.quantizer import (
    PENALTY_FACTORS,
    SCALES,
    Quantizer,
    SensorEpisodes,
    TokenRule,
)
from automata.control.udm.state_splits import Split
from automata.runtime.arrays import NONE, BoolArray, Float64Array, Int32Array, Int64Array
from automata.series.dtw_distance import average, dtw_matrix
from automata.series.prototypes import Prototypes
from automata.series.validation import SeriesBatch

# The minimum number of visits on each side of a distinction.
_MIN_VISITS = 5
_MAX_COMPARED_VISITS = 48
_MAX_GROUPS = 4
_MAX_REFINEMENTS = 2
_MAX_LAG = 3
_CRITICAL_Z_SCORE = 3.0
_MERGING_TOLERANCE = 0.25


class Proposal(NamedTuple):
    """A candidate rule and, if it merges states, the block of each state."""

    edit_type: str
    rule: TokenRule
    blocks: Int32Array | None = None


class _Refinement(NamedTuple):
    """A candidate split of `token` at `scale`, with the features and the class of each visit."""

    score: float
    token: int
    scale: str
    features: Prototypes
    distances: Float64Array
    is_high: BoolArray


@dataclass(frozen=True, eq=False)
class EditStatistics:
    """Sensor episodes, with the task model's beliefs and TD targets for them."""

    quantizer: Quantizer
    sensor_episodes: SensorEpisodes
    #: Per point: the belief, and the reward plus the discounted value of that belief.
    beliefs: Float64Array
    targets: Float64Array

    def extract_features(self, points: Int64Array, scale: str, compare: str) -> Prototypes:
        """Return the features, for `compare`, of the segments at `scale` that end at `points`."""
        log, frames = self.sensor_episodes
        metric = replace(self.quantizer.prototypes.metric, compare=compare)
        segments = self.quantizer.extract_segments(
            scale, frames, points, log.action_codes[points] == NONE
        )
        return Prototypes(metric, metric.extract_batch_features(segments))


def propose_refinements(
    statistics: EditStatistics,
    comparisons: Sequence[str],
    min_gap: float,
    discount: float,
    depth: int,
) -> Iterator[Proposal]:
    """Yield splits of the tokens with the highest prediction error, each at its best scale.

    Visits with the same state, token and next actions are divided into a high and a low class by
    outcome. A scale qualifies if a leave-one-out nearest-centroid classifier of the readings
    predicts the outcome.
    """
    candidates = []
    for points, outcomes in _find_high_variance_groups(statistics, min_gap, discount, depth):
        token = int(statistics.sensor_episodes.tokens[points[0]])
        is_high = outcomes > outcomes.mean()
        refinements = []
        for scale in SCALES:
            for compare in comparisons:
                features = statistics.extract_features(points, scale, compare)
                distances = dtw_matrix(features.series, normalize=True, progress=False)
                score = _score_split(distances**2, is_high, outcomes)
                refinements.append(_Refinement(score, token, scale, features, distances, is_high))
        # Among scales with similar scores, prefer the first, which is the simplest.
        best_score = max(refinement.score for refinement in refinements)
        if best_score > _CRITICAL_Z_SCORE:
            candidates.append(next(item for item in refinements if item.score >= 0.95 * best_score))
    candidates.sort(key=lambda candidate: -candidate.score)
    for _, token, scale, features, distances, is_high in candidates[:_MAX_REFINEMENTS]:
        prototypes = _compute_centroids(features, distances, is_high)
        rule = TokenRule((token,), (token, statistics.quantizer.next_token), prototypes, scale)
        yield Proposal("recut" if scale in PENALTY_FACTORS else "refine", rule)


def propose_joins(
    statistics: EditStatistics, splits: Sequence[Split], compare: str
) -> Iterator[Proposal]:
    """Yield two-action tokens for each state that was split by its preceding token."""
    tokens, log = statistics.sensor_episodes.tokens, statistics.sensor_episodes.log
    for split in splits:
        low, high = split.low.observation, split.high.observation
        if not (isinstance(low, int) and isinstance(high, int) and low != high):
            continue
        if split.low.action != split.high.action or not isinstance(split.observation, int):
            continue
        new_token = statistics.quantizer.next_token
        rule = TokenRule(
            (split.observation,), (new_token, new_token + 1), None, "two actions", (low, high)
        )
        rule = replace(rule, action=split.low.action)
        points = _subsample_evenly(np.flatnonzero(rule.find_matches(tokens, log)))
        if _has_both_classes(is_high := tokens[points - 1] == high):
            features = statistics.extract_features(points, rule.scale, compare)
            distances = dtw_matrix(features.series, normalize=True, progress=False)
            yield Proposal(
                "join", replace(rule, prototypes=_compute_centroids(features, distances, is_high))
            )


def propose_merges(statistics: EditStatistics, model: UDMModel) -> Iterator[Proposal]:
    """Yield merges of the tokens whose states have similar values and transitions."""
    alphabet = np.array(statistics.sensor_episodes.log.observations)
    dominant_observations, is_visited = (
        model.emissions.argmax(axis=1),
        model.visits.sum(axis=1) >= _MIN_VISITS,
    )
    values = model.values / (np.ptp(model.values) or 1)
    blocks = partition_states(values, list(model.transitions), _MERGING_TOLERANCE)
    for block in np.argsort(-np.bincount(blocks, is_visited), kind="stable"):
        members = np.flatnonzero((blocks == block) & is_visited)
        if len(tokens := tuple(np.unique(alphabet[dominant_observations[members]]).tolist())) > 1:
            representatives = np.arange(len(blocks))
            representatives[members] = members[0]
            block_indices = np.unique(representatives, return_inverse=True)[1].astype(np.int32)
            yield Proposal("merge", TokenRule(tokens, tokens[:1]), block_indices)


def transfer_beliefs(
    beliefs: Float64Array, proposal: Proposal, old_tokens: Int64Array, new_tokens: Int64Array
) -> Float64Array:
    """Map `beliefs` onto the edited model, in which a state has a copy per new token."""
    if proposal.blocks is not None:
        columns = beliefs @ np.eye(proposal.blocks.max() + 1)[proposal.blocks]
    else:
        masks = [
            old_tokens == new_tokens,
            *(
                (new_tokens == token) & (old_tokens != new_tokens)
                for token in proposal.rule.results
            ),
        ]
        columns = np.hstack([beliefs * mask[:, None] for mask in masks])
    return drop_unoccupied_states(columns)


def drop_unoccupied_states(beliefs: Float64Array) -> Float64Array:
    """Return `beliefs` without the states of negligible total probability, renormalized."""
    mass = beliefs.sum(axis=0)
    retained = beliefs[:, mass >= min(2, mass.max())] + 1e-9
    fractions: Float64Array = retained / retained.sum(axis=1, keepdims=True)
    return fractions


def _find_high_variance_groups(
    statistics: EditStatistics, min_gap: float, discount: float, depth: int
) -> list[tuple[Int64Array, Float64Array]]:
    """Return the visits and outcomes of the groups with the highest error, one per token."""
    log, tokens = statistics.sensor_episodes.log, statistics.sensor_episodes.tokens
    action_codes, points = np.append(log.action_codes, [NONE]), log.arrivals - 1
    groups = statistics.beliefs.argmax(axis=1)[points] * len(log.observations)
    groups = groups + log.observation_codes[points]
    scored_groups = []
    for lag in range(min(depth, _MAX_LAG) + 1):
        continues = action_codes[points + lag + 1] != NONE
        points = points[continues]
        futures = groups[continues] * len(log.actions) + action_codes[points + lag + 1]
        _, groups, sizes = np.unique(futures, return_inverse=True, return_counts=True)
        outcomes = statistics.targets[points + lag + 1]
        errors = (outcomes - (np.bincount(groups, outcomes) / sizes)[groups]) ** 2
        totals = np.bincount(groups, errors)
        for group in np.flatnonzero((sizes >= 2 * _MIN_VISITS) & (totals > sizes * min_gap**2)):
            members = _subsample_evenly(np.flatnonzero(groups == group))
            if _has_both_classes(outcomes[members] > outcomes[members].mean()):
                scored_groups.append(
                    (totals[group] * discount**lag, points[members], outcomes[members])
                )
    best_by_token: dict[int, tuple[Int64Array, Float64Array]] = {}
    for _, visits, visit_outcomes in sorted(
        scored_groups, key=lambda scored_group: -scored_group[0]
    ):
        best_by_token.setdefault(tokens[visits[0]], (visits, visit_outcomes))
    return list(best_by_token.values())[:_MAX_GROUPS]


def _subsample_evenly(items: Int64Array) -> Int64Array:
    return items.take(
        np.linspace(0, len(items) - 1, min(len(items), _MAX_COMPARED_VISITS)).astype(int)
    )


def _has_both_classes(is_high: BoolArray) -> bool:
    return _MIN_VISITS <= int(is_high.sum()) <= len(is_high) - _MIN_VISITS


def _score_split(
    squared_distances: Float64Array, is_high: BoolArray, outcomes: Float64Array
) -> float:
    """Return the z-score of the correlation of `outcomes` with the leave-one-out nearest class."""
    centroid_distances = []
    for side in (is_high, ~is_high):
        totals, other_counts = squared_distances @ side, side.sum() - side
        spread = (totals @ side - 2 * side * totals) / (2 * other_counts * (other_counts - 1))
        centroid_distances.append(totals / other_counts - spread)
    predicted_high = centroid_distances[0] < centroid_distances[1]
    if predicted_high.all() or not predicted_high.any():
        return 0.0
    return float(np.corrcoef(predicted_high, outcomes)[0, 1] * np.sqrt(len(outcomes)))


def _compute_centroids(
    features: Prototypes, distances: Float64Array, is_high: BoolArray
) -> Prototypes:
    """Return the DTW barycentres of the low class and of the high class."""
    centroids = []
    for members in (np.flatnonzero(~is_high), np.flatnonzero(is_high)):
        medoid = members[distances[np.ix_(members, members)].sum(axis=1).argmin()]
        series = features.series
        centroids.append(average(series.take(members), initial=series[int(medoid)], normalize=True))
    return Prototypes(features.metric, SeriesBatch.from_validated(centroids))
