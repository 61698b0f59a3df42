"""Running, comparing, converting, saving and drawing deterministic models."""

import pickle
from functools import partial

import aalpy
import numpy as np
from aalpy.utils import bisimilar, load_automaton_from_file, save_automaton_to_file
from instances import create_minimal_machine

import automata as am
from features.data import create_protocol, sample_traces
from features.timing import CallWithSetup, FeatureRegistry, Job

FEATURES = FeatureRegistry()


def duplicate_states(model: am.Mealy, seed: int) -> am.Mealy:
    """Return an equivalent machine with two copies of each state."""
    targets, outputs = np.tile(model.targets, (2, 1)), np.tile(model.outputs, (2, 1))
    targets += model.size * np.random.default_rng(seed).integers(2, size=targets.shape, dtype="i4")
    return am.Mealy.from_arrays(model.actions, model.observations, targets, outputs)


def copy_model(model):
    return type(model).from_dict(model.to_dict())


@FEATURES.add("`run`, one word", 10_000, "{} steps")
def bench_run(input_size, seed):
    model = create_protocol(30, seed)
    word = [action for action, _ in am.worlds.sample(model, 1, input_size, seed=seed)[0]]
    baseline = am.to_aalpy(model)
    baselines = {"AALpy": partial(baseline.execute_sequence, baseline.initial_state, word)}
    return Job(partial(model.run, word), baselines)


@FEATURES.add("`run`, a call for each word of 20", 500, "{} words")
def bench_run_words(input_size, seed):
    model = create_protocol(30, seed)
    data = sample_traces(20 * input_size, seed)
    words = [[action for action, _ in episode] for episode in data]
    baseline = am.to_aalpy(model)
    am.save(model, "model.json")
    am.write_data(data, "log.csv")
    baselines = {
        "AALpy": lambda: [baseline.execute_sequence(baseline.initial_state, word) for word in words]
    }
    return Job(lambda: list(map(model.run, words)), baselines, "run model.json --words log.csv")


@FEATURES.add("`step`", 10_000, "{} calls")
def bench_step(input_size, seed):
    model = create_protocol(30, seed)
    word = [action for action, _ in am.worlds.sample(model, 1, input_size, seed=seed)[0]]
    call = model.start().step
    baseline = am.to_aalpy(model).step
    return Job(lambda: list(map(call, word)), {"AALpy": lambda: list(map(baseline, word))})


@FEATURES.add("`score`", 100_000, "{} steps")
def bench_score(input_size, seed):
    am.save(model := create_protocol(30, seed), "model.json")
    am.write_data(data := sample_traces(input_size, seed), "log.csv")
    return Job(partial(model.score, data), command="score model.json log.csv")


@FEATURES.add("`equivalent`", 1_000, "{} states")
def bench_equivalent(input_size, seed):
    pair = (model := create_protocol(input_size, seed)), duplicate_states(model, seed)
    am.save(pair[0], "left.json")
    am.save(pair[1], "right.json")
    call = CallWithSetup(lambda models: am.equivalent(*models), lambda: list(map(copy_model, pair)))
    baselines = {"AALpy": partial(bisimilar, *map(am.to_aalpy, pair))}
    return Job(call, baselines, "compare left.json right.json")


@FEATURES.add("`isomorphic`", 1_000, "{} states")
def bench_isomorphic(input_size, seed):
    return Job(
        partial(am.isomorphic, model := create_protocol(input_size, seed), copy_model(model))
    )


@FEATURES.add("`minimize`", 30, "{} states")
def bench_minimize(input_size, seed):
    am.save(model := duplicate_states(create_protocol(input_size // 2, seed), seed), "model.json")
    baselines = {"AALpy": CallWithSetup(aalpy.MealyMachine.minimize, partial(am.to_aalpy, model))}
    call = CallWithSetup(am.Mealy.minimize, partial(copy_model, model))
    return Job(call, baselines, "convert model.json --minimize -o small.json")


@FEATURES.add("`convert` to a POMDP", 1_000, "{} states")
def bench_convert(input_size, seed):
    am.save(model := create_protocol(input_size, seed), "model.json")
    call = CallWithSetup(lambda source: am.convert(source, "pomdp"), partial(copy_model, model))
    return Job(call, command="convert model.json --to pomdp -o other.json")


@FEATURES.add("`convert` a register to linear", 20, "{} bits")
def bench_convert_register(input_size, seed):
    return Job(
        CallWithSetup(
            lambda source: am.convert(source, "linear"), partial(am.worlds.register, input_size)
        )
    )


@FEATURES.add("`intersection`", 1_000, "{} states by 10")
def bench_intersection(input_size, seed):
    left = am.worlds.random_machine("dfa", input_size, seed=seed)
    return Job(partial(left.intersection, create_minimal_machine("dfa", 10, seed)))


@FEATURES.add("`sizes`", 5, "{} states")
def bench_sizes(input_size, seed):
    am.save(model := create_minimal_machine("mealy", input_size, seed), "model.json")
    return Job(CallWithSetup(am.sizes, partial(copy_model, model)), command="sizes model.json")


@FEATURES.add("Save JSON", 1_000, "{} states", "model.json")
@FEATURES.add("Save DOT", 200, "{} states", "model.dot")
@FEATURES.add("Save GraphML", 100, "{} states", "model.graphml")
def bench_save(input_size, seed, path):
    am.save(model := create_protocol(input_size, seed), "source.json")
    baselines = {"AALpy": partial(save_automaton_to_file, am.to_aalpy(model), "peer")}
    command = f"convert source.json -o {path}"
    return Job(partial(am.save, model, path), baselines if "dot" in path else {}, command)


@FEATURES.add("Load JSON", 1_000, "{} states", "model.json")
@FEATURES.add("Load DOT", 200, "{} states", "model.dot")
def bench_load(input_size, seed, path):
    am.save(create_protocol(input_size, seed), path)
    baselines = {"AALpy": partial(load_automaton_from_file, path, "mealy")}
    return Job(partial(am.load, path), baselines if "dot" in path else {}, f"run {path} SEND_0")


@FEATURES.add("Load AALpy's DOT", 200, "{} states")
def bench_load_aalpy_dot(input_size, seed):
    save_automaton_to_file(am.to_aalpy(create_protocol(input_size, seed)), "peer")
    baselines = {"AALpy": partial(load_automaton_from_file, "peer.dot", "mealy")}
    return Job(partial(am.load, "peer.dot"), baselines)


@FEATURES.add("Pickle and unpickle", 1_000, "{} states")
def bench_pickle(input_size, seed):
    model = create_protocol(input_size, seed)
    return Job(lambda: pickle.loads(pickle.dumps(model)))


@FEATURES.add("To and from networkx", 200, "{} states")
def bench_networkx_round_trip(input_size, seed):
    model = create_protocol(input_size, seed)
    return Job(lambda: am.from_networkx(model.to_networkx()))


@FEATURES.add("To and from AALpy", 200, "{} states")
def bench_aalpy_round_trip(input_size, seed):
    model = create_protocol(input_size, seed)
    return Job(lambda: am.from_aalpy(am.to_aalpy(model)))


@FEATURES.add("`render` SVG", 5, "{} states", "model.svg")
@FEATURES.add("`render` PNG", 5, "{} states", "model.png")
def bench_render(input_size, seed, path):
    am.save(model := create_minimal_machine("mealy", input_size, seed), "model.json")
    return Job(partial(model.render, path), command=f"draw model.json -o {path}")


def create_keyword_pattern(n_words, seed):
    letters = np.random.default_rng(seed).choice(list("abcdefgh"), (n_words, 8))
    return "|".join(map("".join, letters))


@FEATURES.add("`DFA.from_regex`, alternatives", 100, "{} words")
def bench_from_regex(input_size, seed):
    return Job(partial(am.DFA.from_regex, create_keyword_pattern(input_size, seed)))


@FEATURES.add("`to_regex`", 20, "{} words")
def bench_to_regex(input_size, seed):
    return Job(am.DFA.from_regex(create_keyword_pattern(input_size, seed)).to_regex)


@FEATURES.add("`check_property`", 10_000, "{} states")
def bench_check_property(input_size, seed):
    model = am.worlds.random_machine("mealy", input_size, "abc", "xy", seed=seed)
    return Job(partial(am.check_property, model, am.properties.precedes("a", "b")))
