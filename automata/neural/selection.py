"""The choice among candidate automata, by description length or by a tolerance."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from automata.machines import Machine, Moore
from automata.neural.extraction_result import Extraction
from automata.neural.labelled_words import compute_label_depths
from automata.neural.verification import Verifier
from automata.runtime.arrays import Float64Array
lazy from automata.search.description_length import compute_baseline_bits, fit_target_code
lazy from automata.search.mdl import compute_error_bits

# If every candidate is refuted, the network drifts on long words. A word's weight then falls by
# this factor for each symbol beyond `Verifier.short_length`.
_WEIGHT_DECAY = 0.6
# An automaton explains the user's words if, relative to their bits without a model, its total bits
# and the bits of its errors are below these ratios.
_MAX_TOTAL_RATIO = 0.8
_MAX_DATA_ERROR_RATIO = 0.2
# The same limit on the errors where the user's words alone are too few.
_MAX_SAMPLE_ERROR_RATIO = 0.7
# Where the user's words are explained, the bits of errors on generated words are scaled by this.
_GENERATED_WEIGHT = 0.1
_MAX_PROBES = 30
# The fraction of probes that may fail at no cost, since they look for gross errors.
_PROBE_TOLERANCE = 0.01


class Selection:
    """Ranks the models that a `Verifier` has recorded so far."""

    def __init__(self, verifier: Verifier, max_states: int | None, tolerance: float | None) -> None:
        self._verifier = verifier
        self._sample = verifier.sample
        self._comparisons = {model: verifier.compare_on_sample(model) for model in verifier.methods}
        self._model_bits = {model: _compute_model_bits(model) for model in verifier.methods}
        self._eligible = [
            model for model in verifier.methods if max_states is None or model.size <= max_states
        ]
        self._total_bits: dict[Machine, float] = {}
        self._weights = self._compute_weights()
        #: Whether `model` explains the labels or meets the tolerance; if not, it is the closest.
        self.is_adequate = True
        self._tolerance = tolerance
        self.model = self._select_model()

    def probe_leaders(self) -> None:
        """Probe the model with the shortest description, until that is a probed one."""
        verifier = self._verifier
        for _ in range(_MAX_PROBES):
            leader = min(self._eligible, key=self._total_bits.__getitem__)
            if leader in verifier.probes or not isinstance(leader, Moore):
                return
            verifier.probe_model(leader)
            self.model = self._select_model()

    def _select_model(self) -> Machine:
        model = self._select_shortest_description()
        if self._tolerance is not None:
            model = self._select_smallest(self._tolerance)
        self.is_adequate = model is not None
        return min(self._eligible, key=self._get_fidelity_key) if model is None else model

    def _is_refuted(self, model: Machine) -> bool:
        return bool(self._comparisons[model].n_errors) or self._verifier.is_refuted(model)

    def _get_fidelity_key(self, model: Machine) -> tuple[int, bool, int]:
        return self._comparisons[model].n_errors, self._is_refuted(model), model.size

    def _select_shortest_description(self) -> Machine | None:
        """Return the model with the fewest total bits, or None if the labels are unexplained."""
        is_user_label = np.arange(len(self._weights)) < self._verifier.n_user_labels
        data_bits, data_baseline_bits = self._compute_error_bits(is_user_label.astype(float))
        min_bits = min(self._model_bits[model] + bits for model, bits in data_bits.items())
        if min_bits < _MAX_TOTAL_RATIO * data_baseline_bits:
            # The network may be arbitrary away from the user's words, so the cost of other words
            # is capped.
            sample_bits, _ = self._compute_error_bits(self._weights * ~is_user_label)
            model = self._rank_models(
                {
                    key: bits + min(_GENERATED_WEIGHT * sample_bits[key], min_bits)
                    for key, bits in data_bits.items()
                },
                max_probe_bits=min_bits,
            )
            return model if data_bits[model] <= _MAX_DATA_ERROR_RATIO * data_baseline_bits else None
        sample_bits, baseline_bits = self._compute_error_bits(self._weights)
        model = self._rank_models(sample_bits, max_probe_bits=math.inf)
        is_explained = sample_bits[model] <= _MAX_SAMPLE_ERROR_RATIO * baseline_bits and (
            data_bits[model] <= max(_MAX_DATA_ERROR_RATIO * data_baseline_bits, 0)
        )
        return model if is_explained else None

    def _compute_weights(self) -> Float64Array:
        verifier = self._verifier
        depths = compute_label_depths(self._sample)
        weights = np.ones(len(depths))
        if all(self._is_refuted(model) for model in verifier.results):
            weights = _WEIGHT_DECAY ** (depths - verifier.short_length).clip(0)
            if verifier.data is None:
                weights *= verifier.confidence**2
            # Training data often lacks the empty word.
            weights[depths == 0] = 0
            weights[: verifier.n_user_labels] = 1
        return weights

    def _compute_error_bits(self, weights: Float64Array) -> tuple[dict[Machine, float], float]:
        """Return the bits that list each model's errors, and the entropy of the labels."""
        counts = np.bincount(self._sample.observation_codes, weights)
        counts = counts[counts > 0]
        total_weight = float(weights.sum())
        # Beyond this weight of errors, the code would get shorter again.
        max_error_weight = total_weight * (1 - 1 / max(2, len(counts)))
        error_bits = {
            model: compute_error_bits(
                min(weights[comparison.is_error].sum(), max_error_weight), total_weight, len(counts)
            )
            for model, comparison in self._comparisons.items()
        }
        return error_bits, float(-counts @ np.log2(counts / total_weight))

    def _rank_models(self, error_bits: dict[Machine, float], max_probe_bits: float) -> Machine:
        for model, bits in error_bits.items():
            if probe := self._verifier.probes.get(model):
                n_words = len(probe.is_error)
                n_errors = np.clip(probe.n_errors - _PROBE_TOLERANCE * n_words, 0, n_words / 2)
                bits += min(compute_error_bits(n_errors, n_words, 2), max_probe_bits)
            # Rounded, so that floating-point noise cannot break a tie.
            self._total_bits[model] = round(self._model_bits[model] + bits, 6)
        return min(
            self._eligible,
            key=lambda model: (self._total_bits[model], self._get_fidelity_key(model)),
        )

    def _select_smallest(self, tolerance: float) -> Machine | None:
        """Return the smallest model whose error rate on each label is at most `tolerance`."""

        def is_within_tolerance(model: Machine) -> bool:
            matched, totals = self._comparisons[model].count_labels()
            is_close = bool((totals - matched <= tolerance * totals).all())
            return is_close and (tolerance > 0 or not self._is_refuted(model))

        models = filter(is_within_tolerance, self._eligible)
        return min(
            models, key=lambda model: (model.size, self._get_fidelity_key(model)), default=None
        )

    def list_shortest(self, count: int) -> list[Machine]:
        """Return the `count` models with the shortest descriptions."""
        return sorted(self._total_bits, key=self._total_bits.__getitem__)[:count]

    def build_result(self) -> Extraction:
        """Return the selected model's result, with the Pareto front of size and fidelity."""
        front: list[Machine] = []
        for model in sorted(
            self._comparisons, key=lambda model: (model.size, self._get_fidelity_key(model))
        ):
            if not front or self._get_fidelity_key(model) < self._get_fidelity_key(front[-1]):
                front.append(model)
        alternatives = tuple(self._measure_model(model) for model in front if model != self.model)
        return replace(self._measure_model(self.model), _alternatives=alternatives)

    def _measure_model(self, model: Machine) -> Extraction:
        result = self._verifier.measure_agreement(self._verifier.get_result(model))
        return replace(result, total_bits=self._total_bits[model])


def _compute_model_bits(model: Any) -> float:
    """Return the bits of the tables, which may omit the transitions to a sink."""
    targets = model.targets
    sources, actions = np.indices(targets.shape)
    bits = fit_target_code(sources.ravel(), actions.ravel(), targets.ravel()).bits
    if model.size > 1 and len(sinks := np.flatnonzero((targets == sources).all(axis=1))):
        is_listed = targets != sinks[0]
        flag_counts = np.bincount(np.delete(is_listed, sinks[0], 0).ravel(), minlength=2)
        if is_listed.any():
            code = fit_target_code(sources[is_listed], actions[is_listed], targets[is_listed])
            bits = min(bits, code.bits + compute_baseline_bits(flag_counts))
    return float(bits + model.outputs.size * math.log2(len(model.observations)))
