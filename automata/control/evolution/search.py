"""`evolve`: the search, and the reduction of its best genome to a small Mealy machine."""

import math
import threading
from functools import cache
from typing import Any

import numpy as np

from automata._core.control import fitness, rollout
from automata.control.episodes import Episodes
from automata.control.evolution.genomes import MachineEncoding, NetworkEncoding, encode_machine
from automata.control.evolution.population_search import PopulationSearch
from automata.control.evolution.result import Evolution
from automata.control.real_observations import (
    SAMPLE_STEPS,
    BinCodebook,
    compute_thresholds,
    stack_observations,
)
from automata.control.rollout import (
    DEFAULT_MAX_STEPS,
    Codebook,
    EnvironmentAdapter,
    EnvironmentLike,
    get_actions,
)
from automata.data import Traces
from automata.machines import Mealy
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import AutomataError, LimitError
from automata.runtime.limits import MAX_POLICY_SIZE, MAX_QUANTIZER_CELLS, MAX_STEPS
from automata.runtime.validation import check_float, check_int, check_random_state
from automata.worlds.tasks import Task, draw_kernel_seed
lazy from automata.merging import edsm
lazy from automata.neural import extract

_DEFAULT_TASK_STEPS = 50_000_000
_DEFAULT_PYTHON_STEPS = 2_000_000
_MAX_TRACE_STEPS = 20_000
# Random steps with more distinct float observations than this indicate a continuous space.
_MAX_FLOAT_SYMBOLS = 100


def evolve(
    environment: EnvironmentLike,
    n_states: int = 4,
    *,
    n_units: int | None = None,
    n_bins: int = 2,
    steps: int | None = None,
    target_return: float | None = None,
    discount: float = 1.0,
    episodes: int = 200,
    max_steps: int = DEFAULT_MAX_STEPS,
    seed: int = 0,
    timeout: float | None = None,
    progress: bool | None = None,
    stop: threading.Event | None = None,
) -> Evolution:
    """Search for a finite-state controller of high mean return, by an evolutionary algorithm.

    Parameters
    ----------
    environment
        A `worlds.Task`, a Gymnasium environment with discrete actions, or a compatible object.
    n_states
        The maximum number of states of the controller.
    n_units
        Evolve an Elman network of this many units instead, and extract the controller from it.
    n_bins
        Quantize each dimension of real observations into this many bins, which random steps visit
        equally often.
    steps
        Stop after the generation that reaches this many environment steps. By default 50,000,000
        for a `Task`, which runs in the kernel, and otherwise 2,000,000. Selecting among the best
        controllers then takes up to a tenth more.
    target_return
        Stop at this mean return. By default, with ``discount=1``, a Gymnasium environment's
        ``spec.reward_threshold``; ``math.inf`` ignores that.
    discount
        The discount factor of the return.
    episodes
        The number of episodes that validate a generation's best member, and that test the result.
    max_steps
        The length at which an episode is truncated.
    seed
        Seeds the search and the episodes.
    timeout, stop, progress
        As for `infer`. They end the search; its best controller is then still reduced and tested.

    Returns
    -------
    Evolution
        The controller, as `model`, and its measured return.

    Raises
    ------
    LimitError
        If `timeout` or `stop` ends the search before the first generation is validated.
    AutomataError
        If the environment has no discrete actions, or returns an invalid value.

    Examples
    --------
    >>> from automata import worlds
    >>> evolve(worlds.t_maze(3), n_states=2, target_return=4)
    <Evolution: 2 states, mean return 4 ± 0, stopped by target_return>
    """
    actions, rng = get_actions(environment), check_random_state(seed)
    n_states = check_int("n_states", n_states, 1, MAX_POLICY_SIZE)
    n_bins = check_int("n_bins", n_bins, 2, MAX_QUANTIZER_CELLS)
    episodes = check_int("episodes", episodes, 2, MAX_STEPS)
    discount = check_float("discount", discount, max_value=1)
    default_steps = _DEFAULT_TASK_STEPS if type(environment) is Task else _DEFAULT_PYTHON_STEPS
    steps = check_int("steps", default_steps if steps is None else steps, min_value=1)
    if target_return is None and discount == 1:
        target_return = getattr(getattr(environment, "spec", None), "reward_threshold", None)
    target_return = check_float(
        "target_return", math.inf if target_return is None else target_return, -math.inf, math.inf
    )
    if n_units is not None:
        n_units = check_int("n_units", n_units, 1, MAX_POLICY_SIZE)
        if len(actions) == 1:
            raise AutomataError("n_units requires an environment with at least 2 actions")
    with Budget(timeout, stop, progress) as budget:
        search = None
        try:
            codebook = _create_codebook(environment, n_bins, max_steps, rng, budget)
            encoding: MachineEncoding | NetworkEncoding = MachineEncoding(n_states, len(actions))
            if n_units is not None:
                encoding = NetworkEncoding(n_units, len(actions), _compute_embedding(codebook))
            adapter = EnvironmentAdapter(environment, actions, codebook, rng, max_steps)
            search = PopulationSearch(adapter, encoding, discount, episodes, rng, budget)
            stopped_by = search.run(steps, target_return)
            if stopped_by != "target_return":
                search.select_finalist()
        except Cancelled as cancellation:
            stopped_by = cancellation.reason
    if search is None or search.incumbent is None:
        raise LimitError(
            f"the {stopped_by} occurred before one generation was validated; increase timeout, or "
            f"lower episodes or max_steps"
        )
    search.check_cancelled = None
    return _build_result(search, n_states, stopped_by)


def _create_codebook(
    environment: Any, n_bins: int, max_steps: int, rng: np.random.Generator, budget: Budget
) -> Codebook:
    """Return a quantizer for real observations, or the observations known in advance."""
    if type(environment) is Task:
        return Codebook(environment.observations)
    space: Any = getattr(environment, "observation_space", None)
    if hasattr(space, "start") and getattr(space, "shape", None) == () and space.n <= SAMPLE_STEPS:
        return Codebook(range(int(space.start), int(space.start + space.n)))
    actions = get_actions(environment)
    log = EnvironmentAdapter(environment, actions, Codebook(), rng, max_steps).collect_episodes(
        rollout.Policy(len(actions), 1.0, draw_kernel_seed(rng)),
        SAMPLE_STEPS,
        check_cancelled=budget.check_cancelled,
    )
    first = log.observations[0]
    has_floats = float in map(type, first if isinstance(first, tuple) else (first,))
    if has_floats and len(log.observations) > _MAX_FLOAT_SYMBOLS:
        vectors = stack_observations(log.observations)[log.observation_codes]
        return BinCodebook(compute_thresholds(vectors, n_bins))
    return Codebook(log.observations)


def _compute_embedding(codebook: Codebook) -> Any:
    """Return a network's inputs: bin indices scaled to [-1, 1], or None for one-hot inputs."""
    if not isinstance(codebook, BinCodebook):
        return None
    indices = np.array(codebook.symbols, float)
    return 2 * indices / np.maximum(indices.max(axis=0), 1) - 1


def _build_result(search: PopulationSearch, n_states: int, stopped_by: str) -> Evolution:
    """Select the best machine for the incumbent, with ties to the smallest, and test it."""
    adapter, encoding, n_steps = search.adapter, search.encoding, search.n_steps
    incumbent_policy = encoding.create_policy(search.incumbent)
    n_episodes = len(search.validation_seeds)

    def sample_traces(policy: rollout.Policy) -> Traces:
        return _convert_log(adapter.collect_episodes(policy, _MAX_TRACE_STEPS, 10 * n_episodes))

    traces = sample_traces(incumbent_policy)
    observations, actions = adapter.codebook.alphabet, adapter.actions
    genome = encoding.pad_population(search.incumbent, len(observations))[0]
    # State merging on the visited transitions alone removes the states that only unused genes need.
    candidates: list[Any] = [edsm(traces, "mealy", rounds=2)]

    def create_policy(model: Mealy) -> fitness.MachinePolicy:
        return fitness.MachinePolicy(encode_machine(model, observations, actions), len(actions))

    def validate_policy(policy: fitness.PopulationPolicy) -> float:
        return float(search.compute_returns(policy, search.validation_seeds).mean())

    @cache
    def score_model(model: Mealy) -> tuple[float, int]:
        is_allowed = model.size <= n_states
        return validate_policy(create_policy(model)) if is_allowed else -math.inf, -model.size

    network = None
    if isinstance(encoding, NetworkEncoding):
        network = encoding.build_network(genome, observations, actions)
        if score_model(candidates[0])[0] < validate_policy(incumbent_policy):
            extraction = extract(network, traces, max_states=n_states, effort=0.1)
            candidates += [candidate.model for candidate in extraction.candidates]
    else:
        candidates.append(Mealy.from_arrays(observations, actions, genome[..., 1], genome[..., 0]))
    model: Mealy = max((candidate.minimize() for candidate in candidates), key=score_model)
    if network is not None:
        own_traces = sample_traces(create_policy(model))
        traces = own_traces if len(adapter.codebook.symbols) == len(observations) else traces
    seeds = search.draw_seeds(n_episodes)
    returns = search.compute_returns(create_policy(model), seeds)
    return Evolution(
        model.with_support(traces),
        float(returns.mean()),
        float(returns.std(ddof=1)) / math.sqrt(n_episodes),
        network,
        None if network is None else float(search.compute_returns(incumbent_policy, seeds).mean()),
        getattr(adapter.codebook, "thresholds", None),
        search.curve,
        n_steps,
        stopped_by,
    )


def _convert_log(log: Episodes) -> Traces:
    """Return the policy's behaviour in `log`: observations as inputs, and actions as outputs."""
    return Traces.from_codes(
        log.observations,
        log.actions,
        log.observation_codes[log.arrivals - 1],
        log.action_codes[log.arrivals],
        np.append(0, log.lengths.cumsum()),
    )
