"""`learn`: active learning of a model from membership and equivalence queries."""

import threading
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial

from automata._core.active.sul import SUL, BudgetExhausted
from automata.active.change_listing import list_changes
from automata.active.equivalence_oracles import (
    EquivalenceOracle,
    Oracle,
    Oracles,
    RandomWalk,
    RandomWp,
    parse_oracles,
)
from automata.active.errors import CacheInvalidated, NotConnectedError
from automata.active.experiment import Experiment
from automata.active.instance_pool import InstancePool
from automata.active.journal import Journal
from automata.active.learner_selection import select_learner
from automata.active.learners import ALGORITHMS
from automata.active.learning_loop import LearningLoop
from automata.active.membership_oracle import MembershipOracle
from automata.active.object_adapter import Step
from automata.active.product_teacher import ProductSimulator, ProductTeacher
from automata.active.reference_tables import resolve_representation
from automata.active.replay import replay_sample, replay_transitions
from automata.active.resetless_diversity import ResetlessDiversityTeacher
from automata.active.resetless_mealy import ResetlessMealyTeacher
from automata.active.result import Evidence, Learned
from automata.active.stochastic_learner import TOLERANCES, StochasticLearner
from automata.active.sul import (
    GrowingAlphabet,
    SystemLike,
    detect_output_mode,
    is_function,
    resolve_system,
)
from automata.active.teachers import DiversityTeacher, MealyTeacher, Teacher
from automata.data import Data, Symbol
from automata.machines import Diversity, Machine, Moore, Product
from automata.runtime.budget import Budget, Cancelled
from automata.runtime.errors import AutomataError
from automata.runtime.files import FilePath
from automata.runtime.limits import MAX_TABLE_ENTRIES
from automata.runtime.validation import check_choice, check_int, get_thread_count

REPRESENTATIONS = "mealy", "moore", "dfa", "diversity", "product", *TOLERANCES

_DETERMINISM_CHECK_LENGTH = 20


def learn(
    system: SystemLike,
    actions: Iterable[Symbol] | None = None,
    *,
    step: Step | None = None,
    algorithm: str = "lsharp",
    oracle: Oracles = None,
    representation: str | None = None,
    reference: Machine | None = None,
    reset: bool = True,
    data: Data | None = None,
    journal: FilePath | None = None,
    retries: int = 60,
    confidence: float | None = None,
    tolerance: float | None = None,
    n_jobs: int = 1,
    max_queries: int | None = None,
    max_steps: int | None = None,
    max_states: int = 10_000,
    timeout: float | None = None,
    seed: int = 0,
    progress: bool | None = None,
    stop: threading.Event | None = None,
) -> Learned:
    """Learn a model of a system by queries, until the oracle finds no counterexample.

    Parameters
    ----------
    system
        An object with ``reset()`` and ``step(action) -> observation``; a function from a tuple of
        actions to its label, or to a list of observations; a Gymnasium environment; a `Program`;
        a `Server`; a model; an object with ``reset()`` whose methods are the actions; or a class or
        a function without arguments that makes one of these, which then needs no ``reset()``.
    actions
        The input alphabet. By default ``system.actions``.
    step
        ``step(object, action)`` returns the observation. By default it is the object's own
        ``step``. Without one, the action ``"pop"`` calls ``pop()`` or reads that attribute, and
        ``("push", 1)`` calls ``push(1)``. An exception is observed as the name of its class, unless
        the object's own ``step`` raised it.
    algorithm
        ``"lsharp"`` (L#, which needs the fewest queries), ``"ttt"`` (TTT) or ``"lstar"`` (L*).
    oracle
        The equivalence oracle: `RandomWp` (the default), `RandomWalk`, `W`, `Wp`, a name such as
        ``"wp:2"``, a model of the system, or a function from a hypothesis to a counterexample or
        None. The oracles in a list are queried in order.
    representation
        ``"mealy"``, ``"moore"``, ``"dfa"``, ``"diversity"``, or ``"product"`` for a system of
        independent components. By default that of a model or of `reference`, a classifier for a
        function that returns labels, and otherwise ``"mealy"``. For a classifier, ``reset()`` must
        return the label of the empty word. ``"nondeterministic"`` and ``"stochastic"`` learn a
        system with random outputs, as a `stochastic.ProbabilisticAutomaton` with actions.
    reference
        An older model of the system. It is tested and repaired instead of learned again, and
        ``result.changes`` lists the differences. A wrong reference only costs queries.
    reset
        If False, learn from one continuing run. Every state must be reachable from every other.
    data
        Recorded `Traces`, or a `Sample`, whose words need no query. Some are replayed before a
        test method relies on them.
    journal
        A file that logs every query. A later call with the same file replays a sample of the runs,
        and discards them all if the system has changed.
    retries
        The maximum number of repetitions of a word, after the first conflicting output. With 0,
        the first conflict is an error.
    confidence, tolerance
        For a nondeterministic or stochastic system. With probability `confidence` (0.95), the model
        has every output whose probability is at least `tolerance` (0.05; 0.02 if stochastic), and
        a stochastic model's probabilities are within `tolerance`, provided its states are right.
    n_jobs
        The number of instances, each in its own thread, or -1 for one per CPU. Above 1, `system`
        must be a factory, a `Program` or a `Server`. The model does not depend on it.
    max_queries, max_steps, max_states, timeout, stop
        Limits that end the call with the best hypothesis so far. A query is one run from a reset.
    seed
        The seed of the learner and of the random tests.
    progress
        Whether to show progress. By default it is shown in a terminal.

    Returns
    -------
    Learned
        The model, the query counts and the evidence for equivalence.

    Raises
    ------
    NondeterminismError
        If a word has two outputs and neither has a clear majority.
    NotConnectedError
        If, with ``reset=False``, the system cannot return to some of its states.

    Examples
    --------
    >>> learn(lambda word: word.count("a") % 3 == 0, "ab", oracle="wp:2").guarantee
    'complete up to 2 extra states: right unless the system needs more than 5 states'
    """
    seed = check_int("seed", seed)
    with Budget(timeout, stop, progress) as budget, ExitStack() as cleanup:
        pool = None
        if (instance_count := get_thread_count(n_jobs)) == 1 or isinstance(system, Machine):
            system, alphabet = resolve_system(system, actions, seed, step, reset=reset)
        elif reset:
            pool = cleanup.enter_context(closing(InstancePool(instance_count)))
            system, alphabet = pool.create_instances(system, actions, seed, step)
        else:
            raise AutomataError(f"n_jobs={n_jobs} requires reset=True: one run has one instance")
        check_choice("algorithm", algorithm, ALGORITHMS)
        if representation is not None:
            check_choice("representation", representation, REPRESENTATIONS)
        elif isinstance(system, Moore | Diversity):
            representation = system.representation
        if representation in TOLERANCES:
            _validate_stochastic_options(representation, algorithm, reference, reset, data, journal)
        elif confidence is not None or tolerance is not None:
            raise AutomataError(
                'confidence and tolerance require representation="nondeterministic" or "stochastic"'
            )
        if reference is not None:
            representation = resolve_representation(reference, alphabet, representation, reset)
        if representation == "product" and isinstance(system, Product):
            system = ProductSimulator(system, alphabet)
        max_states = min(check_int("max_states", max_states, 1), MAX_TABLE_ENTRIES // len(alphabet))
        is_diversity = representation == "diversity"
        oracles = parse_oracles(oracle, RandomWalk() if is_diversity and not reset else RandomWp())
        if not reset:
            _validate_resetless_options(representation, oracles, data, journal, max_queries)
        observations = GrowingAlphabet(boolean_only=representation == "dfa")
        query_log = None if journal is None else Journal(journal)
        is_labelled = representation in ("moore", "dfa")
        probe_count = 0
        if representation is None and is_function(system) and reset:
            if query_log is not None and query_log.output_mode is not None:
                is_labelled = query_log.output_mode != "steps"
            else:
                assert callable(system)
                system, is_labelled = detect_output_mode(system)
                probe_count = 0 if is_labelled else 1
        experiment = Experiment(system, alphabet, observations, is_labelled, budget, cleanup)
        experiment.set_budgets(max_queries, max_steps)
        sul = experiment.sul
        sul.query_count += probe_count
        if pool is not None:
            experiment.attach_pool(pool)
        if representation in TOLERANCES:
            experiment.connect_stepwise(representation)
            learner = StochasticLearner(
                sul,
                representation,
                oracles,
                confidence,
                tolerance,
                max_states,
                seed,
                experiment.progress,
            )
            experiment.progress.format_status = lambda: _format_status(
                learner.hypothesis.n_states, sul
            )
            return learner.run(alphabet, observations)
        teacher: Teacher
        membership_oracle = None
        needs_validation = False
        if reset:
            membership_oracle = experiment.create_membership_oracle(
                retries,
                seed,
                allow_native=data is None and query_log is None,
                enumerate_states=not is_diversity,
            )
            # A test that runs ahead may be wasted, which would make a budget depend on n_jobs.
            if max_queries is None and max_steps is None and not isinstance(system, Machine):
                membership_oracle.pool = pool
            if data is not None:
                membership_oracle.add_data(data)
            if query_log is not None:
                membership_oracle.attach_journal(query_log)
            needs_validation = _replay_records(membership_oracle, oracles, seed)
            if is_diversity:
                teacher = DiversityTeacher(membership_oracle, experiment.progress)
            elif representation == "product":
                teacher = ProductTeacher(membership_oracle, experiment.progress)
            else:
                teacher = MealyTeacher(membership_oracle, representation)
        else:
            teacher_type = ResetlessDiversityTeacher if is_diversity else ResetlessMealyTeacher
            recorder = experiment.create_trace_recorder(max_states)
            teacher = teacher_type(recorder, seed, experiment.progress)
        create_learner = select_learner(
            algorithm, max_states, representation, reference, teacher, experiment.progress
        )
        loop = LearningLoop(teacher, sul, create_learner, oracles, seed)
        if membership_oracle is not None and needs_validation:
            loop.validate_hypothesis = partial(
                replay_transitions, membership_oracle, teacher, experiment.progress
            )
        experiment.progress.format_status = lambda: _format_status(loop.n_states, sul)
        hypothesis, stopped_by = loop.run()
        experiment.progress.format_status = str
        model = teacher.build_model(hypothesis)
        evidence = loop.evidence
        if membership_oracle is not None:
            evidence.label_agreement = membership_oracle.compute_agreement(
                hypothesis, model.observations
            )
            evidence.recorded_runs = membership_oracle.recorded_run_count
            if not sul.query_count and not evidence.exact:
                evidence.extra_states = None
                evidence.tests = 0
            if stopped_by == "states":
                # Random outputs are indistinguishable from new states until a word is repeated.
                with suppress(CacheInvalidated, BudgetExhausted, Cancelled):
                    membership_oracle.confirm_word([0] * _DETERMINISM_CHECK_LENGTH)
        result = Learned(
            model=model,
            algorithm=algorithm,
            evidence=evidence,
            stopped_by=stopped_by,
            queries=sul.query_count,
            steps=sul.step_count,
            test_queries=loop.test_queries,
            test_steps=loop.test_steps,
            history=tuple(loop.history),
            reset=bool(reset),
            start_known=teacher.is_start_known,
            learning_seconds=loop.learning_seconds,
        )
        if membership_oracle is not None:
            result = replace(
                result,
                outvoted=membership_oracle.voter.outvoted_count,
                recalled=membership_oracle.n_recalled,
                replayed=membership_oracle.n_replayed,
                discarded=membership_oracle.n_discarded,
            )
    if reference is not None and stopped_by == "oracle":
        result = replace(result, changes=list_changes(reference, model))
    if teacher.is_start_unreachable and stopped_by == "oracle":
        raise NotConnectedError(
            f"a model with {result.model.size_text} explains the system's current behaviour, but "
            f"not its first steps. Either some states are no longer reachable, and learning them "
            f"needs reset=True, or they are too rare for the oracle's tests to reach",
            replace(result, evidence=Evidence(tests=evidence.tests)),
        )
    return result


def _format_status(n_states: int, sul: SUL) -> str:
    return f"{n_states:,} found, {sul.query_count:,} queries, {sul.step_count:,} steps"


def _validate_stochastic_options(
    representation: str,
    algorithm: str,
    reference: Machine | None,
    reset: bool,
    data: Data | None,
    journal: FilePath | None,
) -> None:
    options = {
        "algorithm": algorithm != "lsharp",
        "reference": reference is not None,
        "reset=False": not reset,
        "data": data is not None,
        "journal": journal is not None,
    }
    if unsupported := [name for name, is_set in options.items() if is_set]:
        raise AutomataError(
            f"representation={representation!r} does not support {' or '.join(unsupported)}"
        )


def _replay_records(membership_oracle: MembershipOracle, oracles: list[Oracle], seed: int) -> bool:
    """Replay a sample of the journal and of the data; return whether either needs validation."""
    # An oracle's model is compared with the hypothesis directly, so its guarantee uses neither.
    if any(isinstance(oracle, Machine) for oracle in oracles):
        return False
    caches = [membership_oracle.cache.journal_cache] if membership_oracle.n_recalled else []
    if any(isinstance(oracle, EquivalenceOracle) for oracle in oracles):
        caches.append(membership_oracle.data_cache)
    for cache in filter(None, caches):
        replay_sample(membership_oracle, cache, seed)
    return any(caches)


def _validate_resetless_options(
    representation: str | None,
    oracles: list[Oracle],
    data: Data | None,
    journal: FilePath | None,
    max_queries: int | None,
) -> None:
    if representation in ("moore", "dfa", "product"):
        raise AutomataError(
            f"representation={representation!r} requires reset=True: each query must start in the "
            f"initial state"
        )
    if data is not None or journal is not None:
        raise AutomataError(
            "data and journal require reset=True: their runs start in the initial state"
        )
    if max_queries is not None:
        raise AutomataError("max_queries requires reset=True; use max_steps to limit a single run")
    oracle_type = RandomWalk if representation == "diversity" else EquivalenceOracle
    if not all(isinstance(oracle, oracle_type | Machine) for oracle in oracles):
        allowed_text = "RandomWalk" if representation == "diversity" else "a test method"
        raise AutomataError(f"with reset=False, the oracle must be {allowed_text} or a model")
