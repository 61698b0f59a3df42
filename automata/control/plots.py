"""Plots of learning curves."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from automata.draw.labels import escape_unprintable
from automata.runtime.errors import AutomataError, truncate_repr


class CurvePoint(Protocol):
    """The fields of a `Trial` that are plotted."""

    @property
    def steps(self) -> int: ...

    @property
    def mean_return(self) -> float: ...

    @property
    def size(self) -> int: ...


@runtime_checkable
class HasLearningCurve(Protocol):
    """An object with a learning curve, such as an `Agent`."""

    @property
    def curve(self) -> Sequence[CurvePoint]: ...


def plot_curves(agents: Mapping[str, HasLearningCurve], *, axes: Axes | None = None) -> Figure:
    """Plot each agent's mean training return, with its number of states in a panel below.

    Parameters
    ----------
    agents
        Trained agents, keyed by their names in the legend.
    axes
        If given, only the returns are plotted, on these axes.

    Returns
    -------
    Figure
        The figure that contains the plot.

    Raises
    ------
    AutomataError
        If `agents` is empty or not a mapping, or an agent has no learning curve.
    """
    if not isinstance(agents, Mapping) or not agents:
        raise AutomataError(
            f"agents must be a non-empty dict of agents by name, not {truncate_repr(agents)}"
        )
    for name, agent in agents.items():
        if not (isinstance(agent, HasLearningCurve) and agent.curve):
            raise AutomataError(f"{name} has no learning curve; only train() records one")
    panels = [axes]
    if axes is None:
        figure = Figure(figsize=(6.4, 4.4), layout="constrained")
        panels = list(figure.subplots(2, sharex=True, height_ratios=[2, 1]))
    axis_labels = {"mean_return": "mean return, exploring", "size": "states"}
    for panel, (field, label) in zip(filter(None, panels), axis_labels.items(), strict=False):
        lines = [
            panel.plot(
                [trial.steps for trial in agent.curve],
                [getattr(trial, field) for trial in agent.curve],
            )[0]
            for agent in agents.values()
        ]
        panel.set_ylabel(label)
        panel.grid(alpha=0.3)
        if panel is panels[0]:
            for text in panel.legend(lines, list(map(escape_unprintable, agents))).get_texts():
                text.set_parse_math(False)
    panel.set_xlabel("steps")
    parent_figure = panel.get_figure()
    assert parent_figure is not None
    return parent_figure.figure
