"""The accuracy and speed of `AnomalyDetector`, on public logs and on generated systems.

Usage: python benchmarks/anomaly_detection.py DIRECTORY [hdfs] [business] [generated] [speed]

DIRECTORY holds hdfs-{train,normal,abnormal}.txt.gz, with one episode per line, and the four
business logs in `BUSINESS_LOGS`.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import automata as am
from automata.monitoring import AnomalyDetector

BUSINESS_LOGS = "helpdesk.xes.gz", "receipt.csv.gz", "sepsis.xes.gz", "bpic2012.xes.gz"
HDFS_NORMAL_COUNT, HDFS_ANOMALY_COUNT = 553_366, 16_838
FAULTS = "insert", "drop", "swap"


def create_sample(episodes):
    """Return a data set of episodes, each a list of (symbol, time)."""
    words = [([symbol for symbol, _ in episode], True) for episode in episodes]
    return am.Sample(words, timestamps=[time for episode in episodes for _, time in episode])


def inject_fault(episode, fault, symbols, rng):
    """Return `episode` with one fault, or None if it does not apply."""
    word, times = map(list, zip(*episode, strict=True))
    index = rng.integers(len(word))
    if fault == "insert":
        word.insert(index, symbols[rng.integers(len(symbols))])
        times.insert(index, (times[max(0, index - 1)] + times[index]) / 2)
    elif fault == "drop":
        del word[index], times[index]
    elif fault == "swap":
        if not (indices := [step for step in range(1, len(word)) if word[step - 1] != word[step]]):
            return None
        index = rng.choice(indices)
        word[index - 1], word[index] = word[index], word[index - 1]
    elif fault == "delay":
        index = max(1, index)
        delay = 30 * (times[index] - times[index - 1])
        times[index:] = [time + delay for time in times[index:]]
    return list(zip(word, times, strict=True))


def measure_rate(detector, episodes):
    return (detector.predict(create_sample([item for item in episodes if item])) == -1).mean()


def measure_rates(detector, episodes, faults, rng):
    """Return the false-positive rate, and the recall on each of `faults`."""
    symbols = sorted(detector.symbols_)
    groups = [[inject_fault(item, fault, symbols, rng) for item in episodes] for fault in faults]
    return [measure_rate(detector, group) for group in (episodes, *groups)]


def read_hdfs(directory):
    names = "train", "normal", "abnormal"
    return [am.read_data(directory / f"hdfs-{name}.txt.gz", format="lines") for name in names]


def report_hdfs(directory, seeds):
    """Fit on the standard training set, and on random subsets of all normal episodes."""
    training, normal, abnormal = read_hdfs(directory)
    pool = am.Sample([*training, *normal])
    print("| Training set | Seed | Excluded | False positives | Recall | Scaled F1 |")
    for size in None, 3_000, 1_000:
        for seed in seeds:
            if size:
                indices = np.random.default_rng(seed).permutation(len(pool))
                training, normal = pool.take(indices[:size]), pool.take(indices[size:])
            detector = AnomalyDetector(seed=seed).fit(training)
            is_reported = detector.predict(normal) == -1
            recall = (detector.predict(abnormal) == -1).mean()
            detected = recall * HDFS_ANOMALY_COUNT
            reported = detected + is_reported.mean() * HDFS_NORMAL_COUNT
            print(
                f"| {size or 'standard'} | {seed} | {len(detector.outliers_)} "
                f"| {is_reported.sum()} of {len(normal):,} | {recall:.4f} "
                f"| {2 * detected / (reported + HDFS_ANOMALY_COUNT):.4f} |"
            )


def report_business_logs(directory, seed):
    """Hold out each fifth of each log once."""
    print("| Log | Target | False positives | Inserted | Dropped | Swapped |")
    for name in BUSINESS_LOGS:
        data = am.read_data(directory / name)
        times = np.split(data.timestamps, data.offsets[1:-1])
        episodes = [list(zip(data.word(i), row, strict=True)) for i, row in enumerate(times)]
        for target in 0.001, 0.01, 0.05:
            rng = np.random.default_rng(seed)
            folds = np.array_split(rng.permutation(len(data)), 5)
            rows = []
            for fold in folds:
                training = data.take(np.delete(np.arange(len(data)), fold))
                detector = AnomalyDetector(target, seed=seed).fit(training)
                rows.append(measure_rates(detector, [episodes[i] for i in fold], FAULTS, rng))
            rate, *recalls = np.average(rows, axis=0, weights=list(map(len, folds)))
            cells = " | ".join(f"{recall:.0%}" for recall in recalls)
            print(
                f"| {name.partition('.')[0]} | {target:.1%} "
                f"| {rate:.2%} ({rate * len(data):.0f} of {len(data):,}) | {cells} |"
            )


def create_system(n_threads, n_states, rng):
    """Return a sampler of interleaved threads, each a random automaton with branches and loops.

    Each event has a log-normal duration with its own median.
    """
    threads = []
    for thread in range(n_threads):
        transitions = []
        for state in range(n_states):
            symbols = [f"{thread}.{code}" for code in rng.choice(n_states, 2, replace=False)]
            targets = state + 1, rng.integers(max(0, state - 2), min(n_states, state + 3) + 1)
            probability = rng.choice([0, 0, 0.1, 0.4])
            transitions.append((symbols, targets, probability, rng.normal(size=2)))
        threads.append(transitions)

    def sample_episode():
        events = []
        for transitions in threads:
            state, clock = 0, 0.0
            while state < n_states:
                symbols, targets, probability, log_medians = transitions[state]
                choice = int(rng.random() < probability)
                clock += np.exp(log_medians[choice] + 0.4 * rng.normal())
                events.append((symbols[choice], clock))
                state = targets[choice]
        return sorted(events, key=lambda event: event[1])

    return sample_episode


def report_generated_systems(seeds):
    print(
        "| System | Anomalies in training | contamination | False positives | Worst seed "
        "| Inserted | Dropped | Swapped | Delayed |"
    )
    for n_threads, n_states in (1, 15), (4, 6):
        for fraction, contamination in (0, "auto"), (0.01, "auto"), (0.01, 0.01):
            rows = []
            for seed in seeds:
                rng = np.random.default_rng(seed)
                sample_episode = create_system(n_threads, n_states, rng)
                training = [sample_episode() for _ in range(2_000)]
                symbols = sorted({symbol for episode in training for symbol, _ in episode})
                for index in range(round(fraction * len(training))):
                    fault = (*FAULTS, "delay")[index % 4]
                    training[index] = inject_fault(training[index], fault, symbols, rng)
                detector = AnomalyDetector(contamination=contamination, seed=seed)
                detector.fit(create_sample(training))
                held_out = [sample_episode() for _ in range(2_000)]
                rates = measure_rates(detector, held_out[:300], (*FAULTS, "delay"), rng)
                rows.append([measure_rate(detector, held_out), *rates[1:]])
            rate, *recalls = np.mean(rows, axis=0)
            cells = " | ".join(f"{recall:.0%}" for recall in recalls)
            print(
                f"| {n_threads} x {n_states} states | {fraction:.0%} | {contamination} "
                f"| {rate:.2%} | {max(row[0] for row in rows):.2%} | {cells} |"
            )


def measure_seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def report_speed(directory):
    rng = np.random.default_rng(0)
    sample_episode = create_system(50, 20, rng)
    logs = {
        "hdfs": read_hdfs(directory)[0],
        "bpic2012": am.read_data(directory / "bpic2012.xes.gz"),
        "50 x 20 states": create_sample([sample_episode() for _ in range(100)]),
    }
    print("| Log | Events | Symbols | Fit, s | Million events/s | From lists | Stream, events/s |")
    for name, data in logs.items():
        detector = AnomalyDetector()
        fit_seconds = measure_seconds(detector.fit, data)
        copies = data.take(np.tile(np.arange(len(data)), 1_000_000 // data.n_steps))
        rate = copies.n_steps / measure_seconds(detector.predict, copies)
        words = [word for word, _ in data]
        list_rate = data.n_steps / measure_seconds(detector.predict, words)
        stream, n_events, start = detector.create_stream(), 0, time.process_time()
        for index, word in enumerate(words):
            for symbol in word:
                stream.observe(index, symbol)
            stream.close_episode(index)
            if (n_events := n_events + len(word)) > 10_000:
                break
        stream_rate = n_events / (time.process_time() - start)
        print(
            f"| {name} | {data.n_steps:,} | {len(data.actions)} | {fit_seconds:.2f} "
            f"| {rate / 1e6:.1f} | {list_rate / 1e6:.1f} | {round(stream_rate, -3):,.0f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("parts", nargs="*", default=["hdfs", "business", "generated", "speed"])
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 5], metavar=("START", "STOP"))
    arguments = parser.parse_args()
    directory, seeds = arguments.directory, range(*arguments.seeds)
    reports = {
        "hdfs": lambda: report_hdfs(directory, seeds),
        "business": lambda: report_business_logs(directory, seeds[0]),
        "generated": lambda: report_generated_systems(seeds),
        "speed": lambda: report_speed(directory),
    }
    for part in arguments.parts:
        reports[part]()


if __name__ == "__main__":
    main()
