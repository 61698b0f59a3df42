"""Saving and loading of machines, the DOT dialects, and conversion to other libraries."""

import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import networkx as nx
import pytest
from aalpy import utils
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata import worlds
from automata.formats import dispatch
from automata.runtime import limits

SYSTEMS = ["pomdp", "mealy", "diversity", "suffix_tree"]
SPECIAL_SYMBOLS = [
    "a/b",
    "x|y",
    "{z}",
    '"',
    "\\",
    "&amp;",
    " pad ",
    "",
    "\n",
    "(end)",
    "label",
    "->",
    0,
    "0",
    None,
    (1, b"2"),
]
DOOR = am.Mealy(
    {"shut": {"pull": ("creak & groan", "open")}, "open": {"pull": ("SYN/ACK", "shut")}}
)
EVEN = am.DFA({"even": {"a": "odd"}, "odd": {"a": "even"}}, {"even"})


def create_learned_model(representation):
    model = am.convert(
        worlds.flip() if representation in SYSTEMS else worlds.random_machine("dfa", 4),
        representation,
    )
    return model.with_support(worlds.sample(model, 2, 3))


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, name="m.dot", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return am.load(tmp_path / name, **options)

    return load_text


@pytest.fixture
def save_as_text(tmp_path):
    def save_as_text(model, name):
        am.save(model, tmp_path / name)
        return (tmp_path / name).read_text(encoding="utf-8")

    return save_as_text


@pytest.mark.parametrize("representation", [*SYSTEMS, "moore", "dfa"])
def test_learned_model_round_trips_with_support(tmp_path, representation):
    model = create_learned_model(representation)
    model.render(tmp_path / "picture.dot")
    for name in ("m.json", "m.DOT.gz"):
        am.save(model, tmp_path / name)
    paths = list(tmp_path.iterdir())
    assert len(paths) == 3
    for path in paths:
        assert am.load(path).to_dict() == model.to_dict()
    assert am.from_networkx(model.to_networkx()).to_dict() == model.to_dict()


@pytest.mark.parametrize("representation", [*SYSTEMS, "moore"])
def test_special_symbols_and_names_round_trip_through_dot(save_as_text, load_text, representation):
    if representation == "suffix_tree":
        leaf = dict(zip(SPECIAL_SYMBOLS, SPECIAL_SYMBOLS, strict=True))
        model = am.LoopingSuffixTree({"a:b": {}}, {}, {"::": leaf}, default="::")
    else:
        unnamed = worlds.random_machine(
            representation, len(SPECIAL_SYMBOLS), SPECIAL_SYMBOLS, SPECIAL_SYMBOLS
        )
        model = unnamed._replace(names=SPECIAL_SYMBOLS)
    assert json.dumps(load_text(save_as_text(model, "m.gv")).to_dict()) == json.dumps(
        model.to_dict()
    )


@settings(max_examples=15)
@given(
    st.lists(st.text(max_size=5), min_size=2, max_size=12, unique=True),
    st.sampled_from(["mealy", "pomdp"]),
)
def test_arbitrary_text_round_trips_through_dot(tmp_path_factory, symbols, representation):
    model = worlds.random_machine(representation, len(symbols), symbols, symbols)._replace(
        names=symbols
    )
    path = tmp_path_factory.getbasetemp() / "any.gv"
    am.save(model, path)
    assert am.load(path).to_dict() == model.to_dict()


def test_edits_apply_to_native_dot_and_invalidate_diagrams(save_as_text, load_text, tmp_path):
    text = save_as_text(DOOR, "m.dot").replace("\n}", '\nopen -> open [label="kick / ouch"]\n}')
    assert load_text(text).run(["pull", "kick"]) == ["creak & groan", "ouch"]
    DOOR.render(tmp_path / "p.dot")
    with pytest.raises(am.AutomataError, match="picture that was edited"):
        load_text((tmp_path / "p.dot").read_text(encoding="utf-8").replace("n0 -> n1", "n0 -> n0"))


@pytest.mark.parametrize("name", ["m.json", "m.dot"])
def test_newer_format_version_is_rejected(save_as_text, load_text, name):
    with pytest.raises(am.AutomataError, match=f"{name}: the file has format version 2"):
        load_text(save_as_text(DOOR, name).replace('"version": 1', '"version": 2'), name)


def test_interrupted_save_preserves_existing_file(tmp_path, monkeypatch):
    def generate_interrupted_lines(model):
        yield "{"
        raise KeyboardInterrupt

    am.save(DOOR, tmp_path / "m.json")
    with pytest.raises(am.AutomataError, match="cannot be saved"):
        am.save(am.Mealy({0: {object(): (0, 0)}}), tmp_path / "m.json")
    monkeypatch.setattr(dispatch, "generate_json_lines", generate_interrupted_lines)
    with pytest.raises(KeyboardInterrupt):
        am.save(EVEN, tmp_path / "m.json")
    assert [am.load(path) for path in tmp_path.iterdir()] == [DOOR]


@pytest.mark.skipif(os.name == "nt", reason="links and modes are POSIX")
def test_save_preserves_symlink_and_permissions(tmp_path):
    target, link = tmp_path / "real.json", tmp_path / "link.json"
    target.touch(0o600)
    link.symlink_to(target)
    am.save(DOOR, link)
    assert (link.is_symlink(), target.stat().st_mode & 0o777, am.load(target)) == (
        True,
        0o600,
        DOOR,
    )


def test_load_leaves_no_output_or_temporary_files(load_text, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("TMPDIR", temporary_directory := tempfile.mkdtemp(dir=tmp_path))
    load_text('digraph { a -> a [label="x/y"] }')
    with pytest.raises(am.AutomataError, match="syntax error in line 2"):
        load_text("digraph {\n a -> ; }")
    assert (os.listdir(temporary_directory), *capfd.readouterr()) == ([], "", "")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            '1 -> 0 [label="SYN / SYN/ACK"]\n0 -> 1 [label="a/b / c"]',
            {"SYN": "SYN/ACK", "a/b": "c"},
        ),
        ('/* } */ a -> a [label=<}/x>] // }\n a -> a [label="{/y"]', {"}": "x", "{": "y"}),
        ('a -> a [label="|x| / |y|"]', {"|x|": "|y|"}),
        (
            'a -> a [label="<Esc>/<b>"] a -> a [label=<&lt;C-v&gt; / <b>z</b>>]',
            {"<Esc>": "<b>", "<C-v>": "z"},
        ),
        ("a -> a [label=<x | y<br />p / q>]", {"x": "p / q", "y": "p / q"}),
        ("a -> a [label=<<table><tr><td>x</td><td>/</td><td>p|q</td></tr></table>>]", {"x": "p|q"}),
        (r'a -> a [label="x/1\ny/2\l"]', {"x": "1", "y": "2"}),
        ('a -> b [label="x, f(y,z) / 1"] b -> a [label="x / 1"]', {"x": "1", "f(y,z)": "1"}),
        ('0 [label="root"] I -> 0 0 [label="0 #4 "] 0 -> 0 [label="x /p"]', {"x": "p"}),
    ],
)
def test_mealy_dialects_are_parsed(load_text, body, expected):
    edges = load_text(f"strict digraph {{ {body} }}").to_networkx().edges(data=True)
    assert {edge["action"]: edge["observation"] for *_, edge in edges} == expected


@pytest.mark.parametrize(
    ("body", "labels"),
    [
        ("b [shape=doublecircle] i [shape=point] i -> a", [False, True, False]),
        (
            'a [shape=record label="{ a | p }"] b [shape=record label="b|q|r"] b -> a [label=x]',
            ["p", "q|r", "p"],
        ),
        ('a [label="a / p"] b [label="b / q"] b -> a [label=x]', ["p", "q", "p"]),
        ("a [label=N] b [label=A] c [label=A] b -> c [label=x]", ["N", "A", "A"]),
        (
            'I -> a a [label="0 #3 fin: 0:2 , \n path: 1:9 , "] '
            'b [label="1:#1\nfin: 0:0 , 1:1 , "]',
            [False, True, False],
        ),
    ],
)
def test_classifier_dialects_are_parsed(load_text, body, labels):
    model = load_text(f'digraph {{ {body} a -> b [label="x "] }}')
    assert [model.classify("x" * length) for length in range(3)] == labels
    assert model.names[:2] == ("a", "b")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('digraph { a -> a [label="x/1"] a -> b [label="x/1"] }', "two edges for 'x'"),
        ('digraph { a -> b [label="x/1"] b -> a }', "b -> a has no label"),
        ('digraph { a -> a [label="x/1"] a -> a [label="y/1"] a -> a [label=z] }', "not 'z'"),
        ('digraph { b; a -> b [label="x/1"] }', "no start is marked"),
        ('digraph { __start0 -> {a b} a -> b [label="x/1"] }', "marks 'a', 'b'"),
        ("digraph { a -> a [label=x] }", "give its representation"),
        ('digraph { a [shape=doublecircle] a -> a [label="x/1"] }', "give its representation"),
        ('digraph { I -> 0 0 [label="0 #4 fin: 1:2 , "] 0 -> 0 [label="x 12"] }', "probabilities"),
        ('graph { a -- a [label="x/1"] }', "undirected"),
        ('digraph { 1a -> b [label="x/1"] }', "badly delimited"),
        ('digraph { a -> a [label="x/1"] } a -> a [label="y/1"] }', "after the graph's closing"),
        ('digraph { a -> a [label="x/1"] } digraph {}', "line 1 has text"),
        ("digraph " + "{" * 200, "100 levels of nesting"),
    ],
    ids=lambda value: value[:30],
)
def test_ambiguous_dot_is_rejected(load_text, text, message):
    with pytest.raises(am.AutomataError, match=rf"m\.dot: .*{message}"):
        load_text(text)


def test_load_options_resolve_ambiguous_dot(load_text):
    model = load_text(
        'digraph { b [shape=doublecircle] a -> b [label="x/1"] }', representation="dfa", start="a"
    )
    assert model.classify(["x/1"]) is True


@pytest.mark.parametrize("name", ["m.json", "m.dot"])
@pytest.mark.parametrize("limit", ["MAX_MODEL_BYTES", "MAX_FILE_STATES", "MAX_FILE_SYMBOLS"])
def test_limits_are_enforced(save_as_text, load_text, monkeypatch, name, limit):
    text = save_as_text(DOOR, name)
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(am.LimitError, match="over the limit of 1 "):
        load_text(text, name)


@pytest.mark.parametrize(
    "model", [DOOR, EVEN, am.Moore({"a b": {"x": "a b"}}, {"a b": "label"})], ids=repr
)
def test_dot_interoperates_with_aalpy(tmp_path, model):
    am.save(model, tmp_path / "ours.dot")
    aalpy_machine = utils.load_automaton_from_file(tmp_path / "ours.dot", model.representation)
    assert am.from_aalpy(aalpy_machine).to_dict() == model.to_dict()
    utils.save_automaton_to_file(am.to_aalpy(model), tmp_path / "theirs")
    assert am.load(tmp_path / "theirs.dot") == model


def test_to_aalpy_preserves_system_outputs():
    model = worlds.register(3)
    word = worlds.sample(model, 1, 30).word(0)
    aalpy_machine = am.to_aalpy(model)
    assert aalpy_machine.execute_sequence(aalpy_machine.initial_state, word) == model.run(word)


def test_graphml_mermaid_and_att_writers_escape_symbols(save_as_text):
    graph = nx.parse_graphml(save_as_text(DOOR, "m.graphml"))
    assert [edge["label"] for *_, edge in graph.edges(data=True)] == [
        "pull / creak & groan",
        "pull / SYN/ACK",
    ]
    assert (
        len(nx.parse_graphml(save_as_text(create_learned_model("suffix_tree"), "t.graphml"))) == 3
    )
    assert '  n0 -->|"pull / creak #38; groan"| n1\n' in save_as_text(DOOR, "m.mmd")
    assert '("#60;b#62;#34;")' in save_as_text(am.Mealy({'<b>"': {0: (0, '<b>"')}}), "m.mmd")
    assert "-.->" in save_as_text(create_learned_model("mealy"), "m.mmd")
    assert save_as_text(EVEN, "m.att") == "0\t1\ta\ta\n0\n1\t0\ta\ta\n"
    assert save_as_text(DOOR, "m.att").startswith("0\t1\tpull\tcreak@_SPACE_@&@_SPACE_@groan\n0\n")


def test_from_networkx_builds_dfa_from_minimal_attributes():
    graph = nx.DiGraph([(1, 2, {"action": "a"})])
    graph.nodes[2]["accepting"] = True
    assert [am.from_networkx(graph, start=1).classify("a" * length) for length in range(3)] == [
        False,
        True,
        False,
    ]
    with pytest.raises(am.AutomataError, match="name one node as start"):
        am.from_networkx(graph)
    with pytest.raises(am.AutomataError, match="1 -> 2 has no observation"):
        am.from_networkx(graph, "mealy", start=1)


def test_from_gymnasium_samples_reproducible_traces():
    environment = gym.make("FrozenLake-v1", is_slippery=False)
    traces = am.from_gymnasium(environment, 20, 10, seed=1)
    assert traces == am.from_gymnasium(environment, 20, 10, seed=1)
    assert min(map(len, traces)) < 10
    assert am.from_gymnasium(environment, 1, 2, policy=lambda cell: 2, rewards=True)[0] == [
        (2, (1, 0.0)),
        (2, (2, 0.0)),
    ]
    with pytest.raises(am.AutomataError, match="must be discrete"):
        am.from_gymnasium(gym.make("CartPole-v1"))


def test_third_party_models_load_and_round_trip_concurrently(tmp_path):
    def check_model(seed):
        representation = ("mealy", "dfa", "moore")[seed % 3]
        expected = worlds.random_machine(representation, 4 + seed, "abc", seed=seed)
        expected = expected.map_symbols(str, None if representation == "dfa" else str)
        utils.save_automaton_to_file(am.to_aalpy(expected), tmp_path / f"aalpy{seed}")
        model = am.load(tmp_path / f"aalpy{seed}.dot")
        assert (model.representation, model.size) == (representation, expected.size)
        assert am.equivalent(model, expected)
        for extension in (".json", ".dot"):
            am.save(model, path := tmp_path / f"model{seed}{extension}")
            assert am.load(path).to_dict() == model.to_dict()

    with ThreadPoolExecutor(2) as pool:
        assert len(list(pool.map(check_model, range(6)))) == 6


def test_dfa_with_accepting_states_first_requires_start(load_text):
    text = """digraph { node [shape=doublecircle]; odd; node [shape=circle];
        even -> odd [label="0,1"]; odd -> even [label="0, 1"] }"""
    with pytest.raises(am.AutomataError, match="odd may come first only because it accepts"):
        load_text(text)
    assert [load_text(text, start="even").classify(word) for word in ("1", "01")] == [True, False]


def test_distinct_node_labels_become_state_names(load_text):
    text = 'digraph { 0 [label=SHUT]; 1 [label=OPEN]; 0 -> 1 [label="a/x"]; 1 -> 0 [label="a/y"] }'
    assert load_text(text).names == ("SHUT", "OPEN")
    assert (
        load_text(text, start="1").names == load_text(text, start="OPEN").names == ("OPEN", "SHUT")
    )
    assert load_text(text.replace("OPEN", "SHUT")).names == ("0", "1")
