"""Dynamic time warping, segmentation, tokenization and grammar induction."""

from functools import partial

import numpy as np
import pandas as pd
import sksequitur
from aeon import distances
from dtaidistance import dtw, dtw_barycenter

from automata import series
from features.timing import FeatureRegistry, Job

FEATURES = FeatureRegistry()


def generate_walks(n_series, length, seed):
    return np.random.default_rng(seed).normal(size=(n_series, length)).cumsum(axis=1)


def generate_stream(n_ticks, seed):
    """Return two noisy channels that follow one of five linear segments per 50 ticks."""
    rng = np.random.default_rng(seed)
    levels, slopes = rng.normal(0, 5, (2, 5, 2))[:, rng.integers(5, size=n_ticks // 50)]
    lines = levels[:, None] + slopes[:, None] * np.linspace(0, 1, 50)[:, None]
    return lines.reshape(n_ticks, 2) + rng.normal(0, 0.3, (n_ticks, 2))


def warm_up(call):
    """Run `call` once, so that numba compiles it, and return it."""
    call()
    return call


@FEATURES.add("`dtw`", 100, "{} steps by as many")
def bench_dtw(input_size, seed):
    left, right = generate_walks(2, input_size, seed)
    baselines = {
        "dtaidistance": partial(dtw.distance_fast, left, right, use_pruning=False),
        "aeon": warm_up(partial(distances.dtw_distance, left, right)),
    }
    return Job(partial(series.dtw, left, right), baselines)


@FEATURES.add("`dtw_path`", 100, "{} steps by as many")
def bench_dtw_path(input_size, seed):
    left, right = generate_walks(2, input_size, seed)
    baselines = {
        "dtaidistance": partial(dtw.warping_path_fast, left, right),
        "aeon": warm_up(partial(distances.dtw_alignment_path, left, right)),
    }
    return Job(partial(series.dtw_path, left, right), baselines)


@FEATURES.add("`dtw_matrix`", 20, "{} series by as many")
def bench_dtw_matrix(input_size, seed):
    data = generate_walks(input_size, 100, seed)
    baselines = {
        "dtaidistance": partial(dtw.distance_matrix, data, parallel=False, use_c=True),
        "aeon": warm_up(partial(distances.dtw_pairwise_distance, data)),
    }
    return Job(partial(series.dtw_matrix, data), baselines)


@FEATURES.add("`nearest`", 50, "{} series by 20")
def bench_nearest(input_size, seed):
    queries, references = np.split(generate_walks(20 + input_size, 100, seed), [20])
    baseline = warm_up(lambda: distances.dtw_pairwise_distance(queries, references).argmin(axis=1))
    return Job(partial(series.nearest, queries, references), {"aeon": baseline})


@FEATURES.add("`average`", 20, "{} series")
def bench_average(input_size, seed):
    data = generate_walks(input_size, 100, seed)
    baseline = partial(dtw_barycenter.dba_loop, data, data[0], max_it=5, thr=None, use_c=True)
    return Job(partial(series.average, data, initial=data[0]), {"dtaidistance": baseline})


@FEATURES.add("`cluster`", 50, "{} series by as many")
def bench_cluster(input_size, seed):
    return Job(partial(series.cluster, generate_walks(input_size, 50, seed)))


@FEATURES.add("`segment`", 50_000, "{} ticks", False)
@FEATURES.add("`segment`, causal", 50_000, "{} ticks", True)
def bench_segment(input_size, seed, causal):
    return Job(partial(series.segment, generate_stream(input_size, seed), causal=causal))


@FEATURES.add("`Tokenizer.fit_transform`", 20_000, "{} ticks")
def bench_tokenize(input_size, seed):
    pd.DataFrame(data := generate_stream(input_size, seed), columns=["x", "y"]).to_csv(
        "robot.csv", index=False
    )
    call = partial(series.Tokenizer().fit_transform, data)
    return Job(call, command="tokenize robot.csv -o traces.csv")


@FEATURES.add("`TokenStream.push`", 1_000, "{} calls")
def bench_push(input_size, seed):
    data = generate_stream(input_size, seed)
    tokenizer = series.Tokenizer().fit(data[:1_000])
    return Job(lambda: list(map(tokenizer.online().push, data)))


@FEATURES.add("`read_recording`", 50_000, "{} rows")
def bench_read_recording(input_size, seed):
    pd.DataFrame(generate_stream(input_size, seed).round(4), columns=["x", "y"]).to_csv(
        "robot.csv", index=False
    )
    baselines = {"pandas": partial(pd.read_csv, "robot.csv")}
    return Job(partial(series.read_recording, "robot.csv"), baselines)


@FEATURES.add("`read_recording`, 9 columns", 20_000, "{} rows", 4)
@FEATURES.add("`read_recording`, 9 columns, 17 digits", 20_000, "{} rows", 17)
def bench_read_wide_recording(input_size, seed, digit_count):
    ticks = np.arange(input_size)
    readings = np.random.default_rng(seed).normal(size=(input_size, 6)).round(digit_count)
    frame = pd.DataFrame(readings, columns=list("uvwxyz"))
    frame.assign(time=ticks / 100, action="go", episode=ticks // 500).to_csv(
        "robot.csv", index=False
    )
    baselines = {"pandas": partial(pd.read_csv, "robot.csv")}
    return Job(partial(series.read_recording, "robot.csv"), baselines)


@FEATURES.add("`sequitur`", 20_000, "{} symbols")
def bench_sequitur(input_size, seed):
    rng = np.random.default_rng(seed)
    words = ["".join(row) for row in rng.choice(list("abcdefgh"), (500, 5)).tolist()]
    text = "".join(words[int(500**exponent) - 1] for exponent in rng.random(input_size // 5))
    baselines = {"scikit-sequitur": partial(sksequitur.parse, text)}
    return Job(lambda: series.sequitur(text).rules, baselines)
