"""Adapters of the system under learning (SUL), and the alphabet of its outputs."""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from automata._core.active.sul import SUL
from automata.active.hypotheses import Hypothesis
from automata.active.object_adapter import (
    ObjectAdapter,
    Step,
    has_action_member,
    has_step_method,
    is_factory,
)
from automata.data import Alphabet, Symbol
from automata.data.gym_spaces import read_discrete_spaces
from automata.machines import Machine, Moore, System, TabularMachine
from automata.machines.product import Product
from automata.machines.vector_system import VectorSystem
from automata.runtime.arrays import NONE
from automata.runtime.errors import AutomataError, LimitError, format_values, truncate_repr
from automata.runtime.limits import MAX_CONVERTED_SIZE, MAX_LEARNED_SYMBOLS
from automata.runtime.optional import import_optional
from automata.runtime.pickling import State, pickle_as_state
from automata.runtime.validation import check_int

_BUILTIN_SYMBOL_TYPES = str, int, bool


class Steppable(Protocol):
    """A system with ``step(action) -> observation``, and optionally ``reset()``."""

    def step(self, action: Any, /) -> Any: ...


@runtime_checkable
class AnnouncedSystem(Protocol):
    """A `Steppable` that is told the actions of its next steps, such as an `InstancePool`."""

    def announce_word(self, word: tuple[Symbol, ...]) -> None: ...


#: A model, a `Steppable`, a function of words, an object whose methods are the actions, or a
#: factory of one of these.
type SystemLike = Any


@pickle_as_state("active.environment")
class Environment:
    """A Gymnasium environment with discrete spaces, as a system.

    Once an episode has terminated, every action observes ``"ended"``. A ``TimeLimit`` wrapper is
    suspended during each step, since it would turn every state into one for each step. After any
    other truncation, every action observes ``"truncated"``.

    Parameters
    ----------
    environment
        A ``gymnasium.Env`` whose action and observation spaces are discrete.
    rewards
        Whether to observe (observation, reward) pairs.
    seed
        Seeds the first reset only, so that randomness is detected as nondeterminism.
    """

    _final_observation: str | None = None
    _time_limits: Sequence[Any] = ()

    def __init__(self, environment: Any, *, rewards: bool = False, seed: int = 0) -> None:
        self.actions, self._to_symbol = read_discrete_spaces(environment)
        self._environment = environment
        self._rewards = rewards
        self._seed: int | None = check_int("seed", seed)
        self._time_limits = _find_time_limits(environment)

    def reset(self) -> Symbol:
        """Start an episode, and return its initial observation."""
        observation, _ = self._environment.reset(seed=self._seed)
        self._seed = self._final_observation = None
        return self._encode_observation(observation, 0)

    def step(self, action: int) -> Symbol:
        """Execute `action`, and return the resulting observation."""
        if self._seed is not None:
            self.reset()
        if self._final_observation is not None:
            return self._final_observation
        # Gymnasium has no public way to change the limit of an existing wrapper.
        limits = [(wrapper, wrapper._max_episode_steps) for wrapper in self._time_limits]
        try:
            for wrapper, _ in limits:
                wrapper._max_episode_steps = math.inf
            observation, reward, terminated, truncated, _ = self._environment.step(action)
        finally:
            for wrapper, max_steps in limits:
                wrapper._max_episode_steps = max_steps
        if terminated or truncated:
            self._final_observation = "ended" if terminated else "truncated"
        return self._encode_observation(observation, reward)

    def _encode_observation(self, observation: Any, reward: float) -> Symbol:
        return (
            (self._to_symbol(observation), float(reward))
            if self._rewards
            else self._to_symbol(observation)
        )

    def _get_state(self) -> State:
        return {
            "environment": self._environment,
            "rewards": self._rewards,
            "seed": self._seed,
            "final_observation": self._final_observation,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        system = cls(state["environment"], rewards=state["rewards"])
        system._seed = state["seed"]
        system._final_observation = state["final_observation"]
        return system


def _find_time_limits(environment: Any) -> list[Any]:
    gymnasium = import_optional("gymnasium", "Gymnasium environments")
    wrappers = []
    while isinstance(environment, gymnasium.Wrapper):
        if isinstance(environment, gymnasium.wrappers.TimeLimit):
            wrappers.append(environment)
        environment = environment.env
    return wrappers


def normalize_observation(observation: Any) -> Symbol:
    """Return `observation` as an immutable symbol."""
    if type(observation) not in _BUILTIN_SYMBOL_TYPES:
        (observation,) = Alphabet([observation], "observation")
    symbol: Symbol = observation
    return symbol


class GrowingAlphabet(list[Symbol]):
    """The observations of a system in order of appearance; a symbol's code is its index."""

    def __init__(self, boolean_only: bool = False) -> None:
        self._boolean_only = boolean_only
        self._codes: dict[Symbol, int] = {}

    def intern(self, observation: Any) -> int:
        """Return the code of `observation`, and append it if it is new."""
        observation = normalize_observation(observation)
        if self._boolean_only:
            if observation not in (False, True):
                raise AutomataError(
                    f"a DFA's labels are False and True, but the system output "
                    f'{truncate_repr(observation)}; return a bool, or pass representation="moore"'
                )
            observation = bool(observation)
        code = self._codes.setdefault(observation, len(self))
        if code < len(self):
            # Raises for equal symbols of different types, such as 1 and True.
            if type(observation) not in _BUILTIN_SYMBOL_TYPES or type(observation) is not type(
                self[code]
            ):
                Alphabet([self[code], observation], "observation")
        elif code < MAX_LEARNED_SYMBOLS:
            self.append(observation)
        else:
            raise LimitError(
                f"the system has more than the limit of {MAX_LEARNED_SYMBOLS:,} observations, "
                f"such as {format_values(self[-3:])}; remove counters, timestamps and payloads"
            )
        return code

    def encode_model(self, model: Machine, actions: Alphabet, role: str) -> Hypothesis:
        """Return the transition table of `model` over `actions`, and intern its observations."""
        if missing_actions := [action for action in actions if action not in model.actions]:
            raise AutomataError(
                f"{role} lacks the actions {format_values(missing_actions)}; it has "
                f"{format_values(model.actions)}"
            )
        try:
            targets, outputs = model.mealy_table(MAX_CONVERTED_SIZE)
        except LimitError:
            raise LimitError(
                f"{role} has too many states to enumerate (the limit is {MAX_CONVERTED_SIZE:,}); "
                f'try representation="diversity"'
            ) from None
        if actions != model.actions:
            columns = model.actions.encode(actions)
            targets, outputs = targets.take(columns, 1), outputs.take(columns, 1)
        if targets.min() == NONE:
            state, action = np.argwhere(targets == NONE)[0].tolist()
            name = model.name_of(state) if isinstance(model, TabularMachine) else state
            raise AutomataError(
                f"{role} must be total, but its state {truncate_repr(name)} has no "
                f"transition for {truncate_repr(actions[action])}"
            )
        codes = np.array(list(map(self.intern, model.observations)), np.int32)
        labels = codes[model.outputs] if isinstance(model, Moore) else None
        return Hypothesis(targets, codes[outputs], labels)


def resolve_system(
    system: Any,
    actions: Iterable[Symbol] | None,
    seed: int,
    step: Step | None = None,
    *,
    reset: bool = True,
) -> tuple[SystemLike, Alphabet]:
    """Return `system` as a model, a function of words or a `Steppable`, and its actions.

    A factory is called once if its product can be reset, and otherwise once per query.
    """
    factory = system if is_factory(system) else None
    target = system if factory is None else factory()
    if hasattr(target, "action_space") and hasattr(target, "observation_space"):
        target = Environment(target, seed=seed)
    if isinstance(target, Machine):
        if step is not None:
            raise AutomataError("step applies to an object, not to a model")
        return target, resolve_actions(target, actions)
    alphabet = resolve_actions(target, actions)
    has_reset = hasattr(target, "reset")
    if step is None and has_step_method(target, alphabet):
        if factory is None or has_reset or not reset:
            return target, alphabet
    elif step is None:
        has_members = any(has_action_member(target, action) for action in alphabet)
        if callable(target) and not (has_members and (has_reset or factory is not None)):
            return target, alphabet
        if factory is not None and not has_members and _takes_word(factory, target):
            return factory, alphabet
        if factory is None and not (has_members or has_reset):
            raise AutomataError(
                f"expected a model, an object with reset() and step(action) or with a method for "
                f"each action, a class or function that makes one, a function of words, a "
                f"Gymnasium environment or a Program, not {truncate_repr(system)}"
            )
    elif factory is None and callable(target) and not has_reset and reset:
        raise AutomataError("step applies to an object, not to a function of words")
    adapter = ObjectAdapter(system, alphabet, step, needs_reset=reset)
    adapter.set_target(target)
    adapter.validate_arguments()
    return adapter, alphabet


def _takes_word(function: Callable[..., Any], result: Any) -> bool:
    """Return whether `function`, whose default arguments gave `result`, is a function of words."""
    return (
        inspect.isroutine(function)
        and bool(inspect.signature(function).parameters)
        and isinstance(result, str | int | float | tuple | list | np.generic | None)
    )


def resolve_actions(system: SystemLike, actions: Iterable[Symbol] | None) -> Alphabet:
    """Return `actions` as an alphabet, or ``system.actions`` if it is None."""
    if actions is None and (actions := getattr(system, "actions", None)) is None:
        raise AutomataError("pass actions, since the system has no actions attribute")
    alphabet = Alphabet(actions, "action")
    check_int("the number of actions", len(alphabet), 1, MAX_LEARNED_SYMBOLS)
    return alphabet


def is_function(system: SystemLike) -> bool:
    """Return whether `system` is a function of whole words."""
    return not isinstance(system, Machine) and not hasattr(system, "step")


def detect_output_mode(function: Callable[[Any], Any]) -> tuple[Callable[[Any], Any], bool]:
    """Query `function` on the empty word, to detect whether it returns labels or output lists.

    Return a function that reuses that result once instead of repeating the query, and True for
    labels.
    """
    empty_word_result = function(())
    if (
        isinstance(empty_word_result, Sized)
        and getattr(empty_word_result, "shape", None) != ()
        and not len(empty_word_result)
    ):
        return function, False
    pending_results = [empty_word_result]
    return (
        lambda word: pending_results.pop() if pending_results and not word else function(word),
        True,
    )


def connect_system(
    sul: SUL, system: Any, actions: Alphabet, observations: GrowingAlphabet, *, allow_native: bool
) -> None:
    """Connect `system` to `sul`. If `allow_native`, a model is simulated in the kernel."""
    if isinstance(system, Machine):
        if isinstance(system, Moore) != sul.is_labelled:
            system_type = "a classifier" if isinstance(system, Moore) else "a transducer"
            raise AutomataError(
                f"the system is {system_type}, so this representation cannot describe it"
            )
        targets, outputs, labels = observations.encode_model(system, actions, "the system")
        if allow_native:
            sul.use_table(targets, outputs, NONE if labels is None else labels[0])
            return
        system = _TableSimulator(Hypothesis(targets, outputs, labels), actions, observations)
    if is_function(system):
        sul.use_function(system, last_output_only=sul.is_labelled)
    elif callable(getattr(system, "reset", None)):
        sul.use_steps(system.reset, system.step)
        if isinstance(system, AnnouncedSystem):
            sul.announce_steps(system.announce_word)
    else:
        raise AutomataError("the system has no reset(); add one, or pass reset=False")


def get_step_function(
    system: Any, actions: Alphabet, observations: GrowingAlphabet
) -> Callable[[Any], Any]:
    """Return the step function of a system that is never reset."""
    if isinstance(system, Moore) or is_function(system):
        raise AutomataError("with reset=False, the system must produce an output after each action")
    if isinstance(system, System):
        if isinstance(system, VectorSystem | Product):
            return system.start().step
        system = _TableSimulator(
            observations.encode_model(system, actions, "the system"), actions, observations
        )
    step: Callable[[Any], Any] = system.step
    return step


class _TableSimulator:
    """Simulates a transition table through `reset` and `step`."""

    def __init__(
        self, tables: Hypothesis, actions: Alphabet, observations: GrowingAlphabet
    ) -> None:
        self._targets = tables.targets.tolist()
        self._outputs = tables.outputs.tolist()
        self._initial_label = None if tables.labels is None else observations[tables.labels[0]]
        self._encode_action = actions.code
        self._observations = observations
        self._state = 0

    def reset(self) -> Symbol:
        self._state = 0
        return self._initial_label

    def step(self, action: Symbol) -> Symbol:
        state, column = self._state, self._encode_action(action)
        self._state = self._targets[state][column]
        observation: Symbol = self._observations[self._outputs[state][column]]
        return observation
