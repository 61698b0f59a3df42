"""A search for a consistent machine, guided by machines with outliers.

A consistent search must explain each rare step at once, so one incorrect merge can add dozens of
states that LNS never removes. A search with outliers finds the frequent transitions regardless, and
LNS then only has to add the rare ones.
"""

import math

from automata.data import PrefixTree, Traces
from automata.machines import Machine, Mealy, Moore
from automata.merging.evidence import compute_first_order_bits
from automata.merging.synchronization import has_long_traces
from automata.runtime.budget import Cancelled
from automata.search.description_length import compute_machine_bits, compute_outlier_bits
from automata.search.lns_solver import LNSRun
from automata.search.mdl import find_errors
from automata.search.request import Request
from automata.search.schedule import StopReason
from automata.search.search_spaces import StateSpace
from automata.search.truncation import generate_refits, truncate_after_first_error

# An incumbent that is this many times shorter than a first-order code of the data is not revised.
_SUFFICIENT_COMPRESSION_RATIO = 2
# A guide with its outliers must be shorter than this fraction of the incumbent's bits.
_MAX_GUIDE_BITS_RATIO = 0.9
# A guide must predict at least this fraction of the steps before its episodes' first errors.
_MIN_PREDICTED_FRACTION = 0.6
# The work of LNS per guide, as a fraction of `WorkLimit.min_work`.
_LNS_WORK_FRACTION = 0.2
# The state limit of LNS, as a multiple of the guide's size.
_MAX_SIZE_RATIO = 8
# The search ends after this many consecutive guides that do not lead to a smaller machine.
_MAX_STALLED_GUIDES = 3


def search_guided(
    request: Request, tree: PrefixTree, incumbent: Machine | None
) -> tuple[Machine | None, StopReason]:
    """Return a consistent Mealy machine smaller than `incumbent`, or None; and the stop reason."""
    data = request.data
    if not isinstance(data, Traces) or "mealy" not in request.names or has_long_traces(tree):
        return None, "budget"
    best_bits = compute_machine_bits(incumbent.with_support(data)) if incumbent else math.inf
    if _SUFFICIENT_COMPRESSION_RATIO * best_bits <= compute_first_order_bits(tree):
        return None, "budget"
    space = StateSpace("mealy", tree)
    best, n_stalled = None, 0
    try:
        for index, guide in enumerate(generate_refits(request, None)):
            # Refits vary in quality, so only the first one for each incumbent is tested.
            if not n_stalled and not _is_promising(guide, data, best_bits):
                break
            model = follow_guide(request, space, guide, index)
            n_stalled += 1
            if model and (incumbent is None or model.bits < incumbent.bits):
                best = incumbent = model
                best_bits, n_stalled = compute_machine_bits(model.with_support(data)), 0
            if n_stalled == _MAX_STALLED_GUIDES:
                break
    except Cancelled as cancelled:
        return best, cancelled.reason
    return best, "budget"


def follow_guide(
    request: Request, space: StateSpace, guide: Mealy | Moore, run_index: int = 0
) -> Machine | None:
    """Return a consistent machine that LNS finds from the table of `guide`, or None."""
    work = int(_LNS_WORK_FRACTION * request.compute_work_limit(space.tree).min_work)
    run = LNSRun(space, request.budget.check_cancelled, (request.seed + run_index) % 2**64)
    max_nodes = _MAX_SIZE_RATIO * guide.size
    run.run_guided_round(guide.targets, max_nodes)
    run.run_slice(work, max_nodes)
    return space.build_model(run.incumbent.tables).minimize() if run.incumbent else None


def _is_promising(guide: Machine, data: Traces, incumbent_bits: float) -> bool:
    truncated = truncate_after_first_error(data, guide)
    if truncated.n_steps < _MIN_PREDICTED_FRACTION * data.n_steps:
        return False
    outliers = truncated.observation_codes[find_errors(guide, truncated)]
    outlier_bits = compute_outlier_bits(outliers, truncated.n_steps, len(data.observations))
    bits = compute_machine_bits(guide.with_support(data)) + outlier_bits
    return bits < _MAX_GUIDE_BITS_RATIO * incumbent_bits
