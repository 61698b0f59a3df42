"""Temporal properties of a model's runs, and `check_property`, which finds counterexamples."""

from automata.properties.checking import PropertyResult, check_property
from automata.properties.patterns import (
    Property,
    matches,
    never,
    never_matches,
    precedes,
    responds,
)

__all__ = [
    "Property",
    "PropertyResult",
    "check_property",
    "matches",
    "never",
    "never_matches",
    "precedes",
    "responds",
]
