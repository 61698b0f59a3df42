import pytest

import automata as am
from automata import neural, worlds


@pytest.mark.parametrize("number", range(1, 8))
def test_query_extraction_certifies_compiled_network(number):
    target = worlds.tomita(number)
    result = neural.extract(neural.from_machine(target), method="queries")
    assert (result.verdict, result.method) == ("certified", "queries")
    assert am.equivalent(result.model, target)


def test_query_extraction_ignores_hidden_state_geometry():
    def compute_next_state(state, bit):
        return (state[0] * 2 + bit) % 7, (state[1] * 31 + bit + 1) % 10_007

    network = neural.from_step(
        compute_next_state, alphabet=[0, 1], initial=(0, 0), decide=lambda state: state[0] == 0
    )
    result = neural.extract(network, method="queries", effort=0.3)
    assert (result.model.size, result.verdict) == (7, "unknown")


def test_black_box_verdict_is_unknown():
    target = worlds.tomita(3)
    result = neural.extract(target.classify, alphabet=target.actions)
    assert (result.verdict, result.agreement) == ("unknown", 1)
    assert am.equivalent(result.model, target)


def test_black_box_extraction_uses_data_as_counterexamples():
    password = tuple("abcabcabcabcab")
    result = neural.extract(lambda word: word == password, [password], alphabet="abc")
    assert (result.model.size, result.model.classify(password)) == (len(password) + 2, True)


def test_non_regular_black_box_is_refuted():
    def is_balanced(word):
        return word.count("a") == word.count("b")

    result = neural.extract(is_balanced, alphabet="ab", effort=0.05)
    assert result.verdict == "refuted"
    assert result.model.classify(result.counterexample) != is_balanced(result.counterexample)
    assert "ordinary words" in str(result)


def test_black_box_requires_alphabet_and_query_method():
    with pytest.raises(am.AutomataError, match="its alphabet"):
        neural.extract(len)
    with pytest.raises(am.AutomataError, match="only method"):
        neural.extract(len, alphabet="a", method="grid")
    with pytest.raises(am.AutomataError, match="expected a network"):
        neural.plot_states(neural.extract(bool, alphabet="a"))
