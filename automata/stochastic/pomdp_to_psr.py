"""The minimal linear PSR of a POMDP (Littman, Sutton and Singh, 2002).

Ranks are computed exactly, modulo primes, from rational reconstructions of the probabilities.
Orthonormal bases of those ranks are then computed in floating point, because the test vectors can
be nearly parallel.
"""

import math
from fractions import Fraction

import numpy as np

from automata.runtime.arrays import Float64Array
from automata.runtime.errors import LimitError
from automata.runtime.limits import MAX_DIMENSIONS, MAX_PSR_WEIGHTS
from automata.stochastic.pomdp import POMDP

type Test = list[tuple[int, int]]

# A sum of MAX_DIMENSIONS products of two residues is exact in float64. Reduction modulo a prime can
# only lower a rank, with a probability of about 1e-6 per test.
_PRIMES = 1_048_573, 1_048_571
_MAX_DENOMINATOR = 10**7


def compute_minimal_psr(
    model: POMDP,
) -> tuple[Float64Array, Float64Array, Float64Array, list[Test]]:
    """Return the initial vector, operators, final vector and core tests of the minimal PSR."""
    n_actions, n_states, n_observations = model.emissions.shape
    weight_count = n_actions * n_observations * n_states * n_states
    if n_states > MAX_DIMENSIONS or weight_count > MAX_PSR_WEIGHTS:
        raise LimitError(
            f"a PSR of {n_states:,} states could need {weight_count:,} weights, which is over the "
            f"limit of {MAX_PSR_WEIGHTS:,}"
        )
    belief_rank, tests = max(
        (_compute_exact_spans(model, prime) for prime in _PRIMES),
        key=lambda spans: (len(spans[1]), spans[0]),
    )
    step_operators = _build_operators(model.transitions, model.emissions)
    belief_basis = _compute_orthonormal_basis(model.start, step_operators, belief_rank)
    step_operators = belief_basis @ step_operators @ belief_basis.T
    test_basis = _compute_orthonormal_basis(
        belief_basis.sum(axis=1), step_operators.swapaxes(1, 2), len(tests)
    )
    operators = (test_basis @ step_operators @ test_basis.T).reshape(
        n_actions, n_observations, len(tests), len(tests)
    )
    projection = test_basis @ belief_basis
    core_tests = [[divmod(step, n_observations) for step in test] for test in tests]
    return projection @ model.start, operators, projection.sum(axis=1), core_tests


def _build_operators(transitions: Float64Array, emissions: Float64Array) -> Float64Array:
    """Return the observable operator of each (action, observation) pair, in row-major order."""
    operators = transitions[:, None] * emissions.swapaxes(1, 2)[:, :, None]
    return operators.reshape(-1, *transitions.shape[1:])


def _compute_exact_spans(model: POMDP, prime: int) -> tuple[int, list[list[int]]]:
    """Return the dimension of the belief space, and the tests that are independent on it."""
    arrays = (_compute_residues(array, prime) for array in (model.transitions, model.emissions))
    operators = _build_operators(*arrays) % prime
    belief_basis, _ = _compute_modular_span(
        _compute_residues(model.start, prime), operators, np.eye(model.size), prime
    )
    _, words = _compute_modular_span(
        np.ones(model.size), operators.swapaxes(1, 2), belief_basis.T, prime
    )
    return len(belief_basis), [word[::-1] for word in words]


def _compute_residues(distributions: Float64Array, prime: int) -> Float64Array:
    """Return `distributions` modulo `prime`, with each row scaled to a sum of exactly 1."""

    def to_residue(value: float) -> int:
        fraction = Fraction(value).limit_denominator(_MAX_DENOMINATOR)
        if abs(float(fraction) - value) > 4 * math.ulp(value):
            fraction = Fraction(value)
        return fraction.numerator * pow(fraction.denominator, prime - 2, prime) % prime

    values, inverse = np.unique(distributions, return_inverse=True)
    rows = np.array(list(map(to_residue, values.tolist())))[inverse].reshape(distributions.shape)
    totals = rows.sum(axis=-1, keepdims=True) % prime
    inverses = np.array([pow(total, prime - 2, prime) for total in totals.ravel().tolist()])
    scaled: Float64Array = (rows * inverses.reshape(totals.shape) % prime).astype(float)
    return scaled


def _compute_modular_span(
    initial: Float64Array, operators: Float64Array, projection: Float64Array, prime: int
) -> tuple[Float64Array, list[list[int]]]:
    """Return the first products of `initial` and `operators` independent under `projection`.

    The second result holds the word of operator indices for each product.
    """
    vectors = [initial]
    words = [list[int]()]
    # In reduced echelon form: each row has a 1 at its pivot, where the others have 0.
    echelon = np.zeros((0, projection.shape[1]))
    pivots = list[int]()

    def try_add_row(row: Float64Array) -> bool:
        nonlocal echelon
        row = (row - row[pivots] @ echelon) % prime
        if not row.any():
            return False
        pivots.append(int(np.flatnonzero(row)[0]))
        row = row * pow(int(row[pivots[-1]]), prime - 2, prime) % prime
        echelon = np.vstack([(echelon - np.outer(echelon[:, pivots[-1]], row)) % prime, row])
        return True

    try_add_row(initial @ projection % prime)
    for vector, word in zip(vectors, words, strict=True):
        successors = vector @ operators % prime
        for step, row in enumerate(successors @ projection % prime):
            if len(pivots) < projection.shape[1] and try_add_row(row):
                vectors.append(successors[step])
                words.append([*word, step])
    return np.array(vectors), words


def _compute_orthonormal_basis(
    initial: Float64Array, operators: Float64Array, rank: int
) -> Float64Array:
    """Return `rank` orthonormal rows that span the products of `initial` and `operators`.

    This is Gram-Schmidt orthogonalization, pivoting on the largest residual.
    """
    basis = np.zeros((0, len(initial)))
    residuals = initial[None]
    for _ in range(rank):
        row = residuals[np.einsum("ij,ij->i", residuals, residuals).argmax()]
        for _ in range(2):
            row = row - basis @ row @ basis
            row = row / (np.linalg.norm(row) or 1)
        basis = np.vstack([basis, row])
        successors = row @ operators
        residuals = residuals - np.outer(residuals @ row, row)
        residuals = np.vstack([residuals, successors - successors @ basis.T @ basis])
    return basis
