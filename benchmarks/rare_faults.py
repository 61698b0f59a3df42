"""The fraction of seeds in which `assert_conforms` finds a fault in a recognizer of a pattern.

Usage: python benchmarks/rare_faults.py [--seeds 10] [--first-seed 0]
"""

import argparse
import datetime
import re
import statistics
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import automata as am

DATE = "[1-9][0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
PATTERNS = {
    "Date": DATE,
    "IPv4 address": rf"({OCTET}\.){{3}}{OCTET}",
    "UUID": "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "Email address, Unicode": r"[\w.+-]+@\w+(\.\w+)+",
}


def is_iso_date(seed: int, text: str) -> bool:
    # fromisoformat also reads 20270108, week dates and years below 1000, which DATE excludes.
    with suppress(ValueError):
        return bool(re.fullmatch("[^0]...-[^W].-..", text) and datetime.date.fromisoformat(text))
    return False


def match_with_hashed_fault(pattern: str, seed: int, text: str) -> bool:
    """Match `pattern`, but reject 0.3% of its words, which `seed` selects."""
    return bool(re.fullmatch(pattern, text)) and zlib.crc32(text.encode(), seed) % 1000 >= 3


def match_except_one_day(seed: int, text: str) -> bool:
    """Match DATE, but reject one of the 372 pairs of month and day."""
    day = f"-{seed % 12 + 1:02}-{seed * 7 % 31 + 1:02}"
    return bool(re.fullmatch(DATE, text)) and not text.endswith(day)


def count_calls(dfa: am.DFA, recognize: Callable[[int, str], bool], seed: int) -> int | None:
    """Return the number of calls up to the first wrong result, or None if the check passes."""
    errors = []

    def classify_text(text: str) -> bool:
        errors.append((label := recognize(seed, text)) != (text in dfa))
        return label

    try:
        am.testing.assert_conforms(dfa, classify_text, seed=seed)
    except am.testing.Mismatch:
        return errors.index(True) + 1
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    cases = [
        ("Date", "`date.fromisoformat`: impossible days", is_iso_date),
        ("Date", "One month and day rejected, 0.27%", match_except_one_day),
        *(
            (name, "0.3% rejected, by hash", partial(match_with_hashed_fault, pattern))
            for name, pattern in PATTERNS.items()
        ),
    ]
    print("| Pattern | Fault | Found | Median calls | Most calls |\n|---|---|---|---|---|")
    for name, fault, recognize in cases:
        dfa = am.DFA.from_regex(PATTERNS[name])
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        calls = [count for seed in seeds if (count := count_calls(dfa, recognize, seed))]
        summary = f"{statistics.median(calls):,.0f} | {max(calls):,}" if calls else "- | -"
        print(f"| {name} | {fault} | {len(calls)} of {len(seeds)} | {summary} |", flush=True)


if __name__ == "__main__":
    main()
