"""The columns that a reader collected, with the row locations for error messages."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from automata.data.io.columns import CategoricalColumn, take_rows
from automata.data.io.schema import ColumnRoles, TableOptions
from automata.runtime.arrays import Float64Array, Int32Array
from automata.runtime.errors import AutomataError, truncate_repr

#: The number of leading rows that are searched for a header.
HEADER_ROWS = 100


@dataclass
class Table:
    """Columns by their position in the header; an empty cell is None."""

    source: str
    roles: ColumnRoles
    columns: dict[int, CategoricalColumn]
    #: The line number of each row, or its number in the unit that `unit` names.
    lines: Int32Array
    unit: str = "line"
    #: The time of each row in seconds, if the reader parsed it. Episodes are then sorted by it.
    timestamps: Float64Array | None = None
    #: The same for the other readings of ambiguous dates.
    alternative_timestamps: list[Float64Array] = field(default_factory=list)
    #: The option `date_order`, while the time columns are parsed.
    date_order: str | None = None
    #: The columns whose messages the reader has masked for template mining.
    masked_columns: frozenset[int] = frozenset()
    #: The number of rows that the option `where` excluded.
    filtered_count: int = 0

    def __len__(self) -> int:
        return len(self.lines)

    def make_row_error(self, row: Any, message: str) -> AutomataError:
        """Return an error with `message`, prefixed by the location of `row`."""
        return AutomataError(f"{self.source}, {self.unit} {self.lines[row]}: {message}")

    def take(self, rows: Any) -> Table:
        """Return the rows that an index or a mask selects."""
        columns = {position: column.take(rows) for position, column in self.columns.items()}
        timestamps = None if self.timestamps is None else take_rows(self.timestamps, rows)
        return replace(
            self,
            columns=columns,
            lines=take_rows(self.lines, rows),
            timestamps=timestamps,
            alternative_timestamps=[times[rows] for times in self.alternative_timestamps],
        )

    def zip_columns(self, positions: list[int]) -> CategoricalColumn:
        """Return the tuple of several columns' values in each row."""
        joint = CategoricalColumn([()], np.zeros(len(self), np.int32))
        for column in (self.columns[position].normalize_values() for position in positions):
            count = len(column.values)
            pairs, codes = np.unique(
                joint.codes * np.int64(count) + column.codes, return_inverse=True
            )
            values = [
                (*joint.values[pair // count], column.values[pair % count])
                for pair in pairs.tolist()
            ]
            joint = CategoricalColumn(values, codes.astype(np.int32))
        return joint

    def join_columns(self, positions: list[int]) -> CategoricalColumn:
        """Return the column at `positions`, or the texts of several joined by spaces."""
        if len(positions) == 1:
            return self.columns[positions[0]]
        joint = self.zip_columns(positions)
        by_text: dict[str | None, Any] = {}
        for code, parts in enumerate(joint.values):
            text = " ".join(str(part) for part in parts if part is not None) or None
            if by_text.setdefault(text, parts) != parts:
                raise self.make_row_error(
                    joint.find_first_row(code),
                    f"{truncate_repr(parts)} and {truncate_repr(by_text[text])} would both be "
                    f"joined into {truncate_repr(text)}; put the symbols in one column",
                )
        return CategoricalColumn(list(by_text), joint.codes)


def _count_columns(row: Sequence[str]) -> int:
    # pandas and R leave the header of the index column empty.
    filled_count = sum(map(bool, row))
    return filled_count + (filled_count > 1 and not row[0])


def find_best_header(
    rows: Sequence[Sequence[str]], options: TableOptions
) -> tuple[int, tuple[int, int]]:
    """Return the index of the most likely header among `rows`, and its score.

    The header is the first row that names the most roles. If no row names two, it is the first of
    the widest rows, so that an error message can list its columns.
    """
    scores = [(options.score_header(row), _count_columns(row)) for row in rows]
    scores = [(roles, 0) if roles > 1 else (0, width) for roles, width in scores]
    best_score = max(scores, default=(0, 0))
    return scores.index(best_score) if scores else 0, best_score
