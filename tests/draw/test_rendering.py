"""Graph export and rendering of deterministic models."""

import gzip
from xml.etree import ElementTree

import networkx as nx
import pytest

import automata as am
from automata import draw, worlds
from automata.machines import networkx_export
from automata.runtime import limits

SVG = "{http://www.w3.org/2000/svg}"
SPECIAL_STRINGS = [
    "<Esc>",
    "<C-v>",
    ":",
    "\\N",
    "ends\\",
    '"q"',
    "&lt;",
    "&#65;",
    "a|{b}",
    "é",
    "<b>x</b>",
]

DOOR = am.Mealy(
    {
        "shut": {"pull": ("creak", "open"), "push": ("-", "shut"), "kick": ("-", "broken")},
        "open": {"pull": ("-", "open"), "push": ("slam", "shut"), "kick": ("slam", "shut")},
        "broken": {"pull": ("-", "broken"), "push": ("-", "broken"), "kick": ("-", "broken")},
    }
)


def render_svg(model, **options):
    return ElementTree.fromstring(model.to_graphviz(**options).render_image("svg"))


def list_texts(svg):
    return [text.text.replace("\xa0", " ") for text in svg.iter(f"{SVG}text")]


def list_tooltips(svg):
    return [link.get("{http://www.w3.org/1999/xlink}title") for link in svg.iter(f"{SVG}a")]


def count_elements(svg, element_class):
    return sum(group.get("class") == element_class for group in svg.iter(f"{SVG}g"))


def list_edge_lines(model, **options):
    lines = model.to_graphviz(**options).body
    return [line for line in lines if line.startswith("\tn") and " -> " in line]


def test_graph_has_one_edge_per_transition_with_its_support():
    graph = DOOR.with_support(am.Traces([[("pull", "creak"), ("push", "slam")] * 2])).to_networkx()
    assert isinstance(graph, nx.MultiDiGraph)
    assert (graph.graph["start"], graph.number_of_edges()) == ("shut", 9)
    assert {edge["action"]: edge["guess"] for edge in graph["open"]["shut"].values()} == {
        "kick": True,
        "push": False,
    }


def test_suffix_tree_graph_matches_model_predictions():
    model = am.convert(worlds.flip(), "suffix_tree")
    graph = model.to_networkx()
    steps = [
        {"action": action, "observation": observation}
        for action, observation in worlds.sample(model, 1, 30)[0]
    ]
    for index, step in enumerate(steps):
        node, history = graph.graph["start"], [{"end": True}, *steps[:index]]
        while "predictions" not in graph.nodes[node]:
            key = history.pop()
            (node,) = (
                target for _, target, edge in graph.out_edges(node, data=True) if edge == key
            )
        assert graph.nodes[node]["predictions"][step["action"]] == step["observation"]


@pytest.mark.parametrize("representation", ["pomdp", "mealy", "diversity", "suffix_tree"])
def test_every_system_is_drawn_with_dashed_guesses(representation):
    model = am.convert(worlds.flip(), representation)
    assert "dashed" not in model.to_graphviz().source
    learned = model.with_support(worlds.sample(model, 1, 2))
    assert "stroke-dasharray" in learned._repr_svg_()


@pytest.mark.parametrize(
    ("name", "magic"),
    [("m.svg", b"<?xml"), ("m.PNG", b"\x89PNG"), ("m.pdf", b"%PDF"), ("m.dot", b"digraph")],
)
def test_render_needs_no_graphviz_executable(tmp_path, monkeypatch, name, magic):
    monkeypatch.setenv("PATH", "")
    DOOR.render(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(magic)


def test_gz_extension_compresses_output(tmp_path):
    DOOR.render(tmp_path / "m.dot.gz")
    assert gzip.decompress((tmp_path / "m.dot.gz").read_bytes()).startswith(b"digraph")


def test_special_characters_are_escaped():
    names = [f"{text}." for text in SPECIAL_STRINGS]
    successors = dict(zip(names, [*names[1:], names[0]], strict=True))
    model = am.Mealy(
        {
            name: {text: (text, successors[name])}
            for name, text in zip(names, SPECIAL_STRINGS, strict=True)
        }
    )
    svg = render_svg(model)
    assert count_elements(svg, "node") == len(names) + 1
    assert not {*names, *SPECIAL_STRINGS, *(f"/ {text}" for text in SPECIAL_STRINGS)} - set(
        list_texts(svg)
    )
    assert not {*names, *(f"{text} / {text}" for text in SPECIAL_STRINGS)} - set(list_tooltips(svg))


def test_colons_in_names_are_not_ports():
    svg = render_svg(am.DFA({"::": {"x": "a:b"}, "a:b": {"x": "::"}}, {"::"}))
    assert count_elements(svg, "node") == 3
    assert {"::", "a:b"} <= set(list_texts(svg))


def test_unprintable_characters_are_escaped():
    svg = render_svg(am.Mealy({0: {"\x1b": ("", 1)}, 1: {"a\nb": ("\ud800", 0)}}))
    assert {"\\x1b", '/ ""', "a\\nb", "/ \\ud800"} <= set(list_texts(svg))


def test_parallel_edges_merge():
    assert sum("kick, push" in line for line in list_edge_lines(DOOR)) == 1


def test_long_symbols_are_truncated_with_full_tooltip():
    long_symbol = "begin" + "x" * 200 + "end"
    svg = render_svg(am.Mealy({0: {long_symbol: ("ok", 1)}, 1: {}}), label_width=20)
    assert "beginxxxxxxxx…xxxend" in list_texts(svg)
    assert f"{long_symbol} / ok" in list_tooltips(svg)


def test_caption_reports_hidden_elements():
    source = DOOR.to_graphviz(hide_sink=True, hide_loops=True).source
    assert "<b>broken</b>" not in source
    assert "↺" not in source
    assert "no edge leaves it: broken" in source
    assert "Self-loops are hidden" in source


def test_focus_shows_both_directions_and_matches_by_text():
    ring = am.Moore(
        {state: {"a": (state + 1) % 10} for state in range(10)}, dict.fromkeys(range(10), "x")
    )
    labels = list_texts(render_svg(ring, focus="5", radius=2))
    assert sorted(text for text in labels if text[0].isdigit()) == ["3", "4", "5", "6", "7 …"]
    with pytest.raises(am.AutomataError, match="no state 'nowhere'"):
        ring.to_graphviz(focus="nowhere")


def test_width_follows_support():
    toggle = am.Mealy({0: {"a": (0, 1)}, 1: {"a": (1, 0)}})
    learned = toggle.with_support(am.Traces([[("a", 0)]] * 99 + [[("a", 0), ("a", 1)]]))
    thick_edge, thin_edge = list_edge_lines(learned, widths=True)
    assert "penwidth=5.00" in thick_edge
    assert "penwidth=1.04" in thin_edge


def test_diversity_highlight_ends_at_source_of_observation():
    model, word = worlds.register(3), ["flip", "left", "left", "left"]
    graph = model.to_networkx()
    networkx_export.highlight_path(graph, model, word)
    highlighted = {
        (source, target) for source, target, edge in graph.edges(data=True) if edge.get("highlight")
    }
    assert len(highlighted) == 4
    (last,) = {target for _, target in highlighted} - {source for source, _ in highlighted}
    assert graph.nodes[last]["observation"] == model.run(word)[-1]


def test_highlight_colours_only_path_edges():
    assert sum("#d9480f" in line for line in list_edge_lines(DOOR, highlight=["pull", "kick"])) == 2
    with pytest.raises(am.AutomataError, match="unknown action 'knock'"):
        DOOR.to_graphviz(highlight=["knock"])


def test_large_model_is_truncated_around_start(monkeypatch):
    monkeypatch.setattr(networkx_export, "MAX_DRAWN_EDGES", 2_000)
    model = worlds.random_machine("mealy", 20_000)
    assert 0 < len(list_edge_lines(model)) <= 300
    assert "of 20,000 nodes nearest to the start" in model.to_graphviz().source
    assert "<b>19999" in model.to_graphviz(focus=19_999).source


def test_layout_timeout_preserves_existing_file(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LAYOUT_SECONDS", 0)
    (tmp_path / "m.svg").write_text("old")
    with pytest.raises(am.LimitError, match="layout took more than"):
        DOOR.render(tmp_path / "m.svg")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_any_labelled_graph_can_be_drawn():
    graph = nx.MultiDiGraph([("sun", "rain", {"label": 0.25})], caption="Weather")
    labels = list_texts(ElementTree.fromstring(draw.picture(graph).render_image()))
    assert {"sun", "rain", "0.25", "Weather"} == set(labels)


def test_invalid_path_or_option_raises(tmp_path):
    with pytest.raises(am.AutomataError, match="must end in one of"):
        DOOR.render(tmp_path / "m.jpeg")
    with pytest.raises(am.AutomataError, match="no directory"):
        DOOR.render(tmp_path / "absent" / "m.svg")
    with pytest.raises(am.AutomataError, match="no option 'colour'"):
        DOOR.to_graphviz(colour="red")


def test_hub_state_keeps_one_incoming_edge():
    transitions = {
        state: {"next": ("a rather long answer", (state + 1) % 20), "quit": ("bye", "closed")}
        for state in range(20)
    }
    source = am.Mealy(transitions | {"closed": {"next": ("hello", 0)}}).to_graphviz().source
    assert source.count("→ closed</font>") == 19
    assert source.count(" -> ") == 20 + 3  # The ring, the start, and into and out of "closed".


def test_reversed_edges_of_large_diagram_keep_direction():
    ring = am.Mealy({state: {"a": ("x", (state + 1) % 70)} for state in range(70)})
    (reversed_line,) = (line for line in ring.to_graphviz().body if "dir=back" in line)
    assert reversed_line.startswith("\tn0 -> n69 ")


def test_result_html_has_table_and_diagram():
    page = am.infer(am.Traces([[("<b>", "x"), ("<b>", "y")] * 4]))._repr_html_()
    assert page.startswith("<pre>representation")
    assert "<svg" in page
    assert "&lt;b&gt;" in page
