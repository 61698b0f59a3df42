"""Graphviz HTML-like labels, with all user text escaped."""

import html
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple, cast

from automata.draw.subgraph import Attributes
from automata.runtime.code_points import format_bounds, iter_ranges, merge_ranges

TEXT_COLOUR = "#1f2933"
MUTED_COLOUR = "#7b8794"
OBSERVATION_COLOUR = "#1c5fa8"
STATISTICS_COLOUR = "#2f7d5b"
_RULE_COLOUR = "#cbd2d9"

_TIME_UNITS = (
    ("d", 86_400),
    ("h", 3_600),
    ("min", 60),
    ("s", 1),
    ("ms", 1e-3),
    ("\N{MICRO SIGN}s", 1e-6),
    ("ns", 1e-9),
)

_WRAP_COLUMNS = 30
_MAX_LINES = 12
_MIN_RANGE_SIZE = 5
_MAX_TOOLTIP_CHARACTERS = 4_000


class Row(NamedTuple):
    """A label row: the actions that share one observation, or that have none."""

    actions: list[str]
    observation: str | None
    #: The number of training steps, if it is shown.
    support: int | None = None
    #: Their fraction of the steps from the same state (and action), if that is below 1.
    frequency: float | None = None
    #: Their median duration in seconds, if it is shown.
    duration: float | None = None

    @property
    def statistics(self) -> str:
        counts = format_statistics(self.support, self.frequency)
        duration = "" if self.duration is None else format_duration(self.duration)
        return " \N{MIDDLE DOT} ".join(filter(None, (counts, duration)))

    def __str__(self) -> str:
        return ", ".join(self.actions) + (
            "" if self.observation is None else f" / {self.observation}"
        )


def escape_unprintable(symbol: object) -> str:
    """Return ``str(symbol)`` with unprintable characters escaped, and quoted if it is blank."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(symbol))
    return text if text.strip() else f'"{text}"'


def format_symbol(symbol: object) -> str:
    """Return `escape_unprintable(symbol)`, in quotes if it starts or ends with a space."""
    text = escape_unprintable(symbol)
    return text if text == text.strip() else f'"{text}"'


def format_statistics(support: int | None, frequency: float | None) -> str:
    """Return a count and its percentage, which never rounds to 0% or 100%."""
    if support is None:
        return ""
    text = f"\N{MULTIPLICATION SIGN}{support:,}"
    if frequency is None or not 0 < frequency < 1:
        return text
    percentage = "<1%" if frequency < 0.01 else ">99%" if frequency > 0.99 else f"{frequency:.0%}"
    return f"{text} ({percentage})"


def format_duration(seconds: float) -> str:
    """Return `seconds` in the largest unit that it fills, with one decimal below 10."""
    unit, unit_seconds = next((item for item in _TIME_UNITS if seconds >= item[1]), ("s", 1))
    value = seconds / unit_seconds
    return f"{round(value, 1):g} {unit}" if value < 10 else f"{value:,.0f} {unit}"


def truncate_middle(text: str, width: int) -> str:
    """Shorten `text` to `width` by eliding its middle, since symbols often differ at one end."""
    if not width or len(text) <= width:
        return text
    tail_length = (width - 1) // 3
    return text[: width - 1 - tail_length] + "…" + text[len(text) - tail_length :]


def format_run_lengths(word: list[str]) -> str:
    """Return the run-length encoding of `word` as text."""
    runs = [(action, len(list(run))) for action, run in groupby(word)]
    return ", ".join(
        action if count == 1 else f"{action} \N{MULTIPLICATION SIGN}{count}"
        for action, count in runs
    )


def escape_html(text: str) -> str:
    """Escape `text` for an HTML-like label, where Graphviz still expands ``\\N`` and the like."""
    return html.escape(text.replace("\\", "\\\\")).replace("]", "&#93;")


def format_tooltip(lines: Iterable[object]) -> str:
    """Return `lines` as a tooltip attribute value, whose backslashes Graphviz expands twice."""
    text = truncate_middle("\n".join(map(str, lines)), _MAX_TOOLTIP_CHARACTERS)
    return html.escape(text).replace("\\", "\\" * 4).replace("\n", "&#10;")


def build_rows(
    edges: Iterable[Attributes], counts: bool = False, durations: bool = False
) -> list[Row]:
    """Group edges by their observation; with `counts`, sum their supports and sort by them.

    A learned stochastic edge has a row of its own, unless it is its action's only outcome. So
    has an edge whose duration is shown.
    """
    rows: dict[object, Row] = {}
    symbols: defaultdict[object, list[object]] = defaultdict(list)
    for edge in edges:
        frequency = edge.get("frequency") if counts else None
        text_key = "label" if "label" in edge and frequency is None else "action"
        if frequency is not None and "action" not in edge:
            text_key = "symbol"
        duration = edge.get("duration") if durations else None
        if edge.get("end"):
            key = object()
            action = "(no earlier step)"
            observation = None
        elif text_key in edge:
            # The label of a stochastic edge already contains its observation.
            has_observation = "observation" in edge and not (
                text_key == "label" and "symbol" in edge
            )
            observation = format_symbol(edge["observation"]) if has_observation else None
            action = format_symbol(edge[text_key])
            key = observation if frequency in (None, 1) and duration is None else object()
        else:
            continue
        row = rows.setdefault(key, Row([], observation, None, frequency, duration))
        row.actions.append(action)
        symbols[key].append(edge.get("action") if text_key == "action" else None)
        if counts and "support" in edge and (edge["support"] or not edge.get("guess")):
            rows[key] = row._replace(support=(row.support or 0) + edge["support"])
    for key, row in rows.items():
        row.actions[:] = _merge_characters(symbols[key], row.actions)
    return sorted(rows.values(), key=lambda row: -(row.support or 0))


def _merge_characters(symbols: list[object], texts: list[str]) -> list[str]:
    """Replace the `texts` of characters by one pattern, if they include a class or a long range."""
    ranges: list[tuple[str, str]] = []
    other_texts = []
    has_class = False
    for symbol, text in zip(symbols, texts, strict=True):
        if isinstance(symbol, str) and len(symbol) == 1:
            ranges.append((symbol, symbol))
        # This layer cannot import data.CharacterClass.
        elif type(symbol).__module__ == "automata.data.character_class":
            ranges += cast(Any, symbol).ranges
            has_class = True
        else:
            other_texts.append(text)
    bounds = merge_ranges((ord(first), ord(last) + 1) for first, last in ranges)
    if not has_class and all(end - start < _MIN_RANGE_SIZE for start, end in iter_ranges(bounds)):
        return texts
    pattern = format_bounds(bounds)
    # A dot would look like the character itself.
    return [{".": r"[^\n]", r"[\s\S]": "(any character)"}.get(pattern, pattern), *other_texts]


def format_font(text: str, colour: str, size: int = 10) -> str:
    """Wrap the escaped `text` in a font element with `colour` and `size`."""
    return f'<font color="{colour}" point-size="{size}">{text}</font>'


def format_table(*sections: Iterable[str]) -> str:
    """Return a table label from `sections`, which are lists of rows, with a rule between them."""
    bodies = ("".join(f"<tr>{row}</tr>" for row in section) for section in sections)
    return (
        f'<<table border="0" cellspacing="0" cellpadding="2" color="{_RULE_COLOUR}">'
        f"{'<hr/>'.join(filter(None, bodies))}</table>>"
    )


def format_row_cells(
    rows: Sequence[Row], width: int, colour: str, stacked: bool = False
) -> list[str]:
    """Return the cells of `rows`, with observations beside or, if `stacked`, below the actions.

    The actions beyond `_MAX_LINES` lines are replaced by their count.
    """
    cells = []
    remaining_lines = _MAX_LINES
    omitted_count = 0
    for row in rows:
        lines = _wrap_texts([truncate_middle(action, width) for action in row.actions])
        shown_lines = lines[: min(remaining_lines, max(3, _MAX_LINES - len(rows) + 1))]
        omitted_count += sum(map(len, lines[len(shown_lines) :]))
        remaining_lines -= len(shown_lines)
        if not shown_lines:
            continue
        text = ",<br/>".join(escape_html(", ".join(line)) for line in shown_lines)
        if len(shown_lines) < len(lines):
            text += ", …"
        text = format_font(text, colour)
        statistics = row.statistics and format_font(escape_html(row.statistics), STATISTICS_COLOUR)
        observation = row.observation and format_font(
            escape_html(f"/ {truncate_middle(row.observation, width)}"),
            OBSERVATION_COLOUR if colour == TEXT_COLOUR else colour,
        )
        if stacked:
            text = "<br/>".join(filter(None, [text, observation, statistics]))
            cells.append(f'<td colspan="2" align="left" balign="left">{text}</td>')
            continue
        cells.append(
            f'<td align="right" balign="right">{text}</td>'
            f'<td align="left" valign="bottom">{observation}</td>'
            if observation
            else f'<td colspan="2" align="left" balign="left">{text}</td>'
        )
        if statistics:
            cells[-1] += f'<td align="left" valign="bottom">{statistics}</td>'
    if omitted_count:
        cells.append(
            f'<td colspan="2">{format_font(f"and {omitted_count:,} more", MUTED_COLOUR)}</td>'
        )
    return cells


def prepend_marker(marker: str, cells: list[str], colour: str) -> list[str]:
    """Prepend a column that contains only `marker` to the rows in `cells`."""
    text = format_font(escape_html(marker), colour) if marker else ""
    return [f'<td rowspan="{len(cells)}">{text}</td>{cells[0]}', *cells[1:]]


def _wrap_texts(texts: list[str]) -> list[list[str]]:
    lines: list[list[str]] = []
    for text in texts:
        if lines and len(", ".join([*lines[-1], text])) <= _WRAP_COLUMNS:
            lines[-1].append(text)
        else:
            lines.append([text])
    return lines
