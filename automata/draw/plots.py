"""Shared matplotlib helpers: figure creation, label escaping and file output."""

from typing import cast

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from automata.draw.image_formats import IMAGE_FORMATS
from automata.draw.labels import escape_unprintable
from automata.runtime.errors import AutomataError, format_values
from automata.runtime.files import FilePath, atomic_write, get_extension, require_writable


def create_figure(width: float = 6.4, height: float = 4.2) -> Figure:
    """Return a figure without pyplot, which keeps every figure alive and may need a display."""
    return Figure(figsize=(width, height), layout="constrained")


def get_or_create_axes(
    axes: Axes | None, width: float = 6.4, height: float = 4.2
) -> tuple[Axes, Figure]:
    """Return `axes`, or new axes of `width` by `height` inches if it is None, and their figure."""
    if axes is None:
        axes = create_figure(width, height).subplots()
    return axes, cast("Figure", axes.figure)


def format_plot_label(symbol: object) -> str:
    """Return `symbol` as at most 40 characters, escaped so that it is not parsed as mathtext."""
    return escape_unprintable(str(symbol)[:40]).replace("$", r"\$")


def require_plot_path(path: FilePath) -> None:
    """Raise `AutomataError` unless `path` is writable and has an image extension."""
    if get_extension(path) not in IMAGE_FORMATS:
        raise AutomataError(
            f"cannot plot to {path}: the name must end in one of {format_values(IMAGE_FORMATS)}"
        )
    require_writable(path)


def save_plot(figure: Figure, path: FilePath) -> None:
    """Write `figure` to `path` atomically."""
    require_plot_path(path)
    with atomic_write(path) as file:
        figure.savefig(file, format=get_extension(path)[1:], dpi=150)
