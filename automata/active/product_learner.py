"""Compositional learning of interleaved systems (Labbaf, Groote, Hojjat and Mousavi, 2023).

Each action starts in a group of its own, and each group has its own learner. Two groups are merged
only on a proof that they interact: two words that differ only in the actions of one group, and
give different outputs for an action of the other.

In a large protocol, most actions look stateless until a deep state is known, and would join one
group in one round each. They are therefore pooled with such a group, the host, without a proof.
An action leaves the pool when it proves to be part of another component.
"""

from collections.abc import Callable

import numpy as np

from automata._core.active.query_cache import QueryCache
from automata.active.hypotheses import Hypothesis
from automata.active.learners import ActiveLearner, find_mismatch, query_outputs
from automata.active.product_hypothesis import (
    Component,
    compose_components,
    create_restricted_cache,
)
from automata.runtime.arrays import NONE, Int32Array

# A random probe word has each action _PROBE_REPETITIONS times, within these bounds on its length.
_PROBE_REPETITIONS, _MIN_PROBE_LENGTH, _MAX_PROBE_LENGTH = 4, 16, 256

# The first host is the only group with several actions. A group also becomes the host once this
# many counterexamples have enlarged it.
_MIN_HOST_GROWTH = 3

type _Block = tuple[int, ...]
#: Returns a learner for a group of actions, a query cache of the words over them, and a seed.
type ComponentLearnerFactory = Callable[[Int32Array, QueryCache, int], ActiveLearner]


class ProductLearner(ActiveLearner):
    """Learns a partition of the actions, and a Mealy machine for each group."""

    def __init__(
        self,
        create_learner: ComponentLearnerFactory,
        check_cancelled: Callable[[], None],
        cache: QueryCache,
        seed: int,
    ) -> None:
        self._create_learner = create_learner
        self._check_cancelled = check_cancelled
        self._cache = cache
        self._seed = seed
        self._rng = np.random.default_rng(seed)
        # Per action: the smallest action of its group, which identifies the group.
        self._groups = np.arange(cache.sul.n_actions, dtype=np.int32)
        self._is_pooled = np.zeros(len(self._groups), bool)
        # An action of the pool's host, or NONE.
        self._host = NONE
        # Per action: the number of counterexamples that have enlarged its group.
        self._growth_counts = np.zeros(len(self._groups), np.int64)
        # A block is a group or the pool, as a tuple of actions.
        self._learners: dict[_Block, ActiveLearner] = {}

    @property
    def n_states(self) -> int:
        return sum(learner.n_states for learner in self._learners.values())

    def build_hypothesis(self) -> None:
        actions = np.tile(np.arange(len(self._groups), dtype=np.int32), _PROBE_REPETITIONS)
        actions = np.resize(actions, max(len(actions), _MIN_PROBE_LENGTH))
        self._probe_groups(self._rng.permutation(actions)[:_MAX_PROBE_LENGTH])
        self._try_create_pool(int(np.bincount(self._groups).argmax()))
        self._build_components()

    def refine_hypothesis(self, word: Int32Array) -> bool:
        is_counterexample = False
        hypothesis = self.get_hypothesis()
        while (prefix := find_mismatch(self._cache, hypothesis, word)) is not None:
            is_counterexample = True
            action = int(prefix[-1])
            has_merged = False
            while not self._is_explained_by_group(prefix):
                self._merge_interacting_group(prefix)
                has_merged = True
            is_member = self._groups == self._groups[action]
            if self._is_pooled[action] and not is_member[self._host]:
                # The group leaves the pool if it has behaviour of its own that is still unknown.
                mismatch = find_mismatch(self._cache, hypothesis, prefix[is_member[prefix]])
                self._is_pooled[is_member] = mismatch is None
            block = next(block for block in self._list_blocks() if action in block)
            projection = prefix[np.isin(prefix, block)]
            if block not in self._learners:
                if has_merged:
                    self._growth_counts[is_member] = self._growth_counts[is_member].max() + 1
                    self._try_create_pool(action)
                    self._probe_groups(prefix)
            elif self._is_explained_by_group(projection):
                columns = np.searchsorted(block, projection).astype(np.int32)
                self._learners[block].refine_hypothesis(columns)
            else:
                self._merge_interacting_group(projection)
            self._build_components()
            hypothesis = self.get_hypothesis()
        return is_counterexample

    def get_hypothesis(self) -> Hypothesis:
        return _compose_tables(
            {block: learner.get_hypothesis() for block, learner in self._learners.items()}
        )

    def get_partial_hypothesis(self) -> Hypothesis | None:
        actions, outputs, _ = self._cache.export_runs(all_words=False)
        if not len(outputs):
            return None
        # A group without a hypothesis gets one state, with an observed output of each action.
        guesses = np.full((1, len(self._groups)), outputs[0], np.int32)
        guesses[0, actions[::-1]] = outputs[::-1]
        hypotheses = {}
        for block in self._list_blocks():
            row = np.ascontiguousarray(guesses[:, block])
            learner = self._learners.get(block)
            hypothesis = None if learner is None else learner.get_partial_hypothesis()
            hypotheses[block] = hypothesis or Hypothesis(np.zeros_like(row), row, None)
        return _compose_tables(hypotheses)

    def test_assumptions(self) -> Int32Array | None:
        for block, learner in self._learners.items():
            if (word := learner.test_assumptions()) is not None:
                return np.array(block, np.int32)[word]
        return None

    def _list_blocks(self) -> list[_Block]:
        blocks: dict[int, list[int]] = {}
        for action, group in enumerate(np.where(self._is_pooled, NONE, self._groups).tolist()):
            blocks.setdefault(group, []).append(action)
        return list(map(tuple, blocks.values()))

    def _build_components(self) -> None:
        old_learners = self._learners
        blocks = self._list_blocks()
        self._learners = {block: old_learners[block] for block in blocks if block in old_learners}
        for block in blocks:
            self._build_component(block)

    def _build_component(self, block: _Block) -> ActiveLearner:
        if block not in self._learners:
            actions, cache = np.array(block, np.int32), self._cache
            if len(block) < len(self._groups):
                cache = create_restricted_cache(self._cache, actions, self._check_cancelled)
                action_map = np.full(len(self._groups), NONE, np.int32)
                action_map[actions] = np.arange(len(actions))
                cache.copy_words(self._cache, action_map)
            self._learners[block] = self._create_learner(actions, cache, self._seed)
            self._learners[block].build_hypothesis()
        return self._learners[block]

    def _is_explained_by_group(self, word: Int32Array) -> bool:
        """Return whether the last output of `word` is that of its projection on the last group."""
        projection = word[self._groups[word] == self._groups[word[-1]]]
        return self._cache.query_output(projection) == self._cache.query_output(word)

    def _try_create_pool(self, host: int) -> None:
        """Pool the group of the action `host` with every single action that looks stateless."""
        is_only_group = np.count_nonzero(np.bincount(self._groups) > 1) == 1
        is_growing = self._growth_counts[host] >= _MIN_HOST_GROWTH
        if not (is_growing or (is_only_group and self._host == NONE)):
            return
        self._growth_counts[:] = 0
        if self._host != NONE:
            self._is_pooled[self._groups == self._groups[self._host]] = False
        else:
            for block in self._list_blocks():
                if len(block) == 1:
                    self._is_pooled[block] = self._build_component(block).n_states == 1
        self._host = host
        self._is_pooled[self._groups == self._groups[host]] = True

    def _merge_groups(self, actions: Int32Array) -> None:
        groups = np.unique(self._groups[actions])
        is_member = np.isin(self._groups, groups)
        self._groups[is_member] = groups[0]
        has_host = self._host != NONE and is_member[self._host]
        self._is_pooled[is_member] = has_host or self._is_pooled[is_member].all()

    def _merge_interacting_group(self, word: Int32Array) -> None:
        """Merge the group of the last action, whose output differs in its projection of `word`."""
        groups = self._groups[word]
        other_groups = np.setdiff1d(groups, groups[-1:])
        output = self._cache.query_output(word)
        # Invariant: deleting `other_groups[:low]` retains the output, and `[:high]` changes it.
        low, high = 0, len(other_groups)
        while low + 1 < high:
            middle = (low + high) // 2
            if self._cache.query_output(word[~np.isin(groups, other_groups[:middle])]) == output:
                low = middle
            else:
                high = middle
        self._merge_groups(np.array([other_groups[low], groups[-1]]))

    def _probe_groups(self, word: Int32Array) -> None:
        """Delete each group from `word`, or insert it, and merge it with those that it affects."""
        if len(self._list_blocks()) == 1:
            return
        outputs = query_outputs(self._cache, word)
        is_probed = ~self._is_pooled | (self._groups == self._groups[self._host])
        for group in self._rng.permutation(np.unique(self._groups[is_probed])).tolist():
            is_retained = self._groups[word] != group
            if self._groups[group] != group or not is_retained.any():
                continue
            variant = word[is_retained]
            if is_retained.all():
                positions = [0, int(self._rng.integers(len(word)))]
                actions = np.flatnonzero(self._groups == group)
                variant = np.insert(word, positions, self._rng.choice(actions, 2))
            variant_outputs = query_outputs(self._cache, variant)[self._groups[variant] != group]
            affected_actions = word[is_retained][variant_outputs != outputs[is_retained]]
            self._merge_groups(np.append(affected_actions, np.int32(group)))


def _compose_tables(hypotheses: dict[_Block, Hypothesis]) -> Hypothesis:
    return compose_components(
        [Component(np.array(block, np.int32), hypotheses[block]) for block in sorted(hypotheses)]
    )
