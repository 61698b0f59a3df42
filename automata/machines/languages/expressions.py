"""Regular expressions whose constructors simplify, and which hold their own text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Literal

from automata.runtime.code_points import Bounds, format_bounds, unite_bounds

type Kind = Literal["characters", "token", "sequence", "union", "repeat"]

# Adjacent copies of a subsequence are detected up to this number of items.
_MAX_PERIOD = 8
# Shorter subsequences are more readable when they are written twice.
_MIN_REPEATED_LENGTH = 5
_QUANTIFIERS: dict[tuple[int, float], str] = {(0, inf): "*", (1, inf): "+", (0, 1): "?"}


@dataclass(slots=True, unsafe_hash=True)
class Expression:
    """An expression, which equals any other with the same text."""

    text: str
    kind: Kind = field(compare=False)
    parts: tuple[Expression, ...] = field(default=(), compare=False)
    #: The code points of "characters".
    bounds: Bounds = field(default=(), compare=False)
    min_count: int = field(default=1, compare=False)
    max_count: float = field(default=1, compare=False)
    is_nullable: bool = field(default=False, compare=False)

    @property
    def base(self) -> Expression:
        """The expression that is repeated from `min_count` to `max_count` times."""
        return self.parts[0] if self.kind == "repeat" else self

    @property
    def items(self) -> tuple[Expression, ...]:
        """The expressions whose concatenation this is."""
        return self.parts if self.kind == "sequence" else (self,)


EMPTY_WORD = Expression("", "sequence", is_nullable=True)


class ExpressionBuilder:
    """Constructors of expressions, which write `separator` between concatenated items."""

    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._character_sets: dict[Bounds, Expression] = {}

    def create_characters(self, bounds: Bounds) -> Expression:
        """Return the expression for one character of `bounds`."""
        if bounds not in self._character_sets:
            text = format_bounds(bounds)
            if self._separator and text in " #":
                text = f"[{text}]"
            self._character_sets[bounds] = Expression(text, "characters", bounds=bounds)
        return self._character_sets[bounds]

    def repeat(self, body: Expression, min_count: int, max_count: float) -> Expression:
        """Return from `min_count` to `max_count` copies of `body`."""
        if max_count == 0 or not body.text:
            return EMPTY_WORD
        if body.is_nullable:
            min_count = 0
        if max_count == 1 and (min_count == 1 or body.is_nullable):
            return body
        # Nested counts form one interval if there is no gap after the fewest copies.
        next_count = min_count * body.max_count + 1 if min_count else 1
        has_no_gap = min_count == max_count or (min_count + 1) * body.min_count <= next_count
        if body.kind == "repeat" and has_no_gap:
            return self.repeat(body.base, min_count * body.min_count, max_count * body.max_count)
        if max_count == inf and body.kind == "union":
            parts = [part.base if part.min_count == 1 else part for part in body.parts]
            if tuple(parts) != body.parts:
                return self.repeat(self.unite(parts), min_count, inf)
        operand = body.text if body.kind == "characters" else f"({body.text})"
        if min_count == max_count:
            text = f"{operand}{{{min_count}}}"
            if body.kind in ("characters", "token") and min_count * len(body.text) <= len(text):
                text = self._separator.join([body.text] * min_count)
        else:
            interval = f"{{{min_count},{'' if max_count == inf else max_count}}}"
            text = operand + _QUANTIFIERS.get((min_count, max_count), interval)
        return Expression(text, "repeat", (body,), (), min_count, max_count, min_count == 0)

    def concatenate(self, *operands: Expression) -> Expression:
        """Return the concatenation, in which adjacent repetitions are merged."""
        items = list(operands[0].items)
        for operand in operands[1:]:
            for index, item in enumerate(operand.items):
                if index == 2 * _MAX_PERIOD:
                    items += operand.items[index:]
                    break
                items.append(item)
                while self._merge_last_items(items):
                    pass
        return self._join_items(items)

    def _join_items(self, items: Sequence[Expression]) -> Expression:
        if len(items) == 1:
            return items[0]
        texts = [f"({item.text})" if item.kind == "union" else item.text for item in items]
        is_nullable = all(item.is_nullable for item in items)
        return Expression(
            self._separator.join(texts), "sequence", tuple(items), is_nullable=is_nullable
        )

    def _merge_last_items(self, items: list[Expression]) -> bool:
        """Replace a suffix of `items` by one repetition; return whether there was such a suffix."""

        def replace_suffix(size: int, repeat: Expression, min_added: int, max_added: float) -> bool:
            counts = repeat.min_count + min_added, repeat.max_count + max_added
            items[-size:] = [self.repeat(repeat.base, *counts)]
            return True

        last = items[-1]
        if len(items) > 1 and items[-2].base == last.base:
            return replace_suffix(2, last, items[-2].min_count, items[-2].max_count)
        period = len(last.base.items)
        if last.kind == "repeat" and tuple(items[-period - 1 : -1]) == last.base.items:
            return replace_suffix(period + 1, last, 1, 1)
        for period in range(2, min(_MAX_PERIOD + 1, len(items))):
            previous, suffix = items[-period - 1], items[-period:]
            if previous.kind == "repeat" and previous.base.items == tuple(suffix):
                return replace_suffix(period + 1, previous, 1, 1)
            if previous.text == last.text and items[-2 * period : -period] == suffix:
                body = self._join_items(suffix)
                if len(body.text) >= _MIN_REPEATED_LENGTH:
                    return replace_suffix(2 * period, body, 1, 1)
            # x(yx)*y is (xy)+.
            for split in range(1, period):
                middle = items[-1 - split]
                rotated = *suffix[-split:], *items[-period - 1 : -1 - split]
                if middle.kind == "repeat" and middle.base.items == rotated:
                    body = self._join_items(rotated[split:] + rotated[:split])
                    counts = middle.min_count + 1, middle.max_count + 1
                    items[-period - 1 :] = [self.repeat(body, *counts)]
                    return True
        return False

    def unite(self, operands: Iterable[Expression]) -> Expression:
        """Return the union, with common prefixes and suffixes factored out where it is shorter."""
        pending = list(operands)[::-1]
        alternatives: list[Expression] = []
        is_optional = False
        while pending:
            operand = pending.pop()
            if operand.kind == "union":
                pending += operand.parts[::-1]
            elif operand.min_count == 0 or not operand.text:
                is_optional = True
                if operand.text:
                    pending.append(self.repeat(operand.base, 1, operand.max_count))
            else:
                for index, alternative in enumerate(alternatives):
                    if merged := self._merge_alternatives(alternative, operand):
                        del alternatives[index]
                        pending.append(merged)
                        break
                else:
                    alternatives.append(operand)
        union = self._join_alternatives(alternatives)
        return self.repeat(union, 0, 1) if is_optional else union

    def _join_alternatives(self, alternatives: list[Expression]) -> Expression:
        if len(alternatives) <= 1:
            return alternatives[0] if alternatives else EMPTY_WORD
        parts = tuple(sorted(alternatives, key=lambda part: part.text.lstrip("([\\")))
        text = f"{self._separator}|{self._separator}".join(part.text for part in parts)
        return Expression(text, "union", parts, is_nullable=any(part.is_nullable for part in parts))

    def _merge_alternatives(self, left: Expression, right: Expression) -> Expression | None:
        if left.kind == right.kind == "characters":
            return self.create_characters(unite_bounds([left.bounds, right.bounds]))
        if left.base == right.base and (
            max(left.min_count, right.min_count) <= min(left.max_count, right.max_count) + 1
        ):
            counts = min(left.min_count, right.min_count), max(left.max_count, right.max_count)
            return self.repeat(left.base, *counts)
        if (
            left.items[0].base != right.items[0].base
            and left.items[-1].base != right.items[-1].base
        ):
            return None
        # The items are reversed while the prefix is removed from their end.
        sequences = list(left.items[::-1]), list(right.items[::-1])
        prefix = self._pop_common_items(*sequences)
        for sequence in sequences:
            sequence.reverse()
        suffix = self._pop_common_items(*sequences)[::-1]
        if not (prefix or suffix):
            return None
        middle = self.unite(map(self._join_items, sequences))
        merged = self.concatenate(EMPTY_WORD, *prefix, middle, *suffix)
        # The union will usually need two parentheses, which a concatenation does not.
        return merged if len(merged.text) <= len(left.text) + len(right.text) + 3 else None

    def _pop_common_items(
        self, left: list[Expression], right: list[Expression]
    ) -> list[Expression]:
        """Remove the longest common suffix of two sequences, and return it last item first."""
        common = []
        while left and right and left[-1].base == right[-1].base:
            if left[-1] == right[-1]:
                common.append(left.pop())
                right.pop()
                continue
            if not (count := min(left[-1].min_count, right[-1].min_count)):
                break
            common.append(self.repeat(left[-1].base, count, count))
            for sequence in left, right:
                item = sequence.pop()
                sequence += self.repeat(
                    item.base, item.min_count - count, item.max_count - count
                ).items
        return common
