"""The common interface of the stochastic models, and the fit, score and sample commands."""

import copy
import functools
import itertools
import json
import pickle
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import automata as am
from automata.cli import main
from automata.merging import alergia
from automata.stochastic import (
    END,
    HMM,
    IOHMM,
    POMDP,
    HiddenModeMDP,
    HMMClusters,
    LinearPSR,
    MarkovChain,
    ProbabilisticAutomaton,
)

WEATHER = HMM.from_parameters(
    [0.9, 0.1], [[0.9, 0.1], [0.3, 0.7]], [[0.9, 0.1], [0.2, 0.8]], symbols=["<dry>", "wet"]
)
LEVELS = HMM.from_parameters(
    [1, 0], WEATHER.transitions_, means=[[0, 9], [5, 0]], covariances=np.ones((2, 2))
)
DOOR = POMDP([np.eye(2), [[0.1, 0.9], [0.8, 0.2]]], WEATHER.emissions_, actions=["stay", "go"])
WORDS, TRACES = WEATHER.sample(60, 12), DOOR.sample(60, 12)
FACTORIES = {
    "hmm": lambda: HMM(2, n_init=1, alphabet=["wet"]).fit(WORDS),
    "iohmm": lambda: IOHMM(range(1, 3), n_init=1).fit(TRACES),
    "pomdp": lambda: DOOR,
    "modes": lambda: HiddenModeMDP(2, n_init=1).fit(TRACES),
    "clusters": lambda: HMMClusters(2, 2, n_init=1).fit(WORDS),
    "exact psr": lambda: LinearPSR.from_pomdp(DOOR),
    "psr": lambda: LinearPSR(1).fit(WORDS),
    "markov": lambda: MarkovChain(2).fit(WORDS),
    "markov with actions": lambda: MarkovChain(2).fit(TRACES),
    "alergia": lambda: alergia(WORDS),
    "alergia with actions": lambda: alergia(TRACES),
}
CATEGORICAL_MODELS = list(FACTORIES)
FACTORIES |= {
    "gaussian": lambda: HMM(2, covariance="full", n_components=2, n_init=1).fit(LEVELS.sample()),
    "rewards": lambda: HiddenModeMDP(2, n_init=1).fit(
        [[(*step, step[1] / 2) for step in TRACES[0]]]
    ),
    "ends": lambda: ProbabilisticAutomaton({"x": {"a": ("y", 0.7), END: 0.3}, "y": {END: 1}}),
}


@functools.cache
def get_model(name):
    return FACTORIES[name]()


@pytest.mark.parametrize("name", CATEGORICAL_MODELS)
def test_scoring_prediction_and_sampling_are_consistent(name):
    model = get_model(name)
    symbols, actions, _ = model.signature
    action_word = ["go", "stay", "go"] if actions else []
    words = list(itertools.product(symbols, repeat=3))
    sequences = (
        [list(zip(action_word, word, strict=True)) for word in words] if action_word else words
    )
    probabilities = np.exp(model.score_samples(sequences))
    assert probabilities.sum() == pytest.approx(1)
    by_step = model.score_steps(sequences)
    assert np.exp(np.sum(by_step, axis=1)) == pytest.approx(probabilities)
    third_step_marginals = dict(zip(symbols, probabilities.reshape(4, 2).sum(axis=0), strict=True))
    assert model.predict_next([], 3, actions=action_word) == pytest.approx(third_step_marginals)
    tracker = model.tracker()
    logs = [tracker.observe(*step if action_word else [step]) for step in sequences[5]]
    assert logs == pytest.approx(by_step[5])
    batch_tracker = model.tracker()
    assert batch_tracker.extend(sequences[5]) == pytest.approx(tracker.log_likelihood)
    assert batch_tracker.predict_next(actions=action_word[:1]) == pytest.approx(
        tracker.predict_next(actions=action_word[:1])
    )
    least_likely_step = model.least_likely(sequences, 1)[0]
    assert (
        by_step[least_likely_step.sequence][least_likely_step.step]
        == least_likely_step.log_probability
        == np.min(by_step)
    )
    sample_counts = Counter(map(tuple, model.sample(20_000, 3, seed=1)))
    counts = np.array([sample_counts[tuple(sequence)] for sequence in sequences])
    assert counts / counts.sum() == pytest.approx(probabilities, abs=0.03)


@pytest.mark.parametrize("name", CATEGORICAL_MODELS)
def test_scores_of_empty_sequences_and_unknown_symbols(name):
    model = get_model(name)
    known_symbol = model.signature.symbols[0]
    steps = [("go", known_symbol), ("go", "?"), ("go", known_symbol)]
    sequence = steps if model.signature.actions else [observation for _, observation in steps]
    assert model.score([]) == model.score([[]]) == 0
    assert model.score_samples([[], sequence]).tolist() == [0, -np.inf]
    assert np.isfinite(model.score_steps([sequence])[0]).tolist() == [True, False, True]
    assert model.least_likely([[], sequence], 1) == [(1, 1, -np.inf)]
    assert [list(sampled) for sampled in model.sample(2, 0)] == [[], []]


@pytest.mark.parametrize("name", FACTORIES)
def test_model_round_trips_and_renders(name, tmp_path):
    model = get_model(name)
    data = model.sample(5, 6)
    copies = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    for suffix in ("json", "dot"):
        am.save(model, tmp_path / f"m.{suffix}")
        copies.append(am.load(tmp_path / f"m.{suffix}"))
    for loaded in copies:
        assert loaded.to_dict() == model.to_dict()
        assert loaded.score(data) == pytest.approx(model.score(data))
    assert type(model).__name__ in repr(model)
    assert len(model.to_networkx()) == model.size
    assert ("&lt;dry&gt;" in model._repr_svg_()) == ("<dry>" in model.signature.symbols)


@pytest.mark.parametrize("name", FACTORIES)
def test_corrupt_fields_load_or_raise_automata_error(name):
    model, rng = get_model(name), random.Random(0)
    invalid_values = [None, -1, 0, 10**6, 0.5, "x", [], [[]], {}, float("nan")]
    for _ in range(100):
        container = fields = json.loads(json.dumps(model.to_dict()))
        key = rng.choice(list(fields))
        while isinstance(container[key], list) and container[key] and rng.random() < 0.6:
            container, key = container[key], rng.randrange(len(container[key]))
        container[key] = rng.choice(invalid_values)
        try:
            loaded = type(model).from_dict(fields)
            assert not np.isnan(loaded.score(loaded.sample(3, 4)))
            loaded.to_networkx()
        except am.AutomataError:
            pass


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, model in {"weather": WEATHER, "levels": LEVELS, "door": DOOR}.items():
        am.save(model, f"{name}.json")

    def run_command(line, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(line.split())
        out, err = capsys.readouterr()
        assert exit_info.value.code == status, err
        return err if status else json.loads(out) if "--json" in line else out

    return run_command


@pytest.mark.parametrize(
    ("source", "file", "options", "representation"),
    [
        ("weather", "d.txt", "-k 1-2 --starts 2", "hmm"),
        ("weather", "d.txt", "-m clusters -k 2 --cluster-states 2 --starts 1", "hmm_clusters"),
        ("weather", "d.jsonl", "-m markov", "markov_chain"),
        ("weather", "d.txt", "-m alergia --ends", "probabilistic_automaton"),
        ("door", "d.csv", "-k 2", "iohmm"),
        ("door", "d.csv", "-k 2 -o m.pomdp", "stochastic_pomdp"),
        ("door", "d.csv", "-m modes -k 2 --starts 1", "hidden_mode_mdp"),
        ("door", "d.csv", "-m psr", "linear_psr"),
        ("levels", "d.csv", "--numbers -k 2 --covariance full", "hmm"),
    ],
)
def test_sample_fit_and_score(run_cli, source, file, options, representation):
    run_cli(f"sample {source}.json -n 50 -o {file}")
    fitted = run_cli(f"fit {file} {options} -o m.json --json")
    assert (fitted["representation"], fitted["steps"]) == (representation, 1000)
    scored, reference = (run_cli(f"score {name}.json {file} --json") for name in ("m", source))
    assert scored["log_likelihood"] == pytest.approx(fitted["log_likelihood"])
    assert scored["log_likelihood"] == pytest.approx(reference["log_likelihood"], rel=0.45)


def test_score_reports_line_of_anomaly(run_cli):
    rows = [f"c{case},{event}" for case in range(30) for event in ("open", "read", "close")]
    Path("log.csv").write_text("\n".join(["case,activity", *rows]))
    run_cli("fit log.csv --symbol activity -m alergia -o m.json")
    rows[40], rows[61] = "c13,close", "c20,drop"
    Path("log.csv").write_text("\n".join(["case,activity", *rows]))
    report = run_cli("score m.json log.csv --symbol activity --worst 2 --json")
    locations = [
        (step["sequence"], step["line"], step["event"]) for step in report["least_likely_steps"]
    ]
    assert locations == [("c20", 63, "drop"), ("c13", 42, "close")]
    assert (report["log_likelihood"], report["impossible"]) == (None, 1)
    assert "Impossible: 1 of 30" in run_cli("score m.json log.csv --symbol activity")


def test_columns_of_numbers_are_matched_by_name(run_cli):
    (values,) = LEVELS.sample(1, 50)
    Path("a.csv").write_text("heat,flow\n" + "\n".join(f"{heat},{flow}" for heat, flow in values))
    Path("b.csv").write_text("flow,heat\n" + "\n".join(f"{flow},{heat}" for heat, flow in values))
    run_cli("fit a.csv --numbers -k 2 -o m.json")
    assert run_cli("score m.json a.csv") == run_cli("score m.json b.csv")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit w.txt", "choose those to learn from with --label"),
        ("fit w.txt --label 1 -m iohmm", "needs actions"),
        ("fit w.txt --label 1 -m markov --starts 2", "--starts does not apply"),
        ("fit w.txt --label 1 -k many", "a range such as"),
        ("fit w.txt --label 1 -k 2 --covariance full", "need --numbers"),
        ("fit w.txt -m hmm -o m.pomdp", "needs --model pomdp"),
        ("score door.json w.txt", "needs actions"),
        ("sample levels.json -o d.jsonl", ".csv or .tsv"),
        ("run weather.json wet", "needs a deterministic machine"),
    ],
)
def test_invalid_commands_print_error(run_cli, line, message):
    Path("w.txt").write_text("2 2\n1 2 a b\n0 1 a\n")
    assert message in run_cli(line, status=2)


def test_stochastic_models_reject_dfa():
    dfa = am.DFA({0: {"a": 0}}, {0})
    for model_type in (ProbabilisticAutomaton, MarkovChain, HMM, POMDP, LinearPSR):
        with pytest.raises(am.AutomataError, match="has no field"):
            model_type.from_dict(dfa.to_dict())
    with pytest.raises(am.AutomataError, match=r"expected a stochastic\.POMDP"):
        LinearPSR.from_pomdp(dfa)


@pytest.mark.parametrize("learner", [am.stochastic.HMM(2), am.stochastic.MarkovChain()])
def test_one_sequence_of_words_is_not_scored_as_characters(learner):
    model = learner.fit([["wet", "dry", "dry", "wet"]])
    assert model.score([["wet", "dry"]]) > model.score([["wet", "fog"]]) == -np.inf
    with pytest.raises(am.AutomataError, match="even when there is only one"):
        model.score(["wet", "dry"])
