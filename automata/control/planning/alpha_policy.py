"""A POMDP policy represented by alpha vectors (Smallwood and Sondik, 1973)."""

import heapq
import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
lazy import networkx as nx

from automata._core.control import rollout
from automata.control.rollout import Actor, Codebook
from automata.data import Alphabet, Symbol
from automata.draw import Drawable
from automata.machines.validation import check_int_table, require_mapping
from automata.runtime.arrays import Float64Array, Int32Array
from automata.runtime.errors import AutomataError, LimitError, wrap_field_errors
from automata.runtime.limits import MAX_STEPS
from automata.runtime.mixins import DictEqualityMixin
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_float, check_int
from automata.stochastic import POMDP
from automata.stochastic.validation import check_distributions, check_finite_array
from automata.worlds.tasks import simulator
lazy from automata.draw.subgraph import Graph

# A simulated episode is truncated when discount ** steps falls below this.
_MIN_DISCOUNT_WEIGHT = 1e-5
_STEPS_PER_BATCH = 1_000_000


@pickle_as_record(
    "control.solution", "model discount vectors vector_actions upper_bound stopped_by"
)
@dataclass(frozen=True, eq=False, repr=False)
class Solution(Actor, DictEqualityMixin, Drawable):
    """The result of `solve`: a policy as alpha vectors, and bounds on the optimal value.

    Attributes
    ----------
    lower_bound, upper_bound
        Bounds on the optimal expected return from the start belief.
    vectors, vector_actions
        The alpha vectors `[vector][state]`, each at most the value of some policy, and the code of
        each vector's first action.
    stopped_by
        ``"precision"``, ``"timeout"``, ``"interrupt"`` or ``"memory"``.
    """

    representation: ClassVar[str] = "pomdp_solution"

    model: POMDP
    discount: float
    vectors: Float64Array
    vector_actions: Int32Array
    upper_bound: float
    stopped_by: str

    @property
    def actions(self) -> Alphabet:  # type: ignore[override]
        return self.model.actions

    @property
    def lower_bound(self) -> float:
        return float((self.vectors @ self.model.start).max())

    def value(self, belief: ArrayLike) -> float:
        """Return a lower bound on the optimal return from `belief`, a distribution over states."""
        return float(self._score_vectors(belief).max())

    def action(self, belief: ArrayLike) -> Symbol:
        """Return the policy's action for `belief`; `POMDP.update` computes the next belief."""
        return self.actions[int(self.vector_actions[self._score_vectors(belief).argmax()])]

    def simulate(self, episodes: int = 1_000, *, seed: int = 0) -> Float64Array:
        """Simulate the policy in its own model.

        Parameters
        ----------
        episodes
            The number of episodes.
        seed
            Seeds the simulation.

        Returns
        -------
        ndarray
            The discounted return of each episode.

        Raises
        ------
        LimitError
            If the discount is so close to 1 that an episode would exceed the step limit.
        """
        horizon = math.ceil(
            math.log(_MIN_DISCOUNT_WEIGHT) / math.log(max(self.discount, _MIN_DISCOUNT_WEIGHT))
        )
        if horizon > MAX_STEPS:
            raise LimitError(
                f"discount={self.discount} needs {horizon:,} steps per episode, which exceeds "
                f"MAX_STEPS={MAX_STEPS:,}"
            )
        batch_size, task = max(_STEPS_PER_BATCH // horizon, 1), simulator(self.model)
        batch_starts = range(0, check_int("episodes", episodes, 1, MAX_STEPS), batch_size)
        seeds = np.random.SeedSequence(check_int("seed", seed)).generate_state(len(batch_starts))
        logs = (
            self.evaluate(
                task, min(batch_size, episodes - batch_start), max_steps=horizon, seed=batch_seed
            )
            for batch_start, batch_seed in zip(batch_starts, seeds.tolist(), strict=True)
        )
        return np.concatenate([log.returns(self.discount) for log in logs])

    def to_networkx(self, *, max_nodes: int = 300) -> Graph:
        """Return the policy graph from the start belief.

        A node is an alpha vector, and its edges are those of the most probable belief that was
        found to reach it.

        Parameters
        ----------
        max_nodes
            The maximum number of nodes; the least probable ones are omitted.

        Returns
        -------
        MultiDiGraph
            Nodes have the attribute ``action``, and edges the observation as ``seen``.
        """
        model, max_nodes = self.model, check_int("max_nodes", max_nodes, min_value=1)
        nodes: dict[int, int] = {}
        edges: list[tuple[int, int, int]] = []
        heap = [(-1.0, 0, int((self.vectors @ model.start).argmax()), model.start)]
        while heap and len(nodes) < max_nodes:
            priority, _, vector, belief = heapq.heappop(heap)
            if vector in nodes:
                continue
            nodes[vector], action = len(nodes), self.vector_actions[vector]
            joint = belief @ model.transitions[action] * model.emissions[action].T
            probabilities = joint.sum(axis=1)
            possible = np.flatnonzero(probabilities)
            successors = (self.vectors @ joint[possible].T).argmax(axis=0).tolist()
            for observation, successor in zip(possible.tolist(), successors, strict=True):
                edges.append((vector, observation, successor))
                next_belief = joint[observation] / probabilities[observation]
                heapq.heappush(
                    heap,
                    (priority * probabilities[observation], len(edges), successor, next_belief),
                )
        graph: Graph = nx.MultiDiGraph(start=0, n_nodes=len({*nodes, *(edge[2] for edge in edges)}))
        for vector, node in nodes.items():
            name = self.actions[self.vector_actions[vector]]
            graph.add_node(node, label=str(name), action=name, start=not node)
        for vector, observation, successor in edges:
            if successor in nodes:
                name = model.observations[observation]
                graph.add_edge(nodes[vector], nodes[successor], label=str(name), seen=name)
            else:
                graph.nodes[nodes[vector]]["continues"] = True
        graph.graph["caption"] = "Take a node's action, then follow the arrow of what is seen."
        return graph

    def to_dict(self) -> dict[str, Any]:
        """Return the policy, its bounds and its model as JSON values."""
        return {
            "model": self.model.to_dict(),
            "discount": self.discount,
            "vectors": self.vectors.tolist(),
            "vector_actions": self.vector_actions.tolist(),
            "upper_bound": self.upper_bound,
            "stopped_by": self.stopped_by,
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        """Validate and rebuild what `to_dict` returned."""
        with wrap_field_errors():
            model = POMDP.from_dict(dict(require_mapping(fields["model"], "model")))
            vectors = check_finite_array("vectors", fields["vectors"], (None, model.size))
            shape, n_actions = (len(vectors),), len(model.actions)
            actions = check_int_table(
                fields["vector_actions"], shape, 0, n_actions, "vector_actions"
            )
            discount = check_float("discount", fields["discount"], max_value=1)
            if discount == 1:
                raise AutomataError("the discount of a solution must be below 1")
            upper, reason = float(fields["upper_bound"]), str(fields["stopped_by"])
        return cls(model, discount, vectors, actions.astype(np.int32), upper, reason)

    def __repr__(self) -> str:
        return (
            f"<Solution: value between {self.lower_bound:.6g} and {self.upper_bound:.6g}, "
            f"{len(self.vectors):,} vectors, stopped by {self.stopped_by}>"
        )

    def _score_vectors(self, belief: ArrayLike) -> Float64Array:
        return np.asarray(self.vectors @ check_distributions("belief", belief, (self.model.size,)))

    def _create_codebook(self) -> Codebook:
        return Codebook(self.model.observations)

    def _create_greedy_policy(self, codebook: Codebook, seed: int) -> rollout.Policy:
        model = self.model
        n_actions, n_states, n_observations = model.emissions.shape
        # The last row applies to every observation outside the model's alphabet. The last table
        # applies before the first action, and ignores the observation.
        emissions = np.zeros((n_actions + 1, n_observations + 1, n_states))
        emissions[:-1, :-1] = model.emissions.swapaxes(1, 2)
        emissions[-1] = 1
        values = np.ascontiguousarray(self.vectors.T)
        return rollout.BeliefPolicy(
            model.start, model.transitions, emissions, values, self.vector_actions, 0.0, seed
        )
