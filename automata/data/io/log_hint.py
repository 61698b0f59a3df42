"""The message for a raw log that is given without a line pattern."""

import re
import shlex

from automata.data.io.schema import MissingColumnError
from automata.data.read_options import format_option
from automata.runtime.errors import AutomataError

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_TIME_PATTERNS = (
    rf"\d{{4}}[-/]\d\d[-/]\d\d[T ]{_CLOCK}(?:Z| ?[-+]\d\d:?\d\d)?",
    rf"\d\d/\w{{3}}/\d{{4}}:{_CLOCK} [-+]\d{{4}}",
    rf"\w{{3}} \w{{3}} +\d+ {_CLOCK} \d{{4}}",
    rf"\d+ \w{{3}} \d{{4}} {_CLOCK}",
    rf"[A-Z][a-z]{{2}} +\d+ {_CLOCK}",
    rf"\d+[-/.]\d+(?:[-/.]\d+)? {_CLOCK}",
    r"^\d{6} \d{6}",
    _CLOCK,
)
_PROCESS = r" \S+ [^\s\[]+\[(?P<episode>\d+)\]: "


def make_raw_log_error(name: str, lines: list[str], cause: AutomataError) -> AutomataError | None:
    """Return an error that suggests options for the first `lines`, if they are from a raw log."""
    lines = [line[:500] for line in lines if line[:1].strip()]

    def matches_most(pattern: str) -> bool:
        return 2 * sum(bool(re.search(pattern, line)) for line in lines) > len(lines)

    time_pattern = next(filter(matches_most, _TIME_PATTERNS), None)
    is_log_name = re.search(r"\.log(\.\d+)?(\.gz)?$", name, re.IGNORECASE)
    # The header of a table has no time.
    has_no_header = time_pattern and re.search(time_pattern, lines[0])
    if not (has_no_header or (is_log_name and isinstance(cause, MissingColumnError))):
        return None
    if time_pattern is None:
        pattern, episode_options = "(?P<symbol>.+)", ["--single-trace"]
    elif matches_most(time_pattern + _PROCESS):
        pattern, episode_options = f"(?P<time>{time_pattern}){_PROCESS}(?P<symbol>.*)", []
    else:
        pattern = rf"(?P<time>{time_pattern})\]?\s*(?P<symbol>.*)"
        episode_options = ["--idle-gap", "60s"]
    arguments = shlex.join(["--line-pattern", pattern, "--templates", *episode_options])
    message = (
        f"{name} looks like a raw log, which needs {format_option('line_pattern')}: a regular "
        f"expression with named groups such as episode, time and symbol. "
        f"{format_option('templates')} masks the ids and numbers in its messages. Try:\n"
        f"  {arguments}\n"
    )
    if episode_options:
        message += "If the lines have a session or request id, capture it as (?P<episode>...).\n"
    if has_no_header:
        return AutomataError(f"{message}If it is a table, give {format_option('header')}")
    return AutomataError(
        f"{message}If each line is a word, give {format_option('format')} 'lines'. If it is a "
        f"table: {cause}"
    )
