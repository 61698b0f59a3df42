"""Normalization of containers, so that equal lists, arrays and masked arrays give equal batches."""

from typing import Any

import numpy as np

from automata.runtime.errors import AutomataError

_PROBE_SEQUENCE_COUNT = 100


def convert_to_array(values: Any) -> Any:
    """Return a NumPy array, in which masked entries are NaN."""
    if np.ma.is_masked(values):
        return values.astype(float if values.dtype.kind == "f" else object).filled(np.nan)
    array = np.asarray(values)
    if array.dtype.kind == "f" and "int" in str(getattr(values, "dtype", "")).lower():
        # NumPy converts a nullable integer column to floats, which would not be symbols.
        integers = np.nan_to_num(array).astype(np.int64).astype(object)
        return np.where(np.isnan(array), np.nan, integers)
    return array


def is_missing_value(value: Any) -> bool:
    """Return whether `value` is NaN, `pandas.NA` or a masked entry."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return type(value).__name__ in ("NAType", "MaskedConstant")


def convert_to_list(array: np.ndarray) -> Any:
    """Return the steps of an array as Python values; a single column gives scalars."""
    return (array[:, 0] if array.shape[1:] == (1,) else array).tolist()


def flatten_single_columns(sequences: Any) -> Any:
    """Replace each nested list of the shape (steps, 1) by a list of scalars."""
    if not isinstance(sequences, list):
        return sequences
    if not any(map(_is_single_column, sequences[:_PROBE_SEQUENCE_COUNT])):
        return sequences
    return [
        [step[0] for step in sequence] if _is_single_column(sequence) else sequence
        for sequence in sequences
    ]


def require_no_missing_symbols(sequences: Any, role: str) -> None:
    """Raise an error that locates the first NaN or `pandas.NA`, unless all steps are floats."""
    location = ""
    has_symbols = False
    for sequence_number, sequence in enumerate(sequences, 1):
        steps = convert_to_list(sequence) if isinstance(sequence, np.ndarray) else sequence
        for step_number, step in enumerate(steps, 1):
            if not is_missing_value(step):
                has_symbols |= not isinstance(step, float | np.floating)
            elif not location:
                location = f"sequence {sequence_number}, " if len(sequences) > 1 else ""
                location += f"step {step_number} holds {step}"
            if location and has_symbols:
                raise AutomataError(
                    f"{location}, which is a missing {role}; impute it, or split the sequence"
                ) from None


def _is_single_column(sequence: Any) -> bool:
    # A 1-tuple is a hashable symbol, so it is not a row.
    return (
        isinstance(sequence, list | tuple)
        and len(sequence) > 0
        and all(
            (type(step) is list and len(step) == 1) or getattr(step, "shape", None) == (1,)
            for step in sequence
        )
    )
