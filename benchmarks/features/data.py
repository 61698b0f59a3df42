"""Encoding symbols, and reading and writing data."""

from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import rustxes

import automata as am
from features.timing import FeatureRegistry, Job

FEATURES = FeatureRegistry()
EPISODE_LENGTH = 20
N_OPEN_EPISODES = 1_000
BATCH_SIZE = 100_000
ACTIONS = [f'"SEND_{number}(V,V,0)"' for number in range(10)]
OBSERVATIONS = [f"ANSWER_NUMBER_{number}" for number in range(12)]
CATEGORIES = dict.fromkeys(("episode", "action", "observation"), "category")


def create_protocol(size, seed):
    actions = [f"SEND_{index}" for index in range(8)]
    observations = [f"ANSWER_{index}" for index in range(6)]
    return am.worlds.random_machine("mealy", size, actions, observations, seed=seed)


def sample_traces(n_steps, seed, n_states=30):
    return am.worlds.sample(create_protocol(n_states, seed), n_steps // 20, 20, seed=seed)


def generate_words(n_words, seed):
    rng = np.random.default_rng(seed)
    rows = rng.choice(list("abcd"), (n_words, 30)).tolist()
    return [(row[: 10 + index % 20], row[0] < row[5]) for index, row in enumerate(rows)]


def write_log(path: Path, n_rows: int, log_type: str, seed: int) -> None:
    """Write a CSV log: "plain", or "timed" or "dated" with 1,000 interleaved episodes."""
    rng = np.random.default_rng(seed)
    with path.open("w") as file:
        header = "episode,action,observation"
        file.write(f"{header}\n" if log_type == "plain" else f"{header},time\n")
        for start in range(0, n_rows, BATCH_SIZE):
            row_indices = np.arange(start, min(n_rows, start + BATCH_SIZE))
            episodes = row_indices // EPISODE_LENGTH
            if log_type != "plain":
                episodes = (
                    row_indices // (EPISODE_LENGTH * N_OPEN_EPISODES) * N_OPEN_EPISODES
                    + row_indices % N_OPEN_EPISODES
                )
            cells = [map(str, episodes.tolist())]
            for symbols in (ACTIONS, OBSERVATIONS):
                cells.append(
                    map(symbols.__getitem__, rng.integers(len(symbols), size=len(row_indices)))
                )
            if log_type == "timed":
                cells.append(map("{:.3f}".format, (row_indices / 1000).tolist()))
            elif log_type == "dated":
                times = np.datetime64("2024-01-31", "ms") + row_indices
                cells.append(np.datetime_as_string(times, timezone="UTC").tolist())
            file.writelines(",".join(row) + "\n" for row in zip(*cells, strict=True))


def create_log_frame(n_rows, seed):
    write_log(Path("log.csv"), n_rows, "plain", seed)
    return pd.read_csv("log.csv")


@FEATURES.add("`Traces` from lists", 100_000, "{} steps")
def bench_encode_traces(input_size, seed):
    return Job(partial(am.Traces, list(sample_traces(input_size, seed))))


@FEATURES.add("`Traces` to lists", 100_000, "{} steps")
def bench_decode_traces(input_size, seed):
    return Job(partial(list, sample_traces(input_size, seed)))


@FEATURES.add("`Sample` from lists", 5_000, "{} words")
def bench_encode_sample(input_size, seed):
    return Job(partial(am.Sample, generate_words(input_size, seed)))


@FEATURES.add("Read CSV", 100_000, "{} rows", "plain")
@FEATURES.add("Read CSV, interleaved, with seconds", 100_000, "{} rows", "timed")
@FEATURES.add("Read CSV, interleaved, with dates", 100_000, "{} rows", "dated")
def bench_read_csv(input_size, seed, log_type):
    write_log(Path("log.csv"), input_size, log_type, seed)
    baseline = partial(pd.read_csv, "log.csv", dtype=CATEGORIES)
    return Job(partial(am.read_data, "log.csv"), {"pandas": baseline})


@FEATURES.add("Read JSON Lines", 30_000, "{} rows")
def bench_read_json_lines(input_size, seed):
    create_log_frame(input_size, seed).to_json("log.jsonl", orient="records", lines=True)
    baseline = partial(pd.read_json, "log.jsonl", lines=True, dtype=False, convert_dates=False)
    return Job(partial(am.read_data, "log.jsonl"), {"pandas": baseline})


@FEATURES.add("Read a workbook", 1_000, "{} rows")
def bench_read_workbook(input_size, seed):
    create_log_frame(input_size, seed).to_excel("log.xlsx", index=False)
    return Job(partial(am.read_data, "log.xlsx"), {"pandas": partial(pd.read_excel, "log.xlsx")})


@FEATURES.add("Read a data frame", 100_000, "{} rows")
def bench_read_frame(input_size, seed):
    return Job(partial(am.read_data, create_log_frame(input_size, seed)))


@FEATURES.add("Read XES", 5_000, "{} steps", "log.xes")
@FEATURES.add("Read FlexFringe", 50_000, "{} steps", "log.txt")
def bench_read_traces(input_size, seed, path):
    am.write_data(sample_traces(input_size, seed), path)
    baselines = {"rustxes": partial(rustxes.import_xes, path)} if path.endswith(".xes") else {}
    return Job(partial(am.read_data, path), baselines)


@FEATURES.add("Read Abbadingo", 5_000, "{} words")
def bench_read_words(input_size, seed):
    am.write_data(am.Sample(generate_words(input_size, seed)), "words.txt")
    return Job(partial(am.read_data, "words.txt"))


@FEATURES.add("Write CSV", 50_000, "{} steps", "log.csv", partial(pd.DataFrame.to_csv, index=False))
@FEATURES.add(
    "Write JSON Lines",
    50_000,
    "{} steps",
    "log.jsonl",
    partial(pd.DataFrame.to_json, orient="records", lines=True),
)
def bench_write_table(input_size, seed, path, baseline):
    data = sample_traces(input_size, seed)
    am.write_data(data, "frame.csv")
    baselines = {"pandas": partial(baseline, pd.read_csv("frame.csv"), path)}
    return Job(partial(am.write_data, data, path), baselines)


@FEATURES.add("`worlds.sample`, and write CSV", 100_000, "{} steps")
def bench_sample(input_size, seed):
    am.save(model := create_protocol(30, seed), "model.json")
    return Job(
        lambda: am.write_data(am.worlds.sample(model, input_size // 20, 20), "log.csv"),
        command=f"sample model.json -n {input_size // 20} -o log.csv",
    )


@FEATURES.add("`from_gymnasium`", 100, "{} episodes")
def bench_from_gymnasium(input_size, seed):
    return Job(partial(am.from_gymnasium, gymnasium.make("FrozenLake-v1"), input_size, seed=seed))
