"""The parser of feature templates, and the default templates for each column type."""

import re
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import NamedTuple

from automata._core.tagging.templates import TextFunction
from automata.runtime.errors import AutomataError, LimitError, format_values, truncate_repr
from automata.runtime.limits import MAX_TEMPLATES
from automata.tagging.corpus import Corpus

_TEMPLATE_PART = re.compile(r"(\w+)\[([-+]?\d{1,6})(?:\.\.([-+]?\d{1,6}))?\]((?:\.\w+)*)")
_SIZED_FUNCTION = re.compile(r"(prefix|suffix|bins)([1-9]\d{0,3})")
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?|nan", re.IGNORECASE)
# An integer column with more distinct values than this also gets numeric features.
_MAX_CATEGORICAL_VALUES = 16


class ColumnTransform(NamedTuple):
    """A column index, and the chain of functions that is applied to its values."""

    column: int
    functions: tuple[str, ...]

    @property
    def is_number(self) -> bool:
        return self.functions == ("number",)

    @property
    def n_bins(self) -> int:
        """The number of quantile bins, or 0 if the transform is not ``binsN``."""
        name = "".join(self.functions)
        return int(name.removeprefix("bins")) if name.startswith("bins") else 0

    @property
    def is_text(self) -> bool:
        return not (self.is_number or self.n_bins)


class Template(NamedTuple):
    """Pairs of a column transform and a token offset, whose conjunction is one feature."""

    name: str
    parts: tuple[tuple[ColumnTransform, int], ...]


def parse_text_function(name: str) -> tuple[int, int]:
    """Return the kernel's `TextFunction` value for `name`, and its size argument or 0."""
    if name in ("lower", "shape"):
        return TextFunction[name.upper()].value, 0
    match = _SIZED_FUNCTION.fullmatch(name)
    if match is None or match[1] == "bins":
        raise AutomataError(
            f"unknown function {truncate_repr(name)}; text has lower, shape, prefixN and suffixN, "
            f"and a "
            f"number has either number or binsN"
        )
    return TextFunction[match[1].upper()].value, int(match[2])


def resolve_column_names(values: Sequence[str] | None, count: int) -> list[str]:
    """Validate `values` as `count` column names; None gives word, x1, x2 and so on."""
    if values is None:
        return ["word", *(f"x{column}" for column in range(1, count))][:count]
    names = check_strings("columns", values)
    if len(names) != count or len(set(names)) != count or not all(map(str.isidentifier, names)):
        raise AutomataError(
            f"columns must be {count} different names of letters, digits and underscores, one for "
            f"each column of a token, not {truncate_repr(values)}"
        )
    return names


def check_strings(name: str, values: Iterable[str]) -> list[str]:
    """Return the argument `name` as a list of strings; a single string becomes one item."""
    items = (
        [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
    )
    if not all(isinstance(item, str) for item in items):
        raise AutomataError(f"{name} must be a list of strings, not {truncate_repr(values)}")
    return items


def parse_templates(texts: Iterable[str], columns: Sequence[str]) -> list[Template]:
    """Parse `texts`, expand their offset ranges, and return the distinct templates.

    Examples
    --------
    >>> templates = parse_templates(["x0[-1..0].lower pos[0..1]"], ["word", "pos"])
    >>> [template.name for template in templates]
    ['word[-1].lower pos[0]', 'word[0].lower pos[1]']
    """
    column_indices = {f"x{index}": index for index in range(len(columns))} | {
        name: index for index, name in enumerate(columns)
    }
    templates: dict[str, Template] = {}
    for text in texts:
        try:
            parts = [_parse_part(part, column_indices) for part in text.split() or [text]]
            count = max(len(offsets) for _, offsets in parts)
            if any(len(offsets) not in (1, count) for _, offsets in parts):
                raise AutomataError(
                    "its offset ranges advance together, so they must have the same length"
                )
        except AutomataError as error:
            raise AutomataError(f"in the template {truncate_repr(text)}: {error}") from None
        if len(templates) + count > MAX_TEMPLATES:
            raise LimitError(f"the templates are over the limit of {MAX_TEMPLATES:,}")
        for step in range(count):
            positioned_parts = tuple(
                (transform, offsets[step % len(offsets)]) for transform, offsets in parts
            )
            name = " ".join(
                ".".join([f"{columns[transform.column]}[{offset}]", *transform.functions])
                for transform, offset in positioned_parts
            )
            templates[name] = Template(name, positioned_parts)
    return list(templates.values())


def _parse_part(text: str, column_indices: dict[str, int]) -> tuple[ColumnTransform, range]:
    match = _TEMPLATE_PART.fullmatch(text)
    if match is None:
        raise AutomataError("each part must look like word[-1], word[0].suffix3 or x1[-2..2]")
    name, first_offset, last_offset, functions = match.groups()
    if name not in column_indices:
        raise AutomataError(
            f"there is no column {truncate_repr(name)}; there are {format_values(column_indices)}"
        )
    function_names = tuple(functions.split(".")[1:])
    if not re.fullmatch(r"\.(number|bins[1-9]\d{0,3})", functions):
        for function in function_names:
            parse_text_function(function)
    if not (offsets := range(int(first_offset), int(last_offset or first_offset) + 1)):
        raise AutomataError("a range must run from the lower offset to the higher")
    return ColumnTransform(column_indices[name], function_names), offsets


def infer_column_type(corpus: Corpus, column: int) -> str:
    """Return the type of `column`: ``"words"``, ``"symbols"``, ``"integers"`` or ``"numbers"``."""
    values = corpus.get_column(column)
    types = set(map(type, values)) - {type(None)}
    if types and bool not in types and all(issubclass(value_type, Real) for value_type in types):
        return (
            "integers"
            if all(issubclass(value_type, Integral) for value_type in types)
            else "numbers"
        )
    if not all(issubclass(value_type, str) for value_type in types):
        return "symbols"
    distinct = set(values) - {None}
    if all(map(_DECIMAL.fullmatch, distinct)) and any("." in text for text in distinct):
        return "numbers"
    return "words" if column == 0 and max(map(len, distinct), default=0) > 1 else "symbols"


def create_default_templates(corpus: Corpus, columns: Sequence[str], window: int) -> list[str]:
    """Return the default templates for each column type, over `window` tokens on each side."""
    near_window = min(window, 1)
    column_types = [infer_column_type(corpus, column) for column in range(len(columns))]
    texts = []
    for name, column_type in zip(columns, column_types, strict=True):
        if column_type == "words":
            word = f"{name}[0].lower"
            texts += [f"{name}[0]", f"{name}[{-window}..{window}].lower"]
            texts += [f"{word}.suffix{size}" for size in (1, 2, 3, 4)]
            texts += [f"{word}.prefix{size}" for size in (1, 2, 3)]
            texts += [
                f"{name}[{-near_window}..{near_window}].shape",
                f"{name}[{-near_window}..{near_window}].lower.suffix3",
            ]
            if window:
                texts.append(f"{name}[-1..0].lower {name}[0..1].lower")
        elif column_type != "numbers":
            texts += [
                _format_ngram_template(name, size, window)
                for size in (1, 2, 3)
                if size <= 2 * window + 1
            ]
        if column_type == "numbers" or (
            column_type == "integers" and _has_many_values(corpus, columns.index(name))
        ):
            texts += [f"{name}[{-window}..{window}].number", f"{name}[0].bins8"]
    return texts


def _has_many_values(corpus: Corpus, column: int) -> bool:
    return len(set(corpus.get_column(column))) > _MAX_CATEGORICAL_VALUES


def _format_ngram_template(name: str, size: int, window: int) -> str:
    """Return the template of all n-grams of length `size` within `window` tokens."""
    return " ".join(
        f"{name}[{index - window}..{index + window - size + 1}]" for index in range(size)
    )
