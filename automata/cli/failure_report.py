"""The table of failed episodes that ``automata score`` prints."""

from typing import Any

import numpy as np

from automata.cli.output import print_result
from automata.data import Data, SourceInfo, Traces
from automata.draw.labels import escape_unprintable, truncate_middle
from automata.machines import Machine
from automata.runtime.text_table import format_table

_TEXT_COLUMNS = "event", "reason"


def describe_failures(
    model: Machine, data: Data, source_info: SourceInfo | None
) -> list[dict[str, Any]]:
    """Return the id, line, 1-based step and cause of each episode's first failure."""
    source_info = source_info or SourceInfo("")
    is_traces = isinstance(data, Traces)
    step_lines = source_info.lines if is_traces else source_info.step_lines
    rows = []
    for episode, step, reason, predicted in model.find_failures(data):
        start, end = data.offsets[episode : episode + 2].tolist()
        index = start + step
        line = None
        if step_lines is not None and start < end:
            line = int(step_lines[min(index, end - 1)])
        elif not is_traces and source_info.lines is not None:
            line = int(source_info.lines[episode])
        rows.append(
            {
                "episode": str(source_info.names[episode] if source_info.names else episode + 1),
                "line": line,
                "step": step + 1,
                "action": data.actions[data.action_codes[index]] if index < end else None,
                "observed": data.observations[
                    data.observation_codes[index if is_traces else episode]
                ],
                "predicted": predicted,
                "reason": reason,
            }
        )
    return rows


def print_failures(title: str, rows: list[dict[str, Any]], max_failures: int) -> None:
    """Print the first `max_failures` rows, and count the rest."""
    print_table(title, rows[:max_failures])
    if max_failures and len(rows) > max_failures:
        print_result(
            f"... and {len(rows) - max_failures:,} more; --max-failures or --json lists them"
        )


def print_table(title: str, rows: list[dict[str, Any]]) -> None:
    """Print rows under their keys, without the columns that are None in every row."""
    if not rows:
        return
    keys = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    header = [key.replace("_", " ") for key in keys]
    cells = [[_format_cell(key, row[key]) for key in keys] for row in rows]
    alignments = "".join("<" if key in _TEXT_COLUMNS else ">" for key in keys)
    print_result(f"\n{title}\n{format_table([header, *cells], alignments)}")


def _format_cell(key: str, value: Any) -> str:
    if isinstance(value, float):
        return "impossible" if value == -np.inf else f"{value:.3f}"
    # An id is never truncated, so that it can be searched for in the file.
    max_width = 0 if key in ("episode", "sequence") else 60
    return "" if value is None else truncate_middle(escape_unprintable(value), max_width)
