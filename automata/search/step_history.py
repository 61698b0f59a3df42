"""The steps that an online learner has observed, with indices that take constant time a step."""

from array import array
from collections import Counter

from automata.runtime.arrays import NONE

#: The previous action and observation, or NONE at the start of an episode, and the next action.
type _Context = tuple[int, int, int]


class StepHistory:
    """Encoded episodes, a path-compressed prefix tree of them, and a first-order predictor.

    A node of the tree is the index of the first step that reached it; the root is NONE.
    """

    def __init__(self) -> None:
        self.actions = array("i")
        self.observations = array("i")
        self.episode_starts = array("q", [0])
        self._node = NONE
        # The child by (node, action), unless it is the next step of the node's own episode.
        self._branches: dict[tuple[int, int], int] = {}
        self._episode_ends = {NONE}
        self._previous_step = NONE, NONE
        self._counts: Counter[tuple[_Context, int]] = Counter()
        self._majorities: dict[_Context, int] = {}

    def __len__(self) -> int:
        return len(self.actions)

    def start_episode(self) -> None:
        """End the current episode, unless it is empty."""
        if self.episode_starts[-1] < len(self):
            self.episode_starts.append(len(self))
            self._episode_ends.add(len(self) - 1)
        self._node, self._previous_step = NONE, (NONE, NONE)

    def find_observation(self, action: int) -> int:
        """Return the observation of `action` after the same prefix in any episode, or NONE."""
        child = self._find_child(action)
        return NONE if child == NONE else self.observations[child]

    def predict_observation(self, action: int) -> int:
        """Return `find_observation`, or else the most frequent one in this context, or NONE."""
        if (observation := self.find_observation(action)) != NONE:
            return observation
        return self._majorities.get((*self._previous_step, action), NONE)

    def append_step(self, action: int, observation: int) -> None:
        """Record a step that does not contradict `find_observation`."""
        child = self._find_child(action)
        if child == NONE:
            child = len(self.actions)
            if self._node != child - 1 or self._node in self._episode_ends:
                self._branches[self._node, action] = child
            context = *self._previous_step, action
            count = self._counts[context, observation] = self._counts[context, observation] + 1
            if count >= self._counts[context, self._majorities.get(context, observation)]:
                self._majorities[context] = observation
        self._node, self._previous_step = child, (action, observation)
        self.actions.append(action)
        self.observations.append(observation)

    def _find_child(self, action: int) -> int:
        child = self._node + 1
        if (
            child < len(self.actions)
            and self.actions[child] == action
            and self._node not in self._episode_ends
        ):
            return child
        return self._branches.get((self._node, action), NONE)
