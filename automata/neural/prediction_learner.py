"""Active learning of a probabilistic automaton from next-symbol distributions.

The table has a tolerance, as in Weiss, Goldberg and Yahav (2019). A trained network differs from
any small automaton on some rare prefix, so states are added in the order of their expected gain,
and only those that reduce the error on a sample are retained.
"""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import breadth_first_order

from automata.neural.prediction_cache import PredictionCache, compute_total_variation
from automata.neural.prediction_sample import Fit, PredictionSample
from automata.neural.prediction_table import PredictionTable
from automata.runtime.arrays import NONE, BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.budget import Budget

# Predictions that differ by less than this are equal up to rounding.
_ROUNDING_ERROR = 1e-5
# The cost of a hypothesis is
# (squared_error + n_states * (_STATE_ERROR * tolerance) ** 2) * n_states ** _SIZE_EXPONENT,
# so a state must reduce the error both in absolute terms and relative to what remains.
_STATE_ERROR = 0.25
_SIZE_EXPONENT = 1.5
# The search ends this many states beyond twice the size of the best hypothesis.
_LOOKAHEAD_STATES = 24
_MAX_COUNTEREXAMPLES = 8
_MAX_REDIRECTED_TRANSITIONS = 100
_MAX_ALTERNATIVE_TARGETS = 3
_MAX_SIMPLIFICATION_ROUNDS = 3
# Larger hypotheses get a cheaper local search.
_MAX_SIMPLIFIED_STATES = 64


class Hypothesis(NamedTuple):
    """A transition table over the states of a `PredictionTable`, and its cost on the sample."""

    #: The mean error if it exceeds the tolerance, and otherwise 0; then the penalized log error.
    cost: tuple[float, float]
    #: The reachable states, in breadth-first order.
    states: Int64Array
    targets: Int32Array


class PredictionLearner:
    """Grows a `PredictionTable`, and keeps the hypothesis with the lowest cost in `best`."""

    def __init__(
        self, cache: PredictionCache, sample: PredictionSample, tolerance: float, budget: Budget
    ) -> None:
        self._cache = cache
        self._sample = sample
        self._tolerance = tolerance
        # Small differences can add up along a sequence, so this may fall below `tolerance`.
        self._split_threshold = max(tolerance, _ROUNDING_ERROR)
        self._state_penalty = (_STATE_ERROR * self._split_threshold) ** 2
        self._budget = budget
        self._table = PredictionTable(cache)
        self._tried_nodes: set[int] = set()
        self._is_exact = False
        self.best = Hypothesis((math.inf, 0), np.zeros(1, np.int64), self._table.build_targets())

    def grow_table(self, max_states: int) -> bool:
        """Add states and suffixes until no more help; return False if `max_states` prevents it."""
        table = self._table
        table.expand_state(0)
        is_exact = False
        while True:
            hypothesis, fit = self._evaluate_targets(table.build_targets())
            self._budget.report_progress(f"{table.n_states:,} states, {len(self._cache):,} queries")
            if self._add_missing_transitions(fit):
                continue
            state_predictions = self._cache.predictions[table.state_nodes]
            errors = self._sample.compute_errors(fit.states, state_predictions)
            # In an automaton, unlike a trained network, many prefixes have identical predictions.
            for differences in (
                errors[~np.isin(self._sample.nodes, table.state_nodes)],
                np.delete(table.max_differences, table.state_rows),
            ):
                is_exact |= 4 * int(np.count_nonzero(differences < 1e-9)) > len(differences)
            is_accurate = not self.best.cost[0]
            has_stalled = table.n_states >= 2 * len(self.best.states) + _LOOKAHEAD_STATES
            if is_accurate and has_stalled and not is_exact:
                return True
            has_row = table.transition_rows != NONE
            frequencies = np.full(len(table.nearest_states), 1e-12)
            frequencies[table.transition_rows[has_row]] += fit.frequencies[has_row]
            gains = frequencies * table.nearest_distances
            gains[table.max_differences <= self._split_threshold] = -1
            row = int(gains.argmax())
            is_large_gain = gains[row] * table.n_states > fit.squared_error / 4
            if not is_large_gain and self._add_distinguishing_suffix(hypothesis.targets, errors):
                continue
            if gains[row] >= 0:
                if table.n_states == max_states:
                    return False
                table.add_state(row)
            elif is_accurate or self._split_threshold <= _ROUNDING_ERROR:
                self._is_exact = is_exact and not hypothesis.cost[0]
                if self._is_exact:
                    self.best = hypothesis
                return True
            else:
                self._split_threshold /= 2
                self._tried_nodes.clear()

    def simplify_best(self) -> None:
        """Lower the cost of `best` by local search from it and from the whole table; no queries."""
        if self._is_exact:
            return
        starts = [self.best]
        if len(self.best.states) < self._table.n_states <= _MAX_SIMPLIFIED_STATES:
            starts.append(self._evaluate_targets(self._table.build_targets())[0])
        for hypothesis in starts:
            for _ in range(_MAX_SIMPLIFICATION_ROUNDS):
                previous = hypothesis
                hypothesis = self._remove_states(hypothesis)
                hypothesis = self._redirect_transitions(hypothesis, _MAX_REDIRECTED_TRANSITIONS)
                if hypothesis is previous:
                    break

    def build_distributions(self) -> Float64Array:
        """Return the next-symbol distribution of each row of ``best.targets``."""
        distributions = self._sample.fit_distributions(self.best.targets).distributions
        unvisited = np.flatnonzero(~distributions.any(axis=1))
        distributions[unvisited] = self._cache.predictions[self._table.state_nodes[unvisited]]
        return distributions

    def _remove_states(self, hypothesis: Hypothesis) -> Hypothesis:
        """Redirect the transitions into each state to other states, where that lowers the cost."""
        for state in hypothesis.states[:0:-1].tolist():
            if state not in hypothesis.states:
                continue
            other_states = hypothesis.states[hypothesis.states != state]
            targets = hypothesis.targets.copy()
            is_incoming = targets == state
            rows = self._table.transition_rows[: len(targets)][is_incoming]
            distances = self._table.get_distances(rows, other_states)
            targets[is_incoming] = other_states[distances.argmin(axis=1)]
            candidate = self._evaluate_targets(targets)[0]
            if candidate.cost >= hypothesis.cost and len(other_states) < _MAX_SIMPLIFIED_STATES:
                candidate = self._redirect_transitions(candidate, 2, is_incoming)
            hypothesis = min(hypothesis, candidate, key=_get_cost)
        return hypothesis

    def _redirect_transitions(
        self, hypothesis: Hypothesis, max_transitions: int, is_selected: BoolArray | bool = True
    ) -> Hypothesis:
        """Try the nearest other targets of the most frequent transitions in `is_selected`."""
        states = hypothesis.states
        rows = self._table.transition_rows[: len(hypothesis.targets)]
        frequencies = self._sample.fit_distributions(hypothesis.targets).frequencies
        frequencies = (frequencies * ((rows != NONE) & is_selected)).ravel()
        indices = np.argsort(-frequencies, kind="stable")[:max_transitions]
        for index in indices[frequencies[indices] > 0].tolist():
            distances = self._table.get_distances(rows.ravel()[[index]], states)[0]
            for target in states[np.argsort(distances, kind="stable")[:_MAX_ALTERNATIVE_TARGETS]]:
                if hypothesis.targets.flat[index] != target:
                    targets = hypothesis.targets.copy()
                    targets.flat[index] = target
                    hypothesis = min(hypothesis, self._evaluate_targets(targets)[0], key=_get_cost)
        return hypothesis

    def _evaluate_targets(self, targets: Int32Array) -> tuple[Hypothesis, Fit]:
        """Return the hypothesis of `targets`, and store it in `best` if its cost is lower."""
        fit = self._sample.fit_distributions(targets)
        mean_error = 0.0
        # By Cauchy-Schwarz, a small squared error implies a mean error within the tolerance.
        if fit.squared_error * fit.distributions.shape[1] > 4 * self._tolerance**2:
            errors = self._sample.compute_errors(fit.states, fit.distributions)
            mean_error = float(self._sample.weights @ errors)
        states = _list_reachable_states(targets)
        log_error = math.log(fit.squared_error + len(states) * self._state_penalty)
        cost = (
            mean_error if mean_error > max(self._tolerance, _ROUNDING_ERROR) else 0.0,
            log_error + _SIZE_EXPONENT * math.log(len(states)),
        )
        hypothesis = Hypothesis(cost, states, targets)
        self.best = min(self.best, hypothesis, key=_get_cost)
        self._budget.check_cancelled()
        return hypothesis, fit

    def _add_missing_transitions(self, fit: Fit) -> bool:
        """Add rows for symbols that are possible in a state, but not after its access sequence."""
        states, codes = np.nonzero((self._table.transition_rows == NONE) & (fit.frequencies > 0))
        if not len(states):
            return False
        indices = [
            ((fit.states == state) & (self._sample.predictions[:, code] > 0)).argmax()
            for state, code in zip(states, codes, strict=True)
        ]
        self._table.add_transitions(states, codes, self._sample.nodes[indices])
        return True

    def _add_distinguishing_suffix(self, targets: Int32Array, errors: Float64Array) -> bool:
        """Find a counterexample in the sample, and add a suffix that exposes a wrong transition."""
        sample, table = self._sample, self._table
        candidates = np.flatnonzero(errors > self._split_threshold)
        candidates = candidates[~np.isin(sample.nodes[candidates], list(self._tried_nodes))]
        # Frequent prefixes are short, and have reliable predictions.
        priorities = sample.weights[candidates] * errors[candidates] ** 4
        order = np.argsort(-priorities, kind="stable")[:_MAX_COUNTEREXAMPLES]
        for node in sample.nodes[candidates[order]].tolist():
            self._tried_nodes.add(node)
            codes = self._cache.symbols.encode(self._cache.prefixes[node]).tolist()
            if table.add_suffix(self._find_suffix(targets, codes)):
                return True
        return False

    def _find_suffix(self, targets: Int32Array, codes: list[int]) -> list[int]:
        """Return the shortest suffix of `codes` at which one transition changes the prediction.

        As in Rivest and Schapire (1993), each prefix is replaced by the access sequence of its
        state. The result is empty if no single replacement exceeds the threshold.
        """
        states = [0]
        for code in codes:
            states.append(int(targets[states[-1], code]))
        state_nodes = self._table.state_nodes
        # Doubling the length limits the queries, which are quadratic in it.
        length = 2
        while length < 4 * len(codes):
            start = max(0, len(codes) - length)
            nodes = state_nodes[states[start:]]
            for index, code in enumerate(codes[start:], 1):
                nodes[:index] = self._cache.get_children(nodes[:index], np.array([code]))
            positions = np.flatnonzero(nodes != NONE)
            predictions = self._cache.predictions[nodes[positions]]
            changes = compute_total_variation(predictions[:-1], predictions[1:])
            if len(large := np.flatnonzero(changes[:-1] > self._split_threshold)):
                return codes[start + positions[large[-1]] + 1 :]
            length *= 2
        return []


def _get_cost(hypothesis: Hypothesis) -> tuple[float, float]:
    return hypothesis.cost


def _list_reachable_states(targets: Int32Array) -> Int64Array:
    offsets = np.arange(0, targets.size + 1, targets.shape[1], dtype=np.int32)
    graph = csr_array((np.ones(targets.size), targets.ravel(), offsets), (len(targets),) * 2)
    return np.asarray(breadth_first_order(graph, 0, return_predecessors=False), np.int64)
