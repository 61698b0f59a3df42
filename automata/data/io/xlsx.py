"""Reader (python-calamine) and writer (openpyxl) of Excel workbooks."""

import io
import re
import zipfile
from collections.abc import Iterable, Sequence
from datetime import timedelta
from itertools import islice
from typing import IO, Any

import numpy as np
lazy import openpyxl
lazy from openpyxl.cell import WriteOnlyCell
lazy from python_calamine import CellError, SheetTypeEnum, load_workbook

from automata.data.io.columns import CategoricalColumn
from automata.data.io.schema import TableOptions
from automata.data.io.table import HEADER_ROWS, Table, find_best_header
from automata.data.io.xlsx_formulas import find_uncomputed_formulas
from automata.data.read_options import format_option
from automata.runtime import limits
from automata.runtime.errors import AutomataError, LimitError, format_values, truncate_repr
from automata.runtime.files import require_size_fits

_MAX_ROWS = 1_048_576
_MAX_CELL_LENGTH = 32_767
_MAX_EXACT_INTEGER = 2**53
_CHARACTER_ESCAPE = re.compile("_x[0-9A-Fa-f]{4}_")


def read_workbook(content: bytes, source: str, options: TableOptions) -> Table:
    """Read the one sheet that has a header, or the sheet that is named."""
    # The zip, XML and calamine parsers raise many types of exception.
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            expanded = sum(member.file_size for member in archive.infolist())
            require_size_fits(source, len(content), expanded, limits.MAX_DATA_BYTES)
            sheet = _choose_sheet(load_workbook(io.BytesIO(content)), source, options)
            formulas = find_uncomputed_formulas(archive, sheet.name)
        return _read_sheet(sheet, formulas, f"{source}, sheet {sheet.name}", options)
    except AutomataError, MemoryError:
        raise
    except Exception as error:
        raise AutomataError(f"{source} is not a readable .xlsx workbook ({error})") from None


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float):
        # A workbook stores every number as a float.
        is_integer = value.is_integer() and abs(value) <= _MAX_EXACT_INTEGER
        return str(int(value) if is_integer else value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, timedelta):
        # As the format [h]:mm:ss shows it.
        hours, remainder = divmod(abs(value), timedelta(hours=1))
        sign = "-" if value.days < 0 else ""
        return f"{sign}{hours}{str(remainder).removeprefix('0')}"
    # A CellError has its text, such as #N/A, in `value`.
    return str(getattr(value, "value", value))


def _read_top_rows(sheet: Any) -> list[list[str]]:
    rows = sheet.to_python(skip_empty_area=False, nrows=HEADER_ROWS, preserve_errors=True)
    return [list(map(_format_cell, row)) for row in rows]


def _choose_sheet(workbook: Any, source: str, options: TableOptions) -> Any:
    names = [
        sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet
    ]
    if options.sheet is not None:
        for name in names:
            if name.casefold() == str(options.sheet).casefold():
                return workbook.get_sheet_by_name(name, load_merged_cells=True)
        raise AutomataError(
            f"{source} has no sheet {truncate_repr(options.sheet)}; it has {format_values(names)}"
        )
    best_sheet = None
    best_rank = (-1, 0)
    table_names = []
    for name in names:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        rank = find_best_header(_read_top_rows(sheet), options)[1]
        if rank[0]:
            table_names.append(name)
        if rank > best_rank:
            best_sheet = sheet
            best_rank = rank
    if len(table_names) > 1:
        raise AutomataError(
            f"{source}: each of the sheets {format_values(table_names)} holds a table; choose one "
            f"with {format_option('sheet')}"
        )
    if best_sheet is None:
        raise AutomataError(f"{source} has no worksheet")
    return best_sheet


def _read_sheet(
    sheet: Any, formulas: list[tuple[int, int]], source: str, options: TableOptions
) -> Table:
    top_rows = _read_top_rows(sheet)
    header_row_count = 0
    headers = options.header_names
    if headers is None:
        header_row_count = find_best_header(top_rows, options)[0] + 1
        headers = top_rows[header_row_count - 1] if top_rows else []
        # Header cells that are merged downwards make the header several rows high.
        merged_rows = [(start[0], end[0]) for start, end in sheet.merged_cell_ranges]
        header_row_count = max(
            [
                header_row_count,
                *(last + 1 for first, last in merged_rows if first < header_row_count),
            ]
        )
    headers = headers + [""] * (max(map(len, top_rows), default=0) - len(headers))
    roles = options.assign_roles(
        headers, source, next(filter(any, top_rows[header_row_count:]), [])
    )
    cells: dict[int, list[Any]] = {index: [] for index in roles.used_columns}
    row_numbers = []
    # iter_rows starts at row 1, but omits empty columns on the left.
    padding = [""] * (sheet.start[1] if sheet.start else 0)
    rows = sheet.iter_rows(preserve_errors=True) if sheet.start else ()
    for row_number, row in enumerate(islice(rows, header_row_count, None), header_row_count + 1):
        if any(not isinstance(value, str) or value.strip() for value in row):
            row_numbers.append(row_number)
            row = padding + row
            for index, column in cells.items():
                column.append(row[index] if index < len(row) else "")
    table = Table(source, roles, {}, np.array(row_numbers, np.int32), "row")
    for row_index, index in formulas:
        if row_index >= header_row_count and index in cells and index not in roles.time_candidates:
            raise AutomataError(
                f"{source}, row {row_index + 1}: the formula in the column "
                f"{roles.format_names([index])} has no stored result; open the workbook in a "
                f"spreadsheet program and save it"
            )
    _fill_merged_cells(table, cells, sheet.merged_cell_ranges)
    for index, values in cells.items():
        if index not in roles.order_only_columns:
            _validate_cells(table, index, values)
        table.columns[index] = CategoricalColumn.from_strings(
            _format_cell(value) or None for value in values
        )
    return table


def _fill_merged_cells(table: Table, cells: dict[int, list[Any]], ranges: list[Any]) -> None:
    """Give every row of a merged range its value, which the file stores only in the first cell."""
    required = set(cells) - {*table.roles.unnamed, *table.roles.time_candidates}
    for (top, left), (bottom, right) in ranges:
        start, end = np.searchsorted(table.lines, [top + 1, bottom + 2]).tolist()
        if start == end:
            continue
        if covered := [index for index in required if left < index <= right]:
            index = min(covered)
            raise table.make_row_error(
                start,
                f"the cell in the column {table.roles.format_names([index])} is merged with the "
                f"cell on its left, so it has no value of its own; unmerge the cells or remove "
                f"the row",
            )
        if left in cells and table.lines[start] == top + 1:
            cells[left][start:end] = [cells[left][start]] * (end - start)


def _validate_cells(table: Table, index: int, values: list[Any]) -> None:
    """Reject cells whose text would not be the symbol or id that was meant."""
    if set(map(type, values)) <= {str}:
        return
    name = table.roles.format_names([index])
    for row, value in enumerate(values):
        # Errors among episode ids are handled as in every other format.
        if isinstance(value, CellError) and index not in table.roles.episode:
            raise table.make_row_error(
                row, f"the cell in the column {name} holds the error {value.value}"
            )
        if isinstance(value, float) and abs(value) >= _MAX_EXACT_INTEGER:
            raise table.make_row_error(
                row,
                f"the number {value} in the column {name} has more digits than a workbook keeps, "
                f"so different values may have become equal; store the column as text",
            )


def write_workbook(rows: Iterable[Sequence[Any]], n_rows: int, file: IO[bytes]) -> None:
    """Write one sheet, in which every string is a text cell and so never a formula."""
    if n_rows > _MAX_ROWS:
        raise LimitError(f"{n_rows:,} rows are over a sheet's limit of {_MAX_ROWS:,}; write .csv")
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("traces")
    for row in rows:
        cells = [WriteOnlyCell(sheet, value) for value in row]
        for cell in cells:
            if isinstance(cell.value, str):
                cell.data_type = "s"
                cell.number_format = "@"
        sheet.append(cells)
    workbook.save(file)


def fits_cell(text: str) -> bool:
    """Return whether `text` is unchanged by a round trip through a workbook cell."""
    if _CHARACTER_ESCAPE.search(text):
        return False
    return 0 < len(text) <= _MAX_CELL_LENGTH and text == text.strip() and text.isprintable()
