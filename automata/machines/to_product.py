"""The exact decomposition of a system into a product of Mealy machines."""

import numpy as np

from automata.machines.base import System
from automata.machines.mealy import Mealy, build_total_mealy
from automata.machines.product import Product
from automata.machines.tabular import compute_equivalence_classes
from automata.runtime.arrays import BoolArray, Int32Array


def convert_to_product(model: System, max_size: int) -> Product:
    """Return a product with one component for each maximal set of interdependent actions."""
    mealy = build_total_mealy(model, max_size, "product")
    components = []
    for group in find_action_groups(compute_dependencies(mealy.targets, mealy.outputs)):
        actions = mealy.actions.decode(np.flatnonzero(group).astype(np.int32))
        tables = mealy.targets[:, group], mealy.outputs[:, group]
        components.append(Mealy.from_arrays(actions, mealy.observations, *tables).minimize())
    return Product(components, actions=model.actions, observations=model.observations)


def compute_dependencies(targets: Int32Array, outputs: Int32Array) -> BoolArray:
    """Return, at ``[a, b]``, whether action b can change a later output of action a."""
    depends_on = np.empty((targets.shape[1], targets.shape[1]), bool)
    for action, column in enumerate(outputs.T):
        # An action is irrelevant to these outputs if it never leaves a class of equivalent states.
        classes = compute_equivalence_classes(targets, column)
        depends_on[action] = (classes[targets] != classes[:, None]).any(axis=0)
    return depends_on


def find_action_groups(depends_on: BoolArray) -> list[BoolArray]:
    """Return the maximal rows of the reflexive transitive closure of `depends_on`, as masks.

    ``depends_on[a, b]`` is whether action b can change a later observation of action a.
    """
    closure = depends_on | np.eye(len(depends_on), dtype=bool)
    for action in range(len(closure)):
        closure[closure[:, action]] |= closure[action]
    is_dominated = (closure & ~closure.T).any(axis=0)
    is_first = (closure & closure.T).argmax(axis=1) == np.arange(len(closure))
    return list(closure[is_first & ~is_dominated])
