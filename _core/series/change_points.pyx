"""Change-point detection with one least-squares line per segment and channel.

The exact solver is PELT (Killick, Fearnhead and Eckley, 2012). A candidate is a possible start of
the last segment. Its value is the cost of the preceding segments plus the squared error of its
line. Two lines never fit worse than one, so between two steps every candidate's value grows by at
least the error of a line over only that interval. Hence a candidate that is worse than a new one
can be pruned; and candidates far above the best can be deactivated as a group, while one sentinel
fit tracks a lower bound on all their values.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memmove

from common.simd_math cimport INFINITY
from common.simd cimport generic_void, should_use_avx2, avx2_void
from series.least_squares cimport (
    COUNT, EXPIRY, LINES, N_MEMBERS, VALUE, BestFit, FitTable, add_fit, copy_fit, drop_fits,
    update_fits,
    get_field_pointer, get_field, concatenate_fits,
)
from common.memory cimport Stack, push_item, reserve_items
from common.work_counter cimport WorkCounter, create_work_counter, add_work


cdef bint HAS_AVX2 = should_use_avx2()


cdef enum:
    # The minimum number of steps between two rounds of pruning and deactivation.
    MIN_PRUNE_INTERVAL = 24


cdef avx2_void extend_avx2(
    FitTable* fits, const double* frame, int64_t n_channels, double min_length, double max_length,
    BestFit* best
) noexcept nogil:
    if n_channels == 1:
        update_fits(fits, frame, 1, min_length, max_length, best)
    else:
        update_fits(fits, frame, n_channels, min_length, max_length, best)


cdef generic_void extend_generic(
    FitTable* fits, const double* frame, int64_t n_channels, double min_length, double max_length,
    BestFit* best
) noexcept nogil:
    update_fits(fits, frame, n_channels, min_length, max_length, best)


cdef class CandidateSet:
    """The candidates of one interval. Requires ``max_length >= 2 * min_length - 1``."""

    # `inactive` holds the groups in the order of their `sentinels`. An inactive fit ends where its
    # sentinel's fit starts, and its value is relative to the sentinel's initial value.
    cdef FitTable active, inactive, sentinels
    cdef int64_t n_channels, min_length, max_length, time, next_prune_time
    cdef double penalty
    cdef WorkCounter work_counter
    # The best candidate of a permitted length; its length is 0 if there is none.
    cdef BestFit best

    def __cinit__(self, int64_t n_channels, double penalty, int64_t min_length, int64_t max_length):
        self.n_channels = n_channels
        self.penalty = penalty
        self.min_length, self.max_length = min_length, max_length
        self.active.width = LINES + 2 * n_channels
        self.inactive.width = self.sentinels.width = self.active.width
        self.work_counter = create_work_counter(None)

    def __dealloc__(self):
        free(self.active.items)
        free(self.inactive.items)
        free(self.sentinels.items)

    cdef int reset(self) except -1 nogil:
        self.time = self.active.size = self.inactive.size = self.sentinels.size = 0
        self.next_prune_time = MIN_PRUNE_INTERVAL
        add_fit(&self.active, 0, self.max_length + 1)
        return 0

    cdef inline BestFit extend_fits(
        self, FitTable* fits, const double* frame, double min_length, double max_length
    ) noexcept nogil:
        cdef BestFit best
        if HAS_AVX2:
            extend_avx2(fits, frame, self.n_channels, min_length, max_length, &best)
        else:
            extend_generic(fits, frame, self.n_channels, min_length, max_length, &best)
        return best

    cdef int step(self, const double* frame) except -1 nogil:
        # Extend the fits by `frame`, and update `best`.
        cdef int64_t group
        self.time += 1
        self.best = self.extend_fits(&self.active, frame, self.min_length, self.max_length)
        if self.extend_fits(&self.sentinels, frame, 0, INFINITY).value <= self.best.value:
            for group in range(self.sentinels.size - 1, -1, -1):
                if get_field(&self.sentinels, group, VALUE) <= self.best.value:
                    self.activate_group(group)
        return add_work(&self.work_counter, (4 + self.active.size // 4) * self.n_channels)

    cdef int activate_group(self, int64_t group) except -1 nogil:
        # Remove `group`, and update and reactivate its members that have not expired.
        cdef int64_t i, index, first = 0, count = <int64_t> get_field(
            &self.sentinels, group, N_MEMBERS
        )
        cdef double expiry = get_field(&self.sentinels, group, EXPIRY)
        for i in range(group):
            first += <int64_t> get_field(&self.sentinels, i, N_MEMBERS)
        for i in range(first, first + count):
            if min(expiry, get_field(&self.inactive, i, EXPIRY)) > self.time:
                index = add_fit(&self.active, 0, 0)
                copy_fit(&self.active, index, &self.inactive, i)
                concatenate_fits(&self.active, index, &self.sentinels, group)
                if get_field(&self.active, index, VALUE) < self.best.value:
                    self.best = BestFit(
                        get_field(&self.active, index, VALUE), get_field(&self.active, index, COUNT)
                    )
        drop_fits(&self.inactive, first, count)
        drop_fits(&self.sentinels, group, 1)
        return add_work(&self.work_counter, count * self.n_channels)

    cdef int add_candidate(self, double value) except -1 nogil:
        # Add a candidate that starts now.
        if self.time >= self.next_prune_time:
            self.merge_groups()
            self.expire_dominated(&self.active, value)
            self.expire_dominated(&self.sentinels, value)
            self.deactivate_candidates()
            self.next_prune_time = self.time + MIN_PRUNE_INTERVAL + self.active.size // 16
        add_fit(&self.active, value, self.time + self.max_length + 1)
        return 0

    cdef void expire_dominated(self, FitTable* fits, double value) noexcept nogil:
        # A fit whose value exceeds `value` expires once the new candidate reaches `min_length`.
        cdef int64_t i
        for i in range(fits.size):
            if get_field(fits, i, VALUE) > value:
                get_field_pointer(fits, i, EXPIRY)[0] = min(
                    get_field(fits, i, EXPIRY), self.time + self.min_length
                )

    cdef int merge_groups(self) except -1 nogil:
        # Merge each recent group that is no larger than the next one into it, so that there are few
        # groups and a candidate changes group only a few times.
        cdef int64_t group, merged_size = MIN_PRUNE_INTERVAL
        for group in range(self.sentinels.size - 1, -1, -1):
            if get_field(&self.sentinels, group, EXPIRY) <= self.time:
                self.activate_group(group)
            elif group == self.sentinels.size - 1 and (
                get_field(&self.sentinels, group, N_MEMBERS) <= merged_size
            ):
                merged_size += <int64_t> get_field(&self.sentinels, group, N_MEMBERS)
                self.activate_group(group)
        return 0

    cdef int deactivate_candidates(self) except -1 nogil:
        cdef int64_t i, n_retained = 0, first = self.inactive.size
        cdef double value, min_value = INFINITY
        cdef double threshold = self.best.value + self.penalty / 4
        for i in range(self.active.size):
            value = get_field(&self.active, i, VALUE)
            if get_field(&self.active, i, EXPIRY) <= self.time:
                continue
            if value > threshold and get_field(&self.active, i, COUNT) >= self.min_length:
                min_value = min(min_value, value)
                copy_fit(&self.inactive, add_fit(&self.inactive, 0, 0), &self.active, i)
            else:
                copy_fit(&self.active, n_retained, &self.active, i)
                n_retained += 1
        drop_fits(&self.active, n_retained, self.active.size - n_retained)
        for i in range(first, self.inactive.size):
            get_field_pointer(&self.inactive, i, VALUE)[0] -= min_value
        if self.inactive.size > first:
            i = add_fit(&self.sentinels, min_value, self.time + self.max_length)
            get_field_pointer(&self.sentinels, i, N_MEMBERS)[0] = self.inactive.size - first
        return 0


cdef class PELT(CandidateSet):
    """Exact penalized segmentation of complete intervals."""

    def find_ends(
        self, const double[:, ::1] values not None, const uint8_t[::1] allowed not None,
        const int64_t[::1] interval_offsets not None, check_cancelled,
    ):
        """Return the end of every segment, in descending order.

        A breakpoint precedes step i only if allowed[i]. An interval of `interval_offsets` that has
        no valid segmentation stays one segment.
        """
        cdef int32_t[::1] lengths = np.zeros(values.shape[0] + 1, np.int32)
        cdef Stack ends = Stack(NULL, 0, 0)
        cdef int64_t interval, index, start, end
        self.work_counter = create_work_counter(check_cancelled)
        try:
            with nogil:
                for interval in range(interval_offsets.shape[0] - 2, -1, -1):
                    start, end = interval_offsets[interval], interval_offsets[interval + 1]
                    self.reset()
                    for index in range(start + 1, end + 1):
                        self.step(&values[index - 1, 0])
                        lengths[index] = <int32_t> self.best.length
                        if index < end and allowed[index] and lengths[index]:
                            self.add_candidate(self.best.value + self.penalty)
                    while end > start:
                        push_item(&ends, <int32_t> end)
                        end = end - lengths[end] if lengths[end] else start
            return np.array(<int32_t[:ends.size]> ends.items, np.int64)
        finally:
            free(ends.items)


cdef class OnlineDetector(CandidateSet):
    """Emit a breakpoint once two lines fit the open segment better than one, by `penalty`.

    The condition must hold for `min_length` consecutive steps, so that the first of them can start
    a segment.
    """

    # The open segment's frames, two int32 items per double, and one line fit of the first `time`
    # frames.
    cdef Stack frames
    cdef FitTable single_fit
    cdef int64_t n_open, n_fed, streak

    def __cinit__(self):
        self.single_fit.width = self.active.width
        self.drop_segment(0)

    def __dealloc__(self):
        free(self.frames.items)
        free(self.single_fit.items)

    cdef inline double* get_frame(self, int64_t index) noexcept nogil:
        return <double*> self.frames.items + index * self.n_channels

    cdef int drop_segment(self, int64_t length) except -1 nogil:
        self.n_open -= length
        if self.n_open:
            memmove(self.get_frame(0), self.get_frame(length), self.n_open * self.n_channels * 8)
        self.single_fit.size = self.streak = 0
        add_fit(&self.single_fit, 0, 0)
        return self.reset()

    cdef int64_t find_breakpoint(self, bint is_forced_end) except -1 nogil:
        # Fit the pending frames until a segment ends; return its length, or 0.
        cdef double error
        while self.time < self.n_open:
            error = self.extend_fits(&self.single_fit, self.get_frame(self.time), 0, INFINITY).value
            self.step(self.get_frame(self.time))
            self.streak = self.streak + 1 if 0 < self.best.length < self.time else 0
            if self.streak == self.min_length or self.time == self.max_length:
                break
            if self.time >= self.min_length:
                self.add_candidate(error + self.penalty)
        else:
            if not is_forced_end:
                return 0
        return self.time - <int64_t> self.best.length if self.streak else self.time

    cdef int collect_segments(self, bint is_forced_end, list segments) except -1 nogil:
        cdef int64_t length = self.find_breakpoint(is_forced_end)
        while length:
            self.drop_segment(length)
            with gil:
                segments.append((self.n_fed - self.n_open, self.n_fed))
            length = self.find_breakpoint(is_forced_end)
        return 0

    def feed(
        self, const double[:, ::1] values not None, const uint8_t[::1] is_forced_end not None,
        check_cancelled
    ):
        """Return, for each segment that ends, its end and the number of frames fed by then.

        A segment must end after frame i if closes[i].
        """
        cdef int64_t index
        cdef list segments = []
        self.work_counter = create_work_counter(check_cancelled)
        with nogil:
            for index in range(values.shape[0]):
                reserve_items(&self.frames, 2 * (self.n_open + 1) * self.n_channels)
                memcpy(self.get_frame(self.n_open), &values[index, 0], self.n_channels * 8)
                self.n_open += 1
                self.n_fed += 1
                self.collect_segments(is_forced_end[index], segments)
        return segments

    def close(self):
        """End the open segment, if there is one, and return what `feed` would."""
        cdef list segments = []
        self.work_counter = create_work_counter(None)
        self.collect_segments(True, segments)
        return segments
