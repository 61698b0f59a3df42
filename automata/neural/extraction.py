"""Extraction of an automaton from a network, and verification of a given automaton."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from numbers import Real
from typing import Any

import numpy as np

from automata.machines import Machine
from automata.machines.base import require_machine
from automata.neural.abstraction import extract_by_grid, extract_by_kmeans, extract_by_merging
from automata.neural.active_extraction import (
    compute_first_limit,
    extract_by_queries,
    refine_by_queries,
)
from automata.neural.base import RecurrentModel, require_network
from automata.neural.bounded_verification import verify_up_to
from automata.neural.extraction_result import Extraction
from automata.neural.import_common import Tokens
from automata.neural.labelled_words import Words
from automata.neural.passive_extraction import extract_by_inference, infer_model
from automata.neural.selection import Selection
from automata.neural.token_classifiers import from_module, is_torch_module
from automata.neural.verification import Verifier
from automata.neural.word_classifiers import BlackBox, from_function
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.limits import MAX_STEPS
from automata.runtime.validation import check_int, check_positive

type Classifier = RecurrentModel | Callable[[Any], Any]

_MAX_EFFORT = 1e4
# The shortest descriptions that are also tried with another label for the empty word.
_N_VARIANTS = 5

#: Each method yields automata until one is not refuted. Each automaton is verified before the
#: generator resumes. By default the methods run in this order.
METHODS: dict[str, Callable[[Verifier], Iterator[Machine]]] = {
    "grid": extract_by_grid,
    "merging": extract_by_merging,
    "kmeans": extract_by_kmeans,
    "queries": extract_by_queries,
    "infer": extract_by_inference,
}
_BLACK_BOX_METHODS = "queries", "infer"


def extract(
    network: Classifier,
    data: Words | None = None,
    *,
    alphabet: Tokens | None = None,
    method: str | Iterable[str] | None = None,
    max_states: int | None = None,
    tolerance: float | None = None,
    effort: float = 1,
    timeout: float | None = None,
    seed: int = 0,
    progress: bool | None = None,
    stop: threading.Event | None = None,
) -> Extraction:
    """Return a certified automaton, or else the one that describes the network's labels best.

    The automaton is a minimal `DFA` or `Moore` machine, or a `Mealy` machine for a network trained
    on traces. Candidates compete on description length, so a few errors of the network do not buy
    many states. If the shortest description leaves much of the labels unexplained, the candidate
    with the highest agreement is returned.

    Parameters
    ----------
    network
        A network, or a black box from `from_module` or `from_function`.
    data
        Words like those that the network was trained on: a `Sample`, `Traces` or a list. Labels are
        ignored. The default is the training data of `train`, or else generated words alone.
    alphabet
        If given, `network` is passed with it to `from_module` if it is an `nn.Module`, and
        otherwise to `from_function`.
    method
        One or several of ``"grid"``, ``"merging"``, ``"kmeans"``, ``"queries"`` and ``"infer"``; by
        default all. Only the last two apply to a black box.
    max_states
        The most states that the result may have.
    tolerance
        Return the smallest candidate that disagrees on at most this fraction of the words of each
        label, or else the closest one. With 0, it must have no known counterexample.
    effort
        A multiplier on the work limits of sampling, refinement, certification and search.
    seed
        The seed for random words and clustering.
    timeout, stop, progress
        As for `infer`. After `timeout` or `stop`, the choice is among the automata found so far.

    Returns
    -------
    Extraction
        The automaton, its verdict and the other `candidates`.

    Raises
    ------
    AutomataError
        If an argument is invalid, or no automaton is found within the work limits or `timeout`.

    Examples
    --------
    >>> from automata import neural, worlds
    >>> extract(neural.from_machine(worlds.tomita(7)))
    <Extraction: dfa, 5 states, certified>
    """
    network = _resolve_network(network, alphabet)
    method_names = _resolve_methods(method, network)
    if max_states is not None:
        max_states = check_int("max_states", max_states, 1)
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance <= 1):
        raise AutomataError(f"tolerance must be from 0 to 1, not {truncate_repr(tolerance)}")
    with Budget(timeout, stop, progress) as budget, _cache_labels(network):
        verifier = _create_verifier(network, data, budget, effort, seed)
        try:
            for name in method_names:
                result = _run_method(verifier, name)
                # The minimal automaton of a network is unique, so a certificate ends the search.
                if result and not tolerance and result.size <= (max_states or result.size):
                    return verifier.measure_agreement(result)
            if not verifier.methods:
                raise AutomataError(
                    f"method {format_values(method_names)} found no automaton within the size "
                    f"limits at effort={effort}; increase effort or choose another method"
                )
            _improve_candidates(verifier, method_names, max_states, tolerance)
        except Cancelled as cancellation:
            if not (verifier.results or (verifier.methods and verifier.has_sample)):
                raise AutomataError(
                    f"the {cancellation.reason} occurred before any automaton was found"
                ) from None
            verifier.finish_sample()
            _add_constant_model(verifier)
        return Selection(verifier, max_states, tolerance).build_result()


def _run_method(verifier: Verifier, name: str) -> Extraction | None:
    """Verify the automata of one method, and return the result of a certified one."""
    if name != "grid":
        verifier.ensure_sample()
    verifier.method = name
    for model in METHODS[name](verifier):
        if (result := verifier.verify_model(model)).verdict == "certified":
            return result
        # The later automata of `infer` are smaller; those of the other methods are larger.
        if result.verdict == "unknown" and name != "infer":
            break
    return None


def _improve_candidates(
    verifier: Verifier, method_names: list[str], max_states: int | None, tolerance: float | None
) -> None:
    """Add the candidates that the choice needs, and verify the selected one."""
    network = verifier.network
    verifier.ensure_sample()
    _add_constant_model(verifier)
    selection = Selection(verifier, None, tolerance)
    is_near_limit = 2 * selection.model.size > compute_first_limit(verifier)
    needs_more_states = is_near_limit and verifier.get_result(selection.model).verdict == "refuted"
    if (needs_more_states or not selection.is_adequate) and "queries" in method_names:
        verifier.method = "queries"
        refine_by_queries(verifier, max_states)
        selection = Selection(verifier, None, tolerance)
    if max_states is not None and selection.model.size > max_states and "infer" in method_names:
        verifier.method = "infer"
        if model := infer_model(verifier, verifier.sample, max_size=max_states):
            verifier.add_model(model)
    for model in selection.list_shortest(_N_VARIANTS):
        verifier.method = verifier.methods[model]
        tables = network.encode_model(model)[:2]
        verifier.add_model(network.build_machine(*tables, ignores_empty_word=True))
    # A counterexample to the selected model can change the choice.
    verified_models = set()
    while True:
        selection = Selection(verifier, max_states, tolerance)
        selection.probe_leaders()
        if selection.model in verified_models:
            return
        verifier.extend_proof(selection.model)
        verified_models.add(selection.model)


def _add_constant_model(verifier: Verifier) -> None:
    network = verifier.network
    targets = np.zeros((1, len(network.actions)), np.int32)
    outputs = targets + np.bincount(verifier.sample.observation_codes, minlength=1).argmax()
    verifier.method = "majority"
    verifier.add_model(network.build_machine(targets, outputs, ignores_empty_word=True))


def verify(
    network: Classifier,
    model: Machine,
    data: Words | None = None,
    *,
    alphabet: Tokens | None = None,
    max_length: int | None = None,
    effort: float = 1,
    timeout: float | None = None,
    seed: int = 0,
    progress: bool | None = None,
    stop: threading.Event | None = None,
) -> Extraction:
    """Check whether `network` equals `model` on every word, or on every word up to a length.

    Parameters
    ----------
    network
        As for `extract`. A function of words needs no `alphabet`: the default is that of `model`.
    model
        A total deterministic machine with the network's actions.
    max_length
        Ignore longer words. The verdict is ``"bounded"`` if equality is proved up to this length
        but not beyond. If the work limit ends the proof, it is ``"unknown"``, and `agreed_length`
        is the length that was reached.
    data, alphabet, effort, timeout, seed, progress, stop
        As for `extract`.

    Returns
    -------
    Extraction
        The verdict, which is ``"unknown"`` if the call is cancelled.

    Raises
    ------
    AutomataError
        If `model` has other actions than `network`, or has undefined transitions.

    Examples
    --------
    >>> from automata import neural, worlds
    >>> verify(neural.from_machine(worlds.tomita(1)), worlds.tomita(2)).counterexample
    ('1',)
    >>> verify(lambda word: "0000" not in "".join(word), worlds.tomita(4), max_length=2).verdict
    'bounded'
    """
    if alphabet is None and callable(network) and not is_torch_module(network):
        alphabet = require_machine(model).actions
    network = _resolve_network(network, alphabet)
    if max_length is not None:
        max_length = check_int("max_length", max_length, 0, network.max_length or MAX_STEPS)
    with Budget(timeout, stop, progress) as budget, _cache_labels(network):
        network.encode_model(model)
        verifier = _create_verifier(network, data, budget, effort, seed, max_length)
        if max_length is not None:
            return verify_up_to(verifier, model, max_length)
        with suppress(Cancelled):
            verifier.results[model] = verifier.measure_agreement(verifier.verify_model(model))
            verifier.extend_proof(model)
    return verifier.results.get(model) or Extraction(network, model, method=None, agreement=None)


def _resolve_network(network: Any, alphabet: Tokens | None) -> RecurrentModel:
    if alphabet is None:
        return require_network(network)
    if is_torch_module(network) and not hasattr(network, "classify"):
        return from_module(network, alphabet)
    return from_function(network, alphabet, max_length=getattr(network, "max_length", None))


def _resolve_methods(method: Any, network: RecurrentModel) -> list[str]:
    is_black_box = isinstance(network, BlackBox)
    if method is None:
        return list(_BLACK_BOX_METHODS if is_black_box else METHODS)
    names = list(method) if isinstance(method, Iterable) and type(method) is not str else [method]
    if not names or not all(isinstance(name, str) and name in METHODS for name in names):
        raise AutomataError(
            f"unknown method {truncate_repr(method)}; choose from {format_values(METHODS)}"
        )
    if is_black_box and not (names := [name for name in names if name in _BLACK_BOX_METHODS]):
        raise AutomataError(
            'a black box has no hidden states, so its only methods are "queries" and "infer"'
        )
    return names


def _cache_labels(network: RecurrentModel) -> AbstractContextManager[None]:
    return network.cache_labels() if isinstance(network, BlackBox) else nullcontext()


def _create_verifier(
    network: RecurrentModel,
    data: Words | None,
    budget: Budget,
    effort: float,
    seed: int,
    max_length: int | None = None,
) -> Verifier:
    effort = check_positive("effort", effort, _MAX_EFFORT)
    return Verifier(network, data, budget, effort, check_int("seed", seed), max_length)
