"""The base of Diversity models and suffix trees, whose outputs are found by reading backwards.

In a forward run the state is a vector: for each node, the end of the backward path from that node
through the history. Each step is a gather on that vector.
"""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from automata._core.machines import transition_table
from automata._core.machines.vector_updates import GatherUpdate
from automata.data import Data, Traces
from automata.machines.base import Support, make_single_offsets
from automata.machines.tabular import TabularMachine
from automata.machines.vector_system import VectorSystem
from automata.runtime.arrays import NONE, BoolArray, Int32Array, Int64Array


class HistorySystem(VectorSystem, TabularMachine):
    """A system whose step gathers the entries of its state vector along its graph's edges."""

    @abstractmethod
    def _get_columns(
        self, action_codes: Int32Array, observed: Int32Array, offsets: Int64Array
    ) -> Int32Array:
        """Return, for each step, the column of `targets` at which its backward path starts."""

    @abstractmethod
    def _get_output_indices(self, nodes: Int32Array, action_codes: Int32Array) -> Int32Array:
        """Return each output's flat index in `outputs`, given the end `nodes` of the paths."""

    @cached_property
    def _sources(self) -> Int32Array:
        """The transpose of `targets`, with self-loops in place of missing edges."""
        nodes = np.arange(len(self.targets), dtype=np.int32)
        return np.ascontiguousarray(np.where(self.targets.T == NONE, nodes, self.targets.T))

    def _flag_guesses(self, action_codes: Int32Array, outputs: Int32Array) -> BoolArray:
        if self.support is None:
            return np.zeros(len(outputs), bool)
        # Redirect every guessed edge to an added absorbing node.
        sink = len(self.targets)
        is_guess = (self.support.edges == 0) & (self.targets != NONE)
        if self.open_targets is not None:
            is_guess |= self.open_targets > 0
        sources = np.pad(np.where(is_guess.T, sink, self._sources), ((0, 0), (0, 1)))
        sources[:, sink] = sink
        offsets = make_single_offsets(action_codes)
        end_nodes = _find_path_ends(
            sources, self._get_columns(action_codes, outputs, offsets), offsets
        )
        entries = self._get_output_indices(np.where(end_nodes == sink, 0, end_nodes), action_codes)
        flags: BoolArray = (end_nodes == sink) | (self.support.outputs.ravel()[entries] == 0)
        return flags

    def _count_support(self, data: Data) -> Support:
        action_codes, _ = self._encode_data(data, Traces)
        outputs = self.run_codes(action_codes, data.offsets)
        columns = self._get_columns(action_codes, outputs, data.offsets)
        end_nodes = _find_path_ends(self._sources, columns, data.offsets)
        output_counts = np.bincount(
            self._get_output_indices(end_nodes, action_codes), minlength=self.outputs.size
        )
        edge_counts = transition_table.count_backward_reads(self.targets, columns, data.offsets)
        return Support(edge_counts, output_counts.reshape(self.outputs.shape))


def _find_path_ends(sources: Int32Array, columns: Int32Array, offsets: Int64Array) -> Int32Array:
    nodes = np.arange(sources.shape[1], dtype=np.int32)
    return GatherUpdate(np.ascontiguousarray(sources)).run(nodes, columns, offsets)[0]
