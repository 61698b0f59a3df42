"""POMDPs, and Cassandra's file format."""

import numpy as np
import pytest

import automata as am
from automata.stochastic import POMDP

DOORS = """\
# Two doors.
discount : 0.9
values: reward
states: left right
actions: listen L R
observations: 2

T:listen
identity
T: L uniform
T: R : * reset
O: * uniform
O: listen
0.85 0.15
0.15 0.85
R: * : * : * : * -1
R: L : right : * : * 10
R: R : 0 : right : 1 7
"""
PREAMBLE = "discount: 0.9\nstates: a b\nactions: go\nobservations: x y\n"


@pytest.fixture
def load_text(tmp_path):
    def load_text(text):
        (tmp_path / "m.pomdp").write_text(text)
        return am.load(tmp_path / "m.pomdp")

    return load_text


def test_statements_fill_model_arrays(load_text):
    model = load_text(DOORS)
    assert (model.states, model.actions) == (("left", "right"), ("listen", "L", "R"))
    assert (model.observations, model.discount) == ((0, 1), 0.9)
    assert model.transitions.tolist() == [[[1, 0], [0, 1]], *[[[0.5, 0.5]] * 2] * 2]
    assert model.emissions[:, 0].tolist() == [[0.85, 0.15], [0.5, 0.5], [0.5, 0.5]]
    assert model.rewards.tolist() == [[-1, -1], [-1, 10], [1, -1]]
    assert model.step_rewards[2, 0].tolist() == [[-1, -1], [-1, 7]]
    assert (load_text(DOORS.replace("reward", "cost")).rewards == -model.rewards).all()


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("start: uniform", [0.5, 0.5]),
        ("start: b", [0, 1]),
        ("start: 0", [1, 0]),
        ("start:\n0.25 0.750005", [0.25, 0.75]),
        ("start include: a b", [0.5, 0.5]),
        ("start exclude: a", [0, 1]),
    ],
)
def test_start_statement_variants_are_parsed(load_text, line, start):
    model = load_text(f"{PREAMBLE}{line}\nT: go identity\nO: go uniform")
    assert model.start == pytest.approx(start, abs=1e-5)
    assert model.start.sum() == pytest.approx(1, abs=1e-15)


def test_file_without_observations_is_an_mdp(load_text):
    model = load_text("discount: 1\nstates: a b\nactions: go\nT: go uniform\nR: go : a : b 4")
    assert model.observations == ("a", "b")
    assert model.emissions.tolist() == [[[1, 0], [0, 1]]]
    assert model.rewards.tolist() == [[2, 0]]


def test_source_dependent_observation_splits_states(load_text):
    model = load_text(f"{PREAMBLE}start: b\nT: go : * : a 1\nO: * : * 1 0\nOO: go : a : a 0 1")
    assert model.states == ("a", "b", "a'")
    belief = model.update(model.update(model.start, "go", "x"), "go", "y")
    with pytest.raises(am.AutomataError, match="impossible"):
        model.update(belief, "go", "x")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("T: go : a 0.5 0.4\nT: go : b 0 1", "line 5: the transitions from the state 'a' .* 0.9,"),
        ("T: go : a 1 0", "no line gives the transitions from the state 'b'"),
        ("T: go identity", "no line gives the observations on entering the state 'a'"),
        ("T: go : c 1 0", "line 5: 'c' is not among the states"),
        ("T: go 1 0 1", "needs 4 numbers here, but has 3"),
        ("T: go : a 0,5 0,5", "decimal point"),
        ("T: go : a nan 1", "needs a number"),
        ("T: go : a -1 2", "negative"),
        ("T: go : a : a : a 1", "names between colons"),
        ("T: go :", "names between colons"),
        ("Q: go 1", "'Q' is not one of"),
        ("states: 3", "already given on line 2"),
        ("start: 0.5 0.2", "sum to 0.7"),
    ],
)
def test_malformed_file_error_has_location(load_text, body, message):
    with pytest.raises(am.AutomataError, match=message):
        load_text(PREAMBLE + body)


def test_declared_size_limit_is_enforced(load_text):
    with pytest.raises(am.LimitError):
        load_text("discount: 1\nstates: 100000\nactions: 9")


@pytest.mark.parametrize("name", ["m.pomdp", "m.pomdp.gz", "m.json"])
@pytest.mark.parametrize("reward_shape", [(2, 3), (2, 3, 3, 1), (2, 3, 1, 2), (2, 3, 3, 2)])
def test_pomdp_round_trip(tmp_path, name, reward_shape):
    rng = np.random.default_rng(0)
    model = POMDP(
        rng.dirichlet([0.05] * 3, (2, 3)),
        rng.dirichlet([1, 1], (2, 3)),
        rng.normal(size=reward_shape),
        states=["a b", (1, 2), "#\nT: 0"],
        actions=["go", "stay"],
    )
    am.save(model, tmp_path / name)
    assert am.load(tmp_path / name).to_dict() == model.to_dict()


def test_belief_update_accepts_rare_and_rejects_impossible_observations():
    model = POMDP([np.eye(2)], [[1, 0, 0], [1 - 1e-6, 1e-6, 0]])
    assert model.update(model.start, 0, 1).tolist() == [0, 1]
    with pytest.raises(am.AutomataError, match="observation 2 is impossible"):
        model.update(model.start, 0, 2)
    with pytest.raises(am.AutomataError, match=r"belief sums to 0\.7"):
        model.update([0.5, 0.2], 0, 0)
