"""The choice of a learner for the options of `learn`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from automata._core.active.query_cache import QueryCache
from automata.active.learners import ActiveLearner, KernelLearner, LearnerFactory
from automata.active.product_learner import ProductLearner
from automata.active.reference_learner import ReferenceLearner
from automata.active.reference_tables import encode_reference
from automata.active.teachers import Teacher
from automata.machines import Machine
from automata.runtime.arrays import Int32Array


def select_learner(
    algorithm: str,
    max_states: int,
    representation: str | None,
    reference: Machine | None,
    teacher: Teacher,
    check_cancelled: Callable[[], None],
) -> LearnerFactory:
    """Return the factory of a learner that runs `algorithm`, on each component of a product."""
    create_kernel_learner = partial(KernelLearner, algorithm, max_states)

    def create_learner(actions: Int32Array, cache: QueryCache, seed: int) -> ActiveLearner:
        if reference is not None:
            symbols = teacher.actions.decode(actions)
            table = encode_reference(reference, symbols, teacher.observations)
            if len(table.targets) <= max_states:
                return ReferenceLearner(
                    table, create_kernel_learner, max_states, check_cancelled, cache, seed
                )
        return create_kernel_learner(cache, seed)

    if representation == "product":
        return partial(ProductLearner, create_learner, check_cancelled)
    return partial(create_learner, np.arange(len(teacher.actions), dtype=np.int32))
