"""The two genome encodings. A population is an array whose first axis is the member."""

from typing import Any

import numpy as np

from automata._core.control.fitness import MachinePolicy, NetworkPolicy
from automata.data import Alphabet
from automata.machines import Mealy
from automata.runtime.arrays import Float64Array, Int32Array, Int64Array
lazy from automata.neural import Layer, Network

_MUTATION_ROUNDS = 3
_SPLIT_PROBABILITY = 0.3
_DRIFT_PROBABILITY = 0.3


class MachineEncoding:
    """A genome is `[state][observation]` of (action, next state); see `MachinePolicy`."""

    def __init__(self, n_states: int, n_actions: int) -> None:
        self.n_states = n_states
        self.n_actions = n_actions

    def count_genes(self, n_observations: int) -> int:
        """Return the number of array entries per member."""
        return 2 * self.n_states * n_observations

    def create_population(
        self, size: int, n_observations: int, rng: np.random.Generator
    ) -> Int32Array:
        """Return random memoryless controllers. Mutation adds states."""
        genomes = pad_machines(np.zeros((size, self.n_states, 0, 2), np.int32), n_observations)
        genomes[..., 0] = rng.integers(self.n_actions, size=(size, 1, n_observations))
        return genomes

    def pad_population(self, genomes: Int32Array, n_observations: int) -> Int32Array:
        """Add genes for new observations, without changing any member's behaviour."""
        return pad_machines(genomes, n_observations)

    def create_policy(self, genomes: Int32Array) -> MachinePolicy:
        """Return the kernel that runs the members."""
        return MachinePolicy(genomes, self.n_actions)

    def create_offspring(
        self, genomes: Int32Array, policy: Any, parents: Int64Array, rng: np.random.Generator
    ) -> Int32Array:
        """Return a mutant of each of `parents`, changed on transitions that `policy` took."""
        offspring, is_used = genomes[parents], policy.is_used[parents]
        members = np.arange(len(parents))
        # Unused actions drift, so that a mutant that reaches a new transition tries each of them.
        drifts = ~is_used & (rng.random((len(parents), 1, 1)) < _DRIFT_PROBABILITY)
        offspring[drifts, 0] = rng.integers(self.n_actions, size=drifts.sum())
        for _ in range(_MUTATION_ROUNDS):
            states, observations = _sample_transitions(is_used[members], rng)
            # A split redirects a transition to a copy of its target, which is a neutral change,
            # so that the mutation below applies only after that transition.
            is_free = ~is_used[members].any(axis=2)
            splits = is_free.any(axis=1) & (rng.random(len(members)) < _SPLIT_PROBABILITY)
            split, copies = members[splits], is_free[splits].argmax(axis=1)
            targets = offspring[split, states[splits], observations[splits], 1]
            rows = offspring[split, targets]
            keeps_loops = rng.random((len(split), 1)) < 0.5
            is_loop = keeps_loops & (rows[..., 1] == targets[:, None])
            rows[..., 1] = np.where(is_loop, copies[:, None], rows[..., 1])
            offspring[split, copies], is_used[split, copies] = rows, is_used[split, targets]
            offspring[split, states[splits], observations[splits], 1] = copies
            states[splits] = copies
            observations[splits] = _sample_transitions(is_used[split, copies, None], rng)[1]

            genes = offspring[members, states, observations]
            changes_action = splits | (rng.random(len(members)) < 0.6) | (self.n_states == 1)
            genes[:, 0] += changes_action * rng.integers(1, max(self.n_actions, 2), len(members))
            genes[:, 1] += ~changes_action * rng.integers(1, max(self.n_states, 2), len(members))
            offspring[members, states, observations] = genes % (self.n_actions, self.n_states)
            members = members[rng.random(len(members)) < 0.4]
        return offspring


class NetworkEncoding:
    """A genome is `[row][unit]`: recurrent weights, the head, the biases, then input weights.

    The input is the observation's row of `embedding` or, if that is None, one-hot.
    """

    def __init__(self, n_units: int, n_actions: int, embedding: Float64Array | None) -> None:
        self.n_units = n_units
        self.embedding = embedding
        self._bias_row = n_units + n_actions

    def count_genes(self, n_observations: int) -> int:
        """Return the number of array entries per member."""
        return self.n_units * (self._bias_row + 1 + n_observations)

    def create_population(
        self, size: int, n_observations: int, rng: np.random.Generator
    ) -> Float64Array:
        """Return random networks, in which some units retain their sign."""
        n_inputs = n_observations if self.embedding is None else self.embedding.shape[1]
        genomes = rng.normal(size=(size, self._bias_row + 1 + n_inputs, self.n_units))
        genomes[:, : self.n_units] *= 0.1
        genomes[:, self._bias_row] *= 0.1
        units = np.arange(self.n_units)
        genomes[:, units, units] = 3.0 * rng.integers(2, size=(size, self.n_units))
        return genomes

    def pad_population(self, genomes: Float64Array, n_observations: int) -> Float64Array:
        """Add genes for new observations, without changing any member's behaviour."""
        n_missing = self._bias_row + 1 + n_observations - genomes.shape[1]
        if self.embedding is not None or not n_missing:
            return genomes
        return np.pad(genomes, ((0, 0), (0, n_missing), (0, 0)))

    def create_policy(self, genomes: Float64Array) -> NetworkPolicy:
        """Return the kernel that runs the members."""
        recurrent, head, biases, weights = self._split_genes(genomes)
        inputs = weights if self.embedding is None else self.embedding @ weights
        # The kernel uses the last row for observations that have no genes yet.
        inputs = np.concatenate([inputs + biases, biases], axis=1)
        return NetworkPolicy(inputs, recurrent.copy(), head.swapaxes(1, 2).copy())

    def create_offspring(
        self, genomes: Float64Array, policy: Any, parents: Int64Array, rng: np.random.Generator
    ) -> Float64Array:
        """Return a mutant of each of `parents`, with Gaussian noise of random scale and density."""
        offspring, shape = genomes[parents], (len(parents), 1, 1)
        density = (1 / offspring[0].size) ** rng.random(shape)
        scale = rng.uniform(0.5, 4, shape) / (density * offspring[0].size) ** 0.25
        noise = rng.normal(size=offspring.shape) * (rng.random(offspring.shape) < density)
        return np.asarray(np.clip(offspring + scale * noise, -8, 8))

    def build_network(
        self, genome: Float64Array, observations: Alphabet, actions: Alphabet
    ) -> Network:
        """Return `genome` as a transducer from `observations` to `actions`."""
        recurrent, head, biases, weights = self._split_genes(genome)
        layers = [Layer("tanh", weights.T, biases[0], recurrent.T), Layer("identity", head)]
        return Network(observations, layers, actions, embedding=self.embedding, is_system=True)

    def _split_genes(self, genomes: Float64Array) -> list[Float64Array]:
        return np.split(genomes, [self.n_units, self._bias_row, self._bias_row + 1], axis=-2)


def pad_machines(genomes: Int32Array, n_observations: int) -> Int32Array:
    """Extend `genomes` to `n_observations` with self-loops that select action 0."""
    size, n_states, n_columns, _ = genomes.shape
    if n_columns == n_observations:
        return genomes
    loops = np.zeros((size, n_states, n_observations - n_columns, 2), np.int32)
    loops[..., 1] = np.arange(n_states)[:, None]
    return np.concatenate([genomes, loops], axis=2)


def encode_machine(model: Mealy, observations: Alphabet, actions: Alphabet) -> Int32Array:
    """Return a total Mealy machine from `observations` to `actions` as a population of one."""
    genome = np.stack([actions.encode(model.observations)[model.outputs], model.targets], axis=2)
    return np.ascontiguousarray(genome[None, :, model.actions.encode(observations)], np.int32)


def _sample_transitions(is_used: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    """Return the state and the observation of one random used transition per member."""
    size, n_states, n_observations = is_used.shape
    keys = (rng.random(is_used.shape) * is_used).reshape(size, n_states * n_observations)
    states, observations = np.divmod(keys.argmax(axis=1), n_observations)
    return states, observations
