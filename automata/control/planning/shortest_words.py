"""Breadth-first search for the shortest word on which a model emits given observations."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from automata.data import Symbol
from automata.machines import Diversity, Machine, Moore, System
from automata.machines.base import make_single_offsets, require_machine
from automata.machines.mealy import DeterministicPOMDP, Mealy
from automata.runtime.arrays import NONE, Int32Array
from automata.runtime.errors import LimitError
from automata.runtime.limits import MAX_CONVERTED_SIZE
from automata.runtime.validation import check_int

#: Maps a state to the (observation, next state) of each action.
type _Successors = Callable[[Any], Iterable[tuple[int, Any]]]


def route_to(
    model: Machine,
    goal: Symbol,
    *,
    after: Iterable[Symbol] = (),
    max_size: int = MAX_CONVERTED_SIZE,
) -> list[Symbol] | None:
    """Find a shortest word whose last observation is `goal`.

    Parameters
    ----------
    model
        Any deterministic model.
    goal
        An observation. For a classifier it is a label, and the word may be empty.
    after
        Start from the state that this word reaches.
    max_size
        The maximum number of states to visit in a model without explicit states. A Diversity model
        is searched through its tests, so the limit does not apply to it.

    Returns
    -------
    list or None
        The word, or None if `goal` is unreachable.

    Raises
    ------
    LimitError
        If the search visits more than `max_size` states.

    Examples
    --------
    >>> lock = Mealy({0: {"a": ("shut", 1), "b": ("shut", 0)}, 1: {"b": ("open", 0)}})
    >>> route_to(lock, "open")
    ['a', 'b']
    """
    expected, prefix = require_machine(model).observations.code(goal), model.actions.encode(after)
    if isinstance(model, Moore) and model.classify(model.actions.decode(prefix)) == goal:
        return []
    if not isinstance(model, Diversity):
        return route_along(model, [goal], after=model.actions.decode(prefix), max_size=max_size)
    # Search the update graph from the root test, which yields the word's actions in reverse order.
    values, sources = _run_prefix(model, prefix), model.targets
    word = _search_breadth_first(
        0,
        lambda test: zip(values[sources[test]], sources[test], strict=True),
        [expected],
        gaps=True,
    )
    return None if word is None else model.actions.decode(word[::-1])


def route_along(
    model: Machine,
    trajectory: Iterable[Symbol],
    *,
    gaps: bool = True,
    after: Iterable[Symbol] = (),
    max_size: int = MAX_CONVERTED_SIZE,
) -> list[Symbol] | None:
    """Find a shortest word that emits the observations of `trajectory` in order.

    Parameters
    ----------
    model
        Any deterministic model.
    trajectory
        The observations.
    gaps
        If True, other observations may occur between them. If False, the word has exactly one
        action per observation.
    after
        Start from the state that this word reaches.
    max_size
        The maximum number of states to visit in a model without explicit states.

    Returns
    -------
    list or None
        The word, or None if there is none.

    Raises
    ------
    LimitError
        If the search visits more than `max_size` states.
    """
    expected = require_machine(model).observations.encode(trajectory).tolist()
    prefix, max_states = model.actions.encode(after), check_int("max_size", max_size, min_value=1)
    if isinstance(model, Mealy | DeterministicPOMDP | Moore):
        (model.classify if isinstance(model, Moore) else model.run)(model.actions.decode(prefix))
        targets, outputs = model.mealy_table(max_states)
        start = 0
        for action in prefix.tolist():
            start = int(targets[start, action])

        def get_transitions(state: int) -> Iterable[tuple[int, int]]:
            return zip(outputs[state].tolist(), targets[state].tolist(), strict=True)

        word = _search_breadth_first(start, get_transitions, expected, gaps=gaps)
    else:
        assert isinstance(model, System)
        word = _search_breadth_first(
            _run_prefix(model, prefix),
            _create_successor_function(model),
            expected,
            gaps=gaps,
            max_states=max_states,
        )
    return None if word is None else model.actions.decode(word)


def _run_prefix(model: System, word: Int32Array) -> Any:
    model.run_codes(word, make_single_offsets(word))
    return (
        model._run_from_state(model._initial_state, word, make_single_offsets(word))[1]
        if len(word)
        else model._initial_state
    )


def _create_successor_function(model: System) -> _Successors:
    words = np.arange(len(model.actions), dtype=np.int32)[:, None]
    offsets = make_single_offsets(words[0])

    def get_successors(state: Any) -> Iterator[tuple[int, Any]]:
        for word in words:
            outputs, next_state = model._run_from_state(state, word, offsets)
            yield int(outputs[0]), next_state

    return get_successors


def _search_breadth_first(
    start: Any,
    get_successors: _Successors,
    expected: list[int],
    *,
    gaps: bool,
    max_states: int | None = None,
) -> Int32Array | None:
    """Search breadth first over pairs of a state and the count of matched observations."""
    # Each entry is (state, matched count, index of the parent entry, action from the parent).
    queue = [(start, 0, NONE, NONE)]
    # Entries are ordered by word length, so a revisit of a state is useful only with more matches.
    max_matched: dict[Hashable, int] = {}
    for entry_index, (state, matched, _, _) in enumerate(queue):
        if matched == len(expected):
            word = []
            while entry_index:
                _, _, entry_index, action = queue[entry_index]
                word.append(action)
            return np.array(word[::-1], np.int32)
        for action, (observation, next_state) in enumerate(get_successors(state)):
            next_matched = matched + int(observation == expected[matched])
            if observation == NONE or not (gaps or next_matched > matched):
                continue
            key = next_state.tobytes() if isinstance(next_state, np.ndarray) else next_state
            if max_matched.get(key, NONE) < next_matched:
                max_matched[key] = next_matched
                queue.append((next_state, next_matched, entry_index, action))
        if max_states is not None and len(max_matched) > max_states:
            raise LimitError(
                f"no route was found within max_size={max_states:,} states; increase it"
            )
    return None
