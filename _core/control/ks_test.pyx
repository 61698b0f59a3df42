"""Two-sample Kolmogorov-Smirnov tests of the candidate splits of one leaf of a tree."""

from libc.stdint cimport int32_t, int64_t

import numpy as np


cdef struct Group:
    int64_t size
    int64_t visited_count
    double total
    double distance


def find_best_split(
    const int32_t[:, ::1] groups,
    int32_t n_groups,
    const double[::1] scores,
    const int64_t[::1] offsets,
    int64_t min_size,
    double min_gap,
):
    """Test each group of steps against the other steps with the same action.

    `groups` is [candidate][step], with values below `n_groups`. Steps ``offsets[a]:offsets[a + 1]``
    take action a, and are sorted by score. Both samples need `min_size` steps, and means more than
    `min_gap` apart. Return the number of tests and, for the most significant: the statistic
    D^2 n m / (n + m), its candidate, a step of its group, and the two means.
    """
    cdef double[:, ::1] buffer = np.zeros((n_groups, sizeof(Group) // 8))
    cdef Group* table = <Group*> &buffer[0, 0]
    # Per step: the fraction of its action's steps with a score < its own, and <= its own.
    cdef double[::1] cdf_before = np.empty(len(scores)), cdf_after = np.empty(len(scores))
    cdef int64_t action, first, last, step, tie_end, step_count, candidate, n_tests = 0
    cdef int64_t best_candidate = 0, best_step = 0
    cdef double total, group_mean, rest_mean, statistic
    cdef double best_statistic = 0, best_group_mean = 0, best_rest_mean = 0
    cdef Group* group
    with nogil:
        for action in range(offsets.shape[0] - 1):
            first, last = offsets[action], offsets[action + 1]
            step_count, total, tie_end = last - first, 0, first
            if step_count < 2 * min_size:
                continue
            for step in range(first, last):
                total += scores[step]
                if step < tie_end:
                    cdf_before[step] = cdf_before[step - 1]
                else:
                    cdf_before[step] = <double> (step - first) / step_count
                while tie_end < last and (tie_end <= step or scores[tie_end] == scores[step]):
                    tie_end += 1
                cdf_after[step] = <double> (tie_end - first) / step_count
            for candidate in range(groups.shape[0]):
                for step in range(first, last):
                    group = &table[groups[candidate, step]]
                    group.size += 1
                    group.total += scores[step]
                for step in range(first, last):
                    # The distance between the group's and the pooled CDF, times the group size.
                    group = &table[groups[candidate, step]]
                    group.distance = max(
                        group.distance,
                        cdf_before[step] * group.size - group.visited_count,
                        group.visited_count + 1 - cdf_after[step] * group.size,
                    )
                    group.visited_count += 1
                    if group.visited_count < group.size:
                        continue
                    if min_size <= group.size <= step_count - min_size:
                        n_tests += 1
                        group_mean = group.total / group.size
                        rest_mean = (total - group.total) / (step_count - group.size)
                        statistic = group.distance ** 2 * step_count / (
                            group.size * (step_count - group.size)
                        )
                        if (
                            statistic > best_statistic * (1 + 1e-9)
                            and abs(group_mean - rest_mean) > min_gap
                        ):
                            best_statistic, best_candidate, best_step = statistic, candidate, step
                            best_group_mean, best_rest_mean = group_mean, rest_mean
                    group.size = group.visited_count = 0
                    group.total = group.distance = 0
    return n_tests, best_statistic, best_candidate, best_step, best_group_mean, best_rest_mean
