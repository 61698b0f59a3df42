"""Linear candidates of `infer`: affine systems by regression, and PSRs and EPSRs by conversion."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from automata.data import PrefixTree, Traces
from automata.machines import Machine, equivalent
from automata.runtime.budget import Cancelled
from automata.runtime.errors import LimitError
from automata.search.affine_regression import fit_affine_system
from automata.search.candidate import Candidate
from automata.search.consistent_search import search_consistent
from automata.search.description_length import compute_machine_bits
from automata.search.postprocessing import convert_if_small, try_convert
from automata.search.request import Request
from automata.search.result import Result
from automata.search.schedule import StopReason
from automata.search.size_bounds import PREDICTIVE_SYSTEMS

# Random data is compressed by this many bits with a probability of at most one in a million.
_MIN_SAVED_BITS = 20
# If an affine system has more states and more tests than this, no other search can prove a model of
# it minimal. Those searches then get _REDUCED_EFFORT, which only fills in their candidates.
_MAX_PROVABLE_SIZE = 64
_REDUCED_EFFORT = 0.02
# The size limit of a PSR or EPSR, unless no other representation is requested.
_MAX_PREDICTIVE_SIZE = 128
_SOURCE_NAMES = ("mealy", "diversity")


def find_affine_candidate(request: Request, baseline_bits: float) -> Candidate | None:
    """Return a consistent affine system that compresses the data, or None."""
    data = request.data
    if not (request.tries_regression and isinstance(data, Traces) and data.n_steps):
        return None
    try:
        fit = fit_affine_system(
            data, baseline_bits - _MIN_SAVED_BITS, request.budget.check_cancelled
        )
    except Cancelled, LimitError:
        return None
    return fit and Candidate(fit.model, 0, model_bits=min(fit.bits, fit.model.bits))


def search_with_affine(
    request: Request, tree: PrefixTree, affine: Candidate
) -> tuple[dict[str, Candidate], str, StopReason]:
    """Search for other consistent models; return the candidates, the winner and the stop reason.

    The table has a ``"linear"`` row only if that was requested, or if `affine` wins.
    """
    model = affine.model
    assert isinstance(model, Machine)
    if not any(try_convert(model, name, False, _MAX_PROVABLE_SIZE) for name in _SOURCE_NAMES):
        request = replace(request, effort=request.effort * _REDUCED_EFFORT)
    candidates, stop_reason = search_consistent(request, tree, require_model=False)
    machines = _get_machines(candidates)
    for name, machine in machines.items():
        candidates[name] = replace(candidates[name], model_bits=compute_machine_bits(machine))
    if machines:
        name = min(machines, key=lambda name: machines[name].bits)
        if (
            stop_reason == "proof"
            or candidates[name].model_bits <= affine.model_bits
            or (machines[name].bits <= model.bits and equivalent(machines[name], model))
        ):
            return candidates, name, stop_reason
    lower_bound = candidates["linear"].lower_bound if "linear" in candidates else 0
    candidates["linear"] = replace(
        affine, model=model.with_support(request.data), lower_bound=lower_bound
    )
    return candidates, "linear", stop_reason


def select_with_predictive(search: Callable[[Request], Result], request: Request) -> Result:
    """Run `search`, and add the requested PSR and EPSR, converted from its best machine."""
    predictive_names = [name for name in request.names if name in PREDICTIVE_SYSTEMS]
    if not predictive_names:
        return search(request)
    searched_names = tuple(name for name in request.names if name not in PREDICTIVE_SYSTEMS)
    result = search(replace(request, names=searched_names or _SOURCE_NAMES))
    candidates = dict(result.candidates) if searched_names else {}
    source_name = min(
        _get_machines(result.candidates),
        key=lambda name: (name != result.representation, result.candidates[name].total_bits),
        default=None,
    )
    # An EPSR or PSR of n tests has more bits than a linear machine of n dimensions, and the system
    # has such a machine. So the lower bound of linear machines holds for both.
    lower_bound = candidates["linear"].lower_bound if "linear" in candidates else 0
    for name in predictive_names:
        candidates[name] = Candidate(None, lower_bound)
        if source_name is None or result.stopped_by == "interrupt":
            continue
        source = result.candidates[source_name]
        assert isinstance(source.model, Machine)
        if model := (
            try_convert(source.model, name, False, _MAX_PREDICTIVE_SIZE)
            if searched_names
            else convert_if_small(source.model, name, False)
        ):
            candidates[name] = replace(
                source, model=model, lower_bound=lower_bound, model_bits=float(model.bits)
            )
    if "linear" in candidates or not isinstance(result.model, Machine):
        return replace(result, candidates=candidates)
    return _select_predictive_winner(result, candidates)


def _select_predictive_winner(result: Result, candidates: dict[str, Candidate]) -> Result:
    """Choose among the model of `result` and its conversions, which all make the same errors."""
    machines = {
        name: machine
        for name, machine in _get_machines(candidates).items()
        if name == result.representation or name in PREDICTIVE_SYSTEMS
    }
    if not machines:
        raise LimitError(
            f"the best model found ({result.representation}, {result.model.size_text}) is too "
            f"large to convert to {' or '.join(candidates)}; add 'mealy' to representations"
        )
    name = min(machines, key=lambda name: machines[name].bits)
    total_bits = candidates[name].model_bits + candidates[name].data_bits
    return replace(
        result,
        model=machines[name],
        candidates=candidates,
        stopped_by="budget" if result.stopped_by == "proof" else result.stopped_by,
        generalizes=result.generalizes and total_bits < result.baseline_bits,
    )


def _get_machines(candidates: Mapping[str, Candidate]) -> dict[str, Machine]:
    return {
        name: candidate.model
        for name, candidate in candidates.items()
        if isinstance(candidate.model, Machine)
    }
