"""Run the searches that suit the data, and select the model with the shortest description."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from automata.data import PrefixTree, Sample, Traces
from automata.machines import Machine, Moore
from automata.merging.evidence import compute_first_order_bits
from automata.merging.validation import get_state_representations
from automata.runtime.arrays import Int32Array
from automata.runtime.budget import Cancelled
from automata.runtime.errors import InconsistentDataError, LimitError
from automata.search.beam_search import has_merge_evidence
from automata.search.candidate import Candidate, get_total_bits
from automata.search.consistent_search import search_consistent, select_smallest
from automata.search.description_length import (
    compute_baseline_bits,
    compute_machine_bits,
)
from automata.search.guided_search import follow_guide
from automata.search.linear_candidates import find_affine_candidate, search_with_affine
from automata.search.lost_steps import search_with_lost_steps
from automata.search.mdl import (
    MDLObjective,
    count_errors,
)
from automata.search.noisy_solver import search_noisy_models
from automata.search.observations import Observations, check_generalization
from automata.search.partial_dfa_search import PartialDFAOutcome, search_partial_dfa
from automata.search.postprocessing import convert_if_small
from automata.search.product_search import search_with_products
from automata.search.request import Request
from automata.search.result import Result
from automata.search.schedule import StopReason
from automata.search.search_spaces import StateSpace
from automata.search.size_bounds import STOCHASTIC_MEALY
lazy from automata.search import stochastic_candidates
lazy from automata.search.annealing import Annealer
lazy from automata.search.classifier_annealing import anneal_classifier
lazy from automata.search.hidden_candidates import search_hidden_automaton
lazy from automata.search.step_tree import StepTree

# A deterministic model with a higher error rate than this is not eligible.
_MAX_NOISE_RATE = 0.2
# A consistent model that is not this many times shorter than a first-order code of the data may
# have overfitted random outputs. An annealing run with _TEST_EFFORT then tests it, and overrides it
# by finding a description that is _OVERRIDE_RATIO times shorter.
_UNTESTED_COMPRESSION_RATIO = 2
_TEST_EFFORT = 0.05
_OVERRIDE_RATIO = 1.5
# The same for labelled words, against the baseline. State merging overfits long words more often.
_UNTESTED_CLASSIFIER_RATIO = 5
_CLASSIFIER_TEST_EFFORT = 0.15


def select_consistent_model(request: Request, *, prove: bool = False) -> Result:
    """Return the smallest deterministic model found that makes no error."""
    observations = Observations(request.data, PrefixTree.from_data(request.data))
    if not prove and (result := _select_affine_model(request, observations)):
        return result
    candidates, stop_reason = search_with_products(request, observations.tree, prove=prove)
    result = _build_consistent_result(observations, candidates, stop_reason)
    if (
        stop_reason != "budget"
        or not isinstance(request.data, Sample)
        or has_merge_evidence(request.data)
        or _UNTESTED_CLASSIFIER_RATIO * result.total_bits < result.baseline_bits
    ):
        return result
    repaired, stop_reason = _repair_classifier(request, observations, anneal_classifier(request))
    if repaired and repaired.bits < result.bits:
        name = repaired.representation
        candidates[name] = replace(candidates[name], model=repaired.with_support(request.data))
    return _build_consistent_result(observations, candidates, stop_reason)


def select_noisy_model(request: Request, *, objective: MDLObjective) -> Result:
    """Search state machines with outliers, and then, if the data allows, any model without."""
    data = request.data
    objective = replace(objective, n_observed=len(data.observation_codes))
    observations = Observations(data, *PrefixTree.from_majority_vote(data))
    tree, min_errors = observations.tree, observations.n_conflicts
    if objective.max_errors is not None and min_errors > objective.max_errors:
        raise InconsistentDataError(
            f"the data contradicts itself, so every model has at least {min_errors:,} errors, "
            f"which exceeds max_errors={objective.max_errors:,}"
        )
    models, stop_reason = _search_noisy(request, tree, observations.node_counts, objective)
    if not models:
        space = StateSpace(_get_state_representations(request)[0], tree)
        models = [space.build_model(space.build_trivial_solution())]

    def compute_cost(model: Machine) -> int:
        return objective.compute_cost(model.size, model.bits, count_errors(model, data))

    models += _convert_to_requested(min(models, key=compute_cost), request)
    exact_result = None
    if not min_errors and stop_reason == "budget":
        with suppress(LimitError):
            exact_result = _build_consistent_result(observations, *search_consistent(request, tree))
            stop_reason = (
                "budget" if exact_result.stopped_by == "proof" else exact_result.stopped_by
            )
            models[:0] = _get_machines(exact_result.candidates)

    requested = (model for model in models if model.representation in request.names)
    ranked = sorted(requested, key=compute_cost)
    if not ranked or not objective.is_within_bounds(ranked[0].size, count_errors(ranked[0], data)):
        raise LimitError(
            f"the search stopped ({stop_reason}) before it found a {' or '.join(request.names)} "
            f"model within the bounds; raise max_errors, max_size or effort, or add to "
            f"representations"
        )
    if exact_result and ranked[0] is exact_result.model:
        return replace(exact_result, noise_rate=0.0)
    candidates = dict.fromkeys(request.names, Candidate(None, 0))
    best_models = {model.representation: model for model in reversed(ranked)}
    candidates |= {name: observations.measure_machine(model) for name, model in best_models.items()}
    name = ranked[0].representation
    if objective.max_errors is None and objective.max_size is None:
        lossy, stop_reason = search_with_lost_steps(request, candidates.values(), stop_reason)
        if lossy and get_total_bits(lossy) < get_total_bits(candidates[name]):
            name, candidates["mealy"] = "mealy", lossy
    result = observations.build_result(candidates, name, stop_reason)
    return replace(result, noise_rate=result.noise_rate or 0.0)


def select_shortest_model(request: Request) -> Result:
    """Return a consistent model that compresses the data, or else the shortest description."""
    observations = Observations.from_data(request.data)
    machine_names = tuple(name for name in request.names if name != STOCHASTIC_MEALY)
    machine_request = replace(request, names=machine_names)
    models: list[Machine] = []
    stop_reason: StopReason = "budget"
    partial_dfa = PartialDFAOutcome()
    if observations.is_consistent and machine_names:
        if result := _select_affine_model(machine_request, observations):
            return result
        candidates, stop_reason = search_with_products(
            machine_request, observations.tree, require_model=False
        )
        partial_dfa = search_partial_dfa(request, candidates.values())
        stop_reason = partial_dfa.stop_reason or stop_reason
        if partial_dfa.candidate and partial_dfa.is_clear_winner:
            candidates = dict.fromkeys(candidates, Candidate(None, 0))
            candidates["dfa"] = partial_dfa.candidate
            return observations.build_result(candidates, "dfa", stop_reason)
        models = _get_machines(candidates)
        if models:
            result = _build_consistent_result(observations, candidates, stop_reason)
            if _should_keep_consistent(request, observations, result):
                return result

    candidates = dict.fromkeys(request.names, Candidate(None, 0))
    if isinstance(request.data, Sample):
        noisy_models, stop_reason = _search_classifiers(request, observations)
    elif STOCHASTIC_MEALY in request.names:
        candidates[STOCHASTIC_MEALY], noisy_models, stop_reason = _search_stochastic(
            request, observations
        )
    else:
        noisy_models, stop_reason = _search_outliers(request, observations)
    noisy_models.append(_build_constant_machine(machine_request, observations))
    scored_candidates = sorted(map(observations.measure_machine, noisy_models), key=get_total_bits)
    assert isinstance(scored_candidates[0].model, Machine)
    models += _convert_to_requested(scored_candidates[0].model, machine_request)
    lossy, stop_reason = search_with_lost_steps(request, scored_candidates, stop_reason)
    scored_candidates += [lossy] if lossy else []
    scored_candidates += map(observations.measure_machine, models)
    scored_candidates += filter(None, [partial_dfa.candidate])
    for candidate in sorted(scored_candidates, key=get_total_bits)[::-1]:
        if candidate.model and candidate.model.representation in (*candidates, "product"):
            candidates[candidate.model.representation] = candidate

    max_errors = len(request.data.observation_codes) * (
        _MAX_NOISE_RATE if STOCHASTIC_MEALY in request.names else 1
    )
    eligible = [
        name
        for name, candidate in candidates.items()
        if candidate.model and candidate.n_exceptions <= max_errors
    ]
    if not eligible:
        raise LimitError(
            f"the search stopped ({stop_reason}) before it found a {' or '.join(request.names)} "
            f"model; raise effort or timeout, or add 'mealy' to representations"
        )
    name = min(eligible, key=lambda name: get_total_bits(candidates[name]))
    return observations.build_result(candidates, name, stop_reason)


def select_log_model(request: Request) -> Result:
    """Return the stochastic model with the shortest description of an event log."""
    log = request.data
    assert isinstance(log, Sample)
    tree = full_tree = StepTree.from_sequences(log, has_ends=True)
    if stochastic_candidates.has_truncated_sequences(full_tree):
        tree = StepTree.from_sequences(log, has_ends=False)
    candidates: dict[str, Candidate] = {}
    stop_reason: StopReason = "budget"
    if request.names != ("markov_chain",):
        annealer = Annealer(tree, request.seed, request.budget)
        annealer.add_default_starts()
        stop_reason = annealer.run(request.effort)
    if "probabilistic_automaton" in request.names:
        candidates["probabilistic_automaton"] = stochastic_candidates.build_automaton_candidate(
            tree, annealer.best, full_tree
        )
    if "markov_chain" in request.names:
        candidates["markov_chain"] = stochastic_candidates.build_markov_candidate(log, tree)
    if "hidden_automaton" in request.names:
        competitor_bits = min(map(get_total_bits, candidates.values()), default=np.inf)
        hidden, stop_reason = search_hidden_automaton(
            request, tree, annealer.best.rows, competitor_bits
        )
        candidates |= {"hidden_automaton": hidden} if hidden else {}
    best = min(candidates.values(), key=get_total_bits)
    assert best.model is not None
    baseline_bits = compute_baseline_bits(tree.observation_counts)
    generalizes = check_generalization(best, baseline_bits)
    return Result(
        best.model, candidates, stop_reason, baseline_bits=baseline_bits, generalizes=generalizes
    )


def _select_affine_model(request: Request, observations: Observations) -> Result | None:
    """Return the best consistent model if an affine system compresses the data, or else None."""
    affine = find_affine_candidate(request, observations.baseline_bits)
    if affine is None:
        return None
    return observations.build_result(*search_with_affine(request, observations.tree, affine))


def _build_consistent_result(
    observations: Observations, candidates: dict[str, Candidate], stop_reason: StopReason
) -> Result:
    name = select_smallest(_get_machines(candidates)).representation
    for model in _get_machines(candidates):
        candidates[model.representation] = replace(
            candidates[model.representation], model_bits=compute_machine_bits(model)
        )
    return observations.build_result(candidates, name, stop_reason)


def _should_keep_consistent(request: Request, observations: Observations, result: Result) -> bool:
    if result.proved_minimal:
        return True
    if not result.generalizes:
        return False
    if isinstance(request.data, Sample):
        return not _has_shorter_classifier(request, observations, result)
    if STOCHASTIC_MEALY not in request.names or not observations.ignores_repeats:
        return True
    if _UNTESTED_COMPRESSION_RATIO * result.total_bits < compute_first_order_bits(
        observations.tree
    ):
        return True
    _, tree, annealer = _create_annealer(request, observations)
    is_marginal = _UNTESTED_COMPRESSION_RATIO * result.total_bits > result.baseline_bits
    annealer.run(request.effort * (1 if is_marginal else _TEST_EFFORT))
    stochastic_candidate = stochastic_candidates.build_automaton_candidate(
        tree, annealer.best, tree
    )
    return result.total_bits < _OVERRIDE_RATIO * get_total_bits(stochastic_candidate)


def _has_shorter_classifier(request: Request, observations: Observations, result: Result) -> bool:
    """Return whether brief annealing overrides a consistent classifier that may be overfitted."""
    if _UNTESTED_CLASSIFIER_RATIO * result.total_bits < result.baseline_bits:
        return False
    model = anneal_classifier(replace(request, effort=_CLASSIFIER_TEST_EFFORT * request.effort))
    if model is None:
        return False
    candidate = observations.measure_machine(model)
    ratio = _OVERRIDE_RATIO if candidate.n_exceptions else 1
    return ratio * get_total_bits(candidate) < result.total_bits


def _search_classifiers(
    request: Request, observations: Observations
) -> tuple[list[Machine], StopReason]:
    """Return an annealed classifier and, unless that explains most labels, ones with outliers."""
    annealed = anneal_classifier(request)
    if annealed is None:
        return _search_outliers(request, observations)
    candidate = observations.measure_machine(annealed)
    total_bits = get_total_bits(candidate)
    if _UNTESTED_COMPRESSION_RATIO * total_bits >= observations.baseline_bits:
        models, stop_reason = _search_outliers(request, observations, total_bits)
        return [annealed, *models], stop_reason
    guide = annealed if candidate.n_exceptions and observations.is_consistent else None
    repaired, stop_reason = _repair_classifier(request, observations, guide)
    return [annealed, *filter(None, [repaired])], stop_reason


def _repair_classifier(
    request: Request, observations: Observations, guide: Moore | None
) -> tuple[Machine | None, StopReason]:
    """Return a classifier like `guide` that makes no error, or None; and the stop reason."""
    space = StateSpace(_get_state_representations(request)[0], observations.tree)
    try:
        request.budget.check_cancelled()
        return guide and follow_guide(request, space, guide), "budget"
    except Cancelled as cancellation:
        return None, cancellation.reason


def _search_stochastic(
    request: Request, observations: Observations
) -> tuple[Candidate, list[Machine], StopReason]:
    """Return a stochastic Mealy machine, and deterministic machines with outliers.

    Each search initializes the other: annealing alone rarely finds a large, mostly deterministic
    machine, and the most frequent outputs of its table define a machine with outliers.
    """
    full_tree, tree, annealer = _create_annealer(request, observations)
    annealer.run(request.effort)
    table = annealer.best
    candidate = stochastic_candidates.build_automaton_candidate(tree, table, full_tree)
    models, stop_reason = _search_outliers(request, observations, get_total_bits(candidate))
    for model in models:
        annealer.add_start(stochastic_candidates.convert_machine_to_rows(model, tree))
    if annealer.best is not table:
        stop_reason = annealer.run(request.effort / 2)
        candidate = stochastic_candidates.build_automaton_candidate(tree, annealer.best, full_tree)
    rows = annealer.best.rows
    models.append(stochastic_candidates.build_majority_machine(rows, tree, observations.tree))
    return candidate, models, stop_reason


def _search_outliers(
    request: Request, observations: Observations, competitor_bits: float = np.inf
) -> tuple[list[Machine], StopReason]:
    observation_counts = observations.node_counts.copy()
    if observations.ignores_repeats:
        observation_counts[:, 2] = 1
    objective = MDLObjective(
        int(observation_counts[:, 2].sum()),
        len(request.data.observations),
        minimizes_total_bits=True,
        max_errors=None,
        max_size=None,
    )
    return _search_noisy(request, observations.tree, observation_counts, objective, competitor_bits)


def _create_annealer(
    request: Request, observations: Observations
) -> tuple[StepTree, StepTree, Annealer]:
    """Return the full tree of traces, the tree to search, and an annealer on that."""
    assert isinstance(request.data, Traces)
    full_tree = StepTree.from_sequences(request.data, has_ends=False)
    tree = full_tree.drop_repeats() if observations.ignores_repeats else full_tree
    annealer = Annealer(tree, request.seed, request.budget)
    annealer.add_default_starts()
    return full_tree, tree, annealer


def _search_noisy(
    request: Request,
    tree: PrefixTree,
    observation_counts: Int32Array,
    objective: MDLObjective,
    competitor_bits: float = np.inf,
) -> tuple[list[Machine], StopReason]:
    work_limit = request.compute_work_limit(tree, is_noisy=True)
    names = _get_state_representations(request)
    return search_noisy_models(
        tree,
        observation_counts,
        names,
        objective,
        work_limit,
        request.seed,
        request.budget,
        competitor_bits,
    )


def _get_state_representations(request: Request) -> list[str]:
    return [name for name in request.names if name in get_state_representations(request.data)] or [
        "mealy"
    ]


def _build_constant_machine(request: Request, observations: Observations) -> Machine:
    """Return the one-state machine of the most frequent observation, which needs no search."""
    name = _get_state_representations(request)[-1]
    n_actions = len(observations.tree.actions)
    output = observations.count_symbols().argmax()
    outputs = np.full((1, n_actions if name == "mealy" else 1), output, np.int32)
    return StateSpace(name, observations.tree).build_model(
        (np.zeros((1, n_actions), np.int32), outputs)
    )


def _convert_to_requested(model: Machine, request: Request) -> list[Machine]:
    conversions = (convert_if_small(model, name, request.tree_form) for name in request.names)
    return list(filter(None, conversions))


def _get_machines(candidates: Mapping[str, Candidate]) -> list[Machine]:
    models = (candidate.model for candidate in candidates.values())
    return [model for model in models if isinstance(model, Machine)]
