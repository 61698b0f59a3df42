"""Export of a `VisibleGraph` as a Mermaid flowchart."""

import re
from collections.abc import Iterable, Iterator

from automata.draw.labels import Row, build_rows, format_statistics, format_symbol
from automata.draw.simplification import Attributes, find_start_nodes
from automata.draw.subgraph import MergedEdge, View, VisibleGraph
from automata.runtime.errors import LimitError

# The defaults of Mermaid's maxEdges and maxTextSize, which a diagram cannot override.
MAX_EDGES, MAX_TEXT_SIZE = 500, 50_000
_HIGHLIGHT_STYLE = "stroke:#d9480f"


def format_mermaid(visible_graph: VisibleGraph, view: View) -> str:
    """Return the flowchart's source, with guesses dotted.

    Raises
    ------
    LimitError
        If the edge count exceeds `MAX_EDGES`, or the text length exceeds `MAX_TEXT_SIZE`.
    """
    edges = [edge for outgoing in visible_graph.edges.values() for edge in outgoing]
    starts = [node for node in find_start_nodes(visible_graph.graph) if node in visible_graph.edges]
    _require_within_limit(len(starts) + len(edges), MAX_EDGES, "arrows")
    text = "".join(f"{line}\n" for line in _generate_lines(visible_graph, view, edges))
    # JavaScript measures a string in UTF-16 code units.
    _require_within_limit(len(text.encode("utf-16-le")) // 2, MAX_TEXT_SIZE, "characters")
    return text


def _require_within_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise LimitError(
            f"the diagram has {count:,} {unit}, but Mermaid accepts at most {limit:,}; write a "
            f"part of it with render(path, max_arrows=N) or automata draw --max-arrows N"
        )


def _generate_lines(
    visible_graph: VisibleGraph, view: View, edges: list[MergedEdge]
) -> Iterator[str]:
    graph = visible_graph.graph
    ids = {node: f"n{index}" for index, node in enumerate(visible_graph.edges)}
    representation = graph.graph.get("representation")
    test_ids = {
        node_id
        for node, node_id in ids.items()
        if graph.nodes[node].get("representation", representation) == "diversity"
    }
    is_vertical = any("frequency" in edge.parallel_edges[0] for edge in edges)
    yield f"flowchart {'TB' if is_vertical else 'LR'}"
    for node, node_id in ids.items():
        attributes = graph.nodes[node]
        title = format_symbol(attributes.get("label", node))
        if node in visible_graph.truncated_nodes:
            title += " …"
        text = _quote_lines([title, *_list_node_lines(attributes, view)])
        yield f"  {node_id}" + (f"((({text})))" if attributes.get("accepting") else f"({text})")
        if attributes.get("highlight"):
            yield f"  style {node_id} {_HIGHLIGHT_STYLE}"
    starts = [ids[node] for node in find_start_nodes(graph) if node in ids]
    for start in starts:
        is_test = start in test_ids
        yield f'  {start} --> output["output"]' if is_test else f'  start((" ")) --> {start}'
    for edge in edges:
        tail = ids[edge.source]
        head = ids[edge.target]
        if tail in test_ids:
            tail, head = head, tail
        rows = build_rows(edge.parallel_edges, view.counts, view.durations)
        label = f"|{_quote_lines(map(_format_row, rows))}|" if rows else ""
        yield f"  {tail} {'-.->' if edge.guess else '-->'}{label} {head}"
    max_support = max((edge.support for edge in edges), default=0) if view.widths else 0
    indices_by_style: dict[str, list[str]] = {}
    for index, edge in enumerate(edges, len(starts)):
        styles = [_HIGHLIGHT_STYLE] if edge.highlight else []
        if max_support and (width := round(edge.compute_width(max_support))) > 1:
            styles.append(f"stroke-width:{width}px")
        if styles:
            indices_by_style.setdefault(",".join(reversed(styles)), []).append(str(index))
    for style, indices in indices_by_style.items():
        yield f"  linkStyle {','.join(indices)} {style}"
    if visible_graph.notes:
        yield f"  caption[{_quote_lines(visible_graph.notes)}]"
        yield "  style caption fill:none,stroke:none"


def _list_node_lines(attributes: Attributes, view: View) -> Iterator[str]:
    if attributes.get("accepting") and "end_support" in attributes and view.counts:
        yield f"end {format_statistics(attributes['end_support'], attributes['end_frequency'])}"
    elif "observation" in attributes and (
        "accepting" not in attributes or "end_probability" in attributes
    ):
        yield format_symbol(attributes["observation"])
    yield from map(format_symbol, attributes.get("details", ()))
    predictions = attributes.get("predictions", {}).items()
    yield from map(
        str, build_rows({"action": key, "observation": value} for key, value in predictions)
    )


def _format_row(row: Row) -> str:
    return f"{row} {row.statistics}".rstrip()


def _quote_lines(lines: Iterable[str]) -> str:
    """Return `lines` as a quoted label, with entities for any Mermaid, Markdown or HTML markup."""
    # Mermaid finds the statement "direction TB" even inside a quoted label.
    pattern = r"[^\w ,/%()\N{MULTIPLICATION SIGN}]|_|(?<=direction) "
    escaped = (re.sub(pattern, lambda match: f"#{ord(match[0])};", line) for line in lines)
    return f'"{"<br>".join(escaped) or " "}"'
