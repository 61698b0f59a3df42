"""Frequent sequential patterns."""

from typing import NamedTuple

import numpy as np

from automata._core.monitoring import prefixspan
from automata.data import Symbol
from automata.monitoring.event_batch import create_event_batch, resolve_min_support
from automata.runtime import limits
from automata.runtime.errors import LimitError
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_int
from automata.stochastic.batches import Sequences


@pickle_as_record("monitoring.pattern", "events support")
class Pattern(NamedTuple):
    """Events that occur in this order, with any others between them."""

    events: tuple[Symbol, ...]
    #: The number of episodes that contain the pattern.
    support: int


def mine_patterns(
    data: Sequences,
    min_support: float = 0.1,
    *,
    max_length: int | None = None,
    closed: bool = False,
) -> list[Pattern]:
    """Return every subsequence that enough episodes contain, by PrefixSpan.

    Parameters
    ----------
    data
        A list of sequences; a `Sample`, whose labels are ignored; or `Traces`, whose events are
        (action, observation) pairs.
    min_support
        A fraction of the episodes if it is a float, and a number of episodes if it is an integer.
    max_length
        The maximum number of events in a pattern.
    closed
        Omit each pattern that a longer one, within `max_length`, contains with the same support.

    Returns
    -------
    list of Pattern
        By descending support, and then by length.

    Raises
    ------
    LimitError
        If the frequent patterns, closed or not, exceed `MAX_PATTERNS` or `MAX_PATTERN_EVENTS`.

    Examples
    --------
    >>> mine_patterns(["abc", "ac", "cb"], min_support=2, closed=True)[-1]
    Pattern(events=('a', 'c'), support=2)
    """
    batch = create_event_batch(data)
    min_count = resolve_min_support(min_support, len(batch))
    length_limit = int(np.max(batch.lengths, initial=0))
    if max_length is not None:
        length_limit = min(length_limit, check_int("max_length", max_length, min_value=1))
    if not length_limit:
        return []
    rows = prefixspan.find_patterns(
        batch.codes,
        batch.offsets,
        len(batch.symbols),
        min_count,
        length_limit,
        limits.MAX_PATTERNS,
        limits.MAX_PATTERN_EVENTS,
    )
    if rows is None:
        raise LimitError(
            f"min_support={min_support} and max_length={max_length} give over "
            f"{limits.MAX_PATTERNS:,} patterns, or over {limits.MAX_PATTERN_EVENTS:,} events in "
            f"them; raise min_support, or set a small max_length such as 4"
        )
    patterns = prefixspan.build_patterns(rows, tuple(batch.symbols), Pattern)
    return _select_closed(patterns) if closed else patterns


def _select_closed(patterns: list[Pattern]) -> list[Pattern]:
    # Support is antimonotone, so it suffices to check the extensions by one event.
    supports = dict(patterns)
    for events, support in patterns:
        for index in range(len(events)):
            if index == 0 or events[index] != events[index - 1]:
                subsequence = events[:index] + events[index + 1 :]
                if supports.get(subsequence) == support:
                    del supports[subsequence]
    return [pattern for pattern in patterns if pattern.events in supports]
