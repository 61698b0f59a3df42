import math
from functools import cache
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from automata import AutomataError
from automata.series import Recording, estimate_noise, segment, segment_scales


def create_error_function(values):
    """Return a function from an interval to the squared error of one line per channel."""
    times = np.arange(len(values))[:, None]
    sums = [
        np.cumsum(np.r_[0 * values[:1], terms], axis=0)
        for terms in (values, times * values, values**2)
    ]

    def compute_error(start, end):
        length = np.asarray(end - start)[..., None]
        total, moment, squares = (prefix_sums[end] - prefix_sums[start] for prefix_sums in sums)
        moment = moment - total * (end - (length + 1) / 2)
        spread = np.maximum(length * (length * length - 1) / 12, 0.5)
        return (squares - total**2 / length - moment**2 / spread).sum(axis=-1)

    return compute_error


@st.composite
def generate_streams(draw, max_step_count):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.integers(1, max_step_count)), draw(st.integers(1, 3))
    changes = rng.random((shape[0], 1)) < draw(st.sampled_from([0.004, 0.03, 0.3]))
    jumps = (changes * rng.normal(0, draw(st.sampled_from([0.7, 4])), shape)).cumsum(axis=0)
    drift = rng.normal(0, draw(st.sampled_from([0, 0.003])), shape).cumsum(0).cumsum(0)
    return jumps + drift + rng.normal(size=shape)


@given(generate_streams(11), st.floats(0.1, 8), st.integers(1, 4), st.none() | st.integers(0, 4))
def test_exact_breakpoints_match_brute_force(values, penalty, min_length, extra):
    step_count, max_length = len(values), None if extra is None else 2 * min_length - 1 + extra

    @cache
    def compute_error(start, end):
        design = np.vander(np.arange(end - start), 2)
        lines = np.linalg.lstsq(design, values[start:end])[0]
        return np.sum((design @ lines - values[start:end]) ** 2)

    costs = {
        breakpoints: penalty * count
        + sum(compute_error(*interval) for interval in pairwise((0, *breakpoints, step_count)))
        for count in range(step_count)
        for breakpoints in combinations(range(1, step_count), count)
        if all(
            min(min_length, step_count) <= end - start <= (max_length or step_count)
            for start, end in pairwise((0, *breakpoints, step_count))
        )
    }
    actual = segment(values, penalty, noise=1, min_length=min_length, max_length=max_length)
    assert costs[tuple(actual.cuts)] == pytest.approx(min(costs.values()), abs=1e-9)
    assert actual.cost == pytest.approx(min(costs.values()), abs=1e-9)


def compute_min_cost(values, penalty, min_length, max_length, candidates):
    compute_error, prefix_costs = create_error_function(values), np.full(len(values) + 1, math.inf)
    prefix_costs[0] = -penalty
    for end in [*candidates, len(values)]:
        starts = np.arange(max(0, end - max_length), end - min_length + 1)
        prefix_costs[end] = (
            np.min(prefix_costs[starts] + compute_error(starts, end), initial=math.inf) + penalty
        )
    return prefix_costs[-1] if len(values) >= min_length else compute_error(0, len(values))


@given(
    generate_streams(700), st.floats(4, 60), st.integers(1, 20), st.sampled_from([39, 150, 1000])
)
def test_pruned_search_matches_dynamic_programming(values, penalty, min_length, max_length):
    fine, coarse = segment_scales(
        values, (1, 3), penalty=penalty, noise=1, min_length=min_length, max_length=max_length
    )
    all_positions = range(1, len(values))
    assert fine.cost == pytest.approx(
        compute_min_cost(values, penalty, min_length, max_length, all_positions), abs=1e-6
    )
    assert set(coarse.cuts) <= set(fine.cuts)
    expected = compute_min_cost(values, 3 * penalty, min_length, max_length, fine.cuts)
    assert coarse.cost == pytest.approx(expected, abs=1e-6)


@settings(max_examples=40)
@given(generate_streams(400), st.floats(8, 40), st.integers(3, 6), st.sampled_from([30, 1000]))
def test_online_breakpoints_match_reference(values, penalty, min_length, max_length):
    compute_error, expected = create_error_function(values), []
    start = end = read_count = streak = 0
    while end < len(values):
        end += 1
        read_count = max(read_count, end)
        splits = np.arange(start + min_length, end - min_length + 1)
        split_costs = (
            np.array([compute_error(start, split) for split in splits])
            + compute_error(splits, end)
            + penalty
        )
        streak = (
            streak + 1 if len(split_costs) and split_costs.min() < compute_error(start, end) else 0
        )
        if streak == min_length or end - start == max_length or end == len(values):
            start = end = splits[split_costs.argmin()] if streak else end
            expected.append((start, read_count))
            streak = 0
    segmentation = segment(
        values, penalty, noise=1, causal=True, min_length=min_length, max_length=max_length
    )
    assert list(zip(segmentation.bounds[1:], segmentation.known_at, strict=True)) == expected


@pytest.mark.parametrize("causal", [False, True])
def test_default_options_are_scale_and_offset_invariant(causal):
    rng = np.random.default_rng(0)
    values = np.r_[np.zeros(300), np.linspace(3, 9, 200), np.full(250, 5)]
    values = np.c_[values + rng.normal(0, 0.2, 750), np.full(750, 7)]
    for stream in (values, values * 1e-9, values + 1e9):
        assert segment(stream, causal=causal).cuts.tolist() == [300, 500]
    assert estimate_noise(values)[0] == pytest.approx(0.2, rel=0.1)


def test_noise_free_signals_have_no_spurious_breakpoints():
    assert len(segment(np.linspace(0.1, 77.7, 5000))) == 1
    assert len(segment(np.zeros(100))) == len(segment([4.0])) == 1
    assert segment(np.repeat([0.1, 0.7, 0.3], 40)).cuts.tolist() == [40, 80]


def test_events_force_breakpoints():
    rewards = [-1, -1, 5, -1, -1, -1, -1, -1, -1]
    recording = Recording(np.zeros(9), "aaaaabbbb", rewards, [1] * 8 + [2])
    for causal in (False, True):
        assert segment(recording, causal=causal).cuts.tolist() == [3, 5, 8]
    assert segment(recording, math.inf, cut_at="actions").cuts.tolist() == [5, 8]
    assert [len(values) for values in segment(recording, cut_at=())] == [8, 1]
    assert segment([np.zeros((4, 2)), np.zeros((5, 2))]).cuts.tolist() == [4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: segment([]), "empty"),
        (lambda: segment(np.zeros((2, 100))), "2 ticks of 100 channels"),
        (lambda: segment([1, math.nan]), "nan at step 1"),
        (lambda: segment([1, 2], -1), "penalty must be"),
        (lambda: segment([1, 2], noise=[1, 2]), "noise must be"),
        (lambda: segment([1e90, 2], noise=1e-90), "times the noise"),
        (lambda: segment([1, 2], max_length=4), "max_length must be at least 5"),
        (lambda: segment([1, 2], cut_at=["colour"]), "unknown event"),
        (lambda: segment_scales([1, 2], (4, 1)), "must rise"),
        (lambda: segment(np.zeros(10**6), noise=1, timeout=0), "timeout expired"),
        (lambda: Recording([1, 2], actions="a"), "one action each"),
        (lambda: Recording.concatenate([[1], Recording([1], "a")]), "but the first has"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(AutomataError, match=message):
        call()
