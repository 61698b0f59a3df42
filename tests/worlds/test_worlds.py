import numpy as np
import pytest

import automata as am
from automata import worlds


def simulate_ring(word, n, updates):
    bits = [0] * n
    observations = []
    for action in word:
        bits, output = updates[action](bits)
        observations.append(bits[0] if output is None else output)
    return observations


def rotate_left(bits):
    return bits[1:] + bits[:1]


def flip_first_bit(bits):
    return [1 - bits[0], *bits[1:]]


RING_UPDATES = {
    "register": {
        "left": lambda bits: (rotate_left(bits), None),
        "right": lambda bits: (bits[-1:] + bits[:-1], None),
        "flip": lambda bits: (flip_first_bit(bits), None),
    },
    "rotwrite": {
        "clear": lambda bits: ([0, *bits[1:]], None),
        "set": lambda bits: ([1, *bits[1:]], None),
        "rotate": lambda bits: (rotate_left(bits), None),
    },
    "oneshot": {
        "rotate": lambda bits: (rotate_left(bits), 0),
        "flip": lambda bits: (flip_first_bit(bits), 0),
        "read": lambda bits: ([0] * len(bits), bits[0]),
    },
    "delay": {bit: lambda bits, bit=bit: ([*bits[1:], bit], None) for bit in (0, 1)},
}


@pytest.mark.parametrize("name", RING_UPDATES)
@pytest.mark.parametrize("n", [1, 2, 5])
def test_bit_worlds_match_reference_simulation(name, n):
    world = worlds.WORLDS[name](n)
    word = worlds.sample(world, 1, 300).word(0)
    assert world.run(word) == simulate_ring(word, n, RING_UPDATES[name])


@pytest.mark.parametrize("n", [3, 4, 7, 15])
def test_shift_registers_match_recurrences(n):
    lfsr_bits, stutter_bits = [1] + [0] * (n - 1), [0] * n
    for _ in range(200):
        lfsr_bits.append(lfsr_bits[-n] ^ lfsr_bits[1 - n])
        stutter_bits.append(1 ^ stutter_bits[-n] ^ stutter_bits[1 - n])
    assert worlds.lfsr(n).run(["tick"] * 200) == lfsr_bits[n:]
    expected = [output for bit in stutter_bits[n:] for output in ([1, 0] if bit else [0])]
    assert worlds.stutter(n).run(["tick"] * 200) == expected[:200]


@pytest.mark.parametrize(
    ("name", "states", "tests"),
    [
        ("register:6", 64, 12),
        ("delay:6", 64, 8),
        ("rotwrite:4", 16, 6),
        ("oneshot:4", 17, 11),
        ("latch:6", 9, 66),
        ("primes:4", 21, 227),
        ("lfsr:6", 63, 63),
        ("stutter:7", 190, 190),
        ("flip", 4, 5),
        ("parity", 3, 4),
        ("radio", 27, 9),
        ("grid", 100, 25),
        ("cube:centre", 24, 6),
    ],
)
def test_minimal_sizes(name, states, tests):
    world = worlds.by_name(name)
    assert am.convert(world, "pomdp").minimize().size == states
    assert am.convert(world, "diversity").minimize().size == tests


def test_cube_size_and_rotations():
    cube = worlds.cube()
    assert cube.minimize().size == worlds.cube("edge").minimize().size == 24
    assert cube.run(["x"] * 4) == ["yellow", "blue", "white", "green"]
    assert cube.run(["front"] * 4) == ["green"] * 4


@pytest.mark.parametrize(
    ("name", "cause"),
    [("maze", "unknown world"), ("register", "register:N"), ("register:x", "an integer")],
)
def test_by_name_rejects_invalid_names(name, cause):
    with pytest.raises(am.AutomataError, match=cause):
        worlds.by_name(name)


def test_sample_is_deterministic_and_preserves_global_rng():
    global_state = np.random.get_state()[1].tolist()
    first, repeated, reseeded = (
        worlds.sample(worlds.flip(), 3, 9, seed=seed) for seed in (1, 1, 2)
    )
    assert first == repeated != reseeded
    assert np.random.get_state()[1].tolist() == global_state


def test_sample_uses_only_defined_transitions():
    model = am.Mealy({0: {"a": (0, 0), "b": (1, 1)}, 1: {"a": (2, 2)}})
    traces = worlds.sample(model, 50, 6)
    assert model.score(traces) == 1
    assert {len(episode) for episode in traces} == {2, 3, 4, 5, 6}
