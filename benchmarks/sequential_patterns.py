"""The speed of `mine_patterns` against the prefixspan package, on the same lists of events.

python benchmarks/sequential_patterns.py DATA_DIRECTORY
"""

import gzip
import math
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from prefixspan import PrefixSpan

import automata as am

#: The file, min_support and max_length of each case.
EVENT_LOGS = (
    ("helpdesk.xes.gz", 0.1, None),
    ("helpdesk.xes.gz", 0.01, None),
    ("receipt.csv.gz", 0.1, None),
    ("sepsis.xes.gz", 0.1, None),
    ("bpic2012.xes.gz", 0.1, 3),
)
#: The episodes, their length and the distinct events of each random log.
RANDOM_SHAPES = (20, 8, 5), (200, 12, 6), (1_000, 20, 10), (5_000, 30, 50)


def iterate_cases(directory):
    for name, min_support, max_length in EVENT_LOGS:
        log = [list(word) for word, _ in am.read_data(directory / name)]
        yield name, log, min_support, max_length
    with gzip.open(directory / "hdfs-train.txt.gz", "rt") as file:
        yield "hdfs-train.txt.gz", [line.split() for line in file], 0.5, 4
    for n_episodes, length, n_events in RANDOM_SHAPES:
        log = np.random.default_rng(0).integers(n_events, size=(n_episodes, length)).tolist()
        yield f"random, {n_episodes:,} x {length} of {n_events} events", log, 0.1, None


def measure_call(call):
    """Return the result, and the lowest CPU time of the calls in half a second."""
    durations = []
    while sum(durations) < 0.5:
        start = time.process_time()
        result = call()
        durations.append(time.process_time() - start)
    return result, min(durations)


def main():
    for name, log, min_support, max_length in iterate_cases(Path(sys.argv[1])):
        peer = PrefixSpan(log)
        peer.maxlen = max_length or peer.maxlen
        min_count = math.ceil(min_support * len(log))
        patterns, seconds = measure_call(
            partial(am.monitoring.mine_patterns, log, min_count, max_length=max_length)
        )
        expected, peer_seconds = measure_call(partial(peer.frequent, min_count))
        assert dict(patterns) == {tuple(events): support for support, events in expected}, name
        print(
            f"| {name} | {min_support} | {max_length or ''} | {len(patterns):,} | "
            f"{seconds * 1e3:,.2f} | {peer_seconds * 1e3:,.1f} | {peer_seconds / seconds:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
