"""Runs conformance tests ahead of time on an `InstancePool`, and evaluates them in order."""

from collections import deque
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from automata._core.active.query_cache import QueryCache
from automata.active.instance_pool import InstancePool, PendingRun
from automata.data import Alphabet
from automata.runtime.arrays import NONE, Int32Array, Int64Array

# Most hypotheses fail an early test, which wastes the runs ahead of it. So the window grows by one
# run for each _GROWTH_INTERVAL passed tests, up to _RUNS_PER_INSTANCE for each instance.
_GROWTH_INTERVAL = 2
_RUNS_PER_INSTANCE = 2
_MAX_QUEUED_TESTS = 4096


class _Test(NamedTuple):
    word: list[int]
    expected: list[int]
    #: None if the cache or an earlier run covers `word`.
    run: PendingRun | None


class TestPipeline:
    """A window of tests. Only evaluated tests reach `cache`, so it is that of a serial run.

    Leaving its ``with`` block discards the other tests, and adds their runs to the SUL's counts.
    """

    def __init__(self, pool: InstancePool, cache: QueryCache, actions: Alphabet) -> None:
        self._pool = pool
        self._cache = cache
        self._actions = tuple(actions)
        self._tests: deque[_Test] = deque()
        self._running_words: deque[list[int]] = deque()
        self._counterexample: Int32Array | None = None
        self.n_passed = 0

    def submit_test(self, word: list[int], expected: list[int]) -> bool:
        """Queue a non-empty test, and return whether it or an earlier one is known to fail."""
        run = None
        if not self._is_covered(word):
            self._pool.discard_results()
            run = self._pool.prefetch_word(tuple(map(self._actions.__getitem__, word)))
            self._running_words.append(word)
        self._tests.append(_Test(word, expected, run))
        window_size = min(
            1 + self.n_passed // _GROWTH_INTERVAL, _RUNS_PER_INSTANCE * self._pool.instance_count
        )
        while self._tests and self._counterexample is None:
            is_full = (
                len(self._running_words) >= window_size or len(self._tests) > _MAX_QUEUED_TESTS
            )
            if self._tests[0].run is not None and not is_full:
                break
            self._evaluate_test()
        return self._counterexample is not None

    def finish_tests(self) -> Int32Array | None:
        """Return the first failed test up to its first wrong output, or None."""
        while self._tests and self._counterexample is None:
            self._evaluate_test()
        return self._counterexample

    def run_tests(
        self, actions: Int32Array, expected: Int32Array, offsets: Int64Array
    ) -> tuple[int, Int32Array | None]:
        """Like `QueryCache.run_tests`."""
        previous_count = self.n_passed
        with self:
            for start, end in pairwise(offsets.tolist()):
                if self.submit_test(actions[start:end].tolist(), expected[start:end].tolist()):
                    break
            counterexample = self.finish_tests()
        return self.n_passed - previous_count, counterexample

    def _is_covered(self, word: list[int]) -> bool:
        for cache in self._cache, self._cache.journal_cache:
            if cache is not None and cache.get_cached_outputs(word)[-1] != NONE:
                return True
        length = None if self._cache.sul.last_output_only else len(word)
        return any(running[:length] == word for running in self._running_words)

    def _evaluate_test(self) -> None:
        word, expected, run = self._tests.popleft()
        if run is not None:
            self._running_words.popleft()
        self._pool.next_run = run
        try:
            passed_count, self._counterexample = self._cache.run_tests(
                np.array(word, np.int32),
                np.array(expected, np.int32),
                np.array([0, len(word)], np.int64),
            )
            self.n_passed += passed_count
        finally:
            self._cache.sul.step_count += self._pool.discard_results()
            self._discard_run(self._pool.next_run)
            self._pool.next_run = None
            self._cache.abandon_run()

    def _discard_run(self, run: PendingRun | None) -> None:
        if run is not None:
            self._cache.sul.query_count += 1
            self._cache.sul.step_count += len(run.word)

    def __enter__(self) -> Self:
        # A prefetched run starts from a reset, so the learner's last run must not be continued.
        self._cache.abandon_run()
        self._counterexample = None
        return self

    def __exit__(self, *_: object) -> None:
        self._running_words.clear()
        while self._tests:
            self._discard_run(self._tests.pop().run)
