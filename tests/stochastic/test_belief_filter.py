"""The single-step belief update, against the same update in log space."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from automata._core.stochastic.belief_filter import advance_belief

LOG_WEIGHTS = st.sampled_from([0, -0.5, -3, -400, -700, -5000, -np.inf])


@given(
    arrays(float, 3, elements=LOG_WEIGHTS),
    arrays(float, (3, 3), elements=st.sampled_from([0, 1e-300, 1e-100, 0.25, 1])),
    arrays(float, 3, elements=LOG_WEIGHTS),
)
def test_advance_belief_matches_log_space_reference(log_belief, transitions, log_emissions):
    with np.errstate(divide="ignore"):
        scores = np.logaddexp.reduce(log_belief[:, None] + np.log(transitions)) + log_emissions
    expected_total = np.logaddexp.reduce(scores)
    next_belief, total = advance_belief(log_belief, transitions, log_emissions)
    assert total == pytest.approx(expected_total, abs=1e-9)
    assert next_belief + total == pytest.approx(scores, abs=1e-9)


def test_advance_belief_rejects_mismatched_shapes():
    with pytest.raises(ValueError, match="shape of transitions"):
        advance_belief(np.zeros(2), np.eye(3), np.zeros(3))
