"""Conversion of a solver's tables to a model in each representation."""

from automata.machines import LoopingSuffixTree, Machine, convert
from automata.runtime.errors import LimitError
from automata.search.representation_search import RepresentationSearch
from automata.search.search_spaces import MAX_SEARCHED_ENTRIES

# The best model is converted to each representation that needs at most about this many transitions.
_MAX_CONVERTED_TRANSITIONS = 4_000


def finalize_model(search: RepresentationSearch, tree_form: bool) -> Machine | None:
    """Return the incumbent of `search` as a total, minimized model, or None."""
    if search.incumbent is None:
        return None
    model = search.space.build_model(search.incumbent.tables)
    minimized = model.minimize()
    if tree_form and isinstance(minimized, LoopingSuffixTree) and not minimized.is_tree:
        return model
    return minimized


def convert_if_small(model: Machine, name: str, tree_form: bool) -> Machine | None:
    """Return `model` in the representation `name`, or None if the result would be large."""
    if name == model.representation:
        return model
    max_size = _MAX_CONVERTED_TRANSITIONS // len(model.actions)
    if name == "suffix_tree":
        if len(model.actions) * len(model.observations) >= MAX_SEARCHED_ENTRIES:
            return None
        max_size //= 4 * len(model.observations)
    return try_convert(model, name, tree_form, max_size)


def try_convert(model: Machine, name: str, tree_form: bool, max_size: int) -> Machine | None:
    """Return `model` in the representation `name`, or None if it would exceed `max_size`."""
    is_tree_form = tree_form and name == "suffix_tree"
    try:
        return convert(model, name, tree=is_tree_form, max_size=max(1, max_size))
    except LimitError:
        return None
