"""Test code against models, and generate models for property-based tests.

The assertions have no extra dependencies. The strategies and the state machine require
Hypothesis, and are imported on first use.
"""

from automata.testing.assertions import Mismatch, assert_equivalent
from automata.testing.conformance import Checked, assert_conforms
lazy from automata.testing.data_strategies import (
    NearMiss,
    equivalent_pairs,
    near_misses,
    samples,
    traces,
    variants,
)
lazy from automata.testing.stateful import state_machine
lazy from automata.testing.strategies import (
    classifiers,
    dfas,
    diversity_models,
    epsrs,
    linear_machines,
    machines,
    mealy_machines,
    moore_machines,
    pomdps,
    psrs,
    suffix_trees,
)
lazy from automata.testing.word_strategies import near_miss_words, words

__all__ = [
    "Checked",
    "Mismatch",
    "NearMiss",
    "assert_conforms",
    "assert_equivalent",
    "classifiers",
    "dfas",
    "diversity_models",
    "epsrs",
    "equivalent_pairs",
    "linear_machines",
    "machines",
    "mealy_machines",
    "moore_machines",
    "near_miss_words",
    "near_misses",
    "pomdps",
    "psrs",
    "samples",
    "state_machine",
    "suffix_trees",
    "traces",
    "variants",
    "words",
]
