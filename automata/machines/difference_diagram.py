"""The diagram of the differences between two models."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
lazy import networkx as nx

from automata.data import Alphabet, Symbol
from automata.draw import Drawable
from automata.draw.labels import escape_unprintable, format_run_lengths
from automata.machines.base import Machine
from automata.machines.counterexample_search import (
    align_alphabets,
    enumerate_first_states,
    merge_observations,
)
from automata.machines.equivalence import UNDEFINED, align_actions, counterexample, get_last_output
from automata.machines.nfa import NFA, determinize_if_nfa
from automata.machines.tabular import TabularMachine
from automata.machines.vector_system import VectorSystem
from automata.runtime.arrays import NONE
from automata.runtime.limits import MAX_CONVERTED_SIZE
from automata.runtime.pickling import State, pickle_as_state
from automata.runtime.validation import check_int
lazy from automata.draw.subgraph import Graph

_MAX_PAIRS = 20_000

type _Pair = tuple[int, int]


@pickle_as_state("machines.difference")
class Difference(Drawable):
    """A diagram of the shortest paths to the nearest state pairs at which two models differ.

    Parameters
    ----------
    left, right, actions, max_size
        As for `counterexample`.
    titles
        The labels of the two models in the diagram.
    places
        The maximum number of differing state pairs to show.

    Attributes
    ----------
    word
        A shortest word on which the models differ, or None if they are equivalent.
    answers
        Their last outputs for `word`; `UNDEFINED` where a partial model has none.

    Examples
    --------
    >>> from automata import worlds
    >>> Difference(worlds.delay(2), worlds.delay(3))
    <Difference: after (1, 0), 1 against 0>
    """

    def __init__(
        self,
        left: Machine | NFA,
        right: Machine | NFA,
        *,
        actions: Iterable[Symbol] | None = None,
        max_size: int = MAX_CONVERTED_SIZE,
        titles: Sequence[str] = ("first", "second"),
        places: int = 8,
    ) -> None:
        left, right = determinize_if_nfa(left, max_size), determinize_if_nfa(right, max_size)
        self._titles = titles
        self._max_differences = check_int("places", places, min_value=1)
        requested_actions = None if actions is None else Alphabet(actions, "action")
        self.word = word = counterexample(left, right, actions=requested_actions, max_size=max_size)
        left, right, self._actions = align_actions(left, right, requested_actions)
        self._models = left, right
        self.answers = (
            None if word is None else (get_last_output(left, word), get_last_output(right, word))
        )

    def __bool__(self) -> bool:
        return self.word is not None

    def __repr__(self) -> str:
        if self.answers is None:
            return "<Difference: none>"
        return f"<Difference: after {self.word}, {self.answers[0]!r} against {self.answers[1]!r}>"

    def to_networkx(self) -> Graph:
        """Return a tree of pairs of states, whose leaves hold two ``answers`` that differ."""
        graph: Graph = nx.MultiDiGraph(start=(0, 0), caption="The models are equivalent.")
        graph.add_node((0, 0), label=self._format_pair((0, 0)))
        if self.word is None or self.answers is None:
            return graph
        graph.graph["caption"] = "Coloured: a step on which the models answer differently."
        if not self.word:
            self._add_output_leaf(graph, (0, 0), self.answers, ["(the empty word)"])
        elif not self._add_nearest_differences(graph):
            # The search hit _MAX_PAIRS before the difference, so only the counterexample is shown.
            graph.add_node("before", label=f"after {len(self.word) - 1:,} steps")
            graph.add_edge(
                (0, 0),
                "before",
                label=format_run_lengths(list(map(escape_unprintable, self.word[:-1]))),
            )
            self._add_output_leaf(graph, "before", self.answers, self.word[-1:])
        return graph

    def _add_nearest_differences(self, graph: Graph) -> bool:
        """Add the nearest differing state pairs, found by BFS. Return whether there were any."""
        tables = [enumerate_first_states(model, _MAX_PAIRS) for model in self._models]
        left_targets, left_outputs, right_targets, right_outputs = align_alphabets(
            self._models, tables, self._actions
        )
        symbols = [*merge_observations(*self._models), UNDEFINED]
        parents: dict[_Pair, tuple[_Pair, int]] = {}
        queue = [(0, 0)]
        n_differences = 0
        for pair in queue:
            left_state, right_state = pair
            if left_state >= len(left_targets) or right_state >= len(right_targets):
                break
            differs = left_outputs[left_state] != right_outputs[right_state]
            if differs.any():
                if n_differences == self._max_differences:
                    graph.graph["caption"] += f" Only the {n_differences} nearest places are shown."
                    break
                n_differences += 1
                self._add_path(graph, pair, parents, left_outputs, symbols)
                for action in np.flatnonzero(differs).tolist():
                    answers = (
                        symbols[left_outputs[left_state, action]],
                        symbols[right_outputs[right_state, action]],
                    )
                    self._add_output_leaf(graph, pair, answers, [self._actions[action]])
            successors = zip(
                left_targets[left_state].tolist(), right_targets[right_state].tolist(), strict=True
            )
            for action, successor in enumerate(successors):
                is_new = (
                    successor not in parents and successor != (0, 0) and len(queue) < _MAX_PAIRS
                )
                if is_new and successor[0] != NONE and not differs[action]:
                    parents[successor] = pair, action
                    queue.append(successor)
        return n_differences > 0

    def _add_path(
        self,
        graph: Graph,
        pair: _Pair,
        parents: dict[_Pair, tuple[_Pair, int]],
        outputs: Any,
        symbols: list[Symbol],
    ) -> None:
        while pair in parents and "label" not in graph.nodes.get(pair, ()):
            parent, action = parents[pair]
            graph.add_node(pair, label=self._format_pair(pair))
            observation = symbols[outputs[parent[0], action]]
            graph.add_edge(parent, pair, action=self._actions[action], observation=observation)
            pair = parent

    def _add_output_leaf(
        self, graph: Graph, source: Any, answers: tuple[Symbol, Symbol], actions: Iterable[Symbol]
    ) -> None:
        left_title, right_title = map(str, self._titles)
        if right_title == left_title:
            right_title += "'"
        rows = {left_title: answers[0], right_title: answers[1]}
        leaf = source, answers
        graph.add_node(leaf, label="", answers=answers, predictions=rows, highlight=True)
        for action in actions:
            graph.add_edge(source, leaf, action=action, highlight=True)

    def _format_pair(self, pair: _Pair) -> str:
        def get_state_name(model: Machine, state: int) -> Symbol:
            has_states = isinstance(model, TabularMachine) and not isinstance(model, VectorSystem)
            return model.names[state] if has_states and model.names else state

        return " | ".join(
            escape_unprintable(get_state_name(model, state))
            for model, state in zip(self._models, pair, strict=True)
        )

    def _get_state(self) -> State:
        return {
            "word": self.word,
            "answers": self.answers,
            "models": self._models,
            "actions": self._actions,
            "titles": self._titles,
            "places": self._max_differences,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        difference = cls.__new__(cls)
        difference.word = state["word"]
        difference.answers = state["answers"]
        difference._models = state["models"]
        difference._actions = state["actions"]
        difference._titles = state["titles"]
        difference._max_differences = state["places"]
        return difference
