"""Memoryless agents that learn by temporal differences, in a table or by tile coding.

TD(lambda) (Sutton, 1988), Q-learning (Watkins, 1989), SARSA (Rummery and Niranjan, 1994) and
actor-critic (Barto, Sutton and Anderson, 1983).
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
lazy import networkx as nx

from automata._core.control import rollout
from automata._core.control.td import TDLearner, TileCoder
from automata.control.agents.base import Agent, CancelCheck, compute_trial_steps
from automata.control.episodes import Episodes, EpisodesLike, to_symbol
from automata.control.real_observations import (
    create_tile_coder,
    estimate_ranges,
    stack_observations,
)
from automata.control.rollout import Codebook, EnvironmentAdapter
from automata.data import Alphabet, Symbol
from automata.runtime.arrays import Float64Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.limits import MAX_POLICY_SIZE
from automata.runtime.pickling import State, export_array, pickle_as_state
from automata.runtime.validation import check_float, check_int, require_table_fits
from automata.stochastic.validation import check_finite_array
lazy from automata.draw.subgraph import Graph


@dataclass(kw_only=True, eq=False, repr=False)
class TableAgent(Agent):
    """Base class of the temporal-difference agents, with a value per observation or per tile.

    Parameters
    ----------
    discount
        The discount factor. 1 is valid only for tasks that always terminate.
    average
        Maximize the undiscounted average reward per unit of time instead. A terminal state then
        leads to the start of the next episode, and values are relative.
    trace
        Lambda, the decay of the replacing eligibility traces, from 0 to 1.
    rate, settling
        The step size of a value that has been visited n times is ``rate / sqrt(1 + n * settling)``.
    exploration
        The probability of a uniformly random action in training (epsilon).
    n_tilings
        The number of displaced grids for tile coding (CMAC) of real observations. A value is then
        the mean over one tile of each grid, and `observations`, `values` and `size` refer to the
        visited tiles. None treats each observation as a state.
    n_tiles
        The number of tiles across the range of each dimension. The range is that of the
        ``observation_space`` if it is bounded, and otherwise that of 2,000 random steps or the log.

    Attributes
    ----------
    gain
        With `average`, the estimated reward per unit of time.
    """

    #: The softmax temperature of action selection, or 0 for greedy selection.
    _temperature: ClassVar[float] = 0.0

    discount: float = 0.95
    average: bool = False
    trace: float = 0.0
    rate: float = 0.3
    settling: float = 0.02
    exploration: float = 0.2
    n_tilings: int | None = None
    n_tiles: int = 8

    @property
    def size(self) -> int:
        return len(self.observations)

    @property
    def values(self) -> Float64Array:
        """`[observation][action]`: the estimated return."""
        return self._table[: self.size, : len(self.actions)].copy()

    def value(self, observation: Any) -> float:
        """Return the estimated return from `observation`."""
        return float(self._get_row(observation)[: len(self.actions)].max())

    def action(self, observation: Any) -> Symbol:
        """Return the greedy action for `observation`."""
        return self.actions[self._get_row(observation)[: len(self.actions)].argmax()]

    def fit(
        self,
        episodes: EpisodesLike,
        *,
        rounds: int = 20,
        timeout: float | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Reset the agent, and learn by replaying logged episodes.

        Q-learning estimates the optimal policy. The other methods estimate the values of the
        logging policy, and so make one step of policy improvement. An action is never selected for
        an observation where the log lacks it.

        Parameters
        ----------
        episodes
            `Episodes`, or a list that its constructor accepts.
        rounds
            The number of passes over the log.
        timeout
            Stop after this many seconds, and retain what has been learned.
        progress
            Whether to report progress.

        Returns
        -------
        TableAgent
            This agent.

        Raises
        ------
        LimitError
            If `timeout` expires before the first round is complete.
        AutomataError
            If the log has no steps, or `discount` is 1 and no episode terminates.
        """
        rounds = check_int("rounds", rounds, min_value=1)
        with self._start_fit(episodes, timeout, progress) as (log, budget):
            self._require_convergence(bool(log.ended.any()))
            self.observations = log.observations
            rows: NDArray[np.integer] = np.arange(self.size)[:, None]
            if self.n_tilings:
                self._set_tile_widths(np.ptp(stack_observations(log.observations), axis=0))
                coder = create_tile_coder((), self.n_tilings, self._tile_widths)
                rows = coder.encode_observations(log.observations)
                self.observations = Alphabet(coder.rows, "observation")
            tried = np.zeros((self.size, len(self.actions)), bool)
            sources = rows[log.observation_codes[log.arrivals - 1]]
            tried[sources, log.action_codes[log.arrivals, None]] = True
            untried = ~tried & tried.any(axis=1, keepdims=True)
            self._table = np.zeros((self.size, 3 * len(self.actions) + 3))
            horizon = log.n_steps if self.average or self.discount == 1 else 1 / (1 - self.discount)
            self._table[:, : len(self.actions)][untried] = -abs(log.rewards).max() * horizon - 1
            with self._open_learner(log.observations, 0.0, self.seed) as learner:
                for round_index in range(rounds):
                    budget.check_cancelled()
                    rollout.replay_episodes(learner, log, budget.check_cancelled)
                    self._has_completed_round = True
                    budget.report_progress(f"round {round_index + 1:,} of {rounds:,}")
        return self

    def to_networkx(self) -> Graph:
        """Return the policy as a graph, with an edge from each observation to its greedy action."""
        self._require_trained()
        graph: Graph = nx.MultiDiGraph(caption="Observations, their values and their best actions.")
        visits = self._table[: self.size].reshape(self.size, 3, -1)[:, 1].sum(axis=1)
        for code, observation, label in self._iterate_drawn_rows(np.flatnonzero(visits).tolist()):
            action = self.action(observation)
            graph.add_node(code, label=label)
            graph.add_node(("do", action), label=f"do {action}")
            graph.add_edge(code, ("do", action), label=f"{self.value(observation):.3g}")
        return graph

    def _iterate_drawn_rows(self, rows: Iterable[int]) -> Iterator[tuple[int, Symbol, str]]:
        """Yield each row, its observation and its label; of tiles, the centres of tiling 0."""
        for row in rows:
            symbol: Any = self.observations[row]
            if not self.n_tilings:
                yield row, symbol, str(symbol)
            elif symbol[0] == 0:
                centre = tuple(((np.array(symbol[1:]) + 0.5) * self._tile_widths).tolist())
                yield row, centre, ", ".join(f"{value:.3g}" for value in centre)

    def _get_row(self, observation: Any) -> Float64Array:
        self._require_trained()
        row: Float64Array
        if self.n_tilings:
            # An unvisited tile has the initial values of 0.
            coder = create_tile_coder((), self.n_tilings, self._tile_widths)
            coder.encode_observations([to_symbol(observation)])
            codes = self.observations.lookup(coder.rows)
            row = self._table[codes[codes >= 0]].sum(axis=0) / self.n_tilings
        else:
            row = self._table[self.observations.code(to_symbol(observation))]
        return row

    def _set_tile_widths(self, ranges: Float64Array) -> None:
        self._tile_widths: Float64Array = np.where(ranges > 0, ranges, 1.0) / self.n_tiles

    def _attach_tile_coder(self, learner: TDLearner, symbols: Sequence[Symbol]) -> TileCoder | None:
        if self.n_tilings is None:
            return None
        coder = create_tile_coder(self.observations, self.n_tilings, self._tile_widths)
        learner.set_tile_coder(coder, symbols)
        return coder

    def _accepts_real_observations(self) -> bool:
        return self.n_tilings is not None

    def _create_training_codebook(self) -> Codebook:
        return Codebook(() if self.n_tilings else self.observations)

    def _get_settings(self) -> State:
        settings = super()._get_settings()
        if self.n_tilings is None:
            # A tabular agent's file stays readable by releases without tile coding.
            del settings["n_tilings"], settings["n_tiles"]
        return settings

    def _check_settings(self) -> None:
        if not isinstance(self.average, bool):
            raise AutomataError(f"average must be True or False, not {truncate_repr(self.average)}")
        for name in ("trace", "rate", "exploration"):
            setattr(self, name, check_float(name, getattr(self, name), max_value=1))
        self.settling = check_float("settling", self.settling)
        self.n_tiles = check_int("n_tiles", self.n_tiles, min_value=1, max_value=10**9)
        if self.n_tilings is not None:
            self.n_tilings = check_int("n_tilings", self.n_tilings, 1, MAX_POLICY_SIZE)

    def _reset_model(self) -> None:
        super()._reset_model()
        self._table = np.zeros((0, 0))
        self.gain = self._restart_value = 0.0
        self._terminal_count = 0
        self._tile_widths = np.zeros(0)

    def _run_trial(
        self,
        adapter: EnvironmentAdapter,
        steps_done: int,
        steps: int,
        seed: int,
        check_cancelled: CancelCheck,
    ) -> Episodes:
        if self.n_tilings:
            if not self.size:
                self._set_tile_widths(estimate_ranges(adapter.environment, adapter.max_steps, seed))
            require_table_fits(self.size, 3 * len(self.actions) + 3 + len(self._tile_widths))
            adapter.reset_codebook()
        try:
            with self._open_learner(adapter.codebook.symbols, self.exploration, seed) as learner:
                log = adapter.collect_episodes(
                    learner, compute_trial_steps(steps_done, steps), check_cancelled=check_cancelled
                )
        finally:
            if not self.n_tilings:
                self.observations = adapter.codebook.alphabet
            self._table = resize_table(self._table, self.size)
        self._terminal_count = int(log.ended.sum()) + (self._terminal_count if steps_done else 0)
        if steps_done + log.n_steps >= steps:
            self._require_convergence(self._terminal_count > 0)
        return log

    def _require_convergence(self, has_terminal_state: bool) -> None:
        if self.discount == 1 and not self.average and not has_terminal_state:
            raise AutomataError(
                "no episode terminated, so with discount=1 the values do not converge; lower the "
                "discount, or set average=True"
            )

    @contextmanager
    def _open_learner(
        self, symbols: Sequence[Symbol], exploration: float, seed: int
    ) -> Iterator[TDLearner]:
        table = self._table if self._table.size else np.zeros((1, 3 * len(self.actions) + 3))
        table[:, 2 * len(self.actions) + 2 :] = 0
        learner = TDLearner(self, table, self.rate, exploration, self._temperature, seed % 2**64)
        coder = self._attach_tile_coder(learner, symbols)
        learner.gain = self.gain
        learner.restart_value = self._restart_value
        try:
            yield learner
        finally:
            if coder is not None and len(coder.rows) > self.size:
                self.observations = Alphabet._from_distinct(coder.rows, "observation")
            self._table = learner.table
            self.gain = learner.gain
            self._restart_value = learner.restart_value

    def _create_greedy_policy(self, codebook: Codebook, seed: int) -> rollout.Policy:
        policy = TDLearner(self, self._table.copy(), 0.0, 0.0, 0.0, seed)
        self._attach_tile_coder(policy, codebook.symbols)
        return policy

    def _export_model(self) -> dict[str, Any]:
        table = export_array(self._table[: self.size, : 2 * len(self.actions) + 2])
        tiles = {"tile_widths": export_array(self._tile_widths)} if self.n_tilings else {}
        return {"table": table, "gain": self.gain, "restart_value": self._restart_value, **tiles}

    def _import_model(self, saved_fields: dict[str, Any]) -> None:
        section_width = len(self.actions) + 1
        table = check_finite_array("table", saved_fields["table"], (self.size, 2 * section_width))
        if table[:, section_width:].min() < 0:
            raise AutomataError("the visit counts in table must be non-negative")
        self._table = np.pad(table, ((0, 0), (0, section_width)))
        self.gain = float(saved_fields["gain"])
        self._restart_value = float(saved_fields["restart_value"])
        if self.n_tilings:
            tiles = stack_observations(self.observations)
            widths = saved_fields["tile_widths"]
            self._tile_widths = check_finite_array("tile_widths", widths, (tiles.shape[1] - 1,))
            if self._tile_widths.min() <= 0:
                raise AutomataError("tile_widths must be positive")

    def _get_training_state(self) -> State:
        return super()._get_training_state() | {
            "traces": self._table[: self.size, 2 * len(self.actions) + 2 :],
            "terminal_count": self._terminal_count,
        }

    def _set_training_state(self, state: State) -> None:
        super()._set_training_state(state)
        self._table[:, 2 * len(self.actions) + 2 :] = state["traces"]
        self._terminal_count = state["terminal_count"]


@pickle_as_state("control.q_learning")
class QLearning(TableAgent):
    """Off-policy Q-learning with Watkins's eligibility traces.

    The parameters are those of `TableAgent`.

    Examples
    --------
    >>> from automata import worlds
    >>> QLearning().train(worlds.cheese_maze(visible=True), 10_000).action(6)
    'S'
    """

    representation = "q_learning"


@pickle_as_state("control.sarsa")
class SARSA(TableAgent):
    """On-policy SARSA, which learns the values of its own epsilon-greedy policy.

    The parameters are those of `TableAgent`.
    """

    representation = "sarsa"


class _Critic(TableAgent):
    @property
    def values(self) -> Float64Array:
        """[observation]: the estimated return."""
        return self._table[: self.size, len(self.actions)].copy()

    def value(self, observation: Any) -> float:
        return float(self._get_row(observation)[len(self.actions)])


@pickle_as_state("control.actor_critic")
@dataclass(kw_only=True, eq=False, repr=False)
class ActorCritic(_Critic):
    """A softmax policy that is updated by the TD errors of a state-value critic.

    The parameters are those of `TableAgent`. The softmax explores, so `exploration` defaults to 0.
    """

    representation = "actor_critic"
    _temperature = 1.0

    exploration: float = 0.0


@pickle_as_state("control.td")
@dataclass(kw_only=True, eq=False, repr=False)
class TD(_Critic):
    """TD(lambda) prediction, for the logging policy in `fit` and the random policy in `train`.

    The parameters are those of `TableAgent`.

    Examples
    --------
    >>> log = [("a", [("go", "b", 0), ("go", "end", 1)], True)] * 10
    >>> round(TD(discount=0.5).fit(log).value("a"), 3)
    0.5
    """

    representation = "td"

    trace: float = 0.8

    def action(self, observation: Any) -> Symbol:
        raise AutomataError("TD predicts returns but chooses no actions; QLearning does")

    def to_networkx(self) -> Graph:
        """Return the observations with their values."""
        self._require_trained()
        graph: Graph = nx.MultiDiGraph(caption="Observations and their values.")
        for code, observation, label in self._iterate_drawn_rows(range(self.size)):
            graph.add_node(code, label=f"{label}: {self.value(observation):.3g}")
        return graph


def resize_table(table: Float64Array, n_rows: int) -> Float64Array:
    """Return `table`, padded with rows of zeros to at least `n_rows` rows."""
    return np.pad(table, ((0, n_rows - len(table)), (0, 0))) if n_rows > len(table) else table
