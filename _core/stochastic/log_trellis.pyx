"""Trellis algorithms in log space: Viterbi (1967), n-best paths, sampling, forward-backward.

The sums here cannot underflow, so they are the fallback for the scaled kernel `forward_backward`.
"""

from libc.math cimport exp, log
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memmove

from common.simd_math cimport (
    INFINITY,
    compute_exp,
    select_if_greater,
    get_lane,
    select_max,
    reduce_max,
    splat_double,
)
from common.simd cimport N_DOUBLES, Doubles, generic_void, should_use_avx2, avx2_void
from stochastic.transition_matrices cimport Matrices, multiply_vector, estimate_step_cost
from common.memory cimport NONE, Arena, allocate_array, allocate_ints, free_arena
from common.work_counter cimport WorkCounter, create_work_counter, add_work
from stochastic.trellis_buffers cimport (
    SPAN,
    Lattice,
    Outputs,
    allocate_rows,
    create_lattice,
    get_max_length,
    get_matrix_index,
    create_outputs,
    get_emission_row,
    get_start_row,
    get_unrolled_width,
)


cdef enum Phase:
    MAXIMIZE
    BACKTRACK
    FORWARD
    BACKWARD


cdef struct TrellisState:
    Lattice lattice
    Outputs out
    Arena arena
    WorkCounter work_counter
    bint use_avx2
    # Whether a tie between source states goes to the last one instead of the first.
    bint last_wins
    # The step range of the current sequence.
    int64_t first
    int64_t last
    # [step - first][state]: the maximum or the sum of the scores of the paths that end there. Sums
    # are normalized at each step, by `log_norms`.
    double* scores
    double* log_norms
    double* beta
    double* arrival
    int32_t* active_states
    # Indexed by step.
    int32_t* path


cdef struct PathDeviation:
    # The path that equals path `parent` after `step`, is in `state` at `step`, and is optimal
    # before it.
    double score
    int64_t step
    int32_t parent
    int32_t state


cdef inline void add_emissions(
    const Lattice* lattice, int64_t t, double* scores, int width
) noexcept nogil:
    cdef const double* row = lattice.emissions + get_emission_row(lattice, t) * lattice.n_states
    cdef int j
    if lattice.n_states == width:
        for j in range(width // N_DOUBLES):
            (<Doubles*> scores)[j] = (<Doubles*> scores)[j] + (<const Doubles*> row)[j]
    else:
        for j in range(min(lattice.n_states, width)):
            scores[j] += row[j]


cdef inline void run_viterbi(
    TrellisState* trellis, int64_t start, int64_t end, int fixed_width
) noexcept nogil:
    cdef Lattice lattice = trellis.lattice
    cdef int width = fixed_width or lattice.width
    cdef int64_t t, first = trellis.first
    cdef double* scores = trellis.scores + (start - first) * width
    for t in range(start, end):
        if t == first:
            memcpy(
                scores, lattice.starts + get_start_row(&lattice, t) * width, width * sizeof(double)
            )
        else:
            multiply_vector(
                &lattice.matrices,
                get_matrix_index(&lattice, t),
                scores - width,
                <Doubles*> scores,
                fixed_width,
                trellis.active_states,
                True,
            )
        add_emissions(&lattice, t, scores, width)
        scores += width


cdef inline const double* get_incoming_weights(
    const Lattice* lattice, int64_t t, int32_t state
) noexcept nogil:
    cdef int64_t width = lattice.width
    return lattice.transposed.dense + (get_matrix_index(lattice, t) * width + state) * width


cdef inline int32_t find_argmax(
    const double* left, const double* right, int width, bint last_wins
) noexcept nogil:
    # Return the first or last argmax of left + right, without a data-dependent branch.
    cdef double[4] lane_indices = [0.0, 1.0, 2.0, 3.0]
    cdef double sign = 1 if last_wins else -1
    cdef Doubles indices = (<Doubles*> lane_indices)[0] * sign
    cdef Doubles best_indices = indices
    cdef Doubles maximum = (<const Doubles*> left)[0] + (<const Doubles*> right)[0]
    cdef Doubles total
    cdef int block
    for block in range(1, width // N_DOUBLES):
        indices = indices + splat_double(sign * N_DOUBLES)
        total = (<const Doubles*> left)[block] + (<const Doubles*> right)[block]
        if last_wins:
            best_indices = select_if_greater(maximum, total, best_indices, indices)
        else:
            best_indices = select_if_greater(total, maximum, indices, best_indices)
        maximum = select_max(total, maximum)
    total = splat_double(reduce_max(&maximum, 1))
    best_indices = select_if_greater(total, maximum, splat_double(-INFINITY), best_indices)
    return <int32_t> (sign * reduce_max(&best_indices, 1))


cdef inline void backtrack_path(
    TrellisState* trellis, int64_t start, int64_t end, int fixed_width
) noexcept nogil:
    # Given path[end], fill the path down to path[start]. Recomputing each best source is cheaper
    # than storing backpointers for all states.
    cdef Lattice lattice = trellis.lattice
    cdef int width = fixed_width or lattice.width
    cdef int32_t state = trellis.path[end]
    cdef const double* scores
    cdef int64_t t
    for t in range(end - 1, start - 1, -1):
        scores = trellis.scores + (t - trellis.first) * width
        state = trellis.path[t] = find_argmax(
            scores, get_incoming_weights(&lattice, t + 1, state), width, trellis.last_wins
        )


cdef inline void multiply_log_vector(
    const Matrices* matrices,
    int32_t matrix,
    const double* vector,
    double* out,
    double* counts,
    int n_states,
) noexcept nogil:
    # out = log(exp(vector) @ exp(matrices[matrix])). If `counts` is not NULL, instead add
    # exp(vector[i] + matrices[matrix, i, j] + out[j]) to counts[i, j].
    cdef int i, j, block, n_blocks = matrices.width // N_DOUBLES
    cdef const Doubles* rows = (
        <const Doubles*> (matrices.dense + <int64_t> matrix * matrices.width * matrices.width)
    )
    cdef int64_t entry, start = 0, end = n_states
    cdef Doubles total, term
    if counts == NULL:
        multiply_vector(matrices, matrix, vector, <Doubles*> out, 0, NULL, True)
    for block in range(n_blocks):
        if matrices.entry_offsets != NULL:
            start = matrices.entry_offsets[<int64_t> matrix * n_blocks + block]
            end = matrices.entry_offsets[<int64_t> matrix * n_blocks + block + 1]
        total = splat_double(0.0)
        for entry in range(start, end):
            i = entry if matrices.entry_offsets == NULL else matrices.sources[entry]
            if vector[i] == -INFINITY:
                continue
            term = splat_double(vector[i]) + rows[<int64_t> i * n_blocks + block]
            if counts == NULL:
                term = term - (<Doubles*> out)[block]
                compute_exp(&term)
                total = total + term
            else:
                term = term + (<Doubles*> out)[block]
                compute_exp(&term)
                for j in range(min(N_DOUBLES, n_states - block * N_DOUBLES)):
                    counts[<int64_t> i * n_states + block * N_DOUBLES + j] += get_lane(term, j)
        for j in range(N_DOUBLES):
            if get_lane(total, j) > 1:
                out[block * N_DOUBLES + j] += log(get_lane(total, j))


cdef inline double compute_logsumexp(
    const double* left, const double* right, int n_states
) noexcept nogil:
    # Return logsumexp(left + right), or logsumexp(left) if `right` is NULL.
    cdef double difference, maximum = -INFINITY, total = 0
    cdef int j
    for j in range(n_states):
        maximum = max(maximum, left[j] + (0.0 if right == NULL else right[j]))
    for j in range(n_states):
        difference = left[j] + (0.0 if right == NULL else right[j]) - maximum
        if difference > -40:
            total += exp(difference)
    return maximum + log(total)


cdef inline void run_forward(TrellisState* trellis, int64_t start, int64_t end) noexcept nogil:
    cdef const Lattice* lattice = &trellis.lattice
    cdef int j, n_states = lattice.n_states, width = lattice.width
    cdef int64_t t
    cdef double log_norm
    cdef double* scores
    for t in range(start, end):
        scores = trellis.scores + (t - trellis.first) * width
        if t == trellis.first:
            memcpy(
                scores, lattice.starts + get_start_row(lattice, t) * width, width * sizeof(double)
            )
        else:
            multiply_log_vector(
                &lattice.matrices,
                get_matrix_index(lattice, t),
                scores - width,
                scores,
                NULL,
                n_states,
            )
        add_emissions(lattice, t, scores, width)
        log_norm = trellis.log_norms[t - trellis.first] = compute_logsumexp(scores, NULL, n_states)
        if log_norm > -INFINITY:
            for j in range(n_states):
                scores[j] -= log_norm
        if trellis.out.beliefs != NULL:
            trellis.out.log_steps[t] = log_norm
            for j in range(n_states):
                trellis.out.beliefs[t * n_states + j] = exp(scores[j])


cdef inline void run_backward(TrellisState* trellis, int64_t start, int64_t end) noexcept nogil:
    cdef const Lattice* lattice = &trellis.lattice
    cdef int j, n_states = lattice.n_states, width = lattice.width
    cdef int64_t t, matrix
    cdef double posterior
    cdef const double* scores
    for t in range(end - 1, start - 1, -1):
        scores = trellis.scores + (t - trellis.first) * width
        for j in range(n_states):
            posterior = scores[j] + trellis.beta[j]
            posterior = exp(posterior) if posterior > -700 else 0
            if trellis.out.posteriors != NULL:
                trellis.out.posteriors[t * n_states + j] = posterior
            if trellis.out.emissions != NULL:
                trellis.out.emissions[get_emission_row(lattice, t) * n_states + j] += posterior
            if t == trellis.first and trellis.out.starts != NULL:
                trellis.out.starts[get_start_row(lattice, t) * n_states + j] += posterior
            if t == trellis.last - 1 and trellis.out.end != NULL:
                trellis.out.end[j] += posterior
        if t > trellis.first:
            for j in range(width):
                trellis.arrival[j] = trellis.beta[j] - trellis.log_norms[t - trellis.first]
            add_emissions(lattice, t, trellis.arrival, width)
            matrix = get_matrix_index(lattice, t)
            if trellis.out.transitions != NULL:
                multiply_log_vector(
                    &lattice.matrices,
                    matrix,
                    scores - width,
                    trellis.arrival,
                    trellis.out.transitions + matrix * n_states * n_states,
                    n_states,
                )
            multiply_log_vector(
                &lattice.transposed, matrix, trellis.arrival, trellis.beta, NULL, n_states
            )


cdef inline void run_viterbi_span(
    TrellisState* trellis, int64_t start, int64_t end, Phase phase, int width
) noexcept nogil:
    if phase == MAXIMIZE:
        run_viterbi(trellis, start, end, width)
    else:
        backtrack_path(trellis, start, end, width)


cdef inline void run_span(
    TrellisState* trellis, int64_t start, int64_t end, Phase phase
) noexcept nogil:
    if phase == FORWARD:
        run_forward(trellis, start, end)
    elif phase == BACKWARD:
        run_backward(trellis, start, end)
    else:
        run_viterbi_span(trellis, start, end, phase, 0)


cdef generic_void run_span_generic(
    TrellisState* trellis, int64_t start, int64_t end, Phase phase
) noexcept nogil:
    run_span(trellis, start, end, phase)


cdef avx2_void run_span_avx2(
    TrellisState* trellis, int64_t start, int64_t end, Phase phase
) noexcept nogil:
    cdef int width = (
        get_unrolled_width(&trellis.lattice) if phase == MAXIMIZE or phase == BACKTRACK else 0
    )
    if width == 4:
        run_viterbi_span(trellis, start, end, phase, 4)
    elif width == 8:
        run_viterbi_span(trellis, start, end, phase, 8)
    elif width == 16:
        run_viterbi_span(trellis, start, end, phase, 16)
    else:
        run_span(trellis, start, end, phase)


cdef int run_phase(TrellisState* trellis, Phase phase, int64_t last) except -1 nogil:
    # Run `phase` on the steps before `last`. BACKTRACK and BACKWARD take them in reverse order.
    cdef int64_t start, end, steps_done = 0
    while steps_done < last - trellis.first:
        start = trellis.first + steps_done
        end = min(trellis.first + steps_done + SPAN, last)
        if phase == BACKTRACK or phase == BACKWARD:
            start = last - steps_done - (end - start)
            end = last - steps_done
        if trellis.use_avx2:
            run_span_avx2(trellis, start, end, phase)
        else:
            run_span_generic(trellis, start, end, phase)
        add_work(
            &trellis.work_counter,
            (end - start)
            * estimate_step_cost(&trellis.lattice.matrices)
            * (8 if phase > BACKTRACK else 1),
        )
        steps_done += SPAN
    return 0


cdef class TrellisWorkspace:
    """Single-threaded buffers for the sequences in ``range(first, last)``."""

    cdef TrellisState trellis
    cdef int64_t first, last
    cdef object inputs

    def __init__(
        self,
        weights,
        emissions,
        steps,
        bint is_pruned,
        int64_t first,
        int64_t last,
        check_cancelled,
    ):
        cdef TrellisState* trellis = &self.trellis
        self.inputs = weights, emissions, steps, check_cancelled
        self.first = first
        self.last = last
        trellis.lattice = create_lattice(weights, emissions, steps, is_pruned)
        trellis.work_counter = create_work_counter(check_cancelled)
        trellis.use_avx2 = should_use_avx2()
        cdef int64_t n_slots = get_max_length(&trellis.lattice, first, last)
        trellis.scores = allocate_rows(&trellis.arena, n_slots, trellis.lattice.width)
        trellis.log_norms = allocate_rows(&trellis.arena, n_slots, 1)
        trellis.beta = allocate_rows(&trellis.arena, 1, trellis.lattice.width)
        trellis.arrival = allocate_rows(&trellis.arena, 1, trellis.lattice.width)
        if is_pruned:
            trellis.active_states = allocate_ints(&trellis.arena, trellis.lattice.width)

    def __dealloc__(self):
        free_arena(&self.trellis.arena)

    cdef inline bint load_sequence(self, int64_t sequence) noexcept nogil:
        self.trellis.first = self.trellis.lattice.offsets[sequence]
        self.trellis.last = self.trellis.lattice.offsets[sequence + 1]
        return self.trellis.last > self.trellis.first

    cdef inline const double* get_scores(self, int64_t t) noexcept nogil:
        return self.trellis.scores + (t - self.trellis.first) * self.trellis.lattice.width

    cdef inline const double* get_continuation_weights(self, int64_t t) noexcept nogil:
        # For each state at step t, return the log weight of continuing along the current path.
        if t == self.trellis.last - 1:
            return self.trellis.lattice.end
        return get_incoming_weights(&self.trellis.lattice, t + 1, self.trellis.path[t + 1])

    cdef double compute_log_total(self) except? -1 nogil:
        cdef TrellisState* trellis = &self.trellis
        cdef int64_t t
        run_phase(trellis, FORWARD, trellis.last)
        cdef double total = compute_logsumexp(
            self.get_scores(trellis.last - 1), trellis.lattice.end, trellis.lattice.n_states
        )
        for t in range(trellis.last - trellis.first):
            total += trellis.log_norms[t]
        return total

    def run_forward_backward(self, out):
        """Fill the arrays of the dict `out` for the sequences whose log total is NaN."""
        cdef TrellisState* trellis = &self.trellis
        cdef int64_t sequence, t
        cdef int j, n_states = trellis.lattice.n_states
        cdef double shift
        trellis.out = create_outputs(out)
        with nogil:
            for sequence in range(self.first, self.last):
                # Only NaN differs from itself.
                if trellis.out.log_totals[sequence] == trellis.out.log_totals[sequence]:
                    continue
                if not self.load_sequence(sequence):
                    continue
                trellis.out.log_totals[sequence] = self.compute_log_total()
                if trellis.out.log_totals[sequence] == -INFINITY:
                    if trellis.out.posteriors != NULL:
                        for t in range(trellis.first * n_states, trellis.last * n_states):
                            trellis.out.posteriors[t] = 0
                elif trellis.out.posteriors != NULL or trellis.out.starts != NULL:
                    shift = 0 if trellis.out.weights == NULL else log(trellis.out.weights[sequence])
                    shift -= compute_logsumexp(
                        self.get_scores(trellis.last - 1), trellis.lattice.end, n_states
                    )
                    for j in range(trellis.lattice.width):
                        trellis.beta[j] = trellis.lattice.end[j] + shift
                    run_phase(trellis, BACKWARD, trellis.last)

    def find_best_paths(self, int32_t[:, ::1] paths, double[:, ::1] scores, bint last_wins):
        """Fill `paths` [rank][step] with the best paths, and `scores` [sequence][rank].

        They must be initialized to NONE and -inf, which remain at the ranks that have no path.
        """
        cdef TrellisState* trellis = &self.trellis
        cdef int32_t rank, queue_size, n_ranks = paths.shape[0]
        cdef PathDeviation* queue = <PathDeviation*> allocate_array(
            &trellis.arena, n_ranks, sizeof(PathDeviation)
        )
        cdef PathDeviation deviation
        cdef int64_t sequence, end
        trellis.last_wins = last_wins
        with nogil:
            for sequence in range(self.first, self.last):
                if not self.load_sequence(sequence):
                    scores[sequence, 0] = 0
                    continue
                run_phase(trellis, MAXIMIZE, trellis.last)
                end = trellis.last - 1
                deviation.state = find_argmax(
                    self.get_scores(end), trellis.lattice.end, trellis.lattice.width, False
                )
                deviation.score = (
                    self.get_scores(end)[deviation.state] + trellis.lattice.end[deviation.state]
                )
                deviation.step = end
                queue_size = 0
                for rank in range(n_ranks if deviation.score > -INFINITY else 0):
                    trellis.path = &paths[rank, 0]
                    if rank:
                        memcpy(
                            trellis.path + trellis.first,
                            &paths[deviation.parent, trellis.first],
                            (trellis.last - trellis.first) * sizeof(int32_t),
                        )
                    trellis.path[deviation.step] = deviation.state
                    scores[sequence, rank] = deviation.score
                    run_phase(trellis, BACKTRACK, deviation.step)
                    if rank == n_ranks - 1:
                        break
                    end = deviation.step if rank else trellis.last
                    queue_size = self.enqueue_deviations(
                        queue, queue_size, n_ranks - 1 - rank, rank, deviation.score, end
                    )
                    if not queue_size:
                        break
                    deviation = queue[0]
                    queue_size = queue_size - 1
                    memmove(queue, queue + 1, queue_size * sizeof(PathDeviation))

    cdef int32_t enqueue_deviations(
        self,
        PathDeviation* queue,
        int32_t queue_size,
        int32_t capacity,
        int32_t parent,
        double score,
        int64_t end,
    ) except -1 nogil:
        # Insert the deviations of path `parent` before step `end` into `queue`, best first, and
        # return its new size. Every other path is a unique chain of successively earlier
        # deviations, and no deviation increases the score.
        cdef const double* scores
        cdef const double* continuation
        cdef double path_score, candidate_score
        cdef int32_t state, position
        cdef int64_t t
        for t in range(end - 1, self.trellis.first - 1, -1):
            scores = self.get_scores(t)
            continuation = self.get_continuation_weights(t)
            path_score = scores[self.trellis.path[t]] + continuation[self.trellis.path[t]]
            add_work(&self.trellis.work_counter, self.trellis.lattice.n_states + queue_size // 8)
            for state in range(self.trellis.lattice.n_states):
                candidate_score = score + ((scores[state] + continuation[state]) - path_score)
                if candidate_score > (
                    queue[queue_size - 1].score if queue_size == capacity else -INFINITY
                ):
                    if state != self.trellis.path[t]:
                        queue_size += queue_size < capacity
                        position = queue_size - 1
                        while position and queue[position - 1].score < candidate_score:
                            queue[position] = queue[position - 1]
                            position -= 1
                        queue[position] = PathDeviation(candidate_score, t, parent, state)
        return queue_size

    def sample_paths(self, int32_t[:, ::1] paths, const double[:, ::1] uniforms):
        """Fill `paths` [sample][step], initialized to NONE, with samples from the posterior."""
        cdef TrellisState* trellis = &self.trellis
        cdef const double* scores
        cdef const double* continuation
        cdef int64_t sequence, t, sample_index
        cdef int32_t state
        cdef double log_norm, remaining
        with nogil:
            for sequence in range(self.first, self.last):
                if not self.load_sequence(sequence) or self.compute_log_total() == -INFINITY:
                    continue
                for sample_index in range(paths.shape[0]):
                    trellis.path = &paths[sample_index, 0]
                    for t in range(trellis.last - 1, trellis.first - 1, -1):
                        scores = self.get_scores(t)
                        continuation = self.get_continuation_weights(t)
                        log_norm = compute_logsumexp(scores, continuation, trellis.lattice.n_states)
                        remaining = uniforms[sample_index, t]
                        trellis.path[t] = NONE
                        for state in range(trellis.lattice.n_states):
                            if scores[state] + continuation[state] > log_norm - 40:
                                trellis.path[t] = state
                                remaining -= exp(scores[state] + continuation[state] - log_norm)
                                if remaining < 0:
                                    break
                        add_work(&trellis.work_counter, 4 * trellis.lattice.n_states)
