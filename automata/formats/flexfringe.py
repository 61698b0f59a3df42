"""Reader of the JSON models that FlexFringe writes."""

from typing import Any

from automata.formats.edge_table import Edge
from automata.formats.graph_import import ModelBuilder
from automata.machines import TabularMachine
from automata.runtime.errors import AutomataError, truncate_repr, wrap_field_errors
from automata.runtime.validation import check_choice, check_int
lazy from automata.stochastic import END, ProbabilisticAutomaton

_PROBABILISTIC = "probabilistic_automaton"
_GUARD_KEYS = "min_attribute_values", "max_attribute_values", "min_vals", "max_vals"
_SINK_HINT = "run FlexFringe with --printblue=1 --printwhite=1, so that it writes its sinks"


def is_flexfringe_model(fields: Any) -> bool:
    """Return whether `fields`, a decoded JSON file, has the keys of a FlexFringe model."""
    return (
        isinstance(fields, dict)
        and "format" not in fields
        and {"types", "nodes", "edges"} <= fields.keys()
    )


def read_flexfringe(
    fields: dict[str, Any], representation: str | None, start: str | None
) -> TabularMachine | ProbabilisticAutomaton:
    """Read a classifier, or a probabilistic automaton if there are symbol counts and one type."""
    with wrap_field_errors("FlexFringe model"):
        types = list(map(str, fields["types"]))
        nodes = {str(node["id"]): node["data"] for node in fields["nodes"]}
        if not all(isinstance(data, dict) and "total_final" in data for data in nodes.values()):
            raise AutomataError(
                "only FlexFringe models with counts of types or symbols can be read"
            )
        if start is None:
            start = str(fields["nodes"][0]["id"])
        if start not in nodes:
            raise AutomataError(f"the start {truncate_repr(start)} is not a state")
        edges = [_parse_edge(edge, nodes) for edge in fields["edges"] or ()]
        if representation is None:
            has_counts = any(data.get("trans_counts") for data in nodes.values())
            classifier = "dfa" if set(types) <= {"0", "1"} else "moore"
            representation = _PROBABILISTIC if has_counts and len(types) <= 1 else classifier
        check_choice("representation", representation, ("dfa", "moore", _PROBABILISTIC))
        if representation == _PROBABILISTIC:
            return _build_probabilistic_automaton({start: nodes[start]} | nodes, edges)
        if representation == "dfa" and not set(types) <= {"0", "1"}:
            raise AutomataError(f"a DFA has the types 0 and 1, not {truncate_repr(types)}")
        states: dict[Any, dict[str, Any]] = {}
        for name, data in nodes.items():
            # The keys are indices into `types`, which is in order of first occurrence.
            counts = {types[int(key)]: count for key, count in data.get("final_counts", {}).items()}
            label = max(counts, key=counts.__getitem__) if any(counts.values()) else None
            states[name] = {"accepting": label == "1", "observation": label}
        actions = list(map(str, fields.get("alphabet", ())))
    return ModelBuilder(representation, states, edges, start, actions).build_model()


def _parse_edge(edge: dict[str, Any], nodes: dict[str, Any]) -> Edge:
    source, target = str(edge["source"]), str(edge["target"])
    if any(edge.get(key) for key in _GUARD_KEYS):
        raise AutomataError(f"the edge {source} -> {target} has a guard, so it needs variables")
    if source not in nodes or target not in nodes:
        raise AutomataError(f"a state of the edge {source} -> {target} is missing; {_SINK_HINT}")
    return source, target, {"action": str(edge["name"] if "name" in edge else edge["label"])}


def _build_probabilistic_automaton(
    nodes: dict[str, Any], edges: list[Edge]
) -> ProbabilisticAutomaton:
    targets: dict[tuple[Any, str], Any] = {}
    for source, target, attributes in edges:
        if targets.setdefault((source, attributes["action"]), target) != target:
            raise AutomataError(
                f"the state {source} has two edges for {truncate_repr(attributes['action'])}"
            )
    transitions: dict[str, dict[Any, Any]] = {}
    for name, data in nodes.items():
        counts = {
            symbol: check_int("a count", int(count))
            for symbol, count in (data.get("trans_counts") or {}).items()
        }
        end_count = check_int("total_final", data["total_final"])
        total = sum(counts.values()) + end_count
        row = transitions[name] = {END: end_count / total} if end_count else {}
        for symbol in filter(counts.get, counts):
            if (name, symbol) not in targets:
                raise AutomataError(
                    f"the state {name} counts {truncate_repr(symbol)}, but has no edge for it; "
                    f"{_SINK_HINT}"
                )
            row[symbol] = targets[name, symbol], counts[symbol] / total
    return ProbabilisticAutomaton(transitions)
