"""Tests across all packages: pickling, unfitted models, seeds and missing optional dependencies."""

import copy
import json
import os
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import automata as am
from automata import active, control, neural, series, stochastic, tagging, worlds
from automata.formats.registry import get_model_type
from tests.helpers.example_models import (
    SENTENCES,
    STREAM,
    TAGS,
    TYPES,
    create_maze,
    create_mdp,
    create_network,
    create_traces,
    get_example_model,
)

ESTIMATORS = [name for name in TYPES if hasattr(get_model_type(name), "get_params")]
LEARNERS = [name for name in TYPES if {"fit", "train"} & set(dir(get_model_type(name)))]


def create_online_learner():
    learner = am.OnlineLearner("ab", (0, 1))
    for step in zip("abba", (0, 1, 0, 1), strict=True):
        learner.observe(*step)
    return learner


def create_simulation(representation):
    simulation = get_example_model(representation).start()
    simulation.step(get_example_model(representation).actions[1])
    return simulation


def catch_error(call, *arguments):
    with pytest.raises(am.AutomataError) as caught:
        call(*arguments)
    return caught.value


def observe_and_predict(learner):
    learner.observe("a", 0)
    return learner.predict("b"), learner.mistakes, learner.model


#: For each object that is not a model: a factory, and a query on which its copies must agree.
OBJECTS = {
    "traces": (create_traces, list),
    "sample": (lambda: am.Sample([("ab", True), ("", False)]), list),
    "sizes": (lambda: am.sizes(worlds.flip()), repr),
    "result": (lambda: am.infer(create_traces()), repr),
    "online_learner": (create_online_learner, observe_and_predict),
    **{
        f"{name}_simulation": (
            lambda name=name: create_simulation(name),
            lambda simulation, name=name: [
                simulation.step(action) for action in get_example_model(name).actions
            ],
        )
        for name in ("mealy", "diversity", "suffix_tree", "linear", "psr")
    },
    "conformance": (lambda: active.check(worlds.flip(), worlds.flip()), str),
    "extraction": (lambda: neural.extract(create_network()), str),
    "tracker": (lambda: get_example_model("hmm").tracker(), lambda tracker: tracker.predict_next()),
    "trellis": (
        lambda: stochastic.Trellis([0.5, 0.5], np.eye(2)),
        lambda trellis: trellis.log_totals(
            np.full((3, 2), 0.5), stochastic.Steps.of_lengths([3])
        ).tolist(),
    ),
    "evaluation": (lambda: tagging.evaluate([["a"]], [["b"]]), repr),
    "graph": (lambda: tagging.graphs.Graph.linear(np.eye(2)), repr),
    "episodes": (lambda: control.explore(create_maze(), 9), list),
    "reduction": (lambda: control.merge_states(create_mdp()), repr),
    "task": (create_maze, lambda task: task.reset(seed=1)),
    "segmentation": (lambda: series.segment(STREAM), repr),
    "clustering": (lambda: series.cluster(STREAM.reshape(6, 7), 2), repr),
    "tokens": (lambda: get_example_model("tokenizer").transform(STREAM), list),
    "contradiction": (lambda: catch_error(am.merging.edsm, am.Traces([[(0, 0)], [(0, 1)]])), str),
}


@pytest.mark.parametrize("name", OBJECTS)
def test_results_and_running_objects_are_pickled_and_copied(name):
    create_object, query = OBJECTS[name]
    original = create_object()
    copies = pickle.loads(pickle.dumps(original)), copy.deepcopy(original)
    assert [query(duplicate) for duplicate in copies] == [query(original)] * 2


def create_unfitted(name):
    stages = (tagging.HMM(), tagging.CRF()) if name == "cascade" else ()
    return get_model_type(name)(*stages)


@pytest.mark.parametrize("name", LEARNERS)
def test_unfitted_model_supports_repr_and_copy_but_not_save(name, tmp_path):
    model = create_unfitted(name)
    assert repr(pickle.loads(pickle.dumps(model))) == repr(copy.deepcopy(model)) == repr(model)
    for path in (tmp_path / "model.json", tmp_path / "model.svg"):
        with pytest.raises(am.AutomataError, match=r"fit|train"):
            am.save(model, path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ESTIMATORS)
def test_sklearn_clone_returns_unfitted_estimator(name):
    duplicate = clone(get_example_model(name))
    assert duplicate.get_params().keys() == get_example_model(name).get_params().keys()
    # An outlier detector has no method score.
    score = getattr(duplicate, "score", None) or duplicate.score_samples
    arguments = [SENTENCES, list(map(list, TAGS))][: 1 + hasattr(duplicate, "score")]
    with pytest.raises(am.AutomataError, match="fit"):
        score(*arguments)


def test_no_model_depends_on_the_hash_seed_or_on_global_random_state():
    program = """
import json, random, numpy
from tests.helpers.example_models import TYPES, get_example_model
random.seed(7), numpy.random.seed(7)
print(json.dumps({name: get_example_model(name).to_dict() for name in TYPES}))
assert random.random() == random.Random(7).random()
assert numpy.random.rand() == numpy.random.RandomState(7).rand()
"""
    paths = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    environment = {**os.environ, "PYTHONHASHSEED": "7", "PYTHONPATH": paths}
    subprocess_models = json.loads(
        subprocess.check_output([sys.executable, "-c", program], env=environment)
    )
    assert subprocess_models == json.loads(
        json.dumps({name: get_example_model(name).to_dict() for name in TYPES})
    )


@pytest.mark.parametrize(
    ("package", "call"),
    [
        ("torch", lambda: neural.from_torch(None, "ab")),
        ("onnx", lambda: neural.from_onnx(__file__, "ab")),
        ("gymnasium", lambda: am.from_gymnasium(None)),
        ("aalpy", lambda: am.to_aalpy(worlds.flip())),
    ],
)
def test_missing_optional_dependency_error_names_the_package(package, call, monkeypatch):
    for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(am.AutomataError, match=f"pip install {package}"):
        call()


def test_subpackage_names_do_not_collide_with_automata_lib():
    subpackages = {module.name for module in pkgutil.iter_modules(am.__path__)}
    assert not subpackages & {"base", "fa", "pda", "regex", "tm"}
