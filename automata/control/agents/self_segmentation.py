"""Self-segmentation of sequences (Sun and Sessions, 2000).

The modules are memoryless, so the index of the active module is the agent's only memory.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
lazy import networkx as nx

from automata._core.control import rollout
from automata._core.control.td import SegmentationLearner
from automata.control.agents.base import Agent, CancelCheck, compute_trial_steps
from automata.control.agents.td import resize_table
from automata.control.episodes import Episode, Episodes, to_symbol
from automata.control.rollout import Codebook, EnvironmentAdapter
from automata.data import Symbol
from automata.runtime.arrays import Float64Array
from automata.runtime.pickling import State, export_array, pickle_as_record, pickle_as_state
from automata.runtime.validation import check_float, check_int
from automata.stochastic.validation import check_finite_array
lazy from automata.draw.subgraph import Graph

_MAX_MODULES = 1_000
# The ratio of a run's final temperature to its initial temperature.
_FINAL_TEMPERATURE_RATIO = 0.02
# The fraction of a run's steps that evaluate its greedy policy.
_EVALUATION_FRACTION = 0.1


@pickle_as_record("control.segment", "module first last")
class Segment(NamedTuple):
    """The steps ``first:last`` of an episode, during which one module was active."""

    module: int
    first: int
    last: int


@pickle_as_state("control.self_segmentation")
@dataclass(kw_only=True, eq=False, repr=False)
class SelfSegmentation(Agent):
    """Memoryless Q-learning modules that also learn when to return control to a module selector.

    A run is not guaranteed to find a good segmentation, so `train` divides its steps among several
    runs and retains the one with the best evaluation. There is no `fit`, because a log does not
    record the active module.

    Parameters
    ----------
    n_modules
        The number of modules.
    restarts
        The number of independent runs.
    rate
        The learning rate.
    temperature
        The initial temperature of Boltzmann exploration, as a fraction of the reward range.
    """

    representation: ClassVar[str] = "self_segmentation"
    default_steps: ClassVar[int] = 800_000

    discount: float = 0.95
    n_modules: int = 2
    restarts: int = 16
    rate: float = 0.1
    temperature: float = 0.1

    @property
    def size(self) -> int:
        """The number of modules, once trained."""
        return self.n_modules if self.observations else 0

    def segments(self, episode: Episode) -> list[Segment]:
        """Return the segments into which the modules divide the observations of `episode`."""
        self._require_trained()
        first, steps, _ = episode
        starts: list[tuple[int, int]] = []
        for step, observation in enumerate([first, *(step[1] for step in steps)][:-1]):
            code = self.observations.code(to_symbol(observation))
            if not starts or self._should_stop(starts[-1][0], code):
                starts.append((self._select_module(code), step))
        ends = [*(step for _, step in starts[1:]), len(steps)]
        return [Segment(*start, last) for start, last in zip(starts, ends, strict=False)]

    def to_networkx(self) -> Graph:
        """Return the module graph; an edge "observation / action" enters the acting module."""
        self._require_trained()
        graph: Graph = nx.MultiDiGraph(start="start")
        graph.graph["caption"] = "Observation / action. The module at the arrow's head acts."
        graph.add_node("start", label="start", start=True)
        graph.add_nodes_from(
            (module, {"label": f"module {module}"}) for module in range(self.n_modules)
        )
        for code, observation in enumerate(self.observations):
            sources: list[Symbol] = []
            if self._is_used[code, 0]:
                sources.append("start")
            if self._is_used[code, 1]:
                sources.extend(range(self.n_modules))
            for source in sources:
                continues = isinstance(source, int) and not self._should_stop(source, code)
                target = (
                    source if isinstance(source, int) and continues else self._select_module(code)
                )
                action = self.actions[self._get_module_values(target, code)[2:].argmax()]
                graph.add_edge(source, target, label=f"{observation} / {action}")
        return graph

    def _get_module_values(self, module: int, code: int) -> Float64Array:
        row: Float64Array = self._table[code, self.n_modules :].reshape(self.n_modules, -1)[module]
        return row

    def _should_stop(self, module: int, code: int) -> bool:
        return bool(self._get_module_values(module, code)[:2].argmax())

    def _select_module(self, code: int) -> int:
        return int(self._table[code, : self.n_modules].argmax())

    def _check_settings(self) -> None:
        self._require_discount_below_one()
        self.n_modules = check_int("n_modules", self.n_modules, 1, _MAX_MODULES)
        self.restarts = check_int("restarts", self.restarts, min_value=1)
        self.rate = check_float("rate", self.rate, max_value=1)
        self.temperature = check_float("temperature", self.temperature)

    def _reset_model(self) -> None:
        super()._reset_model()
        self._table = self._candidate_table = np.zeros((0, 0))
        #: Per observation: whether the best run acted on it at the first step, and at a later step.
        self._is_used = np.zeros((0, 2))
        self._score = -np.inf
        self._run = -1
        self._reward_range = 0.0

    def _run_trial(
        self,
        adapter: EnvironmentAdapter,
        steps_done: int,
        steps: int,
        seed: int,
        check_cancelled: CancelCheck,
    ) -> Episodes:
        run_steps = -(-steps // self.restarts)
        run, run_steps_done = divmod(steps_done, run_steps)
        learning_steps = max(round((1 - _EVALUATION_FRACTION) * run_steps), 1)
        if not steps_done and self.size:
            # Evaluate the previously trained table in this environment, as the score to beat.
            evaluation = adapter.collect_episodes(
                self._create_greedy_policy(adapter.codebook, seed),
                run_steps - learning_steps + 1,
                check_cancelled=check_cancelled,
            )
            self._score = float(evaluation.returns(self.discount).mean())
            self._run = -1
            return evaluation
        if not steps_done or run != self._run:
            self._run = run
            self._candidate_table = np.zeros((1, self.n_modules * (len(self.actions) + 3)))
        temperature = (
            self.temperature
            * (self._reward_range or 1)
            * _FINAL_TEMPERATURE_RATIO ** (run_steps_done / learning_steps)
        )
        learner = SegmentationLearner(self, self._candidate_table, self.rate, temperature, seed)
        log = adapter.collect_episodes(
            learner,
            compute_trial_steps(run_steps_done, learning_steps),
            check_cancelled=check_cancelled,
        )
        self._candidate_table = learner.table
        self._reward_range = max(self._reward_range, float(np.ptp(log.rewards)))
        if run_steps_done + log.n_steps < learning_steps and steps_done + log.n_steps < steps:
            return log
        evaluation_steps = max(
            run_steps - run_steps_done - log.n_steps, run_steps - learning_steps, 1
        )
        evaluation = adapter.collect_episodes(
            SegmentationLearner(self, self._candidate_table, 0.0, 0.0, seed),
            evaluation_steps,
            check_cancelled=check_cancelled,
        )
        self._update_best_run(evaluation)
        return Episodes.joined([log, evaluation])

    def _update_best_run(self, evaluation: Episodes) -> None:
        if (score := float(evaluation.returns(self.discount).mean())) > self._score:
            self._score = score
            self.observations = evaluation.observations
            self._table = resize_table(self._candidate_table, len(self.observations))[
                : len(self.observations)
            ]
            points = evaluation.arrivals - 1
            self._is_used = np.zeros((len(self.observations), 2))
            is_later = (evaluation.action_codes[points] >= 0).astype(int)
            self._is_used[evaluation.observation_codes[points], is_later] = 1

    def _create_greedy_policy(self, codebook: Codebook, seed: int) -> rollout.Policy:
        return SegmentationLearner(self, self._table.copy(), 0.0, 0.0, seed)

    def _export_model(self) -> dict[str, Any]:
        return {"table": export_array(self._table), "used": export_array(self._is_used)}

    def _import_model(self, saved_fields: dict[str, Any]) -> None:
        n_observations, width = len(self.observations), self.n_modules * (len(self.actions) + 3)
        self._table = check_finite_array("table", saved_fields["table"], (n_observations, width))
        self._is_used = check_finite_array("used", saved_fields["used"], (n_observations, 2))

    def _get_training_state(self) -> State:
        return super()._get_training_state() | {
            "candidate_table": self._candidate_table,
            "score": self._score,
            "run": self._run,
            "reward_range": self._reward_range,
        }

    def _set_training_state(self, state: State) -> None:
        super()._set_training_state(state)
        self._candidate_table = state["candidate_table"]
        self._score = state["score"]
        self._run = state["run"]
        self._reward_range = state["reward_range"]
