"""Utile distinction memory (McCallum, 1993): an HMM whose states are split to predict return."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
lazy import networkx as nx

from automata._core.control import rollout
from automata.control.agents.base import Agent, CancelCheck
from automata.control.episodes import Episodes, EpisodesLike
from automata.control.planning.bisimulation import partition_states
from automata.control.rollout import Codebook, EnvironmentAdapter
from automata.control.udm import split_tests
from automata.control.udm.model import UDMModel
from automata.control.udm.state_splits import Split
from automata.runtime.arrays import Float64Array, Int32Array
from automata.runtime.errors import AutomataError, LimitError
from automata.runtime.limits import MAX_BELIEF_STATES
from automata.runtime.pickling import State, pickle_as_state
from automata.runtime.validation import check_choice, check_float, check_int, require_table_fits
from automata.stochastic.validation import check_distributions
lazy from automata.draw.subgraph import Graph

_BAUM_WELCH_ROUNDS = 5
_SPLITS_PER_ROUND = 2
# Each split propagates a cue by only one step, so look-ahead needs more splits.
_LOOK_AHEAD_SPLITS_PER_ROUND = 4
_DEFAULT_EXTRA_STATES = 40
_MIN_DRAWN_PROBABILITY = 0.1


@pickle_as_state("control.udm")
@dataclass(kw_only=True, eq=False, repr=False)
class UDM(Agent):
    """McCallum's Utile Distinction Memory.

    The model starts with one state per observation. Each round fits it by Baum-Welch, computes its
    Q-values, and splits a state if its return depends on the incoming transition.

    Parameters
    ----------
    look_ahead
        Also compare returns up to this many steps later, among visits with the same future. The
        published algorithm, 0, cannot propagate a cue across an uninformative step.
    rule
        ``"utile"`` splits to predict the return. ``"perceptual"`` splits to predict the next
        observation, regardless of reward (Chrisman, 1992).
    resolution
        Ignore differences in return below this fraction of the reward range.
    max_states
        The maximum number of states; by default the number of observations plus 40.
    exploration
        The probability of a random action in training. The first trial is entirely random.
    trial_steps, window
        The number of steps between rounds, and the number of recent trials that a round uses.

    Attributes
    ----------
    model
        The tables `start`, `transitions`, `emissions` and `values`.
    splits
        A `Split` for each split so far; its string form states the evidence.

    Examples
    --------
    >>> from automata import worlds
    >>> agent = UDM().train(worlds.t_maze(2), 20_000)
    >>> float(agent.evaluate(worlds.t_maze(2)).returns().mean())
    4.0
    """

    representation: ClassVar[str] = "udm"

    look_ahead: int = 6
    rule: Literal["utile", "perceptual"] = "utile"
    resolution: float = 0.025
    max_states: int | None = None
    exploration: float = 0.3
    trial_steps: int = 2_000
    window: int = 3

    @property
    def size(self) -> int:
        return len(self.model.start)

    def fit(
        self,
        episodes: EpisodesLike,
        *,
        rounds: int = 20,
        posteriors: ArrayLike | None = None,
        timeout: float | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Reset the agent, and learn from logged episodes until a round splits no state.

        Parameters
        ----------
        episodes
            `Episodes`, or a list that its constructor accepts.
        rounds
            The maximum number of rounds.
        posteriors
            State probabilities `[point][state]` from which to estimate the initial model. By
            default it has one state per observation.
        timeout
            Stop after this many seconds, and retain what has been learned.
        progress
            Whether to report progress.

        Returns
        -------
        UDM
            This agent.

        Raises
        ------
        LimitError
            If `timeout` expires before the first round is complete, or the model needs too many
            states.
        """
        rounds = check_int("rounds", rounds, min_value=1)
        with self._start_fit(episodes, timeout, progress) as (log, budget):
            if posteriors is not None:
                initial_posteriors = check_distributions(
                    "posteriors", posteriors, (len(log.rewards), None)
                )
                self._require_model_fits(initial_posteriors.shape[1], log)
                self.model = UDMModel.from_posteriors(initial_posteriors, log)
                self.observations = log.observations
            for remaining_rounds in reversed(range(rounds)):
                budget.check_cancelled()
                if not self._run_round(log, budget.check_cancelled, may_split=remaining_rounds > 0):
                    break
                budget.report_progress(f"{self.size:,} states")
        return self

    def update(self, episodes: EpisodesLike, *, split: bool = True) -> list[Split]:
        """Run one more round on episodes that the caller collected.

        Parameters
        ----------
        episodes
            `Episodes`, or a list that its constructor accepts.
        split
            Whether the round may split states.

        Returns
        -------
        list of Split
            The splits of this round.
        """
        return self._run_round(self._recode_episodes(episodes), None, may_split=split)

    def beliefs(self, episodes: EpisodesLike) -> Float64Array:
        """Return the filtered belief `[point][state]` at each point of `episodes`."""
        self._require_trained()
        return self.model.compute_beliefs(self._recode_episodes(episodes))

    def action_values(self, episodes: EpisodesLike) -> Float64Array:
        """Return the predicted return `[point][action]` at each point of `episodes`."""
        return np.asarray(self.beliefs(episodes) @ self.model.values)

    def merge(self, tolerance: float = 0.1, episodes: EpisodesLike | None = None) -> Int32Array:
        """Merge similar states, and refit the model.

        A state that the data rarely visits is merged into the nearest visited state.

        Parameters
        ----------
        tolerance
            The maximum difference within a block in emission probabilities and in the probability
            of entering each block. Values may differ by this fraction of their range.
        episodes
            The data to refit on; by default that of the latest round.

        Returns
        -------
        ndarray
            The new index of each old state.

        Raises
        ------
        AutomataError
            If `episodes` has an unknown observation, or is None for an agent loaded from a file.
        """
        self._require_trained()
        tolerance = check_float("tolerance", tolerance)
        if episodes is None and not self._recent_episodes:
            raise AutomataError("a loaded agent has no data to refit on; pass episodes to merge()")
        log = self._recode_episodes(
            Episodes.joined(self._recent_episodes) if episodes is None else episodes
        )
        if len(log.observations) > len(self.observations):
            self.observations.code(log.observations[-1])
        model, occupancy = self.model, self.model.compute_beliefs(log).sum(axis=0)
        features = np.hstack([model.emissions, model.values / (np.ptp(model.values) or 1)])
        visited_states = np.flatnonzero(occupancy >= min(1, occupancy.max()))
        nearest = np.array(
            [abs(features[visited_states] - row).sum(axis=1).argmin() for row in features]
        )
        nearest[visited_states] = np.arange(len(visited_states))
        transitions = model.transitions[:, visited_states] @ np.eye(len(visited_states))[nearest]
        blocks: Int32Array = partition_states(
            features[visited_states], list(transitions), tolerance
        )[nearest]
        self.model = model.merge_blocks(blocks, occupancy)
        self._run_round(log, None, may_split=False)
        return blocks

    def explain(self) -> str:
        """Return the evidence for each split, one per line."""
        return self._format_splits(self.splits)

    def to_networkx(self, *, every_action: bool = False) -> Graph:
        """Return a graph of the states, labelled with their most probable observations.

        Edges are the transitions of each state's greedy action, or of all actions if
        `every_action`. Transitions with a probability below 0.1 and rarely visited states are
        omitted.
        """
        self._require_trained()
        model = self.model
        graph: Graph = nx.MultiDiGraph()
        flows = model.visits.T[:, :, None] * model.transitions
        has_actions = model.visits.sum(axis=1) >= 1
        for state in np.flatnonzero(has_actions | (flows.sum(axis=(0, 1)) >= 1)).tolist():
            observation = self.observations[model.emissions[state].argmax()]
            graph.add_node(state, label=f"{state}: {observation}")
        for state in np.flatnonzero(has_actions).tolist():
            best_action = int(model.values[state].argmax())
            for action in range(len(self.actions)) if every_action else [best_action]:
                row, name = model.transitions[action, state], self.actions[action]
                for target in np.flatnonzero(row >= _MIN_DRAWN_PROBABILITY).tolist():
                    label = f"{name}" if row[target] > 0.9 else f"{name} {row[target]:.0%}"
                    if target in graph:
                        graph.add_edge(state, target, label=label, chance=float(row[target]))
        edge_description = "every action" if every_action else "each state's best action"
        graph.graph["caption"] = (
            f"States show their likeliest observation; arrows, {edge_description}."
        )
        return graph

    def _check_settings(self) -> None:
        self._require_discount_below_one()
        check_choice("rule", self.rule, ("utile", "perceptual"))
        self.look_ahead = check_int("look_ahead", self.look_ahead)
        self.resolution = check_float("resolution", self.resolution)
        self.exploration = check_float("exploration", self.exploration, max_value=1)
        self.trial_steps = check_int("trial_steps", self.trial_steps, min_value=1)
        self.window = check_int("window", self.window, min_value=1)
        if self.max_states is not None:
            self.max_states = check_int("max_states", self.max_states, 1, MAX_BELIEF_STATES)

    def _get_state_limit(self) -> int:
        return self._compute_state_limit(len(self.observations))

    def _compute_state_limit(self, n_observations: int) -> int:
        return self.max_states or min(n_observations + _DEFAULT_EXTRA_STATES, MAX_BELIEF_STATES)

    def _reset_model(self) -> None:
        super()._reset_model()
        self.model = UDMModel.create_empty(0)
        self.splits: list[Split] = []
        self._recent_episodes: list[Episodes] = []

    def _run_trial(
        self,
        adapter: EnvironmentAdapter,
        steps_done: int,
        steps: int,
        seed: int,
        check_cancelled: CancelCheck,
    ) -> Episodes:
        policy = rollout.Policy(len(self.actions), 1.0, seed)
        if self.size:
            policy = self._create_policy(self.exploration, seed)
        log = adapter.collect_episodes(
            policy, min(self.trial_steps, steps - steps_done), check_cancelled=check_cancelled
        )
        recent = [*self._recent_episodes, log][-self.window :]
        self._run_round(
            self._recode_episodes(Episodes.joined(recent)), check_cancelled, may_split=True
        )
        self._recent_episodes = recent
        return log

    def _run_round(
        self, log: Episodes, check_cancelled: CancelCheck | None, *, may_split: bool
    ) -> list[Split]:
        self._require_model_fits(self.size + len(log.observations) - len(self.observations), log)
        model = self.model if self.size else UDMModel.create_empty(len(log.actions))
        model = model.add_observations(len(log.observations)).run_baum_welch(
            log, _BAUM_WELCH_ROUNDS, check_cancelled
        )
        beliefs = model.compute_beliefs(log)
        model = model.update_values(log, beliefs, self.discount)
        splits: list[Split] = []
        if may_split:
            model, splits = self._split_states(model, log, beliefs)
        if splits:
            model = model.update_values(log, model.compute_beliefs(log), self.discount)
        self.model = model
        self.actions = log.actions
        self.observations = log.observations
        self.splits += splits
        self._recent_episodes = [log]
        self._has_completed_round = True
        return splits

    def _split_states(
        self, model: UDMModel, log: Episodes, beliefs: Float64Array
    ) -> tuple[UDMModel, list[Split]]:
        n_states = len(model.start)
        max_states = self._compute_state_limit(len(log.observations))
        if n_states >= max_states:
            return model, []
        best_by_state: dict[int, split_tests.Distinction] = {}
        for distinction in sorted(
            self._find_distinctions(model, log, beliefs), key=lambda distinction: -distinction.gap
        ):
            best_by_state.setdefault(distinction.state, distinction)
        dominant_observations, splits = model.emissions.argmax(axis=1).astype(np.int32), []
        origins = list(range(n_states))
        looks_ahead = self.look_ahead > 0 and self.rule == "utile"
        max_splits = _LOOK_AHEAD_SPLITS_PER_ROUND if looks_ahead else _SPLITS_PER_ROUND
        for distinction in list(best_by_state.values())[: min(max_splits, max_states - n_states)]:
            fractions, self_loop_fractions = distinction.compute_split_fractions(
                n_states, is_cautious=looks_ahead
            )
            # A clone from this round has the same outgoing fractions as its original.
            fractions = np.append(fractions[:-1].reshape(-1, n_states)[:, origins], fractions[-1])
            splits.append(
                Split.of(
                    distinction, len(origins), dominant_observations, log.actions, log.observations
                )
            )
            model = model.split_state(distinction.state, fractions, self_loop_fractions)
            origins.append(distinction.state)
        return model, splits

    def _find_distinctions(
        self, model: UDMModel, log: Episodes, beliefs: Float64Array
    ) -> list[split_tests.Distinction]:
        if self.rule == "perceptual":
            return list(split_tests.find_perceptual_distinctions(model, log, beliefs))
        targets = model.compute_targets(log, beliefs, self.discount)
        rewards = log.rewards[log.arrivals]
        min_gap = self.resolution * float(np.ptp(rewards) or abs(rewards[0]))
        return [
            *split_tests.find_utile_distinctions(model, log, beliefs, targets, min_gap),
            *split_tests.find_look_ahead_distinctions(
                log, beliefs, targets, min_gap, self.discount, self.look_ahead
            ),
        ]

    def _require_model_fits(self, n_states: int, log: Episodes) -> None:
        if n_states > MAX_BELIEF_STATES:
            raise LimitError(
                f"UDM needs a state for each observation, and {n_states:,} states exceed "
                f"MAX_BELIEF_STATES={MAX_BELIEF_STATES:,}; UTree supports many features"
            )
        require_table_fits(len(log.rewards), n_states)
        require_table_fits(3 * len(log.actions) * n_states, len(log.actions) * n_states)

    def _create_greedy_policy(self, codebook: Codebook, seed: int) -> rollout.Policy:
        return self._create_policy(0.0, seed)

    def _create_policy(self, exploration: float, seed: int) -> rollout.Policy:
        model = self.model
        return rollout.BeliefPolicy(
            model.start,
            model.transitions,
            # An observation outside the model's alphabet is uninformative.
            np.vstack([*model.emissions.T, np.ones(self.size)])[None],
            np.ascontiguousarray(model.values),
            np.arange(len(self.actions), dtype=np.int32),
            exploration,
            seed,
        )

    def _export_model(self) -> dict[str, Any]:
        return self.model.to_dict() | {"splits": [split.to_json() for split in self.splits]}

    def _import_model(self, saved_fields: dict[str, Any]) -> None:
        self.model = UDMModel.from_dict(saved_fields, len(self.actions), len(self.observations))
        self.splits = list(map(Split.from_json, saved_fields["splits"]))

    def _get_training_state(self) -> State:
        return super()._get_training_state() | {"recent_episodes": self._recent_episodes}

    def _set_training_state(self, state: State) -> None:
        super()._set_training_state(state)
        self._recent_episodes = state["recent_episodes"]
