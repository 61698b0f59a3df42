"""Extraction by `infer` on the labels that a network gives to whole words."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from automata.data import Data, Sample
from automata.machines import Machine
from automata.merging.completion import add_self_loops
from automata.neural.labelled_words import Comparison, limit_steps
from automata.neural.verification import Verifier
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import LimitError
lazy from automata.search import infer
lazy from automata.search.partial_dfa_fit import TrainingSet, fit_partial_dfas

# The effort of each call of `infer`, relative to that of `extract`, and the steps that it gets.
_RELATIVE_EFFORT = 0.1
_MAX_STEPS = 40_000
# Conditions for fitting a partial DFA. The fraction is that of accepted words among generated ones.
_MAX_SPARSE_FRACTION = 0.2
_MIN_ACCEPTED_WORDS = 20
_MAX_SYMBOLS = 256
_MIN_CONFIDENCE = 0.75
# An automaton with no error on this many labels for each transition is not searched for outliers.
_MIN_LABELS_PER_TRANSITION = 100


class _BudgetEvent:
    """A stop event that is set once a `Budget` is cancelled."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    def is_set(self) -> bool:
        try:
            self._budget.check_cancelled()
        except Cancelled:
            return True
        return False


def infer_model(verifier: Verifier, data: Data, **options: Any) -> Machine | None:
    """Return the result of `infer` on `data` as an automaton of the network, or None."""
    network = verifier.network
    data = limit_steps(data, _MAX_STEPS, verifier.rng)
    if len(np.unique(data.observation_codes)) < 2:
        return None
    stop: Any = _BudgetEvent(verifier.budget)
    try:
        model: Any = infer(
            data,
            "mealy" if network.is_system else "moore",
            effort=_RELATIVE_EFFORT * verifier.effort,
            seed=int(verifier.rng.integers(2**62)),
            progress=False,
            stop=stop,
            **options,
        ).model
    except LimitError:
        return None
    finally:
        verifier.budget.check_cancelled()
    targets, outputs = model.mealy_table(model.size)
    codes = network.labels.encode(model.observations)
    return network.build_machine(add_self_loops(targets), codes[outputs.clip(0)])


def extract_by_inference(verifier: Verifier) -> Iterator[Machine]:
    """Yield the automata that `infer` finds for several sets of words.

    Its data are the user's words, the whole sample, and the sample's short and its confident
    words, on which a network is least likely to be wrong.
    """
    sample = verifier.sample
    lengths = np.diff(sample.offsets)
    subsets = [sample.take(lengths <= verifier.short_length + extra) for extra in (0, 2)]
    if (
        verifier.data is None
        and (is_confident := verifier.confidence > _MIN_CONFIDENCE).mean() < 0.95
    ):
        subsets.append(sample.take(is_confident))
    for data in filter(None, [verifier.data, sample, *subsets]):
        yield from _infer_models(verifier, data)
    yield from _fit_sparse_language(verifier)


def _fit_sparse_language(verifier: Verifier) -> Iterator[Machine]:
    """Yield partial DFAs that fit the accepted words tightly, if few words are accepted.

    The smallest consistent DFA of a sparse language usually accepts far too many words.
    """
    network, sample = verifier.network, verifier.sample
    if not (isinstance(sample, Sample) and set(sample.labels) == {False, True}):
        return
    accept_code = sample.labels.code(True)
    is_accepted = sample.observation_codes[verifier.n_user_labels :] == accept_code
    if (
        is_accepted.sum() > _MAX_SPARSE_FRACTION * len(is_accepted)
        or len(network.actions) > _MAX_SYMBOLS
    ):
        return
    for data in filter(None, [verifier.data, sample]):
        data = limit_steps(data, _MAX_STEPS, verifier.rng)
        assert isinstance(data, Sample)
        is_positive = data.observation_codes == accept_code
        if is_positive.sum() >= _MIN_ACCEPTED_WORDS:
            effort = _RELATIVE_EFFORT * verifier.effort
            words = TrainingSet(data, is_positive)
            for fit in fit_partial_dfas(words, None, 2, effort, verifier.rng, verifier.budget):
                yield network.build_machine(*network.encode_model(fit.model)[:2])
            return


def _infer_models(verifier: Verifier, data: Data) -> Iterator[Machine]:
    """Yield the default result of `infer`, and then one that may have outliers."""
    for noise in (None, True):
        if (model := infer_model(verifier, data, noise=noise)) is None:
            continue
        yield model
        is_small = model.size * len(model.actions) * _MIN_LABELS_PER_TRANSITION <= len(
            data.observation_codes
        )
        if is_small and not Comparison(verifier.network, model, data).n_errors:
            return
