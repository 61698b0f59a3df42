"""The minimal sizes of the benchmark families, and the validity of the bounds from `sizes`."""

import json

import pytest
from hypothesis import given, settings

import automata as am
from automata import worlds
from automata.cli import main
from automata.data import PrefixTree
from automata.machines import code_length
from automata.machines.to_suffix_tree import compute_min_tree_size
from automata.search.representation_search import create_search
from automata.search.size_bounds import LowerBound
from tests.helpers import reference

COLUMNS = "pomdp", "diversity", "psr", "epsr", "linear"
PRIMES = {1: (3, 5, 2), 2: (7, 11, 6), 3: (13, 39, 11), 4: (21, 227, 18), 5: (33, 2343, 29)}
STUTTER = {3: 10, 4: 22, 6: 94, 7: 190}

MIN_SIZES = {
    **{
        f"register:{order}": (2**order, 2 * order, 2**order, order + 1, order + 1)
        for order in (1, 2, 3, 4, 5, 6, 8)
    },
    **{
        f"delay:{order}": (2**order, order + 2, 2 ** (order - 1), order, order)
        for order in (2, 3, 4, 6, 8)
    },
    **{
        f"rotwrite:{order}": (2**order, order + 2, 2**order, order + 1, order + 1)
        for order in (2, 3, 4, 6, 8)
    },
    **{
        f"oneshot:{order}": (2**order + 1, 2 * order + 3, order + 1, order + 1, order + 1)
        for order in (2, 3, 4, 6, 8)
    },
    **{
        f"latch:{order}": (order + 3, 2**order + 2, order + 2, order + 2, order + 1)
        for order in (2, 3, 4, 6, 8)
    },
    **{f"primes:{n_primes}": (*row, row[2], row[2]) for n_primes, row in PRIMES.items()},
    **{f"lfsr:{order}": (*[2**order - 1] * 4, order) for order in (3, 4, 6, 7)},
    **{f"stutter:{order}": (size,) * 5 for order, size in STUTTER.items()},
    "flip": (4, 5, 2, 2, 2),
    "parity": (3, 4, 2, 2, 2),
    "radio": (27, 9, 27, 7, 7),
}
MIN_GRAPH_SIZES = {
    "register:1": 1,
    "register:2": 4,
    "oneshot:2": 4,
    "oneshot:3": 6,
    "flip": 1,
    "parity": 2,
    **{f"delay:{order}": order - 1 for order in (2, 3, 4, 5, 8)},
    **{f"rotwrite:{order}": order for order in (2, 3, 4)},
    **{f"latch:{order}": 2**order for order in (2, 3, 8)},
    **{f"primes:{n_primes}": size for n_primes, size in enumerate((2, 8, 36, 224, 2340), 1)},
    **{f"lfsr:{order}": order + 1 for order in (3, 4, 7)},
    **{f"stutter:{order}": order + 2 for order in (3, 4, 7)},
}
MIN_TREE_SIZES = {
    "register:1": 1,
    "register:2": 7,
    "delay:2": 1,
    "delay:3": 5,
    "rotwrite:2": 3,
    "rotwrite:3": 7,
    "oneshot:2": 4,
    "oneshot:3": 6,
    "latch:2": 5,
    "primes:1": 2,
    "lfsr:3": 5,
    **{f"stutter:{order}": order + 2 for order in (3, 4, 7, 15)},
    "flip": 1,
    "parity": 2,
}
WORLDS_ABOVE_NINE_NODES = "register:3", "delay:4", "rotwrite:4", "latch:3", "primes:2"
MIN_BITS = {
    "register:10": {"pomdp": 31768, "diversity": 292, "linear": 417},
    "rotwrite:8": {"pomdp": 6420, "diversity": 120, "suffix_tree": 187, "linear": 289},
    "latch:8": {"pomdp": 136, "diversity": 6479, "linear": 289, "mealy": 140},
    "primes:5": {"pomdp": 380, "diversity": 54825, "suffix_tree": 107145, "linear": 1781},
    "stutter:7": {"pomdp": 1647, "diversity": 1647, "suffix_tree": 87, "linear": 36498},
    "stutter:15": {"pomdp": 815183, "diversity": 815183, "suffix_tree": 179},
    "lfsr:7": {"pomdp": 1031, "diversity": 1031, "suffix_tree": 77, "linear": 73},
    "flip": {"pomdp": 36, "diversity": 48, "suffix_tree": 26, "linear": 26, "mealy": 18},
}


@pytest.mark.parametrize("name", MIN_SIZES)
def test_minimal_sizes(name):
    size_table = am.sizes(worlds.by_name(name), effort=0)
    assert tuple(size_table[column].size for column in COLUMNS) == MIN_SIZES[name]
    # With three observations, the last has two binary encodings, so the linear size is a bound.
    inexact = ["linear"] if name == "radio" else []
    assert [column for column in COLUMNS if not size_table[column].exact] == inexact


@pytest.mark.parametrize(
    ("name", "tree"),
    [(name, False) for name in MIN_GRAPH_SIZES] + [(name, True) for name in MIN_TREE_SIZES],
)
def test_minimal_suffix_tree_sizes(name, tree):
    world = worlds.by_name(name)
    entry = am.sizes(world, tree=tree)["suffix_tree"]
    assert (entry.size, entry.bound) == (
        (MIN_TREE_SIZES if tree else MIN_GRAPH_SIZES)[name],
        "exact",
    )
    assert am.equivalent(entry.model, world)
    assert entry.model.is_tree or not tree


@pytest.mark.parametrize("name", WORLDS_ABOVE_NINE_NODES)
def test_tree_form_needs_more_than_nine_nodes(name):
    world = worlds.by_name(name)
    alphabet_sizes = len(world.actions), len(world.observations)
    _, n_leaves = compute_min_tree_size(am.convert(world, "mealy").minimize())
    nine_node_bits = code_length.compute_suffix_tree_bits(9, n_leaves, *alphabet_sizes)
    prefix_tree = PrefixTree.from_data(worlds.sample(world, 300, 20))
    search = create_search(
        "suffix_tree",
        prefix_tree,
        LowerBound("suffix_tree", *alphabet_sizes),
        tree_form=True,
        seed=0,
        check_cancelled=lambda: None,
    )
    search.exact_solver.run_until(10**9, nine_node_bits + 1)
    assert search.lower_bound.current.bits > nine_node_bits


@pytest.mark.parametrize("name", MIN_BITS)
def test_minimal_bits(name):
    size_table = am.sizes(worlds.by_name(name))
    assert {column: size_table[column].bits for column in MIN_BITS[name]} == MIN_BITS[name]


def test_linear_code_lengths():
    assert [code_length.compute_linear_bits(dimension, 2, 2) for dimension in (0, 1, 2, 4, 8)] == [
        4,
        11,
        20,
        52,
        162,
    ]


@settings(max_examples=60)
@given(reference.generate_models(reference.ALL_SYSTEMS, max_size=4))
def test_bounds_are_valid_for_any_max_size(model):
    expected = am.sizes(model, effort=0.05)
    assert expected[model.representation].least_bits <= model.bits
    assert expected[model.representation].least_size <= model.size
    for max_size in (1, 2, 5):
        for name, entry in am.sizes(model, effort=0, max_size=max_size).items():
            assert entry.least_size <= expected[name].size
            assert entry.least_bits <= expected[name].bits
            assert not (entry.exact and entry.size > expected[name].size)
            assert entry.model is None or am.equivalent(entry.model, model)


def test_representation_above_max_size_gets_lower_bound():
    size_table = am.sizes(worlds.register(32), max_size=1000, effort=0)
    assert (size_table["pomdp"].bound, size_table["pomdp"].model) == ("lower", None)
    assert size_table["pomdp"].size > 500
    assert (size_table["linear"].size, size_table["epsr"].size, size_table["epsr"].bound) == (
        33,
        33,
        "exact",
    )
    assert size_table.smallest.representation == "diversity"
    assert ">= 501 states" in repr(size_table)


def test_classifiers_and_partial_systems_have_fewer_representations():
    dfa = am.DFA({0: {"a": 1}, 1: {"a": 2}, 2: {"a": 1}}, [0, 2])
    assert {name: entry.size for name, entry in am.sizes(dfa).items()} == {"dfa": 2, "moore": 2}
    assert list(am.sizes(am.Moore({0: {"a": 0}}, {0: "x"}))) == ["moore"]
    assert list(am.sizes(am.Mealy({0: {"a": (0, 1)}}))) == ["pomdp", "mealy"]
    with pytest.raises(am.AutomataError, match="effort"):
        am.sizes(dfa, effort=-1)


def test_sizes_command_prints_table_or_json(capsys):
    for options in ([], ["--json"]):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["sizes", "--world", "latch:4", *options])
    *table, line = capsys.readouterr().out.splitlines()
    assert table[1].split() == ["pomdp", "7", "states", "74", "exact"]
    assert table[2].endswith("<- smallest")
    assert json.loads(line)["diversity"]["size"] == 18
