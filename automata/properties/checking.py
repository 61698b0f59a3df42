"""`check_property`: model checking by a search in the product of a model and a monitor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse.csgraph import connected_components

from automata._core.machines.product_search import find_shortest_path
from automata.data import Symbol
from automata.data.character_class import CharacterClass
from automata.machines import Machine, Moore, System
from automata.machines.vector_system import (
    INITIAL_SIZE_LIMIT,
    check_max_size,
    make_state_limit_error,
)
from automata.properties.monitors import (
    RESPONSE_CLASS,
    Monitor,
    build_monitor,
    build_occurrence_monitor,
)
from automata.properties.patterns import Property
from automata.properties.selectors import StepMatcher
from automata.properties.step_graph import StepGraph, build_step_graph
from automata.runtime import limits
from automata.runtime.arrays import NONE, BoolArray, Int32Array
from automata.runtime.errors import AutomataError, LimitError, format_count, truncate_repr
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_float

# The bits that a model state and a monitor state must share to end the search.
_VIOLATED, _ENDED, _LOOPING, _TRUNCATED = 1, 2, 4, 8
_MAX_SHOWN_STEPS = 60
_SIZE_GROWTH_FACTOR = 16


@pickle_as_record(
    "properties.result",
    "rule counterexample observations loop_start rests_on_guess is_vacuous notes",
)
@dataclass(frozen=True, repr=False)
class PropertyResult:
    """The outcome of `check_property`; it is true if the property holds.

    Attributes
    ----------
    rule
        The property.
    counterexample
        The actions or symbols of a shortest violating run, or None.
    observations
        The observation after each action of `counterexample`, or None if there are none.
    loop_start
        If not None, the run repeats ``counterexample[loop_start:]`` forever.
    rests_on_guess
        Whether the counterexample takes a transition that the data did not determine. For a
        property that holds, whether the model has such a transition.
    is_vacuous
        Whether the property holds only because its trigger never occurs, or there is no run.
    notes
        The limitations of this result.
    """

    rule: Property
    counterexample: tuple[Symbol, ...] | None = None
    observations: tuple[Symbol, ...] | None = None
    loop_start: int | None = None
    rests_on_guess: bool = False
    is_vacuous: bool = False
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes, with the property as text."""
        fields = {name: value for name, value in vars(self).items() if name != "rule"}
        return {"property": repr(self.rule), "holds": bool(self), **fields}

    def __bool__(self) -> bool:
        return self.counterexample is None

    def __repr__(self) -> str:
        if self.counterexample is None:
            lines = [f"{self.rule} holds{' vacuously' if self.is_vacuous else ''}"]
        else:
            length = format_count(len(self.counterexample), "step")
            steps = [f"  {action!r}" for action in self.counterexample]
            for index, observation in enumerate(self.observations or ()):
                steps[index] += f" / {observation!r}"
            if self.loop_start is not None:
                steps[self.loop_start] += "  (the run repeats from here forever)"
            if len(steps) > _MAX_SHOWN_STEPS:
                steps[_MAX_SHOWN_STEPS // 2 : -_MAX_SHOWN_STEPS // 2] = ["  ..."]
            lines = [f"{self.rule} is violated by a run of {length}{':' if steps else ''}", *steps]
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes)])


def check_property(
    model: Any,
    rule: Property,
    *,
    allow_missing: bool = False,
    min_probability: float = 0.0,
    max_size: int = limits.MAX_CONVERTED_SIZE,
) -> PropertyResult:
    """Check a property on every run of a model, or find a shortest run that violates it.

    The runs of a DFA or an NFA are its accepted words, and those of a stochastic model with ends
    are its complete sequences. In any other model, every path from the start is a run.

    Parameters
    ----------
    model
        A deterministic model, an NFA, an MDP, or a stochastic model of symbols. A learned
        stochastic model has only the transitions that its data took, without smoothing.
    rule
        A property from `automata.properties`.
    allow_missing
        Let `rule` name symbols that `model` lacks. By default that is taken for a typing error.
    min_probability
        Ignore the less probable transitions of a stochastic model.
    max_size
        The maximum number of states to enumerate, for a model without explicit states.

    Returns
    -------
    PropertyResult
        True if the property holds; otherwise it has a counterexample.

    Raises
    ------
    AutomataError
        If `rule` names an unknown symbol, or one that is both an action and an observation.
    LimitError
        If the first `max_size` states do not decide the property.

    Examples
    --------
    >>> from automata import Mealy, properties
    >>> door = Mealy({0: {"key": ("click", 1), "push": ("shut", 0)}, 1: {"push": ("open", 0)}})
    >>> check_property(door, properties.precedes("click", "open"))
    precedes('click', 'open') holds
    >>> check_property(door, properties.never("open")).counterexample
    ('key', 'push')
    """
    if not isinstance(rule, Property):
        raise AutomataError(
            f"expected a property, such as properties.never(...) or properties.matches(...), not "
            f"{truncate_repr(rule)}"
        )
    max_size = check_max_size(max_size)
    min_probability = check_float("min_probability", min_probability, 0, 1)
    is_liveness = rule.pattern == "responds" and "within" not in rule.options
    # A cycle may pass through any state, so its search needs the whole graph.
    size_limit = max_size if is_liveness else min(max_size, INITIAL_SIZE_LIMIT)
    while True:
        graph = build_step_graph(model, size_limit, min_probability)
        if any(isinstance(action, CharacterClass) for action in graph.actions):
            raise AutomataError(
                "the model's actions are character classes; build it with alphabet="
            )
        matcher = StepMatcher(graph, allow_missing)
        monitor = build_monitor(rule, matcher, graph.ends is not None)
        search = _ProductSearch(graph, matcher.edge_steps)
        path, flags = search.find_violation(monitor, is_liveness)
        if flags != _TRUNCATED:
            break
        if size_limit == max_size:
            raise make_state_limit_error(max_size, max_size, "states")
        size_limit = min(max_size, size_limit * _SIZE_GROWTH_FACTOR)
    notes = list(matcher.notes)
    if graph.is_learned and not graph.has_hidden_states:
        notes.append("the runs combine transitions that were each observed in the data")
    if min_probability and graph.probabilities is not None:
        notes.append(f"transitions with a probability below {min_probability:g} were ignored")
    if path is None:
        return _create_passed_result(model, rule, search, monitor, notes)
    loop_start = None
    if flags & _LOOPING and not flags & (_VIOLATED | _ENDED):
        loop = search.find_loop(monitor, int(graph.targets[path[-1]]))
        loop_start = int(np.count_nonzero(graph.action_codes[path] != NONE))
        path = np.append(path, loop)
    path = path[graph.action_codes[path] != NONE]
    word = tuple(graph.actions.decode(graph.action_codes[path]))
    observations = None
    if graph.observations:
        observations = tuple(graph.observations.decode(graph.observation_codes[path]))
    is_blocked = graph.ends is None and flags == _ENDED
    if is_blocked:
        notes.append("the model has no transition after the last step")
    # A second pass reaches a guess on which only the repetition of the loop depends.
    is_guess = _has_guess(model, word if loop_start is None else word + word[loop_start:])
    is_guess |= graph.is_learned and (graph.has_hidden_states or is_blocked)
    if is_guess:
        notes.append("the counterexample rests on a guess, so confirm it on the real system")
    return PropertyResult(rule, word, observations, loop_start, is_guess, notes=tuple(notes))


def _has_guess(model: Any, word: tuple[Symbol, ...]) -> bool:
    if isinstance(model, System):
        return any(model.guesses(word))
    return isinstance(model, Moore) and model.rests_on_guess(word)


def _create_passed_result(
    model: Any, rule: Property, search: _ProductSearch, monitor: Monitor, notes: list[str]
) -> PropertyResult:
    triggers = np.ones(len(monitor.classes), bool) if monitor.triggers is None else monitor.triggers
    is_vacuous = search.find_violation(build_occurrence_monitor(triggers), False)[0] is None
    coverage = model.coverage if isinstance(model, Machine) else None
    is_guess = search.graph.is_learned and search.graph.has_hidden_states
    if is_guess:
        notes.append("the model's states are hidden, so its transitions are estimates")
    if coverage is not None and coverage < 1:
        is_guess = True
        notes.append(f"the data determines only {int(100 * coverage)}% of the model's transitions")
    return PropertyResult(rule, rests_on_guess=is_guess, is_vacuous=is_vacuous, notes=tuple(notes))


class _ProductSearch:
    """Searches one graph for paths that monitors reject."""

    def __init__(self, graph: StepGraph, edge_steps: Int32Array) -> None:
        self.graph = graph
        self._offsets = graph.offsets
        self._edge_steps = edge_steps

    def find_violation(self, monitor: Monitor, is_liveness: bool) -> tuple[Int32Array | None, int]:
        """Return the edges of a shortest violating run or None, and the type of the violation."""
        graph = self.graph
        labels = monitor.classes[self._edge_steps]
        monitor_flags = monitor.is_violated * _VIOLATED | _TRUNCATED
        if graph.ends is not None:
            state_flags = (graph.ends > 0) * _ENDED
            monitor_flags |= monitor.is_rejecting * _ENDED
        else:
            state_flags = np.full(graph.size, _VIOLATED)
            if monitor.has_obligations:
                state_flags |= (np.diff(self._offsets) == 0) * _ENDED
                monitor_flags |= monitor.is_rejecting * (_ENDED | _LOOPING * is_liveness)
            if is_liveness:
                state_flags |= self._flag_cycles(monitor) * _LOOPING
            if graph.is_truncated:
                state_flags[-1] = _VIOLATED | _TRUNCATED
        return self._run_kernel(labels, state_flags, monitor.targets, monitor_flags)

    def find_loop(self, monitor: Monitor, state: int) -> Int32Array:
        """Return the edges of a shortest cycle through `state` that leaves a trigger pending."""
        labels = self._flag_pending_edges(monitor).astype(np.int32)
        # The second monitor state excludes the empty path.
        table = np.array([[NONE, 1], [NONE, 1]], np.int32)
        is_goal = np.arange(self.graph.size) == state
        path, _ = self._run_kernel(labels, is_goal, table, [0, 1], state)
        assert path is not None
        return path

    def _flag_pending_edges(self, monitor: Monitor) -> BoolArray:
        return np.asarray(monitor.classes[self._edge_steps] < RESPONSE_CLASS)

    def _flag_cycles(self, monitor: Monitor) -> BoolArray:
        """Flag the states on a cycle without a response."""
        size, is_pending = self.graph.size, self._flag_pending_edges(monitor)
        sources, targets = self.graph.sources[is_pending], self.graph.targets[is_pending]
        matrix = sparse.csr_array((np.ones(len(sources), bool), (sources, targets)), (size, size))
        components = connected_components(matrix, connection="strong")[1]
        return np.bincount(sources[components[sources] == components[targets]], minlength=size) > 0

    def _run_kernel(
        self, labels: Int32Array, state_flags: Any, table: Int32Array, flags: Any, start: int = 0
    ) -> tuple[Int32Array | None, int]:
        path, common_flags, pair_count = find_shortest_path(
            self._offsets,
            labels,
            self.graph.targets,
            np.asarray(state_flags, np.uint8),
            table,
            np.asarray(flags, np.uint8),
            start,
            limits.MAX_PRODUCT_STATES,
        )
        if path is None and pair_count > limits.MAX_PRODUCT_STATES:
            raise LimitError(
                f"the product of the model and the property is over the limit of "
                f"{limits.MAX_PRODUCT_STATES:,} states"
            )
        return path, common_flags
