"""Runs a policy kernel in a `Task` or a Gymnasium environment, or one step at a time."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, Protocol, Self

import numpy as np

from automata._core.control import rollout
from automata.control.episodes import Episodes, to_symbol
from automata.data import Alphabet, Symbol
from automata.runtime.arrays import NONE
from automata.runtime.errors import AutomataError, LimitError, format_values, truncate_repr
from automata.runtime.limits import MAX_REWARD, MAX_STEPS
from automata.runtime.pickling import State, pickle_as_state
from automata.runtime.validation import check_int, check_random_state, require_steps_fit
from automata.worlds.tasks import Task, draw_kernel_seed

#: The default length at which episodes are truncated, unless the environment's limit is lower.
DEFAULT_MAX_STEPS = 1_000
# A controller records this many steps of an episode, which unpickling replays.
_MAX_REPLAY_STEPS = 1_000_000


class EnvironmentLike(Protocol):
    """An object with Gymnasium's `reset` and `step`, and `actions` or a discrete `action_space`."""

    def reset(self, *, seed: int | None = None) -> tuple[Any, ...]: ...

    def step(self, action: Any, /) -> tuple[Any, ...]: ...


class Codebook:
    """A growing alphabet of observations: each new observation gets the next integer code."""

    def __init__(self, symbols: Iterable[Symbol] = ()) -> None:
        self.symbols = list(symbols)
        self.codes = {symbol: code for code, symbol in enumerate(self.symbols)}
        self._alphabet = Alphabet((), "observation")
        #: The codes of the `int` and `str` observations that have passed validation.
        self.validated_codes: dict[Symbol, int] = {}
        #: Per code, the first observation that was mapped to it.
        self._first_observations: dict[int, Symbol] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Codebook, (self.symbols,)

    def encode_observation(self, observation: Any) -> int:
        """Return the code of an environment's `observation`, and add it if it is new."""
        is_builtin = type(observation) is int or type(observation) is str
        if is_builtin and (code := self.validated_codes.get(observation)) is not None:
            return code
        symbol = to_symbol(observation)
        try:
            code = self.codes.setdefault(symbol, len(self.symbols))
        except TypeError:
            raise AutomataError(
                f"the observation {truncate_repr(observation)} is not hashable"
            ) from None
        if code == len(self.symbols):
            self.symbols.append(symbol)
        first_symbol = self._first_observations.setdefault(code, symbol)
        if not _have_same_types(first_symbol, symbol):
            # Raises for equal values of different types, such as 1 and True.
            Alphabet([first_symbol, symbol], "observation")
        if is_builtin:
            self.validated_codes[observation] = code
        return code

    @property
    def alphabet(self) -> Alphabet:
        """The observations that have a code."""
        if len(self._alphabet) < len(self.symbols):
            self._alphabet = Alphabet(self.symbols, "observation")
        return self._alphabet


def _have_same_types(left: Any, right: Any) -> bool:
    """Return True if two equal symbols certainly have the same types throughout."""
    if type(left) is tuple and type(right) is tuple:
        types = list(map(type, left))
        if tuple in types or frozenset in types:
            return all(map(_have_same_types, left, right, strict=True))
        return types == list(map(type, right))
    return type(left) is type(right) and type(left) is not frozenset


def get_actions(environment: Any) -> Alphabet:
    """Return the action alphabet of a `Task`, a Gymnasium environment or a compatible object."""
    if not (hasattr(environment, "reset") and hasattr(environment, "step")):
        raise AutomataError(
            f"expected an environment with reset and step, not {truncate_repr(environment)}; "
            f"fit takes logged episodes, and worlds.simulator wraps a POMDP as an environment"
        )
    space = getattr(environment, "action_space", None)
    if space is None and hasattr(environment, "actions"):
        actions = Alphabet(environment.actions, "action")
    elif space is not None and hasattr(space, "n") and not getattr(space, "shape", ()):
        first_action = int(getattr(space, "start", 0))
        actions = Alphabet(range(first_action, first_action + int(space.n)), "action")
    else:
        raise AutomataError(
            f"the environment must have a list of actions or a Discrete action_space, not "
            f"{truncate_repr(space)}"
        )
    if not actions:
        raise AutomataError("the environment has no actions")
    return actions


class EnvironmentAdapter:
    """Seeds an environment, and translates between its symbols and a policy's integer codes."""

    def __init__(
        self,
        environment: Any,
        actions: Alphabet,
        codebook: Codebook,
        rng: np.random.Generator,
        max_steps: int,
    ) -> None:
        environment_actions = get_actions(environment)
        if any(action not in environment_actions for action in actions):
            raise AutomataError(
                f"the agent's actions are {format_values(actions)}, but the environment's are "
                f"{format_values(environment_actions)}"
            )
        self.environment = environment
        self.actions = actions
        self.codebook = codebook
        self.codes = codebook.validated_codes
        self.encode_observation = codebook.encode_observation
        self.max_steps = check_int("max_steps", max_steps, min_value=1, max_value=MAX_STEPS)
        #: The seed of the next `reset`, or None to continue the random stream.
        self.next_seed: int | None = draw_kernel_seed(rng)
        self._table_environment: rollout.BaseEnvironment | None = None
        if type(environment) is Task:
            codes = np.array(
                [
                    codebook.encode_observation(observation)
                    for observation in environment.observations
                ],
                np.int32,
            )
            self._table_environment = environment.world(
                environment_actions.encode(actions), codes, draw_kernel_seed(rng)
            )
            self.max_steps = min(self.max_steps, environment.max_steps or MAX_STEPS)

    def get_kernel_environment(self) -> rollout.BaseEnvironment:
        """Return the environment as the kernels step it."""
        return self._table_environment or rollout.PythonEnvironment(self, MAX_REWARD)

    def collect_episodes(
        self,
        policy: rollout.Policy,
        steps: int = MAX_STEPS,
        episodes: int = MAX_STEPS,
        check_cancelled: Callable[[], None] | None = None,
    ) -> Episodes:
        """Run complete episodes until the count of `steps` or of `episodes` is reached."""
        environment = self.get_kernel_environment()
        with _wrap_impossible_observation(self.codebook):
            columns = rollout.collect_episodes(
                environment, policy, steps, episodes, self.max_steps, check_cancelled
            )
        return Episodes.from_codes(self.actions, self.codebook.alphabet, *columns)

    def reset_codebook(self) -> None:
        """Clear the codebook, which would otherwise grow without bound on real observations."""
        if self._table_environment is None:
            self.codebook = Codebook()
            self.codes = self.codebook.validated_codes
            self.encode_observation = self.codebook.encode_observation

    def reset(self) -> int:
        """Reset a Python environment and return the observation code; only the first is seeded."""
        output = self.environment.reset(seed=self.next_seed)
        self.next_seed = None
        if not (isinstance(output, tuple) and len(output) == 2 and isinstance(output[1], dict)):
            raise AutomataError(
                f"reset must return (observation, info), not {truncate_repr(output)}"
            )
        return self.encode_observation(output[0])

    def reject_step_output(self, output: object) -> NoReturn:
        """Raise an `AutomataError` for an invalid return value of ``environment.step``."""
        raise AutomataError(
            f"step must return (observation, reward, terminated, truncated, info), with a finite "
            f"reward of magnitude at most {MAX_REWARD:g} and a positive duration; it returned "
            f"{truncate_repr(output)}"
        )


@pickle_as_state("control.controller")
class Controller:
    """Runs a policy one step at a time: `act` takes an observation and returns an action."""

    def __init__(self, actor: Actor, seed: int) -> None:
        self._actor = actor
        self._seed = seed
        self._codebook = actor._create_codebook()
        self._policy = actor._create_greedy_policy(
            self._codebook, draw_kernel_seed(check_random_state(seed))
        )
        self.reset()

    def reset(self) -> None:
        """Clear the history, to start a new episode."""
        self._last_action = NONE
        #: The observation code and the action code of each step of this episode, alternating.
        self._history = array("i")

    def act(self, observation: Any = None) -> Symbol:
        """Return the next action.

        Parameters
        ----------
        observation
            The observation that followed the previous action, or the first one of the episode.

        Returns
        -------
        Symbol
            The action to execute.

        Raises
        ------
        AutomataError
            If the observation is invalid, or impossible under the model. The controller's state is
            then unchanged.
        """
        code = self._codebook.encode_observation(observation)
        with _wrap_impossible_observation(self._codebook):
            self._last_action = self._policy.act(self._last_action, code, 0.0)
        if len(self._history) <= 2 * _MAX_REPLAY_STEPS:
            self._history.extend((code, self._last_action))
        return self._actor.actions[self._last_action]

    def _get_state(self) -> State:
        if len(self._history) > 2 * _MAX_REPLAY_STEPS:
            raise LimitError(
                f"a controller can be pickled for at most {_MAX_REPLAY_STEPS:,} steps after reset()"
            )
        return {
            "actor": self._actor,
            "seed": self._seed,
            "observations": self._codebook.symbols,
            "history": self._history,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        controller = cls(state["actor"], state["seed"])
        for observation in state["observations"][len(controller._codebook.symbols) :]:
            controller._codebook.encode_observation(observation)
        # The kernel's state is a function of the steps since reset().
        history = controller._history = state["history"][:]
        for code, action in zip(history[::2], history[1::2], strict=True):
            controller._policy.act(controller._last_action, code, 0.0)
            controller._last_action = action
        return controller


class Actor:
    """Base class of objects with a policy: trained agents, and the solutions of models."""

    actions: Alphabet

    def controller(self, seed: int = 0) -> Controller:
        """Return a `Controller` that runs the greedy policy one observation at a time.

        Parameters
        ----------
        seed
            Seeds the tie-breaking between actions of equal value.
        """
        return Controller(self, seed)

    def evaluate(
        self,
        environment: EnvironmentLike,
        episodes: int = 1_000,
        *,
        max_steps: int = DEFAULT_MAX_STEPS,
        seed: int = 0,
    ) -> Episodes:
        """Run the greedy policy in an environment, without exploration or learning.

        Parameters
        ----------
        environment
            A `worlds.Task`, a Gymnasium environment with discrete actions, or a compatible object.
        episodes
            The number of episodes.
        max_steps
            The length at which an episode is truncated.
        seed
            Seeds the environment and the tie-breaking.

        Returns
        -------
        Episodes
            The log of the episodes.

        Raises
        ------
        AutomataError
            If the environment lacks one of the policy's actions, or returns an invalid value.
        """
        require_steps_fit(check_int("episodes", episodes, min_value=1))
        codebook, rng = self._create_codebook(), check_random_state(seed)
        policy = self._create_greedy_policy(codebook, draw_kernel_seed(rng))
        log = EnvironmentAdapter(
            environment, self.actions, codebook, rng, max_steps
        ).collect_episodes(policy, episodes=episodes)
        if len(log) < episodes:
            require_steps_fit(log.n_steps + 1)
        return log

    def _create_codebook(self) -> Codebook:
        """Return a codebook with the observation codes that the policy kernel expects."""
        raise NotImplementedError

    def _create_greedy_policy(self, codebook: Codebook, seed: int) -> rollout.Policy:
        raise NotImplementedError


def explore(
    environment: EnvironmentLike, steps: int, *, max_steps: int = DEFAULT_MAX_STEPS, seed: int = 0
) -> Episodes:
    """Collect complete episodes of uniformly random actions.

    Parameters
    ----------
    environment
        A `worlds.Task`, a Gymnasium environment with discrete actions, or a compatible object.
    steps
        The minimum total number of steps.
    max_steps
        The length at which an episode is truncated.
    seed
        Seeds the environment and the actions.

    Returns
    -------
    Episodes
        The log of the episodes.

    Raises
    ------
    AutomataError
        If the environment has no discrete actions, or returns an invalid value.
    """
    require_steps_fit(check_int("steps", steps, min_value=1))
    actions, rng = get_actions(environment), check_random_state(seed)
    adapter = EnvironmentAdapter(environment, actions, Codebook(), rng, max_steps)
    return adapter.collect_episodes(rollout.Policy(len(actions), 1.0, draw_kernel_seed(rng)), steps)


@contextmanager
def _wrap_impossible_observation(codebook: Codebook) -> Iterator[None]:
    try:
        yield
    except rollout.ImpossibleObservationError as error:
        observation = truncate_repr(codebook.symbols[error.args[0]])
        raise AutomataError(
            f"the observation {observation} is impossible under the model: it has probability 0 "
            f"after the preceding actions and observations"
        ) from None
