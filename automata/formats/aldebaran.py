"""Reader of labelled transition systems in the Aldebaran format of CADP, mCRL2 and LTSmin."""

import re

from automata.formats.edge_labels import create_label_error
from automata.formats.labelled_graphs import LabelledEdge, build_labelled_model
from automata.machines import NFA, TabularMachine
from automata.runtime.errors import AutomataError, truncate_repr

_NUMBER = r"\s*+([0-9]{1,18})\s*+"
_HEADER = re.compile(rf"des\s*+\({_NUMBER},{_NUMBER},{_NUMBER}\)")
_TRANSITION = re.compile(rf"\({_NUMBER},(.+),{_NUMBER}\)")


def read_aldebaran(
    text: str, representation: str | None, start: str | None, edge_labels: str | None
) -> TabularMachine | NFA:
    """Read an acceptor of the system's traces, or a Mealy machine if every label has an output."""
    (_, first_line), *lines = (
        (line_number, line.strip())
        for line_number, line in enumerate(text.split("\n"), 1)
        if line.strip()
    )
    if not (header := _HEADER.fullmatch(first_line)):
        raise AutomataError(
            f"expected the header des (start, transitions, states), not {truncate_repr(first_line)}"
        )
    initial_state, transition_count, state_count = map(int, header.groups())
    edges: list[LabelledEdge] = []
    for line_number, line in lines:
        if not (match := _TRANSITION.fullmatch(line)) or not match[2].strip(' \t"'):
            raise AutomataError(
                f"line {line_number}: expected (source, label, target) without probabilities, not "
                f"{truncate_repr(line)}"
            )
        source, target = int(match[1]), int(match[3])
        if max(source, target, initial_state) >= state_count:
            raise AutomataError(
                f"line {line_number}: the header declares only {state_count} states"
            )
        label = _parse_label(match[2].strip(), representation, edge_labels)
        edges.append((str(source), str(target), label))
    if len(edges) != transition_count or not edges:
        raise AutomataError(
            f"the header declares {transition_count:,} transitions, and the file has {len(edges):,}"
        )
    states = [str(initial_state), *(state for edge in edges for state in edge[:2])]
    starts = [states[0] if start is None else start]
    return build_labelled_model(
        dict.fromkeys(states, True), edges, starts, representation, edge_labels, has_lists=False
    )


def _parse_label(text: str, representation: str | None, edge_labels: str | None) -> str | None:
    """Return None for the internal action, which is ``i`` in CADP and ``tau`` in mCRL2."""
    label = text[1:-1] if text[0] == text[-1] == '"' else text
    if edge_labels == "literal" or label not in ("i", "tau"):
        return label
    if text == '"i"' and representation != "nfa":
        raise create_label_error(
            label, "may be the internal action; if so, pass representation='nfa'"
        )
    return None
