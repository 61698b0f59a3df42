"""Reader of the DOT dialects of the Automata Wiki, LearnLib, AALpy, FlexFringe and others."""

import html
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import filterfalse
from typing import Any

import numpy as np

from automata.data.io.schema import normalize_name
from automata.formats.dot.parser import (
    DotGraph,
    get_unique_start,
    is_accepting,
    parse_dot,
    unescape_label,
)
from automata.formats.dot.stochastic import (
    StochasticModel,
    has_probability_labels,
    read_stochastic_dot,
)
from automata.formats.edge_labels import (
    Step,
    create_label_error,
    is_epsilon,
    split_list,
    split_lists,
    split_steps,
    validate_action,
    validate_automaton_type,
    validate_classifier_actions,
)
from automata.formats.edge_table import EdgeTable
from automata.formats.graph_import import ModelBuilder, NondeterminismError
from automata.machines import NFA, Machine
from automata.runtime.errors import AutomataError, format_values, truncate_repr

_REPRESENTATIONS = "mealy", "dfa", "nfa", "moore", "pomdp"

_QUOTED_LABEL = re.compile(r'label"?\s*=\s*"((?:[^"\\]++|\\.)*+)"', re.DOTALL)
_HTML_LABEL = re.compile(r'label"?\s*=\s*<')
_HTML_BREAK = re.compile(r"<br\b[^<>]*>|</tr\s*>", re.IGNORECASE)
_HTML_CELL_END = re.compile(r"</td\s*>", re.IGNORECASE)
_HTML_TAG = re.compile(r"<[^<>]*>")
_LINE = re.compile(r"(?:[^\\\n]|\\[^nlr\n]|\\$)++|\\[nlr]")
_RECORD_FIELD = re.compile(r"(?:[^\\|]|\\.?)*+", re.DOTALL)
_RECORD_BRACE = re.compile(r"(\\.)|[{}]", re.DOTALL)
_RECORD_PORT = re.compile(r"(?:^|(?<=[^\\]\|)|(?<=^\|))\s*+<[^<>|]*+>")
_BRACED_RECORD = re.compile(r"\{[^{}|]*\|.*\}$")
_NUMBERED = re.compile(r"[A-Za-z]?[0-9]+")
_FLEXFRINGE_STATE = re.compile(r"-?\d+[ :]#\d+")
_FLEXFRINGE_COUNT = re.compile(r"(?<!\S)(\S+):([0-9]{1,18}) ,")
_AALPY_FOOTER = re.compile(
    r'\n__start0 \[(?:label="", shape=none|shape=none, label="")\];\n'
    r'__start0 -> \S+ +\[label=""\];\s*\}\s*\Z'
)
_OPENFST_HEADER = re.compile(r"\s*digraph FST\b")
_FINAL_WEIGHT = re.compile(r"/\s*-?[0-9.]++$")


def read_third_party_dot(
    text: str, representation: str | None, start: str | None, edge_labels: str | None = None
) -> Machine | NFA | StochasticModel:
    """Read a machine, an NFA or AALpy's stochastic model; labels and shapes determine the type."""
    if representation not in (None, *_REPRESENTATIONS):
        raise AutomataError(
            f"DOT is read as one of {format_values(_REPRESENTATIONS)}, not "
            f"{truncate_repr(representation)}"
        )
    if edge_labels == "openfst":
        raise AutomataError("edge_labels='openfst' applies only to AT&T text")
    may_be_stochastic = representation is None and edge_labels is None
    is_nfa_requested, may_be_nfa = representation == "nfa", representation in (None, "nfa")
    representation = "dfa" if is_nfa_requested else representation
    graph, starts = parse_dot(text).remove_start_markers()
    if not graph.edges:
        raise AutomataError("there are no edges, so this is not a model")
    if may_be_stochastic and starts and "__start0" in text and has_probability_labels(graph):
        return read_stochastic_dot(graph, get_unique_start(starts) if start is None else start)
    labels = _LabelParser(text, graph)
    if unlabelled := {label for label in labels.distinct_labels if not labels.split_lines(label)}:
        edge = next(edge for edge in graph.iter_edges() if edge.label in unlabelled)
        raise AutomataError(f"{edge} has no label, so it is an epsilon transition or no transition")
    is_flexfringe = any(
        _FLEXFRINGE_STATE.match(attributes.get("label", "")) for attributes in graph.nodes.values()
    )
    if edge_labels != "literal" and not is_flexfringe:
        _validate_labels(text, graph, labels)
    if is_flexfringe and not labels.all_have_outputs:
        model_type, nodes = _parse_flexfringe_states(graph, representation)
    else:
        model_type = representation or _infer_representation(graph, labels)
        nodes = {
            node: _parse_state(model_type, node, fields, labels)
            for node, fields in graph.nodes.items()
        }
    may_be_nfa &= model_type == "dfa" and (is_nfa_requested or not is_flexfringe)
    if start is not None or not starts:
        starts = [_infer_start(graph, model_type) if start is None else start]
    elif not may_be_nfa:
        starts = [get_unique_start(starts)]

    def denotes_epsilon(action: str) -> bool:
        return may_be_nfa and edge_labels != "literal" and is_epsilon(action, is_nfa_requested)

    mode = "literal" if is_flexfringe else edge_labels
    edges = _build_edges(graph, labels, model_type, mode, denotes_epsilon)
    if not is_flexfringe and (names := _extract_state_names(graph, labels, model_type)):
        nodes = {names[node]: state for node, state in nodes.items()}
        edges = replace(edges, names=list(nodes))
        starts = [names.get(node, node) for node in starts]
    builder = ModelBuilder(model_type, dict(nodes.items()), edges, starts[0])
    has_epsilon = any("epsilon" in step for step in edges.attributes)
    if is_nfa_requested or has_epsilon or len(set(starts)) > 1:
        return builder.build_nfa(starts)
    try:
        return builder.build_model()
    except NondeterminismError as error:
        lists = [label for label in labels.distinct_labels if len(split_list(label)) > 1]
        is_ambiguous = lists and edge_labels is None
        has_long_items = any(len(item) > 1 for label in lists for item in split_list(label))
        if may_be_nfa and not (is_ambiguous and has_long_items):
            return builder.build_nfa(starts)
        if is_ambiguous:
            hint = "; for an NFA, pass representation='nfa'" if may_be_nfa else ""
            problem = f"was read as a list, and then {error}{hint}"
            raise create_label_error(lists[0], problem) from None
        raise


class _LabelParser:
    """Parser for the labels of one file, whose dialect is inferred from all of its labels."""

    def __init__(self, text: str, graph: DotGraph) -> None:
        # Graphviz does not distinguish an HTML label from a quoted label in its result.
        self._quoted = None
        if "<" in text and _HTML_LABEL.search(text):
            quoted = _QUOTED_LABEL.findall(text)
            self._quoted = {label.replace('\\"', '"').replace("\\\n", "") for label in quoted}
        self.split_lines: Callable[[str], list[str]] = cache(self._split_lines)
        #: Whether the file has AALpy's footer, which implies one transition per edge and no
        #: escapes.
        self.is_aalpy = _AALPY_FOOTER.search(text[-500:]) is not None
        self.distinct_labels = list(dict.fromkeys(graph.list_labels()))
        # A line is stripped, so one with an empty observation ends in " /".
        lines = (line for label in self.distinct_labels for line in self.split_lines(label))
        self.separator = " / " if all(" / " in f"{line} " for line in lines) else "/"
        self.parse_steps: Callable[[str], list[Step]] = cache(self._parse_steps)
        has_outputs = [
            all(observation is not None for _, observation in self.parse_steps(label))
            for label in self.distinct_labels
        ]
        self.all_have_outputs = all(has_outputs)
        self.majority_has_outputs = 2 * sum(has_outputs) > len(has_outputs)

    def _is_html(self, label: str) -> bool:
        return self._quoted is not None and label not in self._quoted

    def _split_lines(self, label: str) -> list[str]:
        if self._is_html(label):
            rows = (_HTML_CELL_END.sub(" ", row) for row in _HTML_BREAK.split(label))
            lines = [html.unescape(_HTML_TAG.sub("", row)).replace("\n", " ") for row in rows]
        elif "\\" not in label and "\n" not in label:
            return [line] if (line := unescape_label(label).strip()) else []
        else:
            parts = _LINE.findall(label)
            lines = [unescape_label(part) for part in parts if part not in ("\\n", "\\l", "\\r")]
        return [line.strip() for line in lines if line.strip()]

    def _parse_steps(self, label: str) -> list[Step]:
        lines = self.split_lines(label)
        if len(lines) == 2 and "/" not in lines[0]:
            if lines[1].startswith("/"):
                return [(lines[0], lines[1][1:].strip())]
            if self._is_html(label):
                return [(action.strip(), lines[1]) for action in lines[0].split(" | ")]
        parts = (f"{line} ".partition(self.separator) for line in lines)
        return [
            (action.strip(), observation.strip() if slash else None)
            for action, slash, observation in parts
        ]

    def split_node_label(self, attributes: dict[str, str]) -> list[str]:
        """Return the fields of a node label: a name and an output, or only one of them."""
        label = attributes.get("label", "").replace("\\N", "")
        is_record = attributes.get("shape", "").endswith("record") or _BRACED_RECORD.match(label)
        if is_record and not self._is_html(label):
            return self._split_record(label)
        lines = self.split_lines(label)
        if len(lines) == 1:
            return [part.strip() for part in re.split(r"\||/", lines[0], maxsplit=1)]
        return [lines[0], " ".join(lines[1:])] if lines else []

    def _split_record(self, label: str) -> list[str]:
        """Return the first field of a record label, and all the others as one output."""
        if self.is_aalpy and not label.startswith(("{", "<")):
            return [field.strip() for field in label.split("|", 1)] if label else []
        text = _RECORD_BRACE.sub(lambda match: match[1] or "", label)
        has_ports = _RECORD_PORT.search(text) is not None
        text = _RECORD_PORT.sub("", text)
        name = _RECORD_FIELD.findall(text)[0]
        fields = [name, text[len(name) + 1 :]] if name != text else [name] * bool(name)
        fields = [unescape_label(field).strip() for field in fields]
        if has_ports and not all(part.strip() for part in text.split("|")):
            raise AutomataError(
                f"the record label {truncate_repr(label)} has a port without text; escape < and > "
                f"if they "
                f"are part of an output"
            )
        return fields

    def validate_separators(self) -> None:
        """Reject ``GET /a / 200`` in a file where not every label has the separator " / "."""
        if self.separator != "/" or self.is_aalpy:
            return
        lines = [
            f"{line} "
            for label in self.distinct_labels
            if not self._is_html(label)
            for line in self.split_lines(label)
        ]
        ambiguous_lines = {
            line for line in lines if "/" in line.partition(" / ")[0] and " / " in line
        }
        actions = {line.partition("/")[0] for line in lines if line not in ambiguous_lines}
        for line in sorted(ambiguous_lines):
            if line.partition("/")[0] not in actions:
                raise create_label_error(
                    line.strip(),
                    "could be split at either slash; use ' / ' as the separator in every label",
                )


def _validate_labels(text: str, graph: DotGraph, labels: _LabelParser) -> None:
    """Reject a graph whose labels belong to another type of automaton."""
    if _OPENFST_HEADER.match(text):
        for label in labels.distinct_labels:
            if re.search(r"[:/]|^0$", label):
                raise create_label_error(
                    label, "is in the notation of fstdraw; load the output of fstprint as .att"
                )
    # A second line may be the probability of the first, or another transition.
    splitters = [labels.split_lines]
    if any(len(labels.split_lines(label)) > 1 for label in labels.distinct_labels):
        splitters.insert(0, lambda label: [" ".join(labels.split_lines(label))])
    for split_label in splitters:
        validate_automaton_type(
            (
                (edge.source, line)
                for edge in graph.iter_edges()
                for line in split_label(edge.label)
            ),
            {line for label in labels.distinct_labels for line in split_label(label)},
        )
    for attributes in graph.nodes.values():
        label = attributes.get("label", "")
        if attributes.get("shape") == "doublecircle" and _FINAL_WEIGHT.search(label):
            raise create_label_error(label, "gives an accepting state a weight or an output")


def _infer_representation(graph: DotGraph, labels: _LabelParser) -> str:
    hint = "give its representation: mealy, dfa or moore"
    nodes = graph.nodes
    has_outputs = all(len(labels.split_node_label(fields)) == 2 for fields in nodes.values())
    shapes = [attributes.get("shape", "") for attributes in nodes.values()]
    has_records = any(shape.endswith("record") for shape in shapes)
    if any(shape.startswith("double") for shape in shapes) and not (has_records and has_outputs):
        if labels.all_have_outputs:
            raise AutomataError(
                f"it has double circles like a DFA, but action/observation labels like a Mealy "
                f"machine; {hint}"
            )
        if all(
            re.search("[/|]", " ".join(labels.split_lines(node.get("label", ""))))
            for node in nodes.values()
        ):
            raise AutomataError(
                f"it has double circles like a DFA, but name/output labels like a Moore machine; "
                f"{hint}"
            )
        return "dfa"
    if labels.majority_has_outputs and not (
        has_outputs and (has_records or not labels.all_have_outputs)
    ):
        return "mealy"
    if any(map(is_accepting, nodes.values())) and not has_outputs:
        return "dfa"
    if has_outputs:
        return "moore"
    fields = {node: labels.split_node_label(attributes) for node, attributes in nodes.items()}
    if all(len(parts) == 1 for parts in fields.values()):
        if len({parts[0] for parts in fields.values()}) < len(fields):
            return "moore"
        raise AutomataError(
            f"no two states have the same label, so the labels may be names or outputs; {hint}"
        )
    raise AutomataError(
        f"it has neither action/observation labels, nor double circles, nor an output in each "
        f"state; {hint}"
    )


def _parse_state(
    representation: str, node: str, attributes: dict[str, str], labels: _LabelParser
) -> dict[str, Any]:
    if representation == "dfa":
        return {"accepting": is_accepting(attributes)}
    if representation == "mealy":
        return {}
    if not (fields := labels.split_node_label(attributes)):
        raise AutomataError(f"the state {node} has no label, so it has no output")
    return {"observation": fields[-1]}


def _extract_state_names(
    graph: DotGraph, labels: _LabelParser, representation: str
) -> dict[Any, str]:
    """Map node ids to their labels; empty if the labels are not distinct or are redundant."""
    names: dict[Any, str] = {}
    if representation in ("mealy", "dfa") and all(
        attributes.get("label", node) == node and node.isalnum()
        for node, attributes in graph.nodes.items()
    ):
        return names
    for node, attributes in graph.nodes.items():
        if representation in ("mealy", "dfa"):
            names[node] = " ".join(
                labels.split_lines(attributes.get("label", "").replace("\\N", node))
            )
        else:
            fields = labels.split_node_label(attributes)
            names[node] = fields[0] if len(fields) == 2 else ""
        names[node] = names[node] or node
    is_redundant = (
        _NUMBERED.fullmatch(name) or normalize_name(name) == normalize_name(node)
        for node, name in names.items()
    )
    return {} if all(is_redundant) or len(set(names.values())) < len(names) else names


def _parse_flexfringe_states(
    graph: DotGraph, representation: str | None
) -> tuple[str, dict[str, dict[str, Any]]]:
    """Label each state with the most frequent trace type among the words that end in it."""
    has_counts = any("fin:" in attributes.get("label", "") for attributes in graph.nodes.values())
    if not has_counts or any(len(label.split()) != 1 for label in graph.list_labels()):
        raise AutomataError(
            "this FlexFringe model has probabilities or guards; only its DFAs and Mealy machines "
            "can be read"
        )
    types: dict[str, str | None] = {}
    for node, attributes in graph.nodes.items():
        finals = attributes.get("label", "").partition("fin:")[2].partition("path:")[0]
        counts = {name: int(count) for name, count in _FLEXFRINGE_COUNT.findall(finals)}
        types[node] = max(counts, key=counts.__getitem__) if any(counts.values()) else None
    model_type = representation or ("dfa" if set(types.values()) <= {"0", "1", None} else "moore")
    return model_type, {
        node: {"accepting": trace_type == "1", "observation": trace_type}
        for node, trace_type in types.items()
    }


def _build_edges(
    graph: DotGraph,
    labels: _LabelParser,
    representation: str,
    mode: str | None,
    denotes_epsilon: Callable[[str], bool],
) -> EdgeTable:
    """Return one edge for each transition; `mode` is the ``edge_labels`` parameter of `load`."""
    steps: dict[str, list[Step]] = {}
    for label in labels.distinct_labels:
        if representation != "mealy":
            steps[label] = [(line, None) for line in labels.split_lines(label)]
            continue
        steps[label] = labels.parse_steps(label)
        if any(observation is None or not action for action, observation in steps[label]):
            edge = next(edge for edge in graph.iter_edges() if edge.label == label)
            raise AutomataError(
                f"{edge} needs an action/observation label, not {truncate_repr(label)}"
            )
    if mode != "literal":
        steps = _expand_steps(graph, labels, steps, representation, mode, denotes_epsilon)
    attributes: dict[str, list[dict[str, Any]]] = {
        label: [
            {"epsilon": True}
            if denotes_epsilon(action)
            else {"action": action} | ({} if observation is None else {"observation": observation})
            for action, observation in label_steps
        ]
        for label, label_steps in steps.items()
    }
    return graph.edges.expand_attributes([attributes[label] for label in graph.list_labels()])


def _expand_steps(
    graph: DotGraph,
    labels: _LabelParser,
    steps: dict[str, list[Step]],
    representation: str,
    mode: str | None,
    denotes_epsilon: Callable[[str], bool],
) -> dict[str, list[Step]]:
    """Split the labels that hold several transitions, and validate every action."""

    def collect_actions() -> set[str]:
        return {action for label_steps in steps.values() for action, _ in label_steps}

    actions = collect_actions()
    transition_count = int(
        np.take([len(steps[label]) for label in graph.list_labels()], graph.edges.codes).sum()
    )
    is_complete = transition_count == len(graph.nodes) * len(actions)
    if not (labels.is_aalpy and is_complete and mode is None):
        if representation == "mealy":
            labels.validate_separators()
            listed_actions = {item for action in actions for item in split_list(action)}
            steps = {
                label: [
                    part
                    for step in label_steps
                    for part in split_steps(step, labels.separator, listed_actions)
                ]
                for label, label_steps in steps.items()
            }
        actions = collect_actions()
        if mode == "lists":
            items = {action: split_list(action) for action in actions}
        else:
            items = split_lists(actions, is_complete)
        steps = {
            label: [(item, output) for action, output in label_steps for item in items[action]]
            for label, label_steps in steps.items()
        }
        actions = collect_actions()
        if representation != "mealy":
            validate_classifier_actions(list(filterfalse(denotes_epsilon, actions)), is_complete)
    for action in sorted(filterfalse(denotes_epsilon, actions)):
        validate_action(action)
    return steps


def _infer_start(graph: DotGraph, representation: str) -> str:
    """Return the first state in the file, provided that all other states are reachable from it."""
    first_node = next(iter(graph.nodes))
    # Hand-written DFAs often list the accepting states first, after node [shape=doublecircle].
    if (
        representation == "dfa"
        and is_accepting(graph.nodes[first_node])
        and len(graph.nodes) > 1
        and not re.fullmatch(r"\D*0", first_node)
    ):
        raise AutomataError(
            f"no start is marked, and {first_node} may come first only because it accepts; give "
            f"the "
            f"start, or add a line such as __start0 -> {first_node}"
        )
    outlined_nodes = [node for node, attributes in graph.nodes.items() if is_accepting(attributes)]
    if representation != "dfa" and len(outlined_nodes) == 1 and outlined_nodes != [first_node]:
        raise AutomataError(
            f"no start is marked, and it may be the first state, {first_node}, or the one with a "
            f"double "
            f"outline, {outlined_nodes[0]}; give the start"
        )
    if unreachable := _list_unreachable_nodes(graph.edges):
        raise AutomataError(
            f"no start is marked, and the first state, {first_node}, does not reach "
            f"{format_values(unreachable, 3)}; give the start, or add a line such as __start0 -> "
            f"{unreachable[0]}"
        )
    return first_node


def _list_unreachable_nodes(edges: EdgeTable) -> list[str]:
    """Return the nodes that have an edge, and that no path from the first node leads to."""
    node_count = len(edges.names)
    order = edges.sources.argsort(kind="stable")
    offsets = np.searchsorted(edges.sources[order], np.arange(node_count + 1)).tolist()
    targets = edges.targets[order].tolist()
    unreached = {*edges.sources.tolist(), *targets} - {0}
    stack = [0]
    while stack and unreached:
        node = stack.pop()
        successors = unreached.intersection(targets[offsets[node] : offsets[node + 1]])
        unreached -= successors
        stack += successors
    return [edges.names[node] for node in sorted(unreached)]
