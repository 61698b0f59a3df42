"""Reading and writing the sequences of stochastic models."""

import csv
import io
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO, Any, Self

import click
import numpy as np

from automata.cli.data_options import read_data_with_warnings
from automata.cli.output import print_warning
from automata.data import Alphabet, ReadOptions, Sample, SourceInfo, Traces
from automata.data.io.abbadingo import format_distinct_symbols
from automata.data.io.csv import escape_formula
from automata.data.io.write import get_output_format
from automata.runtime.errors import AutomataError, format_values
from automata.runtime.files import atomic_write
from automata.stochastic import SequenceModel
from automata.stochastic.batches import SequenceBatch, create_batch
lazy from automata.series import read_recording

_NUMERIC_READ_OPTIONS = "action", "episode", "order_by", "keep_order", "separator", "encoding"


@dataclass(frozen=True)
class SequenceFile:
    """The sequences of a data file, with their ids, line numbers and channel names."""

    batch: SequenceBatch
    source_info: SourceInfo
    #: Whether `source_info` has a line number for each step, rather than for each sequence.
    has_step_lines: bool = True
    channels: Sequence[str] | None = None
    read_options: ReadOptions | None = None

    @classmethod
    def read_symbols(
        cls,
        path: str,
        read_options: dict[str, Any],
        label: str | None = None,
        for_learning: bool = False,
    ) -> Self:
        """Read traces or words from `path`; if `label` is set, only the words with that label."""
        data = read_data_with_warnings(path, read_options | {"keep_unlabelled": True})
        if isinstance(data, Sample):
            # Labels as they are written in data files.
            texts: dict[Any, str] = {True: "1", False: "0", None: "?"}
            labels = Alphabet([texts.get(value, str(value)) for value in data.labels], "label")
            if label is not None:
                data = data.take(data.observation_codes == labels.code(label))
            elif for_learning and len(labels) > 1:
                raise AutomataError(
                    f"the words in {path} have the labels {format_values(labels)}; choose those "
                    f"to learn from with --label"
                )
        elif label is not None:
            raise click.UsageError("--label is for files of labelled words")
        is_traces = isinstance(data, Traces)
        batch = create_batch(data, has_actions=is_traces, is_numeric=False)
        return cls(
            batch,
            data.origin or SourceInfo(path),
            has_step_lines=is_traces,
            read_options=data.read_options,
        )

    @classmethod
    def read_numbers(
        cls, path: str, read_options: dict[str, Any], numeric_options: dict[str, Any]
    ) -> Self:
        """Read a table with a row of numbers for each step."""
        supported = {*_NUMERIC_READ_OPTIONS, "observation", "single_trace"}
        if unsupported := read_options.keys() - supported:
            raise click.UsageError(
                f"the option for {min(unsupported)} does not apply to a table of numbers"
            )
        options = {
            name: read_options[name] for name in _NUMERIC_READ_OPTIONS if name in read_options
        }
        if len(options.get("action", ())) > 1:
            raise click.UsageError("specify at most one --action for a table of numbers")
        options["action"] = options.get("action", [None])[0]
        recording = read_recording(
            path,
            sensors=read_options.get("observation"),
            allow_missing=True,
            **numeric_options,
            **options,
        )
        if missing_count := np.count_nonzero(np.isnan(recording.sensors)):
            print_warning(
                f"Note: {missing_count:,} of {recording.sensors.size:,} values are missing, and "
                f"are marginalized out."
            )
        offsets = recording.episode_bounds[
            [0, -1] if read_options.get("single_trace") else slice(None)
        ]
        batch = SequenceBatch(offsets, values=np.ascontiguousarray(recording.sensors))
        if recording.actions:
            batch = replace(batch, actions=recording.actions, action_codes=recording.action_codes)
        return cls(batch, SourceInfo(path), channels=recording.channels)

    def drop_actions(self) -> Self:
        return replace(self, batch=replace(self.batch, actions=Alphabet(()), action_codes=None))

    def adapt_actions(self, has_actions: bool) -> Self:
        """Drop the actions unless `has_actions`; raise if they are required but absent."""
        if has_actions and not self.batch.actions:
            raise AutomataError(f"this model needs actions, but {self.source_info.path} has none")
        if has_actions or not self.batch.actions:
            return self
        if len(self.batch.actions) > 1:
            print_warning("Note: this model has no actions, so only the observations are used.")
        return self.drop_actions()

    def match_symbols(self, model: SequenceModel) -> SequenceBatch:
        """Return the batch with each symbol replaced by the model's symbol with the same text."""

        def match_alphabet(alphabet: Alphabet, model_alphabet: Alphabet) -> Alphabet:
            by_text = dict(
                zip(format_distinct_symbols(model_alphabet), model_alphabet, strict=True)
            )
            return Alphabet(
                [by_text.get(text, text) for text in format_distinct_symbols(alphabet)],
                alphabet.role,
            )

        symbols, actions, _ = model.signature
        batch = self.adapt_actions(bool(actions)).batch
        return replace(
            batch,
            symbols=match_alphabet(batch.symbols, symbols),
            actions=match_alphabet(batch.actions, actions),
        )

    def get_sequence_id(self, sequence: int) -> str:
        return str(self.source_info.names[sequence] if self.source_info.names else sequence + 1)

    def get_line_number(self, sequence: int, step: int) -> int | None:
        """Return the line number of `step` of `sequence`, or None if it is unknown."""
        lines = self.source_info.lines
        start, end = self.batch.offsets[sequence : sequence + 2]
        if self.source_info.step_lines is not None and start < end:
            return int(self.source_info.step_lines[min(start + step, end - 1)])
        if lines is None or (self.has_step_lines and start == end):
            return None
        return int(lines[min(start + step, end - 1) if self.has_step_lines else sequence])

    def format_step(self, sequence: int, step: int) -> str:
        batch = self.batch
        if step == batch.lengths[sequence]:
            return "(end)"
        index = batch.offsets[sequence] + step
        if batch.values is None:
            observation = str(batch.symbols[batch.codes[index]])
        else:
            observation = " ".join(f"{value:g}" for value in batch.values[index])
        if batch.action_codes is None:
            return observation
        return f"{batch.actions[batch.action_codes[index]]} / {observation}"


def convert_batch(batch: SequenceBatch) -> Traces | Sample:
    """Convert `batch` for `write_data`: to `Traces`, or to a `Sample` of accepted words."""
    if batch.action_codes is None:
        labels = np.zeros(len(batch), np.int32)
        return Sample.from_codes(batch.symbols, [True], batch.codes, labels, batch.offsets)
    arrays = batch.action_codes, batch.codes, batch.offsets
    return Traces.from_codes(batch.actions, batch.symbols, *arrays)


def save_numbers(
    batch: SequenceBatch,
    channels: Sequence[str] | None,
    paths: Sequence[str],
    file_format: str | None,
) -> None:
    """Write one CSV or TSV row for each step, to `paths` or else to standard output."""
    file_formats = [get_output_format(path, file_format) for path in paths] or [
        file_format or "csv"
    ]
    if not set(file_formats) <= {"csv", "tsv"}:
        raise AutomataError("this model emits numbers, which are written as .csv or .tsv")
    if not paths:
        _write_numbers(batch, channels, sys.stdout.buffer, file_formats[0])
    for path, path_format in zip(paths, file_formats, strict=False):
        with atomic_write(path) as file:
            _write_numbers(batch, channels, file, path_format)
        print_warning(f"Wrote {path}")


def _write_numbers(
    batch: SequenceBatch, channels: Sequence[str] | None, file: IO[bytes], file_format: str | None
) -> None:
    assert batch.values is not None
    names = channels or [f"x{index + 1}" for index in range(batch.values.shape[1])]
    columns = {"episode": (batch.sequence_indices + 1).tolist()}
    if batch.action_codes is not None:
        texts = [escape_formula(text) for text in format_distinct_symbols(batch.actions)]
        columns["action"] = list(map(texts.__getitem__, batch.action_codes.tolist()))
    stream = io.TextIOWrapper(file, "utf-8", newline="")
    writer = csv.writer(
        stream, delimiter="," if file_format == "csv" else "\t", lineterminator="\n"
    )
    writer.writerow([*columns, *map(escape_formula, names)])
    writer.writerows(zip(*columns.values(), *batch.values.T.tolist(), strict=True))
    stream.detach()
