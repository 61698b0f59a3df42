"""Validation of a journal or of recorded data against the live system."""

from collections.abc import Callable
from contextlib import suppress
from random import Random

import numpy as np

from automata._core.active.query_cache import QueryCache
from automata._core.active.sul import BudgetExhausted
from automata.active.equivalence_oracles import Wp
from automata.active.errors import CacheInvalidated
from automata.active.hypotheses import Hypothesis
from automata.active.membership_oracle import MembershipOracle
from automata.active.result import Evidence
from automata.active.teachers import Teacher, create_function_cache
from automata.runtime.arrays import Int32Array
from automata.runtime.budget import Cancelled

# Before learning: 1 run in 16, from 2 to 32 runs, within a quarter of each budget.
_SAMPLE_DIVISOR = 16
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 2, 32
_BUDGET_DIVISOR = 4
# After learning: at most 1 query for every 3 recorded runs.
_FINAL_DIVISOR = 3


def replay_sample(membership_oracle: MembershipOracle, cache: QueryCache, seed: int) -> None:
    """Replay the longest runs in `cache` and a random sample of the others."""
    sul = membership_oracle.sul
    with suppress(CacheInvalidated, BudgetExhausted, Cancelled):
        actions, _, offsets = cache.export_runs(all_words=False)
        lengths = np.diff(offsets)
        indices = np.flatnonzero(lengths <= sul.max_steps // _BUDGET_DIVISOR)
        indices = indices[np.argsort(-lengths[indices], kind="stable")].tolist()
        run_count = min(max(_MIN_SAMPLE_SIZE, len(indices) // _SAMPLE_DIVISOR), _MAX_SAMPLE_SIZE)
        run_count = min(run_count, len(indices), max(1, sul.max_queries // _BUDGET_DIVISOR))
        longest_count = (run_count + 1) // 2
        sampled = Random(seed).sample(indices[longest_count:], run_count - longest_count)
        for index in indices[:longest_count] + sampled:
            if sul.step_count + lengths[index] <= sul.max_steps // _BUDGET_DIVISOR:
                membership_oracle.replay_word(actions[offsets[index] : offsets[index + 1]].tolist())


def replay_transitions(
    membership_oracle: MembershipOracle,
    teacher: Teacher,
    check_cancelled: Callable[[], None],
    hypothesis: Hypothesis,
) -> Int32Array | None:
    """Run ``Wp(0)`` on the system, bypassing recorded outputs; return a counterexample or None.

    A change to a single transition can be absent from any sample of runs, but fails this suite.
    """
    sul = membership_oracle.sul
    max_queries = sul.query_count + membership_oracle.recorded_run_count // _FINAL_DIVISOR

    def query_system(word: tuple[int, ...]) -> int:
        if sul.query_count >= max_queries:
            raise BudgetExhausted("queries")
        system_word = teacher.translate_word(np.array(word, np.int32))
        return membership_oracle.replay_word(system_word.tolist())

    is_labelled = hypothesis.labels is not None
    cache = create_function_cache(
        len(membership_oracle.actions), query_system, check_cancelled, is_labelled=is_labelled
    )
    try:
        word = Wp(0).find_counterexample(*teacher.create_runner(cache, hypothesis, 0), Evidence())
    except BudgetExhausted:
        return None
    except CacheInvalidated:
        teacher.reset_cache()
        raise
    if word is None:
        return None
    # Confirm through the learner's cache, which votes if the system is flaky.
    teacher.cache.query_output(word)
    return hypothesis.check_consistency(teacher.cache).counterexample
