"""The library's exceptions, and formatting functions for their messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice


class AutomataError(Exception):
    """The base class of errors about data, files, limits or a system under test."""


class InconsistentDataError(AutomataError):
    """The data has two outputs for one input word, so no deterministic model fits it."""


class LimitError(AutomataError):
    """An input or a result exceeds a documented limit."""


class NotFittedError(AutomataError, AttributeError):
    """An estimator, a tagger, a tokenizer or an agent was used before it was fitted."""


def truncate_repr(value: object, width: int = 60) -> str:
    """Return ``repr(value)``, truncated to at most `width` characters."""
    text = repr(value)
    return text if len(text) <= width else text[: width - 3] + "..."


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` pluralized, such as "1 state" or "1,024 states"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_values(values: Iterable[object], max_items: int = 12) -> str:
    """Return the reprs of the first `max_items` values, separated by commas."""
    texts = [truncate_repr(value) for value in islice(values, max_items + 1)]
    if len(texts) > max_items:
        texts[max_items] = "..."
    return ", ".join(texts) or "none"


@contextmanager
def wrap_field_errors(object_name: str = "model") -> Iterator[None]:
    """Convert the block's errors about a missing or malformed field into `AutomataError`."""
    try:
        yield
    except KeyError as error:
        raise AutomataError(f"the {object_name} has no field {error}") from None
    except (TypeError, ValueError, ArithmeticError, IndexError, AttributeError) as error:
        raise AutomataError(f"the {object_name} is malformed: {error}") from None
