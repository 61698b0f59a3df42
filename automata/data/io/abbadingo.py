"""Formats with one word per line: Abbadingo, FlexFringe, StaMinA, PAutomaC and plain lines."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, pairwise

import numpy as np

from automata.data.alphabet import Alphabet, Symbol
from automata.data.datasets import Data, Sample, SourceInfo, Traces
from automata.data.io.columns import CategoricalColumn, normalize_nfc
from automata.data.io.table import HEADER_ROWS
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.files import FilePath, get_display_name, make_line_error

WORD_FORMATS = "abbadingo", "flexfringe", "stamina", "pautomac", "lines"

#: The result of `detect_format` for a file that may be either Abbadingo or FlexFringe.
COUNTED = "counted"

_HEADER = re.compile(r"([0-9]{1,18})(:\S+)?\s+[0-9]{1,18}(:\S+)?")
_ABBADINGO_LABELS: dict[str, Symbol] = {"1": True, "0": False, "-1": None, "?": None}
_STAMINA_LABELS: dict[str, Symbol] = {"+": True, "-": False, "?": None}


def detect_format(lines: list[str]) -> str | None:
    """Return the format that the first `lines` of a file indicate, or None."""
    rows = [fields for line in lines if (fields := line.split())]
    if not rows:
        return None
    if _HEADER.fullmatch(" ".join(rows[0])):
        labelled_count = sum(row[1:2] == [str(len(row) - 2)] for row in rows[1:])
        unlabelled_count = sum(row[0] == str(len(row) - 1) for row in rows[1:])
        has_valid_labels = all(row[0] in _ABBADINGO_LABELS for row in rows[1:])
        return (
            "pautomac"
            if unlabelled_count + (not has_valid_labels) > labelled_count and unlabelled_count
            else COUNTED
        )
    return "stamina" if all(row[0] in _STAMINA_LABELS for row in rows[:3]) else None


def read_words(
    lines: Iterator[tuple[int, str]], path: FilePath, file_format: str, keep_unlabelled: bool
) -> Data:
    """Parse (line number, text) pairs. `file_format` is one of `WORD_FORMATS`, or `COUNTED`."""
    declared_count = None if file_format in ("stamina", "lines") else _read_header(lines, path)
    labels: list[str] = []
    line_numbers: list[int] = []
    lengths: list[int] = []

    def parse_words() -> Iterator[list[str]]:
        for line_number, line in lines:
            if (fields := line.split()) or file_format == "lines":
                try:
                    label, word = _split_fields(fields, file_format)
                except AutomataError as error:
                    raise make_line_error(path, line_number, str(error)) from None
                labels.append(label)
                line_numbers.append(line_number)
                lengths.append(len(word))
                yield word

    symbols = CategoricalColumn.from_strings(chain.from_iterable(parse_words()))
    name = get_display_name(path)
    if declared_count not in (None, len(labels)):
        raise AutomataError(
            f"{name}: the header promises {declared_count:,} words, but the file has "
            f"{len(labels):,}; if it is not cut short, correct the first number"
        )
    if not labels:
        raise AutomataError(f"{name} holds no words")
    line_array = np.array(line_numbers)
    counts = np.array(lengths)
    if (
        file_format == COUNTED
        and symbols.values
        and all("/" in symbol for symbol in symbols.values)
    ):
        if len(set(labels)) > 1:
            raise AutomataError(
                f"{name}: the words have labels, but each symbol also looks like symbol/output; "
                f"give the format 'abbadingo' to learn the labels, or 'flexfringe' for the outputs"
            )
        file_format = "flexfringe"
    if file_format == "flexfringe":
        return _build_traces(symbols, counts, line_array, path)

    if set(labels) == {"1", "-1"} and not keep_unlabelled:
        raise make_line_error(
            path,
            line_numbers[labels.index("-1")],
            "the only labels are 1 and -1, and Abbadingo's -1 marks an unlabelled word. Write 0 if "
            "these words are rejected or ? to skip them, or give keep_unlabelled=True",
        )
    label_values = _STAMINA_LABELS if file_format == "stamina" else _ABBADINGO_LABELS
    if not set(labels) <= set(label_values):
        label_values = {label: None if label == "?" else label for label in labels}
    label_column = CategoricalColumn.from_strings(label_values[label] for label in labels)
    is_retained = label_column.compute_mask(lambda label: keep_unlabelled or label is not None)
    if not is_retained.any():
        raise AutomataError(f"{name}: no word has a label, so there is nothing to learn or score")
    actions, action_codes = symbols.normalize_values().encode_values("action", name)
    observations, label_codes = (
        label_column.take(is_retained).normalize_values().encode_values("label", name)
    )
    return Sample.from_codes(
        actions,
        observations,
        action_codes[np.repeat(is_retained, counts)],
        label_codes,
        np.append(0, np.cumsum(counts[is_retained])),
        SourceInfo(name, lines=line_array[is_retained]),
    )


def _read_header(lines: Iterator[tuple[int, str]], path: FilePath) -> int | None:
    for line_number, line in lines:
        if line.strip():
            header = _HEADER.fullmatch(line.strip())
            if header is None:
                expected = "expected the number of words and the number of symbols"
                raise make_line_error(path, line_number, f"{expected}, not {truncate_repr(line)}")
            if header[2] or header[3]:
                raise make_line_error(
                    path, line_number, "FlexFringe's numeric attributes are not supported"
                )
            return int(header[1])
    return None


def _split_fields(fields: list[str], file_format: str) -> tuple[str, list[str]]:
    if file_format == "lines":
        return "1", fields
    if file_format == "stamina":
        if fields[0] not in _STAMINA_LABELS:
            raise AutomataError(
                f"a StaMinA line begins with +, - or ?, not {truncate_repr(fields[0])}"
            )
        return fields[0], fields[1:]
    label, *remaining_fields = ["1", *fields] if file_format == "pautomac" else fields
    if not remaining_fields:
        raise AutomataError(f"expected a label and a length, not only {truncate_repr(label)}")
    if remaining_fields[0] != str(len(remaining_fields) - 1):
        raise AutomataError(
            f"the length is given as {truncate_repr(remaining_fields[0])}, but "
            f"{len(remaining_fields) - 1} symbols follow"
        )
    return label, remaining_fields[1:]


def _build_traces(
    steps: CategoricalColumn, counts: np.ndarray, lines: np.ndarray, path: FilePath
) -> Traces:
    name = get_display_name(path)
    step_lines = np.repeat(lines, counts)
    if len(invalid_rows := steps.find_rows(lambda step: "/" not in step)):
        row = int(invalid_rows[0])
        raise make_line_error(
            path,
            step_lines[row],
            f"expected symbol/output, not {truncate_repr(steps.get_value(row))}",
        )
    pairs = [step.split("/", 1) for step in steps.values]
    inputs = CategoricalColumn([pair[0] for pair in pairs], steps.codes)
    outputs = CategoricalColumn([pair[1] for pair in pairs], steps.codes)
    actions, action_codes = inputs.normalize_values().encode_values("action", name)
    observations, observation_codes = outputs.normalize_values().encode_values("observation", name)
    offsets = np.append(0, np.cumsum(counts))
    origin = SourceInfo(name, lines=step_lines)
    return Traces.from_codes(
        actions, observations, action_codes, observation_codes, offsets, origin
    )


def format_word_lines(data: Data, file_format: str) -> Iterator[str]:
    """Yield the lines of `data` in `file_format`, which is one of `WORD_FORMATS`."""
    if isinstance(data, Traces) != (file_format == "flexfringe"):
        content = "episodes with observations" if file_format == "flexfringe" else "words"
        raise AutomataError(f"the {file_format} format holds {content}, not {type(data).__name__}")
    tokens = _format_tokens(data.actions, file_format, "/" if file_format == "flexfringe" else "")[
        data.action_codes
    ]
    labels: Iterable[str] = ["1"] * len(data)
    if file_format == "flexfringe":
        tokens = (
            tokens + "/" + _format_tokens(data.observations, file_format)[data.observation_codes]
        )
    else:
        used = CategoricalColumn(data.observations, data.observation_codes).drop_unused_values()
        labels = _format_labels(Alphabet(used.values, "label"), file_format)[used.codes]
    if file_format == "lines" and data.n_steps and tokens[0].startswith("\ufeff"):
        raise AutomataError(
            f"{truncate_repr(tokens[0])} would lose its byte-order mark; write .jsonl"
        )
    if file_format not in ("stamina", "lines"):
        yield f"{len(data)} {len(data.actions)}\n"
    format_prefix = _PREFIX_FORMATTERS[file_format]
    for label, (start, end) in zip(labels, pairwise(data.offsets.tolist()), strict=True):
        yield " ".join([*format_prefix(label, str(end - start)), *tokens[start:end]]) + "\n"


_PREFIX_FORMATTERS: dict[str, Callable[[str, str], list[str]]] = {
    "abbadingo": lambda label, length: [label, length],
    "flexfringe": lambda label, length: [label, length],
    "stamina": lambda label, length: [label],
    "pautomac": lambda label, length: [length],
    "lines": lambda label, length: [],
}


def _format_labels(labels: Alphabet, file_format: str) -> np.ndarray:
    if file_format in ("pautomac", "lines") and any(label is not True for label in labels):
        raise AutomataError(
            f"the {file_format} format has no labels and reads every word as True, but the labels "
            f"are {format_values(labels)}"
        )
    if all(label is None or isinstance(label, bool) for label in labels):
        label_values = _STAMINA_LABELS if file_format == "stamina" else _ABBADINGO_LABELS
        label_texts = {label: text for text, label in reversed(label_values.items())}
        if False not in labels:
            label_texts[None] = "?"  # Beside 1 alone, -1 could mean a rejected word.
        return np.array([label_texts[label] for label in labels], object)
    if file_format == "stamina":
        raise AutomataError(f"StaMinA's labels are True and False, not {format_values(labels)}")
    tokens = _format_tokens(labels, file_format)
    markers = {"?", "-1"} if set(tokens) <= {*_ABBADINGO_LABELS} else {"?"}
    for label, token in zip(labels, tokens, strict=True):
        if token in markers:
            raise AutomataError(
                f"the label {truncate_repr(label)} would read back from the {file_format} format "
                f"as the marker of an unlabelled word; write .jsonl"
            )
    return tokens


def require_detectable_format(data: Data, file_format: str) -> None:
    """Raise if `detect_format` would not identify the file of `data` as `file_format`."""
    actual = detect_format(list(islice(format_word_lines(data, file_format), HEADER_ROWS)))
    if actual == COUNTED:
        used = CategoricalColumn(data.actions, data.action_codes).drop_unused_values().values
        has_outputs = isinstance(data, Traces) or all("/" in str(symbol) for symbol in used)
        actual = "flexfringe" if used and has_outputs else "abbadingo"
    if actual != file_format:
        raise AutomataError(
            f"this data would read back as the {actual} format, not as {file_format}; write "
            f".jsonl, or give format={file_format!r} both to write it and to read it"
        )


def _format_tokens(alphabet: Alphabet, file_format: str, reserved: str = "") -> np.ndarray:
    tokens = format_normalized_symbols(alphabet)
    for text in tokens:
        if text.split() != [text] or "\0" in text or (reserved and reserved in text):
            raise AutomataError(
                f"the {alphabet.role} {truncate_repr(text)} would not read back from the "
                f"{file_format} format, which gives spaces{reserved and ' and slashes'} a meaning; "
                f"write .jsonl"
            )
    return np.array(tokens, object)


def format_distinct_symbols(alphabet: Alphabet) -> list[str]:
    """Return `str` of each symbol of `alphabet`. Raise if two symbols have the same text."""
    by_text: dict[str, Symbol] = {}
    for symbol in alphabet:
        if by_text.setdefault(str(symbol), symbol) is not symbol:
            raise AutomataError(
                f"the {alphabet.role}s {truncate_repr(by_text[str(symbol)])} and "
                f"{truncate_repr(symbol)} have the same text, so they cannot be told apart here"
            )
    return list(by_text)


def format_normalized_symbols(alphabet: Alphabet) -> list[str]:
    """Like `format_distinct_symbols`, but also raise if two texts are equal after normalization."""
    texts = format_distinct_symbols(alphabet)
    first_texts = dict[str, str]()
    for text in texts:
        if (first := first_texts.setdefault(normalize_nfc(text), text)) != text:
            raise AutomataError(f"{first!a} and {text!a} look alike, and would read back as one")
    return texts
