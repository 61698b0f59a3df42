"""RPNI (Oncina and García, 1992) and EDSM (Lang, Pearlmutter and Price, 1998).

Both use the red-blue framework, starting from the root of the prefix tree. A transition is blue
while it leads to an unmerged subtree. Each step merges a blue transition's subtree into a
consistent state, or promotes it to a new state.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from operator import itemgetter

import numpy as np

from automata._core.search.lns import EAGER_ROUND, EVIDENCE_PER_BIT, LNS
from automata.data import Data, PrefixTree, Symbol, Traces
from automata.machines import Machine
from automata.machines.conversion import get_tabular_type
from automata.merging.completion import complete_transitions
from automata.merging.partial_models import compute_max_states, create_red_blue_model
from automata.merging.validation import get_state_representations, require_learnable
from automata.runtime.arrays import Int32Array
from automata.runtime.budget import UNLIMITED, Budget, Cancelled
from automata.runtime.errors import AutomataError, LimitError, format_values, truncate_repr
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_int

_SLICE_WORK = 10_000_000
# The number of blue transitions whose merges are passed to `scorer` at each step.
_MAX_SCORED_TRANSITIONS = 16


@pickle_as_record("merging.merge", "word state_word weight evidence")
@dataclass(frozen=True, slots=True)
class Merge:
    """A candidate merge that is consistent with the data; the argument of `scorer`."""

    #: The access word of the blue transition, including its action.
    word: tuple[Symbol, ...]
    #: The access word of the target state.
    state_word: tuple[Symbol, ...]
    #: The number of words in the data that use the blue transition.
    weight: int
    #: The total surprisal of the matching observations, in bits.
    evidence: float


#: Returns the score of a merge, or None to reject it.
type Scorer = Callable[[Merge], float | None]


def rpni(
    data: Data,
    representation: str | None = None,
    *,
    scorer: Scorer | None = None,
    timeout: float | None = None,
    progress: bool | None = None,
    stop: threading.Event | None = None,
) -> Machine:
    """Learn a state machine with RPNI: merge in breadth-first order into the first valid state.

    Parameters
    ----------
    data
        `Traces` or a `Sample`.
    representation
        For traces ``"mealy"``, the default, or ``"pomdp"``. For a sample ``"dfa"``, the default
        if its labels are bools, or ``"moore"``.
    scorer
        Selects among the consistent states: it is called with each `Merge`, and the highest score
        wins. A transition whose merges all score None gets a new state.
    timeout, stop
        A limit in seconds, and an event that another thread may set to cancel the call.
    progress
        Whether to report progress on standard error; by default, in a terminal or notebook.

    Returns
    -------
    Machine
        A total machine that is consistent with `data`.

    Raises
    ------
    InconsistentDataError
        If `data` has two different outputs for the same actions.
    LimitError
        If `timeout` or `stop` ends the call before the machine is complete.

    Examples
    --------
    >>> from automata import Sample
    >>> rpni(Sample([("", True), ("a", False), ("aa", True), ("aaa", False)])).size
    2
    """
    with _open_budget(timeout, stop, progress) as budget:
        red_blue = _RedBlueState(data, representation, scorer, budget)
        while blue_transition := red_blue.partial_model.get_first_blue_transition():
            transition, weight = blue_transition
            _, state = red_blue.find_best_merge(transition, weight)
            red_blue.assign_transition(transition, state)
        return red_blue.build_model(red_blue.partial_model.get_tables())


def edsm(
    data: Data,
    representation: str | None = None,
    *,
    scorer: Scorer | None = None,
    rounds: int = 8,
    seed: int = 0,
    timeout: float | None = None,
    progress: bool | None = None,
    stop: threading.Event | None = None,
) -> Machine:
    """Learn a state machine with EDSM: always perform the merge with the highest evidence.

    Parameters
    ----------
    data, representation, progress
        As for `rpni`.
    scorer
        Replaces the evidence score, and implies a single round. It is called with each `Merge` of
        the 16 blue transitions of highest weight. A transition whose merges all score None gets a
        new state; otherwise the highest score wins.
    rounds
        The number of rounds. Those after the second rebuild a random part of the best machine,
        which can correct early merges. `infer` runs as many as its budget allows.
    seed
        The seed of the randomized rounds.
    timeout, stop
        A limit in seconds, and an event that another thread may set, after which the call returns
        the best machine of the completed rounds.

    Returns
    -------
    Machine
        A total machine that is consistent with `data`.

    Raises
    ------
    InconsistentDataError
        If `data` has two different outputs for the same actions.
    LimitError
        If `timeout` or `stop` ends the call before the first round is complete.

    Examples
    --------
    >>> from automata import worlds
    >>> edsm(worlds.sample(worlds.flip(), 10, 10)).size
    2
    """
    rounds = check_int("rounds", rounds, 1, UNLIMITED)
    seed = check_int("seed", seed) % 2**64
    with _open_budget(timeout, stop, progress) as budget:
        red_blue = _RedBlueState(data, representation, scorer, budget)
        if scorer is not None:
            while blue_transitions := red_blue.partial_model.get_blue_transitions(
                _MAX_SCORED_TRANSITIONS
            ):
                red_blue.assign_transition(*_select_best_merge(red_blue, blue_transitions))
            return red_blue.build_model(red_blue.partial_model.get_tables())
        lns = LNS(red_blue.partial_model, np.array([EAGER_ROUND, 0], np.int32), seed)
        try:
            while lns.n_rounds < rounds:
                budget.check_cancelled()
                lns.run_slice(_SLICE_WORK, red_blue.partial_model.capacity, rounds)
                if lns.n_rounds and lns.best_size is None:
                    raise red_blue.create_size_error()
                budget.report_progress(f"round {lns.n_rounds + 1} of {rounds}")
        except Cancelled:
            if lns.best_size is None:
                raise
        return red_blue.build_model(lns.get_best_tables())


@contextmanager
def _open_budget(
    timeout: float | None, stop: threading.Event | None, progress: bool | None
) -> Iterator[Budget]:
    """Yield a budget, and convert its expiry into a `LimitError`."""
    try:
        with Budget(timeout, stop, progress) as budget:
            yield budget
    except Cancelled as cancelled:
        cause = f"timeout={timeout} s expired" if cancelled.reason == "timeout" else "stop was set"
        raise LimitError(f"{cause} before state merging completed a machine") from None


class _RedBlueState:
    """A `RedBlueModel` with the access word of each red state."""

    def __init__(
        self, data: Data, representation: str | None, scorer: Scorer | None, budget: Budget
    ) -> None:
        representations = get_state_representations(require_learnable(data))
        self._representation = representation or (
            "mealy" if isinstance(data, Traces) else representations[0]
        )
        if self._representation not in representations:
            raise AutomataError(
                f"state merging cannot learn representation={truncate_repr(representation)} "
                f"from this data; "
                f"choose from {format_values(representations)}"
            )
        if scorer is not None and not callable(scorer):
            raise AutomataError(
                f"scorer must be a function of a Merge, not {truncate_repr(scorer)}"
            )
        self._data = data
        self._scorer = scorer
        self._budget = budget
        self._tree = PrefixTree.from_data(data)
        self._access_words: list[tuple[Symbol, ...]] = [()]
        capacity = compute_max_states(self._tree)
        self.partial_model = create_red_blue_model(
            self._tree, self._representation == "mealy", capacity, budget.check_cancelled
        )

    def find_best_merge(self, transition: int, weight: int) -> tuple[float, int | None]:
        """Return the score and target of the best merge of `transition`; None means promote."""
        self._budget.check_cancelled()
        if self._scorer is None:
            targets = self.partial_model.find_consistent_targets(transition, 1)
            return 0, targets[0][0] if targets else None
        best_score = -math.inf
        best_state: int | None = None
        word = self._get_transition_word(transition)
        for state, evidence in self.partial_model.find_consistent_targets(
            transition, len(self._access_words)
        ):
            merge = Merge(word, self._access_words[state], weight, evidence / EVIDENCE_PER_BIT)
            score = self._scorer(merge)
            if score is None:
                continue
            if isinstance(score, bool) or not isinstance(score, Real) or math.isnan(score):
                raise AutomataError(
                    f"scorer must return a number or None, not {truncate_repr(score)}"
                )
            if best_state is None or score > best_score:
                best_score, best_state = score, state
        return best_score, best_state

    def assign_transition(self, transition: int, state: int | None) -> None:
        """Merge a blue `transition` into a consistent `state`, or promote it if that is None."""
        if state is None:
            if len(self._access_words) == self.partial_model.capacity:
                raise self.create_size_error()
            self._access_words.append(self._get_transition_word(transition) if self._scorer else ())
            self._budget.report_progress(f"{len(self._access_words):,} states")
        self.partial_model.set_target(transition, state)

    def build_model(self, tables: tuple[Int32Array, Int32Array]) -> Machine:
        """Return the total machine that extends `tables`, with its support in the data."""
        model_type = get_tabular_type(self._representation)
        return complete_transitions(model_type, self._tree, *tables).with_support(self._data)

    def create_size_error(self) -> LimitError:
        """Return the error for a machine that exceeds the partial model's capacity."""
        return LimitError(
            f"state merging needs more than {self.partial_model.capacity:,} states, the limit for "
            f"{len(self._tree.actions):,} actions; if the data is noisy, use infer with noise=True"
        )

    def _get_transition_word(self, transition: int) -> tuple[Symbol, ...]:
        state, action = divmod(transition, len(self._tree.actions))
        return *self._access_words[state], self._tree.actions[action]


def _select_best_merge(
    red_blue: _RedBlueState, transitions: list[tuple[int, int]]
) -> tuple[int, int | None]:
    merges = []
    for transition, weight in transitions:
        score, state = red_blue.find_best_merge(transition, weight)
        if state is None:
            return transition, None
        merges.append((score, transition, state))
    _, transition, state = max(merges, key=itemgetter(0))
    return transition, state
