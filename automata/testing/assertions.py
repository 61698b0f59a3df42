"""Assertions that fail with a shortest counterexample and both outputs."""

from collections.abc import Iterable
from typing import Any

from automata.data import Symbol
from automata.machines import NFA, Difference, Machine
from automata.runtime.limits import MAX_CONVERTED_SIZE
from automata.runtime.pickling import pickle_as_error


@pickle_as_error("testing.mismatch")
class Mismatch(AssertionError):
    """A model differs from another model, or from a system under test.

    Attributes
    ----------
    word
        The counterexample.
    answers
        The two outputs for its last action, in the order of the assertion's arguments.
    is_shortest
        Whether it is proved that there is no shorter counterexample.
    """

    def __init__(
        self,
        message: str,
        word: tuple[Symbol, ...] = (),
        answers: tuple[Any, Any] = (None, None),
        is_shortest: bool = False,
    ) -> None:
        super().__init__(message)
        self.word = word
        self.answers = answers
        self.is_shortest = is_shortest


def assert_equivalent(
    left: Machine | NFA,
    right: Machine | NFA,
    *,
    actions: Iterable[Symbol] | None = None,
    max_size: int = MAX_CONVERTED_SIZE,
) -> None:
    """Assert that two models are equivalent.

    Parameters
    ----------
    left, right, actions, max_size
        As for `counterexample`.

    Raises
    ------
    Mismatch
        If the models differ. It holds a shortest counterexample.

    Examples
    --------
    >>> from automata import worlds
    >>> assert_equivalent(worlds.delay(2), worlds.delay(3))
    Traceback (most recent call last):
    automata.testing.assertions.Mismatch: the models differ on the shortest word (1, 0)
      first  (diversity, 4 tests) answers 1
      second (diversity, 5 tests) answers 0
    """
    __tracebackhide__ = True
    difference = Difference(left, right, actions=actions, max_size=max_size)
    if difference.word is None or difference.answers is None:
        return
    lines = [f"the models differ on the shortest word {difference.word!r}"]
    for title, model, output in zip(
        ("first ", "second"), (left, right), difference.answers, strict=True
    ):
        lines.append(f"  {title} ({model.representation}, {model.size_text}) answers {output!r}")
    raise Mismatch("\n".join(lines), difference.word, difference.answers, is_shortest=True)
