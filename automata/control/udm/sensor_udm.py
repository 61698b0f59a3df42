"""Utile distinction memory over raw sensor readings, with feedback from the model to the tokens."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from automata._core.control import rollout
from automata.control.agents.base import CancelCheck
from automata.control.episodes import Episodes, EpisodesLike, check_episodes
from automata.control.rollout import (
    DEFAULT_MAX_STEPS,
    Controller,
    EnvironmentAdapter,
    EnvironmentLike,
    get_actions,
)
from automata.control.udm import quantizer_edits
from automata.control.udm.agent import UDM
from automata.control.udm.quantizer import (
    OnlineQuantizer,
    Quantizer,
    SensorEpisodes,
    check_comparisons,
    to_frames,
)
from automata.control.udm.state_splits import Split
from automata.data import Alphabet, Symbol
from automata.runtime import limits
from automata.runtime.arrays import BoolArray, Float64Array, Int32Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.pickling import State, pickle_as_record, pickle_as_state
from automata.runtime.validation import check_choice, check_int
from automata.series.prototypes import COMPARISONS
from automata.series.validation import SeriesBatch

_MAX_EDITS_PER_ROUND = 3
_MAX_MERGE_PROPOSALS = 2
# The UDM rounds on half of the episodes, before a quantizer is scored on the other half.
_VALIDATION_ROUNDS = 3
_MIN_EPISODES = 10
# With fewer steps, a token whose effect is delayed is indistinguishable from the others.
_MIN_STEPS_FOR_MERGING = 1_500


@pickle_as_record("control.edit", "kind tokens results scale compare change margin states accepted")
class Edit(NamedTuple):
    """An attempted change of the tokens, and its result on held-out episodes."""

    #: ``"refine"``, ``"recut"``, ``"join"`` or ``"merge"``.
    kind: str
    tokens: tuple[int, ...]
    results: tuple[int, ...]
    scale: str
    compare: str | None
    #: The change in an episode's squared error of predicted return, and its standard error.
    change: float
    margin: float
    #: The change in the number of states.
    states: int
    accepted: bool

    def __str__(self) -> str:
        old_tokens, new_tokens = (
            " ".join(map(str, tokens)) for tokens in (self.tokens, self.results)
        )
        method = f" by {self.compare} on the last {self.scale}" if self.compare else ""
        return (
            f"{'Kept' if self.accepted else 'Rejected'}: {self.kind} {old_tokens} into "
            f"{new_tokens}{method}; held-out error {self.change:+.2g} ± {self.margin:.2g}, "
            f"{self.states:+d} states."
        )


@pickle_as_state("control.sensor_udm")
@dataclass(kw_only=True, eq=False, repr=False)
class SensorUDM(UDM):
    """A `UDM` whose observations are sensor readings, which it learns to quantize into tokens.

    An observation is the readings of one action, as (ticks, channels), or one flat frame. The
    initial tokens are clusters of the first trial's readings. After each round, the task model
    proposes edits of the tokens, and those that predict the return better on held-out episodes are
    accepted.

    Parameters
    ----------
    n_tokens
        The initial number of tokens; None selects it by silhouette score.
    compare
        The comparison of readings for the initial tokens, as in `series.Tokenizer`.
    feedback
        The comparisons that an edit may use; empty disables feedback.

    Attributes
    ----------
    perception
        The quantizer: the prototypes, and a rule for each accepted edit.
    edits
        An `Edit` for each attempted edit; its string form states the result.
    n_ticks
        The number of sensor frames that `train` has read.

    Examples
    --------
    >>> from automata.worlds import CorridorRobot
    >>> agent = SensorUDM().train(CorridorRobot(), 3_000)
    >>> bool(agent.evaluate(CorridorRobot(), 100).returns().mean() > 3.5)
    True
    """

    representation: ClassVar[str] = "sensor_udm"
    default_steps: ClassVar[int] = 10_000

    n_tokens: int | None = 16
    compare: str = "warp"
    feedback: Iterable[str] = ("warp", "duration")
    trial_steps: int = 1_000

    def train(self, environment: EnvironmentLike, steps: int | None = None, **options: Any) -> Self:
        """Train as `Agent.train` does, in an environment whose observations are readings."""
        return super().train(
            _TokenEnvironment(environment, None, records_readings=True), steps, **options
        )

    def fit(
        self,
        episodes: EpisodesLike,
        *,
        rounds: int = 10,
        posteriors: ArrayLike | None = None,
        timeout: float | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Reset the agent, and learn from logged readings until a round changes no state or token.

        Parameters
        ----------
        episodes
            A list of (first readings, steps, terminated flag). A step is (action, readings,
            reward), with an optional duration.
        rounds
            The maximum number of rounds.
        posteriors
            Not supported; it must be None.
        timeout
            Stop after this many seconds, and retain what has been learned.
        progress
            Whether to report progress.

        Returns
        -------
        SensorUDM
            This agent.

        Raises
        ------
        LimitError
            If `timeout` expires before the first round is complete.
        AutomataError
            If `episodes` is malformed, or `posteriors` is given.
        """
        if posteriors is not None:
            raise AutomataError("posteriors must be None: the tokens are not known before fit()")
        rounds, sensor_episodes = (
            check_int("rounds", rounds, 1),
            SensorEpisodes.from_episodes(episodes),
        )
        with self._start_fit(sensor_episodes.log, timeout, progress) as (_, budget):
            for _ in range(rounds):
                budget.check_cancelled()
                if not self._run_feedback_round([sensor_episodes], budget.check_cancelled):
                    break
                budget.report_progress(f"{self.size:,} states, {len(self.observations):,} tokens")
        return self

    def update(self, episodes: EpisodesLike, *, split: bool = True) -> list[Split]:
        """Run `UDM.update`, without token edits, on `episodes` in the format of `fit`."""
        return super().update(self.tokenize(episodes), split=split)

    def beliefs(self, episodes: EpisodesLike) -> Float64Array:
        """Return the belief `[point][state]` at each point of `episodes` of readings."""
        return super().beliefs(self.tokenize(episodes))

    def merge(self, tolerance: float = 0.1, episodes: EpisodesLike | None = None) -> Int32Array:
        """Run `UDM.merge` on the latest data, or on `episodes` in the format of `fit`."""
        return super().merge(tolerance, None if episodes is None else self.tokenize(episodes))

    def tokenize(self, episodes: EpisodesLike) -> Episodes:
        """Return `episodes` with tokens in place of readings. `Episodes` are returned as is."""
        if isinstance(episodes, Episodes):
            return check_episodes(episodes)
        return self._apply_quantizer(
            SensorEpisodes.from_episodes(episodes), self._get_quantizer()
        ).log

    def evaluate(
        self,
        environment: EnvironmentLike,
        episodes: int = 1_000,
        *,
        max_steps: int = DEFAULT_MAX_STEPS,
        seed: int = 0,
    ) -> Episodes:
        """Run the greedy policy without learning, and return the log of tokens."""
        token_environment = _TokenEnvironment(
            environment, self._get_quantizer(), records_readings=False
        )
        return super().evaluate(token_environment, episodes, max_steps=max_steps, seed=seed)

    def controller(self, seed: int = 0) -> Controller:
        """Return a `Controller` whose `act` takes the readings of one action."""
        return _SensorController(super().controller(seed), self._get_quantizer())

    def explain(self) -> str:
        """Return the evidence for each split and the result of each edit, one per line."""
        return "\n".join([super().explain(), *map(str, self.edits)])

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("comparison", self.compare, COMPARISONS)
        self.feedback = check_comparisons(self.feedback, COMPARISONS)
        if self.n_tokens is not None:
            self.n_tokens = check_int("n_tokens", self.n_tokens, 1, limits.MAX_TOKENS)

    def _reset_model(self) -> None:
        super()._reset_model()
        self.perception: Quantizer | None = None
        self.edits: list[Edit] = []
        self.n_ticks = 0
        self._sensor_trials: list[SensorEpisodes] = []

    def _get_quantizer(self) -> Quantizer:
        self._require_trained()
        assert self.perception is not None
        return self.perception

    def _run_trial(
        self,
        adapter: EnvironmentAdapter,
        steps_done: int,
        steps: int,
        seed: int,
        check_cancelled: CancelCheck,
    ) -> Episodes:
        environment: _TokenEnvironment = adapter.environment
        environment.set_quantizer(self.perception)
        adapter.reset_codebook()
        for token in self.observations:
            adapter.encode_observation(token)
        policy = rollout.Policy(len(self.actions), 1.0, seed)
        if self.size:
            policy = self._create_policy(self.exploration, seed)
        log = adapter.collect_episodes(
            policy, min(self.trial_steps, steps - steps_done), check_cancelled=check_cancelled
        )
        latest = SensorEpisodes(log, SeriesBatch.from_series(environment.readings, "observation"))
        recent = [*self._sensor_trials, latest][-self.window :]
        self.n_ticks += len(latest.frames.values)
        self._run_feedback_round(recent, check_cancelled)
        self._sensor_trials = recent
        return log

    def _run_feedback_round(
        self, parts: list[SensorEpisodes], check_cancelled: CancelCheck
    ) -> bool:
        """Run one round of UDM and of token edits; return whether it added a state or a rule."""
        sensor_episodes = SensorEpisodes.concatenate(parts)
        quantizer = self.perception if self.size else None
        if quantizer is None:
            quantizer = Quantizer.fit(
                sensor_episodes.frames, self.n_tokens, self.compare, self.seed
            )
        sensor_episodes = self._apply_quantizer(sensor_episodes, quantizer)
        splits = self._run_round(sensor_episodes.log, check_cancelled, may_split=True)
        self.perception = quantizer
        n_rules = len(quantizer.rules)
        if self.feedback and len(sensor_episodes.log) >= _MIN_EPISODES:
            pending_splits = list(splits)
            may_merge = not splits and sensor_episodes.log.n_steps >= _MIN_STEPS_FOR_MERGING
            for _ in range(_MAX_EDITS_PER_ROUND):
                if (
                    edited_episodes := self._try_edits(
                        sensor_episodes, pending_splits, may_merge, check_cancelled
                    )
                ) is None:
                    break
                sensor_episodes = edited_episodes
        return bool(splits) or len(self.perception.rules) > n_rules

    def _try_edits(
        self,
        sensor_episodes: SensorEpisodes,
        pending_splits: list[Split],
        may_merge: bool,
        check_cancelled: CancelCheck,
    ) -> SensorEpisodes | None:
        """Apply the first accepted proposal, and return the retokenized episodes, or None."""
        quantizer, log, old_tokens = (
            self._get_quantizer(),
            sensor_episodes.log,
            sensor_episodes.tokens,
        )
        beliefs = self.model.compute_beliefs(log)
        targets = self.model.compute_targets(log, beliefs, self.discount)
        statistics = quantizer_edits.EditStatistics(quantizer, sensor_episodes, beliefs, targets)
        baseline = None
        for proposal in self._generate_proposals(statistics, pending_splits, may_merge):
            check_cancelled()
            rule, edited_quantizer = proposal.rule, quantizer.with_rule(proposal.rule)
            new_tokens = quantizer.apply_rule(rule, old_tokens, sensor_episodes)
            tokenized = sensor_episodes.with_tokens(new_tokens, edited_quantizer.alphabet)
            posteriors = quantizer_edits.transfer_beliefs(beliefs, proposal, old_tokens, new_tokens)
            if posteriors.shape[1] > self._get_max_states(tokenized.log):
                continue
            baseline = baseline or self._validate_held_out(
                log, quantizer_edits.drop_unoccupied_states(beliefs), targets, check_cancelled
            )
            errors, size = self._validate_held_out(
                tokenized.log, posteriors, targets, check_cancelled
            )
            baseline_errors, baseline_size = baseline
            changes = errors - baseline_errors
            growth = size - baseline_size
            change, margin = changes.mean(), changes.std(ddof=1) / np.sqrt(len(changes))
            accepted = bool(change < -margin or (change <= margin and growth < 0))
            compare = None if rule.prototypes is None else rule.prototypes.metric.compare
            edit_fields = proposal.edit_type, rule.tokens, rule.results, rule.scale, compare
            if accepted:
                refitted = self._fit_token_agent(
                    tokenized.log, posteriors, _VALIDATION_ROUNDS, check_cancelled
                )
                self.perception = edited_quantizer
                self.observations = refitted.observations
                self.model = refitted.model
                self._recent_episodes = [tokenized.log]
                self.splits += refitted.splits
            self.edits.append(Edit(*edit_fields, float(change), float(margin), growth, accepted))
            if accepted:
                return tokenized
        return None

    def _generate_proposals(
        self,
        statistics: quantizer_edits.EditStatistics,
        pending_splits: list[Split],
        may_merge: bool,
    ) -> Iterator[quantizer_edits.Proposal]:
        min_gap = self.resolution * float(np.ptp(statistics.sensor_episodes.log.rewards))
        comparisons = tuple(self.feedback)
        yield from quantizer_edits.propose_refinements(
            statistics, comparisons, min_gap, self.discount, self.look_ahead
        )
        while pending_splits:
            yield from quantizer_edits.propose_joins(
                statistics, [pending_splits.pop()], comparisons[0]
            )
        if may_merge:
            yield from islice(
                quantizer_edits.propose_merges(statistics, self.model), _MAX_MERGE_PROPOSALS
            )

    def _get_max_states(self, log: Episodes) -> int:
        return self.max_states or limits.MAX_BELIEF_STATES - len(log.observations)

    def _fit_token_agent(
        self, log: Episodes, posteriors: Float64Array, rounds: int, check_cancelled: CancelCheck
    ) -> UDM:
        check_cancelled()
        agent = UDM(**{field.name: getattr(self, field.name) for field in fields(UDM)})
        return agent.fit(log, rounds=rounds, posteriors=posteriors, progress=False)

    def _validate_held_out(
        self,
        log: Episodes,
        posteriors: Float64Array,
        targets: Float64Array,
        check_cancelled: CancelCheck,
    ) -> tuple[Float64Array, int]:
        """Fit on the even episodes; return each odd episode's squared error, and the size.

        Every quantizer predicts the same `targets` at the same points, so errors are comparable.
        """
        episode = np.repeat(np.arange(len(log)), log.lengths + 1)
        is_held_out = episode % 2 == 1
        training_log = _select_points(log, ~is_held_out)
        if not training_log.n_steps:
            return np.zeros(len(log) // 2), 0
        model = self._fit_token_agent(
            training_log, posteriors[~is_held_out], _VALIDATION_ROUNDS, check_cancelled
        ).model
        beliefs, errors = model.compute_beliefs(log), np.zeros(len(targets))
        for action in range(len(log.actions)):
            points = np.flatnonzero(log.action_codes == action)
            training_points, mean_target = (
                points[~is_held_out[points]],
                targets[log.arrivals].mean(),
            )
            weights = beliefs[training_points - 1]
            means = (targets[training_points] @ weights + mean_target) / (weights.sum(axis=0) + 1)
            errors[points] = (targets[points] - beliefs[points - 1] @ means) ** 2
        return np.bincount(episode, errors)[1::2].astype(float), len(model.start)

    @staticmethod
    def _apply_quantizer(sensor_episodes: SensorEpisodes, quantizer: Quantizer) -> SensorEpisodes:
        return sensor_episodes.with_tokens(
            quantizer.compute_tokens(sensor_episodes), quantizer.alphabet
        )

    def _export_model(self) -> dict[str, Any]:
        return super()._export_model() | {
            "perception": self._get_quantizer().to_dict(),
            "edits": list(map(list, self.edits)),
            "n_ticks": self.n_ticks,
        }

    def _import_model(self, saved_fields: dict[str, Any]) -> None:
        super()._import_model(saved_fields)
        self.perception = Quantizer.from_dict(saved_fields["perception"])
        if self.perception.alphabet != self.observations:
            raise AutomataError("the tokens of perception differ from the model's observations")
        self.n_ticks = check_int("n_ticks", saved_fields["n_ticks"])
        self.edits = [
            Edit(edit_type, tuple(tokens), tuple(results), *rest)
            for edit_type, tokens, results, *rest in saved_fields["edits"]
        ]
        # Formatting validates the fields, so a malformed file fails on load and not when printed.
        self.explain()

    def _get_training_state(self) -> State:
        return super()._get_training_state() | {
            "experiences": [
                (log, frames.values, frames.offsets) for log, frames in self._sensor_trials
            ]
        }

    def _set_training_state(self, state: State) -> None:
        super()._set_training_state(state)
        self._sensor_trials = [
            SensorEpisodes(log, SeriesBatch(values, offsets))
            for log, values, offsets in state["experiences"]
        ]


def _select_points(log: Episodes, points: BoolArray) -> Episodes:
    return Episodes.from_codes(
        log.actions, log.observations, *(column[points] for column in log.columns)
    )


class _TokenEnvironment:
    """Wraps an environment of readings to emit tokens; without a quantizer, every token is 0."""

    def __init__(
        self, environment: EnvironmentLike, quantizer: Quantizer | None, *, records_readings: bool
    ) -> None:
        self.actions: Alphabet = get_actions(environment)
        self._environment = environment
        self._records_readings = records_readings
        self.set_quantizer(quantizer)

    def set_quantizer(self, quantizer: Quantizer | None) -> None:
        self._online_quantizer = None if quantizer is None else OnlineQuantizer(quantizer)
        self.readings: list[Float64Array] = []

    def reset(self, *, seed: int | None = None) -> tuple[Any, ...]:
        if self._online_quantizer is not None:
            self._online_quantizer.reset()
        return self._tokenize_output(self._environment.reset(seed=seed), None, 2)

    def step(self, action: Symbol) -> tuple[Any, ...]:
        return self._tokenize_output(self._environment.step(action), action, 5)

    def _tokenize_output(self, output: Any, action: Symbol, length: int) -> tuple[Any, ...]:
        if not (isinstance(output, tuple) and len(output) == length):
            raise AutomataError(
                f"reset must return (readings, info), and step (readings, reward, terminated, "
                f"truncated, info), not {truncate_repr(output)}"
            )
        frames = to_frames(output[0])
        if self._records_readings:
            self.readings.append(frames)
        return 0 if self._online_quantizer is None else self._online_quantizer.compute_token(
            frames, action
        ), *output[1:]


@pickle_as_state("control.sensor_controller")
class _SensorController(Controller):
    def __init__(self, token_controller: Controller, quantizer: Quantizer) -> None:
        self._token_controller = token_controller
        self._online_quantizer = OnlineQuantizer(quantizer)
        self.reset()

    def reset(self) -> None:
        self._token_controller.reset()
        self._online_quantizer.reset()
        self._action: Symbol = None

    def act(self, observation: Any = None) -> Symbol:
        token = self._online_quantizer.compute_token(to_frames(observation), self._action)
        self._action = self._token_controller.act(token)
        return self._action

    def _get_state(self) -> State:
        return {
            "controller": self._token_controller,
            "perception": self._online_quantizer._quantizer,
            "frames": self._online_quantizer._frames,
            "tokens": self._online_quantizer._previous_tokens,
            "action": self._action,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        controller = cls.__new__(cls)
        controller._online_quantizer = OnlineQuantizer(state["perception"])
        controller._token_controller = state["controller"]
        controller._online_quantizer._frames = state["frames"]
        controller._online_quantizer._previous_tokens = state["tokens"]
        controller._action = state["action"]
        return controller
