"""Rendering methods for any model that has `to_networkx`."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

from automata.draw.dot_builder import picture
from automata.draw.image_formats import DOT_FORMATS, get_diagram_format
from automata.draw.subgraph import Graph
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.files import FilePath
lazy from automata.draw.render import Diagram


class Drawable(ABC):
    """A mixin that renders the graph of `to_networkx` in files and in notebooks."""

    @abstractmethod
    def to_networkx(self) -> Graph:
        """Return a `networkx.MultiDiGraph` with the attributes that `picture` reads."""

    def to_graphviz(self, **view: Any) -> Diagram:
        """Return the model's diagram as a `graphviz.Digraph`. `view` holds `draw.View` options."""
        return picture(self.to_networkx(), **view)

    def render(self, path: FilePath, **options: Any) -> None:
        """Write the model's diagram to a file.

        Parameters
        ----------
        path
            Its extension selects SVG, PNG, PDF, DOT or Mermaid.
        **options
            The options of `to_graphviz`.

        Raises
        ------
        AutomataError
            If the extension or an option is invalid.
        LimitError
            If the layout times out, or the diagram exceeds Mermaid's limits.
        """
        fields = None
        is_model = hasattr(self, "representation") and hasattr(self, "to_dict")
        if get_diagram_format(path) in DOT_FORMATS and is_model:
            # A model whose symbols cannot be serialized is drawn without the attachment.
            with suppress(AutomataError):
                fields = serialize_model(self)
        self.to_graphviz(**options).write(path, fields)

    def _repr_svg_(self) -> str:
        return self.to_graphviz().render_image("svg").decode()


def require_drawable(model: object) -> Drawable:
    """Return `model`; raise `AutomataError` unless it is a `Drawable`."""
    if not isinstance(model, Drawable):
        raise AutomataError(f"{truncate_repr(model)} has no picture; it can be saved as .json")
    return model


def serialize_model(model: Any) -> dict[str, Any]:
    """Return the saved fields of `model`: its representation, `to_dict` and annotations."""
    annotations = model._annotations.to_dict() if hasattr(model, "_annotations") else {}
    return {"representation": model.representation, **model.to_dict(), **annotations}
