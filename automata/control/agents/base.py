"""The base class of the agents: the training loop, the learning curve and serialization."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from automata._core.control import rollout
from automata.control.episodes import Episodes, EpisodesLike, check_episodes
from automata.control.plots import plot_curves
from automata.control.rollout import (
    DEFAULT_MAX_STEPS,
    Actor,
    Codebook,
    Controller,
    EnvironmentAdapter,
    EnvironmentLike,
    get_actions,
)
from automata.data import Alphabet
from automata.data.serialization import symbol_to_json
from automata.draw import Drawable
from automata.machines.serialization import deserialize_alphabets
from automata.machines.validation import require_mapping
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import AutomataError, NotFittedError, truncate_repr
from automata.runtime.mixins import DictEqualityMixin
from automata.runtime.pickling import State, pickle_as_record
from automata.runtime.sklearn_tags import create_sklearn_tags
from automata.runtime.validation import check_float, check_int
from automata.stochastic.estimator import create_untrained_error
from automata.worlds.tasks import draw_kernel_seed

type CancelCheck = Callable[[], None]

_CURVE_POINTS = 50
_MAX_TRIAL_STEPS = 1_000_000


@pickle_as_record("control.trial", "steps mean_return mean_length size")
class Trial(NamedTuple):
    """One point of a learning curve. The means are over episodes, exploration included."""

    #: The cumulative number of training steps.
    steps: int
    mean_return: float
    mean_length: float
    #: The number of states, after learning from the trial.
    size: int


def compute_trial_steps(steps_done: int, steps: int) -> int:
    """Return the length of the next trial, so that `steps` steps give about 50 curve points."""
    return max(min(-(-steps // _CURVE_POINTS), _MAX_TRIAL_STEPS, steps - steps_done), 1)


@dataclass(kw_only=True, eq=False, repr=False)
class Agent(Actor, DictEqualityMixin, Drawable):
    """Base class of the agents, which learn a policy from an environment or from logged episodes.

    Attributes
    ----------
    curve
        The learning curve: one `Trial` per batch of training episodes.
    """

    representation: ClassVar[str]
    #: The default of the `steps` argument of `train`.
    default_steps: ClassVar[int] = 40_000

    discount: float = 0.9
    seed: int = 0

    def __post_init__(self) -> None:
        self.discount = check_float("discount", self.discount, max_value=1)
        self.seed = check_int("seed", self.seed)
        self._check_settings()
        self._reset_model()

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of internal states that the agent distinguishes."""

    @property
    def n_steps(self) -> int:
        """The number of steps that `train` has taken."""
        return self.curve[-1].steps if self.curve else 0

    @property
    def reached_state_limit(self) -> bool:
        """Whether the agent has `max_states` states, and so makes no further distinctions."""
        return (max_states := self._get_state_limit()) is not None and self.size >= max_states

    def train(
        self,
        environment: EnvironmentLike,
        steps: int | None = None,
        *,
        max_steps: int = DEFAULT_MAX_STEPS,
        timeout: float | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Train online for `steps` more steps, and then to the end of the current episode.

        Parameters
        ----------
        environment
            A `worlds.Task`, a Gymnasium environment with discrete actions, or any object with the
            same ``reset`` and ``step`` and a list of ``actions``. A step's ``info`` may give its
            ``"duration"``.
        steps
            The number of steps; by default `default_steps`.
        max_steps
            Truncate longer episodes. As with the environment's own truncation, the last state is
            not treated as terminal.
        timeout
            Stop after this many seconds, and retain what has been learned.
        progress
            Whether to report progress.

        Returns
        -------
        Agent
            This agent.

        Raises
        ------
        LimitError
            If `timeout` expires before anything has been learned.
        AutomataError
            If the agent does not support the environment's actions or observations.
        """
        steps = check_int("steps", self.default_steps if steps is None else steps, min_value=1)
        initial_steps = self.n_steps
        actions = self.actions or get_actions(environment)
        space = getattr(environment, "observation_space", None)
        if (
            np.dtype(getattr(space, "dtype", None) or int).kind == "f"
            and not self._accepts_real_observations()
        ):
            raise AutomataError(
                f"{type(self).__name__} needs discrete observations, not {truncate_repr(space)}; "
                f"discretize them, or use UTree, or QLearning or SARSA with n_tilings=8"
            )
        rng = np.random.default_rng([self.seed, initial_steps])
        adapter = EnvironmentAdapter(
            environment, actions, self._create_training_codebook(), rng, max_steps
        )
        self.actions = actions
        was_trained = self.size > 0
        try:
            with Budget(timeout, progress=progress) as budget:
                while (steps_done := self.n_steps - initial_steps) < steps:
                    budget.check_cancelled()
                    log = self._run_trial(
                        adapter, steps_done, steps, draw_kernel_seed(rng), budget.check_cancelled
                    )
                    mean_return = float(log.rewards.sum()) / len(log)
                    mean_length = log.n_steps / len(log)
                    self.curve.append(
                        Trial(self.n_steps + log.n_steps, mean_return, mean_length, self.size)
                    )
                    budget.report_progress(f"{self.n_steps:,} steps, mean return {mean_return:.3g}")
        except Cancelled:
            if not (was_trained or (self.curve and self.size)):
                self._reset_model()
                raise create_untrained_error(self, timeout) from None
        return self

    def controller(self, seed: int = 0) -> Controller:
        """Return a `Controller` that runs a copy of the greedy policy, with tie-breaking `seed`."""
        # Later training must not change the policy that the controller runs or pickles.
        return Controller(copy.deepcopy(self), seed)

    def plot_curve(self, *, axes: Axes | None = None) -> Figure:
        """Plot the mean return and the number of states by training step; see `plot_curves`."""

        return plot_curves({type(self).__name__: self}, axes=axes)

    def to_dict(self) -> dict[str, Any]:
        """Return the settings, the learning curve and the learned model as JSON values."""
        self._require_trained()
        return {
            "actions": list(map(symbol_to_json, self.actions)),
            "observations": list(map(symbol_to_json, self.observations)),
            "settings": self._get_settings(),
            "curve": list(map(list, self.curve)),
            **self._export_model(),
        }

    @classmethod
    def from_dict(cls, saved_fields: dict[str, Any], /) -> Self:
        """Validate and rebuild what `to_dict` returned."""
        with deserialize_alphabets(saved_fields) as symbols:
            agent = cls(**require_mapping(saved_fields["settings"], "settings"))
            agent.actions = Alphabet(symbols["actions"], "action")
            agent.observations = Alphabet(symbols["observations"], "observation")
            agent.curve = [
                Trial(check_int("steps", steps), float(mean), float(length), int(size))
                for steps, mean, length, size in saved_fields["curve"]
            ]
            agent._import_model(saved_fields)
        return agent

    def __repr__(self) -> str:
        if not self.size:
            return f"<{type(self).__name__}: not trained>"
        trained = f", trained for {self.n_steps:,} steps" if self.curve else ""
        limit = " (max_states reached)" if self.reached_state_limit else ""
        return (
            f"<{type(self).__name__}: {self.size:,} states{limit}, "
            f"{len(self.actions):,} actions{trained}>"
        )

    def __sklearn_is_fitted__(self) -> bool:
        return self.size > 0

    def __sklearn_tags__(self) -> Any:
        return create_sklearn_tags()

    def _repr_svg_(self) -> Any:
        return super()._repr_svg_() if self.size else None

    def _reset_model(self) -> None:
        self.actions = Alphabet((), "action")
        self.observations = Alphabet((), "observation")
        self.curve: list[Trial] = []
        #: Set by `fit` once its first round of learning is complete.
        self._has_completed_round = False

    def _accepts_real_observations(self) -> bool:
        return False

    def _get_state_limit(self) -> int | None:
        return None

    def _format_splits(self, splits: Iterable[object]) -> str:
        """Return a line per split, and a last line if the state limit prevents further splits."""
        lines = list(map(str, splits)) or ["No state has been split."]
        if self.reached_state_limit:
            lines.append(
                f"Splitting stopped at max_states={self._get_state_limit()}; increase it if the "
                f"policy is poor."
            )
        return "\n".join(lines)

    def _require_trained(self) -> None:
        if not self.size:
            raise NotFittedError(
                f"this {type(self).__name__} has not learned yet; call train or fit"
            )

    def _require_discount_below_one(self) -> None:
        if self.discount == 1:
            raise AutomataError(
                f"{type(self).__name__} needs a discount below 1, or its values may not converge"
            )

    def _create_codebook(self) -> Codebook:
        self._require_trained()
        return self._create_training_codebook()

    def _create_training_codebook(self) -> Codebook:
        return Codebook(self.observations)

    def _recode_episodes(self, episodes: EpisodesLike) -> Episodes:
        """Return `episodes` in the agent's codes; new observations get the next free codes."""
        log = check_episodes(episodes)
        observations = Alphabet([*self.observations, *log.observations], "observation")
        return log.recoded(self.actions or log.actions, observations)

    @contextmanager
    def _start_fit(
        self, episodes: EpisodesLike, timeout: float | None, progress: bool | None
    ) -> Iterator[tuple[Episodes, Budget]]:
        """Reset the agent for `fit`, and yield the log and the budget.

        A timeout exits the block silently if a round is complete. Otherwise it restores the
        previous state and raises `LimitError`.
        """
        log, previous_state = check_episodes(episodes), dict(vars(self))
        try:
            with Budget(timeout, progress=progress) as budget:
                self._reset_model()
                self.actions = log.actions
                budget.check_cancelled()
                yield log, budget
        except Cancelled:
            if not self._has_completed_round:
                vars(self).clear()
                vars(self).update(previous_state)
                raise create_untrained_error(self, timeout) from None

    @abstractmethod
    def _check_settings(self) -> None: ...

    @abstractmethod
    def _run_trial(
        self,
        adapter: EnvironmentAdapter,
        steps_done: int,
        steps: int,
        seed: int,
        check_cancelled: CancelCheck,
    ) -> Episodes:
        """Collect one trial and learn from it, after `steps_done` of this call's `steps`."""

    @abstractmethod
    def _create_greedy_policy(self, codebook: Codebook, seed: int) -> rollout.Policy: ...

    @abstractmethod
    def _export_model(self) -> dict[str, Any]: ...

    @abstractmethod
    def _import_model(self, saved_fields: dict[str, Any]) -> None: ...

    def _get_settings(self) -> State:
        """Return the constructor's arguments. Their names are public, and so permanent."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _get_training_state(self) -> State:
        """Return the state that further training depends on and that a saved file omits."""
        return {"has_completed_round": self._has_completed_round}

    def _set_training_state(self, state: State) -> None:
        self._has_completed_round = state["has_completed_round"]

    def _get_state(self) -> State:
        if not self.size:
            return {"settings": self._get_settings()}
        return self.to_dict() | {"training": self._get_training_state()}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        if "training" not in state:
            return cls(**state["settings"])
        agent = cls.from_dict(state)
        agent._set_training_state(state["training"])
        return agent
