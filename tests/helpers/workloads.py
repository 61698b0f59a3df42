"""The library's long-running calls, each with a small and a large input.

A workload takes ``size(small, large)``, which selects one of its two arguments, and returns the
call with its data prepared. Its name is that of its function without ``prepare_``.
"""

import copy
from functools import partial

import numpy as np
from scipy.sparse import csr_array

import automata as am
from automata import active, control, merging, neural, series, stochastic, tagging, worlds
from automata.runtime.budget import Budget
from automata.search.beam_search import BeamSearch
from automata.search.classifier_annealing import anneal_classifier
from automata.search.partial_dfa_fit import TrainingSet, fit_partial_dfas
from automata.search.request import Request
from automata.tagging import graphs
from tests.helpers.planning_domains import sample_transitions

WORKLOADS = {}


def register_workload(prepare):
    WORKLOADS[prepare.__name__.removeprefix("prepare_")] = prepare
    return prepare


def register_variants(**variants):
    """Register a workload once for each value of its first argument."""

    def register(prepare):
        for name, variant in variants.items():
            prefix = prepare.__name__.removeprefix("prepare_")
            WORKLOADS[f"{prefix}:{name}"] = partial(prepare, variant)

    return register


def create_rng():
    return np.random.default_rng(0)


def create_mealy(n_states, seed=0):
    rng = np.random.default_rng(seed)
    targets, outputs = (rng.integers(bound, size=(n_states, 2)).tolist() for bound in (n_states, 2))
    return am.Mealy(
        {
            state: {action: (outputs[state][action], targets[state][action]) for action in (0, 1)}
            for state in range(n_states)
        }
    )


def create_traces(size):
    return worlds.sample(create_mealy(size(3, 2_000)), size(6, 20_000), size(5, 30))


def create_symbols(size):
    return create_rng().integers(4, size=(size(4, 200), size(12, 10_000))).tolist()


def create_episodes(size):
    return worlds.sample(worlds.flip(), size(6, 20_000), size(8, 100))


def create_sentences(size):
    words = create_rng().integers(size(9, 5_000), size=(size(4, 20_000), size(4, 25)))
    return words.astype(str).tolist(), (words % size(3, 30)).tolist()


def create_random_walks(count, length):
    return create_rng().normal(size=(count, length)).cumsum(axis=1)


def create_mdp(size):
    n_states, rng = size(6, 200_000), create_rng()
    rows = np.repeat(np.arange(n_states), 2)
    transitions = [
        csr_array(
            (
                np.full(2 * n_states, 0.5),
                (rows, (rows + rng.integers(-3, 4, 2 * n_states)) % n_states),
            ),
            (n_states, n_states),
        )
        for _ in range(2)
    ]
    return control.MDP(transitions, rng.integers(3, size=(2, n_states)), discount=size(0.5, 0.9999))


def create_pomdp(n_states, discount):
    rng = create_rng()
    transitions, emissions = (
        rng.dirichlet(np.full(width, 0.1), (3, n_states)) for width in (n_states, 4)
    )
    return stochastic.POMDP(
        transitions, emissions, rng.normal(size=(3, n_states)), discount=discount
    )


@register_variants(
    **{name: name for name in ("pomdp", "mealy", "diversity", "suffix_tree", "linear")}
)
def prepare_infer(representation, size):
    data = worlds.sample(size(worlds.flip(), create_mealy(200)), size(6, 100), size(5, 20))
    return partial(am.infer, data, [representation], prove=size(False, True), effort=size(0.1, 1))


@register_variants(threads={"n_jobs": 2}, noise={"noise": True})
def prepare_infer_with(options, size):
    return partial(am.infer, size(create_episodes, create_traces)(size), **options)


@register_workload
def prepare_infer_from_words(size):
    language = size(worlds.tomita(4), worlds.random_machine("dfa", 60))
    return partial(am.infer, worlds.sample(language, size(20, 1_000), size(6, 15)), prove=True)


@register_workload
def prepare_infer_from_one_walk(size):
    data = worlds.sample(size(worlds.flip(), create_mealy(200)), 1, size(200, 1_000_000))
    return partial(am.infer, data, ["mealy"])


@register_workload
def prepare_infer_with_lost_steps(size):
    rng, traces = create_rng(), worlds.sample(create_mealy(size(4, 50)), size(60, 20_000), 20)
    episodes = [[step for step in episode if rng.random() > 0.02] for episode in traces]
    return partial(am.infer, am.Traces(episodes), ["mealy"], effort=size(0.02, 1))


@register_workload
def prepare_infer_from_event_log(size):
    events = create_rng().integers(3, size=(size(8, 20_000), size(4, 30)))
    return partial(am.infer, events, effort=size(0.01, 1))


@register_workload
def prepare_partial_dfa(size):
    words = create_rng().integers(4, size=(size(20, 4_000), size(4, 20)))
    is_positive = words[:, 0] < words[:, -1]
    sample = am.Sample(zip(words.tolist(), is_positive.tolist(), strict=True))
    training_set, effort = TrainingSet(sample, is_positive), size(0.001, 5)
    return lambda: fit_partial_dfas(training_set, None, 3, effort, create_rng(), Budget())


@register_workload
def prepare_classifier_annealing(size):
    words = create_rng().integers(4, size=(size(40, 4_000), size(6, 30))).tolist()
    sample = am.Sample([(word, sum(word) % 7 < 3) for word in words])
    request = Request(sample, ("dfa",), False, size(0.001, 3), 0, 1, Budget())
    return partial(anneal_classifier, request)


@register_workload
def prepare_beam_search(size):
    numbers = create_rng().choice(2**14, size(600, 4_000), replace=False).tolist()
    sample = am.Sample([(f"{number:b}", number * number % 1_009 < 500) for number in numbers])
    request = Request(sample, ("dfa",), False, size(0.0001, 5), 0, 1, Budget())
    tree = am.data.PrefixTree.from_data(sample)
    return lambda: BeamSearch(request, tree).finds_short_model()


@register_variants(rpni=merging.rpni, edsm=merging.edsm, alergia=merging.alergia)
def prepare_merge(learn, size):
    return partial(learn, create_traces(size))


@register_workload
def prepare_sample(size):
    return partial(worlds.sample, create_mealy(size(4, 100_000)), size(5, 20_000), size(5, 1_000))


@register_workload
def prepare_find_open_targets(size):
    model = create_mealy(size(4, 20_000))
    data = worlds.sample(model, size(5, 20_000), size(5, 200))
    return lambda: model.with_support(data).coverage


@register_workload
def prepare_minimize(size):
    model = am.convert(worlds.register(size(2, 19)), "mealy")
    return lambda: am.counterexample(model, model.minimize())


@register_workload
def prepare_from_regex(size):
    return partial(am.DFA.from_regex, f"[ab]*a[ab]{{{size(2, 18)}}}")


@register_workload
def prepare_nfa_membership(size):
    nfa, word = am.NFA.from_regex(f"[ab]*a[ab]{{{size(2, 500)}}}"), "ab" * size(2, 500_000)
    return lambda: word in nfa


@register_variants(**{name: name for name in ("diversity", "suffix_tree", "linear", "psr")})
def prepare_convert(representation, size):
    model = am.convert(worlds.register(size(2, 11 if representation == "psr" else 17)), "mealy")
    return partial(am.convert, model, representation)


@register_workload
def prepare_sizes(size):
    return partial(am.sizes, create_mealy(size(3, 3_000)), effort=size(1, 100))


@register_workload
def prepare_read_data(size):
    with open("steps.csv", "w") as file:
        file.write("episode,action,observation\n")
        for episode in range(size(3, 10_000)):
            file.write(f"{episode},push,locked\n{episode},coin,{episode % 99}\n" * size(2, 500))
    return partial(am.read_data, "steps.csv")


@register_workload
def prepare_read_xes(size):
    event = (
        '<event><string key="concept:name" value="pay"/>'
        '<date key="time:timestamp" value="2024-01-31T09:30:00+01:00"/></event>\n'
    )
    with open("events.xes", "w") as file:
        file.write("<log>")
        file.writelines([f"<trace>{event * size(2, 500)}</trace>"] * size(3, 3_000))
        file.write("</log>")
    return partial(am.read_data, "events.xes")


@register_workload
def prepare_read_recording(size):
    with open("sensors.csv", "w") as file:
        file.write("x,y\n")
        file.writelines(["0.125,-1.5e-3\n2,0.30000000000000004\n" * size(2, 500)] * size(3, 10_000))
    return partial(series.read_recording, "sensors.csv")


@register_workload
def prepare_load_dot(size):
    with open("model.dot", "w") as file:
        file.write("digraph {\n__start0 -> s0\n")
        state_count = size(3, 300_000)
        file.writelines(
            f's{state} -> s{(state + 1) % state_count} [label="a/x"]\n'
            for state in range(state_count)
        )
        file.write("}")
    return partial(am.load, "model.dot")


@register_workload
def prepare_read_json_lines(size):
    line = '{{"episode": {}, "action": "coin", "observation": {}}}\n'
    with open("steps.jsonl", "w") as file:
        for episode in range(size(3, 10_000)):
            file.write(line.format(episode, episode % 99) * size(2, 500))
    return partial(am.read_data, "steps.jsonl")


@register_workload
def prepare_read_raw_log(size):
    with open("server.log", "w") as file:
        for episode in range(size(3, 3_000)):
            file.write(f"[{episode}] GET /items/{episode} from 10.0.0.1:80\n" * size(2, 500))
    pattern = r"\[(?P<episode>\d+)\] (?P<symbol>.*)"
    return partial(am.read_data, "server.log", line_pattern=pattern, templates=True)


@register_workload
def prepare_run(size):
    return partial(create_mealy(size(4, 100_000)).run, [0, 1, 1] * size(2, 10_000_000))


@register_variants(lsharp="lsharp", ttt="ttt", lstar="lstar")
def prepare_learn(algorithm, size):
    system = create_mealy(size(4, 20_000))
    return partial(active.learn, system, algorithm=algorithm, oracle=system, max_states=10**6)


@register_workload
def prepare_learn_stochastic(size):
    system = create_mealy(size(2, 900))
    return partial(active.learn, system, representation="stochastic", tolerance=size(0.3, 1e-5))


@register_workload
def prepare_learn_tests(size):
    system = worlds.register(size(2, 200))
    return partial(active.learn, system, representation="diversity")


@register_workload
def prepare_learn_without_reset(size):
    system = worlds.register(size(2, 9))
    return partial(active.learn, system, reset=False, oracle=system)


@register_workload
def prepare_check(size):
    system = create_mealy(size(4, 300))
    return partial(active.check, system, system, active.Wp(size(1, 10)))


@register_workload
def prepare_train(size):
    data = worlds.balanced_sample(worlds.tomita(3), size(3, 200), size(4, 100))
    return partial(neural.train, data, units=size(4, 128), epochs=size(3, 9_999), restarts=0)


@register_workload
def prepare_train_language_model(size):
    sequences = create_rng().integers(4, size=(size(20, 20_000), size(3, 30))).tolist()
    return partial(neural.train, sequences, units=size(4, 256), epochs=size(2, 999), restarts=0)


@register_workload
def prepare_run_float32_network(size):
    network = neural.from_machine(worlds.random_machine("dfa", size(3, 400)))
    network = network.with_precision("float32")
    words = np.zeros((size(9, 100), size(5, 50_000)), np.int32)
    states = network.start.repeat(len(words), axis=0)
    return lambda: (network.initial_label, network.run_batch(states, words))


@register_variants(grid="grid", merging="merging", kmeans="kmeans", queries="queries")
def prepare_extract(method, size):
    network = neural.from_machine(worlds.random_machine("dfa", size(3, 400)), size(None, 11))
    return partial(neural.extract, network, method=method, effort=size(0.1, 100))


@register_variants(hmm=stochastic.HMM, clusters=partial(stochastic.HMMClusters, 2))
def prepare_fit_symbols(estimator_class, size):
    model = estimator_class(
        size(2, 60), n_init=2, n_moves=0, max_iter=size(2, 500), n_jobs=size(1, 2)
    )
    return partial(model.fit, create_symbols(size))


@register_workload
def prepare_infer_hidden_states(size):
    rng = create_rng()
    log = [rng.integers(4, size=rng.integers(1, 20)).tolist() for _ in range(size(10, 5_000))]
    return lambda: am.infer(log, "hidden_automaton", effort=size(0.01, 1)).model.score(log)


@register_workload
def prepare_hidden_durations(size):
    state_count, step_count = size(2, 300), size(3, 20_000)
    transitions = np.full((1, state_count, state_count), 0.5 / state_count)
    ends = np.full(state_count, 0.5)
    model = stochastic.HiddenAutomaton("a", 2 * transitions[0, 0], transitions, ends)
    log = am.Sample([("a" * step_count, True)], timestamps=range(step_count))
    return partial(model.with_durations, log)


@register_workload
def prepare_fit_numbers(size):
    model = stochastic.HMM(size(2, 20), covariance="full", n_init=1, max_iter=size(2, 500))
    return partial(model.fit, [create_rng().normal(size=(size(30, 500_000), size(2, 8)))])


@register_workload
def prepare_fit_incomplete_numbers(size):
    model = stochastic.HMM(size(2, 20), covariance="full", n_init=1, max_iter=size(2, 500))
    values = create_rng().normal(size=(size(30, 50_000), size(3, 24)))
    return partial(model.fit, [np.where(values > 1, np.nan, values)])


@register_variants(
    iohmm=stochastic.IOHMM(2, n_init=1, n_moves=0, max_iter=3),
    modes=stochastic.HiddenModeMDP(2, n_init=1, n_moves=0, max_iter=3),
    psr=stochastic.LinearPSR(2, length=2),
    chain=stochastic.MarkovChain(3),
)
def prepare_fit_and_use(model, size):
    data = create_episodes(size)
    return lambda: (model.fit(data).score(data), model.sample(size(2, 10_000), size(3, 500)))


@register_workload
def prepare_tracker(size):
    n_states, rng = size(3, 500), create_rng()
    transitions, emissions = (rng.dirichlet([1] * width, n_states) for width in (n_states, 2))
    tracker = stochastic.HMM.from_parameters(transitions[0], transitions, emissions).tracker()
    tracker.observe(0)
    return lambda: copy.copy(tracker).extend([0, 1] * size(2, 200_000))


@register_variants(
    posteriors=stochastic.Trellis.posteriors,
    viterbi=stochastic.Trellis.viterbi,
    n_best=partial(stochastic.Trellis.n_best, n=3),
    sample=stochastic.Trellis.sample,
)
def prepare_trellis(method, size):
    n_states, length, rng = size(3, 1_000), size(5, 10_000), create_rng()
    scores = rng.normal(size=(length, n_states))
    trellis = stochastic.Trellis(
        np.zeros(n_states), rng.normal(size=(n_states, n_states)), log=True
    )
    return partial(method, trellis, scores, stochastic.Steps.of_lengths([length]))


@register_variants(
    crf=tagging.CRF,
    adagrad=partial(tagging.CRF, algorithm="adagrad"),
    memm=tagging.MEMM,
    iohmm=partial(tagging.IOHMM, n_states=2, n_init=1),
    window=tagging.RecurrentWindow,
    transformer=tagging.GraphTransformer,
)
def prepare_tag(estimator_class, size):
    tokens, labels = create_sentences(size)
    return lambda: estimator_class(max_iter=size(2, 100)).fit(tokens, labels).predict(tokens)


@register_workload
def prepare_tag_dicts(size):
    tokens, labels = create_sentences(size)
    dicts = [
        [{"word": word, "length": len(word), "end": word[-1]} for word in sentence]
        for sentence in tokens
    ]
    return lambda: tagging.CRF(max_iter=size(2, 100)).fit(dicts, labels).predict(dicts)


@register_workload
def prepare_compose(size):
    n_labels = size(2, 40)
    emissions_graph = graphs.Graph.linear(create_rng().normal(size=(size(3, 10_000), n_labels)))
    grammar = graphs.Graph.of(
        [(source, target, target) for source in range(n_labels) for target in range(n_labels)],
        starts=[0],
        accepts=range(n_labels),
    )
    return lambda: graphs.forward_score(graphs.compose(emissions_graph, grammar)).gradient(
        emissions_graph
    )


@register_workload
def prepare_solve(size):
    model = create_pomdp(size(2, 300), size(0.5, 0.999))
    return lambda: control.solve(model, precision=0.01, timeout=None).simulate(5)


@register_variants(
    values=control.value_iteration,
    policies=control.policy_iteration,
    blocks=partial(control.merge_states, tolerance=0.1),
    plan=partial(control.extract_plan, goals=3),
)
def prepare_plan(method, size):
    return partial(method, create_mdp(size))


@register_variants(
    q=control.QLearning,
    udm=control.UDM,
    usm=control.USM,
    u_tree=control.UTree,
    modules=partial(control.SelfSegmentation, restarts=1),
    options=partial(control.SMDPQLearning, ["NNE", {"EW": "S"}]),
)
def prepare_act(estimator_class, size):
    maze = worlds.cheese_maze(0.2)
    return lambda: estimator_class().train(maze, size(300, 100_000_000))


@register_workload
def prepare_plan_strips(size):
    rules = control.ActionRules().fit(sample_transitions("blocks"))
    blocks = range(size(3, 12))
    state = {("handempty",), *((name, block) for name in ("clear", "ontable") for block in blocks)}
    # No plan achieves a cycle, so the search enumerates every state.
    return partial(rules.plan, state, {("on", 0, 1), ("on", 1, 0)}, max_states=10**8)


@register_workload
def prepare_tile_coding(size):
    cells = worlds.cheese_maze(visible=True)
    return lambda: control.SARSA(n_tilings=4, trace=0.5).train(cells, size(300, 100_000_000))


@register_variants(machine=None, network=2)
def prepare_evolve(n_units, size):
    maze = worlds.t_maze(1)
    return lambda: control.evolve(maze, n_units=n_units, steps=1, episodes=size(2, 10_000_000))


@register_workload
def prepare_replay(size):
    log = control.explore(worlds.cheese_maze(), size(50, 5_000_000))
    return lambda: control.SARSA(trace=0.9).fit(log)


@register_variants(distance=series.dtw, path=series.dtw_path)
def prepare_warp(method, size):
    return partial(method, *create_random_walks(2, size(9, 40_000)))


@register_variants(
    matrix=partial(series.dtw_matrix, n_jobs=2),
    nearest=lambda batch: series.nearest(batch[::2], batch[1::2]),
    average=series.average,
    cluster=series.cluster,
)
def prepare_warp_many(method, size):
    return partial(method, create_random_walks(size(6, 400), size(9, 3_000)))


@register_variants(exact=False, causal=True)
def prepare_segment(causal, size):
    stream = create_rng().normal(size=(size(60, 2_000_000), 3)).cumsum(axis=0)
    return partial(series.segment, stream, size(None, 1e7), causal=causal)


@register_workload
def prepare_mine_patterns(size):
    log = create_rng().integers(size(3, 12), size=(size(9, 30_000), size(6, 60)))
    return partial(am.monitoring.mine_patterns, log, max_length=5)


@register_workload
def prepare_mine_invariants(size):
    log = create_rng().integers(size(3, 1_500), size=(size(9, 2_000), size(6, 2_000)))
    return partial(am.monitoring.mine_invariants, log)


@register_workload
def prepare_detect_anomalies(size):
    log = create_rng().integers(size(3, 250), size=(size(4, 4_000), size(5, 2_000)))
    detector = am.monitoring.AnomalyDetector().fit(log[:4, :300])
    return partial(detector.predict, log)


@register_workload
def prepare_compare_logs(size):
    log = create_rng().integers(4, size=(size(40, 200_000), size(3, 20)))
    return partial(am.monitoring.compare_logs, log, log % 3)


@register_workload
def prepare_check_property(size):
    rule = am.properties.matches(f"(.{{{size(3, 2_003)}}})*")
    targets = create_rng().integers(n_states := size(9, 4_000), size=(n_states, 2))
    model = am.DFA.from_arrays((0, 1), (False, True), targets, np.zeros(n_states, int))
    return partial(am.check_property, model, rule)


@register_workload
def prepare_sequitur(size):
    return partial(series.sequitur, create_rng().integers(4, size=size(300, 10_000_000)))
