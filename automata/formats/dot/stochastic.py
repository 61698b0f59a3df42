"""Reader of AALpy's DOT for MDPs, stochastic Mealy machines and Markov chains."""

import re
from collections import defaultdict
from itertools import takewhile
from typing import Any

import numpy as np

from automata.data import Alphabet
from automata.formats.dot.parser import DotGraph
from automata.formats.edge_labels import ROUNDING_ERROR
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.validation import require_table_fits
lazy from automata.stochastic import HMM, POMDP, ProbabilisticAutomaton

#: Per (source, action), the probability of each (observation, target). A chain's action is None.
type _Distributions = dict[tuple[str, str | None], dict[tuple[str, str], float]]
type StochasticModel = ProbabilisticAutomaton | POMDP | HMM

_LABEL = re.compile(r"(?:(.+):)?\s*+([01](?:\.[0-9]*+)?|[0-9](?:\.[0-9]++)?[eE]-[0-9]{1,3})")
# The state before a Markov chain's first symbol.
_INITIAL_STATE = "__start0"


def has_probability_labels(graph: DotGraph) -> bool:
    """Return whether each edge ends in a probability, rather than in a symbol 0 or 1."""
    labels = set(graph.list_labels())
    matches: list[Any] = list(takewhile(bool, map(_LABEL.fullmatch, labels)))
    if len(matches) < len(labels) or len({match[1] is None for match in matches}) > 1:
        return False
    if any(attributes.get("shape") == "doublecircle" for attributes in graph.nodes.values()):
        return False
    return any(0 < float(match[2]) < 1 for match in matches) or all(
        float(match[2]) == 1 and match[0] != "1" for match in matches
    )


def read_stochastic_dot(graph: DotGraph, start: str) -> StochasticModel:
    """Return a `ProbabilisticAutomaton`, or a POMDP or an HMM if its states are hidden."""
    if start not in graph.nodes:
        raise AutomataError(f"the start {truncate_repr(start)} is not a state")
    outputs = {node: attributes.get("label", node) for node, attributes in graph.nodes.items()}
    is_chain = ":" not in graph.list_labels()[0]
    # The states of a stochastic Mealy machine are labelled with their ids, not with outputs.
    is_mealy = len(set(outputs.values())) == len(outputs) and all(
        "/" in label for label in graph.list_labels()
    )
    distributions = _parse_distributions(graph, None if is_mealy else outputs)
    transitions: dict[str, dict[Any, Any]] = {node: {} for node in (start, *graph.nodes)}
    if is_chain:
        transitions = {_INITIAL_STATE: {outputs[start]: (start, 1.0)}} | transitions
    for (source, action), distribution in distributions.items():
        for (observation, target), probability in distribution.items():
            key = observation if is_chain else (action, observation)
            if key not in transitions[source]:
                transitions[source][key] = target, probability
            elif is_mealy:
                return _build_latent_model(*_split_by_observation(distributions, start), False)
            else:
                return _build_latent_model(distributions, outputs, start, is_chain)
    return ProbabilisticAutomaton(transitions, has_actions=not is_chain)


def _parse_distributions(graph: DotGraph, outputs: dict[str, str] | None) -> _Distributions:
    distributions: _Distributions = defaultdict(lambda: defaultdict(float))
    for edge in graph.iter_edges():
        match = _LABEL.fullmatch(edge.label)
        assert match is not None
        action = match[1] and match[1].strip()
        if outputs is None:
            action, observation = map(str.strip, action.split("/", 1))
        else:
            observation = outputs[edge.target]
        distributions[edge.source, action][observation, edge.target] += float(match[2])
    for (source, action), distribution in distributions.items():
        total = sum(distribution.values())
        if not total or abs(total - 1) > ROUNDING_ERROR * len(distribution):
            action_text = "" if action is None else f" for {truncate_repr(action)}"
            raise AutomataError(
                f"the probabilities of the state {source}{action_text} sum to {total:g}, not to 1; "
                f"if the labels are plain text, pass edge_labels='literal' (--edge-labels literal)"
            )
        for key in distribution:
            distribution[key] /= total
    return distributions


def _split_by_observation(
    distributions: _Distributions, start: str
) -> tuple[_Distributions, dict[str, str], str]:
    """Convert a stochastic Mealy machine to an MDP, with one state per entering observation."""
    copies: dict[str, dict[str, str]] = defaultdict(dict)
    for distribution in distributions.values():
        for observation, target in distribution:
            copies[target][observation] = f"{target}/{observation!r}"
    # The observation of the start state is not emitted, so any of them will do.
    copies[start] = copies[start] or {observation: start}
    split: _Distributions = {}
    for (source, action), distribution in distributions.items():
        for name in copies[source].values():
            split[name, action] = {
                (output, copies[target][output]): probability
                for (output, target), probability in distribution.items()
            }
    outputs = {name: output for names in copies.values() for output, name in names.items()}
    return split, outputs, next(iter(copies[start].values()))


def _build_latent_model(
    distributions: _Distributions, outputs: dict[str, str], start: str, is_chain: bool
) -> POMDP | HMM:
    states = Alphabet(list(outputs), "state")
    actions = Alphabet([action for _, action in distributions], "action")
    symbols = Alphabet.from_used_symbols(list(outputs.values()), "observation")
    require_table_fits(len(actions) * len(states), len(states))
    transitions = np.zeros((len(actions), len(states), len(states)))
    for (source, action), distribution in distributions.items():
        for (_, target), probability in distribution.items():
            transitions[actions.code(action), states.code(source), states.code(target)] = (
                probability
            )
    for action_code, state in np.argwhere(~transitions.any(axis=2))[:1].tolist():
        raise AutomataError(
            f"the outputs do not determine the states, so every state needs every action, but "
            f"{states[state]} has no edge for {truncate_repr(actions[action_code])}"
        )
    emissions = np.eye(len(symbols))[symbols.encode(outputs.values())]
    initial = np.arange(len(states)) == states.code(start)
    if is_chain:
        return HMM.from_parameters(initial, transitions[0], emissions, symbols=symbols)
    return POMDP(
        transitions, emissions, start=initial, states=states, actions=actions, observations=symbols
    )
