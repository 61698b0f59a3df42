"""Export to the modelling language of the PRISM and Storm model checkers."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np

from automata.data import Symbol
from automata.machines.vector_system import make_state_limit_error
from automata.properties.step_graph import StepGraph, build_step_graph
from automata.runtime.arrays import NONE
from automata.runtime.limits import MAX_CONVERTED_SIZE
lazy from automata.control import MDP
lazy from automata.stochastic import POMDP

# The keywords of PRISM and Storm, the built-in labels, and the identifiers that this file declares.
_RESERVED_WORDS = """A C E F G I P Pmax Pmin R Rmax Rmin S U W X bool ceil clock const ctmc ctmdp
deadlock double dtmc endinit endinvariant endmodule endobservables endplayer endrewards endsystem
false filter floor formula func global init int invariant label log ma max mdp min mod module
nondeterministic observable observables of player pomdp popta pow prob probabilistic pta rate
rewards round smg stochastic system true ended model o s"""


def generate_prism_lines(model: Any) -> Iterator[str]:
    """Yield a DTMC for a stochastic model of sequences, and otherwise an MDP or a POMDP.

    The variable ``s`` is the state, and ``o`` the last symbol or observation, or 0 before any.
    """
    graph = build_step_graph(model, MAX_CONVERTED_SIZE)
    if graph.is_truncated:
        raise make_state_limit_error(graph.size - 1, 0, "states")
    is_chain = graph.probabilities is not None and not graph.observations
    symbols = graph.observations or graph.actions
    action_names = _create_identifiers(graph.actions)
    if graph.is_learned and not graph.has_hidden_states:
        yield "// The probabilities are the frequencies in the training data, without smoothing."
    if is_chain:
        yield "dtmc"
    elif graph.has_hidden_states:
        yield from ("pomdp", "observables o endobservables")
    else:
        yield "mdp"
    if not is_chain:
        for action, name in zip(graph.actions, action_names, strict=True):
            if name != str(action):
                yield f"// [{name}] is the action {action!a}"
    yield "module model"
    yield f"  s : [0..{graph.size}] init 0;"
    yield f"  o : [0..{len(symbols)}] init 0;"
    yield from _generate_commands(graph, action_names, is_chain)
    yield "endmodule"
    label_names = _create_identifiers(symbols)
    for code, (symbol, name) in enumerate(zip(symbols, label_names, strict=True), 1):
        yield f'label "{name}" = o={code};' + ("" if name == str(symbol) else f" // {symbol!a}")
    if graph.ends is not None:
        yield f'label "ended" = s={graph.size};'
    if graph.probabilities is not None and isinstance(model, POMDP | MDP) and model.rewards.any():
        yield from _generate_rewards(model, action_names)


def _generate_commands(graph: StepGraph, action_names: list[str], is_chain: bool) -> Iterator[str]:
    """The state `graph.size` follows the end of a sequence."""
    codes = graph.observation_codes if graph.observations else graph.action_codes
    probabilities = np.ones(len(codes)) if graph.probabilities is None else graph.probabilities
    choices = np.full(len(codes), NONE) if is_chain else graph.action_codes
    columns = graph.sources, choices, graph.targets, codes + 1, probabilities
    rows = list(zip(*(column.tolist() for column in columns), strict=True))
    if graph.ends is not None:
        ends = enumerate([*graph.ends.tolist(), 1.0])
        rows += [(state, NONE, graph.size, 0, weight) for state, weight in ends if weight]
    for (source, choice), group in groupby(sorted(rows), key=lambda row: row[:2]):
        updates = " + ".join(
            f"{probability!r}:(s'={target})&(o'={code})" for *_, target, code, probability in group
        )
        yield f"  [{'' if choice == NONE else action_names[choice]}] s={source} -> {updates};"


def _generate_rewards(model: POMDP | MDP, action_names: list[str]) -> Iterator[str]:
    # State 0 of a POMDP is the mixture of its start states; that of an MDP takes no action.
    start_rewards = model.rewards @ model.start * isinstance(model, POMDP)
    rewards = np.column_stack([start_rewards, model.rewards])
    yield f"// The model's discount factor is {model.discount!r}."
    yield 'rewards "reward"'
    for action, state in np.argwhere(rewards).tolist():
        yield f"  [{action_names[action]}] s={state} : {rewards.item(action, state)!r};"
    yield "endrewards"


def _create_identifiers(symbols: Iterable[Symbol]) -> list[str]:
    """Return distinct identifiers. The first symbol that is a valid identifier keeps its text."""
    texts = list(map(str, symbols))
    names = [re.sub(r"\W", "_", text, flags=re.ASCII) for text in texts]
    names = [name if name.isidentifier() else f"_{name}" for name in names]
    used_names = set(_RESERVED_WORDS.split())
    for index in sorted(range(len(names)), key=lambda index: names[index] != texts[index]):
        while names[index] in used_names:
            names[index] += f"_{index}"
        used_names.add(names[index])
    return names
