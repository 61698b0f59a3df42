"""Conversion between representations."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from automata._core.machines.vector_updates import GatherUpdate
from automata.machines import to_linear
from automata.machines.base import Machine, System, require_machine
from automata.machines.diversity import Diversity
from automata.machines.linear import LinearMachine
from automata.machines.mealy import (
    DeterministicPOMDP,
    build_minimal_mealy,
    build_total_mealy,
)
from automata.machines.moore import DFA, Moore, has_boolean_labels
from automata.machines.nfa import NFA, determinize_if_nfa
from automata.machines.product import COMPONENT_TYPES, Product
from automata.machines.psr import EPSR, PSR
from automata.machines.state_outputs import convert_mealy_to_moore
from automata.machines.suffix_tree import LoopingSuffixTree
from automata.machines.tabular import TabularMachine, require_total
from automata.machines.to_product import convert_to_product
from automata.machines.to_suffix_tree import convert_diversity_to_tree, convert_mealy_to_tree
from automata.machines.vector_system import (
    INITIAL_SIZE_LIMIT,
    check_max_size,
    enumerate_states,
    make_state_limit_error,
)
from automata.runtime.errors import AutomataError, LimitError, format_values, truncate_repr
from automata.runtime.limits import MAX_CONVERTED_SIZE

#: Each flat representation's name and type, in the order that breaks ties between equal bits.
MACHINE_TYPES: dict[str, type[Machine]] = {
    **COMPONENT_TYPES,
    DFA.representation: DFA,
    Moore.representation: Moore,
}


def convert(
    model: Machine | NFA,
    representation: str,
    *,
    tree: bool = False,
    max_size: int = MAX_CONVERTED_SIZE,
) -> Machine:
    """Return an equivalent model in another representation.

    Systems convert to systems, and classifiers to classifiers. A converted system is minimal,
    unless it is a suffix tree, and has neither names nor support; see `with_support`.

    Parameters
    ----------
    model
        The model to convert.
    representation
        ``"pomdp"``, ``"mealy"``, ``"diversity"``, ``"suffix_tree"``, ``"linear"``, ``"psr"``,
        ``"epsr"``, ``"product"``, ``"moore"`` or ``"dfa"``.
    tree
        Whether to unroll a suffix tree until its loops lead only to ancestors.
    max_size
        The maximum number of nodes in the result and in any intermediate model.

    Returns
    -------
    Machine
        The converted model.

    Raises
    ------
    AutomataError
        If `representation` is unknown or cannot express `model`.
    LimitError
        If the conversion exceeds `max_size`.

    Examples
    --------
    >>> from automata import worlds
    >>> convert(worlds.register(4), "pomdp").size
    16
    """
    model = require_machine(determinize_if_nfa(model, max_size))
    max_size = check_max_size(max_size)
    model_type = Product if representation == "product" else get_machine_type(representation)
    if tree and model_type is not LoopingSuffixTree:
        raise AutomataError("the tree form applies only to the suffix_tree representation")
    converted: Machine
    if type(model) is model_type:
        converted = model
    elif isinstance(model, Moore) and issubclass(model_type, Moore):
        converted = (
            _to_dfa(model) if model_type is DFA else Moore.from_arrays(**model._get_fields())
        )
    elif isinstance(model, System) and issubclass(model_type, System):
        converted = _CONVERTERS[representation](model, max_size)
    else:
        raise AutomataError(
            f"{model.representation} models cannot become {representation} models: a classifier "
            f"(moore, dfa) labels the empty word, and a system observes nothing before an action"
        )
    if tree and isinstance(converted, LoopingSuffixTree):
        converted = converted.unroll(max_size)
    if converted is not model and converted.size > max_size:
        raise LimitError(
            f"the {representation} model has {converted.size_text}; raise max_size to allow them"
        )
    return converted


def get_machine_type(representation: str) -> type[Machine]:
    """Return the class for `representation`, or raise `AutomataError` with the valid names."""
    if not isinstance(representation, str) or representation not in MACHINE_TYPES:
        raise AutomataError(
            f"unknown representation {truncate_repr(representation)}; choose from "
            f"{format_values(MACHINE_TYPES)}"
        )
    return MACHINE_TYPES[representation]


def get_tabular_type(representation: str) -> type[TabularMachine]:
    """Return the class for `representation`, which must be a `TabularMachine` subclass."""
    model_type = get_machine_type(representation)
    if not issubclass(model_type, TabularMachine):
        raise AutomataError(f"{representation} models are made of matrices, not of nodes and edges")
    return model_type


def _to_dfa(model: Moore) -> DFA:
    if not has_boolean_labels(model.labels):
        raise AutomataError(
            f"a DFA's labels are False and True, but this model's are "
            f"{format_values(model.labels)}; "
            f"change them with map_symbols"
        )
    require_total(model, "dfa")
    model = model if model.is_total else model._trim_unreachable()
    outputs = np.array(model.labels, np.int32)[model.outputs]
    tables = model.actions, (False, True), model.targets, outputs
    return DFA.from_arrays(
        *tables, names=model.names, support=model.support, open_targets=model.open_targets
    )


def _to_pomdp(model: System, max_size: int) -> DeterministicPOMDP:
    mealy = build_minimal_mealy(model, max_size)
    tables = convert_mealy_to_moore(mealy.targets, mealy.outputs)
    return DeterministicPOMDP.from_arrays(model.actions, model.observations, *tables).minimize()


def _to_diversity(model: System, max_size: int) -> Diversity:
    """Build the dual machine, in which a test is the vector of its values in all states."""
    model = _simplify_model(model, max_size)
    if isinstance(model, Diversity):
        return model.minimize()
    if isinstance(model, LinearMachine):
        reversed_tables = to_linear.build_reversed_table(model.minimize(), max_size)
    else:
        pomdp = _to_pomdp(model, max_size)
        require_total(pomdp, "diversity")
        if len(model.actions) == 1:
            # With one action, each word equals its reverse.
            return Diversity.from_arrays(**pomdp._get_fields())
        update = GatherUpdate(np.ascontiguousarray(pomdp.targets.T))
        reversed_tables = enumerate_states(update, pomdp.outputs, max_size, "tests")[:2]
    tables = convert_mealy_to_moore(*reversed_tables)
    return Diversity.from_arrays(model.actions, model.observations, *tables).minimize()


def _to_suffix_tree(model: System, max_size: int) -> LoopingSuffixTree:
    def from_states(limit: int) -> LoopingSuffixTree:
        return convert_mealy_to_tree(build_total_mealy(model, limit, "suffix_tree"), limit)

    def from_tests(limit: int) -> LoopingSuffixTree:
        return convert_diversity_to_tree(_to_diversity(model, limit), limit)

    # Either construction can be exponentially larger than the other, so both run under each limit.
    for limit in _iter_size_limits(max_size):
        trees = []
        for construct in (from_states, from_tests):
            with suppress(LimitError):
                trees.append(construct(limit))
        if trees:
            return min(trees, key=lambda tree: tree.bits)
    raise LimitError(
        f"no suffix tree of up to {max_size:,} nodes was found for this model; "
        f"raise max_size to allow more"
    )


def _iter_size_limits(max_size: int) -> Iterator[int]:
    limit = INITIAL_SIZE_LIMIT
    while limit < max_size:
        yield limit
        limit *= 8
    yield max_size


def _simplify_model(model: System, max_size: int) -> System:
    """Return a small Mealy machine for a suffix tree or EPSR, or else try to linearize `model`."""
    if isinstance(model, LoopingSuffixTree | EPSR):
        with suppress(LimitError):
            return build_minimal_mealy(model, INITIAL_SIZE_LIMIT)
    return to_linear.try_linearize(model, max_size)


def _to_linear(model: System, max_size: int) -> LinearMachine:
    model = _simplify_model(model, max_size)
    if isinstance(model, LinearMachine):
        return model
    if isinstance(model, Diversity):
        return to_linear.convert_diversity_to_linear(model.minimize(), max_size)
    return to_linear.convert_mealy_to_linear(build_total_mealy(model, max_size, "linear"), max_size)


def _to_psr(model: System, max_size: int) -> PSR:
    return PSR._from_mealy(build_total_mealy(model, max_size, "psr"), max_size)


def _to_epsr(model: System, max_size: int) -> EPSR:
    model = _simplify_model(model, max_size)
    if isinstance(model, LinearMachine):
        model = _to_mealy_or_diversity(model, max_size)
    if isinstance(model, Diversity):
        return EPSR._from_diversity(model.minimize(), max_size)
    return EPSR._from_mealy(build_total_mealy(model, max_size, "epsr"), max_size)


def _to_mealy_or_diversity(model: System, max_size: int) -> System:
    for limit in _iter_size_limits(max_size):
        for construct in (build_minimal_mealy, _to_diversity):
            with suppress(LimitError):
                return construct(model, limit)
    raise make_state_limit_error(max_size, max_size, "intermediate states or tests")


_CONVERTERS: dict[str, Callable[[System, int], System]] = {
    "pomdp": _to_pomdp,
    "mealy": build_minimal_mealy,
    "diversity": _to_diversity,
    "suffix_tree": _to_suffix_tree,
    "linear": _to_linear,
    "psr": _to_psr,
    "epsr": _to_epsr,
    "product": convert_to_product,
}
