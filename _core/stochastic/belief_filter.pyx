"""One step of the forward algorithm on a log belief, in which no state is lost to underflow."""

import numpy as np

from libc.math cimport INFINITY, exp, log, log1p


# Below this sum of probabilities, terms that underflowed may matter.
cdef double MIN_LINEAR_SUM = 1e-250


cdef inline double add_logs(double left, double right) noexcept nogil:
    cdef double larger = max(left, right)
    return larger if larger == -INFINITY else larger + log1p(exp(min(left, right) - larger))


def advance_belief(
    const double[::1] log_belief, const double[:, ::1] transitions, const double[:] log_emissions
):
    """Return the next log belief, and the log probability of the step.

    `transitions` is [source][target]. If the log probability is -inf, so is the whole belief.
    """
    cdef Py_ssize_t source, target
    cdef Py_ssize_t n_sources = transitions.shape[0], n_targets = transitions.shape[1]
    if log_belief.shape[0] != n_sources or log_emissions.shape[0] != n_targets or not n_targets:
        raise ValueError("log_belief and log_emissions must match the shape of transitions")
    scores_array = np.zeros(n_targets)
    cdef double[::1] scores = scores_array
    cdef double weight, score, max_score = -INFINITY, total = 0
    with nogil:
        for source in range(n_sources):
            weight = exp(log_belief[source])
            if weight:
                for target in range(n_targets):
                    scores[target] += weight * transitions[source, target]
        for target in range(n_targets):
            score = -INFINITY
            if scores[target] >= MIN_LINEAR_SUM:
                score = log(scores[target])
            elif log_emissions[target] > -INFINITY:
                for source in range(n_sources):
                    if log_belief[source] > -INFINITY and transitions[source, target]:
                        weight = log(transitions[source, target])
                        score = add_logs(score, log_belief[source] + weight)
            scores[target] = score + log_emissions[target]
            max_score = max(max_score, scores[target])
        if max_score > -INFINITY:
            for target in range(n_targets):
                total += exp(scores[target] - max_score)
            max_score += log(total)
            for target in range(n_targets):
                scores[target] -= max_score
    return scores_array, max_score
