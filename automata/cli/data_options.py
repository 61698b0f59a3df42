"""The options of every command that reads data."""

import functools
from collections.abc import Callable
from typing import Any

import click

from automata.cli.model_options import Callback
from automata.cli.output import print_warning
from automata.data import Alphabet, Data, Traces, read_data
from automata.data.io.columns import fold_case
from automata.data.io.read import DATA_FORMATS, resolve_format
from automata.data.io.table_to_traces import require_varying_observations
from automata.runtime.errors import format_count, truncate_repr


def _create_repeatable_option(
    name: str, metavar: str, help_text: str
) -> Callable[[Callback], Callback]:
    return click.option(name, multiple=True, metavar=metavar, help=help_text)


_OPTIONS = {
    "format": click.option(
        "--format",
        type=click.Choice(DATA_FORMATS),
        help="The data format, if it cannot be detected.",
    ),
    "encoding": click.option("--encoding", metavar="NAME", help="Of the data; by default UTF-8."),
    "separator": click.option("--separator", metavar="CHAR", help="Between cells; also 'tab'."),
    "header": click.option("--header", metavar="A,B,C", help="Column names, if the file has none."),
    "sheet": click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    "line_pattern": click.option(
        "--line-pattern",
        metavar="REGEX",
        help="Read a raw log. Named groups are the columns: episode, time, symbol, label, or "
        "action and observation.",
    ),
    "templates": click.option(
        "--templates", is_flag=True, help="Replace messages by templates, without ids and numbers."
    ),
    "where": _create_repeatable_option(
        "--where", "COLUMN=REGEX", "Keep only the rows that match; != excludes. May be repeated."
    ),
    "time_window": click.option(
        "--time-window", metavar="DURATION", help="One episode per window, such as 30s or 5m."
    ),
    "idle_gap": click.option(
        "--idle-gap", metavar="DURATION", help="Start a new episode after a longer gap."
    ),
    "date_order": click.option(
        "--date-order", metavar="ORDER", help="Of dates such as 01/02/24: dmy, mdy or ymd."
    ),
    "episode": _create_repeatable_option(
        "--episode", "COLUMN", "Holds the episode ids. May be repeated."
    ),
    "single_trace": click.option("--single-trace", is_flag=True, help="All rows are one episode."),
    "action": _create_repeatable_option(
        "--action", "COLUMN", "Holds the actions. Repeat to join columns."
    ),
    "observation": _create_repeatable_option(
        "--observation", "COLUMN", "Holds the observations. Likewise."
    ),
    "symbol": _create_repeatable_option(
        "--symbol", "COLUMN", "Holds the events of an event log. Likewise."
    ),
    "order_by": _create_repeatable_option(
        "--order-by", "COLUMN", "Sort each episode by this time or step."
    ),
    "keep_order": click.option(
        "--keep-order", is_flag=True, help="Keep the row order of the file."
    ),
    "direction": click.option(
        "--direction", metavar="COLUMN", help="Distinguishes request rows from response rows."
    ),
    "request": _create_repeatable_option(
        "--request", "VALUE", "The direction that marks a request."
    ),
    "message": _create_repeatable_option(
        "--message", "COLUMN", "Holds both requests and responses."
    ),
    "silence": click.option(
        "--silence", metavar="SYMBOL", help="Stands for an empty cell or a missing response."
    ),
    "ignore_case": click.option(
        "--ignore-case", is_flag=True, help="Merge symbols that differ only in letter case."
    ),
    "map_actions": click.option(
        "--action-pattern",
        "map_actions",
        metavar="REGEX",
        help="Of actions or events: keep only what this matches, or its groups.",
    ),
    "map_observations": click.option(
        "--observation-pattern",
        "map_observations",
        metavar="REGEX",
        help="Likewise for observations.",
    ),
}


def add_numeric_options(callback: Callback) -> Callback:
    """Add the numeric table options; `callback` gets those that are set as `numeric_options`."""

    @_create_repeatable_option(
        "--ignore", "COLUMN", "Of a table of numbers: leave this column out."
    )
    @click.option("--decimal", type=click.Choice([".", ","]), help="The decimal separator.")
    @functools.wraps(callback)
    def collect_options(ignore: tuple[str, ...], decimal: str | None, **kwargs: Any) -> Any:
        values = {"ignore": ignore, "decimal": decimal}
        return callback(
            numeric_options={name: value for name, value in values.items() if value}, **kwargs
        )

    return collect_options


def add_data_options(callback: Callback) -> Callback:
    """Add the options of `read_data`; `callback` gets those that are set as `read_options`."""

    @functools.wraps(callback)
    def collect_options(**kwargs: Any) -> Any:
        values = {name: kwargs.pop(name) for name in _OPTIONS}
        read_options = {
            name: value for name, value in values.items() if value not in (None, False, ())
        }
        return callback(read_options=read_options, **kwargs)

    for option in reversed(_OPTIONS.values()):
        option(collect_options)
    return collect_options


def merge_saved_options(model: object, path: str, read_options: dict[str, Any]) -> dict[str, Any]:
    """Return `read_options` with the options that `model` saved as their defaults."""
    saved = getattr(model, "read_options", None)
    # A model of a raw log can also be applied to a table or a word file, which holds its symbols.
    if saved is None or (saved.line_pattern and resolve_format(path, read_options.get("format"))):
        return read_options
    return read_options | {"read_options": saved}


def read_data_with_warnings(
    path: str, read_options: dict[str, Any], for_learning: bool = False
) -> Data:
    """Read the data at `path`, and warn about unmatched lines and near-duplicate symbols."""
    data = read_data(path, **read_options)
    warn_unmatched_lines(data)
    if for_learning and isinstance(data, Traces) and "map_observations" not in read_options:
        require_varying_observations(data)
    for alphabet in (data.actions, data.observations):
        _warn_case_variants(alphabet)
        _warn_whitespace_variants(alphabet)
    return data


def warn_unmatched_lines(data: Data) -> None:
    """Report the lines of a raw log that the line pattern did not match."""
    if (origin := data.origin) is not None and origin.unmatched_line is not None:
        line_number, text = origin.unmatched_line
        print_warning(
            f"Note: {origin.path}: skipped {format_count(origin.unmatched_count, 'line')} that the "
            f"line pattern does not match. The first is line {line_number}: {text}"
        )


def _warn_case_variants(alphabet: Alphabet) -> None:
    """Warn about the first pair of symbols that differ only in letter case."""
    first_symbols: dict[object, object] = {}
    for symbol in alphabet:
        first_symbol = first_symbols.setdefault(fold_case(symbol), symbol)
        if first_symbol is not symbol:
            print_warning(
                f"Note: the {alphabet.role}s {truncate_repr(first_symbol)} and "
                f"{truncate_repr(symbol)} are kept apart. In a table, --ignore-case makes them one."
            )
            return


def _warn_whitespace_variants(alphabet: Alphabet) -> None:
    """Warn about the first pair of symbols that differ only in surrounding whitespace."""
    for symbol in alphabet:
        if (
            isinstance(symbol, str)
            and "" != symbol.strip() != symbol
            and symbol.strip() in alphabet
        ):
            hint = ""
            if alphabet.role != "label":
                hint = rf" --{alphabet.role}-pattern '\S(?:.*\S)?' removes it."
            print_warning(
                f"Note: the {alphabet.role}s {truncate_repr(symbol.strip())} and "
                f"{truncate_repr(symbol)} differ only in whitespace, and are kept apart.{hint}"
            )
            return
