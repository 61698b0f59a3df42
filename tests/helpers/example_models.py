"""One small model of every type, and its outputs on fixed inputs.

``python -m tests.helpers.example_models`` adds missing files to tests/saved/. Those files represent
users' files, so an existing one is never overwritten.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np

import automata as am
from automata import control, neural, series, stochastic, tagging, worlds
from automata.formats.registry import MODEL_TYPES
from automata.machines import MACHINE_TYPES
from tests.helpers.planning_domains import sample_transitions

SAVED = Path(__file__).parents[1] / "saved"
TYPES = [*MACHINE_TYPES, *MODEL_TYPES]
WORDS = ["", "0", "10", "000", "01001", "1100010"]
TEXTS = ["abab", "aabba", "bbbab", "abaabab", "ba", "aaab"]
SENTENCES = [text.split() for text in ("the dog runs", "a cat runs", "dogs run", "the run")]
TAGS = ["DNV", "DNV", "NV", "DN"]
PATTERNS = np.where(np.sin(np.arange(80) ** 2).reshape(4, 20) > 0, 1, -1)
STREAM = np.tile(np.r_[np.zeros(8), np.linspace(5, 9, 6)], 3)


def create_traces():
    return worlds.sample(worlds.flip(), 12, 6)


def create_tiger():
    uniform = np.full((2, 2), 0.5)
    return stochastic.POMDP(
        [np.eye(2), uniform, uniform],
        [[[0.85, 0.15], [0.15, 0.85]], uniform, uniform],
        [[-1, -1], [-100, 10], [10, -100]],
        actions=["listen", "open left", "open right"],
        observations=["growl left", "growl right"],
    )


def create_maze():
    return worlds.t_maze(1)


def create_mdp():
    return control.MDP([[[0.2, 0.8], [0, 1]], [[1, 0], [0.5, 0.5]]], [[0, 1], [0.3, -1]])


def create_system(representation):
    return am.convert(worlds.flip(), representation).with_support(create_traces())


def create_product():
    register = worlds.register(2).map_symbols(actions=str.upper)
    product = am.Product([worlds.flip(), register])
    return product.with_support(worlds.sample(product, 6, 6))


def create_network():
    return neural.from_machine(worlds.tomita(4))


def create_detector():
    words = [("abc", True), ("abbc", True), ("acdd", True)] * 10
    return am.monitoring.AnomalyDetector().fit(am.Sample(words, timestamps=range(110)))


def fit_tagger(model_class, **options):
    return model_class(features=["word[0]"], **options).fit(SENTENCES, list(map(list, TAGS)))


def train_agent(model_class, **options):
    return model_class(**options).train(create_maze(), 2_000)


FACTORIES = {
    **{name: lambda name=name: create_system(name) for name in MACHINE_TYPES},
    "dfa": lambda: worlds.tomita(4),
    "moore": lambda: am.Moore(
        {"é": {"0": "é", "1": 7}, 7: {"0": "é", "1": 7}}, {"é": ("low", 0), 7: 'say "hi"'}
    ),
    **{
        name: lambda name=name: am.convert(worlds.register(3), name)
        for name in ("linear", "psr", "epsr")
    },
    "product": create_product,
    "nfa": lambda: am.NFA.from_regex("[a-f]*(x|[^0-9]y)"),
    "anomaly_detector": create_detector,
    "action_rules": lambda: control.ActionRules().fit(sample_transitions("moves_without_clear")),
    "sequence_memory": lambda: neural.SequenceMemory().fit([PATTERNS[[0, 1, 2, 1, 3]]]),
    "network": create_network,
    "language_model": lambda: neural.train(TEXTS, units=2, epochs=5, restarts=0),
    "certificate": lambda: neural.verify(create_network(), worlds.tomita(4)).certificate,
    "grammar": lambda: series.sequitur("abcabdabcabd"),
    "tokenizer": lambda: series.Tokenizer(2).fit(STREAM),
    "crf": lambda: fit_tagger(tagging.CRF),
    "memm": lambda: fit_tagger(tagging.MEMM),
    "hmm_tagger": lambda: fit_tagger(tagging.HMM),
    "iohmm_tagger": lambda: fit_tagger(tagging.IOHMM, n_states=2, n_init=1),
    "sliding_window": lambda: fit_tagger(tagging.SlidingWindow),
    "recurrent_window": lambda: fit_tagger(tagging.RecurrentWindow),
    "graph_transformer": lambda: fit_tagger(tagging.GraphTransformer, hidden=2),
    "cascade": lambda: tagging.Cascade.of_fitted(fit_tagger(tagging.HMM), fit_tagger(tagging.CRF)),
    "hmm": lambda: stochastic.HMM(2, n_init=1, max_iter=5).fit(TEXTS),
    "hmm_clusters": lambda: stochastic.HMMClusters(2, 2, n_init=1, max_iter=5).fit(TEXTS),
    "markov_chain": lambda: stochastic.MarkovChain().fit(TEXTS),
    "probabilistic_automaton": lambda: am.merging.alergia(TEXTS),
    "hidden_automaton": lambda: stochastic.HiddenAutomaton(
        "ab", [1, 0], [[[0.5, 0.5], [0, 0]], [[0, 0], [0.5, 0]]], [0, 0.5]
    ),
    "mixture": lambda: stochastic.Mixture(
        stochastic.HiddenAutomaton("ab", [1], [[[0.5 - end]], [[0.5]]], [end]) for end in (0.1, 0.4)
    ),
    "iohmm": lambda: stochastic.IOHMM(2, n_init=1, max_iter=5).fit(create_traces()),
    "hidden_mode_mdp": lambda: stochastic.HiddenModeMDP(2, n_init=1, max_iter=5).fit(
        create_traces()
    ),
    "linear_psr": lambda: stochastic.LinearPSR.from_pomdp(create_tiger()),
    "stochastic_pomdp": create_tiger,
    "pomdp_solution": lambda: control.solve(create_tiger()),
    "mdp": create_mdp,
    "mdp_policy": lambda: control.policy_iteration(create_mdp()),
    "plan": lambda: control.extract_plan(create_mdp(), 1, conditional=True),
    "td": lambda: train_agent(control.TD),
    "q_learning": lambda: train_agent(control.QLearning),
    "sarsa": lambda: train_agent(control.SARSA),
    "actor_critic": lambda: train_agent(control.ActorCritic),
    "udm": lambda: train_agent(control.UDM),
    "usm": lambda: train_agent(control.USM),
    "u_tree": lambda: train_agent(control.UTree),
    "self_segmentation": lambda: train_agent(control.SelfSegmentation, restarts=1),
    "smdp_q_learning": lambda: control.SMDPQLearning(
        ["EN", control.Option({"cue S": "E", "junction": "S"}, ["cue S"], {"junction": 0.25})]
    ).train(create_maze(), 300),
    "evolution": lambda: control.evolve(create_maze(), 2, target_return=4, episodes=20),
    "sensor_udm": lambda: control.SensorUDM(n_tokens=3).train(worlds.CorridorRobot(), 300),
}


@cache
def get_example_model(name):
    return FACTORIES[name]()


def create_fixed_word(symbols, length=12):
    """Return a fixed word over `symbols` that does not depend on a random generator."""
    return [symbols[(step * step // 3) % len(symbols)] for step in range(length)]


def run_controller(model, observations):
    controller = model.controller()
    return [controller.act(observation) for observation in observations]


def compute_outputs(model):
    match model:
        case am.NFA():
            return [word in model for word in ("", "x", "abx", "éy", "1y", "aay")]
        case am.System():
            word = create_fixed_word(model.actions)
            return [model.run(word), model.guesses(word), model.size, model.bits]
        case am.Machine():
            return [[model.classify(word) for word in WORDS], model.size, model.bits]
        case am.monitoring.AnomalyDetector():
            words = "abc", "acb", "ab", "abxc", "acd", "abbbbc"
            return [model.decision_function(words), model.explain("abc", [0, 1, 500]).score]
        case neural.Network():
            return [[model.classify(word), model.scores(word)] for word in WORDS]
        case neural.SequenceMemory():
            return model.recall(PATTERNS[0], 5)
        case control.ActionRules():
            state = {("on", "x", "y"), ("on", "y", "table"), ("on", "z", "table")}
            return list(model.plan(state, {("on", "y", "z")}, shortest=True))[-1]
        case neural.Certificate():
            network = am.load(SAVED / "network.json")
            return [model.check(network), model.check(network.with_gain(0.1))]
        case series.Grammar():
            return [model.expand(), str(model)]
        case series.Tokenizer():
            return model.transform(STREAM[5:] * 1.1).sequences()
        case tagging.Tagger():
            unseen = [["the", "cat", "sleeps"], ["dogs", "run"]]
            return [model.predict(unseen), model.predict_proba(unseen)]
        case stochastic.POMDP() | stochastic.LinearPSR():
            episode = [("listen", "growl left")] * 2 + [("open right", "growl right")]
            return model.score_steps([episode])
        case stochastic.IOHMM() | stochastic.HiddenModeMDP():
            word = create_fixed_word(worlds.flip().actions)
            return model.score_steps([list(zip(word, worlds.flip().run(word), strict=True))])
        case stochastic.HMM(emissions="poisson"):
            return model.score_steps([[0, 7, np.nan, 2]])
        case stochastic.SequenceModel():
            return model.score_steps(["abba", "aab"])
        case control.Solution():
            return [
                [
                    model.action([probability, 1 - probability]),
                    model.value([probability, 1 - probability]),
                ]
                for probability in (0.01, 0.5, 0.99)
            ]
        case control.MDP():
            return control.policy_iteration(model).values
        case control.Policy():
            return [[model.action(state), model.value(state)] for state in (0, 1)]
        case control.Plan():
            return [model.chance, model.action(0, 0)]
        case control.TableAgent():
            return [model.value(observation) for observation in model.observations]
        case control.SensorUDM():
            width = np.shape(worlds.CorridorRobot().reset(seed=0)[0])[-1]
            return run_controller(
                model,
                [np.sin(np.arange(6 * width) * frequency).reshape(6, -1) for frequency in range(6)],
            )
        case control.Agent() | control.Evolution():
            return run_controller(model, create_fixed_word(create_maze().observations))
    raise AssertionError(f"compute_outputs has no case for {type(model).__name__}")


def compute_behaviour(model):
    """Return the outputs of `model` on fixed inputs, as a flat list of JSON values."""

    def flatten_values(value):
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, list | tuple):
            return [leaf for part in value for leaf in flatten_values(part)]
        return [value]

    return flatten_values(compute_outputs(model))


#: Every type as JSON, and every machine type and one HMM as DOT.
FILES = [
    *sorted(f"{name}.json" for name in TYPES if name != "certificate"),
    "certificate.json",
    *(f"{name}.dot" for name in MACHINE_TYPES),
    "hmm.dot",
    "product.dot",
]
JOURNAL = SAVED / "journal.jsonl"
BEHAVIOUR_FILE = SAVED / "behaviour.jsonl"


def add_missing_files():
    for path in (SAVED / name for name in FILES if not (SAVED / name).exists()):
        am.save(get_example_model(path.stem), path)
        with BEHAVIOUR_FILE.open("a") as file:
            print(
                json.dumps([path.name, compute_behaviour(get_example_model(path.stem))]),
                file=file,
            )
    if not JOURNAL.exists():
        am.active.learn(
            worlds.flip().start(), worlds.flip().actions, oracle=worlds.flip(), journal=JOURNAL
        )


if __name__ == "__main__":
    add_missing_files()
