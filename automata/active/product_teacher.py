"""The teacher of a product, and a simulator of products that does not expand their states."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from automata._core.active.query_cache import QueryCache
from automata.active.equivalence_oracles import EquivalenceOracle, RandomWp, Runner, TableShape
from automata.active.hypotheses import Hypothesis
from automata.active.membership_oracle import MembershipOracle
from automata.active.product_hypothesis import (
    Component,
    ProductHypothesis,
    ProductTestRunner,
    compose_components,
    get_components,
    join_stateless_components,
)
from automata.active.result import Evidence
from automata.active.teachers import OUTPUT_MODE_MISMATCH, MealyTeacher
from automata.data import Alphabet, Symbol
from automata.machines import Machine, Moore, Product, counterexample
from automata.machines.to_product import compute_dependencies, find_action_groups
from automata.runtime.arrays import Int32Array, Int64Array
from automata.runtime.errors import AutomataError


class ProductTeacher(MealyTeacher):
    """Teacher of a `Product` of Mealy machines."""

    def __init__(
        self, membership_oracle: MembershipOracle, check_cancelled: Callable[[], None]
    ) -> None:
        super().__init__(membership_oracle, None)
        self._check_cancelled = check_cancelled

    def build_model(self, hypothesis: Hypothesis) -> Machine:
        parts = [part for whole in get_components(hypothesis) for part in _split_component(whole)]
        parts.sort(key=lambda part: int(part.actions[0]))
        counts = compose_components(parts).check_consistency(self.cache).transition_counts
        return self._build_product(parts, counts)

    def _build_product(self, parts: Sequence[Component], counts: Int64Array | None) -> Product:
        components: list[Any] = [
            table.to_machine(
                Alphabet(self.actions.decode(actions), "action"),
                self.observations,
                None,
                None if counts is None else counts[: len(table.targets)].take(actions, axis=1),
            )
            for actions, table in parts
        ]
        observations = [symbol for component in components for symbol in component.observations]
        return Product(
            components,
            actions=self.actions,
            observations=Alphabet.from_used_symbols(observations, "observation"),
        )

    def compare_with_reference(
        self, hypothesis: Hypothesis, reference: Machine
    ) -> Int32Array | None:
        if isinstance(reference, Moore):
            raise AutomataError(OUTPUT_MODE_MISMATCH)
        is_flat = not isinstance(hypothesis, ProductHypothesis) and not isinstance(
            reference, Product
        )
        # The base class also reports missing actions.
        if is_flat or any(action not in reference.actions for action in self.actions):
            return super().compare_with_reference(hypothesis, reference)
        model = self._build_product(join_stateless_components(get_components(hypothesis)), None)
        word = counterexample(model, reference, actions=self.actions)
        return None if word is None else self.actions.encode(word)

    def create_runner(
        self, cache: QueryCache, hypothesis: Hypothesis, seed: int
    ) -> tuple[Runner, TableShape]:
        if not isinstance(hypothesis, ProductHypothesis):
            return super().create_runner(cache, hypothesis, seed)
        runner = ProductTestRunner(cache, hypothesis, seed, self._check_cancelled)
        runner.executor = self._create_pipeline(cache) or cache
        return runner, runner.shape

    def run_tests(
        self, hypothesis: Hypothesis, oracle: EquivalenceOracle, seed: int, evidence: Evidence
    ) -> Int32Array | None:
        # A complete suite runs on each component alone, so it cannot detect an interaction.
        if isinstance(hypothesis, ProductHypothesis) and oracle.is_complete:  # noqa: SIM102
            if (word := super().run_tests(hypothesis, RandomWp(), seed, evidence)) is not None:
                return word
        return super().run_tests(hypothesis, oracle, seed, evidence)


class ProductSimulator:
    """Simulates a product through `reset` and `step`, with one simulation per component."""

    def __init__(self, product: Product, actions: Alphabet) -> None:
        product.actions.encode(actions)
        self._simulations = [component.start() for component in product.components]
        self._steps: dict[Symbol, list[Callable[[Symbol], Symbol]]] = {}
        for component, simulation in zip(product.components, self._simulations, strict=True):
            for action in component.actions:
                self._steps.setdefault(action, []).append(simulation.step)

    def reset(self) -> None:
        """Reset every component."""
        for simulation in self._simulations:
            simulation.reset()

    def step(self, action: Symbol) -> Symbol:
        """Advance the components that have `action`, and return the first one's observation."""
        observations = [step(action) for step in self._steps[action]]
        return observations[0]


def _split_component(component: Component) -> Iterator[Component]:
    """Yield the independent parts of a component, which may have been pooled without a proof."""
    actions, (targets, outputs, _) = component
    depends_on = compute_dependencies(targets, outputs)
    for group in find_action_groups(depends_on | depends_on.T):
        tables = (np.ascontiguousarray(table[:, group]) for table in (targets, outputs))
        yield Component(actions[group], Hypothesis(next(tables), next(tables), None).minimize())
