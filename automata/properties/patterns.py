"""The constructors of properties.

A selector of steps is a symbol; an ``(action, observation)`` pair, in which ``...`` is a wildcard;
a list of alternatives; a compiled regular expression, which is searched in each symbol's text; or a
predicate of the action and the observation, or of the symbol of a sequence model.
"""

from dataclasses import dataclass
from typing import Any

from automata.properties.expressions import parse_expression
from automata.properties.selectors import format_selector
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_int

_MAX_DEADLINE = 100_000


@pickle_as_record("properties.property", "pattern arguments options")
@dataclass(frozen=True, repr=False)
class Property:
    """A statement about all runs of a model, for `check_property`.

    Attributes
    ----------
    pattern
        The name of the function that created the property, such as ``"never"``.
    arguments, options
        The positional and the keyword arguments of that function.
    """

    pattern: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def __repr__(self) -> str:
        texts = list(map(format_selector, self.arguments))
        texts += [f"{name}={format_selector(value)}" for name, value in self.options.items()]
        return f"{self.pattern}({', '.join(texts)})"


def never(step: Any) -> Property:
    """State that no run has a selected step.

    Parameters
    ----------
    step
        A selector: a symbol; an ``(action, observation)`` pair, in which ``...`` is a wildcard; a
        list of alternatives; a compiled regular expression, searched in each symbol's text; or a
        predicate of the action and the observation, or of the symbol of a sequence model.

    Returns
    -------
    Property
        The property.
    """
    return Property("never", (step,), {})


def precedes(first: Any, second: Any, *, reset: Any = ()) -> Property:
    """State that `second` occurs only after `first`. An action precedes its own observation.

    Parameters
    ----------
    first, second
        Selectors, as for `never`.
    reset
        A selector of the steps, such as a logout, after which `first` must occur again.

    Returns
    -------
    Property
        The property.
    """
    has_reset = not (isinstance(reset, tuple) and not reset)
    return Property("precedes", (first, second), {"reset": reset} if has_reset else {})


def responds(trigger: Any, response: Any, *, within: int | None = None) -> Property:
    """State that each `trigger` is followed by `response`, which may be its own observation.

    Parameters
    ----------
    trigger, response
        Selectors, as for `never`.
    within
        The maximum number of steps after the trigger. Without it, a run violates the property
        only by ending, or by looping forever in a model whose runs have no ends.

    Returns
    -------
    Property
        The property.
    """
    options = {} if within is None else {"within": check_int("within", within, 0, _MAX_DEADLINE)}
    return Property("responds", (trigger, response), options)


def matches(expression: str, /, **selectors: Any) -> Property:
    """State that each run matches a regular expression, or a prefix of it if runs have no ends.

    Parameters
    ----------
    expression
        Steps, with the operators ``| ( ) * + ? {m,n} ^ $``. A step is a symbol, quoted if it has
        spaces or punctuation; ``action/observation``; ``.`` for any; ``~"pattern"`` for a search in
        the symbol's text; or a set ``[a b]`` or ``[^a b]``.
    **selectors
        Selectors, as for `never`, that `expression` refers to by name.

    Returns
    -------
    Property
        The property.

    Raises
    ------
    AutomataError
        If `expression` has a syntax error.
    """
    parse_expression(expression, selectors)
    return Property("matches", (expression,), selectors)


def never_matches(expression: str, /, **selectors: Any) -> Property:
    """State that no consecutive steps of any run match a regular expression.

    Parameters
    ----------
    expression, **selectors
        As for `matches`.

    Returns
    -------
    Property
        The property.
    """
    parse_expression(expression, selectors)
    return Property("never_matches", (expression,), selectors)
