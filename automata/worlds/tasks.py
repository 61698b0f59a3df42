"""Environments with rewards, which follow Gymnasium's ``reset`` and ``step`` protocol."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from automata._core.control.rollout import CategoricalSampler, TableEnvironment
from automata.data import Alphabet, Symbol
from automata.machines.validation import check_alphabets, check_names
from automata.runtime.arrays import Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.pickling import State, pickle_as_state
from automata.runtime.validation import check_int, check_random_state
from automata.stochastic.pomdp import POMDP
from automata.stochastic.validation import check_distributions, check_finite_array, check_real_array

type StepResult = tuple[Symbol, float, bool, bool, dict[str, Any]]


@pickle_as_state("worlds.task")
class Task:
    """A tabular episodic environment. Agents run it inside their kernels.

    Parameters
    ----------
    start
        [state].
    transitions
        `[action][from][to]`.
    emissions
        `[state][observation]`, also used for the first observation. Or
        `[action][to][observation]`, in which case the first observation of an episode is None.
    rewards
        `[action][from]`, `[action][from][to]` or `[action][from][to][observation]`.
    states
        The state names; by default, indices.
    endings
        The terminal states.
    max_steps
        The episode length limit. Reaching it is reported as truncation, not as termination.
    """

    def __init__(
        self,
        actions: Iterable[Symbol],
        observations: Iterable[Symbol],
        start: ArrayLike,
        transitions: ArrayLike,
        emissions: ArrayLike,
        rewards: ArrayLike,
        *,
        states: Sequence[Symbol] | None = None,
        endings: Iterable[Symbol] = (),
        max_steps: int | None = None,
    ) -> None:
        self.actions, self.observations = check_alphabets(actions, observations)
        self.start = check_distributions("start", start, (None,))
        n_states = len(self.start)
        n_actions = len(self.actions)
        n_observations = len(self.observations)
        self.states = Alphabet(check_names(states, n_states) or range(n_states), "state")
        self.transitions = check_distributions(
            "transitions", transitions, (n_actions, n_states, n_states)
        )
        depends_on_action = check_real_array("emissions", emissions).ndim == 3
        shape = (
            (n_actions, n_states, n_observations)
            if depends_on_action
            else (n_states, n_observations)
        )
        self.emissions = check_distributions("emissions", emissions, shape)
        if depends_on_action:
            self.observations = Alphabet([*self.observations, None], "observation")
        reward_ndim = max(2, check_real_array("rewards", rewards).ndim)
        self.rewards = check_finite_array(
            "rewards", rewards, (n_actions, n_states, n_states, n_observations)[:reward_ndim]
        )
        self.endings = np.isin(np.arange(n_states), self.states.encode(endings))
        if self.start[self.endings].any():
            raise AutomataError("an episode cannot start in a state that ends it (see endings)")
        self.max_steps = None if max_steps is None else check_int("max_steps", max_steps, 1)
        self._environment: TableEnvironment | None = None
        self._n_steps: int | None = None

    def world(self, actions: Int32Array, codes: Int32Array, seed: int) -> TableEnvironment:
        """Create a kernel environment that translates the caller's codes to and from the task's."""
        n_actions, n_states, _ = self.transitions.shape
        n_emitted = self.emissions.shape[-1]
        emissions = np.zeros((n_actions + 1, n_states, len(self.observations)))
        emissions[:-1, :, :n_emitted] = self.emissions
        if self.emissions.ndim == 2:
            emissions[-1] = self.emissions
        else:
            emissions[-1, :, self.observations.code(None)] = 1
        rewards = self.rewards[self.transitions.nonzero()[: self.rewards.ndim][:3]]
        return TableEnvironment(
            CategoricalSampler(*to_sparse_rows(np.vstack([*self.transitions, self.start]))),
            CategoricalSampler(*to_sparse_rows(emissions)),
            np.ascontiguousarray(rewards.reshape(len(rewards), -1)),
            self.endings,
            actions,
            codes,
            seed,
        )

    def reset(self, *, seed: int | None = None) -> tuple[Symbol, dict[str, Any]]:
        """Start an episode.

        Parameters
        ----------
        seed
            A new seed for the random generator. None continues the current stream.

        Returns
        -------
        observation, info
            The first observation, and a dict with the hidden ``"state"``.
        """
        if seed is not None and self._environment is not None:
            self._environment.set_seed(draw_kernel_seed(check_random_state(seed)))
        elif self._environment is None:
            self._environment = self.world(
                np.arange(len(self.actions), dtype=np.int32),
                np.arange(len(self.observations), dtype=np.int32),
                draw_kernel_seed(check_random_state(seed or 0)),
            )
        self._n_steps = 0
        observation = self._environment.reset()
        return self.observations[observation], {"state": self.states[self._environment.state]}

    def step(self, action: Symbol) -> StepResult:
        """Execute an action.

        Parameters
        ----------
        action
            One of `actions`.

        Returns
        -------
        observation, reward, terminated, truncated, info
            As in Gymnasium. ``info["state"]`` is the hidden state.

        Raises
        ------
        AutomataError
            If `action` is unknown, or no episode is in progress.
        """
        if self._environment is None or self._n_steps is None:
            raise AutomataError("no episode is in progress; call reset first")
        observation, reward, terminated = self._environment.step(self.actions.code(action))
        truncated = self._n_steps + 1 == self.max_steps and not terminated
        self._n_steps = None if terminated or truncated else self._n_steps + 1
        info = {"state": self.states[self._environment.state]}
        return self.observations[observation], reward, terminated, truncated, info

    def __getstate__(self) -> dict[str, Any]:
        """Return the tables, without the running episode."""
        return vars(self) | {"_environment": None}

    def __repr__(self) -> str:
        return (
            f"<Task: {len(self.states):,} states, {len(self.actions):,} actions, "
            f"{len(self.observations):,} observations>"
        )

    def _get_state(self) -> State:
        # The running episode is kernel state, so a restored task needs reset().
        return {
            "actions": self.actions,
            "observations": self.observations,
            "start": self.start,
            "transitions": self.transitions,
            "emissions": self.emissions,
            "rewards": self.rewards,
            "states": self.states,
            "endings": self.endings,
            "max_steps": self.max_steps,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        task = cls.__new__(cls)
        task.actions = state["actions"]
        task.observations = state["observations"]
        task.start = state["start"]
        task.transitions = state["transitions"]
        task.emissions = state["emissions"]
        task.rewards = state["rewards"]
        task.states = state["states"]
        task.endings = state["endings"]
        task.max_steps = state["max_steps"]
        task._environment = task._n_steps = None
        return task


@pickle_as_state("worlds.noise_sensors")
class NoiseSensors:
    """Wrap `task` so that each observation is a tuple of the original and `count` random bits."""

    def __init__(self, task: Task, count: int) -> None:
        if not isinstance(task, Task):
            raise AutomataError(f"expected a Task, not {truncate_repr(task)}")
        self.task = task
        self.count = check_int("count", count, max_value=10_000)
        self.actions = task.actions
        self._rng = check_random_state(0)

    def reset(self, *, seed: int | None = None) -> tuple[Symbol, dict[str, Any]]:
        """Start an episode; see `Task.reset`."""
        if seed is not None:
            self._rng = check_random_state(seed).spawn(1)[0]
        observation, info = self.task.reset(seed=seed)
        return self._append_noise(observation), info

    def step(self, action: Symbol) -> StepResult:
        """Execute an action; see `Task.step`."""
        observation, reward, terminated, truncated, info = self.task.step(action)
        return self._append_noise(observation), reward, terminated, truncated, info

    def _append_noise(self, observation: Symbol) -> Symbol:
        return observation, *(self._rng.random(self.count) < 0.5).tolist()

    def _get_state(self) -> State:
        return {"task": self.task, "count": self.count, "random": self._rng}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        sensors = cls(state["task"], state["count"])
        sensors._rng = state["random"]
        return sensors


def simulator(model: POMDP, max_steps: int | None = None) -> Task:
    """Return a POMDP as a task without terminal states, whose first observation is None.

    Parameters
    ----------
    model
        The POMDP to simulate.
    max_steps
        The episode length limit, or None for no limit.

    Returns
    -------
    Task
        The environment.

    Raises
    ------
    AutomataError
        If `model` is not a `POMDP`.
    """
    if not isinstance(model, POMDP):
        raise AutomataError(
            f"expected a POMDP, such as load gives for a file, not {truncate_repr(model)}"
        )
    rewards = model.step_rewards
    return Task(
        model.actions,
        model.observations,
        model.start,
        model.transitions,
        model.emissions,
        rewards if rewards.strides[3] else rewards[..., 0],
        states=model.states,
        max_steps=max_steps,
    )


def draw_kernel_seed(rng: np.random.Generator) -> int:
    """Draw a seed that kernels and Gymnasium both accept."""
    return int(rng.integers(2**63))


def to_sparse_rows(table: Float64Array) -> tuple[Int64Array, Int32Array, Float64Array]:
    """Return the CSR offsets, columns and values of the positive entries along the last axis."""
    rows = table.reshape(-1, table.shape[-1])
    indices = np.flatnonzero(rows > 0)
    offsets = np.searchsorted(indices, np.arange(len(rows) + 1) * rows.shape[1])
    return offsets, (indices % rows.shape[1]).astype(np.int32), rows.ravel()[indices]
