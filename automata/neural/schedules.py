"""Schedules for the neuro gain, the learning rate and the noise."""

import math
from collections.abc import Callable

#: An epoch has converged if, without noise, it has no errors and its loss is below this value.
CONVERGED_LOSS = 0.02
MAX_GAIN = 30.0


class ConstantSchedule:
    """A constant gain, learning rate and noise."""

    default_rate = 0.05
    default_noise = 0.0
    #: The L1 penalty on the recurrent weights.
    l1_penalty = 0.0

    def __init__(
        self,
        gain: float,
        gain_step: float,
        rate: float | None,
        noise: float | None,
        n_stalled_runs: int,
    ):
        """`n_stalled_runs` is the number of earlier runs that ended with a high error rate."""
        self.gain = gain
        self.gain_step = gain_step
        self.base_rate = self.default_rate if rate is None else rate
        self.noise = self.default_noise if noise is None else noise
        self.rate = self.base_rate / gain

    def advance_epoch(
        self, loss: float, is_converged: bool, is_converged_at: Callable[[float], bool]
    ) -> None:
        """Set the next epoch's values. `is_converged_at` tests the weights at another gain."""


class FixedStepSchedule(ConstantSchedule):
    """Annealing that adds `gain_step` to the gain per epoch, at a constant learning rate."""

    def advance_epoch(
        self, loss: float, is_converged: bool, is_converged_at: Callable[[float], bool]
    ) -> None:
        if self.gain < MAX_GAIN:
            self.gain += self.gain_step


class AdaptiveSchedule(ConstantSchedule):
    """Adaptive annealing, after Arai and Nakano: the gain rises only if the network still fits."""

    #: The number of epochs between first convergence and the first increase of the gain.
    annealing_delay = 0

    _n_epochs_since_convergence = 0
    _last_loss = math.inf
    _damping = 1.0

    def advance_epoch(
        self, loss: float, is_converged: bool, is_converged_at: Callable[[float], bool]
    ) -> None:
        if is_converged or self._n_epochs_since_convergence:
            self._n_epochs_since_convergence += 1
            has_loss_spike = loss > max(CONVERGED_LOSS, 1.5 * self._last_loss)
            self._damping = min(max(self._damping * (0.7 if has_loss_spike else 1.02), 0.25), 1)
        if (
            is_converged
            and self._n_epochs_since_convergence > self.annealing_delay
            and self.gain < MAX_GAIN
        ):
            if is_converged_at(next_gain := self.gain * (1 + self.gain_step)):
                self.gain = next_gain
                self.gain_step = min(1.2 * self.gain_step, 0.02)
            else:
                self.gain_step = max(self.gain_step / 2, 0.001)
        self._last_loss = loss
        self.rate = self.base_rate * self._damping / self.gain


class NoisySchedule(AdaptiveSchedule):
    """Training with the highest noise at which the network fits, then adaptive annealing.

    Noise separates the clusters of hidden states, whereas early annealing freezes an overfitted
    solution. However, noise and the L1 penalty can suppress a long-term dependency before it
    reduces the loss. So one stalled run halves the default rate and noise, and after two the
    penalty starts only at first convergence.
    """

    default_rate = 0.1
    default_noise = 0.5
    default_l1_penalty = 1e-4
    annealing_delay = 1000

    def __init__(
        self,
        gain: float,
        gain_step: float,
        rate: float | None,
        noise: float | None,
        n_stalled_runs: int,
    ):
        if n_stalled_runs:
            self.default_rate /= 2
            self.default_noise /= 2
        super().__init__(gain, gain_step, rate, noise, n_stalled_runs)
        self.l1_penalty = self.default_l1_penalty if n_stalled_runs < 2 else 0
        self._initial_gain = gain
        self._initial_noise = self.noise

    def advance_epoch(
        self, loss: float, is_converged: bool, is_converged_at: Callable[[float], bool]
    ) -> None:
        if self._n_epochs_since_convergence and self.gain == self._initial_gain:
            target_noise = self.noise * (1.01 if is_converged else 0.99)
            self.noise = min(max(target_noise, self._initial_noise / 2), 3 * self._initial_noise)
        if is_converged:
            self.l1_penalty = self.default_l1_penalty
        else:
            self.gain = max(self._initial_gain, self.gain / 1.02)
        super().advance_epoch(loss, is_converged, is_converged_at)


SCHEDULES: dict[str, type[ConstantSchedule]] = {
    "noisy": NoisySchedule,
    "adaptive": AdaptiveSchedule,
    "fixed_step": FixedStepSchedule,
    "constant": ConstantSchedule,
}
