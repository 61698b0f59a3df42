"""Initial weights that encode an inferred automaton, after Omlin and Giles (1996)."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from automata.data import Data, Traces
from automata.merging.completion import add_self_loops
from automata.neural.training_forest import Weights
from automata.runtime.arrays import NONE, Int64Array
from automata.runtime.errors import LimitError
lazy from automata.search import infer

# The lead of the correct score, which gives a loss of about exp(-8) per wrong label.
_SCORE_MARGIN = 8


@dataclass(frozen=True)
class Rules:
    """An automaton with one unit per state, of which unit 0 is active at the start.

    A state of the inferred automaton is split by the label of the transition into it, and in an
    Elman network also by its action.
    """

    #: ``[unit][action]``
    successors: Int64Array
    labels: Int64Array

    @classmethod
    def from_data(cls, data: Data, second_order: bool, **options: Any) -> Self | None:
        """Return the rules that `infer` finds with `options`, or None if none generalize."""
        is_system = isinstance(data, Traces)
        try:
            result = infer(data, "mealy" if is_system else None, noise=False, **options)
        except LimitError:
            return None
        if not result.generalizes:
            return None
        model = result.model
        columns = model.actions.encode(data.actions)
        targets, outputs = (table.take(columns, 1) for table in model.mealy_table(model.size))
        codes = data.observations.lookup(model.observations).clip(0)
        actions = np.arange(len(columns)) * (not second_order)
        keys = np.broadcast_arrays(add_self_loops(targets), codes[outputs.clip(0)], actions)
        units, successors = np.unique(np.reshape(keys, (3, -1)), axis=1, return_inverse=True)
        states, labels, _ = units
        initial_label = NONE if is_system else model.outputs[0]
        return cls(
            1 + successors.reshape(targets.shape)[np.append(0, states)],
            np.append(codes[max(0, initial_label)], labels),
        )

    @property
    def n_units(self) -> int:
        return len(self.labels)

    def write_weights(self, weights: Weights, gain: float) -> None:
        """Overwrite `weights`, which have at least `n_units` units; any others stay inactive."""
        matrices, biases, start, head, head_biases = weights
        for array in weights:
            array[:] = 0
        # Each inactive unit has a value of about exp(-strength * gain / 2), and all may feed one.
        strength = (2 * math.log(len(start)) + 10) / gain
        units, actions = np.indices(self.successors.shape)
        matrices[actions % len(matrices), self.successors, units] = strength
        biases[:] = -1.5 * strength
        biases[actions, self.successors] = -0.5 * strength
        start[:] = -0.5 * strength
        start[0] = 0.5 * strength
        if len(head) == 1:
            head[0, : self.n_units] = 2 * _SCORE_MARGIN * self.labels
            head_biases[:] = -_SCORE_MARGIN
        else:
            head[self.labels, np.arange(self.n_units)] = _SCORE_MARGIN
