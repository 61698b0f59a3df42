"""Bases of the span of reachable vectors, over GF(2) and exactly over the rationals."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from automata._core.machines import gaussian_elimination
from automata._core.machines.vector_updates import Update
from automata.machines.vector_system import make_state_limit_error
from automata.runtime.arrays import Int32Array
from automata.runtime.errors import LimitError
from automata.runtime.limits import MAX_DIMENSIONS, MAX_TABLE_ENTRIES

type Bits = NDArray[np.uint8]
#: The nonzero weights of a linear combination, by the index of the basis vector.
type Weights = dict[int, Fraction | int]

#: The identity feature table, for vectors whose entries are already bits.
IDENTITY_FEATURES: Bits = np.array([[0], [1]], np.uint8)

# The kernel sums products of residues before the modulo, so larger primes would overflow.
_PRIME_BOUND = 2**25
# The work limit for one rational basis, over all primes: a few seconds of elimination.
_MAX_EXACT_WORK = 2_000_000_000


class Basis(NamedTuple):
    """The first linearly independent vectors among the seeds and their successors in BFS order."""

    vectors: Int32Array
    #: A row for each seed, and then for each vector's successor under each action.
    coordinates: Int32Array
    #: The output of the step to each successor.
    outputs: Int32Array
    work: int


def compute_basis(
    update: Update | None,
    seeds: NDArray[np.integer],
    features: Bits = IDENTITY_FEATURES,
    *,
    prime: int = 2,
    max_size: int = MAX_DIMENSIONS,
    unit: str = "dimensions",
) -> Basis:
    """Return a basis modulo `prime`. A vector entry v represents the bits ``features[v]``."""
    n_actions = 1 if update is None else update.n_actions
    n_features = max(1, seeds.shape[1] * features.shape[1])
    capacity = min(
        MAX_TABLE_ENTRIES // n_features, math.isqrt(MAX_TABLE_ENTRIES // (4 * n_actions))
    )
    max_rank = min(max_size, MAX_DIMENSIONS, capacity)
    arrays = np.ascontiguousarray(seeds, np.int32), np.ascontiguousarray(features)
    if (result := gaussian_elimination.compute_basis(update, *arrays, prime, max_rank)) is None:
        raise make_state_limit_error(max_rank, max_size, unit)
    return Basis(*result)


def compute_rational_basis(
    update: Update, seeds: Int32Array, features: Bits, max_size: int, unit: str
) -> tuple[Int32Array, list[Weights]]:
    """Return the vectors of `compute_basis` over the rationals, and the exact coordinates.

    Vectors that are independent modulo a prime are independent over the rationals. Coordinates are
    combined over primes by the Chinese remainder theorem, until congruence implies equality.
    """
    # An unlucky prime selects a different basis, so residues are combined separately per basis.
    combined: dict[bytes, tuple[NDArray[np.object_], int, int]] = {}
    work = 0
    for prime in _iter_primes():
        modular_basis = compute_basis(
            update, seeds, features, prime=prime, max_size=max_size, unit=unit
        )
        key = (
            modular_basis.vectors.tobytes() + np.packbits(modular_basis.coordinates != 0).tobytes()
        )
        rows, columns = modular_basis.coordinates.nonzero()
        residues = modular_basis.coordinates[rows, columns].astype(object)
        combined_residues, modulus, n_primes = combined.get(key, (residues, 1, 0))
        combined_residues = combined_residues % modulus
        combined_residues += modulus * (
            (residues - combined_residues) * pow(modulus, -1, prime) % prime
        )
        modulus *= prime
        n_primes += 1
        combined[key] = combined_residues, modulus, n_primes
        if n_primes.bit_count() <= 2 and (
            weights := _reconstruct_fractions(
                combined_residues, modulus, len(modular_basis.vectors)
            )
        ):
            sums: list[Weights] = [{} for _ in modular_basis.coordinates]
            for row, column, weight in zip(rows.tolist(), columns.tolist(), weights, strict=True):
                sums[row][column] = weight
            return modular_basis.vectors, sums
        work += modular_basis.work + len(rows) * (50 + n_primes)
        if work > _MAX_EXACT_WORK:
            break
    raise LimitError(
        f"this model needs {len(modular_basis.vectors):,} {unit}, whose exact weights are "
        f"fractions too "
        f"long to compute within the work limit"
    )


def _reconstruct_fractions(
    residues: NDArray[np.object_], modulus: int, rank: int
) -> list[Fraction | int]:
    """Return fractions with these `residues`, or an empty list if `modulus` is too small.

    Each row states that a weighted sum of `rank` bits equals a denominator times a bit. The two
    sides are congruent, so they are equal if they can differ only by less than `modulus`.
    """
    bound = min(math.isqrt(modulus // 2), (modulus - 1) // (rank + 1))
    denominator = 1
    for residue in residues:
        # Rational reconstruction: the extended Euclidean algorithm, stopped at `bound`.
        previous_remainder, remainder = modulus, residue * denominator % modulus
        previous_factor, factor = 0, 1
        while bound < remainder < modulus - bound:
            quotient = previous_remainder // remainder
            previous_remainder, remainder = remainder, previous_remainder % remainder
            previous_factor, factor = factor, previous_factor - quotient * factor
        denominator *= abs(factor)
        if denominator > bound:
            return []
    numerators = ((residues * denominator + bound) % modulus - bound).tolist()
    if max(numerators) > bound:
        return []
    return [
        numerator // denominator
        if numerator % denominator == 0
        else Fraction(numerator, denominator)
        for numerator in numerators
    ]


def _iter_primes() -> Iterator[int]:
    divisors = np.arange(3, math.isqrt(_PRIME_BOUND) + 1, 2)
    return (number for number in range(_PRIME_BOUND - 1, 2**24, -2) if (number % divisors).all())


def build_digit_table(count: int, n_digits: int | None = None) -> Bits:
    """Return the binary digits of each code below `count`, least significant first."""
    shifts = np.arange((count - 1).bit_length() if n_digits is None else n_digits)
    return (np.arange(count)[:, None] >> shifts & 1).astype(np.uint8)
