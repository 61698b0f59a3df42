import json
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import zip_longest

import numpy as np
import pytest
from sklearn.base import is_outlier_detector
from sklearn.model_selection import cross_val_predict

import automata as am
from automata.monitoring import AnomalyDetector
from automata.monitoring.detector_input import EventLog
from automata.stochastic import END


def create_sessions(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        ["connect", "login", *["query", "reply"] * rng.integers(1, 5), "logout", "close"]
        for _ in range(count)
    ]


def create_jobs(count, seed=0):
    """Overlapping tasks: start = done + abort, and only the counts and `merge` are constrained."""
    rng = np.random.default_rng(seed)
    jobs = []
    for _ in range(count):
        events = [("begin", -1), ("merge", 9)]
        for start in rng.random(rng.integers(2, 9)):
            events += [("start", start), (rng.choice(["done", "abort"]), start + rng.random())]
        jobs.append([str(symbol) for symbol, _ in sorted(events, key=lambda event: event[1])])
    return jobs


def add_timestamps(words, seed=0):
    rng = np.random.default_rng(seed)
    medians = [[20 if symbol == "logout" else 0.1 for symbol in word] for word in words]
    times = [np.cumsum(row * rng.lognormal(0, 0.3, len(row))) for row in medians]
    return am.Sample([(word, True) for word in words], timestamps=times)


@cache
def get_session_detector():
    return AnomalyDetector().fit(add_timestamps(create_sessions(400)))


def list_faults(word):
    indices = range(len(word) - 1)
    return [
        *(word[:index] + word[index + 1 :] for index in indices),
        *([*word[:index], word[index + 1], word[index], *word[index + 2 :]] for index in indices),
        *([*word[:index], "close", *word[index:]] for index in indices),
    ]


def test_sequential_system_has_no_misses_and_no_false_positives():
    detector = AnomalyDetector().fit(create_sessions(200))
    assert (detector.predict(create_sessions(200, seed=1)) == 1).all()
    assert (detector.predict([*list_faults(create_sessions(1)[0]), []]) == -1).all()


def test_explanation_names_the_step_and_the_expected_event():
    explanation = get_session_detector().explain(["connect", "query", "reply", "logout", "close"])
    violations = {violation.check: violation for violation in explanation.violations}
    assert (violations["order"].step, violations["order"].expected) == (1, ("login",))
    assert (violations["count"].symbol, violations["count"].expected) == (END, ("login",))
    assert "'query' occurs with no 'login' before it" in violations["precedence"].message
    assert "step 2, order: unexpected 'query' after 'connect' (0 of 400" in str(explanation)


def test_unknown_event_and_long_loop_are_anomalies():
    word = create_sessions(1)[0]
    first = get_session_detector().explain([*word, "panic"]).violations[0]
    assert (first.symbol, first.step) == ("panic", len(word))
    assert first.message == "'panic' occurs in none of 400 normal episodes"
    loop = word[:2] + word[2:4] * 30 + word[-2:]
    assert "occurs 30 times; expected at most 4" in str(get_session_detector().explain(loop))


def test_invariant_finds_a_lost_event_in_a_concurrent_system():
    detector = AnomalyDetector().fit(create_jobs(1_000))
    jobs = create_jobs(100, seed=1)
    assert (detector.predict(jobs) == -1).sum() <= 1
    for job in jobs:
        del job[-2]
    assert (detector.predict(jobs) == -1).mean() > 0.95
    assert "count('start')" in str(detector.explain(jobs[0]))


@pytest.mark.parametrize(("step", "seconds"), [(3, 20), (4, 0.01)])
def test_duration_is_judged_per_transition(step, seconds):
    word = ["connect", "login", "query", "reply", "logout", "close"]
    gaps = np.array([0, 0.1, 0.1, 0.1, 20, 0.1])
    assert not get_session_detector().explain(word, gaps.cumsum()).is_anomaly
    gaps[step] = seconds
    (violation,) = get_session_detector().explain(word, gaps.cumsum()).violations
    assert (violation.check, violation.step) == ("duration", step)
    gaps[step] = np.nan
    assert not get_session_detector().explain(word, gaps.cumsum()).is_anomaly


def test_durations_can_be_disabled():
    detector = AnomalyDetector(durations=False).fit(add_timestamps(create_sessions(20)))
    assert "duration" not in detector.checks_


@pytest.mark.parametrize("contamination", ["auto", 0.05])
def test_anomalies_in_training_data_are_excluded(contamination):
    faults = list_faults(create_sessions(1)[0])
    detector = AnomalyDetector(contamination=contamination).fit(faults[::3] + create_sessions(500))
    assert detector.outliers_.tolist() == list(range(len(faults[::3])))
    assert (detector.predict(faults) == -1).all()
    assert (detector.predict(create_sessions(100, seed=1)) == 1).all()


def test_lost_events_in_concurrent_training_data_are_excluded():
    faults = [job[:-2] + job[-1:] for job in create_jobs(100, seed=1)]
    detector = AnomalyDetector().fit(faults[:8] + create_jobs(1_000))
    assert detector.outliers_.tolist() == list(range(8))
    assert (detector.predict(faults) == -1).all()


def test_rare_normal_branch_is_learned():
    branch = ["connect", "denied", "close"]
    detector = AnomalyDetector().fit(create_sessions(1_000) + [branch] * 5)
    assert not len(detector.outliers_)
    timeout = ["connect", "login", "query", "timeout", "logout", "close"]
    assert not len(AnomalyDetector().fit(create_sessions(500) + [timeout] * 5).outliers_)
    assert detector.predict([branch, ["connect", "close"]]).tolist() == [1, -1]


def test_long_random_episodes_are_calibrated():
    words = np.random.default_rng(0).integers(40, size=(40, 400))
    detector = AnomalyDetector().fit(words[:20])
    assert (detector.predict(words[20:]) == -1).sum() <= 2
    assert (detector.predict(words[20:, :20]) == -1).all()


def test_false_positive_rate_follows_the_target():
    rng = np.random.default_rng(0)
    words = [rng.zipf(2, rng.integers(1, 12)).clip(max=15).tolist() for _ in range(4_000)]
    detector = AnomalyDetector(0.05).fit(words[:1_000])
    assert 0.025 < (detector.predict(words[1_000:]) == -1).mean() < 0.075


def test_traces_are_checked_by_action_and_observation():
    world = am.worlds.flip()
    detector = AnomalyDetector().fit(am.worlds.sample(world, 300, 12))
    episodes = list(am.worlds.sample(world, 50, 12, seed=1))
    assert (detector.predict(am.Traces(episodes)) == 1).mean() > 0.95
    for episode in episodes:
        episode[6] = episode[6][0], 1 - episode[6][1]
    assert (detector.predict(episodes) == -1).mean() > 0.9


def test_scores_follow_scikit_learn_conventions():
    detector, words = get_session_detector(), [*create_sessions(2), ["close"]]
    assert is_outlier_detector(detector)
    scores = detector.score_samples(iter(words))
    assert (detector.decision_function(words) == scores - detector.offset_).all()
    assert [-explanation.score for explanation in detector.explain_all(words)] == scores.tolist()
    assert detector.predict([]).shape == (0,)
    words = create_sessions(60)
    assert (cross_val_predict(AnomalyDetector(), words, cv=2) == 1).all()
    assert (AnomalyDetector().fit_predict(iter(words)) == 1).all()


def test_items_of_a_sample_are_read_without_their_labels():
    data = add_timestamps(create_sessions(3))
    assert not get_session_detector().explain(data[0]).is_anomaly
    assert (get_session_detector().predict(list(data)) == 1).all()


def test_stream_equals_batch_and_reports_each_episode_once():
    detector = get_session_detector()
    words = [*create_sessions(3), *list_faults(create_sessions(1)[0]), ["connect", "panic"]]
    data = add_timestamps(words)
    times = np.split(data.timestamps, data.offsets[1:-1])
    stream, alerts = detector.create_stream(), []
    for step, symbols in enumerate(zip_longest(*words)):
        for index, symbol in enumerate(symbols):
            if symbol is not None and stream.observe(index, symbol, times[index][step]):
                alerts.append((index, step))
    assert len(dict(alerts)) == len(alerts) > len(words) / 2
    assert min(alerts)[0] == 3
    assert (len(words) - 1, 1) in alerts
    assert list(map(stream.close_episode, range(len(words)))) == detector.explain_all(data)
    with pytest.raises(am.AutomataError, match="not open"):
        stream.close_episode(0)


def test_step_scans_equal_array_scans():
    detector = get_session_detector()
    stream = detector.create_stream()
    for word in [*list_faults(create_sessions(1)[0]), ["connect", "panic", "connect"]]:
        timestamps = np.random.default_rng(0).lognormal(0, 3, len(word)).cumsum()
        events = EventLog.from_word(word, timestamps).encode(stream._symbols)
        for check in stream._model.checks:
            surprises = map(
                check.create_step_scan(), events.labels.tolist(), events.gaps.tolist(), strict=True
            )
            assert list(surprises) == check.create_scan()(events.labels, events.gaps)[0].tolist()


def test_stream_closes_idle_episodes():
    stream, start = get_session_detector().create_stream(), datetime(2026, 1, 1, tzinfo=UTC)
    assert stream.observe("old", "connect", start) is None
    assert stream.observe("new", "connect", start + timedelta(minutes=5)) is None
    verdicts = stream.close_idle_episodes(start + timedelta(minutes=5), timeout=60)
    assert [(key, verdict.is_anomaly) for key, verdict in verdicts.items()] == [("old", True)]
    assert stream.open_episodes == ["new"]


def test_idle_timeout_starts_at_the_latest_timestamp():
    stream = get_session_detector().create_stream()
    for episode, timestamp in ("untimed", 0), ("untimed", None), ("late", 100), ("late", 0):
        stream.observe(episode, "connect", timestamp)
    assert list(stream.close_idle_episodes(110, timeout=60)) == ["untimed"]


def test_stream_rejects_an_unhashable_episode():
    with pytest.raises(am.AutomataError, match="episode must be hashable"):
        get_session_detector().create_stream().observe(["host", 1], "connect")


def test_stream_of_a_loaded_detector_applies_its_templates(tmp_path):
    lines = [f"{index} {verb} port {index * 7}" for index in range(20) for verb in ("open", "shut")]
    (tmp_path / "normal.log").write_text("\n".join(lines))
    pattern = r"(?P<episode>\d+) (?P<symbol>.*)"
    data = am.read_data(tmp_path / "normal.log", line_pattern=pattern, templates=True)
    am.save(AnomalyDetector().fit(data), tmp_path / "detector.json")
    stream = am.load(tmp_path / "detector.json").create_stream()
    assert stream.observe(1, "open port 8080") is None
    assert stream.observe(1, "lost port 8080").violations[0].symbol == "lost port <*>"


@pytest.mark.parametrize("is_joined", [False, True])
def test_stream_reads_a_message_as_the_file_reader_does(tmp_path, is_joined):
    message = "\x1b[32mINFO\x1b[0m started job 17"
    (tmp_path / "normal.log").write_text("".join(f"{index} 200 {message}\n" for index in range(20)))
    data = am.read_data(
        tmp_path / "normal.log",
        line_pattern=r"(?P<episode>\d+) (?P<status>\d+) (?P<symbol>.*)",
        symbol=["status", "symbol"] if is_joined else None,
        templates=True,
    )
    am.save(AnomalyDetector().fit(data), tmp_path / "detector.json")
    stream = am.load(tmp_path / "detector.json").create_stream()
    stream.observe(1, (200, message) if is_joined else message)
    assert not stream.close_episode(1).is_anomaly
    assert stream.observe(2, (500, message) if is_joined else "failed").is_anomaly


def test_saved_detector_has_the_same_explanations(tmp_path):
    detector = get_session_detector()
    am.save(detector, tmp_path / "detector.json")
    loaded = am.load(tmp_path / "detector.json")
    data = add_timestamps(list_faults(create_sessions(1)[0]))
    assert loaded == detector
    assert loaded.explain_all(data) == detector.explain_all(data)


@pytest.mark.parametrize(
    ("check", "key", "value"),
    [
        ("count", "offsets", [0, 0, 0, 0, 0, 0, 0]),
        ("invariant", "constants", [1]),
        ("order", "has_ends", False),
        ("precedence", "fractions", [1.0] * 7),
        ("duration", "resolution", 0),
    ],
)
def test_malformed_file_is_rejected(check, key, value):
    fields = json.loads(json.dumps(get_session_detector().to_dict()))
    fields["checks"][check][key] = value
    with pytest.raises(am.AutomataError):
        AnomalyDetector.from_dict(fields)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: AnomalyDetector().fit([]), "at least 3 non-empty episodes"),
        (lambda: AnomalyDetector().fit(["abc" * 99]), "split a long log"),
        (lambda: AnomalyDetector(0).fit(["ab"] * 9), "false_positive_rate"),
        (lambda: AnomalyDetector(contamination="x").fit(["ab"] * 9), "contamination"),
        (lambda: AnomalyDetector().fit(am.Sample({"a": True, "b": False})), "normal episodes only"),
        (lambda: AnomalyDetector().predict(["ab"]), "not fitted"),
        (lambda: get_session_detector().predict(["connect", "login"]), "list of sequences"),
        (lambda: get_session_detector().explain(add_timestamps(create_sessions(2))), "one episode"),
        (lambda: AnomalyDetector().fit([[1, 2]] * 9).predict([["1", "2"]]), "type differs"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(am.AutomataError, match=message):
        call()
