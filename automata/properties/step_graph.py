"""The runs of any finite model, as paths from state 0 of a graph whose edges are steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from automata.data import Alphabet
from automata.machines import DFA, Machine, Moore
from automata.machines.base import require_machine
from automata.machines.counterexample_search import enumerate_first_states
from automata.machines.nfa import determinize_if_nfa
from automata.runtime.arrays import NONE, Float64Array, Int32Array
from automata.runtime.errors import AutomataError
from automata.runtime.validation import require_table_fits
lazy from automata.control import MDP
lazy from automata.stochastic import HMM, POMDP, HiddenAutomaton, Mixture
lazy from automata.stochastic.emissions import Categorical
lazy from automata.stochastic.pdfa import ObservableStateModel

# The expected training count from which a transition between hidden states counts as observed.
_MIN_EXPECTED_COUNT = 0.5
_NO_SYMBOLS = Alphabet((), "observation")


@dataclass
class StepGraph:
    """Parallel edge arrays, sorted by source. The symbols of a sequence model are its `actions`.

    An edge with the action NONE leaves state 0, and shows the observation before the first action.
    """

    actions: Alphabet
    observations: Alphabet
    size: int
    sources: Int32Array
    action_codes: Int32Array
    observation_codes: Int32Array
    targets: Int32Array
    #: Of each edge, given its source and (if there are observations) its action.
    probabilities: Float64Array | None = None
    #: Per state, the probability of ending there, or 1 if it accepts. None if runs do not end.
    ends: Float64Array | None = None
    #: Whether the last state stands for all states that were not enumerated.
    is_truncated: bool = False
    #: Whether the transitions were estimated from data.
    is_learned: bool = False
    has_hidden_states: bool = False

    @property
    def offsets(self) -> Int32Array:
        """The index of each state's first edge, followed by the number of edges."""
        return np.append([0], np.bincount(self.sources, minlength=self.size).cumsum()).astype(
            np.int32
        )


def build_step_graph(model: Any, max_states: int, min_probability: float = 0.0) -> StepGraph:
    """Return the graph of `model`, without the steps that only smoothing allows.

    A model without explicit states is truncated after `max_states` states. Edges whose
    probability is below `min_probability` are omitted.
    """
    model = determinize_if_nfa(model)
    if isinstance(model, Machine):
        return _build_machine_graph(model, max_states)
    if isinstance(model, ObservableStateModel):
        graph = _build_observable_graph(model)
    elif isinstance(model, HiddenAutomaton):
        graph = _build_hidden_automaton_graph(model)
    elif isinstance(model, Mixture):
        graph = _mix_graphs([build_step_graph(member, max_states) for member in model.members])
    elif isinstance(model, HMM | POMDP):
        graph = _build_latent_graph(model)
    elif isinstance(model, MDP):
        graph = _build_mdp_graph(model)
    elif isinstance(representation := getattr(model, "representation", None), str):
        raise AutomataError(f"a model of the type {representation} has no finite graph of steps")
    else:
        return _build_machine_graph(require_machine(model), max_states)
    if min_probability:
        assert graph.probabilities is not None
        is_retained = graph.probabilities >= min_probability
        for name in ("sources", "action_codes", "observation_codes", "targets", "probabilities"):
            setattr(graph, name, getattr(graph, name)[is_retained])
    return graph


def _create_graph(
    actions: Alphabet, observations: Alphabet, size: int, columns: Any, **fields: Any
) -> StepGraph:
    """Sort `columns`: sources, actions, observations, targets and optionally probabilities."""
    arrays = np.broadcast_arrays(*columns)
    order = np.argsort(arrays[0], kind="stable")
    sources, action_codes, codes, targets = (array[order].astype(np.int32) for array in arrays[:4])
    probabilities = arrays[4][order] if arrays[4:] else None
    edges = sources, action_codes, codes, targets, probabilities
    return StepGraph(actions, observations, size, *edges, **fields)


def _build_machine_graph(model: Machine, max_states: int) -> StepGraph:
    targets, outputs = enumerate_first_states(model, max_states)
    size = len(targets)
    sources, actions = np.nonzero(targets != NONE)
    edge_targets = np.minimum(targets[sources, actions], size)
    is_truncated = bool(targets.max() >= size)
    if isinstance(model, DFA):
        ends = np.array(list(model.labels), float)
        columns: list[Any] = [sources, actions, NONE, edge_targets]
        return _create_graph(model.actions, _NO_SYMBOLS, size, columns, ends=ends[model.outputs])
    columns = [sources, actions, outputs[sources, actions], edge_targets]
    if isinstance(model, Moore):
        columns = [sources + 1, actions, columns[2], edge_targets + 1]
        initial_edge: list[Any] = [[0], [NONE], model.outputs[:1], [1]]
        columns = [np.append(*pair) for pair in zip(initial_edge, columns, strict=True)]
        size += 1
    return _create_graph(
        model.actions, model.observations, size + is_truncated, columns, is_truncated=is_truncated
    )


def _build_observable_graph(model: ObservableStateModel) -> StepGraph:
    table = model._backoff_transitions
    size = len(table.backoff_states)
    sources, labels, targets = table.sources, table.labels, table.targets
    if table.counts is not None:
        weights = table.counts.astype(float)
    elif table.backoff_weights.any():
        label_count = table.width * max(1, len(table.actions))
        require_table_fits(size, label_count)
        sources, codes = np.divmod(np.arange(size * label_count), label_count)
        labels = codes.astype(np.int32)
        weights, targets = table.follow_labels(labels, np.arange(len(labels) + 1), sources)
    else:
        weights = table.probabilities
    actions, symbols = np.divmod(labels, table.width)
    groups = sources * max(1, len(table.actions)) + actions
    probabilities = weights / np.maximum(np.bincount(groups, weights)[groups], 1e-300)
    # Swapping two indices makes the start state 0.
    indices = np.arange(size)
    indices[[0, table.start]] = table.start, 0
    is_end = labels == table.end_label
    ends = np.bincount(indices[sources[is_end]], probabilities[is_end], size)
    edges = np.flatnonzero(~is_end & (weights > 0))
    codes_by_role = (actions[edges], symbols[edges]) if table.actions else (symbols[edges], NONE)
    return _create_graph(
        table.actions or table.symbols,
        table.symbols if table.actions else _NO_SYMBOLS,
        size,
        [indices[sources[edges]], *codes_by_role, indices[targets[edges]], probabilities[edges]],
        ends=ends if table.has_ends else None,
        is_learned=table.counts is not None,
    )


def _build_hidden_automaton_graph(model: HiddenAutomaton) -> StepGraph:
    """State 0 is the mixture of the start states, and hidden state s has the index s + 1."""
    start, steps, ends = model.start, model.transitions.transpose(1, 0, 2), model.ends
    if model.support is not None:
        counts = model.support.transpose(1, 0, 2)
        visit_counts = np.maximum(
            counts.sum(axis=(0, 1)), counts.sum(axis=(1, 2)) / np.maximum(1 - ends, 1e-3)
        )
        end_counts = visit_counts * ends
        start = start * (start * end_counts.sum() >= min(_MIN_EXPECTED_COUNT, start.max()))
        start = start / start.sum() if start.any() else model.start
        # The count of a rare symbol may be spread over many transitions.
        thresholds = np.minimum(_MIN_EXPECTED_COUNT, counts.max(axis=(0, 2), keepdims=True) / 2)
        steps = steps * (counts > thresholds)
        ends = ends * (end_counts >= _MIN_EXPECTED_COUNT)
    steps = np.concatenate([np.tensordot(start, steps, 1)[None], steps])
    ends = np.append([start @ ends], ends)
    totals = np.maximum(steps.sum(axis=(1, 2)) + ends, 1e-300)
    sources, symbols, targets = indices = np.nonzero(steps)
    return _create_graph(
        model.symbols,
        _NO_SYMBOLS,
        model.size + 1,
        [sources, symbols, NONE, targets + 1, steps[indices] / totals[sources]],
        ends=ends / totals,
        is_learned=model.support is not None,
        has_hidden_states=True,
    )


def _mix_graphs(graphs: list[StepGraph]) -> StepGraph:
    """Return the disjoint union, after a state 0 with the average of the start states' edges."""
    offsets = np.cumsum([1, *(graph.size for graph in graphs)])
    blocks: list[tuple[Any, ...]] = []
    for graph, offset in zip(graphs, offsets, strict=False):
        assert graph.probabilities is not None
        codes, targets, is_initial = graph.action_codes, graph.targets + offset, graph.sources == 0
        blocks.append((graph.sources + offset, codes, targets, graph.probabilities))
        initial_columns = graph.sources, codes, targets, graph.probabilities / len(graphs)
        blocks.append(tuple(column[is_initial] for column in initial_columns))
    sources, codes, targets, probabilities = map(np.concatenate, zip(*blocks, strict=True))
    ends = [graph.ends for graph in graphs if graph.ends is not None]
    return _create_graph(
        graphs[0].actions,
        _NO_SYMBOLS,
        int(offsets[-1]),
        [sources, codes, NONE, targets, probabilities],
        ends=np.concatenate([[np.mean([row[0] for row in ends])], *ends]) if ends else None,
        is_learned=any(graph.is_learned for graph in graphs),
        has_hidden_states=any(graph.has_hidden_states for graph in graphs),
    )


def _build_latent_graph(model: HMM | POMDP) -> StepGraph:
    """State 0 is the mixture of the start states, and hidden state s has the index s + 1."""
    parameters = model._hmm_parameters
    if not isinstance(parameters.emissions, Categorical):
        raise AutomataError("the model emits real numbers, so it has no finite graph of steps")
    symbols, actions, _ = model.signature
    transitions = np.concatenate(
        [parameters.first_step_probabilities[:, None], parameters.transitions], axis=1
    )
    emissions = np.broadcast_to(
        parameters.emissions.probabilities, (len(transitions), model.size, len(symbols))
    )
    require_table_fits(int(np.count_nonzero(transitions)), int((emissions > 0).sum(axis=2).max()))
    blocks = []
    for action, (matrix, table) in enumerate(zip(transitions, emissions, strict=True)):
        for target in range(model.size):
            rows, codes = np.flatnonzero(matrix[:, target]), np.flatnonzero(table[target])
            weights = np.outer(matrix[rows, target], table[target, codes]).ravel()
            codes_by_role: tuple[Any, Any] = (action, np.tile(codes, len(rows)))
            if not actions:
                codes_by_role = (codes_by_role[1], NONE)
            columns = rows.repeat(len(codes)), *codes_by_role, target + 1, weights
            blocks.append(np.broadcast_arrays(*columns))
    return _create_graph(
        actions or symbols,
        symbols if actions else _NO_SYMBOLS,
        model.size + 1,
        list(map(np.concatenate, zip(*blocks, strict=True))),
        is_learned=isinstance(model, HMM),
        has_hidden_states=True,
    )


def _build_mdp_graph(model: MDP) -> StepGraph:
    """A step observes the state that it enters. State s has the index s + 1."""
    matrix = model.moves.tocoo()
    is_possible = matrix.data > 0
    actions, sources = np.divmod(matrix.row[is_possible], model.size)
    targets, starts = matrix.col[is_possible], np.flatnonzero(model.start)
    initial_edges = np.broadcast_arrays(0, NONE, starts, starts + 1, model.start[starts])
    edges = sources + 1, actions, targets, targets + 1, matrix.data[is_possible]
    columns = list(map(np.append, initial_edges, edges, strict=True))
    return _create_graph(model.actions, model.states, model.size + 1, columns)
