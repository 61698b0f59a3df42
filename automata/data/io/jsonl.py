"""Reader of JSON Lines and of JSON arrays, with one object per row."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from automata._core.data.jsonl_tokenizer import PLACEHOLDER, JsonlTokenizer
from automata.data.io.columns import CategoricalColumn
from automata.data.io.schema import TableOptions, normalize_name
from automata.data.io.table import Table
from automata.data.serialization import parse_json
from automata.runtime.arrays import NONE, Int32Array
from automata.runtime.errors import AutomataError, LimitError, truncate_repr
from automata.runtime.files import require_line_fits
from automata.runtime.validation import require_steps_fit

# Numbers are not parsed, because the symbols of a text file are strings.
_TEXT_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def read_json_lines(chunks: Iterator[str], source: str, options: TableOptions) -> Table:
    """Read one object from each line that is not blank."""
    tokenizer = JsonlTokenizer()
    templates = _RecordTemplates(source, "line")
    pending = b""
    for chunk in chain(chunks, ["\n"]):
        pending += chunk.encode(errors="replace")
        try:
            consumed, new_templates = tokenizer.feed(pending)
        except OverflowError as error:
            raise LimitError(f"{source}: {error}") from None
        for line, text in new_templates:
            templates.add_text(line, text)
        require_steps_fit(tokenizer.n_rows)
        require_line_fits(source, tokenizer.line, len(pending := pending[consumed:]))

    def decode_values(codes: Iterable[int]) -> Any:
        return _TEXT_DECODER.decode(f"[{','.join(map(tokenizer.get_value, codes))}]")

    lines, row_templates, value_codes = tokenizer.get_rows()
    return templates.build_table(
        options,
        lines,
        row_templates,
        CategoricalColumn(range(tokenizer.n_values), value_codes),
        decode_values,
    )


def read_json_array(text: str, source: str, options: TableOptions) -> Table:
    """Read an array of objects."""
    templates = _RecordTemplates(source, "item")
    records = parse_json(text, source, 1, _TEXT_DECODER)
    require_steps_fit(len(records))
    for item, record in enumerate(records, 1):
        templates.add_record(item, record, 0)
    rows = np.arange(len(records), dtype=np.int32)
    return templates.build_table(options, rows + 1, rows, CategoricalColumn([], rows[:0]), list)


class _KeyValues:
    """The values of one key, per template that has it: a code, or ``~placeholder_index``."""

    def __init__(self, header: str) -> None:
        self.header = header
        self.templates: list[int] = []
        self.codes: list[int] = []
        self.value_codes: dict[Any, int] = {None: 0}
        #: The line of the first record with two such keys; an error only if the column is used.
        self.duplicate_line: int | None = None

    def get_first_value(
        self,
        template: int,
        placeholder_values: CategoricalColumn,
        decode: Callable[[Any], list[Any]],
    ) -> Any:
        """Return the value in the first row, whose template is `template`, or None."""
        if self.templates[0] != template:
            return None
        code = self.codes[0]
        return (
            decode([placeholder_values.get_value(~code)])[0]
            if code < 0
            else list(self.value_codes)[code]
        )


class _RecordTemplates:
    """The distinct records. One with placeholders covers all rows that differ only in values."""

    def __init__(self, source: str, unit: str) -> None:
        self.source = source
        self.unit = unit
        self.by_name: dict[str, _KeyValues] = {}
        self.by_key: dict[str, _KeyValues] = {}
        #: The placeholder count of each template; NONE marks a blank line.
        self.n_placeholders: list[int] = []

    def add_text(self, line: int, text: str) -> None:
        if not text.strip():
            self.n_placeholders.append(NONE)
            return
        prefix, *suffixes = text.split(PLACEHOLDER)
        numbered = prefix + "".join(f"{index}{suffix}" for index, suffix in enumerate(suffixes))
        self.add_record(line, parse_json(numbered, self.source, line, _TEXT_DECODER), len(suffixes))

    def add_record(self, line: int, record: Any, n_placeholders: int) -> None:
        """Add a template. If it has placeholders, the values of `record` are their indices."""
        if not isinstance(record, dict):
            raise AutomataError(
                f'{self.source}, {self.unit} {line}: expected an object such as {{"episode": 1, '
                f'"action": "a", "observation": "b"}}, not {truncate_repr(record)}'
            )
        template = len(self.n_placeholders)
        for name, value in _flatten_record(record, ""):
            if name not in self.by_name:
                cells = self.by_key.setdefault(normalize_name(name), _KeyValues(name))
                if cells.templates and cells.templates[-1] == template:
                    # Keys such as _id and id in one record are two columns, as in CSV.
                    cells = _KeyValues(name)
                self.by_name[name] = cells
            cells = self.by_name[name]
            if cells.templates and cells.templates[-1] == template:
                cells.duplicate_line = cells.duplicate_line or line
                continue
            cells.templates.append(template)
            value_codes = cells.value_codes
            cells.codes.append(
                ~int(value) if n_placeholders else value_codes.setdefault(value, len(value_codes))
            )
        self.n_placeholders.append(n_placeholders)

    def build_table(
        self,
        options: TableOptions,
        lines: Int32Array,
        templates: Int32Array,
        placeholder_values: CategoricalColumn,
        decode: Callable[[Any], list[Any]],
    ) -> Table:
        """Build the table. `placeholder_values` has the codes that `decode` converts to values."""
        n_placeholders = np.array(self.n_placeholders, np.int64)[templates]
        if NONE in self.n_placeholders:
            is_record = n_placeholders != NONE
            lines, templates, n_placeholders = (
                lines[is_record],
                templates[is_record],
                n_placeholders[is_record],
            )
        if not len(lines):
            raise AutomataError(f"{self.source} holds no rows")
        value_offsets = n_placeholders.cumsum() - n_placeholders
        key_values = list(dict.fromkeys(self.by_name.values()))
        first_row = [
            cells.get_first_value(templates[0], placeholder_values, decode) for cells in key_values
        ]
        roles = options.assign_roles([cells.header for cells in key_values], self.source, first_row)
        list_columns = roles.step_columns if roles.has_list_cells else roles.word
        columns = {}
        for position in roles.used_columns:
            if (line := key_values[position].duplicate_line) is not None:
                raise AutomataError(
                    f"{self.source}, {self.unit} {line}: two keys are named like "
                    f"{truncate_repr(key_values[position].header)}"
                )
            template_codes = np.zeros(len(self.n_placeholders), np.int32)
            template_codes[key_values[position].templates] = key_values[position].codes
            codes = template_codes[templates]
            values = list(key_values[position].value_codes)
            is_placeholder = codes < 0
            filled = placeholder_values.take(
                (value_offsets + ~codes)[is_placeholder]
            ).renumber_by_first_row()
            codes[is_placeholder] = filled.codes + len(values)
            column = (
                CategoricalColumn(values + decode(filled.values), codes)
                .drop_unused_values()
                .deduplicate_values()
            )
            if position not in list_columns or not any(
                isinstance(value, tuple) for value in column.values
            ):
                symbols = [_to_symbol(value, position in roles.label) for value in column.values]
                column = CategoricalColumn(symbols, column.codes)
            columns[position] = column
        return Table(self.source, roles, columns, lines, self.unit)


def _flatten_record(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten_record(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield prefix + key, tuple(map(_format_value, value))
        else:
            yield prefix + key, value


def _to_symbol(value: Any, is_label: bool) -> Any:
    is_unchanged = value is None or isinstance(value, str) or (is_label and isinstance(value, bool))
    return value if is_unchanged else _format_value(value)


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_format_value(item)}' for key, item in value.items())}}}"
    return value if isinstance(value, str) else json.dumps(value)
