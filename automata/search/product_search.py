"""The search for a consistent product, as a competitor of the search for one flat model."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from automata.data import PrefixTree, Traces
from automata.machines import Machine, Product, System
from automata.machines.product import project_offsets
from automata.merging.evidence import compute_first_order_bits
from automata.runtime.arrays import BoolArray
from automata.runtime.budget import Cancelled
from automata.runtime.errors import InconsistentDataError
from automata.search.candidate import Candidate
from automata.search.consistent_search import search_consistent, select_smallest
from automata.search.factorization import estimate_action_groups, has_independent_actions
from automata.search.request import Request
from automata.search.schedule import StopReason

# Factorization is quadratic in the number of actions.
_MAX_ACTIONS = 100
# A model that is this many times shorter than a first-order code is assumed to be the system.
_COMPRESSION_RATIO = 3
# The components divide the effort equally, but each gets at least this fraction.
_MIN_COMPONENT_EFFORT = 0.25


def search_with_products(
    request: Request, tree: PrefixTree, *, prove: bool = False, require_model: bool = True
) -> tuple[dict[str, Candidate], StopReason]:
    """Return the result of `search_consistent`, with a product candidate if one is found.

    The factorization runs at most once: early if the flat search does not compress the data, and
    otherwise after it, unless its model is proved minimal or shows no independent actions.
    """
    traces = request.data
    if request.product_policy == "never" or not isinstance(traces, Traces):
        return search_consistent(request, tree, prove=prove, require_model=require_model)
    search = _ProductSearch(request, traces, tree)
    candidates, stop_reason = search_consistent(
        request, tree, require_model=require_model, try_alternative=search.finds_short_product
    )
    models = [entry.model for entry in candidates.values() if isinstance(entry.model, System)]
    flat_model = select_smallest(models) if models else None
    is_required = request.product_policy == "required"
    product = None
    if (
        search.has_run
        or is_required
        or (stop_reason == "budget" and search.may_improve_on(flat_model))
    ):
        product = search.product
        stop_reason = search.cancel_reason or stop_reason
    if is_required and (model := product or flat_model):
        assert isinstance(model, System)
        candidate = Candidate(
            Product([model], actions=tree.actions, observations=tree.observations), 0
        )
        return {"product": candidate}, "budget" if stop_reason == "proof" else stop_reason
    if product and stop_reason != "proof" and (not flat_model or product.bits < flat_model.bits):
        candidates["product"] = Candidate(product, 0)
    return candidates, stop_reason


class _ProductSearch:
    """A factorization followed by a search per component, which runs on first use."""

    def __init__(self, request: Request, traces: Traces, tree: PrefixTree) -> None:
        self._request = request
        self._traces = traces
        self._tree = tree
        self._is_applicable = 2 <= len(traces.actions) <= _MAX_ACTIONS
        self.has_run = False
        self.cancel_reason: StopReason | None = None

    def finds_short_product(self) -> bool:
        """Return whether there is a product so short that the flat search can stop."""
        return self._is_short(self.product)

    def may_improve_on(self, flat_model: Machine | None) -> bool:
        """Return False if a cheap test shows that the data has no independent components."""
        if not (self._is_applicable and self._is_short(flat_model)):
            return self._is_applicable
        assert isinstance(flat_model, System)
        return has_independent_actions(flat_model, self._traces)

    @cached_property
    def product(self) -> Product | None:
        """A consistent product with at least two components that have state, or None."""
        self.has_run = True
        try:
            return self._search_product() if self._is_applicable else None
        except Cancelled as cancelled:
            self.cancel_reason = cancelled.reason
            return None

    def _is_short(self, model: Machine | None) -> bool:
        return model is not None and (
            _COMPRESSION_RATIO * model.bits < compute_first_order_bits(self._tree)
        )

    def _search_product(self) -> Product | None:
        request, traces = self._request, self._traces
        groups = estimate_action_groups(traces, request.effort, request.budget)
        if not groups:
            return None
        effort = request.effort * max(_MIN_COMPONENT_EFFORT, 1 / len(groups))
        # The remaining actions have constant observations and no effect.
        is_stateless = ~np.any(groups, axis=0)
        if is_stateless[traces.action_codes].any():
            groups.append(is_stateless)
        else:
            groups[0] = groups[0] | is_stateless
        components = []
        for group in groups:
            if (component := self._search_component(group, effort)) is None:
                return None
            components.append(component)
        return Product(components, actions=traces.actions, observations=traces.observations)

    def _search_component(self, group: BoolArray, effort: float) -> System | None:
        """Return the smallest model found of the projection, unless it only memorizes the data."""
        projection = _project_traces(self._traces, group)
        try:
            tree = PrefixTree.from_data(projection)
        except InconsistentDataError:
            return None
        request = replace(self._request, data=projection, effort=effort, target_bits=0)
        candidates, stop_reason = search_consistent(request, tree, require_model=False)
        if stop_reason in ("timeout", "interrupt"):
            self.cancel_reason = stop_reason
        models = [entry.model for entry in candidates.values() if isinstance(entry.model, System)]
        if not models:
            return None
        model = select_smallest(models)
        assert isinstance(model, System)
        max_bits = projection.n_steps * np.log2(len(projection.observations))
        return model if stop_reason == "proof" or model.bits < max_bits else None


def _project_traces(traces: Traces, group: BoolArray) -> Traces:
    """Return the steps of the actions in `group`, over only the observations that they have."""
    is_selected = group[traces.action_codes]
    used, observation_codes = np.unique(traces.observation_codes[is_selected], return_inverse=True)
    return Traces.from_codes(
        traces.actions.decode(np.flatnonzero(group).astype(np.int32)),
        traces.observations.decode(used),
        (np.cumsum(group) - 1)[traces.action_codes[is_selected]],
        observation_codes,
        project_offsets(is_selected, traces.offsets),
    )
