"""Pickles name only `automata.restore_object`, lose no state, and load in later releases."""

import copy
import inspect
import io
import json
import pickle
import pickletools
import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

import automata as am
from automata import control, series, stochastic, tagging, worlds
from automata.migrations import load_pickle
from automata.runtime.pickling import select_custom_attributes
from tests.helpers.example_models import (
    compute_behaviour,
    create_maze,
    create_traces,
    get_example_model,
)
from tests.helpers.example_pickles import AGENTS, CASES, PICKLES, get_behaviour


@dataclass(frozen=True)
class Event:
    name: str


class NamedHMM(stochastic.HMM):
    pass


class PublicUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.partition(".")[0] != "automata" or (module, name) == (
            "automata",
            "restore_object",
        )
        return super().find_class(module, name)


class PublicPickler(pickle.Pickler):
    def reducer_override(self, value):
        if type(value).__module__.startswith("automata.") and not isinstance(value, BaseException):
            # Such an attribute would be pickled under its name in the source.
            custom = select_custom_attributes(type(value), getattr(value, "__dict__", {}))
            assert custom.keys() <= {"dataset", "owners"}
        return NotImplemented


def copy_by_pickle(instance):
    file = io.BytesIO()
    PublicPickler(file).dump(instance)
    file.seek(0)
    return PublicUnpickler(file).load()


def read_behaviours(version):
    lines = (PICKLES / version / "behaviour.jsonl").read_text().splitlines()
    return dict(map(json.loads, lines))


@pytest.mark.parametrize(
    ("version", "name"),
    [(version, name) for version in ("version1", "version2") for name in read_behaviours(version)],
)
def test_a_stored_pickle_behaves_as_it_did_when_written(version, name):
    path = PICKLES / version / f"{name}.pickle"
    instance = load_pickle(path) if version == "version1" else pickle.loads(path.read_bytes())
    expected = [
        pytest.approx(value, rel=1e-5) if isinstance(value, float) else value
        for value in read_behaviours(version)[name]
    ]
    assert get_behaviour(name, instance) == expected


def test_every_case_has_a_stored_pickle():
    assert read_behaviours("version2").keys() == CASES.keys()


# A pickle of a class itself names the class's module.
@pytest.mark.parametrize("name", [name for name in CASES if name != "constants"])
def test_a_pickle_names_only_the_public_constructor_and_preserves_behaviour(name):
    original = CASES[name][0]()
    copies = copy_by_pickle(original), copy.deepcopy(original)
    actual = [get_behaviour(name, instance) for instance in copies]
    assert actual == [get_behaviour(name, original)] * 2


def test_a_new_process_imports_the_packages_that_a_pickle_needs():
    program = "import pickle, sys\nfor path in sys.argv[1:]: pickle.load(open(path, 'rb'))"
    paths = sorted((PICKLES / "version2").glob("*.pickle"))
    assert subprocess.run([sys.executable, "-c", program, *paths], check=False).returncode == 0


@pytest.mark.parametrize("name", [*AGENTS, "sensor_udm"])
def test_training_continues_as_if_the_agent_had_not_been_pickled(name):
    create_task = worlds.CorridorRobot if name == "sensor_udm" else create_maze
    original = type(get_example_model(name))().train(create_task(), 300)
    restored = copy_by_pickle(original)
    assert restored.train(create_task(), 300) == original.train(create_task(), 300)


@pytest.mark.parametrize("name", [*AGENTS, "sensor_udm"])
def test_a_migrated_agent_continues_training(name):
    agent = load_pickle(PICKLES / "version1" / f"{name}.pickle")
    step_count = agent.n_steps
    agent.train(worlds.CorridorRobot() if name == "sensor_udm" else create_maze(), 100)
    assert agent.n_steps > step_count


def test_symbols_that_json_cannot_hold_are_pickled_but_still_not_saved():
    first, second = Event("first"), Event("second")
    sequences = [[first, second, first], [second, first]]
    steps = [(first, second, 1.0), (second, first, 0.0)]
    models = [
        am.Mealy({first: {first: (second, first)}}),
        stochastic.HMM(2, n_init=1, max_iter=2, alphabet=[first, second]).fit(sequences),
        am.merging.alergia(sequences),
        series.sequitur(sequences[0]),
        tagging.CRF().fit([list("aba"), list("ba")], sequences),
        control.MDP([[[1.0]]], [[0]], states=[first]),
        control.QLearning().fit(control.Episodes([(first, steps, True)])),
    ]
    for model in models:
        restored = copy_by_pickle(model)
        assert repr(restored) == repr(model)
        assert b"Event" in pickle.dumps(restored)
        with pytest.raises(am.AutomataError, match="cannot be saved"):
            restored.to_dict()


def test_a_result_keeps_its_accuracy_estimate_but_not_its_data():
    result = am.infer(create_traces())
    accuracy = result.estimate_accuracy()
    strings = [argument for _, argument, _ in pickletools.genops(pickle.dumps(result))]
    assert "action_codes" not in strings
    assert copy_by_pickle(result).estimate_accuracy() == accuracy


@pytest.mark.parametrize(
    "package",
    [
        "machines",
        "data",
        "search",
        "stochastic",
        "tagging",
        "control",
        "neural",
        "series",
        "worlds",
        "merging",
        "active",
        "monitoring",
    ],
)
def test_every_public_class_has_a_permanent_type_name(package):
    module = getattr(am, package)
    classes = [value for name in module.__all__ if isinstance(value := getattr(module, name), type)]
    unregistered = {
        cls.__name__
        for cls in classes
        if cls.__module__.startswith("automata")
        and cls not in pickle.dispatch_table
        and not inspect.isabstract(cls)
    }
    assert classes
    # The first three are live objects, and the others are base classes.
    assert unregistered <= {"Program", "Server", "EventStream", "TableAgent", "TreeAgent"}


def test_attributes_that_the_user_adds_are_kept():
    migrated = load_pickle(PICKLES / "version1" / "custom_attributes.pickle")
    for model in (migrated, copy_by_pickle(migrated), copy.deepcopy(migrated)):
        assert (model.dataset, model.owners[0] is model, model.order) == ("example", True, 1)


def test_a_subclass_keeps_its_type_and_attributes():
    model = NamedHMM(2, n_init=1, max_iter=2).fit(["abab", "aab"])
    model.name = "example"
    restored = pickle.loads(pickle.dumps(model))
    assert (type(restored), restored.name, compute_behaviour(restored)) == (
        NamedHMM,
        "example",
        compute_behaviour(model),
    )


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_load_pickle_converts_objects_inside_containers(protocol):
    content = load_pickle(PICKLES / "version1" / f"nested_protocol_{protocol}.pickle")
    assert isinstance(content, SimpleNamespace)
    assert content.scores == {worlds.tomita(4): 1}
    assert content.models[0] is next(iter(content.scores))
    assert list(content.data) == [(("a", "b"), True)]


def test_load_pickle_reads_current_pickles(tmp_path):
    path = tmp_path / "model.pickle"
    path.write_bytes(pickle.dumps([worlds.flip()]))
    assert load_pickle(path) == [worlds.flip()]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"not a pickle", "model.pickle"),
        ((PICKLES / "version1" / "dfa.pickle").read_bytes()[:99], "truncated"),
        (b"cautomata.search.race\nRace\n)R.", "Race is not a public type"),
        (b"cautomata\nrestore_object\n(Vmachines.future\n}tR.", "newer release"),
    ],
    ids=["text", "truncated", "internal", "future"],
)
def test_load_pickle_names_what_it_cannot_load(content, message, tmp_path):
    path = tmp_path / "model.pickle"
    path.write_bytes(content)
    with pytest.raises(am.AutomataError, match=message):
        load_pickle(path)
