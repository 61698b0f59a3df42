"""Conversion of input sequences to concatenated arrays."""

from collections.abc import Callable, Iterable, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
lazy from scipy.special import gammaln

from automata._core.data import factorization
from automata.data import Alphabet, Sample, Symbol, Traces
from automata.runtime.arrays import BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.limits import MAX_POISSON_COUNT
from automata.runtime.validation import require_steps_fit
from automata.stochastic.containers import (
    convert_to_array,
    convert_to_list,
    flatten_single_columns,
    require_no_missing_symbols,
)
from automata.stochastic.measurements import are_measurements
from automata.stochastic.missing_values import IncompleteSteps, drop_missing_steps
from automata.stochastic.trellis import Steps
from automata.stochastic.validation import find_maximum, find_minimum

#: Sequences of symbols or of numbers, the words of a `Sample`, or episodes such as `Traces`.
type Sequences = Iterable[Any] | SequenceBatch

_NO_SYMBOLS = Alphabet(())
_NO_CODES: Int32Array = np.zeros(0, np.int32)
# Below this magnitude, any sum of squared differences is finite.
_MAX_MAGNITUDE = 1e140


@dataclass(frozen=True, eq=False)
class SequenceBatch:
    """Concatenated sequences. Each step may have a symbol, a vector of values and an action."""

    offsets: Int64Array
    symbols: Alphabet = _NO_SYMBOLS
    codes: Int32Array = field(default_factory=lambda: _NO_CODES)
    values: Float64Array | None = None
    actions: Alphabet = _NO_SYMBOLS
    action_codes: Int32Array | None = None
    #: Symbols outside the model's alphabet. Their codes follow those of `symbols`.
    unknown: tuple[Symbol, ...] = ()
    #: For each step, the index of its transition matrix and of its emission table; by default 0.
    matrix_indices: Int32Array | None = None
    contexts: Int32Array | None = None
    n_contexts: int = 1
    #: Flags the steps whose symbol is missing, and whose code is 0. A missing value is NaN.
    is_missing: BoolArray | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_steps(self) -> int:
        return int(self.offsets[-1])

    @cached_property
    def lengths(self) -> Int64Array:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def first_indices(self) -> Int64Array:
        """The index of the first step of each non-empty sequence."""
        return self.offsets[:-1][self.lengths > 0]

    @cached_property
    def sequence_indices(self) -> Int64Array:
        """The sequence index of each step."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def is_unknown(self) -> BoolArray:
        is_unknown = self.codes >= len(self.symbols)
        return is_unknown if self.is_missing is None else is_unknown & ~self.is_missing

    @property
    def n_observed_steps(self) -> int:
        """The number of steps whose observation is not entirely missing."""
        is_missing = self.is_missing if self.values is None else np.isnan(self.values).all(axis=1)
        return self.n_steps - (0 if is_missing is None else int(is_missing.sum()))

    @cached_property
    def incomplete_steps(self) -> IncompleteSteps | None:
        assert self.values is not None
        return IncompleteSteps.from_values(self.values, self.contexts)

    @cached_property
    def steps_by_context(self) -> list[Int64Array]:
        assert self.contexts is not None
        ends = np.bincount(self.contexts).cumsum()
        return np.split(np.argsort(self.contexts, kind="stable"), ends[:-1])

    @cached_property
    def count_features(self) -> Float64Array:
        """For each step: its counts, 1 for each that is observed, and the sum of log(count!)."""
        assert self.values is not None
        is_observed = ~np.isnan(self.values)
        counts = np.where(is_observed, self.values, 0.0)
        if (is_invalid := counts != np.clip(np.rint(counts), 0, MAX_POISSON_COUNT)).any():
            step, column = np.argwhere(is_invalid)[0].tolist()
            raise AutomataError(
                f"{self.format_location(step)} holds {float(counts[step, column])}, but Poisson "
                f"emissions need integers from 0 to {MAX_POISSON_COUNT:,}"
            )
        return np.column_stack([counts, is_observed, gammaln(counts + 1).sum(axis=1)])

    @cached_property
    def rows(self) -> Int32Array:
        """For each step, its emission row by context and symbol; the last if it has none."""
        rows = self.codes
        if self.contexts is not None:
            rows = rows + self.contexts * np.int32(len(self.symbols))
        if self.unknown:
            rows = np.where(self.is_unknown, np.int32(self.n_contexts * len(self.symbols)), rows)
        if self.is_missing is not None:
            rows = np.where(self.is_missing, np.int32(self.n_contexts * len(self.symbols)), rows)
        rows.setflags(write=False)
        return rows

    @cached_property
    def steps(self) -> Steps:
        rows = self.rows if self.values is None else None
        return Steps._from_valid_offsets(self.offsets, rows, self.matrix_indices)

    def format_location(self, step: int) -> str:
        """Return the location of the step with index `step`, for an error message."""
        sequence_index = int(np.searchsorted(self.offsets, step, side="right")) - 1
        step_location = f"step {step - self.offsets[sequence_index] + 1}"
        return (
            step_location if len(self) == 1 else f"sequence {sequence_index + 1}, {step_location}"
        )

    def split(self, by_step: Any) -> list[Any]:
        """Split the list or array `by_step`, with one item per step, into a slice per sequence."""
        return [by_step[start:end] for start, end in pairwise(self.offsets.tolist())]

    def take(self, sequences: Any) -> Self:
        """Return the sequences that the index array or mask `sequences` selects."""
        return self.take_segments(self.offsets[:-1][sequences], self.lengths[sequences])

    def take_segments(self, starts: Int64Array, lengths: Int64Array) -> Self:
        """Return a batch whose sequences are the step ranges given by `starts` and `lengths`."""
        offsets = np.append(0, np.cumsum(lengths))
        steps = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
        names = "codes", "values", "action_codes", "matrix_indices", "contexts", "is_missing"
        arrays = {name: getattr(self, name) for name in names}
        selected = {
            name: array[steps] for name, array in arrays.items() if array is not None and len(array)
        }
        return replace(self, offsets=offsets, **selected)

    def recode_alphabets(self, symbols: Alphabet, actions: Alphabet) -> Self:
        """Return the same steps, encoded in the alphabets `symbols` and `actions`."""
        if not (self.symbols or symbols or self.unknown) and self.action_codes is None:
            return self
        codes, unknown = _recode_symbols(self.codes, self.symbols, symbols)
        texts = set(map(str, symbols)) if unknown else ()
        for symbol in unknown:
            if str(symbol) in texts:
                # Raises the error for a symbol that differs from a known one only in type.
                symbols.code(symbol)
        changes: dict[str, Any] = {"symbols": symbols, "codes": codes, "unknown": unknown}
        if self.action_codes is not None:
            action_codes, unknown_actions = _recode_symbols(
                self.action_codes, self.actions, actions
            )
            actions.encode(unknown_actions)
            changes |= {"actions": actions, "action_codes": action_codes}
        return replace(self, **changes)

    def declare_symbols(self, alphabet: Iterable[Symbol] | None) -> Self:
        """Return a batch whose alphabet starts with `alphabet`, even with unused symbols."""
        if alphabet is None:
            return self
        return self.recode_alphabets(
            Alphabet.from_used_symbols(self.symbols, self.symbols.role, alphabet), self.actions
        )

    def to_data(self) -> Any:
        """Return `Traces` if the steps are pairs of symbols, and otherwise a list of sequences."""
        if self.action_codes is not None and self.values is None:
            arrays = self.action_codes, self.codes, self.offsets
            return Traces.from_codes(self.actions, self.symbols, *arrays)
        if self.action_codes is None:
            return self.split(self.symbols.decode(self.codes) if self.symbols else self.values)
        assert self.values is not None
        columns: list[Any] = [self.actions.decode(self.action_codes), self.values]
        if self.symbols:
            columns[1:] = self.symbols.decode(self.codes), self.values[:, 0].tolist()
        return self.split(list(zip(*columns, strict=True)))


def create_batch(
    data: Sequences, has_actions: bool, is_numeric: bool | None, allow_missing: bool = False
) -> SequenceBatch:
    """Convert `data` to a batch.

    Parameters
    ----------
    data
        Sequences in any supported container.
    has_actions
        Whether the steps are (action, observation) or (action, observation, reward) tuples.
    is_numeric
        Whether the observations are values instead of symbols. With None, floats, vectors and
        integer measurements are values.
    allow_missing
        Whether observations may be missing.

    Raises
    ------
    AutomataError
        If `data` is malformed or ambiguous, or does not match `has_actions` and `is_numeric`.
    """
    if isinstance(data, SequenceBatch):
        return data
    if isinstance(data, Traces):
        if not has_actions:
            raise AutomataError(
                "these are Traces, but this model has no actions; use IOHMM, or give sequences of "
                "observations"
            )
        batch = SequenceBatch(
            data.offsets,
            data.observations,
            data.observation_codes,
            None,
            data.actions,
            data.action_codes,
        )
        if is_numeric is None:
            is_numeric = _has_floats(data.observations) or are_measurements(
                batch.symbols, batch.codes
            )
        return _convert_to_values(batch) if is_numeric else batch
    if isinstance(data, Sample):
        if has_actions or is_numeric:
            expected = "episodes of (action, observation) steps" if has_actions else "numbers"
            raise AutomataError(f"this model takes {expected}, not words")
        return SequenceBatch(data.offsets, Alphabet(data.actions), data.action_codes)
    if getattr(data, "ndim", 0) > 1 and not hasattr(data, "columns"):
        data = convert_to_array(data)
    sequences = _list_sequences(data)
    if has_actions:
        return _convert_episodes(sequences, is_numeric, allow_missing)
    batch = _convert_observations(sequences, is_numeric, "symbol", allow_missing)
    if batch.values is not None and isinstance(data, np.ndarray) and data.ndim == 2:
        raise AutomataError(
            f"an array of the shape {data.shape} may be one sequence of vectors or several of "
            f"numbers; give [array] for the first, or list(array) for the second"
        )
    return batch


def try_read_codes(data: Sequences, symbols: Alphabet) -> SequenceBatch | None:
    """Return a batch if `data` is a list of int64 arrays whose values are their own codes."""
    encoded = factorization.concatenate_small_integers(data) if type(data) is list else None
    if encoded is None:
        return None
    codes, offsets, used_values = encoded
    values = used_values.tolist()
    if list(map(symbols.codes.get, values)) != values:
        return None
    require_steps_fit(len(codes))
    return SequenceBatch(offsets, symbols, codes)


def create_training_batch(
    data: Sequences, has_actions: bool, is_numeric: bool | None, allow_missing: bool = False
) -> SequenceBatch:
    """Call `create_batch`, and reject empty data and a `Sample` with several labels."""
    if isinstance(data, Sample) and len(np.unique(data.observation_codes)) > 1:
        raise AutomataError(
            f"the words have the labels {format_values(data.labels)}, but this model "
            f"would treat all as positive examples; fit one model to the words of each label"
        )
    batch = create_batch(data, has_actions, is_numeric, allow_missing)
    if not batch.n_steps:
        raise AutomataError("cannot fit a model: the data is empty")
    if not batch.n_observed_steps:
        raise AutomataError("cannot fit a model: every observation is missing")
    if batch.values is not None and (is_absent := np.isnan(batch.values).all(axis=0)).any():
        raise AutomataError(
            f"cannot fit a model: dimension {is_absent.argmax() + 1} is missing at every step"
        )
    return batch


def _list_sequences(data: Any) -> Any:
    """Return a list of lists, tuples, strings and arrays; or an array of sequences."""
    if type(data) is list and _has_plain_sequences(data):
        return data
    hint = "give a list of sequences, even when there is only one"
    if hasattr(data, "columns") or (hasattr(data, "iloc") and data.dtype != object):
        library = type(data).__module__.partition(".")[0]
        raise AutomataError(f"a {library} {type(data).__name__} is one sequence; {hint}")
    if isinstance(data, str | bytes | Mapping) or not np.iterable(data):
        raise AutomataError(f"expected sequences, not {truncate_repr(data)}; {hint}")
    if isinstance(data, np.ndarray) and data.ndim > 1:
        if data.shape[1:] == (1,) and len(data) > 1:
            raise AutomataError(
                f"an array of the shape {data.shape} would be {len(data):,} sequences of one "
                f"step; {hint}, such as numpy.split(array, numpy.cumsum(lengths)[:-1])"
            )
        return data
    sequences = list(data)
    if _has_plain_sequences(sequences):
        return sequences
    for sequence_number, sequence in enumerate(sequences, 1):
        if isinstance(sequence, Mapping | AbstractSet) or not np.iterable(sequence):
            raise AutomataError(
                f"item {sequence_number} is {truncate_repr(sequence)}, not a sequence; {hint}"
            )
    return [
        convert_to_array(sequence) if hasattr(sequence, "__array__") else list(sequence)
        for sequence in sequences
    ]


def _has_plain_sequences(sequences: list[Any]) -> bool:
    types = set(map(type, sequences))
    return types <= {list, tuple, str} or (
        types == {np.ndarray} and all(array.ndim for array in sequences)
    )


def _convert_to_values(batch: SequenceBatch) -> SequenceBatch:
    values = _stack_values([list(batch.symbols)]).values
    assert values is not None
    return replace(batch, symbols=_NO_SYMBOLS, codes=_NO_CODES, values=values[batch.codes])


def _convert_observations(
    sequences: Any, is_numeric: bool | None, role: str, allow_missing: bool
) -> SequenceBatch:
    sequences = flatten_single_columns(sequences)
    try:
        return _convert_by_type(sequences, is_numeric, role, _stack_values)
    except AutomataError, TypeError:
        if not allow_missing:
            require_no_missing_symbols(sequences, role)
            raise
    # The observed steps alone determine the type, because NaN is a float.
    observed, is_missing = drop_missing_steps(sequences)
    batch = _convert_by_type(observed, is_numeric, role, _concatenate_values)
    offsets = _compute_offsets(sequences)
    if batch.values is None:
        codes = np.zeros(len(is_missing), np.int32)
        codes[~is_missing] = batch.codes
        return replace(batch, offsets=offsets, codes=codes, is_missing=is_missing)
    values = np.full((len(is_missing), batch.values.shape[1]), np.nan)
    values[~is_missing] = batch.values
    batch = SequenceBatch(offsets, values=values)
    _require_finite_values(batch, np.where(np.isnan(values), 0.0, values), "")
    return batch


def _convert_by_type(
    sequences: Any,
    is_numeric: bool | None,
    role: str,
    stack_values: Callable[[Any], SequenceBatch],
) -> SequenceBatch:
    if is_numeric is None:
        # The first steps usually determine the type, which avoids factorizing every float.
        for sequence in sequences[:100]:
            is_table = isinstance(sequence, np.ndarray) and sequence.shape[1:] > (1,)
            if is_table or _has_floats(
                convert_to_list(sequence[:10])
                if isinstance(sequence, np.ndarray)
                else sequence[:10]
            ):
                return stack_values(sequences)
    if is_numeric:
        return stack_values(sequences)
    batch = _encode_symbols(sequences, role)
    if is_numeric is not None:
        return batch
    if _has_floats(batch.symbols):
        return stack_values(sequences)
    return _convert_to_values(batch) if are_measurements(batch.symbols, batch.codes) else batch


def _has_floats(steps: Iterable[Any]) -> bool:
    """Return whether any of `steps` is a float or a vector."""
    return any(
        _has_floats(step)
        if isinstance(step, tuple)
        else isinstance(step, float | np.floating | list | np.ndarray)
        for step in steps
    )


def _compute_offsets(sequences: Any) -> Int64Array:
    if isinstance(sequences, np.ndarray) and sequences.ndim > 1:
        return np.arange(len(sequences) + 1) * int(sequences.shape[1])
    offsets = np.fromiter(accumulate(map(len, sequences), initial=0), np.int64, len(sequences) + 1)
    require_steps_fit(int(offsets[-1]))
    return offsets


def _encode_symbols(sequences: Any, role: str) -> SequenceBatch:
    encoded = (
        factorization.concatenate_small_integers(sequences) if isinstance(sequences, list) else None
    )
    if encoded is None and (flat := _concatenate_integers(sequences)) is not None:
        encoded = factorization.concatenate_small_integers([flat])
        encoded = encoded and (encoded[0], _compute_offsets(sequences), encoded[2])
    if encoded is not None:
        codes, offsets, used_values = encoded
        require_steps_fit(len(codes))
        if len(used_values) <= used_values[-1]:
            codes = (
                np.searchsorted(used_values, np.arange(used_values[-1] + 1))
                .astype(np.int32)
                .take(codes)
            )
        return SequenceBatch(offsets, Alphabet._from_distinct(used_values.tolist(), role), codes)
    if isinstance(sequences, np.ndarray) or np.ndarray in set(map(type, sequences)):
        sequences = [
            convert_to_list(sequence) if isinstance(sequence, np.ndarray) else sequence
            for sequence in sequences
        ]
    try:
        distinct, codes, offsets = factorization.factorize(sequences)
    except TypeError as error:
        raise AutomataError(f"each {role} must be hashable, such as a tuple ({error})") from None
    require_steps_fit(len(codes))
    alphabet = Alphabet.from_used_symbols(distinct, role)
    return SequenceBatch(offsets, alphabet, alphabet.encode(distinct).take(codes))


def _concatenate_integers(sequences: Any) -> Any:
    """Return all steps as one int64 array, or None unless `sequences` are integer arrays."""
    if isinstance(sequences, np.ndarray):
        flat = sequences.reshape(-1, *sequences.shape[2:]) if sequences.size else np.zeros(0)
    elif (
        set(map(type, sequences)) == {np.ndarray}
        and len({array.shape[1:] for array in sequences}) == 1
    ):
        flat = np.concatenate(sequences) if sequences[0].dtype.kind in "iu" else np.zeros(0)
    else:
        return None
    fits_int64 = flat.dtype.kind in "iu" and np.can_cast(flat.dtype, np.int64)
    return (
        flat.ravel().astype(np.int64, copy=False)
        if fits_int64 and flat.size == len(flat) > 0
        else None
    )


def _stack_values(sequences: Any) -> SequenceBatch:
    batch = _concatenate_values(sequences)
    assert batch.values is not None
    _require_finite_values(
        batch, batch.values, ". Impute a missing value, or split the sequence there"
    )
    return batch


def _concatenate_values(sequences: Any) -> SequenceBatch:
    parts: list[Any] = []
    for sequence_number, sequence in enumerate(sequences, 1):
        try:
            array = np.asarray(sequence)
            array = array.astype(float, copy=False) if array.dtype.kind in "biufO" else np.zeros(())
        except TypeError, ValueError, OverflowError:
            array = np.zeros(())
        if array.ndim not in (1, 2) or 0 in array.shape[1:]:
            raise AutomataError(
                f"sequence {sequence_number} must hold numbers, or vectors of one length, not "
                f"{truncate_repr(sequence)}"
            )
        if len(array):
            parts.append(array.reshape(len(array), -1))
            if parts[-1].shape[1] != parts[0].shape[1]:
                raise AutomataError(
                    f"the steps of sequence {sequence_number} have {parts[-1].shape[1]} values, "
                    f"but earlier ones have {parts[0].shape[1]}"
                )
    values = np.ascontiguousarray(np.concatenate(parts or [np.zeros((0, 1))]))
    return SequenceBatch(_compute_offsets(sequences), values=values)


def _require_finite_values(batch: SequenceBatch, values: Float64Array, hint: str) -> None:
    if not -_MAX_MAGNITUDE < find_minimum(values) <= find_maximum(values) < _MAX_MAGNITUDE:
        step, column = np.argwhere(~(abs(values) < _MAX_MAGNITUDE))[0].tolist()
        raise AutomataError(
            f"{batch.format_location(step)} holds {values[step, column]:g}; values must be finite "
            f"and below {_MAX_MAGNITUDE:g}{hint}"
        )


def _convert_episodes(episodes: Any, is_numeric: bool | None, allow_missing: bool) -> SequenceBatch:
    """Convert episodes of (action, observation) or (action, observation, reward) steps."""
    columns = []
    expected_count = None
    for episode_number, episode in enumerate(episodes, 1):
        steps = episode.tolist() if isinstance(episode, np.ndarray) else episode
        for step_number, step in enumerate(steps, 1):
            field_count = len(step) if isinstance(step, tuple | list) else 0
            if field_count != (
                expected_count := expected_count or field_count
            ) or field_count not in (2, 3):
                raise AutomataError(
                    f"episode {episode_number}, step {step_number} is {truncate_repr(step)}, but "
                    f"all steps must be (action, observation), or all (action, observation, reward)"
                )
        columns.append(list(zip(*steps, strict=True)) or [(), (), ()])
    actions = _encode_symbols([episode_columns[0] for episode_columns in columns], "action")
    batch = _convert_observations(
        [episode_columns[1] for episode_columns in columns],
        is_numeric,
        "observation",
        allow_missing,
    )
    if expected_count == 3 and batch.values is None:
        batch = replace(
            batch, values=_stack_values([episode_columns[2] for episode_columns in columns]).values
        )
        if batch.values is not None and batch.values.shape[1] > 1:
            raise AutomataError("each reward must be one number")
    return replace(batch, actions=actions.symbols, action_codes=actions.codes)


def _recode_symbols(
    codes: Int32Array, source_alphabet: Alphabet, target_alphabet: Alphabet
) -> tuple[Int32Array, tuple[Symbol, ...]]:
    """Return `codes` in `target_alphabet`, and the used symbols that are missing from it."""
    if source_alphabet == target_alphabet[: len(source_alphabet)]:
        return codes, ()
    code_map = target_alphabet.lookup(source_alphabet)
    missing_codes = (code_map < 0).nonzero()[0]
    if len(missing_codes):
        missing_codes = missing_codes[
            np.bincount(codes, minlength=len(source_alphabet))[missing_codes] > 0
        ]
        code_map[missing_codes] = len(target_alphabet) + np.arange(len(missing_codes))
    return code_map.take(codes), tuple(source_alphabet[code] for code in missing_codes.tolist())
