"""Chunk labelling schemes such as BIO, as constraints on adjacent labels."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from automata._core.tagging.linear_float64 import count_violations
from automata.data import Symbol
from automata.runtime.arrays import BoolArray, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.validation import check_choice


class _Scheme(NamedTuple):
    """The prefixes of a scheme, and those that need a neighbour in a chunk of the same type."""

    prefixes: str
    needs_predecessor: str
    needs_successor: str


#: In order of preference. BIO is another name for IOB2, and IOBES includes BILOU.
SCHEMES = {
    "IOB2": _Scheme("OBI", "I", ""),
    "BIO": _Scheme("OBI", "I", ""),
    "IOBES": _Scheme("OBIESLU", "IEL", "BI"),
    "IOB1": _Scheme("OBI", "B", ""),
    "IOE2": _Scheme("OIE", "", "I"),
    "IOE1": _Scheme("OIE", "", "E"),
}
_CHUNK_LABEL = re.compile(r"[OBI]|[BIESLU]-.*")
# Violations per run of a constrained label that still count as annotation errors.
_MAX_VIOLATION_RATE = 0.02


@lru_cache(maxsize=8)
def create_constraints(scheme_name: str, labels: tuple[Symbol, ...]) -> BoolArray:
    """Return the legal pairs of `labels` as `[from][to]`; the last index is the sentence boundary.

    Raises
    ------
    AutomataError
        If the scheme is unknown, or does not have one of `labels`.
    """
    check_choice("scheme", scheme_name, list(SCHEMES))
    scheme = SCHEMES[scheme_name]
    for label in labels:
        if not _is_in_scheme(label, scheme):
            raise AutomataError(
                f"scheme={scheme_name!r} does not have the label {truncate_repr(label)}"
            )
    # A boundary has the constraints of the label O.
    labels = *labels, "O"
    prefixes = np.array([str(label)[0] for label in labels])
    chunk_types = np.unique([str(label)[2:] for label in labels], return_inverse=True)[1]
    start = ~np.isin(prefixes, list(scheme.needs_predecessor))
    end = ~np.isin(prefixes, list(scheme.needs_successor))
    is_same_type = chunk_types[:, None] == chunk_types
    has_predecessor = is_same_type & np.isin(prefixes, list("BI"))[:, None]
    has_successor = is_same_type & np.isin(prefixes, list("IEL"))
    is_legal: BoolArray = (start | has_predecessor) & (end[:, None] | has_successor)
    is_legal.flags.writeable = False
    return is_legal


def infer_scheme(labels: tuple[Symbol, ...], codes: Int32Array, offsets: Int64Array) -> str | None:
    """Return the name of the scheme that the training labels `codes` follow, if there is one."""
    for name, scheme in SCHEMES.items():
        if all(_is_in_scheme(label, scheme) for label in labels):
            is_legal = create_constraints(name, labels)
            is_run_start = np.diff(codes, prepend=-1) != 0
            is_constrained = ~(is_legal[-1] & is_legal[:, -1])
            run_count = np.count_nonzero(is_run_start & is_constrained[codes])
            violation_count = sum(count_violations(codes, offsets, is_legal).values())
            if run_count and violation_count <= _MAX_VIOLATION_RATE * run_count:
                return name
    return None


def _is_in_scheme(label: Symbol, scheme: _Scheme) -> bool:
    return (
        isinstance(label, str)
        and bool(_CHUNK_LABEL.fullmatch(label))
        and label[0] in scheme.prefixes
    )
