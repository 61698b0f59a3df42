"""Utile suffix memory (McCallum, 1995) and U-Tree (McCallum, 1996).

The states of both agents are the leaves of a decision tree over the recent history.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
lazy import networkx as nx
lazy from scipy import sparse

from automata._core.control import rollout
from automata._core.control.ks_test import find_best_split
from automata.control.agents.base import Agent, CancelCheck
from automata.control.agents.decision_tree import (
    MISSING,
    DecisionTree,
    FeatureEncoder,
    HistoryBuffer,
    SplitTest,
)
from automata.control.episodes import Episodes, EpisodesLike
from automata.control.rollout import Codebook, EnvironmentAdapter
from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from automata.runtime.pickling import State, export_array, pickle_as_state
from automata.runtime.validation import check_float, check_int, require_table_fits
from automata.stochastic.validation import check_finite_array
lazy from automata.draw.subgraph import Graph

_MIN_SAMPLE_SIZE = 20
_THRESHOLD_COUNT = 15
_ROUNDS_PER_TRIAL = 2
_MAX_SWEEPS = 2_000
_MAX_LAG = 1_000

#: Candidate splits of a leaf: the tests of each, the group codes [candidate][step], and the number
#: of groups.
type _Candidates = tuple[Sequence[tuple[SplitTest, ...]], Int32Array, int]


class _SplitCandidate(NamedTuple):
    statistic: float
    leaf: int
    tests: tuple[SplitTest, ...]
    #: One point of the group whose returns differ, and all the points of the leaf.
    point: int
    points: Int64Array
    action: int
    means: tuple[float, float]


@dataclass(kw_only=True, eq=False, repr=False)
class TreeAgent(Agent):
    """Base class of the instance-based agents, which split leaves whose returns are a mixture.

    Parameters
    ----------
    fringe
        The depth of the candidate tests below a leaf.
    level
        The significance level of each round, divided among all of its Kolmogorov-Smirnov tests
        (Bonferroni correction).
    resolution
        Ignore differences in mean return below this fraction of the reward range.
    max_states
        The number of leaves at which splitting stops.
    exploration
        The probability of a random action in training.
    trial_steps, window
        The number of steps between rounds, and the number of recent trials that are stored.

    Attributes
    ----------
    splits
        The reason for each split, as text.
    """

    _has_atomic_observations: ClassVar[bool]

    fringe: int = 1
    level: float = 0.01
    resolution: float = 0.025
    max_states: int = 200
    exploration: float = 0.3
    trial_steps: int = 2_000
    window: int = 10

    @property
    def size(self) -> int:
        return self.tree.n_leaves if len(self._values) else 0

    @property
    def features_used(self) -> set[int]:
        """The indices of the observation features that the tree tests."""
        return {node.test.column - 1 for node in self.tree.nodes if node.test and node.test.column}

    def fit(
        self,
        episodes: EpisodesLike,
        *,
        rounds: int = 50,
        timeout: float | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Reset the agent, and grow the tree from logged episodes until a round splits no leaf.

        Parameters
        ----------
        episodes
            `Episodes`, or a list that its constructor accepts.
        rounds
            The maximum number of rounds.
        timeout
            Stop after this many seconds, and retain what has been learned.
        progress
            Whether to report progress.

        Returns
        -------
        TreeAgent
            This agent.

        Raises
        ------
        LimitError
            If `timeout` expires before the first round is complete.
        AutomataError
            If the log has no steps, or its observations differ in their number of features.
        """
        rounds = check_int("rounds", rounds, min_value=1)
        with self._start_fit(episodes, timeout, progress) as (log, budget):
            self._store_trial(log)
            self._run_rounds(rounds, budget.check_cancelled)
        return self

    def action_values(self, episodes: EpisodesLike) -> Float64Array:
        """Return the predicted return `[point][action]` at each point of `episodes`."""
        self._require_trained()
        log = self._recode_episodes(episodes)
        values = np.empty((len(log.rewards), len(self.actions)))
        for leaf, points in self.tree.partition_points(
            HistoryBuffer(self._features.encode_log(log), log.action_codes)
        ):
            values[points] = self._values[leaf]
        return values

    def explain(self) -> str:
        """Return the reason for each split, one per line."""
        return self._format_splits(self.splits)

    def to_networkx(self) -> Graph:
        """Return the tree as a graph, without the leaves in which no stored step has an action."""
        self._require_trained()
        graph: Graph = nx.MultiDiGraph(start=0)
        graph.graph["caption"] = "Follow the tests to a leaf, which has an action and its value."
        for node_index, node in enumerate(self.tree.nodes):
            values = self._values[node_index]
            if node.test is not None:
                graph.add_node(node_index, label=self._format_test(node.test))
            elif values.any() or not node_index:
                label = f"do {self.actions[values.argmax()]}: {values.max():.3g}"
                graph.add_node(node_index, label=label)
        for node_index, node in enumerate(self.tree.nodes):
            for key, child in [*node.children.items(), (None, node.default_child)]:
                if node.test is not None and child in graph:
                    graph.add_edge(node_index, child, label=self._format_branch(node.test, key))
        return graph

    def _format_test(self, test: SplitTest) -> str:
        if not test.column:
            return "last action" if not test.lag else f"action {test.lag + 1} ago"
        subject = (
            "observation" if len(self._features.codebooks) == 1 else f"feature {test.column - 1}"
        )
        return f"{subject} {test.lag} ago" if test.lag else subject

    def _format_branch(self, test: SplitTest, key: float | None) -> str:
        if test.threshold is not None:
            return f"{'>' if key else '≤'} {test.threshold:.4g}"
        if key is None or key == MISSING:
            return "other" if key is None else "none"
        codebook = self._features.codebooks[test.column - 1] if test.column else None
        return str((self.actions if codebook is None else codebook.symbols)[int(key)])

    def _check_settings(self) -> None:
        self._require_discount_below_one()
        for name in ("max_states", "trial_steps", "window"):
            setattr(self, name, check_int(name, getattr(self, name), min_value=1))
        for name in ("level", "resolution", "exploration"):
            setattr(self, name, check_float(name, getattr(self, name), max_value=1))

    def _get_state_limit(self) -> int:
        return self.max_states

    def _reset_model(self) -> None:
        super()._reset_model()
        self.tree = DecisionTree()
        self._features = FeatureEncoder(is_atomic=self._has_atomic_observations)
        self.splits: list[str] = []
        #: [node][action]
        self._values = np.zeros((0, 0))
        self._trials: list[tuple[Any, ...]] = []

    def _run_trial(
        self,
        adapter: EnvironmentAdapter,
        steps_done: int,
        steps: int,
        seed: int,
        check_cancelled: CancelCheck,
    ) -> Episodes:
        adapter.reset_codebook()
        policy = rollout.Policy(len(self.actions), 1.0, seed)
        if self.size:
            policy = self._create_policy(adapter.codebook, self.exploration, seed)
        log = adapter.collect_episodes(
            policy, min(self.trial_steps, steps - steps_done), check_cancelled=check_cancelled
        )
        self._store_trial(log)
        self._run_rounds(_ROUNDS_PER_TRIAL, check_cancelled)
        return log

    def _store_trial(self, log: Episodes) -> None:
        trial = (
            self._features.encode_log(log),
            log.action_codes,
            log.rewards,
            log.discounts(self.discount),
        )
        self._trials = [*self._trials, trial][-self.window :]

    def _run_rounds(self, rounds: int, check_cancelled: CancelCheck) -> None:
        columns, action_codes, rewards, discounts = map(np.hstack, zip(*self._trials, strict=True))
        history, next_actions = (
            HistoryBuffer(columns, action_codes),
            np.append(action_codes[1:], [NONE]),
        )
        step_rewards = rewards[action_codes != NONE]
        min_gap = self.resolution * float(np.ptp(step_rewards) or abs(step_rewards[0]))
        for remaining_rounds in reversed(range(rounds + 1)):
            leaves = dict(self.tree.partition_points(history))
            scores = self._update_values(leaves, next_actions, rewards, discounts)
            if not remaining_rounds or not self._split_leaves(
                leaves, history, next_actions, scores, min_gap, check_cancelled
            ):
                return
            self._has_completed_round = True

    def _update_values(
        self,
        leaves: dict[int, Int64Array],
        next_actions: Int32Array,
        rewards: Float64Array,
        discounts: Float64Array,
    ) -> Float64Array:
        """Run value iteration over the leaves; return the one-step return from each point."""
        n_nodes, n_actions = len(self.tree.nodes), len(self.actions)
        leaf_indices, points = (
            np.empty(len(next_actions), np.int64),
            np.flatnonzero(next_actions != NONE),
        )
        for leaf, members in leaves.items():
            leaf_indices[members] = leaf
        rows = next_actions[points] * n_nodes + leaf_indices[points]
        counts = np.bincount(rows, minlength=n_actions * n_nodes)
        mean_rewards = np.bincount(
            rows, rewards[points + 1] / counts[rows], n_actions * n_nodes
        ).reshape(n_actions, n_nodes)
        weights = discounts[points + 1] / counts[rows]
        transitions = sparse.csr_array(
            (weights, (rows, leaf_indices[points + 1])), (n_actions * n_nodes, n_nodes)
        )
        tried, state_values = counts.reshape(n_actions, n_nodes) > 0, np.zeros(n_nodes)
        mean_rewards[~tried & tried.any(axis=0)] = -np.inf
        for _ in range(_MAX_SWEEPS):
            values = mean_rewards + (transitions @ state_values).reshape(n_actions, n_nodes)
            previous_values, state_values = state_values, values.max(axis=0)
            if abs(state_values - previous_values).max() <= 1e-6 * abs(state_values).max():
                break
        # An untried action gets a value just below those of the leaf's tried actions.
        min_values = np.where(values > -np.inf, values, np.inf).min(axis=0)
        self._values = np.maximum(values, np.nextafter(min_values, -np.inf)).T.copy()
        return np.append(rewards[1:] + discounts[1:] * state_values[leaf_indices[1:]], 0)

    def _split_leaves(
        self,
        leaves: dict[int, Int64Array],
        history: HistoryBuffer,
        next_actions: Int32Array,
        scores: Float64Array,
        min_gap: float,
        check_cancelled: CancelCheck,
    ) -> bool:
        candidates, n_tests, n_nodes = [], 0, len(self.tree.nodes)
        for leaf, members in leaves.items():
            points = members[next_actions[members] != NONE]
            if len(points) < 2 * _MIN_SAMPLE_SIZE or len(leaves) >= self.max_states:
                continue
            points = points[np.lexsort((scores[points], next_actions[points]))]
            offsets = np.searchsorted(next_actions[points], np.arange(len(self.actions) + 1))
            for paths, groups, n_groups in self._generate_candidates(leaf, history, points):
                check_cancelled()
                count, statistic, path_index, step, *means = find_best_split(
                    groups, n_groups, scores[points], offsets, _MIN_SAMPLE_SIZE, min_gap
                )
                n_tests += count
                point = int(points[step])
                candidates.append(
                    _SplitCandidate(
                        statistic,
                        leaf,
                        paths[path_index],
                        point,
                        members,
                        int(next_actions[point]),
                        (means[0], means[1]),
                    )
                )
        # The p-value of the Kolmogorov-Smirnov distance is at most 2 * exp(-2 * statistic).
        critical_value = math.log(2 * max(n_tests, 1) / max(self.level, 1e-300)) / 2
        for candidate in sorted(
            candidates, key=lambda candidate: (len(candidate.tests), -candidate.statistic)
        ):
            is_leaf = self.tree.nodes[candidate.leaf].test is None
            if (
                candidate.statistic > critical_value
                and is_leaf
                and self.tree.n_leaves < self.max_states
            ):
                self._promote_fringe(candidate, history)
        return len(self.tree.nodes) > n_nodes

    def _promote_fringe(self, candidate: _SplitCandidate, history: HistoryBuffer) -> None:
        """Add the fringe path of `candidate` to the tree, with the siblings of its nodes."""
        leaf, points, conditions = candidate.leaf, candidate.points, []
        for test in candidate.tests:
            outcomes = history.compute_outcomes(test, points)
            key = float(history.compute_outcomes(test, np.array([candidate.point]))[0])
            keys, counts = np.unique(outcomes, return_counts=True)
            frequent_keys = (
                [1.0] if test.threshold is not None else keys[counts >= _MIN_SAMPLE_SIZE].tolist()
            )
            node = self.tree.split_leaf(leaf, test, frequent_keys)
            leaf, points = node.children.get(key, node.default_child), points[outcomes == key]
            conditions.append(f"{self._format_test(test)} is {self._format_branch(test, key)}")
        self.splits.append(
            f"In node {candidate.leaf}, {self.actions[candidate.action]} returns "
            f"{candidate.means[0]:.3g} if {' and '.join(conditions)}, but "
            f"{candidate.means[1]:.3g} otherwise."
        )

    @abstractmethod
    def _generate_candidates(
        self, leaf: int, history: HistoryBuffer, points: Int64Array
    ) -> Iterator[_Candidates]: ...

    def _create_codebook(self) -> Codebook:
        self._require_trained()
        return Codebook()

    def _create_greedy_policy(self, codebook: Codebook, seed: int) -> rollout.Policy:
        return self._create_policy(codebook, 0.0, seed)

    def _create_policy(self, codebook: Codebook, exploration: float, seed: int) -> rollout.Policy:
        rows: list[list[float]] = []
        history_length = 1 + max(node.test.lag if node.test else 0 for node in self.tree.nodes)

        def find_next_leaf(action: int, observation: int) -> int:
            row = [
                MISSING if action == NONE else action,
                *self._features.encode_observation(codebook.symbols[observation]),
            ]
            rows[:] = [row] if action == NONE else [*rows[-history_length:], row]
            return self.tree.find_leaf(rows)

        return rollout.CallbackPolicy(find_next_leaf, self._values, exploration, seed)

    def _export_model(self) -> dict[str, Any]:
        return {
            "features": self._features.to_json(),
            "tree": self.tree.to_json(),
            "values": export_array(self._values),
            "splits": self.splits,
        }

    def _import_model(self, saved_fields: dict[str, Any]) -> None:
        self._features.load_json(saved_fields["features"])
        sizes = [
            None if codebook is None else len(codebook.symbols)
            for codebook in self._features.codebooks
        ]
        self.tree = DecisionTree.from_json(saved_fields["tree"], [len(self.actions), *sizes])
        shape = len(self.tree.nodes), len(self.actions)
        self._values = check_finite_array("values", saved_fields["values"], shape)
        self.splits = list(map(str, saved_fields["splits"]))

    def _get_training_state(self) -> State:
        return super()._get_training_state() | {"trials": self._trials}

    def _set_training_state(self, state: State) -> None:
        super()._set_training_state(state)
        self._trials = state["trials"]


@pickle_as_state("control.usm")
@dataclass(kw_only=True, eq=False, repr=False)
class USM(TreeAgent):
    """Utile suffix memory, which tests observations and actions in order of recency.

    The parameters are those of `TreeAgent`.
    """

    representation: ClassVar[str] = "usm"
    _has_atomic_observations: ClassVar[bool] = True

    fringe: int = 4

    def _check_settings(self) -> None:
        super()._check_settings()
        self.fringe = check_int("fringe", self.fringe, min_value=1, max_value=_MAX_LAG)

    def _generate_candidates(
        self, leaf: int, history: HistoryBuffer, points: Int64Array
    ) -> Iterator[_Candidates]:
        first, groups = self.tree.nodes[leaf].depth, np.zeros(len(points), np.int64)
        path: tuple[SplitTest, ...] = ()
        for depth in range(first, first + self.fringe):
            path += (SplitTest(1 - depth % 2, depth // 2),)
            codes = _to_group_codes(history.compute_outcomes(path[-1], points))
            groups = np.unique(groups * (int(codes.max()) + 1) + codes, return_inverse=True)[1]
            yield [path], groups.astype(np.int32)[None], int(groups.max()) + 1


@pickle_as_state("control.u_tree")
@dataclass(kw_only=True, eq=False, repr=False)
class UTree(TreeAgent):
    """U-Tree: each node tests the feature and the lag that best separate the returns.

    The features are the action and the elements of a tuple or array observation. A float feature is
    compared with thresholds. The other parameters are those of `TreeAgent`.

    Parameters
    ----------
    history
        The maximum lag of a test, in steps.
    fringe
        1 or 2. With 2, every pair of tests is also tried, which finds features that are relevant
        only jointly.
    """

    representation: ClassVar[str] = "u_tree"
    _has_atomic_observations: ClassVar[bool] = False

    history: int = 6

    def _accepts_real_observations(self) -> bool:
        return True

    def _check_settings(self) -> None:
        super()._check_settings()
        self.fringe = check_int("fringe", self.fringe, min_value=1, max_value=2)
        self.history = check_int("history", self.history, max_value=_MAX_LAG)

    def _generate_candidates(
        self, leaf: int, history: HistoryBuffer, points: Int64Array
    ) -> Iterator[_Candidates]:
        tests: list[SplitTest] = []
        rows = []
        for lag in range(self.history + 1):
            lag_tests, groups = self._create_tests(
                lag, history.read_column(slice(None), lag, points)
            )
            yield [(test,) for test in lag_tests], groups, int(groups.max()) + 1
            if self.fringe > 1:
                tests += lag_tests
                rows.append(groups)
                require_table_fits(len(tests), len(points))
        single_groups = np.vstack(rows) if rows else None
        for test_index, test in enumerate(tests[:-1]):
            assert single_groups is not None
            size, later_groups = (
                int(single_groups[test_index].max()) + 1,
                single_groups[test_index + 1 :],
            )
            require_table_fits(n_groups := size * (int(later_groups.max()) + 1), 4)
            pairs = [(test, second_test) for second_test in tests[test_index + 1 :]]
            yield pairs, later_groups * np.int32(size) + single_groups[test_index], n_groups

    def _create_tests(self, lag: int, values: Float64Array) -> tuple[list[SplitTest], Int32Array]:
        is_real = np.array([False, *(codebook is None for codebook in self._features.codebooks)])
        tests = [SplitTest(column, lag) for column in np.flatnonzero(~is_real).tolist()]
        groups = [_to_group_codes(values[~is_real])]
        for column in np.flatnonzero(is_real).tolist():
            sorted_values = np.sort(values[column][values[column] > MISSING])
            quantile_indices = (
                np.arange(1, _THRESHOLD_COUNT + 1) * len(sorted_values) // (_THRESHOLD_COUNT + 1)
            )
            thresholds = (
                np.unique(sorted_values[quantile_indices]) if len(sorted_values) else sorted_values
            )
            tests += [SplitTest(column, lag, threshold) for threshold in thresholds.tolist()]
            groups.append((values[column] > thresholds[:, None]).astype(np.int32))
        return tests, np.ascontiguousarray(np.vstack(groups))


def _to_group_codes(values: Float64Array) -> Int32Array:
    return np.maximum(values + 1, 0).astype(np.int32)
