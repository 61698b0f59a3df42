"""Parameterized systems with binary observations, each in its most compact representation."""

from itertools import count, islice
from typing import Any

from automata.machines import DeterministicPOMDP, Diversity, LoopingSuffixTree, Mealy
from automata.runtime.validation import check_int

_BITS = (0, 1)
_MAX_SIZE = 100_000
# Two tests whose values never change.
_CONSTANTS = {"zero": 0, "one": 1}


def register(n: int) -> Diversity:
    """A ring of n zero bits: rotate ``"left"`` or ``"right"``, or ``"flip"`` the visible bit.

    It has 2**n states but 2n tests: each bit and its negation.
    """
    n = check_int("n", n, 1, _MAX_SIZE)

    def format_test(bit: int, negated: bool) -> str:
        return f"not bit {bit % n}" if negated else f"bit {bit % n}"

    cases = [(bit, negated) for bit in range(n) for negated in (False, True)]
    sources = {
        format_test(bit, negated): {
            "left": format_test(bit + 1, negated),
            "right": format_test(bit - 1, negated),
            "flip": format_test(bit, negated != (bit == 0)),
        }
        for bit, negated in cases
    }
    initial = {format_test(bit, negated): int(negated) for bit, negated in cases}
    return Diversity(sources, initial, actions=["left", "right", "flip"], observations=_BITS)


def delay(n: int) -> Diversity:
    """A delay line: it emits each action, 0 or 1, after n - 1 steps, and emits 0 until then."""
    n = check_int("n", n, 1, _MAX_SIZE)
    sources: dict[str, dict[Any, str]] = {
        f"bit {bit}": dict.fromkeys(_BITS, f"bit {bit + 1}") for bit in range(n - 1)
    }
    sources[f"bit {n - 1}"] = {0: "zero", 1: "one"}
    return _build_with_constants(sources, _BITS)


def rotwrite(n: int) -> Diversity:
    """A ring of n zero bits: ``"clear"`` or ``"set"`` the visible bit, or ``"rotate"``."""
    n = check_int("n", n, 1, _MAX_SIZE)
    sources = {
        f"bit {bit}": {
            "clear": f"bit {bit}" if bit else "zero",
            "set": f"bit {bit}" if bit else "one",
            "rotate": f"bit {(bit + 1) % n}",
        }
        for bit in range(n)
    }
    return _build_with_constants(sources, ("clear", "set", "rotate"))


def oneshot(n: int) -> Diversity:
    """A hidden ring of n bits: ``"rotate"``, ``"flip"`` bit 0, or ``"read"`` it and clear all."""
    ring = register(n)
    sources = {"answer": {"rotate": "zero", "flip": "zero", "read": "bit 0"}}
    for test, (left, _, flipped) in enumerate(ring.targets.tolist()):
        sources[str(ring.name_of(test))] = {
            "rotate": str(ring.name_of(left)),
            "flip": str(ring.name_of(flipped)),
            "read": "one" if ring.outputs[test] else "zero",
        }
    negations = {name: 1 for name in sources if name.startswith("not")}
    return _build_with_constants(sources, ("rotate", "flip", "read"), negations)


def latch(n: int) -> DeterministicPOMDP:
    """The actions ``"zero"`` and ``"one"`` emit 0; ``"read"`` emits the n-th of them, once taken.

    It has n + 3 states but 2**n + 2 tests.
    """
    n = check_int("n", n, 1, _MAX_SIZE)
    transitions = {
        f"seen {index}": {
            "zero": f"seen {index + 1}",
            "one": f"seen {index + 1}",
            "read": f"seen {index}",
        }
        for index in range(n)
    }
    transitions[f"seen {n - 1}"] |= {"zero": "holds 0", "one": "holds 1"}
    transitions["holds 0"] = dict.fromkeys(("zero", "one", "read"), "holds 0")
    transitions["holds 1"] = transitions["shows 1"] = {
        "zero": "holds 1",
        "one": "holds 1",
        "read": "shows 1",
    }
    labels = dict.fromkeys(transitions, 0) | {"shows 1": 1}
    return DeterministicPOMDP(
        transitions, labels, actions=["zero", "one", "read"], observations=_BITS
    )


def primes(r: int) -> DeterministicPOMDP:
    """Loops whose lengths are the first r primes, behind a ring of selectors.

    ``"tick"`` enters the selected loop or advances in it. ``"next"`` selects the next loop, or
    leaves a loop for the first selector; it emits 1 only when it leaves a loop's first state.
    A suffix tree needs the product of the primes in nodes.
    """
    r = check_int("r", r, 1, 200)
    prime_numbers = (
        number for number in count(2) if all(number % divisor for divisor in range(2, number))
    )
    transitions = {}
    for loop, length in enumerate(islice(prime_numbers, r)):
        transitions[f"select {loop}"] = {"tick": f"{length}: 0", "next": f"select {(loop + 1) % r}"}
        for position in range(length):
            transitions[f"{length}: {position}"] = {
                "tick": f"{length}: {(position + 1) % length}",
                "next": "select 0" if position else "hit",
            }
    transitions["hit"] = transitions["select 0"]
    labels = dict.fromkeys(transitions, 0) | {"hit": 1}
    model = DeterministicPOMDP(transitions, labels, actions=["tick", "next"], observations=_BITS)
    return model.minimize()


def lfsr(n: int) -> LoopingSuffixTree:
    """A shift register with one action, ``"tick"``: o[t] = o[t - n] xor o[t - n + 1].

    It starts from o[1 - n] = 1, with the other earlier values 0. Where x**n + x + 1 is primitive
    (n = 3, 4, 6, 7, 15, ...) it has 2**n - 1 states.
    """
    n = check_int("n", n, 2, _MAX_SIZE)
    branches: dict[str, tuple[str, str]] = {
        f"skip {age}": (f"skip {age + 1}", f"skip {age + 1}") for age in range(n - 2)
    }
    branches[f"skip {n - 2}"] = "saw 0", "saw 1"
    branches |= {"saw 0": ("zero", "one"), "saw 1": ("one", "zero")}
    ends = dict.fromkeys(branches, "zero") | {"skip 0": "one", "saw 1": "one"}
    return _build_autonomous_tree(branches, ends)


def stutter(n: int) -> LoopingSuffixTree:
    """A shift register that emits 1 then 0 for each 1 bit, and a lone 0 for each 0 bit.

    Its bits are x[j] = 1 xor x[j - n] xor x[j - n + 1], from zeros, and its action is ``"tick"``.
    Where x**n + x + 1 is primitive, every representation but the suffix tree is exponential in n.
    """
    n = check_int("n", n, 3, _MAX_SIZE)
    branches = {"root": ("back 1", "zero")}
    for age in range(1, n - 1):
        branches[f"back {age}"] = f"back {age + 1}", f"back {age}"
    branches |= {
        f"back {n - 1}": ("saw 0", "saw 1"),
        "saw 0": ("one", "zero"),
        "saw 1": ("past 1", "zero"),
        "past 1": ("zero", "one"),
    }
    ends = dict.fromkeys(branches, "one") | {"saw 1": "zero", "past 1": "zero"}
    return _build_autonomous_tree(branches, ends)


def flip() -> Mealy:
    """Two sides: go ``"left"``, go ``"right"`` or ``"stay"``; emits 1 when the side changes."""
    transitions = {
        "L": {"left": (0, "L"), "right": (1, "R"), "stay": (0, "L")},
        "R": {"left": (1, "L"), "right": (0, "R"), "stay": (0, "R")},
    }
    return Mealy(transitions, actions=["left", "right", "stay"])


def parity() -> Mealy:
    """One hidden bit: ``"flip"`` emits 0, and ``"look"`` emits the bit."""
    return Mealy(
        {
            "even": {"flip": (0, "odd"), "look": (0, "even")},
            "odd": {"flip": (0, "even"), "look": (1, "odd")},
        }
    )


def _build_with_constants(
    sources: dict[str, dict[Any, str]],
    actions: tuple[Any, ...],
    initial_overrides: dict[str, int] | None = None,
) -> Diversity:
    initial = dict.fromkeys(sources, 0) | _CONSTANTS | (initial_overrides or {})
    constant_sources = {name: dict.fromkeys(actions, name) for name in _CONSTANTS}
    return Diversity(sources | constant_sources, initial, actions=actions, observations=_BITS)


def _build_autonomous_tree(
    branches: dict[str, tuple[str, str]], ends: dict[str, str]
) -> LoopingSuffixTree:
    edges = {node: {("tick", bit): pair[bit] for bit in _BITS} for node, pair in branches.items()}
    leaves = {name: {"tick": bit} for name, bit in _CONSTANTS.items()}
    return LoopingSuffixTree(edges, ends, leaves)
