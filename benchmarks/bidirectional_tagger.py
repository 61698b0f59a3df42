"""Forward and bidirectional taggers on labels that depend on distant input.

python benchmarks/bidirectional_tagger.py [FIRST_SEED LAST_SEED]
"""

import sys
import time

import numpy as np

from automata import tagging


def find_last_cues(tokens):
    """Return, for each token, the last letter at or before it, or "-"."""
    cue = "-"
    return [cue := cue if token == "." else token for token in tokens]


def generate_data(task, n_sentences, length, rng):
    sentences = rng.choice([*".ab"], (n_sentences, length), p=[0.9, 0.05, 0.05]).tolist()
    labels = []
    for tokens in sentences:
        following = find_last_cues(tokens[::-1])[::-1]
        pairs = zip(find_last_cues(tokens), following, strict=True)
        labels.append(
            [left == right for left, right in pairs] if task == "equal cues" else following
        )
    if task == "next cue, six fillers":
        sentences = [
            ["uvwxyz"[rng.integers(6)] if token == "." else token for token in tokens]
            for tokens in sentences
        ]
    return sentences, labels


def main(first_seed=0, last_seed=9):
    print("| Task | Tagger | Median accuracy | Lowest | Seeds above 99% | Seconds |")
    print("|---" * 6 + "|")
    for task in "next cue", "next cue, six fillers", "equal cues":
        for model in tagging.IOHMM(bidirectional=True), tagging.IOHMM(), tagging.CRF():
            scores = []
            start_time = time.process_time()
            for seed in range(first_seed, last_seed + 1):
                rng = np.random.default_rng(seed)
                fitted = model.clone(seed=seed).fit(*generate_data(task, 100, 30, rng))
                scores.append(100 * fitted.score(*generate_data(task, 100, 60, rng)))
            seconds = (time.process_time() - start_time) / len(scores)
            print(
                f"| {task} | `{model!r}` | {np.median(scores):.1f} | {min(scores):.1f} | "
                f"{sum(score > 99 for score in scores)} of {len(scores)} | {seconds:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
