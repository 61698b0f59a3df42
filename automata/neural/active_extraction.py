"""Extraction by active learning, with a network or any classifier as the system under learning.

The approach is that of Weiss, Goldberg and Yahav (2018), with TTT as the learner. The user's words
are the first counterexamples, as in the winning entry of TAYSIR 2023 (Muskardin and others).
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from automata import active
from automata.machines import Machine, Mealy, Moore
from automata.neural.base import RecurrentModel
from automata.neural.labelled_words import Comparison
from automata.neural.verification import Verifier
from automata.neural.word_classifiers import BlackBox, Word
from automata.runtime.arrays import NONE

# Limits on states at effort=1: at first, and if no candidate explains the labels.
_MAX_STATES = 200
_MAX_BLACK_BOX_STATES = 50
_MAX_REFINED_STATES = 1000
# Limits at effort=1: queries for each allowed state, estimated nanoseconds for each allowed state,
# and hypotheses that go through full verification.
_QUERIES_PER_STATE = 500
_NANOSECONDS_PER_STATE = 5_000_000
_MAX_VERIFICATIONS = 6
# Above this size, a hypothesis is a candidate only if it has grown by this factor.
_MAX_DENSE_SIZE = 50
_SIZE_FACTOR = 1.1
_CHUNK_STEPS = 50_000


class _UnanswerableQuery(Exception):
    """The word is longer than the network's `max_length`, or its hidden state overflows."""


def extract_by_queries(verifier: Verifier) -> Iterator[Machine]:
    """Yield the automaton that TTT reaches within the first limit on states."""
    return _run_learner(verifier, compute_first_limit(verifier))


def compute_first_limit(verifier: Verifier) -> int:
    """Return the limit on states of `extract_by_queries`."""
    is_black_box = isinstance(verifier.network, BlackBox)
    return math.ceil(verifier.effort * (_MAX_BLACK_BOX_STATES if is_black_box else _MAX_STATES))


def refine_by_queries(verifier: Verifier, max_states: int | None) -> None:
    """Record larger automata, learned with further words like the user's as counterexamples."""
    if verifier.data is not None:
        verifier.extend_sample(verifier.sampler.splice_words())
    max_states = max_states or math.ceil(verifier.effort * _MAX_REFINED_STATES)
    for model in _run_learner(verifier, max_states):
        verifier.add_model(model)


def _run_learner(verifier: Verifier, max_states: int) -> Iterator[Machine]:
    """Yield the last hypothesis of TTT, and record the earlier ones as candidates."""
    network = verifier.network
    check_cancelled = verifier.budget.check_cancelled
    sample = verifier.sample
    # Words are compared in chunks, the user's first and then by length, up to the first error.
    n_user_words = 0 if verifier.data is None else len(verifier.data)
    order = np.lexsort((np.diff(sample.offsets), np.arange(len(sample)) >= n_user_words))
    user_indices, other_indices = np.split(order, [n_user_words])
    n_chunks = 1 + sample.n_steps // _CHUNK_STEPS
    chunks = [
        sample.take(part) for part in (user_indices, *np.array_split(other_indices, n_chunks))
    ]
    recorded_size = 0
    n_verifications = math.ceil(verifier.effort * _MAX_VERIFICATIONS)

    def query_labels(word: Word) -> Any:
        if network.max_length is not None and len(word) > network.max_length:
            raise _UnanswerableQuery
        codes = np.array([word], np.int32)
        if network.is_system:
            labels = network.run_batch(network.start, codes, check_cancelled)[1][0].tolist()
        else:
            labels = network.classify_batch(codes, check_cancelled).tolist()
        if word and NONE in labels:
            raise _UnanswerableQuery
        return labels if network.is_system else max(labels[0], 0)

    def find_counterexample(hypothesis: Mealy | Moore) -> Any:
        nonlocal n_verifications, recorded_size
        model = _build_model(network, hypothesis)
        if model.size <= _MAX_DENSE_SIZE or model.size >= _SIZE_FACTOR * recorded_size:
            verifier.add_model(model)
            recorded_size = model.size
        verifier.budget.report_progress(f"queries: {model.size_text}")
        for data in chunks:
            if (word := Comparison(network, model, data).find_counterexample()) is not None:
                return word.tolist()
        # A black box has no other method that finds rare behaviour, and its tests are short.
        if not isinstance(network, BlackBox) and (n_verifications := n_verifications - 1) < 0:
            return None
        counterexample = verifier.verify_model(model).counterexample
        return counterexample and network.actions.encode(counterexample).tolist()

    max_steps = None
    if not isinstance(network, BlackBox):
        max_steps = math.ceil(max_states * _NANOSECONDS_PER_STATE / network.step_cost)
    with suppress(_UnanswerableQuery):
        hypothesis = active.learn(
            query_labels,
            range(len(network.actions)),
            algorithm="ttt",
            representation="mealy" if network.is_system else "moore",
            oracle=find_counterexample,
            retries=0,
            max_states=max_states,
            max_queries=max_states * max(_QUERIES_PER_STATE, 4 * len(network.actions)),
            max_steps=max_steps,
            seed=int(verifier.rng.integers(2**62)),
            progress=False,
        ).model
        check_cancelled()
        assert isinstance(hypothesis, Mealy | Moore)
        yield _build_model(network, hypothesis)


def _build_model(network: RecurrentModel, hypothesis: Mealy | Moore) -> Machine:
    targets, outputs = hypothesis.mealy_table(hypothesis.size)
    return network.build_machine(targets, np.array(hypothesis.observations, np.int32)[outputs])
