"""Temporal invariants between pairs of events, as in Synoptic (Beschastnikh and others, 2011)."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from automata._core.monitoring.precedence import count_precedences
from automata.data import Symbol
from automata.data.alphabet import unwrap_array
from automata.monitoring.event_batch import create_event_batch, resolve_min_support
from automata.runtime import limits
from automata.runtime.arrays import NONE
from automata.runtime.errors import LimitError
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_positive
from automata.stochastic.batches import Sequences

type Relation = Literal["always followed by", "always preceded by", "never followed by"]

# In the order of the counts of `count_precedences`.
_RELATIONS: tuple[Relation, ...] = "always followed by", "always preceded by", "never followed by"


@pickle_as_record("monitoring.invariant", "event relation other_event support violations")
class Invariant(NamedTuple):
    """A rule on each occurrence of `event` in an episode; other events may come between the two."""

    event: Symbol
    #: ``"always followed by"``, ``"always preceded by"`` or ``"never followed by"``.
    relation: Relation
    other_event: Symbol
    #: The number of episodes that contain `event`.
    support: int
    #: The number of those that violate the rule.
    n_violations: int = 0

    def find_violation(self, episode: Iterable[Symbol]) -> int | None:
        """Return the index of the first event in `episode` that violates the rule, or None."""
        events = list(unwrap_array(episode))
        indices = [index for index, event in enumerate(events) if event == self.event]
        other_indices = [index for index, event in enumerate(events) if event == self.other_event]
        if not indices:
            return None
        if self.relation == "never followed by":
            violations = [index for index in other_indices if index > indices[0]]
        elif self.relation == "always followed by":
            violations = [i for i in indices if not other_indices or i >= other_indices[-1]]
        else:
            violations = [i for i in indices if not other_indices or i <= other_indices[0]]
        return violations[0] if violations else None

    def __str__(self) -> str:
        return (
            f"{self.event!r} is {self.relation} {self.other_event!r} "
            f"({self.support - self.n_violations:,} of {self.support:,} episodes)"
        )


def mine_invariants(
    data: Sequences, min_support: float = 1, *, min_confidence: float = 1.0
) -> list[Invariant]:
    """Return the rules "a is always followed by b", "always preceded by b", "never followed by b".

    Parameters
    ----------
    data
        A list of sequences; a `Sample`, whose labels are ignored; or `Traces`, whose events are
        (action, observation) pairs.
    min_support
        Both events of a rule must occur in this many episodes, or in this fraction of the episodes
        if it is a float.
    min_confidence
        The fraction of the episodes with the first event in which a rule must hold. Below 1, it
        admits rules that a few anomalous or truncated episodes violate.

    Returns
    -------
    list of Invariant
        In the order of the three relations above, and then by descending support.

    Raises
    ------
    LimitError
        If more than `MAX_INVARIANT_EVENTS` distinct events have `min_support`.

    Examples
    --------
    >>> print(mine_invariants([["open", "read", "close"], ["open", "close"]])[0])
    'open' is always followed by 'close' (2 of 2 episodes)
    """
    batch = create_event_batch(data)
    min_count = resolve_min_support(min_support, len(batch))
    min_confidence = check_positive("min_confidence", min_confidence, 1)
    n_symbols = len(batch.symbols)
    # np.unique hashes, which on millions of distinct keys is slower and blocks Ctrl-C for longer.
    keys = np.sort(batch.sequence_indices * n_symbols + batch.codes)
    occurrences = keys[np.diff(keys, prepend=NONE) != 0]
    symbol_supports = np.bincount(occurrences % max(n_symbols, 1), minlength=n_symbols)
    frequent = np.argsort(-symbol_supports, kind="stable")[: (symbol_supports >= min_count).sum()]
    if len(frequent) > limits.MAX_INVARIANT_EVENTS:
        raise LimitError(
            f"{len(frequent):,} distinct events have min_support={min_support}, which exceeds "
            f"MAX_INVARIANT_EVENTS={limits.MAX_INVARIANT_EVENTS:,}; raise min_support"
        )
    ranks = np.full(n_symbols, NONE, np.int32)
    ranks[frequent] = np.arange(len(frequent))
    counts = count_precedences(ranks[batch.codes], batch.offsets, len(frequent))
    events = batch.symbols.decode(frequent.astype(np.int32))
    supports = symbol_supports[frequent, None]
    max_violations = np.round((1 - min_confidence) * supports, 6)
    violation_tables = np.stack(
        [supports - counts[..., 0], supports - counts[..., 1], counts[..., 2]]
    )
    invariants = []
    for relation, violations in zip(_RELATIONS, violation_tables, strict=True):
        rows, columns = np.nonzero(violations <= max_violations)
        fields = rows, columns, supports[rows, 0], violations[rows, columns]
        invariants += [
            Invariant(events[row], relation, events[column], support, n_violations)
            for row, column, support, n_violations in zip(
                *(field.tolist() for field in fields), strict=True
            )
        ]
    return invariants
