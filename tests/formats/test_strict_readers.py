"""A file of another type of automaton is read as it is drawn, or rejected with the cause."""

import tracemalloc

import networkx as nx
import pytest

import automata as am
from automata.runtime import limits

DFA_PREFIX = "i [shape=point]; i -> p; q [shape=doublecircle];"
AALPY_FOOTER = '__start0 [shape=none, label=""];\n__start0 -> p [label=""];\n}\n'
POMDP_PREAMBLE = "discount: 0.5\nstates: {}\nactions: {}\nobservations: {}\n"


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, suffix=".dot", **options):
        (path := tmp_path / f"model{suffix}").write_text(text, encoding="utf-8")
        return am.load(path, **options)

    return load_text


def format_dot(statements):
    return "digraph {\n" + statements.replace("; ", "\n").replace(";;", ";") + "\n}"


def format_edges(*labels):
    """Return a DFA's statements, with one edge from p to q for each label."""
    return DFA_PREFIX + "".join(f' p -> q [label="{label}"];' for label in labels)


def list_transitions(model):
    edges = model.to_networkx().edges(data=True)
    return {
        " ".join([source, target, *edge.values()])
        for source, target, edge in edges
        if target != "reject"
    }


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        (format_edges("a:0.33", "a:0.67"), "probability"),
        (format_edges("a:1", "b:1"), "probability"),
        (format_edges("a (25%)", "b (75%)"), "probability"),
        (format_edges(r"a\n0.4", r"b\n0.6"), "probability"),
        ('p -> p [label="a/x:0.5"]; p -> p [label="b/y:0.5"]', "probability"),
        ('p -> p [label="1/3"]; p -> q [label="2/3"]', "probability"),
        (f"{DFA_PREFIX} p -> q [label=a, prob=1]", "probability"),
        (format_edges("a:2.5", "b:3"), "weight"),
        (format_edges("a/2.5", "b"), "weight"),
        (format_edges("a") + ' q [label="q/3"]', "weight or an output"),
        (format_edges("a:b", "b:b"), "transducer"),
        (format_edges("( / push(x)", "a"), "pushdown"),
        (format_edges(") / ('q0', '(')", "a"), "pushdown"),
        (format_edges("a, Z -> AZ", "b, A -> ε"), "pushdown"),
        ('p -> q [label="0/1,R"]; p -> p [label="1/1,L"]', "Turing"),
        *[(format_edges("a", label), "epsilon") for label in ("tau", "lambda", "b, τ")],
        ('p -> q [label="eps/x"]', "epsilon"),
        (f"{DFA_PREFIX} p -> q", "epsilon"),
        (format_edges("a [x < 5]"), "guard"),
        *[(format_edges(label), "set of symbols") for label in ("[a-z]", "0-9", "Σ")],
        (format_edges("a", "b", "ab*"), "regular expression"),
        (format_edges("a|b"), "several actions"),
        (format_edges("on", "off") + ' q -> p [label="on off"]', "several actions"),
        (format_edges("card,coin"), "may be a list"),
        (format_edges("+,-,,"), "may be a list"),
        (format_edges("on, off") + " p -> p [label=on]", "not deterministic"),
        ('p -> p [label="a,b/x"]; p -> p [label="a/y"]', "not deterministic"),
        ('p -> p [label="coin/ok, push/no"]', "several transitions"),
        ('p -> p [label="a/x b/y"]', "several transitions"),
        ('p -> p [label="GET /a / 200"]; p -> p [label="wait/ok"]', "either slash"),
        ('i [shape=point]; i -> p [label="a/x"]; p -> p [label="b/y"]', "start arrow"),
        ('p -> q [label="a/x", dir=none]', "no direction"),
        ('p -> q [label="a/x", style=invis]', "invisible"),
        ('p -> q [label="a/x", xlabel="b/y"]', "xlabel"),
        ('n:p -> n:q [label="a/x"]', "record ports 'p' and 'q'"),
        ("p [label=idle]; q [label=busy]; p -> q [label=a]", "names or outputs"),
        (format_edges("a") + ' p [label="p/off"]; q [label="q/on"]', "like a Moore machine"),
        ('p -> q [label="a/x"]; q -> p [label="a/x"]; q [peripheries=2]', "give the start"),
    ],
)
def test_unsupported_dot_is_rejected(load_text, statements, message):
    with pytest.raises(am.AutomataError, match=message):
        load_text(format_dot(statements))


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (f"{DFA_PREFIX} q -> p [label=a, dir=back]", {"p q a"}),
        (f"{DFA_PREFIX} p -> q [label=a, dir=both]", {"p q a", "q p a"}),
        (f"{DFA_PREFIX} p -> q [label=a, dir=both, arrowtail=odot]", {"p q a"}),
        (f"{DFA_PREFIX} q -> p [label=a, dir=both, arrowhead=none]", {"p q a"}),
        (f"{DFA_PREFIX} p:e -> q:f:w [label=a]; q -> p [style=invis]", {"p q a"}),
        ('i [shape=point]; i -> p [label="power on"]; p -> p [label="a/x"]', {"p p a x"}),
        ('node [shape=plaintext]; p -> q [label="a/x"]', {"p q a x"}),
        ('"" [shape=none]; "" -> p; p -> p [label="a/x"]', {"p p a x"}),
        ('// comment\n"" -> p [label="a/x"]; p -> "" [label="a/y"]', {" p a x", "p  a y"}),
        ('p -> p [label="a/x, b/y"]', {"p p a x", "p p b y"}),
        ('p -> p [label="a / x/y | b / "]', {"p p a x/y", "p p b "}),
        ('p -> p [label="get / text/html, text/css"]', {"p p get text/html, text/css"}),
        ('p -> p [label="GET /a / 1"]; p -> p [label="b / "]', {"p p GET /a 1", "p p b "}),
        ('p -> p [label="a/0.5"]; p -> p [label="b/0.25"]', {"p p a 0.5", "p p b 0.25"}),
        (
            format_edges("on,off") + ' q -> p [label="on, up"]',
            {"p q on", "p q off", "q p on", "q p up"},
        ),
        (
            format_edges("door:open", "set(0.5)", "SYN|ACK"),
            {"p q door:open", "p q set(0.5)", "p q SYN|ACK"},
        ),
    ],
)
def test_dot_is_read_as_drawn(load_text, statements, expected):
    assert list_transitions(load_text(format_dot(statements))) == expected


def test_percent_signs_in_node_ids_keep_states_distinct(load_text):
    model = load_text('digraph { "%1" -> "%3" [label="a/x"]; "%3" -> "%1" [label="a/y"] }')
    assert model.run("aaa") == ["x", "y", "x"]


def test_edge_labels_option_resolves_ambiguous_labels(load_text):
    text = format_dot(format_edges("card,coin"))
    assert load_text(text, edge_labels="lists").actions == ("card", "coin")
    assert load_text(text, edge_labels="literal").actions == ("card,coin",)
    with pytest.raises(am.AutomataError, match="may be a list"):
        load_text(text, representation="dfa")
    with pytest.raises(am.AutomataError, match="unknown edge_labels"):
        load_text(text, edge_labels="split")


def test_fstdraw_output_is_rejected(load_text):
    with pytest.raises(am.AutomataError, match="fstdraw"):
        load_text('digraph FST {\n0 -> 1 [label="cat:dog"]\n1 [shape=doublecircle]\n}')


def test_record_ports_are_not_part_of_an_output(load_text):
    text = format_dot('p [shape=record, label="{<top> p|<out> on}"]; p -> p [label=a]')
    assert load_text(text).classify("a") == "on"


@pytest.mark.parametrize("output", ["", "A | B", "A|", "{A}", "<A>"])
def test_aalpy_labels_are_literal(load_text, output):
    lines = f'p [label="p|{output}", shape=record, style=rounded];\np -> p [label="0,1"];'
    assert load_text(f"digraph m {{\n{lines}\n{AALPY_FOOTER}").classify(["0,1"]) == output


@pytest.mark.parametrize("label", ["ε", "b, c", r"b\nc"])
def test_edited_labels_of_a_saved_dot_are_validated(load_text, tmp_path, label):
    am.save(am.DFA({"p": {"a": "p"}}, ["p"]), path := tmp_path / "saved.dot")
    with pytest.raises(am.AutomataError, match=r"epsilon|list"):
        load_text(path.read_text().replace("\n}", f'\np -> p [label="{label}"]\n}}'))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1 0 0\n1 2 7 7\n2", "OpenFst's epsilon"),
        ("0 1 0\n1", "OpenFst's epsilon"),
        ("0 0 5 0\n0", "OpenFst's epsilon"),
        ("0 1 <epsilon>\n1", "epsilon"),
        ("0 0 a ε\n0", "epsilon"),
        ("0 0 a 0.5\n0", "weight"),
        ("0 0 a\n0 0 b 2\n0", "weight"),
        ("0 1 @P.CASE.NOM@\n1", "flag diacritics"),
        ("0 1 a b\n1\t1\t<eps>\t<eps>\n", "epsilons"),
    ],
)
def test_unsupported_att_is_rejected(load_text, text, message):
    with pytest.raises(am.AutomataError, match=message):
        load_text(text, ".att")


def test_att_options_resolve_ambiguous_labels(load_text):
    assert load_text("0 1 0\n1", ".att", edge_labels="literal").classify("0")
    assert load_text("0 0 a 200\n0", ".att", representation="mealy").run("a") == ["200"]
    assert load_text("0 0 a a\n0", ".att", representation="mealy").run("a") == ["a"]
    assert load_text("0 0 a a\n0", ".att").classify("a") is True
    assert load_text("0 0 a\n0 1 b 0\n1", ".att").classify("ab") is True


def test_saved_att_with_a_zero_symbol_requires_a_symbol_table(tmp_path):
    am.save(am.worlds.tomita(4), path := tmp_path / "model.att")
    assert "<eps>" in path.read_text().splitlines()[-1]
    assert am.load(path) == am.worlds.tomita(4)


@pytest.mark.parametrize(
    ("true_value", "false_value"),
    [("True", "False"), ("1", "0"), ('"true"', ""), (1.0, float("nan"))],
)
def test_networkx_flags_may_be_text(true_value, false_value):
    graph = nx.DiGraph([("p", "q", {"action": "a", "support": "3"}), ("q", "p", {"action": "a"})])
    graph.add_node("p", start=false_value, accepting=true_value)
    graph.add_node("q", start=true_value, accepting=false_value)
    model = am.from_networkx(graph)
    assert [model.classify(""), model.classify("a")] == [False, True]
    assert model.support.edges.tolist() == [[0], [3]]


def test_invalid_networkx_attributes_are_rejected():
    graph = am.worlds.tomita(4).to_networkx()
    graph.graph["actions"] = "('0', '1')"
    with pytest.raises(am.AutomataError, match="actions attribute is the text"):
        am.from_networkx(graph)
    graph.nodes[0]["accepting"] = "maybe"
    with pytest.raises(am.AutomataError, match="accepting must be true or false"):
        am.from_networkx(graph)


def test_relabelled_graph_does_not_use_a_stale_start():
    model = am.worlds.random_machine("dfa", 4)
    renamed = am.from_networkx(nx.relabel_nodes(model.to_networkx(), "q{}".format))
    assert (renamed, renamed.names[0]) == (model, "q0")
    with pytest.raises(am.AutomataError, match="pass start="):
        am.from_networkx(nx.relabel_nodes(model.to_networkx(), lambda node: 3 - node))


def test_pomdp_signs_may_be_separate_tokens(load_text):
    body = "T: * identity\nO: * uniform\nR: 0 : 0 : *\n- 2 + .5"
    model = load_text(POMDP_PREAMBLE.format(1, 1, 2) + body, ".pomdp")
    assert model.step_rewards.ravel().tolist() == [-2, 0.5]


def test_saved_pomdp_always_has_a_reward_statement(tmp_path):
    am.save(am.stochastic.POMDP([[[1]]], [[1]]), path := tmp_path / "model.pomdp")
    assert "\nR: " in path.read_text()


@pytest.mark.parametrize(
    ("sizes", "body"),
    [
        ((9_000_000, 1, 1), ""),
        ((12_000, 1, 1), "T: * uniform\nO: * uniform"),
        ((1, 1_000_000, 1), ""),
        ((500, 1, 500), "R: 0 : 0 : 0 : 0 1"),
    ],
)
def test_short_pomdp_file_cannot_allocate_large_tables(load_text, sizes, body):
    tracemalloc.start()
    try:
        with pytest.raises(am.LimitError):
            load_text(POMDP_PREAMBLE.format(*sizes) + body, ".pomdp")
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()


def test_pomdp_limit_grows_with_the_file(load_text, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IMPLICIT_POMDP_ENTRIES", 1)
    monkeypatch.setattr(limits, "MAX_POMDP_ENTRIES_PER_TOKEN", 20)
    preamble = POMDP_PREAMBLE.format(100, 1, 1) + "O: * uniform\n"
    rows = "".join(f"T: 0 : {state} : 0 1\n" for state in range(100))
    assert load_text(preamble + rows, ".pomdp").size == 100
    with pytest.raises(am.LimitError, match="declared sizes"):
        load_text(preamble + "T: * identity", ".pomdp")
    with pytest.raises(am.LimitError, match="statements write"):
        load_text(preamble + "T: * uniform\n" * 300, ".pomdp")


def test_semicolon_ends_a_mermaid_transition(load_text):
    header = "stateDiagram-v2\n[*] --> A;\n"
    model = load_text(f"{header}A --> B : go;\nB --> A : go\nB --> B : x#59;", ".mmd")
    assert set(model.actions) == {"go", "x;"}
    with pytest.raises(am.AutomataError, match="line 3: write each transition on its own line"):
        load_text(f"{header}A --> B : go; B --> A : back", ".mmd")
