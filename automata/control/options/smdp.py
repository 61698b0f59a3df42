"""Semi-Markov Q-learning over options (Sutton, Precup and Singh, 1999)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
lazy import networkx as nx

from automata._core.control.options import SECTION_COUNT, OptionLearner
from automata.control.agents.base import Agent, CancelCheck, compute_trial_steps
from automata.control.agents.td import resize_table
from automata.control.episodes import Episodes, to_symbol
from automata.control.options.option import Option
from automata.control.rollout import Codebook, EnvironmentAdapter
from automata.data import Symbol
from automata.runtime.arrays import NONE, Float64Array
from automata.runtime.errors import AutomataError, truncate_repr, wrap_field_errors
from automata.runtime.pickling import State, export_array, pickle_as_state
from automata.runtime.validation import check_float
from automata.stochastic.validation import check_finite_array
lazy from automata.draw.subgraph import Graph


@pickle_as_state("control.smdp_q_learning")
@dataclass(eq=False, repr=False)
class SMDPQLearning(Agent):
    """Q-learning that chooses among the primitive actions and temporally extended options.

    A finished option is updated towards its discounted return plus the value of the next
    observation. Each step also updates every closed-loop option that would have taken its action
    (intra-option learning).

    Parameters
    ----------
    options
        Each is an `Option`, or a `policy` for one, such as a plan or a list of actions.
    discount
        The discount factor per primitive step, below 1.
    rate, settling, exploration
        As for `TableAgent`. Exploration selects uniformly among the actions and available options.

    Examples
    --------
    >>> from automata import worlds
    >>> SMDPQLearning(["EEEEE"]).train(worlds.t_maze(5), 2_000).options
    (<Option: E, E, E, E, E>,)
    """

    representation = "smdp_q_learning"

    options: Sequence[Any] = ()
    _: KW_ONLY
    discount: float = 0.95
    rate: float = 0.3
    settling: float = 0.02
    exploration: float = 0.2

    @property
    def size(self) -> int:
        return len(self.observations)

    @property
    def values(self) -> Float64Array:
        """`[observation][choice]`: the values of the actions, then options; NaN if unavailable."""
        return np.array(list(map(self._get_values, self.observations)))

    def value(self, observation: Any) -> float:
        """Return the estimated return from `observation`."""
        return float(np.nanmax(self._get_values(observation)))

    def select_option(self, observation: Any) -> Option | Symbol:
        """Return the greedy choice at `observation`: an `Option`, or a primitive action."""
        choices: list[Option | Symbol] = [*self.actions, *self.options]
        return choices[int(np.nanargmax(self._get_values(observation)))]

    def to_networkx(self) -> Graph:
        """Return the policy as a graph, with an edge from each observation to its greedy choice."""
        self._require_trained()
        graph: Graph = nx.MultiDiGraph(caption="Observations, their values and their best options.")
        labels = [f"do {action}" for action in self.actions] + [
            option.name or ", ".join(map(str, option.sequence)) or f"option {index}"
            for index, option in enumerate(self.options)
        ]
        visits = self._table[: self.size, len(labels) : 2 * len(labels)].sum(axis=1)
        for code in np.flatnonzero(visits).tolist():
            values = self._get_values(self.observations[code])
            choice = int(np.nanargmax(values))
            graph.add_node(code, label=str(self.observations[code]))
            graph.add_node(("do", choice), label=labels[choice])
            graph.add_edge(code, ("do", choice), label=f"{values[choice]:.3g}")
        return graph

    def to_dict(self) -> dict[str, Any]:
        """Return JSON values. The options' functions are tabulated on the known observations."""
        saved_fields = super().to_dict()
        saved_fields["settings"]["options"] = [
            option.to_json(self.observations) for option in self.options
        ]
        return saved_fields

    @classmethod
    def from_dict(cls, saved_fields: dict[str, Any], /) -> Self:
        """Validate and rebuild what `to_dict` returned."""
        with wrap_field_errors():
            options = list(map(Option.from_json, saved_fields["settings"]["options"]))
            settings = saved_fields["settings"] | {"options": options}
        return super().from_dict(saved_fields | {"settings": settings})

    @property
    def _n_choices(self) -> int:
        return len(self.actions) + len(self.options)

    def _get_values(self, observation: Any) -> Float64Array:
        self._require_trained()
        symbol = to_symbol(observation)
        values = self._table[self.observations.code(symbol), : self._n_choices]
        return np.where(self._describe_options(symbol)[0], values, np.nan)

    def _describe_options(self, observation: Symbol) -> Float64Array:
        """Return the rows CAN_START, ACTION and TERMINATION_PROBABILITY of the kernel's table."""
        columns = [(True, code, 1.0) for code in range(len(self.actions))]
        for option in self.options:
            can_start, action, termination = option.describe_observation(observation)
            code = NONE if action is None else self.actions.code(action)
            columns.append((can_start, code, termination))
        return np.array(columns, float).T

    def _check_settings(self) -> None:
        self._require_discount_below_one()
        if isinstance(self.options, str | Mapping) or not isinstance(self.options, Iterable):
            raise AutomataError(f"options must be a list, not {truncate_repr(self.options)}")
        self.options = tuple(
            option if isinstance(option, Option) else Option(option) for option in self.options
        )
        self.rate = check_float("rate", self.rate, max_value=1)
        self.exploration = check_float("exploration", self.exploration, max_value=1)
        self.settling = check_float("settling", self.settling)

    def _reset_model(self) -> None:
        super()._reset_model()
        self._table = np.zeros((0, 0))

    def _run_trial(
        self,
        adapter: EnvironmentAdapter,
        steps_done: int,
        steps: int,
        seed: int,
        check_cancelled: CancelCheck,
    ) -> Episodes:
        table = self._table if self.size else np.zeros((1, SECTION_COUNT * self._n_choices))
        learner = self._create_learner(table, adapter.codebook, self.rate, self.exploration, seed)
        try:
            return adapter.collect_episodes(
                learner, compute_trial_steps(steps_done, steps), check_cancelled=check_cancelled
            )
        finally:
            self.observations = adapter.codebook.alphabet
            self._table = resize_table(learner.table, self.size)

    def _create_greedy_policy(self, codebook: Codebook, seed: int) -> OptionLearner:
        return self._create_learner(self._table[: self.size].copy(), codebook, 0.0, 0.0, seed)

    def _create_learner(
        self, table: Float64Array, codebook: Codebook, rate: float, exploration: float, seed: int
    ) -> OptionLearner:
        sequences = [()] * len(self.actions) + [option.sequence for option in self.options]
        return OptionLearner(
            self,
            table,
            lambda code: self._describe_options(codebook.symbols[code]).ravel(),
            self.actions.encode([action for sequence in sequences for action in sequence]),
            np.cumsum([0, *map(len, sequences)]),
            rate,
            exploration,
            seed,
        )

    def _export_model(self) -> dict[str, Any]:
        return {"table": export_array(self._table[: self.size, : 2 * self._n_choices])}

    def _import_model(self, saved_fields: dict[str, Any]) -> None:
        table = check_finite_array("table", saved_fields["table"], (self.size, 2 * self._n_choices))
        if not self.actions or table[:, self._n_choices :].min() < 0:
            raise AutomataError("actions must not be empty, nor a visit count in table negative")
        self._table = np.pad(table, ((0, 0), (0, (SECTION_COUNT - 2) * self._n_choices)))

    def _get_training_state(self) -> State:
        return super()._get_training_state() | {"options": self.options}

    def _set_training_state(self, state: State) -> None:
        super()._set_training_state(state)
        self.options = state["options"]
