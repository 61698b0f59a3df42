"""Event logs: inference, anomaly detection, comparison and mining."""

from functools import partial
from pathlib import Path

import numpy as np
from alergia import create_random_source

import automata as am
from automata import monitoring
from features.timing import FeatureRegistry, Job

FEATURES = FeatureRegistry()
EPISODE_LENGTH = 20


def create_log(n_events, seed, path, sample_seed=0):
    """Return a log of a random 12-state source, and write it to `path`."""
    source = create_random_source(12, 8, seed)
    sequences = source.sample(n_events // EPISODE_LENGTH, EPISODE_LENGTH, seed=sample_seed)
    log = am.Sample([(list(map(str, sequence)), True) for sequence in sequences])
    am.write_data(log, path)
    return log


@FEATURES.add("Read a raw log, with templates", 10_000, "{} lines")
def bench_raw_log(input_size, seed):
    verbs = "opened", "closed", "read block from", "wrote block to", "lost contact with"
    rows = np.random.default_rng(seed).integers(input_size // 10, size=(input_size, 3)).tolist()
    lines = (f"app[{pid}]: {verbs[verb % 5]} 10.0.0.{host % 256}\n" for pid, verb, host in rows)
    Path("app.log").write_text("".join(lines), encoding="utf-8")
    pattern = r"app\[(?P<episode>\d+)\]: (?P<symbol>.*)"
    return Job(partial(am.read_data, "app.log", line_pattern=pattern, templates=True))


@FEATURES.add("`infer`, an event log", 10_000, "{} events")
def bench_infer_log(input_size, seed):
    log = create_log(input_size, seed, "log.csv")
    return Job(partial(am.infer, log), command="infer log.csv --no-held-out")


@FEATURES.add("`AnomalyDetector.fit`", 10_000, "{} events")
def bench_detector_fit(input_size, seed):
    log = create_log(input_size, seed, "log.csv")
    return Job(partial(monitoring.AnomalyDetector().fit, log))


@FEATURES.add("`AnomalyDetector.predict`", 100_000, "{} events")
def bench_detector_predict(input_size, seed):
    detector = monitoring.AnomalyDetector().fit(create_log(20_000, seed, "normal.csv"))
    return Job(partial(detector.predict, create_log(input_size, seed, "new.csv", 1)))


@FEATURES.add("`compare_logs`", 10_000, "{} events each")
def bench_compare_logs(input_size, seed):
    logs = [create_log(input_size, seed, f"{index}.csv", index) for index in range(2)]
    return Job(partial(monitoring.compare_logs, *logs), command="diff 0.csv 1.csv")


@FEATURES.add("`mine_invariants`", 100_000, "{} events")
def bench_invariants(input_size, seed):
    return Job(partial(monitoring.mine_invariants, create_log(input_size, seed, "log.csv")))


@FEATURES.add("`mine_patterns`, support 0.3", 10_000, "{} events")
def bench_patterns(input_size, seed):
    log = create_log(input_size, seed, "log.csv")
    return Job(partial(monitoring.mine_patterns, log, min_support=0.3))
