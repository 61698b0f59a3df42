"""One object of every picklable type, and its behaviour. Run this to add missing pickles.

The files in saved/pickles/ represent users' files, so an existing one is never overwritten. Those
in version1/ were written by running this module with release 0.1.0 on the path.
"""

import copy
import json
import pickle
import sys
import tempfile
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.naive_bayes import BernoulliNB

import automata as am
from automata import active, control, neural, series, stochastic, tagging, worlds
from tests.helpers import example_models
from tests.helpers.example_models import (
    SENTENCES,
    STREAM,
    TAGS,
    TEXTS,
    WORDS,
    compute_behaviour,
    create_maze,
    create_traces,
    get_example_model,
)

PICKLES = Path(__file__).parents[1] / "saved" / "pickles"
LABELS = list(map(list, TAGS))
AGENTS = "td", "q_learning", "sarsa", "actor_critic", "udm", "usm", "u_tree", "self_segmentation"


def create_unfitted(name):
    if name == "cascade":
        return tagging.Cascade(tagging.HMM(), tagging.CRF(), 0.25)
    return type(get_example_model(name))(
        **({"smoothing": 0.5} if name == "hmm_tagger" else {"seed": 3})
    )


def create_classifier_tagger():
    return example_models.fit_tagger(tagging.RecurrentWindow, classifier=BernoulliNB())


def create_online_learner():
    learner = am.OnlineLearner("ab", (0, 1))
    for action, observation in zip("abba", (0, 1, 0, 1), strict=True):
        learner.observe(action, observation)
    return learner


def create_simulation(name):
    simulation = get_example_model(name).start()
    simulation.step(get_example_model(name).actions[1])
    return simulation


def create_tracker(name):
    tracker = get_example_model(name).tracker()
    tracker.extend("ab")
    return tracker


def create_token_stream():
    stream = get_example_model("tokenizer").online()
    for value in STREAM[:11]:
        stream.push([value])
    return stream


def create_running_robot():
    robot = worlds.CorridorRobot()
    robot.reset(seed=2)
    return robot


def read_table():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "log.csv")
        path.write_text("episode,action,observation\nfirst,a,0\nfirst,b,1\nsecond,a,0\n")
        data = am.read_data(path)
    origin = copy.replace(data.origin, path="log.csv")
    codes = data.action_codes, data.observation_codes, data.offsets
    return am.Traces.from_codes(data.actions, data.observations, *codes, origin)


def catch_error(function, *arguments):
    try:
        function(*arguments)
    except am.AutomataError as error:
        return error
    raise AssertionError(f"{function} did not raise")


def describe_error(error):
    return [
        type(error).__name__,
        len(error.args),
        [tuple(run) for run in vars(error).get("runs", ())],
    ]


def describe_model(model):
    names = "history_", "n_iter_", "converged_", "held_out_scores_", "losses_", "curve"
    return [compute_behaviour(model), [getattr(model, name, None) for name in names]]


def continue_learning(learner):
    learner.observe("a", 0)
    return [learner.predict("b"), learner.mistakes, list(learner.traces)]


def read_attributes(names):
    return lambda instance: [getattr(instance, name) for name in names.split()]


UNFITTED = [
    name
    for name in example_models.FACTORIES
    if name
    in (
        *AGENTS,
        "sensor_udm",
        "tokenizer",
        "hmm",
        "iohmm",
        "hmm_clusters",
        "hidden_mode_mdp",
        "markov_chain",
        "anomaly_detector",
        "linear_psr",
        "crf",
        "memm",
        "hmm_tagger",
        "iohmm_tagger",
        "sliding_window",
        "recurrent_window",
        "graph_transformer",
        "cascade",
    )
]

#: Per name, a function that creates the object, and one that returns its behaviour.
CASES = {
    **{
        name: (lambda name=name: get_example_model(name), describe_model)
        for name in example_models.TYPES
    },
    # The trained example model stores all of its recent sensor readings.
    "sensor_udm": (
        lambda: control.SensorUDM(n_tokens=3).train(worlds.CorridorRobot(), 30),
        describe_model,
    ),
    **{
        f"unfitted_{name}": (
            lambda name=name: create_unfitted(name),
            lambda model: [
                type(model).__name__,
                *(getattr(model, key, None) for key in ("seed", "threshold")),
            ],
        )
        for name in UNFITTED
    },
    **{
        f"{name}_simulation": (
            lambda name=name: create_simulation(name),
            lambda simulation: [simulation.step(action) for action in simulation.model.actions],
        )
        for name in ("mealy", "diversity", "suffix_tree", "linear", "psr")
    },
    **{
        f"{name}_tracker": (
            lambda name=name: create_tracker(name),
            lambda tracker: [tracker.observe("a"), tracker.log_likelihood],
        )
        for name in ("hmm", "markov_chain")
    },
    "gaussian_hmm": (
        lambda: stochastic.HMM(2, n_init=1, max_iter=3).fit([STREAM[:, None]]),
        lambda model: model.score([STREAM[:9, None]]),
    ),
    "spectral_psr": (
        lambda: stochastic.LinearPSR(2).fit(TEXTS),
        lambda model: [compute_behaviour(model), model.singular_values_],
    ),
    "classifier_tagger": (create_classifier_tagger, compute_behaviour),
    "changed_tagger": (
        lambda: example_models.fit_tagger(tagging.SlidingWindow).set_params(window=0),
        lambda model: [compute_behaviour(model), model.window],
    ),
    "dict_tagger": (
        lambda: tagging.CRF().fit(
            [[{"word": word} for word in words] for words in SENTENCES], LABELS
        ),
        lambda model: model.predict_proba([[{"word": "dog"}]]),
    ),
    "object_symbols": (
        lambda: stochastic.MarkovChain().fit([[Fraction(1, 2), Fraction(1, 3)] * 2]),
        lambda model: model.score([[Fraction(1, 3), Fraction(1, 2)]]),
    ),
    "trained_network": (
        lambda: neural.train(am.Sample({"a": True, "aa": False, "": False})),
        lambda network: [network.scores("aaa"), network.training.n_errors, list(network.data)],
    ),
    "alphabet": (
        lambda: am.Alphabet(["b", 1, ("a",)], "action"),
        lambda alphabet: [alphabet, alphabet.role, alphabet.code(1)],
    ),
    "read_options": (
        lambda: am.data.ReadOptions(episode=["host", "pid"], map_actions={"a": 1}),
        read_attributes("episode single_trace"),
    ),
    "traces": (read_table, lambda data: [list(data), list(data.origin.names), data.origin.lines]),
    "sample": (lambda: am.Sample([("ab", True), ("", False)]), list),
    "sizes": (lambda: am.sizes(worlds.flip()), lambda sizes: sizes.to_dict()),
    "result": (
        lambda: am.infer(create_traces()),
        lambda result: [
            compute_behaviour(result.model),
            result.proved_minimal,
            list(result.candidates),
        ],
    ),
    "online_learner": (create_online_learner, continue_learning),
    "difference": (
        lambda: am.Difference(worlds.tomita(3), worlds.tomita(4)),
        lambda difference: [difference.word, difference.answers, len(difference.to_networkx()) > 0],
    ),
    "learned": (
        lambda: active.learn(worlds.flip().start(), worlds.flip().actions),
        lambda result: [compute_behaviour(result.model), result.history, result.evidence.tests],
    ),
    "change": (lambda: active.Change("output", ("a",), "b", 0, 1, ("a", "b")), str),
    "conformance": (
        lambda: active.check(worlds.flip(), worlds.flip()),
        read_attributes("queries steps counterexample"),
    ),
    "test_methods": (
        lambda: [active.W(1), active.Wp(3), active.RandomWp(5), active.RandomWalk(7)],
        repr,
    ),
    "checked": (lambda: am.testing.Checked(1, 2, True), tuple),
    "probabilistic_extraction": (
        lambda: neural.extract_probabilistic(get_example_model("markov_chain"), max_queries=400),
        lambda result: [result.model.size, result.mean_error, result.worst_prefix],
    ),
    "extraction": (
        lambda: neural.extract(example_models.create_network()),
        lambda result: [result.verdict, result.certificate.check(result.network)],
    ),
    "verification": (
        lambda: neural.verify(example_models.create_network(), worlds.tomita(3)),
        read_attributes("verdict counterexample"),
    ),
    "black_box_extraction": (
        lambda: neural.extract(bool, alphabet="01"),
        lambda result: [
            [result.network.classify(word), result.model.classify(word)] for word in WORDS
        ],
    ),
    "token_classifier": (
        lambda: neural.from_module(partial(np.sum, axis=1), "01", end_token=1, decide=2.5),
        lambda network: [network.classify(word) for word in WORDS],
    ),
    "trellis": (
        lambda: (stochastic.Trellis([0.5, 0.5], np.eye(2)), stochastic.Steps([0, 3])),
        lambda pair: pair[0].log_totals(np.full((3, 2), 0.5), pair[1]),
    ),
    "evaluation": (
        lambda: tagging.evaluate([["B-a"]], [["B-b"]]),
        read_attributes("accuracy chunks by_type"),
    ),
    "losses": (
        lambda: [
            tagging.LabelLoss(),
            tagging.SequenceLoss(),
            tagging.CostMatrix({("N", "V"): 2}),
            tagging.ChangePoint("N", 2),
        ],
        lambda losses: [repr(losses[:2]), losses[2].costs, losses[3].early],
    ),
    "graph": (
        lambda: tagging.graphs.Graph.linear(np.eye(2)),
        read_attributes("sources targets weights"),
    ),
    "operator": (lambda: get_example_model("action_rules").operators[0], str),
    "partial_order_plan": (
        lambda: control.PartialOrderPlan((("load", 1), ("fly",)), ((0, 1),), 0.5),
        read_attributes("actions orderings probability"),
    ),
    "option": (
        lambda: control.Option({0: "a"}, [0], {1: 0.5}, "to 1"),
        lambda option: [repr(option), *map(option.describe_observation, (0, 1))],
    ),
    "tile_coding_agent": (
        lambda: control.SARSA(n_tilings=2).fit([(0.0, [("a", 0.5, 1), ("b", 1.0, 2)], True)]),
        lambda agent: [agent.value(0.01), agent.action(0.51)],
    ),
    "episodes": (lambda: control.explore(create_maze(), 9), list),
    "reduction": (
        lambda: control.merge_states(example_models.create_mdp()),
        lambda reduction: [reduction.blocks, compute_behaviour(reduction.policy)],
    ),
    "task": (create_maze, lambda task: task.reset(seed=1)),
    "noise_sensors": (
        lambda: worlds.NoiseSensors(create_maze(), 2),
        lambda task: task.reset(seed=1),
    ),
    "corridor_robot": (create_running_robot, lambda robot: robot.step(robot.actions[0])[:4]),
    "segmentation": (
        lambda: series.segment(STREAM),
        lambda result: [result.bounds, result.recording.sensors],
    ),
    "clustering": (
        lambda: series.cluster(STREAM.reshape(6, 7), 2),
        read_attributes("labels prototypes silhouette"),
    ),
    "tokens": (lambda: get_example_model("tokenizer").transform(STREAM), list),
    "token_stream": (
        create_token_stream,
        lambda stream: [stream.push([value]) for value in STREAM[11:]],
    ),
    "property_result": (
        lambda: am.check_property(
            worlds.flip(), am.properties.responds("left", (..., 1), within=0)
        ),
        str,
    ),
    "constants": (
        lambda: [stochastic.END, series.Rule(2), am.DFA],
        lambda values: [values[0] is stochastic.END, values[1].number, values[2] is am.DFA],
    ),
    "contradiction": (
        lambda: catch_error(am.merging.edsm, am.Traces([[(0, 0)], [(0, 1)]])),
        describe_error,
    ),
    "log_comparison": (
        lambda: am.monitoring.compare_logs(["ab"] * 40, ["a"] * 40),
        lambda comparison: [comparison.n_episodes, *map(repr, comparison.differences)],
    ),
    "explanation": (
        lambda: get_example_model("anomaly_detector").explain("ab"),
        lambda explanation: [explanation.is_anomaly, *map(repr, explanation.violations)],
    ),
    "patterns": (lambda: am.monitoring.mine_patterns(["ab", "b"]), list),
    "invariants": (lambda: am.monitoring.mine_invariants(["ab", "b"]), list),
    "not_fitted_error": (lambda: catch_error(stochastic.HMM().score, TEXTS), describe_error),
}


def flatten_values(value):
    """Return the scalars of a nested value as JSON values."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return [scalar for item in value for scalar in flatten_values(item)]
    return [value]


def get_behaviour(name, instance):
    return flatten_values(CASES[name][1](instance))


def add_missing_files(directory):
    directory.mkdir(parents=True, exist_ok=True)
    for name, (create_object, _) in CASES.items():
        if not (path := directory / f"{name}.pickle").exists():
            instance = create_object()
            content = pickle.dumps(instance)
            expected = json.dumps([name, get_behaviour(name, instance)])
            path.write_bytes(content)
            with (directory / "behaviour.jsonl").open("a") as file:
                print(expected, file=file)


if __name__ == "__main__":
    add_missing_files(PICKLES / sys.argv[1])
