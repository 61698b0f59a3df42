"""The option `where`, which selects the rows of a table or the lines of a log."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from automata.data.io.columns import CategoricalColumn
from automata.data.io.table import Table
from automata.data.read_options import ReadOptions, format_option
from automata.runtime.arrays import BoolArray
from automata.runtime.errors import AutomataError, format_values


def compute_filter_mask(columns: Sequence[CategoricalColumn], options: ReadOptions) -> BoolArray:
    """Return which rows satisfy all conditions. `columns` has the column of each condition."""
    pairs = zip(columns, options.conditions, strict=True)
    masks = [column.compute_mask(condition.accepts) for column, condition in pairs]
    is_selected: BoolArray = np.logical_and.reduce(masks)
    return is_selected


def filter_rows(table: Table, options: ReadOptions) -> tuple[Table, BoolArray | slice]:
    """Return the rows of `table` that satisfy `options.where`, and the index that selects them."""
    if not table.roles.where:
        return table, slice(None)
    columns = [table.columns[position] for position in table.roles.where]
    is_selected = compute_filter_mask(columns, options)
    if not is_selected.any():
        raise AutomataError(
            f"{table.source}: no row satisfies {format_option('where')}; the column "
            f"{table.roles.format_names(table.roles.where[:1])} has "
            f"{format_values(columns[0].values)}"
        )
    selected = table.take(is_selected)
    # The values of excluded rows must not be validated, or become symbols.
    selected.columns |= {
        position: selected.columns[position].drop_unused_values()
        for position in selected.columns.keys() - table.roles.order_only_columns
    }
    return replace(selected, filtered_count=len(table) - len(selected)), is_selected
