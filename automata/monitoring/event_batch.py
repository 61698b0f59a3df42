"""A log as sequences of events, and the support threshold of the miners."""

import math
from numbers import Integral

import numpy as np

from automata.data import Alphabet, Traces
from automata.runtime.validation import check_int, check_positive
from automata.stochastic.batches import SequenceBatch, Sequences, create_batch


def create_event_batch(data: Sequences) -> SequenceBatch:
    """Encode `data`. The events of `Traces` are (action, observation) pairs; labels are ignored."""
    if not isinstance(data, Traces):
        return create_batch(data, has_actions=False, is_numeric=False)
    width = np.int64(len(data.observations))
    keys, codes = np.unique(data.action_codes * width + data.observation_codes, return_inverse=True)
    actions, observations = (part.astype(np.int32) for part in np.divmod(keys, width))
    pairs = zip(data.actions.decode(actions), data.observations.decode(observations), strict=True)
    return SequenceBatch(data.offsets, Alphabet(pairs), codes.astype(np.int32))


def resolve_min_support(min_support: float, n_episodes: int) -> int:
    """Return `min_support` as a count: an integer is one already, and a float is a fraction."""
    if isinstance(min_support, Integral):
        return min(check_int("min_support", min_support, min_value=1), n_episodes + 1)
    fraction = check_positive("min_support, as a fraction,", min_support, 1)
    # Rounding keeps 0.07 * 100 = 7.000000000000001 from requiring 8 episodes.
    return max(1, math.ceil(round(fraction * n_episodes, 6)))
