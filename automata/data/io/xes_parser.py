"""The traces, events and classifiers of an XES document."""

import re
from collections.abc import Iterable
from contextlib import suppress
from xml.parsers import expat

import numpy as np

from automata._core.data.xes_tokenizer import EventExtractor
from automata.data.io.columns import CategoricalColumn, LazyValues, take_rows
from automata.runtime import limits
from automata.runtime.arrays import NONE, Int32Array
from automata.runtime.errors import AutomataError, LimitError, truncate_repr
from automata.runtime.validation import require_steps_fit

NAME_KEY = "concept:name"
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_NEEDS_DECODING = re.compile(rb"[&\x80-\xff]")
_MAX_TIMESTAMP_LENGTH = 48
_LOG_PATH, _TRACE_PATH, _EVENT_PATH = ["log"], ["log", "trace"], ["log", "trace", "event"]


class XesLog:
    """A parsed log. expat parses all but the simple events, which `EventExtractor` collects."""

    def __init__(self, blocks: Iterable[bytes], source: str) -> None:
        self.source = source
        self.trace_names: list[str] = []
        self.trace_labels: list[str | bool | None] = []
        self.trace_lines: list[int] = []
        #: The ``keys`` of each event classifier, unsplit.
        self.classifiers: list[str] = []
        self._path: list[str] = []
        self._encoding: str | None = None
        self._placeholders: dict[int, tuple[int, int]] = {}
        #: (first extracted event or NONE, event count, trace, line) of each <event> that expat saw.
        self._runs: list[tuple[int, int, int, int]] = []
        self._event_count = 0
        #: For each key, its value by event index, in the events that expat parsed.
        self._parsed_values: dict[str, dict[int, str]] = {}
        self._parser = expat.ParserCreate(namespace_separator=" ")
        self._parser.StartElementHandler = self._start_element
        self._parser.EndElementHandler = lambda _: self._path.pop()
        self._parser.StartDoctypeDeclHandler = self._reject_doctype
        self._parser.XmlDeclHandler = self._set_encoding
        extractor = EventExtractor()
        try:
            for block in blocks:
                remainder, placeholders = extractor.feed(block)
                self._placeholders.update(placeholders)
                self._parser.Parse(remainder)
                require_steps_fit(self._event_count)
            self._parser.Parse(b"", True)
        except (expat.ExpatError, LookupError, ValueError) as error:
            raise AutomataError(f"{source} is not well-formed XML: {error}") from None
        if not self._runs:
            raise AutomataError(f"{source} holds no events")
        self._merge_events(extractor)

    def _set_encoding(self, _version: str, encoding: str | None, _standalone: int) -> None:
        self._encoding = encoding

    def _reject_doctype(self, *_: object) -> None:
        raise AutomataError(f"{self.source}: XES has no DOCTYPE; remove that declaration")

    def _start_element(self, tag: str, fields: dict[str, str]) -> None:
        tag, path, parser = tag.rpartition(" ")[2], self._path, self._parser
        if path == _TRACE_PATH:
            if tag == "event":
                first, count = self._placeholders.pop(parser.CurrentByteIndex, (NONE, 1))
                trace = len(self.trace_names) - 1
                self._runs.append((first, count, trace, parser.CurrentLineNumber))
                self._event_count += count
            elif (key := fields.get("key")) == NAME_KEY and "value" in fields:
                self.trace_names[-1] = fields["value"]
            elif key == "label" and (value := fields.get("value")) is not None:
                is_boolean = tag == "boolean"
                self.trace_labels[-1] = _BOOLEANS.get(value.lower(), value) if is_boolean else value
        elif path == _LOG_PATH and tag == "trace":
            self.trace_names.append(str(len(self.trace_names) + 1))
            self.trace_labels.append(None)
            self.trace_lines.append(parser.CurrentLineNumber)
        elif path == _EVENT_PATH:
            if "value" in fields:
                values = self._parsed_values.setdefault(fields.get("key", ""), {})
                values[self._event_count - 1] = fields["value"]
        elif path == _LOG_PATH and tag == "classifier" and fields.get("scope", "event") == "event":
            self.classifiers.append(fields.get("keys", ""))
        elif (not path and tag != "log") or (path == _LOG_PATH and tag == "event"):
            line = parser.CurrentLineNumber
            raise AutomataError(f"{self.source}, line {line}: XES has no <{tag}> here")
        path.append(tag)
        if len(path) > limits.MAX_NESTING:
            raise LimitError(
                f"{self.source} is over the limit of {limits.MAX_NESTING} levels of nesting"
            )

    def _merge_events(self, extractor: EventExtractor) -> None:
        """Index the extracted events in document order, and drop those outside any trace."""
        first_events, counts, traces, lines = np.array(self._runs, np.int64).T
        self.event_traces: Int32Array = np.repeat(traces, counts).astype(np.int32)
        self.event_lines: Int32Array = np.repeat(lines, counts).astype(np.int32)
        events = np.flatnonzero(np.repeat(first_events != NONE, counts))
        extracted = events + np.repeat(first_events - counts.cumsum() + counts, counts)[events]
        line_offsets = extractor.get_line_offsets()
        self.event_lines[events] += line_offsets[extracted]
        event_indices = np.full(len(line_offsets), NONE, np.int32)
        event_indices[extracted] = events
        attribute_events, key_codes, value_codes = extractor.get_attributes()
        self._attribute_events = take_rows(event_indices, attribute_events)
        if len(extracted) < len(event_indices):
            is_retained = self._attribute_events != NONE
            self._attribute_events = self._attribute_events[is_retained]
            key_codes, value_codes = key_codes[is_retained], value_codes[is_retained]
        keys, values = extractor.get_strings()
        self._keys = self._decode_column(CategoricalColumn(keys, key_codes)).deduplicate_values()
        self._values = CategoricalColumn(values, value_codes)
        # Plain ASCII cannot be invalid, so only the columns that are used need to be decoded.
        self._is_plain = _is_plain_ascii(values)
        if not self._is_plain:
            self._values = self._decode_column(self._values)
        #: The attribute keys that occur in events.
        self.keys: list[str] = list(dict.fromkeys([*self._keys.values, *self._parsed_values]))

    def _decode_column(self, column: CategoricalColumn) -> CategoricalColumn:
        """Decode attribute text as expat would have: by the encoding, and expanding references."""
        column = column.drop_unused_values()
        if _is_plain_ascii(column.values):
            return CategoricalColumn(list(map(bytes.decode, column.values)), column.codes)
        texts: list[str] = []
        parser = expat.ParserCreate(self._encoding)
        parser.Parse(b"<values>")
        parser.SetReparseDeferralEnabled(False)
        parser.StartElementHandler = lambda _, fields: texts.append(fields["text"])
        for code, value in enumerate(column.values):
            if not _NEEDS_DECODING.search(value):
                texts.append(value.decode())
                continue
            with suppress(expat.ExpatError):
                parser.Parse(b'<value text="%b"/>' % value)
            if len(texts) == code:
                line = self.event_lines[self._attribute_events[column.find_first_row(code)]]
                raise AutomataError(
                    f"{self.source} is not well-formed XML: the event on line {line} has the "
                    f"invalid attribute text {truncate_repr(value)}"
                )
        return CategoricalColumn(texts, column.codes)

    def get_column(self, key: str, is_order: bool = False) -> CategoricalColumn:
        """Return each event's value for `key`, or None. `is_order` allows an array of bytes."""
        key_codes = [code for code, name in enumerate(self._keys.values) if name == key]
        rows = np.flatnonzero(self._keys.codes == (key_codes or [NONE])[0]).astype(np.int32)
        extracted = self._values.take(rows).drop_unused_values()
        parsed = self._parsed_values.get(key, {})
        value_count = len(extracted.values) + len(parsed)
        codes = np.full(self._event_count, value_count, np.int32)
        codes[take_rows(self._attribute_events, rows)] = extracted.codes
        codes[list(parsed)] = len(extracted.values) + np.arange(len(parsed))
        texts = extracted.values
        if is_order and codes.max() < value_count:
            cells = [*(texts if self._is_plain else map(str.encode, texts))]
            cells += map(str.encode, parsed.values())
            width = max(map(len, cells))
            if width <= _MAX_TIMESTAMP_LENGTH:
                array = np.array(cells, f"S{max(width, 1)}")
                if array.view(np.uint8).max() < 128:
                    return CategoricalColumn(LazyValues(array, bytes.decode), codes)
        values = [*(map(bytes.decode, texts) if self._is_plain else texts), *parsed.values(), None]
        return CategoricalColumn(values, codes).drop_unused_values().deduplicate_values()


def _is_plain_ascii(values: Iterable[bytes]) -> bool:
    """Return whether `values` are ASCII without character references."""
    text = b"".join(values)
    return text.isascii() and b"&" not in text
