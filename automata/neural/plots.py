"""Plots of hidden states, of candidate automata and of training curves."""

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from automata.draw.plots import format_plot_label, get_or_create_axes
from automata.machines import Moore
from automata.neural.base import require_network
from automata.neural.extraction_result import Extraction
from automata.neural.hidden_traces import HiddenTraces
from automata.neural.labelled_words import Words
from automata.neural.language_model import LanguageModel
from automata.neural.network import Network
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.optional import import_optional

_MAX_POINTS = 5000
_MAX_COLORS = 20
_MAX_CURVES = 10


def plot_states(
    found: Extraction, data: Words | None = None, *, axes: Axes | None = None
) -> Figure:
    """Plot hidden states on their first two principal components, coloured by automaton state.

    Parameters
    ----------
    found
        The result of `extract` or `verify`.
    data
        The words to run the network on, as in `extract`.
    axes
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    Figure
        The figure that contains the plot.

    Raises
    ------
    AutomataError
        If `found` is not an `Extraction`, or was extracted from a black box.
    """
    if not isinstance(found, Extraction):
        raise AutomataError(f"expected the result of extract or verify, not {truncate_repr(found)}")
    network = require_network(found.network)
    model = found.model
    rng = np.random.default_rng(0)
    hidden_traces = HiddenTraces.from_words(network, data, rng, None)
    sample_indices = np.append(0, 1 + rng.permutation(len(hidden_traces.states) - 1)[:_MAX_POINTS])
    points = np.pad(
        network.compute_coordinates(hidden_traces.states[sample_indices]), ((0, 0), (0, 1))
    )
    points -= points.mean(axis=0)
    x, y = np.linalg.svd(points, full_matrices=False)[2][:2] @ points.T
    states = hidden_traces.compute_model_states(network.encode_model(model)[0])[sample_indices]
    axes, figure = get_or_create_axes(axes)
    frequent_states = np.argsort(-np.bincount(states), kind="stable")[:_MAX_COLORS]
    colored_states = np.intersect1d(frequent_states, states).tolist()
    if (is_uncolored := ~np.isin(states, colored_states)).any():
        axes.scatter(
            x[is_uncolored], y[is_uncolored], s=6, color="0.85", linewidths=0, label="others"
        )
    palette = import_optional("matplotlib", "plots").colormaps["tab20"]
    for index, state in enumerate(colored_states):
        label = str(state)
        is_in_state = states == state
        if isinstance(model, Moore):
            label = f"{model.name_of(state)}: {model.labels[model.outputs[state]]}"
        color = palette(2 * index % 20 + index // 10)
        text = format_plot_label(label)
        axes.scatter(
            x[is_in_state], y[is_in_state], s=16, color=color, linewidths=0, label=f" {text}"
        )
    axes.scatter(x[0], y[0], s=130, marker="*", color="none", edgecolors="black", label=" start")
    axes.legend(
        title="state", loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + len(colored_states) // 13
    )
    axes.set(xlabel="first principal axis", ylabel="second principal axis")
    axes.set_title(f"Hidden states: {model.size_text}, {found.verdict}")
    return figure


def plot_candidates(result: Extraction, *, axes: Axes | None = None) -> Figure:
    """Plot each candidate's disagreement with the network, by label, against its size.

    Parameters
    ----------
    result
        The result of `extract`.
    axes
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    Figure
        The figure that contains the plot.

    Raises
    ------
    AutomataError
        If `result` is not an `Extraction`.
    """
    if not isinstance(result, Extraction):
        raise AutomataError(f"expected the result of extract, not {truncate_repr(result)}")
    axes, figure = get_or_create_axes(axes)
    candidates = result.candidates
    sizes = [candidate.size for candidate in candidates]
    counts = result.label_agreement
    labels = sorted(
        (key for key in counts if counts[key].total), key=lambda key: -counts[key].total
    )
    for label in labels[:_MAX_CURVES]:
        rows = [candidate.label_agreement[label] for candidate in candidates]
        percentages = [100 * (1 - matched / total) for matched, total in rows]
        text = f" {format_plot_label(label)} ({counts[label].total:,})"
        axes.plot(sizes, percentages, marker="o", markersize=4, label=text)
    axes.axvline(result.size, color="0.4", linestyle="--", linewidth=1, label=" selected")
    axes.set_xscale("log")
    axes.set_yscale("symlog", linthresh=0.1, linscale=0.5)
    axes.set(xlim=(0.8, 1.25 * max(10, sizes[-1])), ylim=(-0.02, 140), xlabel="states")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter("{x:g}%")
    axes.tick_params(which="minor", labelbottom=False)
    axes.set_ylabel("disagreement with the network")
    unit = "steps" if result.network.is_system else "words"
    axes.legend(title=f"network's label ({unit})")
    axes.set_title(f"Candidates: {result.model.size_text} selected, {result.verdict}")
    return figure


def plot_training(network: Network | LanguageModel, *, axes: Axes | None = None) -> Figure:
    """Plot the loss and the neuro gain of a trained network by epoch.

    For a language model, plot the training loss and the held-out loss.

    Parameters
    ----------
    network
        A network from `train`.
    axes
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    Figure
        The figure that contains the plot.

    Raises
    ------
    AutomataError
        If `network.training` is None.
    """
    if isinstance(network, LanguageModel):
        axes, figure = get_or_create_axes(axes)
        for label, losses in (
            ("training", network.losses),
            ("held-out", network.validation_losses),
        ):
            if len(losses):
                axes.plot(np.arange(1, len(losses) + 1), losses, label=label)
                axes.legend()
        axes.set(xlabel="epoch", ylabel="loss, nats per step", title="Training a language model")
        return figure
    if (training := getattr(network, "training", None)) is None:
        raise AutomataError(f"{truncate_repr(network)} has no training record")
    axes, figure = get_or_create_axes(axes)
    epochs = np.arange(1, training.epochs + 1)
    axes.semilogy(epochs, np.maximum(training.losses, 1e-9), color="C0")
    axes.set_xlabel("epoch")
    axes.set_ylabel("loss, without noise", color="C0")
    gain_axes = axes.twinx()
    gain_axes.plot(epochs, training.gains, color="C1")
    gain_axes.set_ylabel("neuro gain", color="C1")
    gain_axes.set_ylim(0, 1.2 * training.gains.max(initial=1))
    fit_text = "fits its data" if training.fitted else f"{training.n_errors:,} labels wrong"
    axes.set_title(f"Training: {fit_text}{', certified' if training.n_states else ''}")
    return figure
