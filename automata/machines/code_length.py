"""Exact code lengths.

A code word is a 3-bit type tag, the Elias gamma code of each count, and then every table entry as
one mixed-radix integer of fixed width. The decoder knows both alphabets. The counts fix the
width, so no code word is a prefix of another.
"""

import math
from collections.abc import Iterable
from fractions import Fraction

_TAG_BITS = 3


def compute_labelled_graph_bits(
    n_nodes: int, n_actions: int, n_observations: int, partial: bool = False
) -> int:
    """Return the code length of a POMDP, a Diversity model, a Moore machine or a DFA."""
    return (
        _TAG_BITS
        + _compute_gamma_bits(n_nodes)
        + _compute_radix_bits((n_observations, n_nodes), (n_nodes + partial, n_nodes * n_actions))
    )


def compute_mealy_bits(
    n_states: int, n_actions: int, n_observations: int, partial: bool = False
) -> int:
    """Return the code length of a Mealy machine. `partial` allows undefined transitions."""
    return (
        _TAG_BITS
        + _compute_gamma_bits(n_states)
        + _compute_radix_bits((n_observations * n_states + partial, n_states * n_actions))
    )


def compute_suffix_tree_bits(
    n_nodes: int, n_leaves: int, n_actions: int, n_observations: int
) -> int:
    """Return the code length of a looping suffix tree with `n_nodes` internal nodes."""
    entries = (
        (n_nodes + n_leaves, n_nodes * n_actions * n_observations),
        (n_leaves, n_nodes),
        (n_observations, n_leaves * n_actions),
    )
    return (
        _TAG_BITS
        + _compute_gamma_bits(n_nodes + 1)
        + _compute_gamma_bits(n_leaves)
        + _compute_radix_bits(*entries)
    )


def compute_linear_bits(n_dimensions: int, n_actions: int, n_observations: int) -> int:
    """Return the code length of a linear machine over GF(2)."""
    return (
        _TAG_BITS
        + _compute_gamma_bits(n_dimensions + 1)
        + n_dimensions
        + n_actions * n_dimensions * (n_dimensions + (n_observations - 1).bit_length())
    )


def compute_psr_bits(n_tests: int, n_sums: int, weights: Iterable[Fraction | int]) -> int:
    """Return the code length of a PSR or EPSR whose sums have the nonzero `weights`.

    Each weight has a one-bit zero flag. A nonzero weight adds a sign bit and the gamma codes of its
    numerator and denominator, so here the counts alone do not determine the length.
    """
    nonzero_bits = sum(
        1 + _compute_gamma_bits(abs(weight.numerator)) + _compute_gamma_bits(weight.denominator)
        for weight in weights
    )
    return _TAG_BITS + _compute_gamma_bits(n_tests) + n_tests + n_tests * n_sums + nonzero_bits


def compute_product_header_bits(n_components: int, n_actions: int, n_observations: int) -> int:
    """Return the bits that precede the components: their count, and a mask of each alphabet."""
    return (
        _TAG_BITS + _compute_gamma_bits(n_components) + n_components * (n_actions + n_observations)
    )


def _compute_gamma_bits(count: int) -> int:
    return 2 * count.bit_length() - 1


def _compute_radix_bits(*entries: tuple[int, int]) -> int:
    """Return the bit width of a mixed-radix integer, given its (radix, digit count) groups."""
    # Powers of two are counted separately, which leaves a logarithm that is 0 or irrational. Big
    # integers are needed only when rounding error could change its ceiling.
    power_of_two_bits = 0
    odd_parts = []
    for radix, count in entries:
        shift = (radix & -radix).bit_length() - 1
        power_of_two_bits += shift * count
        odd_parts.append((radix >> shift, count))
    estimate = math.fsum(count * math.log2(odd_part) for odd_part, count in odd_parts)
    if abs(estimate - round(estimate)) > estimate * 2e-15:
        return power_of_two_bits + math.ceil(estimate)
    n_combinations: int = math.prod(odd_part**count for odd_part, count in odd_parts)
    return power_of_two_bits + (n_combinations - 1).bit_length()
