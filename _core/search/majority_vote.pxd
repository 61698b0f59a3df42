# Majority voting on outputs, for noisy data.
#
# Each node or output slot stores one output and its margin. Different votes cancel in pairs (Boyer
# and Moore, 1991), so a majority output always wins, regardless of the merge order.

from libc.stdint cimport int32_t, int64_t

from common.memory cimport NONE
from common.trail cimport Trail, assign_cell


cdef struct Vote:
    int32_t margin
    # The surprisal of the stored output in the context where it was observed.
    int32_t surprisal


cdef struct NoiseScore:
    # The evidence against a merge per cancelled vote, and the amount per compared vote that noise
    # is expected to cause in a correct merge too.
    int64_t penalty
    int64_t noise_allowance
    # The maximum, over suffixes of the current merge, of the penalties minus the noise allowance.
    int64_t conflict_score


cdef inline int64_t add_vote(
    Trail* trail, int32_t* stored_output, Vote* stored_vote, int32_t output, Vote vote,
    NoiseScore* noise_score
) except? -1 nogil:
    # Add `vote` to `stored_vote`, and return the evidence for merging the two.
    cdef int64_t loss, n_cancelled = min(stored_vote.margin, vote.margin)
    cdef int32_t minority_surprisal = vote.surprisal
    if output == NONE:
        return 0
    noise_score.conflict_score = max(
        0, noise_score.conflict_score - noise_score.noise_allowance * n_cancelled
    )
    if stored_output[0] == output:
        assign_cell(trail, &stored_vote.margin, stored_vote.margin + vote.margin)
        return vote.surprisal
    if vote.margin > stored_vote.margin or stored_output[0] == NONE or (
        vote.margin == stored_vote.margin and vote.surprisal < stored_vote.surprisal
    ):
        minority_surprisal = stored_vote.surprisal
        assign_cell(trail, stored_output, output)
        assign_cell(trail, &stored_vote.surprisal, vote.surprisal)
    assign_cell(trail, &stored_vote.margin, stored_vote.margin + vote.margin - 2 * n_cancelled)
    # A rare output costs as many bits to encode as an error does, so subtract its surprisal.
    loss = max(0, noise_score.penalty * n_cancelled - minority_surprisal)
    noise_score.conflict_score += loss
    return -loss
