"""Reading public XES logs against rustxes, and public DOT models against AALpy.

Usage: python -m benchmarks.public_files LOG_DIRECTORY MODEL_DIRECTORY

The directories hold *.xes.gz and *.dot files. Models that AALpy cannot read are skipped.
"""

import io
import sys
from collections import defaultdict
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import rustxes
from aalpy.utils import load_automaton_from_file

import automata as am
from benchmarks.features.timing import measure_min_time

#: The upper bounds of the groups of models, in transitions.
TRANSITION_BOUNDS = 100, 500, 2_000, np.inf


def report_logs(directory):
    print("log | events | ms | rustxes ms | ratio")
    for path in sorted(directory.glob("*.xes.gz")):
        event_count = len(am.read_data(path).action_codes)
        seconds, baseline = (
            measure_min_time(partial(read, str(path)))
            for read in (am.read_data, rustxes.import_xes)
        )
        times = f"{1e3 * seconds:.0f} | {1e3 * baseline:.0f} | {baseline / seconds:.1f}"
        print(f"{path.name} | {event_count:,} | {times}")


def report_models(directory):
    groups = defaultdict(list)
    for path in sorted(directory.glob("*.dot")):
        model = am.load(path)
        load_baseline = partial(load_automaton_from_file, path, model.representation)
        try:
            with redirect_stdout(io.StringIO()):
                baseline = measure_min_time(load_baseline)
        except AssertionError, AttributeError, IndexError, KeyError, ValueError:
            continue
        seconds = measure_min_time(partial(am.load, path))
        bound = next(bound for bound in TRANSITION_BOUNDS if model.targets.size <= bound)
        groups[bound].append((1e3 * seconds, baseline / seconds))
    print("transitions, at most | models | median ms | ratio: least, median, greatest")
    for bound, rows in sorted(groups.items()):
        milliseconds, ratios = np.transpose(rows)
        quantiles = np.quantile(ratios, [0, 0.5, 1]).round(2)
        print(f"{bound} | {len(rows)} | {np.median(milliseconds):.2f} | {quantiles}")


if __name__ == "__main__":
    report_logs(Path(sys.argv[1]))
    report_models(Path(sys.argv[2]))
