# SIMD tables of least-squares line fits, which are updated one step at a time.

from libc.stdint cimport int64_t
from libc.stdlib cimport realloc

from common.simd_math cimport INFINITY, select_if_greater, get_lane, splat_double
from common.simd cimport N_DOUBLES, Doubles, invert_lanes
from common.memory cimport raise_memory_error


cdef enum:
    # The fields of a fit. Each channel's level at the last step, and its slope, follow the others.
    VALUE = 0
    COUNT = 1
    # The step at which the fit expires.
    EXPIRY = 2
    # For a sentinel: the number of inactive fits in its group.
    N_MEMBERS = 3
    LINES = 4


cdef struct FitTable:
    # Blocks of `width` vectors, with one fit per lane. Unused lanes have an infinite value.
    double* items
    int64_t size, capacity, width


cdef struct BestFit:
    double value, length


cdef inline double* get_field_pointer(
    const FitTable* fits, int64_t index, int64_t field_index
) noexcept nogil:
    cdef int64_t lane = <size_t> index % N_DOUBLES
    return fits.items + (index - lane) * fits.width + field_index * N_DOUBLES + lane


cdef inline double get_field(
    const FitTable* fits, int64_t index, int64_t field_index
) noexcept nogil:
    return get_field_pointer(fits, index, field_index)[0]


cdef inline int64_t add_fit(FitTable* fits, double value, double expiry) except -1 nogil:
    # Add a fit of no steps, and return its index.
    cdef void* items
    cdef int64_t i, index = fits.size
    if index == fits.capacity:
        items = realloc(fits.items, (2 * index + 16) * fits.width * sizeof(double))
        if items == NULL:
            raise_memory_error()
        fits.items, fits.capacity = <double*> items, 2 * index + 16
    if index % N_DOUBLES == 0:
        for i in range(fits.width):
            (
                <Doubles*> get_field_pointer(fits, index, i)
            )[0] = splat_double(INFINITY if i == VALUE else 0.0)
    for i in range(fits.width):
        get_field_pointer(fits, index, i)[0] = 0
    get_field_pointer(fits, index, VALUE)[0] = value
    get_field_pointer(fits, index, EXPIRY)[0] = expiry
    fits.size += 1
    return index


cdef inline void copy_fit(
    FitTable* target, int64_t target_index, const FitTable* source, int64_t source_index
) noexcept nogil:
    cdef int64_t i
    for i in range(source.width):
        get_field_pointer(target, target_index, i)[0] = get_field(source, source_index, i)


cdef inline void drop_fits(FitTable* fits, int64_t first, int64_t count) noexcept nogil:
    cdef int64_t i
    fits.size -= count
    for i in range(first, fits.size):
        copy_fit(fits, i, fits, i + count)
    for i in range(fits.size, fits.size + min(count, <int64_t> N_DOUBLES)):
        get_field_pointer(fits, i, VALUE)[0] = INFINITY


cdef inline void update_fits(
    FitTable* fits, const double* frame, int64_t n_channels, double min_length, double max_length,
    BestFit* best
) noexcept nogil:
    # Recursive least squares, which unlike running sums loses no precision to a large offset.
    # `best` receives the lowest-valued fit that has `min_length` to `max_length` steps.
    cdef Doubles* fit = <Doubles*> fits.items
    cdef Doubles count, inverse_norm, residual_weight, gain, error, squares, value
    cdef Doubles min_value = splat_double(INFINITY), length = splat_double(0.0)
    cdef int64_t _, channel
    for _ in range((fits.size + N_DOUBLES - 1) // N_DOUBLES):
        count = fit[COUNT] + 1.0
        inverse_norm = count * (count + 1.0)
        invert_lanes(inverse_norm)
        residual_weight = (count - 1.0) * (count - 2.0) * inverse_norm
        gain = select_if_greater(count, splat_double(1.0), 6.0 * inverse_norm, splat_double(0.0))
        squares = splat_double(0.0)
        for channel in range(n_channels):
            error = splat_double(frame[channel]) - (
                fit[LINES + 2 * channel] + fit[LINES + 2 * channel + 1]
            )
            fit[LINES + 2 * channel] = splat_double(frame[channel]) - residual_weight * error
            fit[LINES + 2 * channel + 1] = fit[LINES + 2 * channel + 1] + gain * error
            squares = squares + error * error
        value = fit[VALUE] + squares * residual_weight
        fit[VALUE], fit[COUNT] = value, count
        value = select_if_greater(splat_double(min_length), count, splat_double(INFINITY), value)
        value = select_if_greater(count, splat_double(max_length), splat_double(INFINITY), value)
        length = select_if_greater(min_value, value, count, length)
        min_value = select_if_greater(min_value, value, value, min_value)
        fit += LINES + 2 * n_channels
    best[0] = BestFit(get_lane(min_value, 0), get_lane(length, 0))
    for channel in range(1, N_DOUBLES):
        if get_lane(min_value, channel) < best.value:
            best[0] = BestFit(get_lane(min_value, channel), get_lane(length, channel))


cdef inline void concatenate_fits(
    FitTable* fits, int64_t index, const FitTable* next_fits, int64_t next_index
) noexcept nogil:
    # Concatenate a fit with the fit that follows it. The joint slope is a weighted mean of their
    # two slopes and the slope between their centres; the variance of those three adds to the error.
    cdef double left_count = get_field(fits, index, COUNT)
    cdef double right_count = get_field(next_fits, next_index, COUNT)
    cdef double count = left_count + right_count
    cdef double left_weight = left_count * (left_count * left_count - 1) / 12
    cdef double right_weight = right_count * (right_count * right_count - 1) / 12
    cdef double cross_weight = left_count * right_count * count / 4
    cdef double left_slope, right_slope, cross_slope, slope, centre
    cdef double error = get_field(next_fits, next_index, VALUE)
    cdef int64_t level = LINES
    while level < fits.width:
        left_slope = get_field(fits, index, level + 1)
        right_slope = get_field(next_fits, next_index, level + 1)
        centre = get_field(fits, index, level) - left_slope * (left_count - 1) / 2
        cross_slope = (
            get_field(next_fits, next_index, level) - right_slope * (right_count - 1) / 2 - centre
        ) * 2 / count
        slope = (
            left_weight * left_slope + right_weight * right_slope + cross_weight * cross_slope
        ) / (left_weight + right_weight + cross_weight)
        error += (
            left_weight * (left_slope - slope) * (left_slope - slope)
            + right_weight * (right_slope - slope) * (right_slope - slope)
        )
        error += cross_weight * (cross_slope - slope) * (cross_slope - slope)
        get_field_pointer(fits, index, level)[0] = (
            centre + cross_slope * right_count / 2 + slope * (count - 1) / 2
        )
        get_field_pointer(fits, index, level + 1)[0] = slope
        level += 2
    get_field_pointer(fits, index, COUNT)[0] = count
    get_field_pointer(fits, index, VALUE)[0] += error
