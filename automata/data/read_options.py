"""`ReadOptions`: the options of `read_data` as an immutable value that can be saved."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import timedelta
from typing import Any, NamedTuple, Self

from automata.data.alphabet import Symbol
from automata.data.serialization import symbol_from_json, symbol_to_json
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.pickling import pickle_as_saved
from automata.runtime.validation import check_choice, check_positive

#: One column name or several.
type Names = str | int | Sequence[str | int] | None
#: A function, a dict or a regular expression that turns a payload into a symbol.
type SymbolMap = Callable[[Any], Symbol] | Mapping[Any, Symbol] | str | re.Pattern[str] | None

#: The orders of the year, month and day in a numeric date.
DATE_ORDERS = "ymd", "dmy", "mdy"

_TRACE_OPTIONS = "action", "observation", "direction", "request", "message"
# Pairs of option groups that exclude each other.
_EXCLUSIVE_OPTIONS = (
    (("episode",), ("single_trace",)),
    (("order_by",), ("keep_order",)),
    (("symbol",), _TRACE_OPTIONS),
    (("line_pattern",), ("format", "separator", "header", "sheet")),
)
_CONDITION = re.compile(r"(.+?)(!?=)(.*)", re.DOTALL)
_DURATION = re.compile(r"(\d+\.?\d*|\.\d+) ?(ms|s|m|min|h|d|)")
_UNIT_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


def compile_pattern(pattern: Any, flags: int = 0) -> re.Pattern[str]:
    """Compile the regular expression `pattern`, or raise `AutomataError`."""
    try:
        compiled = re.compile(pattern, flags) if isinstance(pattern, str) else re.compile(pattern)
        compiled.match("")
    except (re.error, OverflowError, RecursionError, TypeError) as error:
        raise AutomataError(
            f"{truncate_repr(pattern)} is not a regular expression: {error}"
        ) from None
    return compiled


class Condition(NamedTuple):
    """One condition of the option `where`."""

    column: str
    is_negated: bool
    pattern: re.Pattern[str]

    def accepts(self, value: object) -> bool:
        """Return whether a row whose cell is `value` satisfies the condition."""
        text = "" if value is None else str(value)
        return (
            text == self.pattern.pattern or bool(self.pattern.fullmatch(text))
        ) != self.is_negated


def format_option(name: str) -> str:
    """Format the option `name` as both a keyword argument and a command-line flag."""
    return f"{name}= (--{name.replace('_', '-')})"


@pickle_as_saved("data.read_options")
@dataclass(frozen=True, kw_only=True, repr=False)
class ReadOptions:
    """The options with which a data set was read. `read_data` documents the fields.

    Pass ``read_options=data.read_options`` to `read_data` to read another file in the same way.

    Examples
    --------
    >>> ReadOptions(episode="case", symbol="activity").to_dict()
    {'episode': 'case', 'symbol': 'activity'}
    """

    format: str | None = None
    encoding: str | None = None
    episode: Names = None
    single_trace: bool = False
    action: Names = None
    observation: Names = None
    symbol: Names = None
    order_by: Names = None
    keep_order: bool = False
    direction: Names = None
    request: Names = None
    message: Names = None
    silence: Symbol | None = None
    ignore_case: bool = False
    map_actions: SymbolMap = None
    map_observations: SymbolMap = None
    separator: str | None = None
    header: Names = None
    sheet: str | None = None
    line_pattern: str | re.Pattern[str] | None = None
    #: True, or the templates that were mined. The first one that matches a message applies.
    templates: bool | tuple[str, ...] = False
    where: str | Sequence[str] | Mapping[str, Any] | None = None
    time_window: float | None = None
    idle_gap: float | None = None
    date_order: str | None = None

    def __post_init__(self) -> None:
        for name, value in self.get_specified().items():
            if name in _NORMALIZERS and value is not None:
                value = _NORMALIZERS[name](name, value)
            elif _DEFAULTS[name] is False:
                value = bool(value)
            elif type(value) in (list, dict):
                value = tuple(value) if type(value) is list else frozendict(value)
            object.__setattr__(self, name, value)
        specified = self.get_specified()
        for groups in _EXCLUSIVE_OPTIONS:
            left, right = ([name for name in group if name in specified] for group in groups)
            if left == ["symbol"] and right:
                raise AutomataError(
                    f"give either {format_option('symbol')} for an event log, or "
                    f"{format_option(right[0])} for traces"
                )
            if left and right:
                raise AutomataError(
                    f"give either {format_option(left[0])} or {format_option(right[0])}"
                )

    @property
    def trace_options(self) -> list[str]:
        """The given options that apply only to tables of actions and observations."""
        return [name for name in _TRACE_OPTIONS if getattr(self, name) is not None]

    @property
    def mines_templates(self) -> bool:
        """Whether messages are replaced by their templates."""
        return self.templates is not False

    @property
    def splits_by_time(self) -> bool:
        """Whether `time_window` or `idle_gap` is given."""
        return self.time_window is not None or self.idle_gap is not None

    @property
    def conditions(self) -> list[Condition]:
        """The parsed conditions of `where`."""
        return list(map(_parse_condition, self.where or ()))

    @property
    def is_serializable(self) -> bool:
        """Whether `to_dict` succeeds. It fails if an option is a function, for example."""
        try:
            self.to_dict()
        except AutomataError:
            return False
        return True

    def get_specified(self) -> dict[str, Any]:
        """Return the options that differ from their defaults."""
        values = vars(self)
        return {
            name: values[name] for name, default in _DEFAULTS.items() if values[name] is not default
        }

    def override(self, **options: Any) -> Self:
        """Return a copy with `options` set, and without the options that they exclude.

        Raises
        ------
        AutomataError
            If an option is unknown, or two of `options` exclude each other.
        """
        if unknown_names := sorted(options.keys() - _DEFAULTS.keys()):
            raise AutomataError(
                f"read_data has no option {unknown_names[0]!r}; its options are "
                f"{format_values(_DEFAULTS, len(_DEFAULTS))}"
            )
        specified = {name for name, value in options.items() if value is not _DEFAULTS[name]}
        cleared = {
            name: _DEFAULTS[name]
            for groups in _EXCLUSIVE_OPTIONS
            for group, excluded in (groups, groups[::-1])
            if specified.intersection(group)
            for name in excluded
        }
        if options.get("templates") is True and self.mines_templates:
            # Mining anew would rename the symbols of the earlier data.
            del options["templates"]
        return replace(self, **cleared | options)

    def to_dict(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, as JSON values.

        Raises
        ------
        AutomataError
            If an option is a function; see `is_serializable`.
        """
        return {name: _encode_value(name, value) for name, value in self.get_specified().items()}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """Return the options that `to_dict` converted to `content`.

        Raises
        ------
        AutomataError
            If `content` has an unknown option or an invalid value.
        """
        if not isinstance(content, Mapping):
            raise AutomataError(f"read options must be an object, not {truncate_repr(content)}")
        try:
            return cls().override(**{name: _decode_value(item) for name, item in content.items()})
        except (TypeError, ValueError, OverflowError, re.error) as error:
            raise AutomataError(f"the saved read options are invalid: {error}") from None

    def __repr__(self) -> str:
        items = (f"{name}={truncate_repr(value)}" for name, value in self.get_specified().items())
        return f"ReadOptions({', '.join(items)})"


_DEFAULTS: dict[str, Any] = {field.name: field.default for field in fields(ReadOptions)}


def _parse_condition(text: object) -> Condition:
    if not isinstance(text, str) or (match := _CONDITION.fullmatch(text)) is None:
        raise AutomataError(
            f"{format_option('where')} takes conditions such as 'level=WARN|ERROR' or "
            f"'level!=DEBUG', not {truncate_repr(text)}"
        )
    pattern = compile_pattern(match[3].strip(), re.DOTALL)
    return Condition(match[1].strip(), match[2] == "!=", pattern)


def _normalize_conditions(_: str, where: Any) -> tuple[str, ...] | None:
    """Convert `where` to strings. A mapping has a literal value, or several, for each column."""
    if isinstance(where, Mapping):
        where = [f"{column}={_join_literals(values)}" for column, values in where.items()]
    texts = tuple(where) if isinstance(where, list | tuple) else (where,)
    for text in texts:
        _parse_condition(text)
    return texts or None


def _join_literals(values: Any) -> str:
    items = values if isinstance(values, list | tuple | set | frozenset) else [values]
    texts = sorted(re.escape("" if item is None else str(item)) for item in items)
    return f"(?:{'|'.join(texts)})"


def _normalize_duration(name: str, duration: Any) -> float:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    elif isinstance(duration, str):
        if (match := _DURATION.fullmatch(duration.strip())) is None:
            raise AutomataError(
                f"{format_option(name)} takes seconds, or a duration such as '500ms', '30s', '5m', "
                f"'2h' or '1d', not {truncate_repr(duration)}"
            )
        duration = float(match[1]) * _UNIT_SECONDS[match[2]]
    return check_positive(name, duration)


def _normalize_templates(name: str, templates: Any) -> bool | tuple[str, ...]:
    if isinstance(templates, bool):
        return templates
    if isinstance(templates, list | tuple) and all(isinstance(text, str) for text in templates):
        return tuple(templates)
    raise AutomataError(
        f"{name} must be True, False or the templates of earlier data, not "
        f"{truncate_repr(templates)}"
    )


_NORMALIZERS: dict[str, Callable[[str, Any], Any]] = {
    "templates": _normalize_templates,
    "where": _normalize_conditions,
    "time_window": _normalize_duration,
    "idle_gap": _normalize_duration,
    "date_order": lambda name, order: check_choice(name, order, DATE_ORDERS),
}


def _encode_value(name: str, value: Any) -> Any:
    if isinstance(value, re.Pattern):
        return {"pattern": value.pattern, "flags": int(value.flags)}
    # A mapping with __missing__, such as a defaultdict, is a function of its key.
    if isinstance(value, Mapping) and not hasattr(value, "__missing__"):
        return {"items": [[symbol_to_json(key), _encode_value(name, value[key])] for key in value]}
    if callable(value) or isinstance(value, Mapping):
        raise AutomataError(
            f"{name}={truncate_repr(value)} cannot be saved; use a dict or a regular expression"
        )
    return symbol_to_json(value)


def _decode_value(value: Any) -> Any:
    match value:
        case {"pattern": str(pattern), "flags": int(flags)}:
            return re.compile(pattern, flags)
        case {"items": list(items)}:
            return {symbol_from_json(key): _decode_value(item) for key, item in items}
    return symbol_from_json(value)
