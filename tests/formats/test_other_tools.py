"""Mermaid, JFLAP, Aldebaran, FlexFringe and AALpy's stochastic DOT."""

import json

import numpy as np
import pytest

import automata as am
from automata.stochastic import END, HMM, POMDP

ORDER_DIAGRAM = """---
title: Orders
---
%%{init: {"theme": "dark"}}%%
stateDiagram-v2
    direction LR
    classDef bad fill:#f00
    state "Not yet paid" as Open
    Open : waits for money
    [*] --> Open: create
    Open-->Paid:::bad : pay<br/>in full %% comment
    Open --> Open : edit/rename
    note right of Paid
        Paid --> Open : not a transition
    end note
    note left of Open : one line
    Paid --> [*]
    Open --> [*] : cancel #35;1
"""


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, suffix, read=am.load, **options):
        (path := tmp_path / f"model{suffix}").write_text(text, encoding="utf-8")
        return read(path, **options)

    return load_text


def format_mermaid(*statements):
    return "\n".join(["stateDiagram", "[*] --> p", *statements])


def format_jflap(file_type, *transitions):
    states = (
        '<state id="0" name="p"><x>1.0</x><initial/><output>off</output></state>&#13;'
        '<state id="1" name="q"><final/><output>on</output></state>'
    )
    edges = "".join(
        f"<transition><from>{source}</from><to>{target}</to><read>{label}</read>"
        f"<transout>out{target}</transout></transition>"
        for source, label, target in transitions
    )
    return (
        f'<?xml version="1.0" encoding="UTF-8" standalone="no"?><!--comment--><structure>'
        f"<type>{file_type}</type><automaton>{states}{edges}</automaton></structure>"
    )


def format_aalpy(labels, *edges):
    lines = [f's{index} [label="{label}"];' for index, label in enumerate(labels)]
    lines += [f's{source} -> s{target}  [label="{label}"];' for source, label, target in edges]
    footer = '__start0 [label="", shape=none];\n__start0 -> s0  [label=""];\n}\n'
    return "\n".join(["digraph g {", *lines, footer])


def format_flexfringe(types, first_data, second_data, target="1"):
    nodes = [{"id": 0, "data": first_data}, {"id": 1, "data": second_data}]
    edges = [
        {"source": "0", "target": target, "name": "a"},
        {"source": 1, "target": 1, "label": "b"},
    ]
    return json.dumps({"types": types, "alphabet": ["a", "b"], "nodes": nodes, "edges": edges})


@pytest.mark.parametrize("template", ["{}", "# Orders\n\n```mermaid\n{}```\n\nText --> more\n"])
def test_mermaid_acceptor(load_text, template):
    model = load_text(template.format(ORDER_DIAGRAM), ".mmd" if template == "{}" else ".md")
    assert set(model.actions) == {"create", "pay in full", "edit/rename", "cancel #1"}
    assert model.classify(["create", "edit/rename", "pay in full"])
    assert model.classify(["create", "cancel #1"])
    assert not model.classify(["create"])
    assert not model.classify(["create", "pay in full", "pay in full"])


def test_mermaid_label_conventions(load_text):
    mealy = load_text(format_mermaid("p --> q : GET /a / 200", "q --> p : coin/ok"), ".mmd")
    assert mealy.run(["GET /a", "coin"]) == ["200", "ok"]
    assert load_text(format_mermaid("p --> q", "q --> r"), ".mmd").classify("qr")
    nfa = load_text(format_mermaid("p --> q : 0, 1", "q --> p", "q --> [*]"), ".mmd")
    assert am.equivalent(nfa.determinize(), am.DFA.from_regex("[01]+", "01"))
    text = format_mermaid("p --> q : a / x", "q --> p : b")
    assert load_text(text, ".mmd", representation="mealy").run("ab") == ["x", ""]


def test_jflap(load_text):
    nfa = load_text(format_jflap("fa", (0, "ab", 1), (1, "", 0), (1, "[0-2]", 1)), ".jff")
    assert am.equivalent(nfa.determinize(), am.DFA.from_regex("(ab[0-2]*)+", "012ab"))
    dfa = load_text(format_jflap("fa", (0, "a, b", 1)), ".jff", edge_labels="lists")
    assert (dfa.classify("b"), dfa.classify("ab"), dfa.names[0]) == (True, False, "p")
    cycle = (0, "a", 1), (1, "a", 0)
    assert load_text(format_jflap("mealy", *cycle), ".jff").run("aa") == ["out1", "out0"]
    assert load_text(format_jflap("moore", *cycle), ".jff").classify("a") == "on"


def test_aldebaran(load_text):
    text = 'des (1,3,3)   \n(1,"put(1, 2)",0)\n\n( 0, tau, 2 )\n(2, get, 1)\n'
    model = load_text(text, ".aut")
    assert ["put(1, 2)", "get", "put(1, 2)"] in model
    assert ["get"] not in model
    assert "tau" in load_text(text, ".aut", edge_labels="literal").actions
    assert load_text('des (0,1,1)\n(0,"a / x",0)', ".aut").run("aa") == ["x", "x"]


def test_flexfringe_types_are_indices(load_text):
    rejecting = {"final_counts": {"0": 0, "1": 4}, "total_final": 4}
    accepting = {"final_counts": {"0": 3}, "total_final": 3}
    dfa = load_text(format_flexfringe(["1", "0"], rejecting, accepting), ".json")
    assert am.equivalent(dfa, am.DFA.from_regex("ab*", "ab"))
    moore = load_text(format_flexfringe(["spam", "ham"], rejecting, accepting), ".json")
    assert (moore.classify(""), moore.classify("ab")) == ("ham", "spam")


def test_flexfringe_probabilities(load_text):
    first = {"trans_counts": {"a": "4", "b": "0"}, "total_final": 0}
    second = {"trans_counts": {"b": "12"}, "total_final": 4}
    model = load_text(format_flexfringe(["0"], first, second), ".json")
    assert model.predict_next("a") == {"a": 0, "b": 0.75, END: 0.25}


def test_aalpy_stochastic_models(load_text):
    def compute_probability(text, sequence):
        return np.exp(load_text(text, ".dot").score_samples([sequence])[0])

    edges = (0, "go:0.25", 0), (0, "go:0.75", 1), (1, "go:1", 0)
    assert compute_probability(format_aalpy("xy", *edges), [("go", "y")]) == pytest.approx(0.75)
    assert isinstance(load_text(format_aalpy("xx", *edges), ".dot"), POMDP)
    rounded = [(0, f"go/{output}:0.33", 0) for output in "xyz"]
    assert compute_probability(format_aalpy(["s0"], *rounded), [("go", "z")]) == pytest.approx(
        1 / 3
    )
    edges = (0, "go/x:0.5", 0), (0, "go/x:0.5", 1), (1, "go/y:1", 0)
    hidden = format_aalpy(["s0", "s1"], *edges)
    assert compute_probability(hidden, [("go", "x"), ("go", "y")]) == pytest.approx(0.5)
    chain = (0, 0.1, 0), (0, 0.9, 1), (1, 1.0, 0)
    assert compute_probability(format_aalpy("xy", *chain), list("xyx")) == pytest.approx(0.9)
    assert isinstance(load_text(format_aalpy("xx", *chain), ".dot"), HMM)


@pytest.mark.parametrize(
    ("text", "suffix", "message"),
    [
        ("flowchart LR\na --> b", ".mmd", "flowchart is not read"),
        (format_mermaid("state p {", "}"), ".mmd", "line 3: a composite"),
        (format_mermaid("state c <<choice>>"), ".mmd", "choice"),
        (format_mermaid("p->q : a"), ".mmd", "line 3"),
        (format_mermaid("p --> q : a [n > 3]"), ".mmd", "guard"),
        (format_mermaid("p --> q : a / x", "q --> [*]"), ".mmd", "final states"),
        (format_mermaid("p --> q : a / x", "q --> p : b"), ".mmd", "other labels"),
        (format_mermaid("p --> q : a / x", "p --> p : a / x"), ".mmd", "not deterministic"),
        (format_mermaid("p --> q : a", "note left of p"), ".mmd", "end note"),
        ("stateDiagram\np --> q", ".mmd", "no start"),
        (format_jflap("pda"), ".jff", "'pda'"),
        (format_jflap("fa", (0, "0,1", 1)), ".jff", "edge_labels='lists'"),
        (format_jflap("fa", (0, "a", 7)), ".jff", "unknown state '7'"),
        (format_jflap("mealy", (0, "", 1)), ".jff", "no action"),
        ("des (0,2,2)\n(0,a,1)", ".aut", "declares 2 transitions"),
        ("des (0,1,2)\n(0,a,2)", ".aut", "only 2 states"),
        ('des (0,1,2)\n(0,"a",0 1/2 1)', ".aut", "probabilities"),
        ('des (0,1,2)\n(0,"i",1)', ".aut", "internal action"),
        (format_flexfringe(["0"], {"total_final": 0}, {"total_final": 1}, "9"), ".json", "sinks"),
        (format_flexfringe(["0"], None, None), ".json", "counts"),
        (format_aalpy("xy", (0, "go:0.25", 0), (0, "go:0.25", 1)), ".dot", "sum to 0.5"),
    ],
)
def test_unsupported_content_is_named(load_text, text, suffix, message):
    with pytest.raises(am.AutomataError, match=message):
        load_text(text, suffix)


@pytest.mark.parametrize(
    "header", ["id,symb,type", "ff_id, ff_symb, ff_ttype", "id:a,symb:b,type:c"]
)
def test_flexfringe_csv(load_text, header):
    sample = load_text(f"{header}\n1,a,1\n2,b,0\n1,b,1\n", ".csv", am.read_data)
    assert [(list(word), label) for word, label in sample] == [(["a", "b"], True), (["b"], False)]
    with pytest.raises(am.AutomataError, match=r"line 3.*changes within an episode"):
        load_text(f"{header}\n1,a,1\n1,b,0\n", ".csv", am.read_data)


def test_flexfringe_csv_outputs_and_attributes(load_text):
    assert list(load_text("id,symb,eval\n1,a,x\n1,b,y\n", ".csv", am.read_data)) == [
        [("a", "x"), ("b", "y")]
    ]
    text = "id,symb,type,attr/s:size\n1,a,spam,2\n1,b,spam,3\n"
    with pytest.raises(am.AutomataError, match="attr/s:size"):
        load_text(text, ".csv", am.read_data)
    assert list(load_text(text, ".csv", am.read_data, symbol="symb").labels) == ["spam"]
