"""Benchmark regular languages, and label-balanced sampling."""

import numpy as np

from automata.data import Sample
from automata.machines import DFA, Moore
from automata.machines.base import require_machine
from automata.runtime.arrays import NONE
from automata.runtime.errors import AutomataError
from automata.runtime.validation import check_int, require_steps_fit, require_table_fits

# Each state's targets on "0" and "1", and the accepting states.
_TOMITA = [
    ([(1, 0), (1, 1)], [0]),
    ([(2, 1), (0, 2), (2, 2)], [0]),
    ([(0, 1), (2, 0), (3, 4), (2, 3), (4, 4)], [0, 1, 3]),
    ([(1, 0), (2, 0), (3, 0), (3, 3)], [0, 1, 2]),
    ([(1, 2), (0, 3), (3, 0), (2, 1)], [0]),
    ([(1, 2), (2, 0), (0, 1)], [0]),
    ([(0, 1), (2, 1), (2, 3), (4, 3), (4, 4)], [0, 1, 2, 3]),
]


def tomita(number: int) -> DFA:
    """Return one of the seven languages of Tomita (1982) over ``"0"`` and ``"1"``.

    1: ``1*``. 2: ``(10)*``. 3: no odd run of 1s is followed, anywhere later, by an odd run of 0s.
    4: no ``000``. 5: both counts are even. 6: the counts differ by a multiple of 3.
    7: ``0*1*0*1*``.

    Parameters
    ----------
    number
        The language, from 1 to 7.

    Returns
    -------
    DFA
        Its automaton.

    Examples
    --------
    >>> tomita(4).classify("10010"), tomita(4).classify("10001")
    (True, False)
    """
    targets, accepting = _TOMITA[check_int("the number", number, 1, len(_TOMITA)) - 1]
    outputs = [int(state in accepting) for state in range(len(targets))]
    return DFA.from_arrays("01", (False, True), targets, outputs)


def balanced_sample(
    model: Moore, per_label: int = 20, length: int = 15, *, seed: int = 0
) -> Sample:
    """Sample equally many words of each label and length, and remove duplicates.

    Each draw is uniform among the words of that label and length.

    Parameters
    ----------
    model
        A DFA or a Moore machine.
    per_label
        The number of draws for each label and each length.
    length
        The maximum word length.
    seed
        The random seed.

    Returns
    -------
    Sample
        The labelled words, ordered by length.

    Raises
    ------
    AutomataError
        If `model` is not a classifier.

    Examples
    --------
    >>> [word for word, accepted in balanced_sample(tomita(2), length=4) if accepted]
    [(), ('1', '0'), ('1', '0', '1', '0')]
    """
    if not isinstance(require_machine(model), Moore):
        raise AutomataError("a balanced sample needs a DFA or a Moore machine")
    per_label, length = check_int("per_label", per_label), check_int("length", length)
    require_steps_fit(len(model.labels) * max(per_label, 1) * length * (length + 1) // 2)
    require_table_fits(model.size, length + 1)
    rng = np.random.default_rng(check_int("seed", seed))
    words: dict[tuple[int, ...], int] = {}
    for label in range(len(model.labels)):
        # The log of the number of words of each length from each state to the label. The last
        # column, -inf, is indexed by undefined transitions.
        log_counts = np.full((length + 1, model.size + 1), -np.inf)
        log_counts[0, :NONE][model.outputs == label] = 0
        for remaining in range(length):
            log_counts[remaining + 1, :NONE] = np.logaddexp.reduce(
                log_counts[remaining, model.targets], axis=1
            )
        lengths = np.flatnonzero(np.isfinite(log_counts[:, 0])).repeat(per_label)
        states = np.zeros(len(lengths), int)
        sampled_codes = np.zeros((len(lengths), length), int)
        for step in range(length):
            rows = np.flatnonzero(lengths > step)
            log_weights = log_counts[lengths[rows, None] - step - 1, model.targets[states[rows]]]
            sampled_codes[rows, step] = np.argmax(
                log_weights + rng.gumbel(size=log_weights.shape), axis=1
            )
            states[rows] = model.targets[states[rows], sampled_codes[rows, step]]
        words |= {
            tuple(row[:word_length]): label
            for row, word_length in zip(sampled_codes.tolist(), lengths, strict=True)
        }
    sorted_words = sorted(words, key=len)
    codes = [code for word in sorted_words for code in word]
    labels = [words[word] for word in sorted_words]
    offsets = np.cumsum([0, *map(len, sorted_words)])
    return Sample.from_codes(model.actions, model.labels, codes, labels, offsets)
