"""Conversion of a networkx graph to a Graphviz diagram."""

import textwrap
from collections.abc import Hashable, Iterable
from typing import Any

from automata.draw import labels, ranking
from automata.draw.image_formats import GRAPH_NAME
from automata.draw.labels import (
    MUTED_COLOUR,
    OBSERVATION_COLOUR,
    TEXT_COLOUR,
    Row,
    escape_html,
    escape_unprintable,
    format_font,
    format_symbol,
)
from automata.draw.subgraph import (
    Graph,
    MergedEdge,
    View,
    is_learned_state_graph,
    is_sink,
    select_visible_graph,
)
lazy from automata.draw.render import Diagram

_LINE_COLOUR = "#52606d"
_HIGHLIGHT_COLOUR = "#d9480f"
_FILL_COLOUR = "#f5f7fa"
_START_FILL = "#dcecfb"
_LEAF_FILL = "#fff8e1"
_HUB_FILL = "#e4e7eb"

# If an edge label is longer than this, states are boxes that list their self-loops.
_MAX_SHORT_LABEL_LENGTH = 16
# If the text of any state is longer than this, all states are boxes.
_MAX_CIRCLE_TEXT_LENGTH = 4
# If a sink has more incoming edges than this, they are listed in their source boxes instead.
_MAX_SINK_IN_DEGREE = 5
# The same limit for any other state, such as a protocol's "closed"; only its main edge is drawn.
_MAX_HUB_IN_DEGREE = 12
# With more edges than this, all are ranked away from the start. Graphviz would rank the states
# along one depth-first path, whose long edges take it 50 times as long to route.
_MAX_SMALL_GRAPH_EDGES = 60
# A learned stochastic model whose main path has more states than this is laid out top to bottom.
_MAX_HORIZONTAL_PATH = 6
# A leaf with at most this many predictions is drawn once per incoming edge, to keep a tree shape.
_MAX_SMALL_LEAF_PREDICTIONS = 4

_EXPLANATIONS = {
    "diversity": "Each test holds the observation that its actions would end on, and starts with "
    "the value shown. An action moves every value along its arrows at once; the value that "
    "arrives at the output is observed.",
    "suffix_tree": "To predict, follow the past steps (action / observation) from the newest to "
    "the oldest. The leaf that they reach gives the observation for each next action.",
}


def picture(graph: Graph, **options: Any) -> Diagram:
    """Build the diagram of a directed multigraph.

    Parameters
    ----------
    graph
        A graph with the attributes of `Machine.to_networkx`, or any other directed multigraph. A
        ``label`` on a node or an edge is its text, a node's ``details`` are further lines, and a
        ``caption`` on the graph is shown below the diagram.
    **options
        The options of `View`.

    Returns
    -------
    diagram
        A `graphviz.Digraph`.

    Raises
    ------
    AutomataError
        If an option is unknown or invalid.
    """
    return DotBuilder(graph, View.from_options(options)).build_diagram()


class DotBuilder:
    """The builder of one graph's diagram, whose node identifiers start with `id_prefix`."""

    def __init__(
        self, graph: Graph, view: View, id_prefix: str = "", *, force_vertical: bool = False
    ) -> None:
        self.view = view
        self.visible_graph = select_visible_graph(graph, view)
        graph = self.graph = self.visible_graph.graph
        self.representation = graph.graph.get("representation", "")
        self.ids = {
            node: f"{id_prefix}n{index}" for index, node in enumerate(self.visible_graph.edges)
        }
        self.edges = [edge for edges in self.visible_graph.edges.values() for edge in edges]
        self.has_states = self.representation not in _EXPLANATIONS
        self.has_long_labels = force_vertical or any(
            sum(len(str(row)) for row in labels.build_rows(edge.parallel_edges))
            > _MAX_SHORT_LABEL_LENGTH
            for edge in self.edges
        )
        self.is_learned = is_learned_state_graph(graph)
        has_frequencies = any("frequency" in edge.parallel_edges[0] for edge in self.edges)
        self.has_long_labels |= has_frequencies and any(
            "action" in edge.parallel_edges[0] for edge in self.edges
        )
        self.is_vertical = self.has_long_labels or self.representation == "suffix_tree"
        self.long_edge_ids: set[int] = set()
        self.hubs = self._find_hubs() if self.has_long_labels and self.has_states else {}
        if self.has_states and not self.has_long_labels and self._find_long_edges():
            self.has_long_labels = True
            self.hubs = self._find_hubs()
        if self.representation != "suffix_tree":
            self.long_edge_ids = set(map(id, self._find_long_edges()))
        supports = [edge.support for edge in self.edges if not self._is_listed(edge)]
        self.is_large = len(supports) > _MAX_SMALL_GRAPH_EDGES
        self.max_support = max(supports, default=0)
        starts = list(filter(self._is_start, self.ids))
        self.nodes = list(self.ids)
        self.main_path: dict[Hashable, MergedEdge | None] = {}
        if self.is_learned and starts and not self.is_large:
            self.nodes = ranking.sort_by_flow(self.visible_graph.edges, starts)
            ends = {node for node in self.ids if graph.nodes[node].get("accepting")}
            self.main_path = ranking.find_main_path(self.visible_graph.edges, starts[0], ends)
        self.is_vertical |= has_frequencies and len(self.main_path) > _MAX_HORIZONTAL_PATH
        self.test_words = self._compute_test_words() if self.representation == "diversity" else {}
        self.uses_boxes = (
            self.has_long_labels or not self.has_states or not all(map(self._fits_circle, self.ids))
        )
        self.legend: dict[str, None] = {}

    def build_diagram(self, *, has_caption: bool = True) -> Diagram:
        """Return the diagram, with notes and a legend below it if `has_caption`."""
        font_attributes = {"fontname": "Helvetica,Arial,sans-serif", "fontcolor": TEXT_COLOUR}
        # In a horizontal layout, the arrowhead of a wide edge would overlap its label.
        rank_gap = (
            "0.6" if self.view.widths and self.max_support and not self.is_vertical else "0.35"
        )
        diagram = Diagram(
            GRAPH_NAME,
            graph_attr=font_attributes
            | {"rankdir": "TB" if self.is_vertical else "LR", "fontsize": "10", "pad": "0.2"}
            | {"nodesep": "0.3", "ranksep": rank_gap, "tooltip": " "},
            node_attr=font_attributes
            | {"fontsize": "12", "color": _LINE_COLOUR, "fillcolor": _FILL_COLOUR},
            edge_attr=font_attributes
            | {"fontsize": "10", "color": _LINE_COLOUR, "arrowsize": "0.8"},
        )
        repeated = {edge.target for edge in self.edges if self._is_small_leaf(edge.target)}
        for node in self.nodes:
            if node not in repeated:
                diagram.node(self.ids[node], **self._build_node_attributes(node))
            if self._is_start(node):
                self._mark_start(diagram, node)
        # An edge against this order is declared reversed, so that Graphviz ranks the nodes by it.
        order = {node: index for index, node in enumerate(self.nodes)}
        for index, edge in enumerate(self.edges):
            head = self.ids[edge.target]
            if edge.target in repeated:
                head = f"{head}_{index}"
                unhighlighted_style = (
                    {} if edge.highlight else {"color": _LINE_COLOUR, "penwidth": "1"}
                )
                diagram.node(head, **self._build_node_attributes(edge.target) | unhighlighted_style)
            if self._is_listed(edge):
                continue
            tail = self.ids[edge.source]
            style = self._build_edge_attributes(edge)
            if (
                (self.is_large or self.main_path)
                and edge.target not in repeated
                and order[edge.target] < order[edge.source]
            ):
                tail, head = head, tail
                style["dir"] = "forward" if "dir" in style else "back"
            diagram.edge(tail, head, **style)
        for node, main_edge in self.hubs.items():
            if main_edge is None and not self._is_start(node):
                diagram.body.append(f"\t{{rank=max {self.ids[node]}}}\n")
        caption = format_caption(self.visible_graph.notes, self.list_explanations())
        if caption and has_caption:
            diagram.attr(label=caption, labelloc="b")
        diagram.notes = self.visible_graph.notes
        diagram.visible_graph = self.visible_graph
        diagram.options = self.view
        return diagram

    def _find_long_edges(self) -> list[MergedEdge]:
        drawn = [edge for edge in self.edges if not self._is_listed(edge)]
        return ranking.find_long_edges(self.ids, drawn)

    def _list_rows(self, edge: MergedEdge) -> list[Row]:
        rows = labels.build_rows(edge.parallel_edges, self.view.counts, self.view.durations)
        if any(row.support is not None for row in rows):
            legend = "Green: the number of training steps"
            if "frequency" in edge.parallel_edges[0]:
                group = "action" if "action" in edge.parallel_edges[0] else "state"
                legend += f" (and their percentage of the {group}'s total)"
            self.legend[f"{legend}."] = None
        if any(row.duration is not None for row in rows):
            self.legend["Times: the median since the previous step."] = None
        return rows

    def _is_start(self, node: Hashable) -> bool:
        return bool(self.graph.nodes[node].get("start") or node == self.graph.graph.get("start"))

    def _fits_circle(self, node: Hashable) -> bool:
        observation = (
            "" if self.representation == "dfa" else self.graph.nodes[node].get("observation", "")
        )
        observation = self.graph.nodes[node].get("details", observation)
        return max(len(self._format_title(node)), len(str(observation))) <= _MAX_CIRCLE_TEXT_LENGTH

    def _is_small_leaf(self, node: Hashable) -> bool:
        return 0 < len(self.graph.nodes[node].get("predictions", ())) <= _MAX_SMALL_LEAF_PREDICTIONS

    def _mark_start(self, diagram: Diagram, node: Hashable) -> None:
        marker = f"start_{self.ids[node]}"
        if self.representation == "diversity":
            diagram.node(marker, "output", shape="plaintext", fontcolor=OBSERVATION_COLOUR)
            diagram.edge(marker, self.ids[node], dir="back", color=OBSERVATION_COLOUR, penwidth="2")
        else:
            diagram.node(
                marker, "", shape="point", width="0.12", fillcolor=_LINE_COLOUR, tooltip="start"
            )
            diagram.edge(marker, self.ids[node], penwidth="1.5", tooltip="start")

    def _find_hubs(self) -> dict[Hashable, MergedEdge | None]:
        """Return the states with too many incoming edges, each with the one still drawn."""
        incoming: dict[Hashable, list[MergedEdge]] = {}
        for edge in self.edges:
            if edge.source != edge.target:
                incoming.setdefault(edge.target, []).append(edge)
        hubs: dict[Hashable, MergedEdge | None] = {}
        for node, edges in incoming.items():
            sink = is_sink(self.graph, node)
            if len(edges) > (_MAX_SINK_IN_DEGREE if sink else _MAX_HUB_IN_DEGREE):
                main_edge = max(edges, key=lambda edge: edge.support)
                hubs[node] = None if sink or self._is_start(node) else main_edge
        return hubs

    def _is_listed(self, edge: MergedEdge) -> bool:
        """Return whether `edge` is listed inside its source's box instead of being drawn."""
        if not labels.build_rows(edge.parallel_edges):
            return False
        if edge.source == edge.target:
            return self.has_long_labels and self.representation != "suffix_tree"
        enters_hub = self.hubs.get(edge.target, edge) is not edge and not edge.highlight
        return enters_hub or id(edge) in self.long_edge_ids

    def _compute_test_words(self) -> dict[Hashable, list[str]]:
        """Return for each test a shortest action word whose last observation is its value."""
        root = self.graph.graph["start"]
        words: dict[Hashable, list[str]] = {root: []} if root in self.ids else {}
        queue = list(words)
        for node in queue:
            for edge in self.visible_graph.edges[node]:
                if edge.target not in words:
                    words[edge.target] = [
                        format_symbol(edge.parallel_edges[0]["action"]),
                        *words[node],
                    ]
                    queue.append(edge.target)
        return words

    def _format_title(self, node: Hashable) -> str:
        if "label" in self.graph.nodes[node]:
            return format_symbol(self.graph.nodes[node]["label"])
        if node in self.test_words and not self.graph.graph.get("named"):
            return labels.format_run_lengths(self.test_words[node]) or "(now)"
        return format_symbol(node)

    def _build_node_attributes(self, node: Hashable) -> dict[str, str]:
        attributes = self.graph.nodes[node]
        width = self.view.label_width
        title = self._format_title(node)
        tooltip_lines: list[object] = [title]
        heading = escape_html(labels.truncate_middle(title, width))
        if node in self.visible_graph.truncated_nodes:
            heading += " …"
        header_cells = [f'<td colspan="4"><b>{heading}</b></td>']
        guess = bool(attributes.get("guess")) and self._shows_output(node)
        if attributes.get("accepting") and "end_support" in attributes and self.view.counts:
            statistics = labels.format_statistics(
                attributes["end_support"], attributes["end_frequency"]
            )
            tooltip_lines.append(f"end: {statistics}")
            text = format_font("end ", TEXT_COLOUR)
            text += format_font(escape_html(statistics), labels.STATISTICS_COLOUR)
            header_cells.append(f'<td colspan="4">{text}</td>')
        elif "observation" in attributes and self.representation != "dfa":
            observation = format_symbol(attributes["observation"])
            tooltip_lines.append(observation)
            observation_text = format_font(
                escape_html(labels.truncate_middle(observation, width)),
                MUTED_COLOUR if guess else OBSERVATION_COLOUR,
                12,
            )
            header_cells.append(f'<td colspan="4">{observation_text}</td>')
        for line in map(escape_unprintable, attributes.get("details", ())):
            tooltip_lines.append(line)
            text = format_font(escape_html(labels.truncate_middle(line, width)), OBSERVATION_COLOUR)
            header_cells.append(f'<td colspan="4">{text}</td>')
        sections = []
        for marker, rows, colour in self._list_sections(node):
            cells = labels.format_row_cells(rows, width, colour)
            sections.append(
                labels.prepend_marker(labels.truncate_middle(marker, width), cells, colour)
            )
            tooltip_lines += [f"{marker} {row}".strip() for row in rows]
        is_leaf = "predictions" in attributes
        if is_leaf and not self.graph.graph.get("named"):
            header_cells = []
        node_styles = ["filled"] if is_leaf else ["filled", "rounded"]
        if guess:
            node_styles.append("dashed")
        style = {
            "label": labels.format_table(header_cells, *sections),
            "tooltip": labels.format_tooltip(tooltip_lines),
            "shape": "box" if self.uses_boxes else "circle",
            "style": ",".join(node_styles),
            "margin": "0.06,0.03" if self.uses_boxes else "0",
            "height": "0.35" if self.uses_boxes else "0.45",
        }
        if self.is_learned and self.uses_boxes and len(header_cells) == 1 and not sections:
            style |= {"width": "0.4", "height": "0.3"}
        if node in self.main_path:
            style["group"] = "main"
        if node in self.hubs:
            style["fillcolor"] = _HUB_FILL
        if guess:
            self._add_guess_legend()
        if is_leaf or self._is_start(node):
            style["fillcolor"] = _LEAF_FILL if is_leaf else _START_FILL
        if attributes.get("accepting"):
            style |= {"peripheries": "2"} if self.uses_boxes else {"shape": "doublecircle"}
        if attributes.get("highlight"):
            style |= {"color": _HIGHLIGHT_COLOUR, "penwidth": "2"}
        return style

    def _shows_output(self, node: Hashable) -> bool:
        """Return False for a Mealy-like start with no in-edge, whose output is never observed."""
        return self.representation in ("moore", "dfa") or bool(self.graph.in_degree(node))

    def _list_sections(self, node: Hashable) -> list[tuple[str, list[Row], str]]:
        """Return the lists inside the box of `node`, each with its marker and its colour."""
        attributes = self.graph.nodes[node]
        sections = []
        counts = attributes.get("prediction_support", {})
        for guess in (False, True):
            predictions = [
                {"action": action, "observation": observation}
                for action, observation in attributes.get("predictions", {}).items()
                if (counts.get(action) == 0) == guess
            ]
            if predictions:
                sections.append(
                    ("", labels.build_rows(predictions), MUTED_COLOUR if guess else TEXT_COLOUR)
                )
        for edge in sorted(
            self.visible_graph.edges[node], key=lambda edge: (edge.target != node, edge.guess)
        ):
            if self._is_listed(edge):
                if edge.target == node:
                    marker = "↺"
                    self.legend["↺ leads back to the same box."] = None
                else:
                    marker = f"→ {self._format_title(edge.target)}"
                    self.legend["→ leads to the state named."] = None
                sections.append((marker, self._list_rows(edge), _get_text_colour(edge)))
        if any(colour == MUTED_COLOUR for *_, colour in sections):
            self._add_guess_legend()
        return sections

    def _build_edge_attributes(self, edge: MergedEdge) -> dict[str, str]:
        rows = self._list_rows(edge)
        tooltip_lines: list[object] = list(rows)
        if "support" in edge.parallel_edges[0]:
            tooltip_lines.append(f"steps in the data: {edge.support:,}")
        style = {
            "tooltip": labels.format_tooltip(tooltip_lines),
            "labeltooltip": labels.format_tooltip(tooltip_lines),
        }
        if self._is_remainder(edge):
            rows = [
                Row(["any other step"], None),
                *(row for row in rows if row.observation is None),
            ]
        if rows:
            stacked = len(rows) == 1 and len(str(rows[0])) > _MAX_SHORT_LABEL_LENGTH
            cells = labels.format_row_cells(
                rows, self.view.label_width, _get_text_colour(edge), stacked=stacked
            )
            if self.is_vertical and self.view.widths and self.max_support:
                # An empty column keeps the text from overlapping a wide edge.
                cells = labels.prepend_marker("", cells, TEXT_COLOUR)
            style["label"] = labels.format_table(cells)
        if edge.source == edge.target and (edge.guess or edge.highlight):
            # Use the side opposite to the node's ordinary self-loop.
            style["tailport"] = style["headport"] = "w" if self.is_vertical else "s"
        if self.representation == "diversity":
            style["dir"] = "back"
        if edge.guess:
            self._add_guess_legend()
            style |= {"style": "dashed", "color": MUTED_COLOUR}
        if edge.highlight:
            style |= {"color": _HIGHLIGHT_COLOUR, "penwidth": "2"}
        if self.main_path.get(edge.source) is edge:
            style["weight"] = "20"
        if self.view.widths and self.max_support:
            style["penwidth"] = f"{edge.compute_width(self.max_support):.2f}"
            if not self.view.counts:
                self.legend["The wider an arrow, the more data used it."] = None
        return style

    def _is_remainder(self, edge: MergedEdge) -> bool:
        """Return whether a suffix tree's `edge` is labelled as the complement of its siblings."""
        siblings = self.visible_graph.edges[edge.source]
        if self.representation != "suffix_tree" or len(edge.parallel_edges) <= 3:
            return False
        if sum(len(sibling.parallel_edges) for sibling in siblings) < self.graph.out_degree(
            edge.source
        ):
            return False
        largest = max(siblings, key=lambda sibling: (sibling.guess, len(sibling.parallel_edges)))
        return edge is largest and len(siblings) > 1

    def _add_guess_legend(self) -> None:
        self.legend["Dashed or grey: a guess, which the data leaves open."] = None

    def list_explanations(self) -> list[str]:
        """Return the explanation of the graph, and the legend that `build_diagram` collected."""
        explanation = self.graph.graph.get("caption", _EXPLANATIONS.get(self.representation, ""))
        return [explanation, *self.legend]


def format_caption(notes: Iterable[str], explanations: Iterable[str]) -> str:
    """Return an HTML-like label of highlighted `notes` and muted `explanations`, or ""."""
    paragraphs = [(note, _HIGHLIGHT_COLOUR) for note in notes]
    paragraphs += [(text, MUTED_COLOUR) for text in explanations]
    lines = [
        format_font(escape_html(line), colour)
        for text, colour in paragraphs
        if text
        for line in textwrap.wrap(labels.truncate_middle(escape_unprintable(text), 500), 90)
    ]
    return f"<<br/>{'<br/>'.join(lines)}>" if lines else ""


def _get_text_colour(edge: MergedEdge) -> str:
    return MUTED_COLOUR if edge.guess else _HIGHLIGHT_COLOUR if edge.highlight else TEXT_COLOUR
