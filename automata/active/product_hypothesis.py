"""The hypothesis of a product, and its conformance tests, neither of which expands its states."""

from array import array
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from automata._core.active.conformance import TestRunner
from automata._core.active.query_cache import QueryCache
from automata._core.active.sul import SUL
from automata._core.machines import transition_table
from automata.active.hypotheses import ConsistencyReport, Hypothesis
from automata.active.learners import query_outputs
from automata.active.pipeline import TestPipeline
from automata.machines.base import make_single_offsets
from automata.machines.product import project_offsets
from automata.runtime.arrays import NONE, Int32Array, Int64Array
from automata.runtime.limits import MAX_CACHED_WORDS

# Tests are generated in batches that double in size, since most hypotheses fail an early test.
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 16, 1024


class Component(NamedTuple):
    """A hypothesis over a subset of the actions. Column i belongs to the action `actions[i]`."""

    actions: Int32Array
    hypothesis: Hypothesis


class ProductHypothesis(Hypothesis):
    """The interleaving of Mealy tables whose actions are disjoint.

    Each column of `targets` and `outputs` refers to the states of the component that has its
    action, and is padded with NONE.
    """

    components: Sequence[Component]

    @classmethod
    def from_components(cls, components: Sequence[Component]) -> Self:
        """Return the product of `components`, whose actions must partition the alphabet."""
        row_count = max(len(hypothesis.targets) for _, hypothesis in components)
        action_count = sum(len(actions) for actions, _ in components)
        targets, outputs = np.full((2, row_count, action_count), NONE, np.int32)
        for actions, hypothesis in components:
            targets[: len(hypothesis.targets), actions] = hypothesis.targets
            outputs[: len(hypothesis.targets), actions] = hypothesis.outputs
        product = cls(targets, outputs, None)
        product.components = components
        return product

    @cached_property
    def _owners(self) -> Int32Array:
        owners = np.empty(self.targets.shape[1], np.int32)
        for index, (actions, _) in enumerate(self.components):
            owners[actions] = index
        return owners

    def trace_transitions(self, word: Int32Array, offsets: Int64Array | None = None) -> Int32Array:
        offsets = make_single_offsets(word) if offsets is None else offsets
        transitions = word.copy()
        owners = self._owners[word]
        for index, (_, hypothesis) in enumerate(self.components):
            if len(hypothesis.targets) > 1:
                is_selected = owners == index
                transitions[is_selected] = transition_table.trace_transitions(
                    self.targets, word[is_selected], project_offsets(is_selected, offsets), 0
                )
        return transitions

    def check_consistency(self, cache: QueryCache) -> ConsistencyReport:
        # Only maximal words are exported, so a shared prefix is counted once per run.
        actions, outputs, offsets = cache.export_runs(all_words=False)
        transitions = self.trace_transitions(actions, offsets)
        counts = np.bincount(transitions, minlength=self.targets.size).reshape(self.targets.shape)
        errors = np.flatnonzero((self.outputs.ravel()[transitions] != outputs) & (outputs != NONE))
        if not len(errors):
            return ConsistencyReport(None, 0, counts)
        starts = offsets[np.searchsorted(offsets, errors, side="right") - 1]
        shortest = np.argmin(errors - starts)
        return ConsistencyReport(
            actions[starts[shortest] : errors[shortest] + 1].copy(), len(errors), counts
        )


def compose_components(components: Sequence[Component]) -> Hypothesis:
    """Return the product of `components`, or the table of a single one."""
    if len(components) == 1:
        return components[0].hypothesis
    return ProductHypothesis.from_components(components)


def get_components(hypothesis: Hypothesis) -> Sequence[Component]:
    """Return the components of a product, or any other hypothesis as its only component."""
    if isinstance(hypothesis, ProductHypothesis):
        return hypothesis.components
    return [Component(np.arange(hypothesis.targets.shape[1], dtype=np.int32), hypothesis)]


def create_restricted_cache(
    cache: QueryCache, actions: Int32Array, check_cancelled: Callable[[], None]
) -> QueryCache:
    """Return a cache of the words over `actions`, whose queries go through `cache`."""
    sul = SUL(tuple(actions.tolist()), int, False)
    if cache.sul.last_output_only:
        sul.use_function(lambda word: cache.query_output(np.array(word, np.int32)), True)
    elif cache.sul.is_stepwise and not cache.requires_vote:
        prefix = array("i")

        def query_step(action: int) -> int:
            prefix.append(action)
            return cache.query_output(prefix)  # type: ignore[arg-type]

        sul.use_steps(prefix.clear, query_step)
    else:
        sul.use_function(
            lambda word: query_outputs(cache, np.array(word, np.int32)).tolist(), False
        )
    return QueryCache(sul, MAX_CACHED_WORDS, check_cancelled)


class ProductTestRunner:
    """Runs the tests of a product, with the interface of `TestRunner`.

    A complete suite tests each component alone. A random test interleaves one test of each
    component, so it also tests that they are independent.
    """

    def __init__(
        self,
        cache: QueryCache,
        hypothesis: ProductHypothesis,
        seed: int,
        check_cancelled: Callable[[], None],
    ) -> None:
        #: Runs the interleaved tests.
        self.executor: QueryCache | TestPipeline = cache
        self._rng = np.random.default_rng(seed)
        self._interleaved_count = 0
        components = join_stateless_components(hypothesis.components)
        self._actions = [actions for actions, _ in components]
        self._runners = [
            TestRunner(
                create_restricted_cache(cache, actions, check_cancelled),
                *table,
                int(self._rng.integers(2**63)),
            )
            for actions, table in components
        ]
        #: The shape of the largest component's table, which sets the default test counts.
        self.shape = max((table.targets for _, table in components), key=np.size).shape

    @property
    def n_passed(self) -> int:
        """The number of passed tests."""
        return self._interleaved_count + sum(runner.n_passed for runner in self._runners)

    def run_exhaustive(self, middle_length: int, all_suffixes: bool) -> Int32Array | None:
        """Run `TestRunner.run_exhaustive` on each component."""
        for actions, runner in zip(self._actions, self._runners, strict=True):
            if (word := runner.run_exhaustive(middle_length, all_suffixes)) is not None:
                return actions[word]
        return None

    def run_random_wp(self, count: int, length: int) -> Int32Array | None:
        """Run `count` interleavings of random Wp tests."""
        return self._run_interleavings(count, length, is_walk=False)

    def run_random_walks(self, steps: int, length: int) -> Int32Array | None:
        """Run interleavings of random words, with about `steps` actions in total."""
        count = max(1, steps // (length * len(self._runners)))
        return self._run_interleavings(count, length, is_walk=True)

    def _run_interleavings(self, count: int, length: int, *, is_walk: bool) -> Int32Array | None:
        batch_size = _MIN_BATCH_SIZE
        while count:
            batch_size = min(batch_size, count, 1 + _MAX_BATCH_SIZE**2 // length)
            tests = self._generate_interleavings(batch_size, length, is_walk)
            passed_count, word = self.executor.run_tests(*tests)
            self._interleaved_count += passed_count
            if word is not None:
                return word
            count -= batch_size
            batch_size = min(2 * batch_size, _MAX_BATCH_SIZE)
        return None

    def _generate_interleavings(
        self, count: int, length: int, is_walk: bool
    ) -> tuple[Int32Array, Int32Array, Int64Array]:
        """Return the actions, the expected outputs and the offsets of `count` tests."""
        action_blocks, output_blocks, time_blocks = [], [], []
        total_offsets = np.zeros(count + 1, np.int64)
        for action_codes, runner in zip(self._actions, self._runners, strict=True):
            actions, outputs, offsets = runner.generate_tests(count, length, is_walk)
            test_indices = np.repeat(np.arange(count), np.diff(offsets))
            # Test i takes place in the interval [i, i + 1). The random exponent lets one component
            # run mostly before another, which then meets its deep states.
            exponents = np.exp(self._rng.uniform(-1.5, 1.5, count))[test_indices]
            fractions = self._rng.random(len(actions)) ** exponents / 2
            time_blocks.append(np.sort(test_indices + fractions))
            action_blocks.append(action_codes[actions])
            output_blocks.append(outputs)
            total_offsets += offsets
        order = np.argsort(np.concatenate(time_blocks), kind="stable")
        return (
            np.concatenate(action_blocks)[order],
            np.concatenate(output_blocks)[order],
            total_offsets,
        )


def join_stateless_components(components: Sequence[Component]) -> list[Component]:
    """Join the components with one state, so that they do not dominate an interleaving."""
    stateful = [component for component in components if len(component.hypothesis.targets) > 1]
    stateless = [component for component in components if len(component.hypothesis.targets) == 1]
    if not stateless:
        return stateful
    outputs = np.hstack([hypothesis.outputs for _, hypothesis in stateless])
    actions = np.concatenate([actions for actions, _ in stateless])
    return [*stateful, Component(actions, Hypothesis(np.zeros_like(outputs), outputs, None))]
