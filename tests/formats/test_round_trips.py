"""Every model type through every format: the result is equal, or the save raises."""

import json
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from aalpy import utils
from hypothesis import example, given, settings
from hypothesis import strategies as st

import automata as am
from automata import series, stochastic, tagging
from automata.cli import main
from tests.helpers import example_models, reference

FRAGMENTS = [
    *"ab01/|,;:{}<>[]#&'\"\\ \t\n\x85éε",
    *("->", "&amp;", "label=", "__start0", "doublecircle", "(end)", "0.5", "<eps>", "@_SPACE_@"),
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=3).map("".join)
SYMBOLS = TEXTS | st.sampled_from([-1, 0, 7, 2.5, None, ("a", 3), b"\0", frozenset("a"), "e\u0301"])
ALPHABETS = st.lists(SYMBOLS, min_size=3, max_size=3, unique=True)
STATE_TYPES = "mealy", "pomdp", "moore", "dfa"
MAX_EXAMPLES = settings.default.max_examples


@st.composite
def generate_machines(draw, representations):
    model = draw(
        reference.generate_models(
            representations, max_size=3, partial=representations == ("mealy",)
        )
    )
    actions = draw(ALPHABETS)
    observations = draw(ALPHABETS | st.just(actions))
    model = model.map_symbols(
        dict(zip("abc", actions, strict=True)).get,
        None if model.representation == "dfa" else observations.__getitem__,
    )
    if model.representation in STATE_TYPES and draw(st.booleans()):
        model = model._replace(names=draw(ALPHABETS)[: model.size])
    return model


def try_save(model, path):
    """Return whether the format accepted `model`; a rejected save must leave no file."""
    path.unlink(missing_ok=True)
    try:
        am.save(model, path)
    except am.AutomataError:
        assert not path.exists()
        return False
    return True


def assert_identical(actual, expected):
    # JSON text distinguishes 1, 1.0 and True.
    assert type(actual) is type(expected)
    assert json.dumps(actual.to_dict()) == json.dumps(expected.to_dict())


def convert_to_text(model):
    return model.map_symbols(str, None if model.representation == "dfa" else str)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("round_trips")


@pytest.mark.parametrize("representation", am.machines.MACHINE_TYPES)
@given(data=st.data())
@settings(max_examples=MAX_EXAMPLES // 12)
def test_machines_round_trip_through_json_and_dot(directory, representation, data):
    model = data.draw(generate_machines((representation,)))
    for suffix in ".json", ".gv", ".dot":
        if try_save(model, path := directory / f"model{suffix}"):
            assert_identical(am.load(path), model)
        else:
            assert suffix == ".dot"


@given(generate_machines(("mealy",)) | generate_machines(("dfa", *reference.ALL_SYSTEMS)))
@example(am.Mealy({0: {"a": ("a", 0), "b": ("b", 0)}}))
@example(am.Mealy({0: {"1": ("0", 0), "2": ("0.5", 0)}}))
@example(am.DFA({0: {"0": 0, "1": 0}}, [0]))
def test_machines_round_trip_through_att_with_symbols_as_text(directory, model):
    if try_save(model, path := directory / "model.att"):
        loaded = am.load(path)
        assert isinstance(loaded, am.System) == isinstance(model, am.System)
        assert set(loaded.actions) == set(map(str, model.actions))
        assert am.equivalent(loaded, convert_to_text(model))


@given(generate_machines((*reference.SYSTEMS, "moore", "dfa")))
def test_machines_round_trip_through_networkx_and_graphml(directory, model):
    assert am.from_networkx(model.to_networkx()) == model
    # GraphML omits the alphabets, which the edges of a suffix tree need not cover.
    if model.representation != "suffix_tree" and try_save(model, path := directory / "m.graphml"):
        loaded = am.from_networkx(nx.read_graphml(path))
        assert type(loaded) is type(model)
        assert am.equivalent(loaded, convert_to_text(model))


@given(generate_machines(STATE_TYPES))
@example(am.Moore({0: {"{a}": 1}, 1: {"{a}": 0}}, {0: "SYN|ACK", 1: ""}))
@example(am.Mealy({"__start0": {" a\\b": ("&lt; / ", "__start0")}}))
@example(am.DFA({"doublecircle": {"a": "doublecircle"}}, []))
@settings(max_examples=2 * MAX_EXAMPLES)
def test_aalpy_reads_dot_with_the_same_symbol_texts(directory, model):
    assert am.equivalent(am.from_aalpy(am.to_aalpy(model)), model)
    if try_save(model, path := directory / "model.dot"):
        aalpy_type = model.representation.replace("pomdp", "moore")
        loaded = convert_to_text(am.from_aalpy(utils.load_automaton_from_file(path, aalpy_type)))
        expected = convert_to_text(model)
        if model.representation == "pomdp":
            expected = am.Moore.from_arrays(**expected._get_fields())
        assert am.equivalent(loaded, expected)


def test_aalpy_limits_apply_only_to_the_dot_extension(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    am.save(am.Moore({0: {"{a}": 0}}, {0: "SYN|ACK"}), "accepted.dot")
    am.save(model := am.Mealy({0: {"GET /": ("200", 0)}}), "model.json")
    with pytest.raises(SystemExit, match=r"^2$"):
        main(["convert", "model.json", "-o", "model.dot"])
    assert "AALpy would misread 'GET /'" in capsys.readouterr().err
    assert not Path("model.dot").exists()
    assert am.load("model.gv") == model


@given(
    st.lists(ALPHABETS | st.permutations(["T", "reset", "a-1"]), min_size=3, max_size=3),
    st.integers(0, 99),
)
def test_pomdps_round_trip_through_cassandra_format(directory, alphabets, seed):
    generator = np.random.default_rng(seed)
    n_states, n_actions, n_observations = sizes = generator.integers(1, 4, 3)
    states, actions, observations = (
        names[:size] for names, size in zip(alphabets, sizes, strict=True)
    )
    model = stochastic.POMDP(
        generator.dirichlet([0.1] * n_states, (n_actions, n_states)),
        generator.dirichlet([0.1] * n_observations, (n_actions, n_states)),
        generator.integers(-1, 2, (n_actions, n_states)) * 10.0 ** generator.integers(-30, 30),
        states=states,
        actions=actions,
        observations=observations,
    )
    am.save(model, path := directory / "model.pomdp")
    assert_identical(am.load(path), model)


def create_sequences(symbols):
    return [symbols, symbols[::-1] * 2, symbols[:2]]


def create_traces(symbols):
    return am.Traces(
        [list(zip(word, word[::-1], strict=True)) for word in create_sequences(symbols)]
    )


def fit_tagger(tagger_type, labels):
    sentences = create_sequences(list(map(repr, labels)))
    return tagger_type(features=["word[0]"]).fit(sentences, create_sequences(labels))


FIT_OPTIONS = {"n_init": 1, "max_iter": 2}
LEARNERS = {
    "hmm": lambda symbols: stochastic.HMM(2, **FIT_OPTIONS).fit(create_sequences(symbols)),
    "iohmm": lambda symbols: stochastic.IOHMM(2, **FIT_OPTIONS).fit(create_traces(symbols)),
    "markov_chain": lambda symbols: stochastic.MarkovChain().fit(create_sequences(symbols)),
    "alergia": lambda symbols: am.merging.alergia(create_sequences(symbols)),
    "grammar": lambda symbols: series.sequitur(symbols * 3),
    "crf": lambda symbols: fit_tagger(tagging.CRF, symbols),
    "hmm_tagger": lambda symbols: fit_tagger(tagging.HMM, symbols),
    "network": lambda symbols: am.neural.from_machine(
        am.worlds.random_machine("moore", 3, symbols, symbols)
    ),
}


@pytest.mark.parametrize("name", LEARNERS)
@given(symbols=st.lists(TEXTS, min_size=3, max_size=3, unique=True))
@settings(max_examples=MAX_EXAMPLES // 10)
def test_learned_models_keep_their_symbols(directory, name, symbols):
    model = LEARNERS[name]([*symbols, -1, b"\0"])
    am.save(model, path := directory / "model.json")
    assert_identical(am.load(path), model)
    if try_save(model, path := directory / "model.dot"):
        assert_identical(am.load(path), model)


SAVED_PATHS = sorted(example_models.SAVED.glob("*.json"))


def test_saved_models_exist():
    assert SAVED_PATHS


@pytest.mark.parametrize("path", SAVED_PATHS, ids=lambda path: path.stem)
def test_every_model_type_round_trips_through_each_lossless_format(directory, path):
    model = am.load(path)
    for suffix in ".json", ".json.gz", ".dot", ".gv", ".pomdp":
        if try_save(model, output_path := directory / f"model{suffix}"):
            assert_identical(am.load(output_path), model)
        else:
            assert not suffix.startswith(".json")
