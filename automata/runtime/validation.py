"""Validation of arguments, and of sizes against `limits`."""

import math
import operator
import os
import sys
from collections.abc import Collection
from numbers import Real
from typing import SupportsIndex

lazy import numpy as np

from automata.runtime import limits
from automata.runtime.errors import AutomataError, LimitError, format_values, truncate_repr

_MAX_FLOAT = sys.float_info.max


def require_table_fits(n_rows: int, n_columns: int) -> None:
    """Raise `LimitError` if ``n_rows * n_columns`` exceeds `limits.MAX_TABLE_ENTRIES`."""
    if n_rows * n_columns > limits.MAX_TABLE_ENTRIES:
        raise LimitError(
            f"a model with {n_rows:,} nodes of {n_columns:,} edges each is over the limit of "
            f"{limits.MAX_TABLE_ENTRIES:,} table entries"
        )


def require_steps_fit(n_steps: int) -> None:
    """Raise `LimitError` if `n_steps` exceeds `limits.MAX_STEPS`."""
    if n_steps > limits.MAX_STEPS:
        raise LimitError(
            f"{n_steps:,} steps are over the limit of {limits.MAX_STEPS:,} in one data set"
        )


def require_model_file_fits(count: int, item_name: str) -> None:
    """Raise `LimitError` if a file has too many ``"states"``, or symbols of one alphabet."""
    limit = limits.MAX_FILE_STATES if item_name == "states" else limits.MAX_FILE_SYMBOLS
    if count > limit:
        raise LimitError(f"{count:,} {item_name} are over the limit of {limit:,} in one file")


def check_int(
    name: str, value: SupportsIndex, min_value: int = 0, max_value: int | None = None
) -> int:
    """Validate an integer argument.

    Parameters
    ----------
    name
        The argument's name, for error messages.
    value
        The argument.
    min_value, max_value
        Inclusive bounds. None means no upper bound.

    Returns
    -------
    int
        `value` as a built-in int.

    Raises
    ------
    AutomataError
        If `value` is not an integer, or is below `min_value`.
    LimitError
        If `value` is above `max_value`.
    """
    try:
        number = operator.index(value)
    except TypeError:
        raise AutomataError(f"{name} must be an integer, not {truncate_repr(value)}") from None
    if number < min_value:
        raise AutomataError(f"{name} must be at least {min_value}, not {number}")
    if max_value is not None and number > max_value:
        raise LimitError(f"{name} must be at most {max_value:,}, not {number:,}")
    return number


def check_float(
    name: str, value: object, min_value: float = 0.0, max_value: float = _MAX_FLOAT
) -> float:
    """Return `value` as a float. Raise `AutomataError` unless it is in [min_value, max_value]."""
    if not min_value <= (number := _to_float(value)) <= max_value:
        range_text = (
            f"of at least {min_value:g}"
            if max_value >= _MAX_FLOAT
            else f"from {min_value:g} to {max_value:g}"
        )
        raise AutomataError(f"{name} must be a number {range_text}, not {truncate_repr(value)}")
    return number


def check_positive(name: str, value: object, max_value: float = _MAX_FLOAT) -> float:
    """Return `value` as a float. Raise `AutomataError` unless it is in (0, max_value]."""
    if not 0 < (number := _to_float(value)) <= max_value:
        bound_text = "" if max_value >= _MAX_FLOAT else f" and at most {max_value:g}"
        raise AutomataError(
            f"{name} must be a number above 0{bound_text}, not {truncate_repr(value)}"
        )
    return number


def _to_float(value: object) -> float:
    try:
        return float(value) if isinstance(value, Real) else math.nan
    except OverflowError:
        return math.nan


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value`, or raise `AutomataError` if it is not in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise AutomataError(
            f"unknown {name} {truncate_repr(value)}; choose from {format_values(choices, 50)}"
        )
    return value


def get_thread_count(n_jobs: int) -> int:
    """Return the number of threads for `n_jobs`, where -1 means one per CPU."""
    return (os.cpu_count() or 1) if n_jobs == -1 else check_int("n_jobs", n_jobs, min_value=1)


def check_random_state(seed: int | np.random.Generator) -> np.random.Generator:
    """Return `seed` if it is a `Generator`, and otherwise a new generator seeded with it."""
    if isinstance(seed, np.random.Generator):
        return seed
    return np.random.default_rng(check_int("seed", seed))
