"""Files from earlier releases load unchanged, and all model types share one interface."""

import copy
import json
import pickle
import re
import shutil

import pytest

import automata as am
from automata.runtime.versions import FORMAT_VERSION
from tests.helpers.example_models import (
    BEHAVIOUR_FILE,
    FACTORIES,
    FILES,
    JOURNAL,
    SAVED,
    TYPES,
    compute_behaviour,
    get_example_model,
)

EXPECTED_BEHAVIOUR = dict(map(json.loads, BEHAVIOUR_FILE.read_text().splitlines()))


def approximate_floats(values):
    return [
        pytest.approx(value, rel=1e-5, abs=1e-7) if isinstance(value, float) else value
        for value in values
    ]


def test_every_type_has_a_saved_file():
    assert set(FACTORIES) == set(TYPES)
    assert set(FILES) <= set(EXPECTED_BEHAVIOUR), "run python -m tests.helpers.example_models"


@pytest.mark.parametrize("name", EXPECTED_BEHAVIOUR)
def test_saved_file_matches_recorded_behaviour(name):
    model = am.load(SAVED / name)
    assert model.representation == name.partition(".")[0]
    assert compute_behaviour(model) == approximate_floats(EXPECTED_BEHAVIOUR[name])


@pytest.mark.parametrize("name", EXPECTED_BEHAVIOUR)
def test_newer_format_version_raises_with_file_name(name, tmp_path):
    newer = FORMAT_VERSION + 1
    text, count = re.subn(
        r'"version": \d+', f'"version": {newer}', (SAVED / name).read_text("utf-8"), count=1
    )
    assert count == 1
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(am.AutomataError, match=rf"{name}: .*format version {newer}.*upgrade"):
        am.load(tmp_path / name)


def collect_resumed_queries(journal):
    flip, queries = am.worlds.flip(), []

    def run_query(word):
        queries.append(list(word))
        return flip.run(word)

    am.active.learn(run_query, flip.actions, oracle=flip, journal=journal)
    return queries


def test_saved_journal_avoids_repeating_queries(tmp_path):
    runs = [json.loads(line)["actions"] for line in JOURNAL.read_text().splitlines()[1:]]
    assert any(word in runs for word in collect_resumed_queries(tmp_path / "new.jsonl"))
    assert not any(word in runs for word in collect_resumed_queries(shutil.copy(JOURNAL, tmp_path)))


def test_newer_journal_version_raises_with_file_name(tmp_path):
    newer = tmp_path / "newer.jsonl"
    newer.write_text(JOURNAL.read_text().replace('"automata_journal": 1', '"automata_journal": 2'))
    with pytest.raises(am.AutomataError, match=r"newer\.jsonl.*format version 2.*upgrade"):
        collect_resumed_queries(newer)


@pytest.mark.parametrize("name", TYPES)
def test_copies_are_equal_and_have_equal_outputs(name, tmp_path):
    model = get_example_model(name)
    am.save(model, tmp_path / "model.json")
    for duplicate in (
        am.load(tmp_path / "model.json"),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ):
        assert type(duplicate) is type(model)
        assert duplicate == model
        assert compute_behaviour(duplicate) == approximate_floats(compute_behaviour(model))
    assert [other_name for other_name in TYPES if get_example_model(other_name) == model] == [name]


def test_equality_depends_on_fitted_parameters():
    first, second, unfitted = (am.stochastic.MarkovChain() for _ in range(3))
    assert first.fit(["ab"]) != second.fit(["abb"]) != unfitted
    assert first == second.fit(["ab"])
    assert unfitted == unfitted != am.stochastic.MarkovChain()


@pytest.mark.parametrize("name", TYPES)
def test_repr_is_short_and_names_the_class(name):
    text = repr(get_example_model(name))
    assert type(get_example_model(name)).__name__ in text
    assert " at 0x" not in text
    assert len(text) < 200


def test_rendering_a_sliding_window_raises(tmp_path):
    with pytest.raises(am.AutomataError, match="no transitions to draw"):
        am.save(get_example_model("sliding_window"), tmp_path / "model.svg")


@pytest.mark.parametrize("name", [name for name in TYPES if name != "sliding_window"])
def test_loaded_model_renders_as_svg(name, tmp_path):
    am.save(am.load(SAVED / f"{name}.json"), tmp_path / "model.svg")
    assert 'class="node"' in (tmp_path / "model.svg").read_text("utf-8")
