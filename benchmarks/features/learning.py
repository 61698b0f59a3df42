"""Passive and active learning of deterministic models, and conformance testing."""

from functools import partial

import aalpy
from aalpy.oracles.WpMethodEqOracle import WpMethodEqOracle
from active_learning import AALPY_OPTIONS, BASELINES, PythonSystem
from instances import add_noise, create_minimal_machine, sample_labelled_words
from passive import infer, run_aalpy_edsm

import automata as am
from automata import testing
from features.data import create_protocol, sample_traces
from features.timing import BaselineProgram, FeatureRegistry, Job

FEATURES = FeatureRegistry()


@FEATURES.add("`infer`, episodes", 20_000, "{} steps")
def bench_infer_episodes(input_size, seed):
    am.write_data(data := sample_traces(input_size, seed), "log.csv")
    return Job(partial(infer, data), command="infer log.csv -o model.json")


@FEATURES.add("`infer`, one trace", 20_000, "{} steps")
def bench_infer_single_trace(input_size, seed):
    return Job(
        partial(
            infer,
            am.worlds.sample(create_minimal_machine("mealy", 20, seed), 1, input_size, seed=seed),
        )
    )


@FEATURES.add("`infer`, a 10-bit register", 3_000, "{} steps")
def bench_infer_register(input_size, seed):
    return Job(partial(infer, am.worlds.sample(am.worlds.register(10), 1, input_size, seed=seed)))


@FEATURES.add("`infer`, 2% noise", 5_000, "{} steps")
def bench_infer_noisy(input_size, seed):
    return Job(
        partial(infer, add_noise(sample_traces(input_size, seed, 10), 0.02, seed), noise=True)
    )


@FEATURES.add("`infer`, a proof of 8 states", 80, "{} words")
def bench_proof(input_size, seed):
    am.write_data(
        sample_labelled_words(create_minimal_machine("dfa", 8, seed), input_size, seed), "words.txt"
    )
    baseline = BaselineProgram(
        "from dfainductor import cli; cli()", "-i words.txt -s cadical153 -b TIGHTBFS"
    )
    call = partial(infer, am.read_data("words.txt"), prove=True)
    return Job(call, {"dfainductor": baseline}, "infer words.txt --prove")


@FEATURES.add("`edsm`", 300, "{} words")
def bench_edsm(input_size, seed):
    data = sample_labelled_words(create_minimal_machine("dfa", 16, seed), input_size, seed)
    return Job(
        partial(am.merging.edsm, data, progress=False), {"AALpy": partial(run_aalpy_edsm, data)}
    )


@FEATURES.add("`rpni`", 300, "{} words")
def bench_rpni(input_size, seed):
    data = sample_labelled_words(create_minimal_machine("dfa", 16, seed), input_size, seed)
    pairs = [(tuple(word), label) for word, label in data]
    baselines = {"AALpy": partial(aalpy.run_RPNI, pairs, "dfa", print_info=False)}
    return Job(lambda: am.merging.rpni(am.Sample(pairs), progress=False), baselines)


@FEATURES.add("`OnlineLearner`", 300, "{} steps")
def bench_online_learner(input_size, seed):
    world = am.worlds.stutter(3)
    steps = am.worlds.sample(world, 1, input_size, seed=seed)[0]

    def run_learner():
        learner = am.OnlineLearner(world.actions, world.observations)
        for action, observation in steps:
            learner.predict(action)
            learner.observe(action, observation)

    return Job(run_learner)


@FEATURES.add("`learn`, L#", 10, "{} states", "lsharp")
@FEATURES.add("`learn`, TTT", 30, "{} states", "ttt")
@FEATURES.add("`learn`, L*", 30, "{} states", "lstar")
def bench_learn(input_size, seed, algorithm):
    """Both libraries step the same Python object and use an exact equivalence oracle."""
    model = create_protocol(input_size, seed).minimize()
    actions = list(model.actions)
    reference = am.to_aalpy(model)
    python_system = PythonSystem(model)

    def run_baseline():
        system = aalpy.AutomatonSUL(python_system.machine)
        oracle = aalpy.PerfectKnowledgeEqOracle(actions, system, reference)
        BASELINES[algorithm](actions, system, oracle, **AALPY_OPTIONS)

    call = partial(am.active.learn, python_system, actions, algorithm=algorithm, oracle=model)
    return Job(call, {"AALpy": run_baseline})


@FEATURES.add("`learn`, with random tests", 10, "{} states")
def bench_learn_random_tests(input_size, seed):
    am.save(model := create_protocol(input_size, seed), "model.json")
    return Job(partial(am.active.learn, model), command="learn --simulate model.json")


@FEATURES.add("`learn`, with no reset", 5, "{} states")
def bench_learn_resetless(input_size, seed):
    model = create_protocol(input_size, seed)
    return Job(lambda: am.active.learn(PythonSystem(model), model.actions, reset=False))


@FEATURES.add("`check`, Wp", 10, "{} states")
def bench_check(input_size, seed):
    am.save(model := create_protocol(input_size, seed).minimize(), "model.json")
    actions = list(model.actions)
    reference = am.to_aalpy(model)
    python_system = PythonSystem(model)
    reference.compute_prefixes()

    def run_baseline():
        system = aalpy.AutomatonSUL(python_system.machine)
        assert WpMethodEqOracle(actions, system, model.size + 1).find_cex(reference) is None

    command = "check model.json --oracle wp:1 --simulate model.json"
    return Job(
        partial(am.active.check, model, python_system, "wp:1"), {"AALpy": run_baseline}, command
    )


@FEATURES.add("`suite`", 30, "{} states")
def bench_suite(input_size, seed):
    am.save(model := create_protocol(input_size, seed), "model.json")
    return Job(partial(am.active.suite, model), command="suite model.json -o tests.csv")


@FEATURES.add("`assert_conforms`", 10, "{} states")
def bench_assert_conforms(input_size, seed):
    model = create_protocol(input_size, seed)
    return Job(partial(testing.assert_conforms, model, model.start, seed=seed))
