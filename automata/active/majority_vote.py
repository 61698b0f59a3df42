"""Majority voting over repeated runs of a word, for a flaky system."""

import math
from collections import Counter
from random import Random

from automata._core.active.sul import SUL
from automata.active.errors import NondeterminismError
from automata.runtime.arrays import NONE
from automata.runtime.errors import AutomataError

# An output wins with at least _MAJORITY_RATIO * opposing votes + margin votes. The margin is chosen
# so that a wrong output wins with about _ERROR_PROBABILITY, at the observed error rate.
_MAJORITY_RATIO = 3
_ERROR_PROBABILITY = 1e-7
_MAX_MARGIN = 10
_MAX_TIMEOUTS = 5
_MAX_PADDING = 6


class UndecidedVoteError(NondeterminismError):
    """A vote did not decide between the two lists of output codes in `conflicting_outputs`."""

    def __init__(self, left: list[int], right: list[int]) -> None:
        super().__init__("")
        self.conflicting_outputs = left, right


class MajorityVoter:
    """Repeats a word up to `retries` times. `outvoted_count` counts the minority outputs."""

    def __init__(self, sul: SUL, retries: int, seed: int) -> None:
        self._sul = sul
        self._retries = retries
        self._seed = seed
        self._random: Random | None = None
        self.outvoted_count = 0

    def run_word(self, word: list[int]) -> list[int]:
        """Return the outputs of one run of `word`, which is retried after a `TimeoutError`."""
        max_attempts = max(1, min(self._retries, _MAX_TIMEOUTS))
        for _ in range(max_attempts):
            try:
                return self._sul.run(word)
            except TimeoutError as error:
                cause = error
        raise AutomataError(
            f"the system timed out on {max_attempts} runs in a row of one word: {cause!r}"
        ) from cause

    def decide_outputs(
        self, word: list[int], runs: list[list[int]], decided_outputs: list[int]
    ) -> list[int]:
        """Return the majority output at each position of `word`.

        Each of `runs` has one vote, and `decided_outputs` is the result of earlier votes. Both
        have NONE for an unknown output, except that the first run is complete.
        """
        margin = self._compute_margin()
        votes = [Counter({code: margin} if code != NONE else {}) for code in decided_outputs]
        for run in runs:
            _add_votes(votes, run)
        for retry in range(self._retries + 1):
            undecided = [
                index for index, counts in enumerate(votes) if not _has_majority(counts, margin)
            ]
            if not undecided or retry == self._retries:
                break
            runs.append(self._run_padded_word(word)[: len(votes)])
            _add_votes(votes, runs[-1])
        majority = [counts.most_common(1)[0][0] for counts in votes]
        for index in undecided:
            if len(votes[index]) > 1:
                left, right = (
                    next(run for run in (*runs, decided_outputs) if run[index] == code)
                    for code, _ in votes[index].most_common(2)
                )
                raise UndecidedVoteError(left[: index + 1], right[: index + 1])
        self.outvoted_count += sum(
            counts.total() - counts[code] for counts, code in zip(votes, majority, strict=True)
        )
        return majority

    def _run_padded_word(self, word: list[int]) -> list[int]:
        # Random padding keeps a periodic fault from occurring at the same index of every run.
        self._random = self._random or Random(self._seed)
        padding = 0 if self._sul.last_output_only else self._random.randrange(_MAX_PADDING + 1)
        return self.run_word(word + word[-1:] * padding)

    def _compute_margin(self) -> int:
        output_count = self._sul.query_count if self._sul.last_output_only else self._sul.step_count
        error_rate = min(0.5, (self.outvoted_count + 1) / (output_count + 1))
        return max(2, min(_MAX_MARGIN, math.ceil(math.log(_ERROR_PROBABILITY, error_rate))))


def _add_votes(votes: list[Counter[int]], run: list[int]) -> None:
    for counts, code in zip(votes, run, strict=True):
        if code != NONE:
            counts[code] += 1


def _has_majority(counts: Counter[int], margin: int) -> bool:
    max_count = max(counts.values())
    return max_count >= _MAJORITY_RATIO * (counts.total() - max_count) + margin
