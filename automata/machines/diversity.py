"""The diversity-based representation of Rivest and Schapire (1994)."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from automata._core.machines import retargeting
from automata._core.machines.vector_updates import GatherUpdate, Update
from automata.data import Data, Symbol, Traces
from automata.machines import code_length
from automata.machines.history_system import HistorySystem
from automata.machines.open_targets import OPEN_OUTPUT, OpenLevels, compute_work_limit
from automata.machines.state_outputs import (
    init_labelled_model,
    minimize_labelled,
    require_all_edges,
    require_all_labelled,
)
from automata.machines.tabular import compute_equivalence_classes
from automata.runtime.arrays import Int32Array, Int64Array
from automata.runtime.pickling import pickle_as_state


@pickle_as_state("machines.diversity")
class Diversity(HistorySystem):
    """An update graph of tests, each holding the last observation of some word of actions.

    On an action, every test takes the value of its source for that action, all at once. The
    observation is the new value of the root, the test of the empty word.

    Parameters
    ----------
    sources
        ``{test: {action: the test whose value it takes}}``, with every action for every test.
    initial
        ``{test: its value at the start}``. Optional for a root that is no test's source.
    root
        By default the first test.
    actions, observations
        Symbols to declare, in this order, whether or not they are used.

    Examples
    --------
    >>> swap = {"front": {"turn": "back"}, "back": {"turn": "front"}}
    >>> Diversity(swap, {"front": "heads", "back": "tails"}).run(["turn"] * 3)
    ['tails', 'heads', 'tails']
    """

    representation = "diversity"
    unit = "test"

    def __init__(
        self,
        sources: Mapping[Any, Mapping[Any, Symbol]],
        initial: Mapping[Any, Symbol],
        root: Symbol | None = None,
        *,
        actions: Iterable[Symbol] | None = None,
        observations: Iterable[Symbol] | None = None,
    ) -> None:
        init_labelled_model(self, sources, initial, root, actions, observations)

    @cached_property
    def bits(self) -> int:
        return code_length.compute_labelled_graph_bits(
            self.size, len(self.actions), len(self.observations)
        )

    def minimize(self) -> Self:
        return minimize_labelled(self)

    @property
    def _initial_state(self) -> Int32Array:
        return self.outputs

    @cached_property
    def _update(self) -> Update:
        return GatherUpdate(self._sources)

    def _get_columns(
        self, action_codes: Int32Array, observed: Int32Array, offsets: Int64Array
    ) -> Int32Array:
        return action_codes

    def _get_output_indices(self, nodes: Int32Array, action_codes: Int32Array) -> Int32Array:
        return nodes

    def _find_open_targets(self, data: Data) -> OpenLevels:
        assert self.support is not None
        if self.size * self.targets.size > compute_work_limit(0):
            return np.where(self.support.edges, OPEN_OUTPUT, 0).astype(np.int8)
        action_codes, _ = self._encode_data(data, Traces)
        graph = self.targets, self.outputs, compute_equivalence_classes(self.targets, self.outputs)
        steps = action_codes, self.run_codes(action_codes, data.offsets), data.offsets
        # A backward path is as long as its episode, so long episodes need a higher limit.
        max_work = 5 * compute_work_limit(len(action_codes))
        return retargeting.find_open_sources(*graph, *steps, self.support.edges, max_work)

    def _validate_tables(self) -> None:
        require_all_labelled(self)
        require_all_edges(self)
