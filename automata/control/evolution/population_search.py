"""A (mu + lambda) evolutionary algorithm with racing on common random numbers, and restarts."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from automata._core.control import fitness
from automata.control.evolution.genomes import MachineEncoding, NetworkEncoding
from automata.control.rollout import EnvironmentAdapter
from automata.runtime.arrays import Float64Array, Int64Array
from automata.runtime.budget import Budget
from automata.runtime.validation import require_table_fits

POPULATION_SIZE = 64
_N_PARENTS = 4
#: Per stage of a race, the number of members that remain and the episodes that each one adds.
_RACE_STAGES = (POPULATION_SIZE, 1), (32, 2), (16, 4), (8, 8)
_GENERATIONS_PER_VALIDATION = 5
#: Run i restarts after this many validations without improvement, times the i-th term of the ruler
#: sequence 1, 2, 1, 4, ...: short runs escape local optima, and long ones cross plateaus.
#: Longer runs also race on more episodes, which noisy returns require.
_MAX_STALLED_VALIDATIONS = 3
#: The search ends after this many runs without improvement.
_MAX_STALLED_RUNS = 24
_N_FINALISTS = 8


class PopulationSearch:
    """Evolves genomes, and retains in `incumbent` the best one on fixed validation episodes."""

    def __init__(
        self,
        adapter: EnvironmentAdapter,
        encoding: MachineEncoding | NetworkEncoding,
        discount: float,
        episodes: int,
        rng: np.random.Generator,
        budget: Budget,
    ) -> None:
        self.adapter = adapter
        self.encoding = encoding
        self.discount = discount
        self.rng = rng
        self.check_cancelled: Any = budget.check_cancelled
        self._budget = budget
        self.validation_seeds = self.draw_seeds(episodes)
        self.n_steps = 0
        #: A population of one, or None before the first validation.
        self.incumbent: Any = None
        self.incumbent_return = -np.inf
        self.curve: list[tuple[int, float]] = []
        #: The best genomes by validation return, each with the steps that its validation took.
        self._finalists: dict[float, tuple[Any, int]] = {}

    def run(self, steps: int, target_return: float) -> str:
        """Search, and return the reason for stopping."""
        n_runs = n_stalled_runs = 0
        while n_stalled_runs < _MAX_STALLED_RUNS:
            previous_return = self.incumbent_return
            n_runs += 1
            for _ in self._iterate_validations(steps, n_runs & -n_runs):
                if self.incumbent_return >= target_return:
                    return "target_return"
                if self.n_steps >= steps:
                    return "steps"
            n_stalled_runs = 0 if self.incumbent_return > previous_return else n_stalled_runs + 1
        return "stagnation"

    def select_finalist(self) -> None:
        """Compare the finalists on new episodes, in at most a tenth of the steps taken so far.

        The maximum of many validation returns favours a genome whose rare failures they missed.
        """
        genomes, step_counts = zip(*self._finalists.values(), strict=True)
        n_episodes = len(self.validation_seeds) * self.n_steps // (10 * sum(step_counts))
        if len(genomes) > 1 and n_episodes >= len(self.validation_seeds):
            seeds = self.draw_seeds(min(n_episodes, 100 * len(self.validation_seeds)))
            self.incumbent = max(
                genomes,
                key=lambda genome: self.compute_returns(
                    self.encoding.create_policy(genome), seeds
                ).mean(),
            )

    def draw_seeds(self, count: int) -> Int64Array:
        """Return new episode seeds, which legacy NumPy generators also accept."""
        return self.rng.integers(2**32, size=count)

    def compute_returns(
        self, policy: fitness.PopulationPolicy, seeds: Int64Array, members: Any = (0,)
    ) -> Float64Array:
        """Return `[member][seed]`, and count the steps."""
        returns, n_steps = fitness.compute_returns(
            self.adapter.get_kernel_environment(),
            policy,
            np.array(members, np.int64),
            seeds,
            self.adapter.max_steps,
            self.discount,
            self.check_cancelled,
        )
        self.n_steps += n_steps
        return returns

    def _iterate_validations(self, steps: int, run_scale: int) -> Iterator[None]:
        """Run one population until it stalls, and yield after each validation."""
        encoding: Any = self.encoding
        genomes = encoding.create_population(POPULATION_SIZE, self._count_observations(), self.rng)
        best_return, n_stalled, generation = -np.inf, 0, 0
        while n_stalled < _MAX_STALLED_VALIDATIONS * run_scale:
            self.check_cancelled()
            genomes = encoding.pad_population(genomes, self._count_observations())
            policy = encoding.create_policy(genomes)
            survivors = self._race_members(policy, run_scale.bit_length())
            if generation % _GENERATIONS_PER_VALIDATION == 0 or self.n_steps >= steps:
                mean_return = self._validate_member(genomes[survivors[:1]])
                n_stalled = 0 if mean_return > best_return else n_stalled + 1
                best_return = max(best_return, mean_return)
                yield
            parents = self.rng.choice(survivors, POPULATION_SIZE - _N_PARENTS)
            offspring = encoding.create_offspring(genomes, policy, parents, self.rng)
            genomes = np.concatenate([offspring, genomes[survivors]])
            generation += 1

    def _race_members(self, policy: fitness.PopulationPolicy, episode_factor: int) -> Int64Array:
        """Return the best members by successive halving, the best first."""
        members, totals = np.arange(POPULATION_SIZE), np.zeros(POPULATION_SIZE)
        for n_members, n_episodes in _RACE_STAGES:
            members = members[:n_members]
            totals[members] += self.compute_returns(
                policy, self.draw_seeds(episode_factor * n_episodes), members
            ).sum(axis=1)
            # Offspring precede parents and so win ties, which lets a population cross plateaus.
            members = members[np.argsort(-totals[members], kind="stable")]
        return members[:_N_PARENTS]

    def _validate_member(self, genome: Any) -> float:
        policy, initial_steps = self.encoding.create_policy(genome), self.n_steps
        mean_return = float(self.compute_returns(policy, self.validation_seeds).mean())
        self._finalists.setdefault(mean_return, (genome, self.n_steps - initial_steps))
        if len(self._finalists) > _N_FINALISTS:
            del self._finalists[min(self._finalists)]
        if mean_return > self.incumbent_return:
            self.incumbent, self.incumbent_return = genome, mean_return
            self.curve.append((self.n_steps, mean_return))
        self._budget.report_progress(
            f"{self.n_steps:,} steps, best mean return {self.incumbent_return:.3g}"
        )
        return mean_return

    def _count_observations(self) -> int:
        n_observations = len(self.adapter.codebook.symbols)
        require_table_fits(4 * POPULATION_SIZE, self.encoding.count_genes(n_observations))
        return n_observations
