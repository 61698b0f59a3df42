"""A heuristic matching of the states of two similar tables, which leaves few differences."""

import heapq
from collections import Counter

import numpy as np

from automata.active.hypotheses import Hypothesis
from automata.runtime.arrays import NONE, Int32Array

# A signature has a state's outputs, and those of its successors for some pairs of actions.
_MAX_ACTION_PAIRS = 128
# The number of table entries that attempts to improve the first matching may visit.
_MAX_WORK = 500_000

type _Pair = tuple[int, int]


def match_states(old: Hypothesis, new: Hypothesis) -> dict[int, int]:
    """Return an injective map from some states of `old` to states of `new`, with 0 mapped to 0.

    Pairs that a common transition reaches are matched best first. A changed target suggests a
    wrong pair, so the pairs next to a difference are then excluded one at a time.
    """
    matcher = _Matcher(old, new)
    excluded: set[_Pair] = set()
    matches = matcher.build_matching(excluded)
    cost, suspects = matcher.evaluate_matching(matches)
    for _ in range(_MAX_WORK // (old.targets.size + new.targets.size)):
        if cost <= 1 or not suspects:
            break
        pair = suspects.pop(0)
        candidate = matcher.build_matching(excluded | {pair})
        candidate_cost, candidate_suspects = matcher.evaluate_matching(candidate)
        if candidate_cost < cost:
            matches, cost, suspects = candidate, candidate_cost, candidate_suspects
            excluded.add(pair)
    return matches


class _Matcher:
    def __init__(self, old: Hypothesis, new: Hypothesis) -> None:
        self._old, self._new = old, new
        self._old_targets, self._new_targets = old.targets.tolist(), new.targets.tolist()
        columns = np.flatnonzero((old.targets != NONE).any(axis=0))
        self._old_signatures = _compute_signatures(old, columns)
        self._new_signatures = _compute_signatures(new, columns)
        # States with the same unique signature are candidates even without a matched predecessor.
        old_states, new_states = map(
            _index_unique_rows, (self._old_signatures, self._new_signatures)
        )
        self._twins = [
            (state, new_states[key]) for key, state in old_states.items() if key in new_states
        ]

    def build_matching(self, excluded: set[_Pair]) -> dict[int, int]:
        matches: dict[int, int] = {}
        matched_states = set()
        votes: Counter[_Pair] = Counter()
        # Per entry: the distance between the signatures, minus the votes, and the pair.
        heap = sorted([(-1, 0, (0, 0)), *((0, 0, pair) for pair in self._twins)])
        while heap:
            old_state, state = pair = heapq.heappop(heap)[2]
            if old_state in matches or state in matched_states or pair in excluded:
                continue
            matches[old_state] = state
            matched_states.add(state)
            successors = Counter(
                zip(self._old_targets[old_state], self._new_targets[state], strict=True)
            )
            for pair, count in successors.items():
                if pair[0] != NONE and pair[0] not in matches and pair[1] not in matched_states:
                    votes[pair] += count
                    distance = np.count_nonzero(
                        self._old_signatures[pair[0]] != self._new_signatures[pair[1]]
                    )
                    heapq.heappush(heap, (int(distance), -votes[pair], pair))
        return matches

    def evaluate_matching(self, matches: dict[int, int]) -> tuple[int, list[_Pair]]:
        """Return the number of differences, and the pairs next to one, the most frequent first."""
        old, new = self._old, self._new
        old_states, states = np.array(list(matches.items())).T
        images = np.full(len(old.targets) + 1, NONE)
        images[old_states] = states
        old_targets = old.targets[old_states]
        is_defined = old_targets != NONE
        is_retargeted = (images[old_targets] != new.targets[states]) & is_defined
        counts = is_retargeted.sum(axis=1)
        if old.labels is not None and new.labels is not None:
            counts += old.labels[old_states] != new.labels[states]
        else:
            counts += ((old.outputs[old_states] != new.outputs[states]) & is_defined).sum(axis=1)
        blame = np.bincount(old_targets[is_retargeted], minlength=len(old.targets))
        blame[old_states] += counts
        suspects = [
            (state, matches[state])
            for state in np.argsort(-blame, kind="stable").tolist()
            if state and blame[state] and state in matches
        ]
        unmatched_count = len(old.targets) + len(new.targets) - 2 * len(matches)
        return int(counts.sum()) + unmatched_count, suspects


def _compute_signatures(table: Hypothesis, columns: np.ndarray) -> Int32Array:
    pair_count = len(columns) ** 2
    pairs = np.linspace(0, pair_count - 1, min(pair_count, _MAX_ACTION_PAIRS), dtype=np.int64)
    first, second = (columns[indices] for indices in np.divmod(pairs, max(1, len(columns))))
    blocks = [table.outputs[:, columns], table.outputs[table.targets[:, first], second]]
    if table.labels is not None:
        blocks.append(table.labels[:, None])
    return np.hstack(blocks)


def _index_unique_rows(rows: Int32Array) -> dict[bytes, int]:
    keys = [row.tobytes() for row in rows]
    counts = Counter(keys)
    return {key: index for index, key in enumerate(keys) if counts[key] == 1}
