"""Detection of transitions that could have another target and fit the data equally well."""

import numpy as np

from libc.stdint cimport int8_t, int32_t, int64_t, uint64_t
from libc.string cimport memcmp

from common.memory cimport NONE, Arena, allocate_array, allocate_ints, free_arena
from common.rng cimport splitmix64
from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef enum:
    # In `expected`: a step with no observation. NONE is an observation that the model lacks.
    NO_OBSERVATION = -2
    # Results: no other target fits; one with the same output fits; one with another output fits.
    FIXED = 0
    OPEN_TARGET = 1
    OPEN_OUTPUT = 2
    # A target is rejected once it has made this many more errors than the model.
    MAX_EXCESS_ERRORS = 32
    # A backward path longer than this ends where it joins an earlier one, checked this often.
    JOIN_INTERVAL = 256

UNOBSERVED = NO_OBSERVATION


cdef struct Occurrence:
    int32_t step
    int32_t episode


cdef struct Replay:
    const int32_t* targets
    const int32_t* outputs
    const int32_t* actions
    const int32_t* expected
    # Per step: the transition that the model takes.
    const int32_t* path
    const int64_t* offsets
    # Per episode: its number of occurrences, or 0 if it duplicates an earlier episode.
    int32_t* multiplicities
    int32_t n_actions
    int64_t max_excess
    WorkCounter work_counter


def find_open_targets(
    const int32_t[:, ::1] targets,
    const int32_t[:, ::1] outputs,
    const int32_t[::1] labels,
    const int32_t[::1] classes,
    const int32_t[::1] actions,
    const int32_t[::1] expected,
    const int32_t[::1] path,
    const int64_t[::1] offsets,
    const int64_t[::1] transitions,
    int64_t max_work,
):
    """Return a table with FIXED, OPEN_TARGET or OPEN_OUTPUT for each of `transitions`.

    `outputs` holds each transition's output. `labels` holds each state's, or is None if outputs
    do not depend on the target. Equivalent states have equal `classes`. `path` is the result of
    `trace_transitions`, without NONE. Transitions still untested after `max_work` count as open.
    """
    levels_array = np.zeros((targets.shape[0], targets.shape[1]), np.int8)
    if not transitions.shape[0]:
        return levels_array
    cdef int8_t[::1] levels = levels_array.reshape(-1)
    cdef Arena arena = Arena(NULL)
    cdef Replay replay = Replay(
        &targets[0, 0], &outputs[0, 0], &actions[0], &expected[0], &path[0], &offsets[0],
        NULL, targets.shape[1], 0, create_work_counter(None),
    )
    cdef int32_t transition, target, state, output, n_episodes = offsets.shape[0] - 1
    cdef int32_t* starts
    cdef Occurrence* occurrences
    cdef int64_t index
    cdef int8_t level, max_level = OPEN_TARGET
    try:
        with nogil:
            count_duplicates(&replay, n_episodes, &arena)
            starts = allocate_ints(&arena, levels.shape[0] + 2)
            occurrences = list_occurrences(&replay, n_episodes, starts, levels.shape[0], &arena)
            # If every step is observed and correct, a different output always adds an error.
            for index in range(0 if labels is None else expected.shape[0]):
                if expected[index] != replay.outputs[path[index]]:
                    max_level = OPEN_OUTPUT
            for index in range(transitions.shape[0]):
                transition = transitions[index]
                target, output = replay.targets[transition], replay.outputs[transition]
                if not is_continued(
                    &replay, occurrences + starts[transition], occurrences + starts[transition + 1]
                ):
                    # A new state with the same output fits, even if no existing one does.
                    levels[transition] = OPEN_TARGET
                for state in range(targets.shape[0]):
                    if replay.work_counter.work_done > max_work:
                        levels[transition] = max_level
                    if levels[transition] == max_level:
                        break
                    add_work(&replay.work_counter, 1)
                    if labels is not None:
                        output = labels[state]
                    level = OPEN_TARGET if output == replay.outputs[transition] else OPEN_OUTPUT
                    if level <= levels[transition] or classes[state] == classes[target]:
                        continue
                    if is_replacement_valid(
                        &replay, transition, state, output,
                        occurrences + starts[transition], occurrences + starts[transition + 1],
                    ):
                        levels[transition] = level
    finally:
        free_arena(&arena)
    return levels_array


def find_open_sources(
    const int32_t[:, ::1] sources,
    const int32_t[::1] initial,
    const int32_t[::1] classes,
    const int32_t[::1] actions,
    const int32_t[::1] outputs,
    const int64_t[::1] offsets,
    const int64_t[:, ::1] support,
    int64_t max_work,
):
    """Return OPEN_OUTPUT for each edge of a Diversity model whose source the data leaves open.

    That is, an edge with `support` that can take an inequivalent source without a change in
    the model's `outputs`. Sources that are not refuted within `max_work` count as fitting.
    """
    cdef int32_t n_tests = sources.shape[0], n_actions = sources.shape[1]
    is_candidate = np.not_equal(np.asarray(classes)[np.ravel(sources), None], classes)
    is_candidate[np.ravel(support) == 0] = False
    counts_array = is_candidate.sum(axis=1, dtype=np.int64)
    cdef unsigned char[:, ::1] candidates = is_candidate.view(np.uint8)
    cdef int64_t[::1] counts = counts_array
    # Per edge: the last output whose backward path took it, and the last step tested.
    cdef int64_t[::1] last_visits = np.full(n_tests * n_actions, NONE, np.int64)
    cdef int64_t[::1] tested_steps = np.full(n_tests * n_actions, NONE, np.int64)
    cdef unsigned char[:, ::1] is_visited = np.zeros(
        (actions.shape[0] // JOIN_INTERVAL + 1, n_tests), np.uint8
    )
    cdef int64_t episode = 0, last_step, step = 0, start, n_candidates = counts_array.sum()
    cdef const int32_t* table = &sources[0, 0]
    cdef int32_t test, edge, source, origin
    cdef WorkCounter work_counter = create_work_counter(None)
    with nogil:
        for last_step in range(actions.shape[0]):
            if not n_candidates or work_counter.work_done > max_work:
                break
            while offsets[episode + 1] <= last_step:
                episode += 1
            start, test = offsets[episode], 0
            for step in range(last_step, start - 1, -1):
                if step % JOIN_INTERVAL == 0 and last_step - step >= JOIN_INTERVAL:
                    if is_visited[step // JOIN_INTERVAL, test]:
                        break
                    is_visited[step // JOIN_INTERVAL, test] = True
                edge = test * n_actions + actions[step]
                test = table[edge]
                # With this edge changed, the path is the same up to its first use.
                if not counts[edge] or last_visits[edge] == last_step:
                    continue
                if work_counter.work_done > max_work:
                    continue
                last_visits[edge] = last_step
                if tested_steps[edge] == step:
                    continue
                tested_steps[edge] = step
                for source in range(n_tests):
                    if not candidates[edge, source]:
                        continue
                    origin = find_origin_test(
                        table, n_actions, edge, source, &actions[0], start, step
                    )
                    if initial[origin] != outputs[last_step]:
                        candidates[edge, source] = False
                        counts[edge] -= 1
                        n_candidates -= 1
                    add_work(&work_counter, step - start)
                add_work(&work_counter, 1 + n_tests // 4)
            add_work(&work_counter, 1 + last_step - step)
    return np.where(counts_array, OPEN_OUTPUT, FIXED).astype(np.int8).reshape(n_tests, n_actions)


cdef inline int32_t find_origin_test(
    const int32_t* sources,
    int32_t n_actions,
    int32_t changed_edge,
    int32_t new_source,
    const int32_t* actions,
    int64_t start,
    int64_t end,
) noexcept nogil:
    """Return the test whose initial value `new_source` holds after actions[start:end]."""
    cdef int32_t edge, test = new_source
    cdef int64_t step
    for step in range(end - 1, start - 1, -1):
        edge = test * n_actions + actions[step]
        test = new_source if edge == changed_edge else sources[edge]
    return test


cdef int count_duplicates(Replay* replay, int32_t n_episodes, Arena* arena) except -1 nogil:
    """Set `multiplicities`, so that repeated episodes are replayed once."""
    cdef int64_t step, start, length, n_buckets = 2 * <int64_t> n_episodes + 1
    # Per bucket: 1 + an episode, or 0.
    cdef int32_t* buckets = allocate_ints(arena, n_buckets)
    cdef int32_t episode, candidate
    cdef uint64_t bucket
    replay.multiplicities = allocate_ints(arena, n_episodes)
    for episode in range(n_episodes):
        start = replay.offsets[episode]
        length = replay.offsets[episode + 1] - start
        bucket = length
        for step in range(start, start + length):
            bucket = splitmix64(bucket + (<uint64_t> replay.actions[step] << 32))
            bucket += replay.expected[step]
        bucket = splitmix64(bucket) % n_buckets
        while buckets[bucket]:
            candidate = buckets[bucket] - 1
            step = replay.offsets[candidate]
            if replay.offsets[candidate + 1] - step == length and not (
                memcmp(replay.actions + start, replay.actions + step, 4 * length)
                or memcmp(replay.expected + start, replay.expected + step, 4 * length)
            ):
                break
            bucket = (bucket + 1) % n_buckets
        else:
            buckets[bucket] = episode + 1
        replay.multiplicities[buckets[bucket] - 1] += 1
        add_work(&replay.work_counter, 1 + length)
    return 0


cdef Occurrence* list_occurrences(
    Replay* replay, int32_t n_episodes, int32_t* starts, int64_t n_transitions, Arena* arena
) except NULL nogil:
    """Sort the steps by transition, set `starts` to the groups' offsets, and set `max_excess`."""
    cdef int32_t episode, step, transition
    cdef int64_t n_errors = 0
    for episode in range(n_episodes):
        if replay.multiplicities[episode]:
            for step in range(replay.offsets[episode], replay.offsets[episode + 1]):
                transition = replay.path[step]
                starts[transition + 2] += 1
                if is_error(replay.outputs[transition], replay.expected[step]):
                    n_errors += replay.multiplicities[episode]
    # Another target can repair no more errors than the model makes.
    replay.max_excess = min(n_errors, MAX_EXCESS_ERRORS)
    for transition in range(n_transitions):
        starts[transition + 2] += starts[transition + 1]
    cdef Occurrence* occurrences = <Occurrence*> allocate_array(
        arena, starts[n_transitions + 1], sizeof(Occurrence)
    )
    for episode in range(n_episodes):
        if replay.multiplicities[episode]:
            for step in range(replay.offsets[episode], replay.offsets[episode + 1]):
                occurrences[starts[replay.path[step] + 1]] = Occurrence(step, episode)
                starts[replay.path[step] + 1] += 1
    return occurrences


cdef inline bint is_error(int32_t output, int32_t expected) noexcept nogil:
    return expected != NO_OBSERVATION and (output != expected or output == NONE)


cdef bint is_continued(
    Replay* replay, const Occurrence* occurrence, const Occurrence* end
) noexcept nogil:
    """Return whether any of the occurrences is followed by another step of its episode."""
    while occurrence != end and occurrence.step + 1 == replay.offsets[occurrence.episode + 1]:
        occurrence += 1
    return occurrence != end


cdef inline bint is_replacement_valid(
    Replay* replay,
    int32_t transition,
    int32_t new_target,
    int32_t new_output,
    const Occurrence* occurrence,
    const Occurrence* end,
) except -1 nogil:
    """Return whether the model makes no more errors with one transition replaced.

    Only the steps from an occurrence until the two runs are in the same state again can differ.
    """
    cdef int64_t step = 0, episode_end, excess = 0, work = 0
    cdef int32_t state, output, current, multiplicity
    while occurrence != end and excess <= replay.max_excess:
        work += 1
        if occurrence.step >= step:
            step, episode_end = occurrence.step, replay.offsets[occurrence.episode + 1]
            multiplicity, current = replay.multiplicities[occurrence.episode], transition
            while True:
                state = new_target if current == transition else replay.targets[current]
                output = new_output if current == transition else replay.outputs[current]
                if state == NONE:
                    add_work(&replay.work_counter, work)
                    return False
                excess += multiplicity * (
                    <int64_t> is_error(output, replay.expected[step])
                    - is_error(replay.outputs[replay.path[step]], replay.expected[step])
                )
                step += 1
                work += 1
                if step == episode_end or excess > replay.max_excess:
                    break
                current = state * replay.n_actions + replay.actions[step]
                if current == replay.path[step]:
                    break
        occurrence += 1
    add_work(&replay.work_counter, work)
    return excess <= 0
