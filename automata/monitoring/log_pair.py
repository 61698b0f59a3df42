"""Two logs as one array of steps, each with an input and an output."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from automata._core.machines.transition_table import factorize_rows
from automata.data import Alphabet, Data, Sample, Symbol, Traces
from automata.runtime.arrays import Int32Array, Int64Array
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.stochastic.batches import Sequences, create_batch
from automata.stochastic.pdfa import END

# A log of few episodes is split into about this many blocks, of at least this many steps.
_N_BLOCKS = 40
_MIN_BLOCK_LENGTH = 50
# Later positions are binned by their logarithm.
_N_EXACT_POSITIONS = 32
# The total variation distance up to which two distributions of positions count as equal.
_MAX_POSITION_DISTANCE = 0.05


def factorize_columns(*columns: Int32Array | Int64Array) -> Int32Array:
    """Return a dense code for each row of the `columns`, in the order of first occurrence."""
    return factorize_rows(np.stack(columns, axis=1, dtype=np.int32))


@dataclass(frozen=True, eq=False)
class LogPair:
    """The steps of the first log, then those of the second. Each episode has an extra end step.

    An event log has one input, and its events and its end are the outputs. Otherwise the actions
    and the end are the inputs, and the observations or the labels are the outputs.
    """

    logs: tuple[Data, Data]
    #: The episodes of both logs, in common alphabets.
    pooled: Data
    is_event_log: bool
    inputs: Int32Array
    outputs: Int32Array
    offsets: Int64Array

    @classmethod
    def from_logs(cls, before: Sequences, after: Sequences) -> Self:
        """Pool two logs; raise `AutomataError` if one is empty or their types differ."""
        logs = _convert_log(before, "before"), _convert_log(after, "after")
        if isinstance(logs[0], Traces) != isinstance(logs[1], Traces):
            raise AutomataError(
                f"before is {logs[0]!r} but after is {logs[1]!r}; both must be traces of actions "
                f"and observations, or both sequences of events"
            )
        actions, action_codes = _merge_codes([(log.actions, log.action_codes) for log in logs])
        observations, observation_codes = _merge_codes(
            [(log.observations, log.observation_codes) for log in logs]
        )
        offsets = np.append(logs[0].offsets, logs[0].n_steps + logs[1].offsets[1:])
        data_type = Traces if isinstance(logs[0], Traces) else Sample
        pooled = data_type.from_codes(
            actions, observations, action_codes, observation_codes, offsets
        )
        first_codes, second_codes = np.split(action_codes, [logs[0].n_steps])
        if data_type is Traces and not np.isin(first_codes, second_codes).any():
            raise AutomataError(
                f"the logs have no action in common: before has "
                f"{format_values(logs[0].actions, 4)}, and after has "
                f"{format_values(logs[1].actions, 4)}"
            )
        inputs = np.insert(action_codes, offsets[1:], len(actions))
        is_event_log = data_type is Sample and not np.ptp(observation_codes)
        if is_event_log:
            inputs, outputs = np.zeros_like(inputs), inputs
        elif data_type is Traces:
            outputs = np.insert(observation_codes, offsets[1:], 0)
        else:
            outputs = np.insert(np.zeros_like(action_codes), offsets[1:], observation_codes)
        return cls(logs, pooled, is_event_log, inputs, outputs, offsets + np.arange(len(offsets)))

    @property
    def boundary(self) -> int:
        """The index of the first step of the second log."""
        return int(self.offsets[len(self.logs[0])])

    @cached_property
    def step_codes(self) -> Int32Array:
        """A code for each step's (input, output) pair."""
        return factorize_columns(self.inputs, self.outputs)

    @cached_property
    def episodes(self) -> Int32Array:
        """The episode index of each step."""
        return np.repeat(np.arange(len(self.pooled), dtype=np.int32), np.diff(self.offsets))

    @cached_property
    def positions(self) -> Int64Array:
        """The index of each step in its episode."""
        return np.arange(len(self.inputs)) - self.offsets[self.episodes]

    @cached_property
    def blocks(self) -> Int64Array:
        """For each step, the index of its sampling unit: its episode, or a block of a long one."""
        is_start = [
            positions % max(_MIN_BLOCK_LENGTH, len(positions) // _N_BLOCKS) == 0
            for positions in np.split(self.positions, [self.boundary])
        ]
        return np.cumsum(np.concatenate(is_start)) - 1

    @cached_property
    def position_bins(self) -> Int32Array | None:
        """The bin of each step's position; None if the logs have similar episode lengths."""
        log_bins = _N_EXACT_POSITIONS + np.log2(self.positions + 1).astype(np.int32)
        bins = np.where(self.positions < _N_EXACT_POSITIONS, self.positions, log_bins)
        before, after = (
            np.bincount(part, minlength=bins.max() + 1) / len(part)
            for part in np.split(bins, [self.boundary])
        )
        is_similar = np.abs(before - after).sum() / 2 <= _MAX_POSITION_DISTANCE
        return None if is_similar else bins.astype(np.int32)

    def list_exclusive_steps(self) -> list[list[Symbol]]:
        """Return for each log the steps that the other lacks despite having their input."""
        _, first_indices, counts = np.unique(self.step_codes, return_index=True, return_counts=True)
        indices = first_indices[np.argsort(-counts, kind="stable")]
        return [
            [
                self.get_step(index)
                for index in indices[
                    ~np.isin(self.step_codes[indices], self.step_codes[other_log])
                    & np.isin(self.inputs[indices], self.inputs[other_log])
                ]
            ]
            for other_log in (slice(self.boundary, None), slice(self.boundary))
        ]

    def get_step(self, index: int) -> Symbol:
        """Return the step at `index`: an event, an (action, observation) pair or (END, label)."""
        code = (self.outputs if self.is_event_log else self.inputs)[index]
        is_end = code == len(self.pooled.actions)
        symbol = END if is_end else self.pooled.actions[code]
        if self.is_event_log or is_end == isinstance(self.pooled, Traces):
            return symbol
        return symbol, self.pooled.observations[self.outputs[index]]


def _convert_log(log: Sequences, name: str) -> Data:
    if not isinstance(log, Traces | Sample):
        batch = create_batch(log, has_actions=False, is_numeric=False)
        if any(isinstance(symbol, float) and not symbol.is_integer() for symbol in batch.symbols):
            raise AutomataError(
                f"{name} holds real numbers, not symbols; convert them with series.Tokenizer"
            )
        labels = np.zeros(len(batch), np.int32)
        log = Sample.from_codes(batch.symbols, [True], batch.codes, labels, batch.offsets)
    if not log.n_steps:
        raise AutomataError(f"{name} has no steps, so the logs cannot be compared")
    return log


def _merge_codes(columns: list[tuple[Alphabet, Int32Array]]) -> tuple[Alphabet, Int32Array]:
    """Return the union of the two alphabets, and both arrays of codes in it."""
    (before, _), (after, _) = columns
    texts = {str(symbol): symbol for symbol in before if symbol not in after}
    for symbol in after:
        if symbol not in before and str(symbol) in texts:
            raise AutomataError(
                f"before has the {before.role} {truncate_repr(texts[str(symbol)])} and after has "
                f"{truncate_repr(symbol)}, which differs only in type; use one type in both logs"
            )
    merged = Alphabet.from_used_symbols([*before, *after], before.role)
    return merged, np.concatenate([merged.encode(symbols)[codes] for symbols, codes in columns])
