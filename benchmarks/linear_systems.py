"""How reliably `infer` identifies affine systems over GF(2), with its default options.

Usage: python benchmarks/linear_systems.py [--seed 0] [--count 3]

Each seed draws the initial register, the observed bit and the inputs. A run is correct if the model
predicts all of 20 fresh episodes of twice the training length.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from instances import print_header, print_row

import automata as am

type Transducer = Callable[[list[int]], Iterator[object]]

SHAPES = (1, 2_000), (500, 60), (50, 200)


def create_crc(width: int, polynomial: int, rng: np.random.Generator) -> Transducer:
    """Return a bit-serial CRC that outputs its feedback or a random bit of its register."""
    initial, bit = int(rng.integers(2**width)), int(rng.integers(width))
    outputs_feedback = rng.random() < 1 / 3

    def run_word(word: list[int]) -> Iterator[int]:
        register = initial
        for value in word:
            feedback = value ^ register >> width - 1
            register = (register << 1) % 2**width ^ polynomial * feedback
            yield feedback if outputs_feedback else register >> bit & 1

    return run_word


def create_encoder(feedback: int, taps: tuple[int, ...], rng: np.random.Generator) -> Transducer:
    """Return a shift register that outputs one parity for each mask in `taps`."""
    width = max(feedback, *taps).bit_length()
    initial = int(rng.integers(2**width))

    def run_word(word: list[int]) -> Iterator[tuple[int, ...]]:
        register = initial
        for value in word:
            register = (register << 1) % 2**width
            register |= value ^ (register & feedback).bit_count() % 2
            yield tuple((register & mask).bit_count() % 2 for mask in taps)

    return run_word


SYSTEMS = {
    "CRC-8": partial(create_crc, 8, 0x07),
    "CRC-16": partial(create_crc, 16, 0x1021),
    "CRC-24": partial(create_crc, 24, 0x864CFB),
    "CRC-32": partial(create_crc, 32, 0x04C11DB7),
    "scrambler, 23 bits": partial(create_encoder, 1 << 18 | 1 << 23, (1,)),
    "convolutional, rate 1/2": partial(create_encoder, 0, (0o171, 0o133)),
    "convolutional, rate 1/3": partial(create_encoder, 0, (0o557, 0o663, 0o711)),
}


def sample_traces(
    system: Transducer, shape: tuple[int, int], rng: np.random.Generator
) -> am.Traces:
    words = rng.integers(2, size=shape).tolist()
    return am.Traces([list(zip(word, system(word), strict=True)) for word in words])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=3)
    options = parser.parse_args()
    print_header("system", "correct", "runs", "median seconds", "max seconds")
    for name, create_system in SYSTEMS.items():
        n_correct, seconds = 0, []
        for seed in range(options.seed, options.seed + options.count):
            for shape in SHAPES:
                rng = np.random.default_rng([seed, *shape])
                system = create_system(rng)
                traces = sample_traces(system, shape, rng)
                start_time = time.process_time()
                model = am.infer(traces).model
                seconds.append(time.process_time() - start_time)
                n_correct += model.score(sample_traces(system, (20, 2 * shape[1]), rng)) == 1
        print_row(name, n_correct, len(seconds), f"{np.median(seconds):.2f}", f"{max(seconds):.2f}")


if __name__ == "__main__":
    main()
