"""Template mining against drain3, on Loghub's samples with their published templates.

Usage: python -m benchmarks.log_templates DIRECTORY

DIRECTORY holds NAME_2k.log.gz and NAME_2k.log_structured.csv.gz for each log. Both miners get the
same line pattern. Mining is timed on messages in memory, and again with reading the file:
gzipped, uncompressed, and uncompressed with its lines repeated 25 times.
"""

import csv
import gzip
import itertools
import re
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from drain3 import TemplateMiner
from drain3.masking import MaskingInstruction
from drain3.template_miner_config import TemplateMinerConfig

import automata as am
from automata._core.data.message_masker import MessageMasker
from automata.data.io.templates import assign_templates, mask_messages

LINE_PATTERNS = {
    "HDFS": r"^\d+ \d+ \d+ \w+ \S+: (?P<symbol>.*)",
    "Hadoop": r"^\S+ \S+ \w+ \[.*?\] \S+: (?P<symbol>.*)",
    "OpenStack": r"^\S+ \S+ \S+ \d+ \w+ \S+ \[.*?\] (?P<symbol>.*)",
    "Zookeeper": r"^\S+ \S+ - \w+ +\[.*?@\d+\] - (?P<symbol>.*)",
}
#: The masks that the tuned drain3 may use: block ids, addresses, paths, hexadecimals and numbers.
MASKS = r"blk_-?\d+", r"(\d+\.){3}\d+(:\d+)?", r"/\S+", r"0x[0-9a-f]+", r"\d+"
REPEAT_COUNT = 15
COPY_COUNT = 25


def read_messages(path, pattern):
    search = re.compile(pattern).search
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as lines:
        return [search(line)["symbol"] for line in lines]


def read_with_automata(path, pattern):
    return am.read_data(path, line_pattern=pattern, templates=True).action_codes.tolist()


def read_with_drain(path, pattern):
    return mine_with_drain(read_messages(path, pattern))


def mine_with_automata(messages):
    masker = MessageMasker()
    codes = mask_messages(masker, messages)
    masked = masker.get_messages()
    templates, _ = assign_templates(masked)
    return np.array([templates[text] for text in masked], object)[codes]


def mine_with_drain(messages, masks=(), similarity=0.4, depth=4):
    config = TemplateMinerConfig()
    config.drain_sim_th, config.drain_depth = similarity, depth
    config.masking_instructions = [MaskingInstruction(mask, "*") for mask in masks]
    miner = TemplateMiner(config=config)
    return [miner.add_log_message(message)["cluster_id"] for message in messages]


def compute_grouping_accuracy(labels, expected_labels):
    """Return the fraction of lines whose group has exactly the lines of its published group."""
    partitions = []
    for values in (labels, expected_labels):
        groups = defaultdict(list)
        for index, value in enumerate(values):
            groups[value].append(index)
        partitions.append(set(map(tuple, groups.values())))
    return sum(map(len, partitions[0] & partitions[1])) / len(expected_labels)


def measure_seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def time_uncompressed(path, pattern, copy_count):
    """Return the milliseconds of both readers on `copy_count` copies of the lines of `path`."""
    with tempfile.TemporaryDirectory() as directory:
        plain_path = Path(directory, "plain.log")
        plain_path.write_bytes((gzip.decompress(path.read_bytes()).rstrip() + b"\n") * copy_count)
        readers = [
            partial(read, plain_path, pattern) for read in (read_with_automata, read_with_drain)
        ]
        run_count = max(3, REPEAT_COUNT // copy_count)
        runs = [list(map(measure_seconds, readers)) for _ in range(run_count)]
    return np.round(1000 * np.median(runs, axis=0), 2)


def main(directory):
    print("log | accuracy: automata, drain3, tuned | mining ms: the same | gzip, plain, large")
    for name, pattern in LINE_PATTERNS.items():
        path = directory / f"{name}_2k.log.gz"
        with gzip.open(directory / f"{name}_2k.log_structured.csv.gz", "rt") as file:
            expected = [row["EventId"] for row in csv.DictReader(file)]
        messages = read_messages(path, pattern)
        drain = partial(mine_with_drain, messages)
        # The settings are chosen with the published templates, which a user does not have.
        grid = itertools.product([(), MASKS[:2], MASKS], [0.4, 0.5, 0.7, 0.9], [4, 5, 6])
        best = max(grid, key=lambda values: compute_grouping_accuracy(drain(*values), expected))
        miners = [partial(mine_with_automata, messages), drain, partial(drain, *best)]
        readers = [partial(read, path, pattern) for read in (read_with_automata, read_with_drain)]
        accuracies = [compute_grouping_accuracy(run(), expected) for run in readers + miners[2:]]
        runs = [list(map(measure_seconds, miners + readers)) for _ in range(REPEAT_COUNT)]
        times = np.round(1000 * np.median(runs, axis=0), 2)
        plain_times = [time_uncompressed(path, pattern, count) for count in (1, COPY_COUNT)]
        print(name, "|", np.round(accuracies, 4), "|", times[:3], "|", times[3:], *plain_times)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
