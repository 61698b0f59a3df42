"""Generation of test words for conformance checks, and shrinking of a failing word."""

from collections.abc import Iterator
from functools import cache
from itertools import count, cycle
from random import Random

import numpy as np

from automata._core.machines import transition_table
from automata.machines import Machine
from automata.machines.counterexample_search import enumerate_first_states
from automata.runtime.arrays import NONE
from automata.testing.characters import InputCodec

_MAX_STATES = 20_000
_MAX_WALK_LENGTH = 1_024


class WordGenerator:
    """A test generator over the states nearest the model's start and their access sequences."""

    def __init__(self, model: Machine, seed: int) -> None:
        self._rng = Random(seed)
        targets, outputs = enumerate_first_states(model, _MAX_STATES)
        self._n_actions = len(model.actions)
        self._codec = InputCodec(model.actions)
        # All unexpanded targets are merged into one absorbing state.
        self._sink = len(targets)
        self._targets = np.pad(np.minimum(targets, self._sink), ((0, 1), (0, 0)))
        self._targets[self._sink] = self._sink
        self._outputs = np.pad(outputs, ((0, 1), (0, 0)))
        self._states = [
            state
            for state in transition_table.compute_bfs_order(self._targets, 0).tolist()
            if state != self._sink
        ]
        # In BFS order, the first transition into a state is the last of its access sequence.
        target_states, first_indices = np.unique(self._targets[self._states], return_index=True)
        self._last_edges = dict(zip(target_states.tolist(), first_indices.tolist(), strict=True))
        self._get_separating_word = cache(self._find_separating_word)

    def __iter__(self) -> Iterator[list[int]]:
        """Yield transition tests and random walks indefinitely, with half of the steps in each."""
        tests = self._iter_transition_tests()
        walks = self._iter_random_walks()
        balance = 0
        while True:
            word = next(tests) if balance <= 0 else next(walks)
            balance += (len(word) + 1) * (1 if balance <= 0 else -1)
            yield word

    def iter_shrunk_words(self, word: list[int]) -> Iterator[list[int]]:
        """Yield shrink candidates for the failing `word`, the largest reductions first."""
        states = [0]
        action_codes = self._codec.get_action_codes(word).tolist()
        for action in action_codes:
            states.append(self._get_successor(states[-1], action))
        for index in range(len(word), 0, -1):
            if (
                states[index] not in (NONE, self._sink)
                and len(access_sequence := self._get_access_sequence(states[index])) < index
            ):
                yield access_sequence + word[index:]
        widths = [2**width for width in range(len(word).bit_length(), 1, -1)]
        deletions = [
            (index, index + width)
            for width in widths
            for index in range(0, len(word) - width + 1, width // 2)
        ]
        first_visit: dict[int, int] = {}
        deletions += [
            (first_visit.setdefault(state, index), index) for index, state in enumerate(states)
        ]
        deletions += [
            (index, index + width) for width in (3, 2, 1) for index in range(len(word) - width + 1)
        ]
        yield from (word[:start] + word[end:] for start, end in deletions if start < end)
        # A member of a character class shrinks to the example of the class.
        for index, action in enumerate(action_codes):
            if word[index] != action:
                yield [*word[:index], action, *word[index + 1 :]]
        for second_index in range(len(word)):
            for first_index in range(second_index):
                yield (
                    word[:first_index]
                    + word[first_index + 1 : second_index]
                    + word[second_index + 1 :]
                )
        for index in range(len(word) - 1):
            for action in range(self._n_actions):
                yield [*word[:index], action, *word[index + 2 :]]

    def _get_successor(self, state: int, action: int) -> int:
        return NONE if state == NONE else int(self._targets[state, action])

    def _get_access_sequence(self, state: int) -> list[int]:
        word = []
        while state:
            state_index, action = divmod(self._last_edges[state], self._n_actions)
            state = self._states[state_index]
            word.append(action)
        return word[::-1]

    def _find_separating_word(self, state: int, other_state: int) -> list[int]:
        tables = self._targets, self._outputs
        word = transition_table.find_shortest_difference(*tables, *tables, state, other_state)
        return [] if word is None else list(word.tolist())

    def _iter_transition_tests(self) -> Iterator[list[int]]:
        """Yield a test of each transition, with longer random continuations in later rounds.

        A test ends with a word that separates the expected state from the state that a likely
        fault would reach: an action that was ignored, repeated or replaced by another.
        """
        rng = self._rng
        n_actions = self._n_actions
        edges = list(range(len(self._states) * n_actions))
        for round_index in count():
            rng.shuffle(edges)
            for edge in edges:
                previous_state = state = self._states[edge // n_actions]
                word = self._get_access_sequence(state)
                n_extra_steps = rng.randrange(1 + min(round_index, 4))
                for action in [edge % n_actions, *rng.choices(range(n_actions), k=n_extra_steps)]:
                    if self._get_successor(state, action) != NONE:
                        previous_state, state = state, self._get_successor(state, action)
                        word.append(action)
                other_action = rng.randrange(n_actions)
                fault_states = (
                    previous_state,
                    self._get_successor(previous_state, other_action),
                    self._get_successor(state, edge % n_actions),
                )
                alternatives = [
                    candidate
                    for candidate in (*fault_states, rng.choice(self._states))
                    if candidate != NONE
                ]
                yield word + self._get_separating_word(state, rng.choice(alternatives))

    def _iter_random_walks(self) -> Iterator[list[int]]:
        """Yield random walks with new action weights per segment.

        Uniform weights would rarely fill or empty a bounded container.
        """
        rng = self._rng
        n_actions = self._n_actions
        for length in cycle(2**exponent for exponent in range(4, _MAX_WALK_LENGTH.bit_length())):
            word = []
            state = 0
            n_segments = rng.choice((1, 2, 4))
            for _ in range(n_segments):
                weights = [rng.random() ** 4 for _ in range(n_actions)]
                for action in rng.choices(range(n_actions), weights, k=length // n_segments):
                    if self._get_successor(state, action) != NONE:
                        state = self._get_successor(state, action)
                        word.append(action)
            yield word
