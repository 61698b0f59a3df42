"""`infer`: argument validation and dispatch to a model selection routine."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from automata.data import Data, Sample, Symbol, Traces
from automata.data.annotations import annotate_model
from automata.data.datasets import require_data
from automata.merging.validation import (
    get_state_representations,
    require_few_symbols,
    require_learnable,
)
from automata.runtime.budget import Budget
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.validation import check_int, check_positive
from automata.search.held_out import estimate_held_out_accuracy
from automata.search.linear_candidates import select_with_predictive
from automata.search.mdl import MDLObjective
from automata.search.model_averaging import average_log_models
from automata.search.model_selection import (
    select_consistent_model,
    select_log_model,
    select_noisy_model,
    select_shortest_model,
)
from automata.search.request import ProductPolicy, Request
from automata.search.result import Result
from automata.search.size_bounds import (
    ALL_SYSTEMS,
    LOG_MODELS,
    PREDICTIVE_SYSTEMS,
    STOCHASTIC_MEALY,
    SYSTEMS,
    resolve_representations,
)

# Accuracy on the next event hardly depends on the last bits that annealing saves.
_LOG_REFIT_EFFORT = 0.25


def infer(
    data: Data | Sequence[Sequence[Symbol]],
    representations: str | Iterable[str] | None = None,
    prove: bool = False,
    tree: bool = False,
    noise: bool | None = None,
    effort: float = 1,
    timeout: float | None = None,
    seed: int = 0,
    n_jobs: int = 1,
    *,
    max_errors: int | None = None,
    max_size: int | None = None,
    progress: bool | None = None,
    stop: threading.Event | None = None,
) -> Result:
    """Return the model with the shortest description of the data.

    A consistent deterministic model wins if it is proved smallest, or is shorter than the data.
    Otherwise deterministic models with outliers and stochastic models compete on `total_bits`.

    The search counts work, not time, so the same data and seed give the same model on any machine
    and with any `n_jobs`, unless `timeout` or `stop` cuts it short.

    Parameters
    ----------
    data
        `Traces`; a `Sample` of labelled words; or an event log, which is a list of sequences or a
        `Sample` whose labels are all True.
    representations
        The names to search. For traces, by default ``"pomdp"``, ``"mealy"``, ``"diversity"`` and
        ``"suffix_tree"``; for a sample, ``"dfa"`` if its labels are bools and else ``"moore"``.
        ``"probabilistic_automaton"`` suits traces and event logs, and ``"markov_chain"`` and
        ``"hidden_automaton"`` logs.
        ``"all"`` adds ``"linear"``, ``"psr"`` and ``"epsr"`` for traces. By default, a linear
        machine competes only if Gaussian elimination finds one.
        ``"product"``, also a default for traces, has components in the other representations.
    prove
        Continue until a consistent model is proved minimal, with no work limit.
    tree
        Restrict the loops of a suffix tree to those that lead to an ancestor.
    noise
        None lets the data decide. False requires a deterministic model with no error. True
        requires a deterministic model, and minimizes its bits plus the bits that list its
        outliers, which the result has as `disbelieved`.
    effort
        A factor on the default work limit.
    timeout
        Seconds after which to return the best model so far.
    seed
        The seed of the randomized solvers.
    n_jobs
        The number of threads; -1 for one per core.
    max_errors
        Return the smallest model found with at most this many errors on the data.
    max_size
        Return the model of at most this size with the fewest errors. With `noise`, either
        bound only constrains the minimization of the total bits.
    progress
        Whether to report on standard error after a second; by default, in a terminal or notebook.
    stop
        Set this from another thread or a signal handler to get the best model so far.

    Returns
    -------
    Result
        The best model, the best candidate of each representation, and the stop reason.

    Raises
    ------
    LimitError
        If the search stops before it finds a model in `representations` within the bounds.
    InconsistentDataError
        If the same actions lead to two different observations or labels, with ``noise=False``
        or ``prove=True``.

    Examples
    --------
    >>> from automata import worlds
    >>> result = infer(worlds.sample(worlds.register(4), 20, 20))
    >>> result.representation, result.model.size, result.proved_minimal
    ('diversity', 8, True)
    >>> result = infer([["open", "close"]] * 30 + [["open", "read", "close"]] * 20)
    >>> result.model.size, result.generalizes
    (4, True)
    """
    budget = Budget(timeout, stop, progress)
    if not isinstance(noise, bool | None):
        raise AutomataError(
            f"noise must be None, True or False, not {truncate_repr(noise)}; its rate is estimated"
        )
    has_bounds = max_errors is not None or max_size is not None
    is_automatic = noise is None and not prove and not has_bounds
    data = convert_sequences(data)
    representations, product_policy = _choose_product_policy(
        representations, isinstance(data, Traces) and not (prove or noise or has_bounds)
    )
    is_automatic &= product_policy != "required"
    is_log = is_automatic and is_event_log(data)
    if is_log:
        require_few_symbols(data.actions)
        names = resolve_representations(representations, LOG_MODELS, LOG_MODELS)
    else:
        names = _choose_representations(require_learnable(data), representations, is_automatic)
    effort = check_positive("effort", effort)
    seed = check_int("seed", seed) % 2**64
    n_jobs = -1 if n_jobs == -1 else check_int("n_jobs", n_jobs, min_value=1)
    request = Request(
        data, names, tree, effort, seed, n_jobs, budget, product_policy=product_policy
    )
    tries_regression = representations is None or "linear" in names
    request = replace(request, tries_regression=tries_regression and product_policy != "required")
    if (prove or has_bounds) and "linear" not in names and set(names) & set(PREDICTIVE_SYSTEMS):
        raise AutomataError(
            "prove=True, max_errors and max_size apply to psr and epsr only through the bounds of "
            "linear machines; add 'linear' to representations"
        )

    if is_automatic:
        search = refit = select_log_model if is_log else select_shortest_model
    elif noise or has_bounds:
        if prove:
            raise AutomataError(
                "prove=True cannot be combined with noise=True, max_errors or max_size"
            )
        objective = MDLObjective(
            n_observed=len(data.observation_codes),
            n_symbols=len(data.observations),
            minimizes_total_bits=bool(noise),
            max_errors=None if max_errors is None else check_int("max_errors", max_errors),
            max_size=None if max_size is None else check_int("max_size", max_size, min_value=1),
        )
        search = refit = partial(select_noisy_model, objective=objective)
    else:
        search, refit = partial(select_consistent_model, prove=prove), select_consistent_model
    with budget:
        result = select_with_predictive(search, request)

    refit_request = replace(
        request,
        effort=effort * (_LOG_REFIT_EFFORT if is_log else 1),
        target_bits=result.bits if result.is_consistent and result.generalizes else 0,
    )
    refit = partial(select_with_predictive, refit)
    estimator = partial(estimate_held_out_accuracy, refit, refit_request, timeout, stop)
    averager = None
    if search is select_log_model:
        averager = partial(average_log_models, result.model, request, timeout, stop)
    result = _annotate_result(result, data)
    return replace(result, _accuracy_estimator=estimator, _model_averager=averager)


def _annotate_result(result: Result, data: Data) -> Result:
    """Return `result` with the read options and the durations of `data` on its model."""
    if (model := annotate_model(result.model, data)) is result.model:
        return result
    candidates = {
        name: replace(candidate, model=model) if candidate.model is result.model else candidate
        for name, candidate in result.candidates.items()
    }
    return replace(result, model=model, candidates=candidates)


def convert_sequences(data: object) -> Data:
    """Return `data` as `Traces` or a `Sample`; a plain list of sequences is an event log."""
    if not isinstance(data, list | tuple | np.ndarray):
        return require_data(data)
    log = Sample([(sequence, True) for sequence in data])
    is_pair = [isinstance(symbol, tuple) and len(symbol) == 2 for symbol in log.actions]
    are_labelled_words = all(
        isinstance(item, tuple | list)
        and len(item) == 2
        and (isinstance(item, tuple) or isinstance(item[1], bool))
        for item in data
    )
    if log.n_steps and (all(is_pair) or are_labelled_words):
        raise AutomataError(
            f"data={truncate_repr(data)} holds pairs, so its meaning is ambiguous. Use "
            f"Traces(episodes) for (action, observation) steps, Sample(pairs) for labelled words, "
            f"or Sample([(sequence, True), ...]) for an event log"
        )
    if any(isinstance(symbol, float) and not symbol.is_integer() for symbol in log.actions):
        raise AutomataError(
            "data holds real numbers, but symbols are required; convert them with "
            "series.Tokenizer, or fit a stochastic.HMM"
        )
    return log


def is_event_log(data: Data) -> bool:
    if not isinstance(data, Sample) or not data.n_steps:
        return False
    codes = data.observation_codes
    return data.labels[codes[0]] is True and bool((codes == codes[0]).all())


def _choose_product_policy(
    requested: str | Iterable[str] | None, is_applicable: bool
) -> tuple[str | Iterable[str] | None, ProductPolicy]:
    """Return `requested` without ``"product"``, and whether the result can be a product."""
    if not isinstance(requested, Iterable):
        return requested, "optional" if is_applicable else "never"
    names = [requested] if isinstance(requested, str) else list(requested)
    if "product" not in names:
        return names, "optional" if is_applicable and names == ["all"] else "never"
    if not is_applicable:
        raise AutomataError(
            "representation 'product' needs traces, and cannot be combined with prove=True, "
            "noise=True, max_errors or max_size"
        )
    flat_names = [name for name in names if name != "product"]
    return (flat_names, "optional") if flat_names else (None, "required")


def _choose_representations(
    data: Data, requested: str | Iterable[str] | None, is_automatic: bool
) -> tuple[str, ...]:
    if isinstance(data, Traces):
        stochastic = (STOCHASTIC_MEALY,) if is_automatic else ()
        allowed = ALL_SYSTEMS + PREDICTIVE_SYSTEMS + stochastic
        return resolve_representations(requested, SYSTEMS + stochastic, allowed)
    allowed = get_state_representations(data)
    return resolve_representations(requested, allowed[:1], allowed)
