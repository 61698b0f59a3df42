"""`infer` with default options chooses the type of model, and says whether it generalizes."""

import json
import pickle
import threading

import numpy as np
import pytest

import automata as am
from automata.stochastic import END, ProbabilisticAutomaton

# The second review depends on an event two steps earlier, so a first-order chain fails.
PROCESS = ProbabilisticAutomaton(
    {
        "new": {"small": ("quick", 0.6), "large": ("thorough", 0.4)},
        "quick": {"wait": ("quick", 0.5), "review": ("reviewed", 0.5)},
        "thorough": {"wait": ("thorough", 0.5), "review": ("quick", 0.5)},
        "reviewed": {"pay": ("closed", 0.7), "reject": ("closed", 0.3)},
        "closed": {END: 1},
    }
)


def generate_sessions(n_sessions, seed=0):
    """A client that logs in, is disconnected after two failures, and deletes only after login."""
    rng, sessions = np.random.default_rng(seed), []
    for _ in range(n_sessions):
        n_failures = rng.choice(3, p=[0.5, 0.3, 0.2])
        session = [("login", "denied")] * n_failures
        if n_failures < 2:
            outputs = rng.choice(["done", "missing"], rng.integers(1, 5)).tolist()
            session += [
                ("login", "ok"),
                *(("delete", output) for output in outputs),
                ("quit", "bye"),
            ]
        else:
            session.append(("login", "closed"))
        sessions.append(session)
    return am.Traces(sessions)


def add_errors(traces, rate, replacement=None):
    rng = np.random.default_rng(0)
    codes = np.array(traces.observation_codes)
    is_corrupted = rng.random(len(codes)) < rate
    n_symbols = len(traces.observations)
    codes[is_corrupted] = (
        (codes[is_corrupted] + 1) % n_symbols if replacement is None else n_symbols
    )
    observations = [*traces.observations, *filter(None, [replacement])]
    arrays = traces.action_codes, codes, traces.offsets
    return am.Traces.from_codes(traces.actions, observations, *arrays), int(is_corrupted.sum())


def get_start_actions(model):
    graph = model.to_networkx()
    return {action for *_, action in graph.out_edges(graph.graph["start"], data="action")}


def test_event_log_recovers_source_automaton():
    result = am.infer(PROCESS.sample(1000, 100), effort=0.2)
    assert (result.representation, result.model.size) == ("probabilistic_automaton", 5)
    assert result.generalizes
    assert result.total_bits < result.candidates["markov_chain"].total_bits < result.baseline_bits
    held_out = PROCESS.sample(1000, 100, seed=1)
    assert result.model.score(held_out) == pytest.approx(PROCESS.score(held_out), rel=0.005)
    assert "Held-out accuracy" in str(result)


def test_list_and_sample_give_same_model():
    log = PROCESS.sample(100, 100)
    sample = am.Sample([(sequence, True) for sequence in log])
    assert am.infer(log, effort=0.1).model == am.infer(sample, effort=0.1).model


def test_markov_chain_wins_on_second_order_source():
    rng = np.random.default_rng(0)
    table, events = rng.dirichlet([1] * 4, (4, 4)), [0, 0]
    for _ in range(20_000):
        events.append(int(rng.choice(4, p=table[events[-2], events[-1]])))
    assert am.infer([events], "markov_chain").model.order_ == 2


def test_fixed_length_process_predicts_end():
    model = am.infer([["order", "pack", "ship"]] * 50).model
    assert model.predict_next(["order", "pack", "ship"])[END] > 0.95


def test_fixed_length_windows_add_no_counter_states():
    windows = np.random.default_rng(0).integers(2, size=(2000, 30))
    result = am.infer(windows, effort=0.1)
    assert (result.model.size, result.generalizes) == (1, False)


def test_random_outputs_give_stochastic_mealy_machine():
    result = am.infer(generate_sessions(500), effort=0.2)
    assert (result.representation, result.generalizes) == ("probabilistic_automaton", True)
    assert not result.disbelieved
    assert get_start_actions(result.model) == {"login"}
    assert result.model.rests_on_guess(["login"])
    assert result.model.predict_next(actions=["login"])["denied"] == pytest.approx(0.5, abs=0.07)
    assert result.model.predict_next([("login", "denied")] * 2, actions=["login"])["closed"] > 0.95
    graph = result.model.to_networkx()
    closed = {target for _, target, output in graph.edges(data="observation") if output == "closed"}
    assert [graph.out_degree(state) for state in closed] == [0]


def test_stochastic_guesses_start_at_first_random_or_unseen_step():
    states = {
        0: {("open", "ok"): (1, 1)},
        1: {("read", "data"): (0, 0.8), ("read", "empty"): (0, 0.2)},
    }
    model = ProbabilisticAutomaton(states, has_actions=True)
    assert model.guesses(["open", "read", "open"]) == [False, True, True]
    assert model.guesses([]) == []


def test_alergia_separates_states_with_disjoint_actions():
    assert get_start_actions(am.merging.alergia(generate_sessions(500))) == {"login"}


@pytest.mark.parametrize("replacement", [None, "timeout"])
def test_rare_errors_give_deterministic_machine(replacement):
    machine = am.worlds.random_machine("mealy", 6, "abc", "wxyz", seed=1).minimize()
    traces, n_errors = add_errors(am.worlds.sample(machine, 300, 15), 0.01, replacement)
    result = am.infer(traces, effort=0.2)
    assert result.model.score(am.worlds.sample(machine, 200, 30, seed=1)) == 1
    assert (len(result.disbelieved), result.generalizes) == (n_errors, True)


def test_rare_random_output_in_one_trace_is_not_memorized():
    rng = np.random.default_rng(0)
    actions = rng.integers(8, size=3000).tolist()
    trace = [(action, action or rng.choice(["heads", "tails"]).item()) for action in actions]
    result = am.infer(am.Traces([trace]), effort=0.2)
    assert result.model.size == 1


def create_unlearnable_data():
    rng = np.random.default_rng(0)
    words = rng.integers(2, size=(600, 16)).tolist()
    return {
        "coins": am.Traces([[("flip", int(side)) for side in rng.integers(2, size=2000)]]),
        "sparse": am.worlds.sample(am.worlds.random_machine("mealy", 200), 100, 20),
        "labels": am.Sample({tuple(word): bool(rng.integers(2)) for word in words}),
    }


@pytest.mark.parametrize("name", ["coins", "sparse", "labels"])
def test_unlearnable_data_gives_small_model_that_does_not_generalize(name):
    data = create_unlearnable_data()[name]
    result = am.infer(data, effort=0.05)
    assert result.model.size <= 3
    assert not result.generalizes
    assert result.estimate_accuracy() < 0.62
    assert "does NOT generalize" in str(result)
    exact_result = am.infer(data, noise=False, effort=0.05)
    assert (exact_result.model.score(data), exact_result.generalizes) == (1, False)


def test_repeated_episodes_give_consistent_model():
    scripts = list(am.worlds.sample(am.worlds.random_machine("mealy", 200), 8, 12))
    traces = am.Traces(scripts * 100)
    assert am.infer(traces, effort=0.05).model.score(traces) == 1


@pytest.mark.parametrize(("episodes", "length"), [(40, 20), (1, 2000)])
def test_default_equals_noise_false_on_deterministic_data(episodes, length):
    traces = am.worlds.sample(am.worlds.register(4), episodes, length)
    result = am.infer(traces)
    assert result.to_dict() == am.infer(traces, noise=False).to_dict()
    assert result.generalizes
    assert result.estimate_accuracy() == 1


def test_stopped_search_returns_small_model():
    stop = threading.Event()
    stop.set()
    for data in (*create_unlearnable_data().values(), PROCESS.sample(50, 100)):
        result = am.infer(data, stop=stop)
        assert result.stopped_by == "interrupt"
        assert result.model.size < 30
        assert "Held-out" not in str(result)


def test_requested_representations_exclude_stochastic_models():
    result = am.infer(generate_sessions(100), "mealy", effort=0.05)
    assert result.representation == "mealy"
    assert result.disbelieved


def test_pickled_result_keeps_estimate_but_no_data():
    result = am.infer(PROCESS.sample(2000, 100), effort=0.05)
    with pytest.raises(am.AutomataError, match="before pickling"):
        pickle.loads(pickle.dumps(result)).estimate_accuracy()
    accuracy = result.estimate_accuracy()
    payload = pickle.dumps(result)
    assert b"Sample" not in payload
    assert pickle.loads(payload).estimate_accuracy() == accuracy
    assert (
        json.loads(json.dumps(result.to_dict(), allow_nan=False))["held_out_accuracy"] == accuracy
    )
