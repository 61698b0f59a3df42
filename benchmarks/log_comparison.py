"""The false-positive rate and the power of `compare_logs`.

    python benchmarks/log_comparison.py DATA_DIRECTORY [--pairs 20] [--first-seed 0] [--only TEXT]

DATA_DIRECTORY holds the event logs named in EVENT_LOGS, and the Redis logs.
"""

import argparse
import time
from functools import cache, partial
from pathlib import Path

import numpy as np

import automata as am
from automata.monitoring import compare_logs

EVENT_LOGS = "helpdesk.xes.gz", "sepsis.xes.gz", "receipt.csv.gz", "bpic2012.xes.gz"
REDIS_PAIRS = ("6-a", "6-b"), ("6-a", "6-save"), ("6-save", "8-save")
N_STATES, N_ACTIONS, N_OBSERVATIONS, N_EVENTS = 12, 4, 3, 6


def create_targets(rng, n_symbols):
    """Return a random transition table, which a cycle makes strongly connected."""
    targets = rng.integers(N_STATES, size=(N_STATES, n_symbols))
    states = np.arange(N_STATES)
    targets[states, rng.integers(n_symbols, size=N_STATES)] = np.roll(states, -1)
    return targets


def sample_traces(rng, targets, outputs, shape, noise, action_weights):
    episodes = []
    for actions in rng.choice(N_ACTIONS, shape, p=action_weights).tolist():
        state, episode = 0, []
        for action in actions:
            is_noisy = rng.random() < noise
            output = rng.integers(N_OBSERVATIONS) if is_noisy else outputs[state, action]
            episode.append((action, int(output)))
            state = targets[state, action]
        episodes.append(episode)
    return am.Traces(episodes)


def generate_traces(rng, change, shapes=((200, 20), (200, 20)), noise=0.0, action_weights=None):
    """Sample a random Mealy machine twice; `change` alters one output or one target."""
    targets = create_targets(rng, N_ACTIONS)
    outputs = rng.integers(N_OBSERVATIONS, size=targets.shape)
    before = sample_traces(rng, targets, outputs, shapes[0], noise, None)
    transition = rng.integers(N_STATES), rng.integers(N_ACTIONS)
    if change == "output":
        outputs[transition] = (outputs[transition] + 1) % N_OBSERVATIONS
    elif change == "target":
        targets[transition] = (targets[transition] + rng.integers(1, N_STATES)) % N_STATES
    return before, sample_traces(rng, targets, outputs, shapes[1], noise, action_weights)


def sample_events(rng, targets, probabilities, n_episodes, length):
    thresholds = probabilities.cumsum(axis=1)
    episodes = []
    for _ in range(n_episodes):
        state, episode = 0, []
        for draw in rng.random(length or rng.geometric(1 / 15)):
            episode.append(int(thresholds[state].searchsorted(draw * thresholds[state, -1])))
            state = targets[state, episode[-1]]
        episodes.append(episode)
    return episodes


def generate_events(rng, change, sizes=(500, 500), length=None):
    """Sample a random automaton twice; `change` halves one state's most probable event."""
    targets = create_targets(rng, N_EVENTS)
    probabilities = rng.dirichlet(np.full(N_EVENTS, 0.5), N_STATES)
    before = sample_events(rng, targets, probabilities, sizes[0], length)
    if change:
        row = probabilities[rng.integers(N_STATES)]
        source, target = row.argmax(), row.argmin()
        row[source] /= 2
        row[target] += row[source]
    return before, sample_events(rng, targets, probabilities, sizes[1], length)


@cache
def read_episodes(path):
    return [word for word, _ in am.read_data(path)]


def split_event_log(path, rng, change):
    """Split a log at random; `change` alters the second event in 10% of one half's episodes."""
    episodes = read_episodes(path)
    shuffled = [list(episodes[index]) for index in rng.permutation(len(episodes))]
    before, after = shuffled[::2], shuffled[1::2]
    for episode in after[::10]:
        if change == "drop":
            del episode[1:2]
        elif change == "swap":
            episode[1:3] = episode[1:3][::-1]
    return before, after


def list_scenarios(directory):
    """Return the generator and the planted changes of each scenario."""
    walks = (1, 5000), (1, 5000)
    trace_options = {
        "deterministic traces": {},
        "noisy traces": {"noise": 0.05},
        "traces, 50 against 1,000 episodes": {"shapes": ((50, 20), (1000, 20))},
        "traces, 8 against 80 steps": {"shapes": ((500, 8), (50, 80))},
        "traces, other actions": {"action_weights": (0.55, 0.25, 0.1, 0.1)},
        "noisy traces, other actions": {"noise": 0.05, "action_weights": (0.55, 0.25, 0.1, 0.1)},
        "single walks": {"shapes": walks},
        "noisy single walks": {"shapes": walks, "noise": 0.05},
    }
    event_options = {
        "event logs": {},
        "event logs, 100 against 3,000 episodes": {"sizes": (100, 3000)},
        "single event sequences": {"sizes": (1, 1), "length": 10_000},
    }
    scenarios = {}
    for name, options in trace_options.items():
        scenarios[name] = partial(generate_traces, **options), ("output", "target")
    for name, options in event_options.items():
        scenarios[name] = partial(generate_events, **options), ("probability",)
    for name in EVENT_LOGS:
        scenarios[name] = partial(split_event_log, directory / name), ("drop", "swap")
    return scenarios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.pairs)
    for name, (generate_pair, changes) in list_scenarios(options.directory).items():
        if options.only not in name:
            continue
        cells, durations = [], []
        for change in (None, *changes):
            counts = []
            for seed in seeds:
                logs = generate_pair(np.random.default_rng(seed), change)
                start = time.process_time()
                counts.append(len(compare_logs(*logs).differences))
                durations.append(time.process_time() - start)
            nonzero = [count for count in counts if count]
            median = f" (median {np.median(nonzero):g})" if nonzero else ""
            cells.append(f"{change or 'no change'} {len(nonzero)}/{len(counts)}{median}")
        print(f"{name}: {', '.join(cells)}; {np.mean(durations):.2f} s", flush=True)
    if options.only in "redis":
        for names in REDIS_PAIRS:
            logs = [am.read_data(options.directory / f"redis{name}.csv.gz") for name in names]
            print(*names, compare_logs(*logs), sep="\n")


if __name__ == "__main__":
    main()
