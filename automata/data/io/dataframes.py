"""Readers of data frames, Parquet files and numpy arrays. Symbols keep their types."""

from datetime import datetime
from typing import Any

import numpy as np
lazy import narwhals
lazy import pyarrow.parquet

from automata.data.io.columns import CategoricalColumn, LazyValues
from automata.data.io.schema import ColumnRoles, TableOptions
from automata.data.io.table import Table
from automata.data.read_options import format_option
from automata.runtime.errors import AutomataError
from automata.runtime.validation import require_steps_fit

_HEADERS_BY_WIDTH = {2: ["action", "observation"], 3: ["episode", "action", "observation"]}


def is_frame(source: Any) -> bool:
    """Return whether `source` is a data frame or an Arrow table, without importing a library."""
    return any(
        hasattr(source, name) for name in ("collect_schema", "columns", "__arrow_c_stream__")
    )


def read_frame(frame: Any, options: TableOptions) -> Table:
    """Read a pandas frame, or an eager or lazy frame of any library that narwhals supports."""
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        return _read_pandas(frame, options)
    wrapped = narwhals.from_native(frame, pass_through=True)
    if isinstance(wrapped, narwhals.LazyFrame):
        wrapped = wrapped.collect()
    if not isinstance(wrapped, narwhals.DataFrame):
        try:
            wrapped = narwhals.from_arrow(frame, backend="pyarrow")
        except TypeError, ValueError:
            raise AutomataError(f"expected a data frame, not {type(frame).__name__}") from None
    first_row = wrapped.row(0) if len(wrapped) else ()
    roles = options.assign_roles(_resolve_headers(wrapped.columns, options), "the frame", first_row)
    return _build_table(wrapped[:, roles.used_columns], roles, "the frame")


def read_parquet(content: bytes, source: str, options: TableOptions) -> Table:
    """Read the columns of the Parquet `content` that have a role."""
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
        require_steps_fit(file.metadata.num_rows)
        # pandas stores an unnamed index under such a name.
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        batch = next(file.iter_batches(1, columns=names, use_threads=False), None)
        first_row = [] if batch is None else list(map(_get_first_value, batch.columns))
        roles = options.assign_roles(_resolve_headers(names, options), source, first_row)
        selected = file.read([names[index] for index in roles.used_columns], use_threads=False)
        return _build_table(narwhals.from_native(selected), roles, source)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise AutomataError(f"{source} is not a readable Parquet file ({error})") from None


def _get_first_value(array: Any) -> Any:
    # Only text and timestamps matter, and as_py() would need pandas for nanoseconds.
    if str(array.type).startswith(("timestamp", "date")):
        return datetime.min
    return array[0].as_py() if str(array.type).endswith("string") else None


def _build_table(frame: Any, roles: ColumnRoles, source: str) -> Table:
    """Convert a narwhals frame whose columns are `roles.used_columns`."""
    columns = {}
    rows = np.arange(len(frame), dtype=np.int32)
    for index, series in zip(roles.used_columns, frame.iter_columns(), strict=True):
        dtype = series.dtype
        is_sortable = dtype.is_integer() or dtype in (narwhals.Datetime, narwhals.Duration)
        # numpy gives a missing timestamp as NaT, which only a time candidate may hold.
        allows_null = index in roles.time_candidates and dtype == narwhals.Datetime
        if (
            index in roles.order_only_columns
            and is_sortable
            and (allows_null or not series.null_count())
        ):
            columns[index] = CategoricalColumn(LazyValues(series.to_numpy(), str), rows)
        elif len(series) > series.null_count() and (dtype.is_integer() or dtype == narwhals.String):
            values = series.drop_nulls().unique(maintain_order=True).to_list()
            codes = series.replace_strict(values, range(len(values)), return_dtype=narwhals.Int32)
            codes = codes.fill_null(len(values)).to_numpy()
            columns[index] = CategoricalColumn([*values, None], codes).drop_unused_values()
        else:
            cells = [None if cell != cell else cell for cell in series.to_list()]
            columns[index] = CategoricalColumn.from_objects(cells)
    return Table(source, roles, columns, rows, "position")


def _read_pandas(frame: Any, options: TableOptions) -> Table:
    """Read the columns and named index levels. narwhals has no index or duplicate names."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    series = [frame.index.get_level_values(name) for name in levels]
    series += [frame.iloc[:, index] for index in range(frame.shape[1])]
    first_row = [column.array[0] for column in series] if len(frame) else []
    roles = options.assign_roles(
        _resolve_headers([*levels, *frame.columns], options), "the frame", first_row
    )
    columns = {}
    for index in roles.used_columns:
        if (
            index in roles.order_only_columns
            and series[index].dtype.kind in "iufMm"
            and not series[index].hasnans
        ):
            columns[index] = _build_time_column(series[index])
        elif series[index].dtype == object and index in roles.order_only_columns.intersection(
            roles.time_candidates
        ):
            # The column may not hold times at all, so no value in it may raise an error.
            cells = series[index].to_numpy(na_value=None).tolist()
            columns[index] = CategoricalColumn.from_strings(
                None if cell is None else str(cell) for cell in cells
            )
        elif series[index].dtype == object:
            columns[index] = CategoricalColumn.from_objects(
                series[index].to_numpy(na_value=None).tolist()
            )
        else:
            codes, values = series[index].factorize()
            # A missing value has the code -1.
            codes = np.where(codes < 0, len(values), codes).astype(np.int32)
            columns[index] = CategoricalColumn([*values.tolist(), None], codes).drop_unused_values()
    return Table("the frame", roles, columns, np.arange(len(frame), dtype=np.int32), "position")


def _build_time_column(series: Any) -> CategoricalColumn:
    # The base of a type with a time zone is that of the same instants in UTC.
    keys = series.to_numpy(getattr(series.dtype, "base", None))
    return CategoricalColumn(LazyValues(keys, str), np.arange(len(series), dtype=np.int32))


def read_array(array: np.ndarray, options: TableOptions) -> Table:
    """Read a structured array, rows of cells, or (episode, step, action and observation)."""
    names: list[Any]
    if array.dtype.names and array.ndim == 1:
        names = list(array.dtype.names)
        cells = [array[name] for name in array.dtype.names]
    elif array.ndim == 3 and array.shape[2] == 2:
        episodes = np.repeat(np.arange(len(array)), array.shape[1])
        names = _HEADERS_BY_WIDTH[3]
        cells = [episodes, *array.reshape(-1, 2).T]
    elif array.ndim == 2 and not array.dtype.names:
        is_named = options.action is not None or options.symbol is not None
        by_position = is_named or array.shape[1] not in _HEADERS_BY_WIDTH
        names = list(range(array.shape[1])) if by_position else _HEADERS_BY_WIDTH[array.shape[1]]
        cells = list(array.T)
    else:
        raise AutomataError(
            f"an array needs named fields, or the shape (steps, columns) or (episodes, steps, 2), "
            f"not {array.shape}"
        )
    roles = options.assign_roles(_resolve_headers(names, options), "the array")
    columns = {index: _build_array_column(cells[index]) for index in roles.used_columns}
    return Table("the array", roles, columns, np.arange(len(cells[0]), dtype=np.int32), "position")


def _resolve_headers(names: list[Any], options: TableOptions) -> list[str]:
    headers = options.header_names or list(map(str, names))
    if len(headers) != len(names):
        raise AutomataError(f"{format_option('header')} must name all {len(names)} columns")
    return headers


def _build_array_column(cells: Any) -> CategoricalColumn:
    if cells.ndim > 1:
        return CategoricalColumn.from_objects(
            list(map(tuple, cells.reshape(len(cells), -1).tolist()))
        )
    if cells.dtype == object or np.ma.is_masked(cells):
        return CategoricalColumn.from_objects(cells.tolist())
    values, codes = np.unique(np.asarray(cells), return_inverse=True)
    return CategoricalColumn(
        [None if value != value else value for value in values.tolist()], codes.astype(np.int32)
    )
