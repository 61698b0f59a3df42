"""Rendering of DOT source as an image or a file."""

import subprocess
from collections.abc import Sequence
from typing import Any

import graphviz

from automata.draw.graphviz_process import run_graphviz
from automata.draw.image_formats import (
    IMAGE_FORMATS,
    MERMAID_FORMATS,
    attach_json,
    get_diagram_format,
)
from automata.draw.mermaid import format_mermaid
from automata.draw.subgraph import View, VisibleGraph
from automata.runtime import limits
from automata.runtime.errors import AutomataError, LimitError, format_values
from automata.runtime.files import FilePath, atomic_write

_LAYOUT_PROGRAM = """
graph = pygraphviz.AGraph().from_string(sys.stdin.buffer.read())
if argument == "png":
    # Twice the screen's resolution, but at most 6,000 pixels a side.
    graph.graph_attr.update(dpi=144, size="41.6,41.6")
sys.stdout.buffer.write(graph.draw(format=argument, prog="dot"))
"""


class Diagram(graphviz.Digraph):  # type: ignore[misc]
    """A `graphviz.Digraph` that renders in notebooks and to files without a system Graphviz."""

    #: The caption's notes on omitted nodes and edges.
    notes: Sequence[str] = ()
    #: The drawn subgraph and its options, from which Mermaid output is generated.
    visible_graph: VisibleGraph | None = None
    options: View = View()

    def render_image(self, image_format: str = "svg") -> bytes:
        """Run the layout and return the image in `image_format`: ``"svg"``, ``"png"`` or ``"pdf"``.

        Raises
        ------
        LimitError
            If the layout takes more than `limits.MAX_LAYOUT_SECONDS`.
        AutomataError
            If `image_format` is unknown or Graphviz fails.
        """
        if f".{image_format}" not in IMAGE_FORMATS:
            raise AutomataError(
                f"image_format must be one of {format_values(IMAGE_FORMATS)}, not {image_format!r}"
            )
        try:
            process = run_graphviz(
                _LAYOUT_PROGRAM, image_format, self.source, limits.MAX_LAYOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise LimitError(
                f"the layout took more than {limits.MAX_LAYOUT_SECONDS} seconds; draw fewer "
                f"arrows with max_arrows, or set focus to one state"
            ) from None
        if process.returncode or not process.stdout:
            reason = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise AutomataError(f"Graphviz could not draw this diagram: {reason or 'it crashed'}")
        return bytes(process.stdout)

    def write(self, path: FilePath, attachment: dict[str, Any] | None = None) -> None:
        """Write SVG, PNG, PDF, Mermaid or DOT, by `path`'s extension. DOT embeds `attachment`."""
        suffix = get_diagram_format(path)
        with atomic_write(path) as file:
            if suffix in IMAGE_FORMATS:
                file.write(self.render_image(suffix[1:]))
            elif suffix in MERMAID_FORMATS:
                if self.visible_graph is None:
                    raise AutomataError("only a diagram from to_graphviz can be written as Mermaid")
                file.write(format_mermaid(self.visible_graph, self.options).encode())
            else:
                file.write(
                    (attach_json(self.source, attachment) if attachment else self.source).encode()
                )

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"image/svg+xml": self.render_image().decode()}
