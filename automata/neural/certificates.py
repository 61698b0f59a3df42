"""Inductive certificates that a network equals an automaton on every word."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
lazy import networkx as nx

from automata._core.neural.interval_bounds import IntervalPropagator
from automata.draw import Drawable
from automata.draw.subgraph import Graph
from automata.machines import Machine
from automata.machines.conversion import get_machine_type
from automata.neural import certificate_checker
from automata.neural.base import CancelCheck, require_network
from automata.neural.network import Network
from automata.runtime.arrays import Float64Array, Int32Array
from automata.runtime.errors import AutomataError, truncate_repr, wrap_field_errors
from automata.runtime.mixins import DictEqualityMixin
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_positive

# Abstractions that split the boxes of one automaton state, as (cells per unit, history length).
_ABSTRACTIONS = (2, 0), (4, 0), (8, 0), (16, 0), (0, 1), (0, 2), (0, 4), (0, 8), (2, 2)
_MAX_BOXES = 3000
# The limit on the estimated nanoseconds to apply every action to every box once.
_MAX_NANOSECONDS = 100_000_000
_MIN_GAIN = 2.0**-6
_MAX_GAIN = 2.0**12


@pickle_as_record("neural.certificate", "model boxes states successors least_gain")
@dataclass(frozen=True, eq=False)
class Certificate(DictEqualityMixin, Drawable):
    """An inductive invariant: boxes of hidden states in which a network agrees with `model`.

    Attributes
    ----------
    boxes
        ``[box, unit, (low, high)]``. Box 0 contains the network's initial state.
    states
        The state of `model` for each box.
    successors
        ``[box, action]``: the box that contains the image of that box under that action.
    least_gain
        If not None, the certificate holds for this neuro gain and every higher one.
    """

    representation: ClassVar[str] = "certificate"

    model: Machine
    boxes: Float64Array
    states: Int32Array
    successors: Int32Array
    least_gain: float | None = None

    def check(self, network: Network) -> bool:
        """Return whether the certificate proves that `network` equals `model`."""
        return self.flaw(network) is None

    def flaw(self, network: Network) -> str | None:
        """Return the reason why the certificate is invalid for `network`, or None if it is valid.

        Parameters
        ----------
        network
            The network to check.

        Returns
        -------
        str or None
            A description of the first violated condition.

        Raises
        ------
        AutomataError
            If `network` is not a `Network`, and so has no explicit weights.
        """
        if not isinstance(network, Network):
            raise AutomataError(
                f"network must be a Network with explicit weights, not {truncate_repr(network)}"
            )
        try:
            if self.least_gain is not None:
                if any(layer.gain and layer.gain < self.least_gain for layer in network.layers):
                    return f"the certificate holds only for gains from {self.least_gain:g}"
                network = network.with_gain(self.least_gain)
            arrays = self.boxes, self.states, self.successors
            return certificate_checker.find_violation(
                network, self.model, *arrays, all_higher_gains=self.least_gain is not None
            )
        except AutomataError as error:
            return str(error)

    def to_networkx(self) -> Graph:
        """Return a graph with a node per box and an edge per entry of `successors`."""

        graph: Graph = nx.MultiDiGraph(start=0, caption="Boxes of hidden states.")
        for box, (state, row) in enumerate(zip(self.states, self.successors, strict=False)):
            graph.add_node(box, label=f"box {box}: state {state}")
            for action, target in zip(self.model.actions, row.tolist(), strict=False):
                graph.add_edge(box, target, action=action)
        return graph

    def to_dict(self) -> dict[str, Any]:
        """Return the certificate as JSON values, with null for an infinite bound."""
        bounds = self.boxes.astype(object)
        bounds[np.isinf(self.boxes)] = None
        return {
            "model": self.model.to_dict(),
            "least_gain": self.least_gain,
            "states": self.states.tolist(),
            "successors": self.successors.tolist(),
            "boxes": bounds.tolist(),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Construct a certificate from the output of `to_dict`; `check` tests its validity."""
        with wrap_field_errors("certificate"):
            bounds = np.array(fields["boxes"], np.float64, ndmin=3)
            gain = fields["least_gain"]
            return cls(
                get_machine_type(fields["model"]["representation"]).from_dict(fields["model"]),
                np.where(np.isnan(bounds), [-np.inf, np.inf], bounds),
                np.array(fields["states"], np.int32),
                np.array(fields["successors"], np.int32),
                None if gain is None else check_positive("least_gain", gain),
            )

    def __repr__(self) -> str:
        gain_text = "" if self.least_gain is None else f", for gains from {self.least_gain:.3g}"
        return f"<Certificate: {len(self.boxes):,} boxes for {self.model.size_text}{gain_text}>"


def find_certificate(
    network: Network,
    model: Machine,
    check_cancelled: CancelCheck = None,
    effort: float = 1,
    all_higher_gains: bool = False,
) -> Certificate | None:
    """Search for a certificate; with `all_higher_gains`, one that holds at every higher gain."""
    targets, outputs, initial_label = network.encode_model(model)
    box_budget = min(_MAX_BOXES, _MAX_NANOSECONDS // (3 * network.step_cost * len(network.actions)))
    max_boxes = min(int(effort * box_budget), 2**26 // network.state_size) + 2 * targets.size + 1
    # The search uses twice the checker's rounding margins, so the checker accepts its boxes.
    slack = 2 * certificate_checker.SLACK
    propagator = IntervalPropagator(
        network.compiled_rnn,
        2 * certificate_checker.compute_roundoff(network),
        slack,
        all_higher_gains,
    )
    start = certificate_checker.compute_initial_box(network, all_higher_gains, slack)
    unit_ranges = network.unit_kinds
    # The factor 0.999 keeps a saturated unit from occupying a separate cell.
    scales = 0.999 * np.select([unit_ranges == "sigmoid", unit_ranges == "memory"], [1, 0], 0.5)
    is_cell_state = (unit_ranges == "memory").view(np.uint8)
    for n_cells, history_length in _ABSTRACTIONS:
        abstraction = n_cells * scales, is_cell_state, history_length
        arrays = propagator.find_boxes(
            start, initial_label, targets, outputs, *abstraction, max_boxes, check_cancelled
        )
        if arrays is not None:
            certificate = Certificate(model, *arrays, network.gain if all_higher_gains else None)
            if certificate.check(network):
                return certificate
    return None


def critical_gain(network: Network, model: Machine) -> Certificate | None:
    """Return a certificate that `network` equals `model` at every gain from its `least_gain` on.

    Parameters
    ----------
    network
        A network with a neuro gain.
    model
        A total deterministic machine with the network's actions.

    Returns
    -------
    Certificate or None
        Its `least_gain` is the lowest gain that bisection certified, to 0.5%, which is an upper
        bound on the true critical gain. None if no gain is certified, as when the network with hard
        thresholds differs from `model`.

    Raises
    ------
    AutomataError
        If `network` has no neuro gain.

    Examples
    --------
    >>> from automata import neural, worlds
    >>> ones = worlds.tomita(1)
    >>> round(critical_gain(neural.from_machine(ones), ones).least_gain, 1)
    4.0
    """
    if not isinstance(require_network(network), Network) or network.gain is None:
        raise AutomataError("this network has no neuro gain")

    def certify_gain(gain: float) -> Certificate | None:
        return find_certificate(network.with_gain(gain), model, all_higher_gains=True)

    low, high = _MIN_GAIN, max(network.gain, _MIN_GAIN)
    while (best_certificate := certify_gain(high)) is None:
        low, high = high, 4 * high
        if high > _MAX_GAIN:
            return None
    while high > 1.005 * low:
        midpoint = math.sqrt(low * high)
        if certificate := certify_gain(midpoint):
            best_certificate = certificate
            high = midpoint
        else:
            low = midpoint
    return best_certificate
