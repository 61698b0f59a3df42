import pickle
from collections import Counter
from itertools import pairwise, product

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata.series import Grammar, Rule, sequitur


def check_grammar(sequence):
    grammar = sequitur(sequence)
    rules = grammar.rules

    def expand_symbol(part):
        return (
            [terminal for child in rules[part] for terminal in expand_symbol(child)]
            if part in rules
            else [part]
        )

    assert grammar.expand() == expand_symbol(grammar.start) == list(sequence)
    reference_counts = Counter(part for parts in rules.values() for part in parts)
    assert all(reference_counts[rule] >= 2 and len(rules[rule]) >= 2 for rule in list(rules)[1:])
    first_positions = {}
    for rule, parts in rules.items():
        for index, pair in enumerate(pairwise(parts)):
            assert first_positions.setdefault(pair, (rule, index)) in (
                (rule, index),
                (rule, index - 1),
            )
    return grammar


@settings(max_examples=300)
@given(
    st.recursive(
        st.text("abc", max_size=5),
        lambda parts: st.lists(st.tuples(parts, st.integers(1, 5)), max_size=4).map(
            lambda runs: "".join(part * count for part, count in runs)[:2000]
        ),
    )
)
def test_expansion_digram_uniqueness_and_rule_utility(text):
    check_grammar(text)


def test_invariants_hold_for_all_short_binary_words():
    for length in range(12):
        for word in product("ab", repeat=length):
            check_grammar("".join(word))


@pytest.mark.parametrize("n_symbols", [1, 2, 3, 50])
def test_invariants_hold_for_long_sequences_with_runs(n_symbols):
    rng = np.random.default_rng(n_symbols)
    check_grammar(np.repeat(rng.integers(0, n_symbols, 8000), rng.geometric(0.5, 8000)))


def test_grammar_size_is_independent_of_symbol_type():
    text = "pease porridge hot, pease porridge cold"
    variants = [
        list(text),
        text.encode(),
        [(character, 1) for character in text],
        np.array([-ord(character) for character in text]),
    ]
    sizes = {(grammar.n_rules, grammar.size) for grammar in map(check_grammar, [text, *variants])}
    assert len(sizes) == 1
    assert sequitur(iter(text)) == sequitur(text)


def test_grammar_round_trips_and_renders(tmp_path):
    grammar = sequitur(["<b>", '"', 3, "<b>", '"', 4] * 2)
    am.save(grammar, tmp_path / "grammar.json")
    assert am.load(tmp_path / "grammar.json") == pickle.loads(pickle.dumps(grammar)) == grammar
    assert grammar.occurrences() == {Rule(0): 1, Rule(1): 4, Rule(2): 2}
    assert grammar.expand(1) == ["<b>", '"']
    graph = grammar.to_networkx()
    assert nx.is_directed_acyclic_graph(graph)
    assert list(graph.edges(data="uses")) == [("S", "R2", 2), ("R2", "R1", 2)]
    assert "&lt;b&gt;" in grammar._repr_svg_()


@pytest.mark.parametrize(
    ("symbols", "bounds", "message"),
    [
        ([-1], [0, 1], "rules before it"),
        ([1], [0, 1], "only the terminals"),
        ([0], [0, 2], "from 0 to"),
        ([0, 0], [0, 2, 1, 2], "must rise"),
        ([0.5], [0, 1], "integers"),
        (np.repeat(-np.arange(80), 2), np.arange(0, 162, 2), "over the limit"),
    ],
)
def test_invalid_saved_grammar_raises(symbols, bounds, message):
    with pytest.raises(am.AutomataError, match=message):
        Grammar.from_dict({"terminals": ["a"], "symbols": symbols, "bounds": bounds})


def test_invalid_sequences_raise():
    for sequence, message in [
        (5, "sequence of symbols"),
        ([[1]], "hashable"),
        ([1, True], "equal"),
    ]:
        with pytest.raises(am.AutomataError, match=message):
            sequitur(sequence)
