"""Reader of JFLAP's finite automata, Mealy machines and Moore machines."""

import re
from itertools import pairwise
from typing import Any
from xml.etree import ElementTree

from automata.data import Symbol
from automata.formats.edge_labels import create_label_error, is_epsilon, split_list
from automata.formats.edge_table import Edge
from automata.formats.graph_import import ModelBuilder
from automata.machines import NFA, TabularMachine
from automata.runtime.errors import AutomataError, format_values, truncate_repr

_REPRESENTATIONS = {"fa": ("dfa", "nfa"), "mealy": ("mealy",), "moore": ("moore", "pomdp")}
_RANGE = re.compile(r"\[([!-~])-([!-~])\]")


def read_jflap(
    text: str, representation: str | None, start: str | None, edge_labels: str | None
) -> TabularMachine | NFA:
    """Read a ``.jff`` file. A finite automaton is a DFA if it is deterministic, or else an NFA."""
    if "<!DOCTYPE" in text:
        raise AutomataError("a JFLAP file has no document type declaration")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise AutomataError(f"this is not well-formed XML: {error}") from None
    if (file_type := root.findtext("type", "").strip()) not in _REPRESENTATIONS:
        raise AutomataError(
            f"the JFLAP type is {truncate_repr(file_type)}, but only "
            f"{format_values(_REPRESENTATIONS)} can be represented"
        )
    if representation not in (None, *_REPRESENTATIONS[file_type]):
        raise AutomataError(f"the JFLAP type {file_type} cannot be read as {representation}")
    states = list(root.iter("state"))
    names = {state.get("id", ""): state.get("name") or state.get("id", "") for state in states}
    if len(names) < len(states):
        raise AutomataError("two states have the same id")
    if len(set(names.values())) < len(names):
        names = {state_id: state_id for state_id in names}
    nodes: dict[Symbol, dict[str, Any]] = {}
    starts = []
    for name, state in zip(names.values(), states, strict=True):
        nodes[name] = {"accepting": state.find("final") is not None}
        if file_type == "moore":
            nodes[name]["observation"] = state.findtext("output", "")
        if state.find("initial") is not None:
            starts.append(name)
    starts = starts if start is None else [start]
    if not starts or (len(starts) > 1 and file_type != "fa"):
        raise AutomataError(f"{len(starts)} states are marked as initial; give the start")
    edges: list[Edge] = []
    for index, transition in enumerate(root.iter("transition")):
        state_ids = [transition.findtext(tag, "").strip() for tag in ("from", "to")]
        if unknown_ids := [state_id for state_id in state_ids if state_id not in names]:
            raise AutomataError(
                f"a transition has the unknown state {truncate_repr(unknown_ids[0])}"
            )
        source, target = (names[state_id] for state_id in state_ids)
        output = (
            {"observation": transition.findtext("transout", "")} if file_type == "mealy" else {}
        )
        for word in _parse_label(transition.findtext("read", ""), file_type == "fa", edge_labels):
            # The characters of a word pass through states of their own.
            inner_states = [(index, position) for position in range(1, len(word))]
            nodes |= {state: {} for state in inner_states}
            steps: list[dict[str, Any]]
            steps = [{"action": action, **output} for action in word] or [{"epsilon": True}]
            path = pairwise([source, *inner_states, target])
            edges += [(*pair, step) for pair, step in zip(path, steps, strict=True)]
    if file_type == "fa":
        return ModelBuilder("dfa", nodes, edges, starts[0]).build_acceptor(starts, representation)
    return ModelBuilder(representation or file_type, nodes, edges, starts[0]).build_model()


def _parse_label(label: str, is_acceptor: bool, edge_labels: str | None) -> list[list[str]]:
    """Return the alternative words of a transition, each as a list of actions."""
    if not label:
        return [[]]
    if edge_labels is not None:
        return [[item] for item in (split_list(label) if edge_labels == "lists" else [label])]
    if is_epsilon(label, is_nfa_requested=False):
        raise create_label_error(label, "is a symbol to JFLAP, whose epsilon is an empty label")
    if len(split_list(label)) > 1:
        raise create_label_error(
            label,
            "is one word to JFLAP; for a list, pass edge_labels='lists' (--edge-labels lists)",
        )
    if is_acceptor and (match := _RANGE.fullmatch(label)) and match[1] <= match[2]:
        return [[chr(code)] for code in range(ord(match[1]), ord(match[2]) + 1)]
    return [list(label) if is_acceptor else [label]]
