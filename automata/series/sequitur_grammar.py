"""Hierarchical grammar induction by Sequitur (Nevill-Manning and Witten, 1997)."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
lazy import networkx as nx

from automata._core.series import sequitur as kernel
from automata.data import Alphabet, Symbol
from automata.data.serialization import symbol_from_json, symbol_to_json
from automata.draw import Drawable
from automata.runtime import limits
from automata.runtime.arrays import Int32Array, Int64Array
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import (
    AutomataError,
    LimitError,
    format_count,
    truncate_repr,
    wrap_field_errors,
)
from automata.runtime.pickling import export_array, pickle_as_record, pickle_as_saved
from automata.runtime.validation import check_int, require_steps_fit
lazy from automata.draw.subgraph import Graph

_MAX_SHOWN_SYMBOLS = 12
_MAX_PRINTED_RULES = 40
_MAX_DENSE_VALUE = 1 << 21


@pickle_as_record("series.rule", "number")
@dataclass(frozen=True, order=True, slots=True, repr=False)
class Rule:
    """A nonterminal, which is distinct from every terminal. Rule 0, S, is the start rule."""

    number: int

    def __repr__(self) -> str:
        return f"R{self.number}" if self.number else "S"


@pickle_as_saved("series.grammar")
class Grammar(Drawable):
    """A straight-line grammar, which generates exactly one sequence; the result of `sequitur`.

    Rule r + 1 is ``symbols[bounds[r]:bounds[r + 1]]``, and the start rule comes last. An entry is
    a position in `terminals`, or minus the number of an earlier rule.
    """

    representation: ClassVar[str] = "grammar"
    start: ClassVar[Rule] = Rule(0)

    def __init__(self, terminals: Iterable[Symbol], symbols: ArrayLike, bounds: ArrayLike) -> None:
        self.terminals = Alphabet(terminals)
        codes = np.asarray(symbols)
        offsets = np.asarray(bounds)
        if any(
            array.ndim != 1 or (array.size and array.dtype.kind != "i")
            for array in (codes, offsets)
        ):
            raise AutomataError("a grammar's symbols and bounds must be lists of integers")
        sizes = np.diff(offsets)
        if (
            not len(sizes)
            or offsets[0]
            or offsets[-1] != len(codes)
            or (offsets > len(codes)).any()
        ):
            raise AutomataError("a grammar's bounds must run from 0 to the number of its symbols")
        if (offsets < 0).any() or (sizes[:-1] < 1).any():
            raise AutomataError("a grammar's bounds must rise")
        rule_indices = np.repeat(np.arange(len(sizes)), sizes)
        if ((codes >= len(self.terminals)) | (codes < -rule_indices)).any():
            raise AutomataError("a rule may use only the terminals and the rules before it")
        self._symbols: Int32Array = codes.astype(np.int32)
        self._offsets: Int64Array = offsets.astype(np.int64)
        self._lengths = kernel.compute_lengths(self._symbols, self._offsets, limits.MAX_STEPS + 1)
        require_steps_fit(int(self._lengths.max()))

    @cached_property
    def rules(self) -> dict[Rule, tuple[Symbol, ...]]:
        """Each rule's right side, of terminals and `Rule` names; the start rule is first."""
        names = [Rule(number) for number in range(self.n_rules)]
        # A negative code counts from the end of this list.
        symbol_table = [*self.terminals, *names[:0:-1]]
        flat = tuple(map(symbol_table.__getitem__, self._symbols.tolist()))
        *bodies, start_body = (flat[start:end] for start, end in pairwise(self._offsets.tolist()))
        return dict(zip(names, [start_body, *bodies], strict=True))

    @property
    def n_rules(self) -> int:
        """The number of rules, with the start rule."""
        return len(self._offsets) - 1

    @property
    def size(self) -> int:
        """The number of symbols on all right sides."""
        return len(self._symbols)

    def length(self, rule: Rule | int = 0) -> int:
        """Return the length of the expansion of `rule`."""
        return int(self._lengths[self._get_rule_index(rule)])

    def expand(self, rule: Rule | int = 0) -> list[Symbol]:
        """Return the expansion of `rule`; by default, the whole sequence."""
        codes = kernel.expand_rule(
            self._symbols, self._offsets, self._lengths, self._get_rule_index(rule)
        )
        terminals = np.fromiter(self.terminals, object, len(self.terminals))
        expanded: list[Symbol] = terminals[codes].tolist()
        return expanded

    def occurrences(self) -> dict[Rule, int]:
        """Return how often each rule occurs in the parse of the whole sequence."""
        counts = dict.fromkeys(self.rules, 0) | {self.start: 1}
        for rule in [self.start, *list(self.rules)[:0:-1]]:
            for part in self.rules[rule]:
                if isinstance(part, Rule):
                    counts[part] += counts[rule]
        return counts

    def to_networkx(self) -> Graph:
        """Return the rules as nodes, with an edge to each rule that one uses, and its ``uses``."""
        graph: Graph = nx.MultiDiGraph(start="S", caption=self._format_summary())
        for rule, parts in self.rules.items():
            graph.add_node(
                str(rule), label=self._format_rule(rule), rule=parts, length=self.length(rule)
            )
        for rule, parts in self.rules.items():
            use_counts = Counter(part for part in parts if isinstance(part, Rule))
            for child_rule, use_count in use_counts.items():
                graph.add_edge(str(rule), str(child_rule), uses=use_count, label=str(use_count))
        return graph

    def to_dict(self) -> dict[str, Any]:
        """Return the grammar as JSON values."""
        return {
            "terminals": [symbol_to_json(symbol) for symbol in self.terminals],
            "symbols": export_array(self._symbols),
            "bounds": export_array(self._offsets),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        """Validate and rebuild what `to_dict` returned."""
        with wrap_field_errors("grammar"):
            terminals = [symbol_from_json(value) for value in fields["terminals"]]
            return cls(terminals, fields["symbols"], fields["bounds"])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grammar) and self.rules == other.rules

    def __hash__(self) -> int:
        return hash((self.n_rules, self.size))

    def __repr__(self) -> str:
        return f"<Grammar: {self._format_summary()}>"

    def __str__(self) -> str:
        lines = [self._format_rule(rule) for rule in islice(self.rules, _MAX_PRINTED_RULES)]
        if self.n_rules > _MAX_PRINTED_RULES:
            lines.append(f"... and {self.n_rules - _MAX_PRINTED_RULES:,} more rules")
        return "\n".join(lines)

    def _format_summary(self) -> str:
        return (
            f"{format_count(self.n_rules, 'rule')} of {self.size:,} symbols, "
            f"for a sequence of {self.length():,}"
        )

    def _get_rule_index(self, rule: Rule | int) -> int:
        number = rule.number if isinstance(rule, Rule) else rule
        return (check_int("the rule", number, 0, self.n_rules - 1) - 1) % self.n_rules

    def _format_rule(self, rule: Rule) -> str:
        parts = self.rules[rule]
        texts = [truncate_repr(part, 20) for part in parts[:_MAX_SHOWN_SYMBOLS]]
        if len(parts) > _MAX_SHOWN_SYMBOLS:
            texts.append("…")
        return " ".join([str(rule), "→", *texts])


def sequitur(sequence: Iterable[Symbol], *, timeout: float | None = None) -> Grammar:
    """Infer a grammar in which no digram repeats and every rule is used at least twice.

    Time and memory are linear in the length of `sequence`.

    Parameters
    ----------
    sequence
        Any hashable symbols.
    timeout
        The time limit in seconds.

    Returns
    -------
    Grammar
        The rules, whose start rule expands to `sequence`.

    Raises
    ------
    LimitError
        If `sequence` is longer than ``limits.MAX_STEPS``, or `timeout` expires.

    Examples
    --------
    >>> print(sequitur("abcabdabcabd"))
    S → R2 R2
    R1 → 'a' 'b'
    R2 → R1 'c' R1 'd'
    """
    budget = Budget(timeout)
    terminals, codes = _encode_sequence(sequence)
    require_steps_fit(len(codes))
    if any(isinstance(symbol, Rule) for symbol in terminals):
        raise AutomataError("the sequence holds a Rule, which the grammar could not tell apart")
    try:
        return Grammar(terminals, *kernel.build_grammar(codes, budget.check_cancelled))
    except Cancelled:
        raise LimitError("the timeout expired before the whole sequence was read") from None


def _encode_sequence(sequence: Any) -> tuple[Iterable[Symbol], Int32Array]:
    """Return the terminals and the codes. Text, bytes and small integers are encoded in bulk."""
    if isinstance(sequence, str):
        code_points = np.frombuffer(sequence.encode("utf-32-le", "surrogatepass"), "<i4")
        distinct, codes = _factorize_integers(code_points)
        return list(map(chr, distinct)), codes
    if isinstance(sequence, bytes | bytearray):
        return _factorize_integers(np.frombuffer(sequence, np.uint8))
    if isinstance(sequence, np.ndarray) and sequence.ndim == 1 and sequence.dtype.kind in "iu":
        if sequence.min(initial=0) >= 0 and sequence.max(initial=0) < _MAX_DENSE_VALUE:
            return _factorize_integers(sequence)
    elif isinstance(sequence, Iterator):
        sequence = list(islice(sequence, limits.MAX_STEPS + 1))
    if not np.iterable(sequence):
        raise AutomataError(f"expected a sequence of symbols, not {truncate_repr(sequence)}")
    symbols = sequence.tolist() if hasattr(sequence, "tolist") else list(sequence)
    terminals = Alphabet.from_used_symbols(symbols, "symbol")
    return terminals, terminals.encode(symbols)


def _factorize_integers(numbers: Any) -> tuple[list[int], Int32Array]:
    used = np.zeros(int(numbers.max(initial=0)) + 1, bool)
    used[numbers] = True
    return np.flatnonzero(used).tolist(), (np.cumsum(used, dtype=np.int32) - 1)[numbers]
