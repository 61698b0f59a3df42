"""Anomaly detection on the interleaved events of a live log."""

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from automata._core.data.message_masker import MessageMasker
from automata.data import Alphabet, ReadOptions, Symbol
from automata.data.io.raw_log import clean_log_text
from automata.data.io.templates import assign_templates, mask_messages
from automata.data.seconds import convert_timestamp
from automata.monitoring.calibration import CalibratedChecks
from automata.monitoring.detector_input import EventLog
from automata.monitoring.explanation import Explanation, explain_episode
from automata.runtime.arrays import NONE
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.validation import check_float

_CACHE_SIZE = 10_000


class _OpenEpisode:
    """The events of an episode so far, and the state of each check after them."""

    def __init__(self, model: CalibratedChecks) -> None:
        self.word: list[Symbol] = []
        self.timestamps: list[float] = []
        #: The latest timestamp, or NaN while no event has one.
        self.last_timestamp = math.nan
        self.scans = [check.create_step_scan() for check in model.checks]
        self.maxima = [0.0] * len(self.scans)
        self.is_reported = False

    def scan_label(self, label: int, gap: float) -> bool:
        """Advance every check by one label, and return whether an entry of `maxima` increased."""
        has_increased = False
        for index, scan in enumerate(self.scans):
            if (surprise := scan(label, gap)) > self.maxima[index]:
                self.maxima[index] = surprise
                has_increased = True
        return has_increased


class EventStream:
    """Follows open episodes, in constant time per event. `AnomalyDetector.create_stream` makes one.

    An episode's score never decreases, and is that of `AnomalyDetector.explain` once the episode is
    closed. Close every episode: missing events are found only then, and an open episode keeps its
    events in memory.
    """

    def __init__(
        self, model: CalibratedChecks, symbols: Alphabet, read_options: ReadOptions | None
    ) -> None:
        options = ReadOptions() if read_options is None else read_options
        templates = options.templates if isinstance(options.templates, tuple) else None
        self._has_templates = templates is not None
        self._is_raw_log = options.line_pattern is not None
        self._joins_columns = isinstance(options.symbol, list | tuple)
        self._find_template = lru_cache(_CACHE_SIZE)(partial(_find_template, templates or ()))
        self._compute_score = lru_cache(_CACHE_SIZE)(partial(_compute_score, model))
        self._model = model
        self._symbols = symbols
        self._episodes: dict[Hashable, _OpenEpisode] = {}

    @property
    def open_episodes(self) -> list[Hashable]:
        """The ids of the open episodes, in the order of their first events."""
        return list(self._episodes)

    def observe(
        self, episode: Hashable, symbol: Symbol, timestamp: Any = None
    ) -> Explanation | None:
        """Add an event to an episode, which is opened if necessary.

        Parameters
        ----------
        episode
            The id of the episode.
        symbol
            The event; an (action, observation) pair if the detector was fitted on `Traces`. If the
            training data was read with ``templates=True``, it may be a raw message, or a tuple of
            the cells if ``symbol=`` joined several columns.
        timestamp
            Seconds or a datetime. Without it, the durations around this event are not checked.

        Returns
        -------
        Explanation or None
            An explanation at the event that makes the episode anomalous, and None at all others.
        """
        seconds = math.nan if timestamp is None else convert_timestamp(timestamp)
        if self._has_templates and symbol not in self._symbols:
            symbol = self._apply_templates(symbol)
        label = self._encode_symbol(symbol)
        if (state := self._get_episode(episode)) is None:
            state = self._episodes[episode] = _OpenEpisode(self._model)
        gap = seconds - state.timestamps[-1] if state.timestamps else math.nan
        state.word.append(symbol)
        state.timestamps.append(seconds)
        if seconds > state.last_timestamp or math.isnan(state.last_timestamp):
            state.last_timestamp = seconds
        if state.is_reported or not state.scan_label(label, gap):
            return None
        state.is_reported = self._compute_score(*state.maxima) > self._model.threshold
        return self._explain_episode(state, is_closed=False) if state.is_reported else None

    def close_episode(self, episode: Hashable) -> Explanation:
        """End an episode, and return its final verdict.

        Raises
        ------
        AutomataError
            If `episode` is not open.
        """
        if self._get_episode(episode) is None:
            raise AutomataError(f"the episode {truncate_repr(episode)} is not open")
        state = self._episodes.pop(episode)
        if not state.is_reported:
            state.scan_label(len(self._symbols), math.nan)
            if (score := self._compute_score(*state.maxima)) <= self._model.threshold:
                return Explanation(score, self._model.threshold, ())
        return self._explain_episode(state, is_closed=True)

    def close_idle_episodes(self, now: Any, timeout: float) -> dict[Hashable, Explanation]:
        """Close the episodes whose latest timestamp is over `timeout` seconds before `now`.

        An episode without any timestamp stays open.

        Returns
        -------
        dict
            The final verdict of each, by id.
        """
        deadline = convert_timestamp(now) - check_float("timeout", timeout)
        idle = [key for key, state in self._episodes.items() if state.last_timestamp < deadline]
        return {key: self.close_episode(key) for key in idle}

    def _get_episode(self, episode: Hashable) -> _OpenEpisode | None:
        try:
            return self._episodes.get(episode)
        except TypeError:
            raise AutomataError(
                f"episode must be hashable, such as a tuple, not {truncate_repr(episode)}"
            ) from None

    def _apply_templates(self, symbol: Symbol) -> Symbol:
        if isinstance(symbol, tuple):
            if not self._joins_columns:
                return tuple(map(self._apply_templates, symbol))
            cells = (self._apply_templates(cell) for cell in symbol if cell is not None)
            return " ".join(map(str, filter(None, cells)))
        message = clean_log_text(str(symbol)) if self._is_raw_log else str(symbol)
        masker = MessageMasker()
        (code,) = mask_messages(masker, [message.strip()])
        return self._find_template(masker.get_messages()[code])

    def _encode_symbol(self, symbol: Symbol) -> int:
        try:
            return self._symbols.codes[symbol]
        except KeyError, TypeError:
            if symbol in self._symbols:
                return self._symbols.code(symbol)
        # Raises for an invalid symbol, and for one that differs from a known one only in type.
        EventLog.from_word([symbol], None).encode(self._symbols)
        return NONE

    def _explain_episode(self, state: _OpenEpisode, is_closed: bool) -> Explanation:
        events = EventLog.from_word(state.word, state.timestamps).encode(self._symbols)
        return explain_episode(self._model, self._symbols, events, state.word, is_closed)


def _compute_score(model: CalibratedChecks, *maxima: float) -> float:
    return float(model.combine_surprises(np.array(maxima)[:, None])[0])


def _find_template(templates: Sequence[str], masked_message: str) -> str:
    return assign_templates([masked_message], templates)[0][masked_message]
