"""The adapter that maps actions to calls of a Python object, for learning and for testing."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from automata.data import Symbol
from automata.runtime.errors import AutomataError, truncate_repr

type Step = Callable[[Any, Any], Any]

#: Errors of the test setup or of the interpreter, which are not behaviour of the object.
SETUP_ERRORS = AutomataError, NameError, ImportError, MemoryError


class ObjectAdapter:
    """Resets an object or constructs a new one, and executes actions on it.

    Parameters
    ----------
    system
        A factory, or an object with ``reset()``. With ``needs_reset=False``, any object.
    actions
        The actions, which must name members of the object unless there is a step function.
    step
        ``step(object, action)``. By default the object's own ``step``, or else a method call.
    """

    def __init__(
        self, system: Any, actions: Iterable[Symbol], step: Step | None, *, needs_reset: bool = True
    ) -> None:
        if step is not None and not callable(step):
            raise AutomataError(
                f"step must be a function of the object and an action, not {truncate_repr(step)}"
            )
        self._has_reset = hasattr(system, "reset") and not isinstance(system, type)
        self._is_factory = not self._has_reset and callable(system)
        if needs_reset and not (self._has_reset or self._is_factory):
            raise AutomataError(
                f"expected a class, a function that makes a new object, or an object with "
                f"reset(), not {truncate_repr(system)}"
            )
        self._system = system
        self._actions = tuple(actions)
        self._step = step
        #: The object on which `execute_action` acts, or None before the first `reset`.
        self.target: Any = None

    def reset(self) -> Any:
        """Put `target` in its initial state, and return the result of its ``reset()``, if any."""
        initial_observation = self._system.reset() if self._has_reset else None
        self.set_target(self._system() if self._is_factory else self._system)
        return initial_observation

    def set_target(self, target: Any) -> None:
        """Direct the following actions to `target`."""
        self.target = target
        if self._step is None:
            self._step = _select_step_function(target, self._actions)

    def validate_arguments(self) -> None:
        """Raise if an action does not fit its method, whose TypeError would count as an output."""
        if self._step is _call_method:
            _validate_method_arguments(self.target, self._actions)

    def execute_action(self, target: Any, action: Symbol) -> Any:
        """Execute `action` on `target`, a value of `self.target`. Exceptions propagate."""
        assert self._step is not None
        return self._step(target, action)

    def step(self, action: Symbol) -> Any:
        """Execute `action`; an exception is observed as the name of its class.

        An exception of the object's own ``step`` propagates, since that method already maps the
        system's behaviour to observations.
        """
        try:
            return self.execute_action(self.target, action)
        except Exception as error:
            if self._step is _call_step or isinstance(error, SETUP_ERRORS):
                raise
            return type(error).__name__

    def format_call(self, action: Symbol) -> str:
        """Return the source text of the call that executes `action`."""
        if self._step is not _call_method:
            return f"step({action!r})"
        name, arguments = _split_action(action)
        return f"{name}({', '.join(map(repr, arguments))})"


def is_factory(system: Any) -> bool:
    """Return whether `system` is a class or a function without required parameters."""
    if isinstance(system.func if isinstance(system, partial) else system, type):
        return True
    if not callable(system) or hasattr(system, "step") or hasattr(system, "reset"):
        return False
    try:
        parameters = inspect.signature(system).parameters.values()
    except ValueError:
        return False
    return all(
        parameter.default is not parameter.empty or parameter.kind is parameter.VAR_KEYWORD
        for parameter in parameters
    )


def has_step_method(target: Any, actions: Iterable[Symbol]) -> bool:
    """Return whether `target` has a ``step`` method that is not itself one of `actions`."""
    return callable(getattr(target, "step", None)) and all(
        _split_action(action)[0] != "step" for action in actions
    )


def has_action_member(target: Any, action: Symbol) -> bool:
    """Return whether `action` names a method or an attribute of `target`."""
    name = _split_action(action)[0]
    # `dir` comes first because a property may raise in the initial state.
    return isinstance(name, str) and (name in dir(target) or hasattr(target, name))


def _select_step_function(target: Any, actions: tuple[Symbol, ...]) -> Step:
    if has_step_method(target, actions):
        return _call_step
    for action in actions:
        if not has_action_member(target, action):
            raise AutomataError(
                f"{type(target).__name__} has no step(action), and no method for the action "
                f"{truncate_repr(action)}; pass step=, a function of the object and an action"
            )
    return _call_method


def _validate_method_arguments(target: Any, actions: Iterable[Symbol]) -> None:
    for action in actions:
        name, arguments = _split_action(action)
        member = inspect.getattr_static(target, name, None) if isinstance(name, str) else None
        if not callable(member):
            continue
        try:
            inspect.signature(getattr(target, name)).bind(*arguments)
        except ValueError:
            # Some built-in methods have no signature.
            continue
        except TypeError as error:
            raise AutomataError(
                f"the action {truncate_repr(action)} does not fit {type(target).__name__}."
                f"{name}(): {error}; write an action with arguments as ({name!r}, argument, ...)"
            ) from None


def _split_action(action: Symbol) -> tuple[Any, tuple[Any, ...]]:
    return (action[0], action[1:]) if isinstance(action, tuple) and action else (action, ())


def _call_step(target: Any, action: Symbol) -> Any:
    return target.step(action)


def _call_method(target: Any, action: Symbol) -> Any:
    name, arguments = _split_action(action)
    member = getattr(target, name)
    return member(*arguments) if arguments or callable(member) else member
