"""The options `time_window` and `idle_gap`, which split episodes by time."""

import numpy as np

from automata.data.io.columns import CategoricalColumn
from automata.data.io.row_order import RowOrder, make_ambiguous_time_error
from automata.data.io.table import Table
from automata.data.io.timestamps import DAY_SECONDS
from automata.data.read_options import ReadOptions, format_option
from automata.runtime.arrays import BoolArray, Float64Array
from automata.runtime.errors import AutomataError

# Timestamps since 1970 are exact to about 2e-7 seconds, so a gap may seem that much longer.
_TOLERANCE_SECONDS = 5e-7


def split_episodes(
    table: Table,
    episodes: CategoricalColumn,
    order: RowOrder,
    options: ReadOptions,
) -> CategoricalColumn:
    """Return the episode of each row. The rows must be sorted by `episodes`.

    Part n of the episode with the id x has the id ``x#n``, or n if there is no episode column.
    All readings of ambiguous times must give the same episodes.
    """
    option = format_option("idle_gap" if options.time_window is None else "time_window")
    if (timestamps := order.timestamps) is None:
        raise AutomataError(
            f"{table.source}: {option} needs the time of each row; name a time column with "
            f"{format_option('order_by')}, or add a group (?P<time>...) to the line pattern"
        )
    if len(rows := np.flatnonzero(np.isnan(timestamps))):
        raise table.make_row_error(rows[0], f"the time is empty, but {option} needs it")
    is_start = _find_starts(episodes, timestamps, options)
    for alternative in order.alternative_timestamps:
        if len(rows := np.flatnonzero(is_start != _find_starts(episodes, alternative, options))):
            raise make_ambiguous_time_error(table, rows[0], f"whether {option} starts an episode")
    if order.may_be_days and len(
        rows := np.flatnonzero(
            is_start != _find_starts(episodes, timestamps * DAY_SECONDS, options)
        )
    ):
        raise table.make_row_error(
            rows[0],
            f"the time {timestamps[rows[0]]:g} may be seconds or a spreadsheet's date in days, and "
            f"whether {option} starts an episode here depends on that; name the column time_s or "
            f"time_days, or save it as ISO dates",
        )
    parents = episodes.codes[is_start]
    numbers = (np.arange(len(parents)) - np.searchsorted(parents, parents) + 1).tolist()
    names = [
        f"{episodes.values[parent]}#{number}" if table.roles.episode else str(number)
        for parent, number in zip(parents.tolist(), numbers, strict=True)
    ]
    return CategoricalColumn(names, np.cumsum(is_start, dtype=np.int32) - 1)


def _find_starts(
    episodes: CategoricalColumn, timestamps: Float64Array, options: ReadOptions
) -> BoolArray:
    is_start: BoolArray = np.diff(episodes.codes, prepend=-1) != 0
    if options.time_window is not None:
        is_start[1:] |= np.diff((timestamps + _TOLERANCE_SECONDS) // options.time_window) != 0
    if options.idle_gap is not None:
        is_start[1:] |= np.diff(timestamps) - _TOLERANCE_SECONDS > options.idle_gap
    return is_start
