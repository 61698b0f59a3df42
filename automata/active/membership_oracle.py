"""The membership oracle of a resettable system."""

from collections.abc import Callable, Iterable

import numpy as np

from automata._core.active.query_cache import QueryCache
from automata._core.active.sul import SUL
from automata.active.errors import CacheInvalidated, NondeterminismError, Run, format_word
from automata.active.hypotheses import Hypothesis
from automata.active.instance_pool import InstancePool
from automata.active.journal import FLAKY, STALE, Journal
from automata.active.label_agreement import LabelAgreement, build_agreement
from automata.active.majority_vote import MajorityVoter, UndecidedVoteError
from automata.active.sul import GrowingAlphabet
from automata.data import Alphabet, Data, PrefixTree, Sample, Symbol
from automata.data.datasets import require_data
from automata.data.serialization import symbol_to_json
from automata.runtime.arrays import NONE, Int32Array
from automata.runtime.errors import (
    AutomataError,
    InconsistentDataError,
    format_values,
    truncate_repr,
)
from automata.runtime.files import make_line_error
from automata.runtime.limits import MAX_CACHED_WORDS

_MAX_RESTARTS = 4


class MembershipOracle:
    """Membership oracle with a query cache, a journal and majority voting.

    Each query runs once, until an output conflicts with the cache. After that, every query is
    decided by majority vote, in which an earlier output counts as one vote. The first conflict
    replaces `cache` and raises `CacheInvalidated`, as does a vote that reverses an earlier one.
    """

    def __init__(
        self,
        sul: SUL,
        actions: Alphabet,
        observations: GrowingAlphabet,
        retries: int,
        seed: int,
        check_cancelled: Callable[[], None],
    ) -> None:
        self.sul = sul
        self.actions = actions
        self.observations = observations
        self.voter = MajorityVoter(sul, retries, seed)
        self.data_cache: QueryCache | None = None
        #: The instances behind `sul`, if tests may run ahead on them.
        self.pool: InstancePool | None = None
        self.n_recalled = self.n_discarded = self.n_replayed = 0
        self._retries = retries
        self._check_cancelled = check_cancelled
        self._journal: Journal | None = None
        self._replay_cache: QueryCache | None = None
        # The parents, actions and outputs of the data's prefix tree.
        self._data_tree: tuple[Int32Array, Int32Array, Int32Array] | None = None
        self._invalidated_caches: list[QueryCache] = []
        self._n_episodes = 0
        self._reset_cache(None)

    def add_data(self, data: Data) -> None:
        """Insert the recorded outputs in `data` into the cache."""
        if isinstance(require_data(data), Sample) != self.sul.is_labelled:
            expected_type = "a Sample" if self.sul.is_labelled else "Traces"
            raise AutomataError(f"the data for this representation must be {expected_type}")
        used_actions = data.actions.decode(np.unique(data.action_codes))
        if unknown_actions := [action for action in used_actions if action not in self.actions]:
            raise AutomataError(
                f"the data uses the actions {format_values(unknown_actions)}, which are not among "
                f"{format_values(self.actions)}"
            )
        tree = PrefixTree.from_data(data)
        output_codes = np.array([*map(self.observations.intern, data.observations), NONE], np.int32)
        action_codes = np.append(self.actions.lookup(data.actions), np.int32(NONE))
        self._data_tree = tree.parents, action_codes[tree.incoming], output_codes[tree.outputs]
        self._n_episodes = len(data)
        self.data_cache = self._create_cache()
        self.data_cache.add_prefix_tree(*self._data_tree)
        self._reset_cache(None)

    def attach_journal(self, journal: Journal) -> None:
        """Load the runs in `journal`, and append every new run to it."""
        output_mode = "labels" if self.sul.is_labelled else "steps"
        if self.sul.last_output_only:
            output_mode = "last label"
        for action in self.actions:
            symbol_to_json(action)
        journal_cache = self._create_cache()
        for line_number, entry in journal.read_entries(output_mode):
            if isinstance(entry, str):
                self._invalidated_caches.append(journal_cache)
                if entry == STALE:
                    self._invalidated_caches = []
                    self.n_recalled = 0
                journal_cache = self._create_cache()
            elif all(action in self.actions for action in entry.actions):
                self.n_recalled += 1
                word = list(map(self.actions.code, entry.actions))
                outputs = list(map(self.observations.intern, entry.observations))
                if not journal_cache.add_run(word, outputs):
                    raise make_line_error(
                        journal.path, line_number, "this run contradicts an earlier one"
                    )
        journal.open_for_append(output_mode)
        self._journal = journal
        self._reset_cache(None if journal.output_mode is None else journal_cache)

    def close(self) -> None:
        """Write the last run to the journal, and break the reference cycle with the cache."""
        try:
            self.cache.finish_run()
        finally:
            self.cache.on_conflict = self.cache.on_run = None
            if self._journal is not None:
                self._journal.close()

    def confirm_word(self, word: list[int]) -> None:
        """Run the cached `word` again, and resolve any conflict with the cache."""
        if not self.cache.requires_vote:
            self.cache.finish_run()
            outputs = self.voter.run_word(word)
            if not self.cache.add_run(word, outputs):
                self._resolve_conflict(word, outputs)

    @property
    def recorded_run_count(self) -> int:
        """The number of runs that came from the journal or from the data."""
        return self.n_recalled + self._n_episodes

    def replay_word(self, word: list[int]) -> int:
        """Return the system's last output for `word`, and resolve any conflict with the cache.

        The output is not cached for the learner, so a resumed run keeps its order of queries.
        """
        self._replay_cache = replay_cache = self._replay_cache or self._create_cache()
        if (output := replay_cache.get_cached_outputs(word)[-1]) != NONE:
            return output
        self.cache.abandon_run()
        outputs = self.voter.run_word(word)
        self.n_replayed += 1
        if _find_first_mismatch(self._get_run_outputs(self.cache, word), outputs) is not None:
            outputs = self._resolve_conflict(word, outputs)
        replay_cache.add_run(word, outputs)
        return outputs[-1]

    def compute_agreement(
        self, hypothesis: Hypothesis, model_labels: Iterable[Symbol]
    ) -> LabelAgreement:
        """Return a classifier's agreement with the cache by label; empty for a Mealy machine."""
        if hypothesis.labels is None:
            return frozendict()
        matched, totals = self.cache.count_labels(
            hypothesis.targets, hypothesis.labels, len(self.observations)
        )
        return build_agreement(self.observations, matched, totals, model_labels)

    def _decode_run(self, word: list[int], outputs: list[int]) -> Run:
        """Return the symbols of `outputs`, and of the prefix of `word` that produced them."""
        length = len(word) if self.sul.last_output_only else len(outputs) - self.sul.is_labelled
        observations = tuple(self.observations[code] for code in outputs if code != NONE)
        return Run(tuple(self.actions[code] for code in word[:length]), observations)

    def _create_cache(self) -> QueryCache:
        return QueryCache(self.sul, MAX_CACHED_WORDS, self._check_cancelled)

    def _reset_cache(self, journal_cache: QueryCache | None) -> None:
        self.cache = cache = self._create_cache()
        cache.on_conflict = self._resolve_conflict
        cache.journal_cache = journal_cache
        cache.requires_vote = bool(self._invalidated_caches)
        if self._journal is not None:
            cache.on_run = self._write_run
        if self._data_tree is not None:
            cache.add_prefix_tree(*self._data_tree)

    def _write_run(self, word: list[int], outputs: list[int]) -> None:
        assert self._journal is not None
        self._journal.write_run(self._decode_run(word, outputs))

    def _get_run_outputs(self, cache: QueryCache, word: list[int]) -> list[int]:
        """Return the observable outputs of `word` from `cache`, or else from its journal cache."""
        outputs = cache.get_cached_outputs(word)
        if cache.journal_cache is not None:
            pairs = zip(outputs, cache.journal_cache.get_cached_outputs(word), strict=True)
            outputs = [recorded if cached == NONE else cached for cached, recorded in pairs]
        if self.sul.last_output_only:
            return outputs[-1:]
        return outputs if self.sul.is_labelled else outputs[1:]

    def _resolve_conflict(self, word: list[int], outputs: list[int] | None) -> list[int]:
        cached = self._get_run_outputs(self.cache, word)
        if outputs is None:
            if not self._retries:
                symbols = [self.actions[code] for code in word]
                raise AutomataError(
                    f"the system timed out on {format_word(symbols)}; with retries above 0, such "
                    f"a run is repeated"
                )
            outputs = self.voter.run_word(word)
        try:
            self._discard_stale_journal(word, outputs)
            if self.cache.requires_vote:
                previous_runs = [
                    self._get_run_outputs(cache, word) for cache in self._invalidated_caches
                ]
                majority = self.voter.decide_outputs(word, [outputs, *previous_runs], cached)
                if (index := _find_first_mismatch(cached, majority)) is None:
                    return majority
                if len(self._invalidated_caches) >= _MAX_RESTARTS:
                    raise UndecidedVoteError(cached[: index + 1], majority[: index + 1])
            elif _find_first_mismatch(cached, outputs) is None:
                return outputs
            else:
                majority = self.voter.decide_outputs(word, [outputs, cached], [NONE] * len(cached))
        except UndecidedVoteError as error:
            raise self._make_nondeterminism_error(word, error) from None
        self._validate_data(word, majority)
        self._invalidated_caches.append(self.cache)
        self._replace_cache(FLAKY)
        raise CacheInvalidated

    def _discard_stale_journal(self, word: list[int], outputs: list[int]) -> None:
        """Restart without the journal's runs if a majority of new runs contradicts them."""
        if self.cache.journal_cache is None or not self._retries:
            return
        recorded = self._get_run_outputs(self.cache.journal_cache, word)
        if _find_first_mismatch(recorded, outputs) is None:
            return
        majority = self.voter.decide_outputs(word, [outputs], [NONE] * len(outputs))
        if _find_first_mismatch(recorded, majority) is not None:
            self._validate_data(word, majority)
            self._invalidated_caches = []
            self.n_discarded = self.n_recalled
            self.n_recalled = 0
            self._replace_cache(STALE)
            raise CacheInvalidated

    def _replace_cache(self, marker: str) -> None:
        self.cache.on_conflict = self.cache.on_run = self._replay_cache = None
        if self._journal is not None:
            self._journal.write_marker(marker)
        self._reset_cache(None)

    def _validate_data(self, word: list[int], outputs: list[int]) -> None:
        recorded = [] if self.data_cache is None else self._get_run_outputs(self.data_cache, word)
        if (index := _find_first_mismatch(recorded, outputs)) is not None:
            run = self._decode_run(word, outputs[: index + 1])
            raise InconsistentDataError(
                f"the system contradicts the data: after {format_word(run.actions)} it outputs "
                f"{truncate_repr(run.observations[-1])}, where the data has "
                f"{truncate_repr(self.observations[recorded[index]])}"
            )

    def _make_nondeterminism_error(
        self, word: list[int], error: UndecidedVoteError
    ) -> NondeterminismError:
        left, right = (self._decode_run(word, outputs) for outputs in error.conflicting_outputs)
        vote_text = ", and no output had a majority" if self._retries else ""
        hint = ". If the system has changed, name a new journal" if self.n_recalled else ""
        return NondeterminismError(
            f"the system is not deterministic: after {format_word(left.actions)} it output "
            f"{truncate_repr(left.observations[-1])} in one run and "
            f"{truncate_repr(right.observations[-1])} in another{vote_text}. Check that a reset "
            f"clears everything, and that observations contain no timestamps or random numbers"
            f'{hint}. If the outputs are random by design, pass representation="nondeterministic" '
            f'or "stochastic" (-r nondeterministic, -r stochastic)',
            (left, right),
        )


def _find_first_mismatch(cached: list[int], outputs: list[int]) -> int | None:
    """Return the first index at which `cached` is not NONE and differs from `outputs`."""
    pairs = enumerate(zip(cached, outputs, strict=False))
    return next(
        (index for index, (expected, output) in pairs if expected not in (NONE, output)), None
    )
