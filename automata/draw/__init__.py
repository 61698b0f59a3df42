"""Diagrams of networkx graphs, laid out by the Graphviz that pygraphviz bundles."""

from automata.draw.dot_builder import picture
from automata.draw.drawable import Drawable
from automata.draw.subgraph import View

__all__ = ["Drawable", "View", "picture"]
