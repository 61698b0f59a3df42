"""The expected transition counts of an automaton with hidden states, and operations on them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from automata._core.stochastic.expected_counts import sum_log_rising
from automata.runtime.arrays import Float64Array

# The Dirichlet parameter of each entry. A small one favours sparse distributions.
_PRIORS = 0.003, 0.01, 0.03, 0.1, 0.3, 1.0
_NOISE_SHAPE = 0.3
_MIN_VISITS = 1.0
_TINY_COUNT = 1e-4


@dataclass(frozen=True, eq=False)
class HiddenCounts:
    """Counts by ``[label][source][target]``.

    The last two labels are the end of a sequence, whose target is state 0, and its start, whose
    source is state 0. So every path leads from state 0 to state 0.
    """

    table: Float64Array
    #: Whether the target is independent of the symbol, which makes the model an HMM.
    is_tied: bool

    @property
    def size(self) -> int:
        """The number of states."""
        return int(self.table.shape[1])

    @cached_property
    def emissions(self) -> Float64Array:
        """The counts by ``[state][symbol]``; the last column is the end."""
        return np.asarray(self.table[:-1].sum(axis=2).T)

    @cached_property
    def visits(self) -> Float64Array:
        """The count of each state."""
        return np.asarray(self.emissions.sum(axis=1))

    @cached_property
    def _factors(self) -> tuple[Float64Array, Float64Array, Float64Array]:
        """The counts of the emissions, the targets and the start; each row is a distribution."""
        targets = self.table[:-2]
        targets = targets.sum(axis=0, keepdims=True) if self.is_tied else targets
        return self.emissions, targets, self.table[-1, 0]

    def estimate_weights(self, pseudocount: float, discount: float = 0.0) -> Float64Array:
        """Return probabilities in the layout of `table`: the M-step.

        A count far above `discount` is reduced by it, and one far below it vanishes.
        """
        smoothed = (
            (counts * counts / (counts + discount) if discount else counts) + pseudocount
            for counts in self._factors
        )
        emissions, targets, start = (rows / rows.sum(axis=-1, keepdims=True) for rows in smoothed)
        weights = np.zeros_like(self.table)
        np.multiply(emissions.T[:-1, :, None], targets, out=weights[:-2])
        weights[-2, :, 0], weights[-1, 0] = emissions[:, -1], start
        return weights

    def compute_count_nats(self) -> float:
        """Return the Dirichlet-multinomial code length of paths with these counts."""
        nats = 2 * math.log(self.size + 1) + math.log(2)
        for counts in self._factors:
            totals, width = counts.sum(axis=-1).ravel(), counts.shape[-1]
            is_tiny = counts < _TINY_COUNT
            entries, tiny_total = counts[~is_tiny], counts[is_tiny].sum()
            nats += math.log(len(_PRIORS)) + min(
                sum_log_rising(prior * width, totals)
                - sum_log_rising(prior, entries)
                # The log-gamma function is convex, and its slope at p exceeds log(p) - 1 / p.
                + tiny_total * (1 / prior - math.log(prior))
                for prior in _PRIORS
            )
        return float(nats)

    def compute_parameter_nats(self, weights: Float64Array) -> float:
        """Return the code length of these paths beyond their log-likelihood under `weights`.

        If the counts are the E-step of `weights`, this minus the log-likelihood of the data is the
        variational bound on the length of the data's Bayesian mixture code.
        """
        is_used = (self.table > 0) & (weights > 0)
        return self.compute_count_nats() + float(self.table[is_used] @ np.log(weights[is_used]))

    def drop_unused_states(self) -> Self:
        """Return the counts of the visited states, ordered by decreasing count."""
        order = np.argsort(-self.visits, kind="stable")
        order = order[: max(1, np.count_nonzero(self.visits >= _MIN_VISITS))]
        return self.map_states(np.eye(self.size)[:, order])

    def map_states(self, shares: Float64Array) -> Self:
        """Return the counts in which new state j has the fraction ``shares[i, j]`` of state i."""
        size = shares.shape[1]
        table = np.zeros((len(self.table), size, size))
        table[:-2] = shares.T @ self.table[:-2] @ shares
        table[-2, :, 0] = self.table[-2, :, 0] @ shares
        table[-1, 0] = self.table[-1, 0] @ shares
        return replace(self, table=table)

    def merge_states(self, retained: int, removed: int) -> Self:
        """Return the counts with those of `removed` moved to `retained`; indices are unchanged."""
        shares = np.eye(self.size)
        shares[removed] = shares[retained]
        return self.map_states(shares)

    def split_states(self, states: np.ndarray, rng: np.random.Generator) -> Self:
        """Return the counts with a copy of each of `states`, which takes a random part of it."""
        shares = np.hstack([np.eye(self.size), np.eye(self.size)[:, states]])
        split = self.map_states(shares / shares.sum(axis=1, keepdims=True))
        copies = np.arange(self.size, split.size)
        table = split.table
        # The copies differ in the labels that enter them, and in the labels that they emit.
        shape = len(table) - 2, split.size, len(states)
        entering = rng.uniform(-0.9, 0.9, (1, *shape[1:]) if self.is_tied else shape)
        table[:-2, :, states] *= 1 + entering
        table[:-2, :, copies] *= 1 - entering
        leaving = rng.uniform(-0.5, 0.5, (len(table) - 1, len(states), 1))
        table[:-1, states] *= 1 + leaving
        table[:-1, copies] *= 1 - leaving
        return split

    def add_noise(self, fraction: float, rng: np.random.Generator) -> Self:
        """Return the counts with `fraction` more of each symbol and start, to random targets."""
        noise = rng.gamma(_NOISE_SHAPE, size=self.table.shape) + 1e-9
        if self.is_tied:
            noise[:-2] = noise[0]
        noise *= (fraction * self.table.sum(axis=2) / noise.sum(axis=2))[:, :, None]
        noise[-2] = 0
        return replace(self, table=self.table + noise)

    def estimate_merge_losses(self, *, use_past: bool) -> Float64Array:
        """Return, for each pair, the approximate nats lost on the next or previous two labels."""
        table = self.table[:-2].transpose(0, 2, 1) if use_past else self.table[:-2]
        boundary = self.table[-1, 0] if use_past else self.table[-2, :, 0]
        first_labels = np.column_stack([table.sum(axis=2).T, boundary])
        totals = first_labels.sum(axis=1, keepdims=True) + 1e-9
        pairs = (table @ (first_labels / totals)).transpose(1, 0, 2).reshape(self.size, -1)
        roots = np.sqrt(np.column_stack([pairs, boundary]) / totals)
        return np.asarray(4 * (1 - roots @ roots.T) * totals * totals.T / (totals + totals.T))
