"""The search for the smallest deterministic model that makes no error on the data."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from automata.data import PrefixTree, Sample
from automata.machines import Machine
from automata.runtime.budget import Budget
from automata.runtime.errors import LimitError
from automata.search.beam_search import BeamSearch
from automata.search.candidate import Candidate
from automata.search.guided_search import search_guided
from automata.search.portfolio import Portfolio
from automata.search.postprocessing import convert_if_small, finalize_model, try_convert
from automata.search.request import Request
from automata.search.schedule import StopReason
from automata.search.size_bounds import LowerBound

_MAX_FALLBACK_SIZE = 50_000


def search_consistent(
    request: Request,
    tree: PrefixTree,
    *,
    prove: bool = False,
    require_model: bool = True,
    try_alternative: Callable[[], bool] | None = None,
) -> tuple[dict[str, Candidate], StopReason]:
    """Return the candidate of each representation, and the stop reason.

    With `require_model`, a search that finds no model falls back on the prefix tree acceptor.
    `try_alternative` is as for `Portfolio`; for labelled words it is a beam search.
    """
    alphabet_sizes = len(tree.actions), len(tree.observations)
    lower_bounds = {name: LowerBound(name, *alphabet_sizes) for name in request.names}
    beam = None
    if isinstance(request.data, Sample) and not prove:
        beam = BeamSearch(request, tree)
        try_alternative = beam.finds_short_model
    portfolio = Portfolio(
        tree, lower_bounds, request.tree_form, request.seed, request.budget, try_alternative
    )
    stop_reason = portfolio.run(
        request.compute_work_limit(tree),
        prove=prove,
        n_jobs=request.n_jobs,
        target_bits=request.target_bits,
    )

    models = {
        name: finalize_model(search, request.tree_form)
        for name, search in portfolio.searches.items()
    }
    if beam and beam.incumbent:
        name, beam_model = beam.space.representation, beam.space.build_model(beam.incumbent.tables)
        models[name] = select_smallest([models[name], beam_model.minimize()])
    incumbent = select_smallest(models.values()) if any(models.values()) else None
    has_target_model = incumbent and incumbent.bits <= request.target_bits
    if stop_reason == "budget" and not (has_target_model or portfolio.is_superseded):
        guided_model, stop_reason = search_guided(request, tree, incumbent)
        models |= {"mealy": guided_model} if guided_model else {}
    if not any(models.values()):
        if require_model:
            models |= _build_fallback(request, tree, portfolio, stop_reason)
    elif stop_reason in ("proof", "budget") and not request.target_bits:
        best_model = select_smallest(models.values())
        for name, model in models.items():
            if converted_model := convert_if_small(best_model, name, request.tree_form):
                models[name] = select_smallest([model, converted_model])
    candidates = {
        name: Candidate(model and model.with_support(request.data), lower_bounds[name].current.bits)
        for name, model in models.items()
    }
    min_bound = min(candidate.lower_bound for candidate in candidates.values())
    is_proved = any(model and model.bits <= min_bound for model in models.values())
    return candidates, "proof" if is_proved else stop_reason


def select_smallest(models: Iterable[Machine | None]) -> Machine:
    """Return the first model with the fewest bits."""
    return min(filter(None, models), key=lambda model: model.bits)


def _build_fallback(
    request: Request, tree: PrefixTree, portfolio: Portfolio, stop_reason: StopReason
) -> dict[str, Machine]:
    """Return some consistent model when the search ended without one."""
    for name, search in portfolio.searches.items():
        try:
            if (tables := search.space.build_trivial_solution()) is not None:
                return {name: search.space.build_model(tables)}
        except LimitError:
            # With many observations, a Mealy machine may fit where a POMDP does not.
            if name != "pomdp" or "mealy" not in portfolio.searches:
                raise
    name = request.names[0]
    if stop_reason == "budget":
        mealy_request = replace(request, names=("mealy",), effort=1, budget=Budget())
        mealy = search_consistent(mealy_request, tree)[0]["mealy"].model
        assert isinstance(mealy, Machine)
        if model := try_convert(mealy, name, request.tree_form, _MAX_FALLBACK_SIZE):
            return {name: model}
    raise LimitError(
        f"the search stopped ({stop_reason}) before it found a consistent "
        f"{' or '.join(portfolio.searches)} model; raise effort or timeout, or add 'mealy' to "
        f"representations"
    )
