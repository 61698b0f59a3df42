"""Proof that a network equals an automaton on every word up to a length."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from automata.machines import Machine
from automata.neural import certificate_checker
from automata.neural.base import CancelCheck
from automata.neural.certificates import find_certificate
from automata.neural.clustering import compute_cell_keys
from automata.neural.counterexample_search import compute_max_steps
from automata.neural.exhaustive_search import ExhaustiveSearch
from automata.neural.extraction_result import Extraction
from automata.neural.labelled_words import MAX_BATCH_VALUES
from automata.neural.network import Network
from automata.neural.verification import Verifier
from automata.neural.word_classifiers import BlackBox
from automata.runtime.arrays import NONE, Float64Array, Int32Array
from automata.runtime.budget import Cancelled

# Limits at effort=1: estimated nanoseconds for enumeration and for all grids of boxes, and the
# words that a black box is asked.
_MAX_ENUMERATION_NANOSECONDS = 30_000_000_000
_MAX_BOX_NANOSECONDS = 10_000_000_000
_MAX_QUERIES = 2_200_000
# The estimated nanoseconds for one step of one box in NumPy, per hidden value, and for one level.
_BOX_NANOSECONDS_PER_VALUE = 600
_LEVEL_NANOSECONDS = 200_000
_STEP_OVERHEAD_NANOSECONDS = 100
_GRID_SIZES = 4, 8, 16, 32, 64, 256
_BOX_BATCH_SIZE = 1024


class _BoxSearch:
    """Encloses the hidden states after all words of each length in boxes, one per grid cell."""

    def __init__(
        self, network: Network, model: Machine, effort: float, check_cancelled: CancelCheck
    ) -> None:
        self._network = network
        self._check_cancelled = check_cancelled
        self._targets, self._outputs, _ = network.encode_model(model)
        self._box_nanoseconds = (
            _BOX_NANOSECONDS_PER_VALUE * network.state_size + 4 * network.step_cost
        )
        self._remaining_nanoseconds = effort * _MAX_BOX_NANOSECONDS
        #: The two agree on every non-empty word up to this length.
        self.agreed_length = 0

    def run(self, max_length: int) -> None:
        """Try finer and finer grids, until one reaches `max_length` or the work limit."""
        for n_bins in _GRID_SIZES:
            if not self._propagate_boxes(n_bins, max_length):
                return

    def _propagate_boxes(self, n_bins: int, max_length: int) -> bool:
        """Return whether the grid failed because a label was uncertain."""
        network = self._network
        boxes = certificate_checker.compute_initial_box(network, all_higher_gains=False)[None]
        states = np.zeros(1, np.int32)
        for length in range(1, max_length + 1):
            n_images = len(boxes) * len(network.actions)
            self._remaining_nanoseconds -= n_images * self._box_nanoseconds
            self._remaining_nanoseconds -= len(network.actions) * _LEVEL_NANOSECONDS
            if self._remaining_nanoseconds < 0 or n_images * network.state_size > MAX_BATCH_VALUES:
                return False
            if (images := self._bound_images(boxes, states)) is None:
                return True
            self.agreed_length = max(self.agreed_length, length)
            boxes, states = self._merge_boxes(images, self._targets[states].T.ravel(), n_bins)
        return False

    def _bound_images(self, boxes: Float64Array, states: Int32Array) -> Float64Array | None:
        """Return the images, grouped by action, or None if one may have another label."""
        images = []
        for action in range(len(self._network.actions)):
            for start in range(0, len(boxes), _BOX_BATCH_SIZE):
                if self._check_cancelled is not None:
                    self._check_cancelled()
                rows = slice(start, start + _BOX_BATCH_SIZE)
                labels = self._outputs[states[rows], action]
                image = certificate_checker.bound_images(self._network, boxes[rows], action, labels)
                if image is None:
                    return None
                images.append(image)
        return np.concatenate(images)

    def _merge_boxes(
        self, boxes: Float64Array, states: Int32Array, n_bins: int
    ) -> tuple[Float64Array, Int32Array]:
        """Return the hull of the boxes that share an automaton state and their centre's cell."""
        cells = compute_cell_keys(self._network.compute_coordinates(boxes.mean(axis=2)), n_bins)
        indices: dict[tuple[int, bytes], int] = {}
        keys = zip(states.tolist(), cells, strict=True)
        groups = np.array([indices.setdefault(key, len(indices)) for key in keys])
        order = np.argsort(groups, kind="stable")
        starts = np.flatnonzero(np.diff(groups[order], prepend=NONE))
        lows = np.minimum.reduceat(boxes[order, :, 0], starts)
        highs = np.maximum.reduceat(boxes[order, :, 1], starts)
        return np.stack([lows, highs], axis=-1), states[order[starts]]


def verify_up_to(verifier: Verifier, model: Machine, max_length: int) -> Extraction:
    """Enumerate short words, search for a difference, propagate boxes, and enumerate again."""
    network, effort = verifier.network, verifier.effort
    check_cancelled = verifier.budget.check_cancelled
    result = Extraction(network, model, None, None, max_length=max_length)
    search = ExhaustiveSearch(network, model, check_cancelled)
    box_search = (
        _BoxSearch(network, model, effort, check_cancelled)
        if isinstance(network, Network)
        else None
    )
    word = None

    def get_agreed_length() -> int | None:
        if search.agreed_length is None or box_search is None:
            return search.agreed_length
        return max(search.agreed_length, box_search.agreed_length)

    def is_undecided() -> bool:
        return word is None and search.counterexample is None and get_agreed_length() != max_length

    with suppress(Cancelled):
        verifier.ensure_sample()
        result = verifier.measure_agreement(result)
        search.run(compute_max_steps(network, effort), max_length, skips_duplicates=True)
        if is_undecided():
            word = verifier.find_known_counterexample(model)
            if word is None and isinstance(network, Network):  # noqa: SIM102
                if certificate := find_certificate(network, model, check_cancelled, effort):
                    return replace(result, certificate=certificate)
            if word is None or len(word) > max_length:
                word = verifier.search_long_words(model)
            if word is not None and len(word) > max_length:
                word = None
        max_steps = _MAX_ENUMERATION_NANOSECONDS / (network.step_cost + _STEP_OVERHEAD_NANOSECONDS)
        max_steps = int(effort * (_MAX_QUERIES if isinstance(network, BlackBox) else max_steps))
        # Enumeration is exact, so boxes are tried only where it would take long.
        n_words = len(network.actions) ** min(max_length, 64)
        if box_search is not None and is_undecided() and n_words > max_steps // 16:
            box_search.run(max_length)
        if is_undecided():
            search.run(max_steps, max_length, skips_duplicates=True)
        elif word is not None and search.counterexample is None:
            search.run(max_steps // 16, len(word))
    word = word if search.counterexample is None else search.counterexample
    result = replace(result, agreed_length=get_agreed_length())
    return verifier.attach_counterexample(result, word)
