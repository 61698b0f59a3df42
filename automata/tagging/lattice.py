"""Lattices: the distribution of a tagger over the labellings of a batch of sentences."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from automata._core.tagging.linear_float64 import apply_softmax
from automata.runtime.arrays import NONE, BoolArray, Float64Array, Int32Array
from automata.stochastic import Steps, Trellis

# Replaces a score of -inf, so that a pruned label is used if no other labelling is legal.
_PRUNED_SCORE = -1e9


@dataclass
class Lattice:
    """Weighted state paths. The states are the labels, unless `outputs` maps states to labels."""

    #: The log emission scores, as [token][state].
    emissions: Float64Array
    steps: Steps
    #: None if the tokens are independent.
    trellis: Trellis | None = None
    #: The probability of each label, as [token][state][label].
    outputs: Float64Array | None = None
    #: The legal label pairs from `create_constraints`. They affect only the decoders.
    constraints: BoolArray | None = None

    def decode_best_path(self) -> Int32Array:
        """Return the label codes on the Viterbi path of each sentence."""
        if self.constraints is not None:
            if self.outputs is not None:
                return self.decode_scores(_compute_log(self.compute_marginals()))
            emissions = np.nan_to_num(self.emissions, neginf=_PRUNED_SCORE)
            codes = self._create_decoding_trellis().viterbi(emissions, self.steps)[0]
            if codes.min(initial=0) == NONE:
                # The label set has no legal labelling of this length.
                unconstrained = replace(self, constraints=None).decode_best_path()
                return np.where(codes == NONE, unconstrained, codes)
            return codes
        if self.trellis is None:
            return argmax_rows(self.emissions)
        if self.outputs is None:
            return self.trellis.viterbi(self.emissions, self.steps)[0]
        states = self.trellis.viterbi(
            self.emissions + _compute_log(self.outputs.max(axis=2)), self.steps
        )[0]
        return argmax_rows(self.outputs[np.arange(len(states)), states])

    def decode_scores(self, scores: Float64Array) -> Int32Array:
        """Return the legal label codes with the largest sum of `scores`, `[token][label]`."""
        steps = Steps(self.steps.offsets)
        return Lattice(scores, steps, constraints=self.constraints).decode_best_path()

    def find_best_paths(self, n: int) -> tuple[Int32Array, Float64Array]:
        """Return the legal paths `[rank][token]` and log probabilities `[sentence][rank]`."""
        paths, scores = self._create_decoding_trellis().n_best(self.emissions, self.steps, n)
        return paths, np.minimum(scores - self.compute_log_partitions()[:, None], 0)

    def compute_marginals(self) -> Float64Array:
        """Return the marginal label probabilities, as `[token][label]`."""
        states = self._compute_posteriors()
        return states if self.outputs is None else np.einsum("ts,tsl->tl", states, self.outputs)

    def restrict_labels(self, allowed_labels: BoolArray) -> Self:
        """Return the distribution conditioned on the mask `allowed_labels`, [token][label]."""
        if self.outputs is None:
            return replace(self, emissions=np.where(allowed_labels, self.emissions, -np.inf))
        outputs = self.outputs * allowed_labels[:, None]
        totals = outputs.sum(axis=2)
        outputs /= np.where(totals > 0, totals, 1)[..., None]
        return replace(self, emissions=self.emissions + _compute_log(totals), outputs=outputs)

    def compute_log_partitions(self) -> Float64Array:
        """Return the log partition function of each sentence."""
        if self.trellis is not None:
            return self.trellis.log_totals(self.emissions, self.steps)
        sentence_indices = np.repeat(np.arange(len(self.steps)), self.steps.lengths)
        token_totals = np.logaddexp.reduce(self.emissions, axis=1)
        return np.bincount(sentence_indices, token_totals, len(self.steps)).astype(np.float64)

    def compute_survival_probabilities(self, label: int) -> Float64Array:
        """Return, for each token, the probability that `label` occurs neither at nor before it."""
        n_labels = (self.emissions if self.outputs is None else self.outputs).shape[-1]
        restricted = self.restrict_labels((np.arange(n_labels) != label)[None])
        trellis = self._get_trellis()
        beliefs, log_steps = trellis.filter(self.emissions, self.steps)
        restricted_beliefs, restricted_log_steps = trellis.filter(restricted.emissions, self.steps)
        # The past and future of a token are independent given its state. So the fraction of each
        # state's forward weight that avoids `label` is weighted by the state's posterior.
        differences = np.maximum(restricted_log_steps - log_steps, -1e4)
        sums = np.append(0, differences.cumsum())
        log_ratios = sums[1:] - np.repeat(sums[self.steps.offsets[:-1]], self.steps.lengths)
        fractions = np.exp(
            log_ratios[:, None] + _compute_log(restricted_beliefs) - np.log(beliefs.clip(1e-300))
        )
        result: Float64Array = (fractions.clip(0, 1) * self._compute_posteriors()).sum(axis=1)
        return result

    def _get_trellis(self) -> Trellis:
        n_states = self.emissions.shape[1]
        return self.trellis or Trellis(np.zeros(n_states), np.zeros((n_states, n_states)), log=True)

    def _create_decoding_trellis(self) -> Trellis:
        trellis, is_legal = self._get_trellis(), self.constraints
        if is_legal is None:
            return trellis
        return trellis._restrict(is_legal[-1, :-1], is_legal[:-1, :-1], is_legal[:-1, -1])

    def _compute_posteriors(self) -> Float64Array:
        if self.trellis is not None:
            return self.trellis.posteriors(self.emissions, self.steps)[0]
        probabilities = self.emissions.copy()
        apply_softmax(probabilities)
        return probabilities


def argmax_rows(table: Float64Array) -> Int32Array:
    """Return the column index of the maximum of each row of `table`."""
    return np.asarray(table.argmax(axis=1), np.int32)


def _compute_log(values: Float64Array) -> Float64Array:
    with np.errstate(divide="ignore"):
        return np.log(values)
