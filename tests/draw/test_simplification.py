"""Diagrams of learned models: counts, reduction to the main paths, highlighting and Mermaid."""

import html
import re
from collections import Counter
from itertools import pairwise

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata.draw.subgraph import View, select_visible_graph
from automata.stochastic import END, HMM, MarkovChain, ProbabilisticAutomaton

MAIN_PATH = ["open ticket", "assign", "resolve", "close"]


def generate_log(episode_count=2_000):
    """Return `MAIN_PATH` many times, with one of 30 rare events in about a tenth of them."""
    rng = np.random.default_rng(0)
    log = [list(MAIN_PATH) for _ in range(episode_count)]
    for episode in log[::10]:
        episode.insert(rng.integers(1, 4), f"rare {rng.integers(30)}")
    return log


LOG = generate_log()
MODEL = MarkovChain(1, ends=True).fit(LOG)


def build_digraph(visible_graph):
    graph = nx.DiGraph()
    graph.add_nodes_from(visible_graph.edges)
    graph.add_edges_from(
        (edge.source, edge.target) for edges in visible_graph.edges.values() for edge in edges
    )
    return graph


def list_visible_edges(visible_graph):
    return [
        item
        for edges in visible_graph.edges.values()
        for edge in edges
        for item in edge.parallel_edges
    ]


def get_text(model, **options):
    return html.unescape(model.to_graphviz(**options).source)


def test_small_model_is_drawn_whole_with_counts_and_widths():
    model = am.merging.alergia(["ab"] * 1_500 + ["c"] * 500)
    assert not model.to_graphviz().notes
    assert "1,500 (75%)" in get_text(model)
    assert "penwidth=5.00" in get_text(model)
    plain_text = get_text(model, counts=False, widths=False)
    assert "1,500 (75%)" not in plain_text
    assert "penwidth=5.00" not in plain_text
    assert "a: 0.75" in plain_text


def test_large_model_is_reduced_and_the_caption_matches_the_data():
    visible_graph = select_visible_graph(MODEL.to_networkx(), View())
    assert [edge["symbol"] for edge in list_visible_edges(visible_graph)] == MAIN_PATH
    visible_pairs = set(pairwise([None, *MAIN_PATH]))
    steps = [pair in visible_pairs for episode in LOG for pair in pairwise([None, *episode])]
    (note,) = visible_graph.notes
    assert f"Showing 5 of {MODEL.size} states and 4 of" in note
    assert f"{int(100 * np.mean(steps))}% of the {len(steps):,} training steps" in note
    assert "estimated 90% of the episodes" in note


def test_min_support_of_one_shows_everything():
    visible_graph = select_visible_graph(MODEL.to_networkx(), View(min_support=1))
    assert (len(list_visible_edges(visible_graph)), visible_graph.notes) == (
        MODEL.to_networkx().size(),
        [],
    )


@given(
    words=st.lists(st.text("abcd", min_size=1, max_size=7), min_size=1, max_size=25),
    order=st.integers(0, 3),
    min_support=st.none() | st.integers(0, 8),
    max_states=st.none() | st.integers(8, 15),
    max_arrows=st.none() | st.integers(7, 20),
    hide_loops=st.booleans(),
    highlight=st.booleans(),
)
def test_visible_states_are_reachable_and_reach_an_end(words, order, highlight, **options):
    model = MarkovChain(order, ends=True).fit(words)
    visible_graph = model.to_graphviz(
        highlight=words[0] if highlight else None, **options
    ).visible_graph
    graph, start = build_digraph(visible_graph), visible_graph.graph.graph["start"]
    assert nx.descendants(graph, start) | {start} == set(graph)
    ends = {node for node in graph if visible_graph.graph.nodes[node].get("accepting")}
    assert ends.union(*(nx.ancestors(graph, end) for end in ends)) == set(graph)
    if not highlight:
        assert len(graph) <= (options["max_states"] or np.inf)
        assert graph.size() <= (options["max_arrows"] or np.inf)


def test_rare_edge_is_retained_if_it_is_the_only_path():
    model = MarkovChain(1, ends=True).fit(["x" + "ab" * 50 + "y", *["c"] * 40, "d"])
    visible_graph = select_visible_graph(model.to_networkx(), View(min_support=10))
    assert {edge["symbol"] for edge in list_visible_edges(visible_graph)} == set("xabyc")


def test_improbable_edge_is_retained_if_it_is_the_only_path():
    rows = {0: {"a": (0, 0.99), "b": (1, 0.01)}, 1: {END: 1}}
    assert "b: 0.01" in get_text(ProbabilisticAutomaton(rows))
    hmm = HMM.from_parameters([1, 0], [[0.99, 0.01], [0.005, 0.995]], [[1, 0], [0, 1]])
    assert "n0 -> n1" in get_text(hmm)
    assert "n1 -> n0" not in get_text(hmm)


def test_main_path_longer_than_the_limit_is_marked_as_truncated():
    model = MarkovChain(1, ends=True).fit([range(60)])
    assert not model.to_graphviz().notes
    visible_graph = select_visible_graph(model.to_networkx(), View(max_states=10))
    assert (len(visible_graph.edges), visible_graph.truncated_nodes) == (10, {(8,)})


def test_large_deterministic_model_is_reduced_by_support():
    source = am.worlds.random_machine("mealy", 200)
    model = source.with_support(am.worlds.sample(source, 100, 20))
    diagram = model.to_graphviz()
    graph = build_digraph(diagram.visible_graph)
    assert graph.size() <= 60
    assert nx.descendants(graph, 0) | {0} == set(graph)
    support = sum(edge["support"] for edge in list_visible_edges(diagram.visible_graph))
    assert f"{support // 20}% of the 2,000 training steps" in diagram.notes[0]


def test_lowest_support_edge_of_cycle_is_reversed():
    model = MarkovChain(1, ends=True).fit(["abc"] * 50 + ["abcbc", "acbc"])
    diagram = model.to_graphviz(min_support=1)
    (reversed_line,) = (line for line in diagram.body if "dir=back" in line)
    assert "steps in the data: 2" in reversed_line


def test_thresholds_need_counts_or_probabilities():
    with pytest.raises(am.AutomataError, match="min_support needs a learned model"):
        am.worlds.flip().to_graphviz(min_support=2)
    with pytest.raises(am.AutomataError, match="min_probability needs a stochastic model"):
        am.worlds.flip().to_graphviz(min_probability=0.1)


def test_highlight_shows_rare_and_unseen_steps():
    for word, guess_count in (LOG[0], 0), (["open ticket", "close"], 1):
        edges = list_visible_edges(MODEL.to_graphviz(highlight=word).visible_graph)
        highlighted = [edge for edge in edges if edge.get("highlight")]
        assert Counter(edge["symbol"] for edge in highlighted) == Counter(word)
        assert sum(edge.get("guess", False) for edge in highlighted) == guess_count


def test_focus_finds_a_state_that_the_reduction_hides():
    assert "rare 3" in get_text(MODEL, focus=("rare 3",))
    assert "rare 3" in get_text(MODEL, focus=("rare 3",), min_support=100)


def test_rendered_dot_loads_the_whole_model(tmp_path):
    MODEL.render(tmp_path / "model.dot")
    assert am.load(tmp_path / "model.dot") == MODEL


@pytest.mark.parametrize(
    "model",
    [
        am.DFA({0: {" ": 0}}, {0}),
        am.merging.alergia(["a b"] * 9),
        MarkovChain().fit(["a b"]),
        ProbabilisticAutomaton({0: {" ": (0, 1)}}),
        HMM.from_parameters([1], [[1]], [[1]], symbols=" "),
        am.stochastic.LinearPSR(1).fit(["a a  a"] * 9),
    ],
)
def test_space_symbol_is_quoted(model):
    assert '" "' in re.sub(r'\w+=" "', "", get_text(model))


@pytest.mark.parametrize(
    "get_target", [lambda state: 97, lambda state: 0, lambda state: state // 2]
)
def test_long_edges_are_listed_instead_of_routed(get_target):
    rows = {state: {"a": min(state + 1, 97), "b": get_target(state)} for state in range(98)}
    source = am.DFA(rows, {96}).to_graphviz().source
    assert source.count(" -> ") < 140
    assert source.count(" -> ") + source.count(">→ ") + source.count(">↺<") >= 190


def test_mermaid_of_a_stochastic_model_has_counts_and_caption(tmp_path):
    am.save(MODEL, tmp_path / "model.mmd")
    text = (tmp_path / "model.mmd").read_text("utf-8")
    assert text.count("-->") == 1 + len(MAIN_PATH)
    assert '|"open ticket \N{MULTIPLICATION SIGN}2,000"|' in text
    assert "of the episodes" in text


@pytest.mark.parametrize(
    ("state_count", "action", "message"), [(500, "a", "501 arrows"), (60, "a" * 900, "characters")]
)
def test_mermaid_limits_are_enforced(tmp_path, state_count, action, message):
    model = am.Mealy(
        {state: {action: ("x", (state + 1) % state_count)} for state in range(state_count)}
    )
    with pytest.raises(am.LimitError, match=message):
        am.save(model, tmp_path / "model.mmd")
    assert not list(tmp_path.iterdir())
    model.render(tmp_path / "model.mmd", max_arrows=20)
    assert "nearest to the start" in (tmp_path / "model.mmd").read_text("utf-8")
