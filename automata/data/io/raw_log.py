"""Reader of raw logs. The named groups of a regular expression are the columns of a table.

Only codes, times and distinct values are retained from each block of text.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count
from typing import Any
from unicodedata import is_normalized

import numpy as np

from automata._core.data.line_matcher import decode_spans
from automata._core.data.message_masker import MessageMasker
from automata.data.datasets import Data
from automata.data.io.columns import CategoricalColumn
from automata.data.io.line_patterns import LineMatches, search_lines
from automata.data.io.log_times import InvalidTimeError, LogTimeParser
from automata.data.io.row_filter import compute_filter_mask
from automata.data.io.schema import ColumnRoles, TableOptions, to_name_list
from automata.data.io.table import Table
from automata.data.io.table_to_traces import build_episode_column, convert_rows
from automata.data.io.templates import mask_messages
from automata.data.read_options import compile_pattern, format_option
from automata.runtime import limits
from automata.runtime.arrays import BoolArray, Int32Array
from automata.runtime.errors import AutomataError, LimitError, format_count, truncate_repr
from automata.runtime.files import require_line_fits
from automata.runtime.validation import require_steps_fit

_TIME_GROUPS = "date", "time", "timestamp"
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")
_MAX_EXAMPLE_LENGTH = 200
_MAX_LINE_COUNT = 2**31 - 1


def read_raw_log(chunks: Iterator[str], source: str, options: TableOptions) -> Data:
    """Read the lines that `options.line_pattern` matches, and count the others."""
    if options.order_by is not None and set(to_name_list(options.order_by)) <= set(_TIME_GROUPS):
        options = replace(options, order_by=None)
    reader = _LogReader(source, options)
    pending = ""
    for chunk in chain(chunks, ["\n"]):
        text = pending + chunk
        end = text.rfind("\n") + 1
        if end:
            reader.add_lines(clean_log_text(text).encode(errors="replace"))
        pending = text[end:]
        require_line_fits(source, reader.line_count + 1, len(pending))
    table = reader.build_table()
    data = convert_rows(table, build_episode_column(table, options), options)
    assert data.origin is not None
    data.origin = replace(
        data.origin, unmatched_count=reader.unmatched_count, unmatched_line=reader.unmatched_line
    )
    return data


def clean_log_text(text: str) -> str:
    """Remove terminal colour codes, and replace no-break spaces, which a pattern would miss."""
    if "\x1b" in text:
        text = _COLOUR_CODE.sub("", text)
    return text.replace("\xa0", " ").replace("\u202f", " ")


class _ColumnEncoder:
    """Dictionary encoding of one group's texts, which are masked first if `masker` is given."""

    def __init__(self, masker: MessageMasker | None) -> None:
        self.masker = masker
        self.value_codes: dict[str, int] = defaultdict(count().__next__)
        self.blocks: list[Any] = []

    def __len__(self) -> int:
        return len(self.value_codes if self.masker is None else self.masker)

    def add_block(self, content: bytes, spans: Int32Array) -> None:
        if self.masker is None:
            texts = decode_spans(content, spans)
            codes = np.fromiter(map(self.value_codes.__getitem__, texts), np.int32, len(texts))
        elif content.isascii() or is_normalized("NFC", content.decode()):
            codes = self.masker.feed_spans(content, spans)
        else:
            codes = mask_messages(self.masker, decode_spans(content, spans))
        self.blocks.append(codes)

    def build_column(self) -> CategoricalColumn:
        texts = self.value_codes if self.masker is None else self.masker.get_messages()
        codes, self.blocks = np.concatenate(self.blocks), []
        return CategoricalColumn([text or None for text in texts], codes)


class _LogReader:
    def __init__(self, source: str, options: TableOptions) -> None:
        self.source = source
        self.options = options
        self.pattern = compile_pattern(options.line_pattern)
        self.time_groups = [name for name in _TIME_GROUPS if name in self.pattern.groupindex]
        self.roles = self._assign_roles()
        roles = replace(self.roles, where=[])
        other_columns = replace(roles, action=[], observation=[], symbol=[]).used_columns
        self.masked_columns = (
            frozenset(roles.step_columns).difference(other_columns)
            if options.mines_templates
            else frozenset()
        )
        self.encoders = {
            position: _ColumnEncoder(MessageMasker() if position in self.masked_columns else None)
            for position in roles.used_columns
        }
        # A line in which one of these groups is empty is not an event.
        self.required_columns = list(roles.episode)
        if len(roles.symbol) == 1 and options.silence is None:
            self.required_columns += roles.symbol
        groups = list(self.pattern.groupindex)
        #: The index among the named groups of each column.
        self.group_indices = list(map(groups.index, self.roles.headers))
        self.time_indices = list(map(groups.index, self.time_groups))
        self.times = LogTimeParser(options.date_order)
        self.line_blocks: list[Any] = []
        self.line_count = self.row_count = self.unmatched_count = self.filtered_count = 0
        self.unmatched_line: tuple[int, str] | None = None

    def _assign_roles(self) -> ColumnRoles:
        options, groups = self.options, list(self.pattern.groupindex)
        symbol = options.symbol
        if not (symbol or options.trace_options) and "symbol" in groups:
            symbol = "symbol"
        names = [name for name in groups if name not in (*_TIME_GROUPS, "label")]
        if not names:
            raise AutomataError(
                f"{format_option('line_pattern')} needs the named group (?P<symbol>...), or both "
                f"(?P<action>...) and (?P<observation>...)"
            )
        # Only the time groups order the lines, unless order_by names another group.
        options = replace(options, keep_order=options.order_by is None, symbol=symbol)
        roles = options.assign_roles(names, f"the named groups of {format_option('line_pattern')}")
        if "label" in groups:
            if not roles.symbol:
                raise AutomataError("the group 'label' needs the group 'symbol', not actions")
            roles.label = [len(names)]
            roles.headers.append("label")
        return roles

    def add_lines(self, content: bytes) -> None:
        """Add the next lines of the log. Text after the last newline of `content` is ignored."""
        matches = search_lines(self.pattern, content)
        is_event = matches.is_matched
        for position in self.required_columns:
            starts, ends = matches.spans[:, self.group_indices[position]].T
            is_event = is_event & (starts < ends)
        self._count_unmatched(matches, ~(is_event | matches.is_blank))
        indices = is_event.nonzero()[0]
        spans = matches.spans.take(indices, axis=0)
        if self.roles.where:
            columns = [
                CategoricalColumn.from_strings(
                    decode_spans(matches.content, spans[:, self.group_indices[position]])
                )
                for position in self.roles.where
            ]
            is_selected = compute_filter_mask(columns, self.options)
            self.filtered_count += int((~is_selected).sum())
            indices, spans = indices[is_selected], spans[is_selected]
        line_numbers = indices + (self.line_count + 1)
        self.line_count += len(is_event)
        if self.line_count > _MAX_LINE_COUNT:
            raise LimitError(f"{self.source}: the file has too many lines")
        if len(indices):
            self._add_rows(matches.content, spans, line_numbers.astype(np.int32))

    def _count_unmatched(self, matches: LineMatches, is_unmatched: BoolArray) -> None:
        self.unmatched_count += int(np.count_nonzero(is_unmatched))
        if self.unmatched_count and self.unmatched_line is None:
            index = int(is_unmatched.argmax())
            text = matches.get_line(index)[:_MAX_EXAMPLE_LENGTH]
            self.unmatched_line = self.line_count + index + 1, text

    def _add_rows(self, content: bytes, spans: Int32Array, line_numbers: Int32Array) -> None:
        self.row_count += len(spans)
        require_steps_fit(self.row_count)
        self.line_blocks.append(line_numbers)
        for position, encoder in self.encoders.items():
            encoder.add_block(content, spans[:, self.group_indices[position]])
            if position in self.roles.step_columns and len(encoder) > limits.MAX_FILE_SYMBOLS:
                hint = "" if encoder.masker else f"; give {format_option('templates')}"
                raise LimitError(
                    f"{self.source} is over the limit of {limits.MAX_FILE_SYMBOLS:,} distinct "
                    f"messages{hint}"
                )
        if not self.time_groups:
            return
        parts = [decode_spans(content, spans[:, index]) for index in self.time_indices]
        try:
            self.times.add_block(
                parts[0] if len(parts) == 1 else list(map(" ".join, zip(*parts, strict=True)))
            )
        except InvalidTimeError as error:
            index, text = error.args
            raise AutomataError(
                f"{self.source}, line {line_numbers[index]}: {truncate_repr(text)} is not a time, "
                f"or not in the format of the earlier lines; correct the group "
                f"{self.time_groups[-1]!r} of {format_option('line_pattern')}, or remove it"
            ) from None

    def build_table(self) -> Table:
        """Return the table of all lines that were added."""
        if self.filtered_count and not self.row_count:
            raise AutomataError(
                f"{self.source}: {format_option('line_pattern')} matches "
                f"{format_count(self.filtered_count, 'line')}, but none satisfies "
                f"{format_option('where')}"
            )
        if not self.row_count:
            if self.unmatched_line is None:
                raise AutomataError(f"{self.source} is empty")
            raise AutomataError(
                f"{self.source}: {format_option('line_pattern')} {self.pattern.pattern} matches "
                f"no line. Line {self.unmatched_line[0]} is {self.unmatched_line[1]!r}"
            )
        timestamps, *alternatives = self.times.get_seconds() if self.time_groups else [None]
        return Table(
            self.source,
            replace(self.roles, where=[]),
            {position: encoder.build_column() for position, encoder in self.encoders.items()},
            np.concatenate(self.line_blocks),
            timestamps=timestamps,
            alternative_timestamps=[times for times in alternatives if times is not None],
            masked_columns=self.masked_columns,
            filtered_count=self.filtered_count,
        )
