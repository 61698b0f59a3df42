"""The public Hypothesis strategies and assertions of `automata.testing`."""

import pickle
import re
import subprocess
import sys
from itertools import count, product

import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import run_state_machine_as_test

import automata as am
from automata import testing, worlds
from automata.machines.equivalence import get_last_output
from tests.helpers import reference

REPRESENTATIONS = tuple(reference.TYPES)
FEW_EXAMPLES = settings(max_examples=25)


@pytest.mark.parametrize("representation", REPRESENTATIONS)
@settings(max_examples=12)
@given(data=st.data())
def test_strategies_respect_options(representation, data):
    options = {"actions": ["x", ("y", 1)], "observations": "pq", "min_size": 2, "max_size": 4}
    model = data.draw(testing.machines(representation, tree=True, **options))
    assert (model.representation, model.actions) == (representation, ("x", ("y", 1)))
    assert model.observations == ((False, True) if representation == "dfa" else ("p", "q"))
    assert 2 <= model.size <= 4
    assert representation != "suffix_tree" or model.is_tree


@pytest.mark.parametrize("representation", REPRESENTATIONS)
def test_strategies_shrink_to_the_smallest_case(representation):
    def has_three_states(model):
        return (
            model if representation in ("dfa", "moore") else am.convert(model, "mealy")
        ).minimize().size > 2

    model = find(
        testing.machines(representation), has_three_states, settings=settings(max_examples=500)
    )
    assert model.size <= (4 if representation == "diversity" else 3)
    assert len(model.observations) == 2
    assert len(model.to_python()) < 500


def test_most_examples_have_several_states():
    states = []

    @settings(max_examples=300)
    @given(testing.machines())
    def record_size(model):
        states.append(am.convert(model, "mealy").minimize().size)

    record_size()
    assert states.count(1) < len(states) / 2


def test_falsifying_example_prints_as_constructor_call():
    @given(testing.dfas())
    def assert_one_state(dfa):
        assert dfa.minimize().size == 1

    with pytest.raises(AssertionError) as exc_info:
        assert_one_state()
    source = re.search(r"dfa=(DFA\(.*\)),", "\n".join(exc_info.value.__notes__))[1]
    assert eval(source, vars(am)).minimize().size == 2


@FEW_EXAMPLES
@given(testing.machines(("mealy", "pomdp", "moore"), partial=True), st.data())
def test_words_and_data_use_only_defined_transitions(model, data):
    word = data.draw(testing.words(model, max_size=6))
    assert len(word) <= 6
    assert None not in reference.compute_behaviour(model, word)
    if (model.targets[0] >= 0).any():
        source = testing.samples if isinstance(model, am.Moore) else testing.traces
        assert reference.is_consistent(model, data.draw(source(model)))


@FEW_EXAMPLES
@given(testing.traces() | testing.samples())
def test_generated_data_is_consistent(data):
    assert len(am.data.PrefixTree.from_data(data)) >= 1


@given(
    testing.equivalent_pairs(reference.ALL_SYSTEMS, max_size=3)
    | testing.equivalent_pairs(("dfa", "moore"))
    | st.sampled_from(REPRESENTATIONS).flatmap(testing.equivalent_pairs),
    st.data(),
)
def test_equivalent_pairs_agree_under_reference(pair, data):
    word = data.draw(testing.words(pair[0]))
    assert reference.compute_behaviour(pair[0], word) == reference.compute_behaviour(pair[1], word)


@settings(max_examples=50)
@given(
    st.sampled_from([reference.ALL_SYSTEMS, ("dfa", "moore"), "moore"]).flatmap(
        lambda representations: testing.near_misses(
            representations, min_length=3, max_length=4, actions="ab"
        )
    )
)
def test_near_miss_differs_on_exactly_one_word(near_miss):
    def is_counterexample(word):
        return (
            reference.compute_behaviour(near_miss.left, word)[-1:]
            != reference.compute_behaviour(near_miss.right, word)[-1:]
        )

    assert list(filter(is_counterexample, reference.enumerate_words("ab", 5))) == [near_miss.word]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: testing.machines("nfa"), "unknown representation"),
        (lambda: testing.machines([]), "at least one"),
        (lambda: testing.machines(min_size=9), "min_size"),
        (lambda: testing.machines(actions=[]), "at least one action"),
        (lambda: testing.equivalent_pairs(["dfa", "mealy"]), "cannot be paired"),
        (lambda: testing.samples(worlds.flip()), "expected a DFA"),
        (lambda: testing.assert_conforms(worlds.flip(), 3), "object with reset"),
        (lambda: testing.assert_conforms(worlds.flip(), list), "no method for the action 'left'"),
        (lambda: testing.assert_conforms(list, worlds.flip()), "expected a model"),
        (
            lambda: testing.assert_conforms(build_queue_model(1), create_queue_class(1), key=vars),
            "hashable",
        ),
        (lambda: testing.state_machine(am.DFA({0: {"a": 0}}, []), list), "a model of a system"),
    ],
)
def test_invalid_argument_error_messages(call, cause):
    with pytest.raises(am.AutomataError, match=cause):
        call()


def test_assert_equivalent_reports_counterexample_and_outputs():
    testing.assert_equivalent(worlds.delay(3), am.convert(worlds.delay(3), "psr"))
    with pytest.raises(AssertionError, match=r"(?s)\(1, 0\).*answers 1.*answers 0") as exc_info:
        testing.assert_equivalent(worlds.delay(2), worlds.delay(3))
    error = pickle.loads(pickle.dumps(exc_info.value))
    assert (error.word, error.answers, error.is_shortest) == ((1, 0), (1, 0), True)


def test_the_assertions_work_without_hypothesis():
    program = (
        "import sys; sys.modules['hypothesis'] = None; import automata as am\n"
        "am.testing.assert_conforms(am.worlds.flip(), am.worlds.flip(), max_steps=99)\n"
        "am.testing.machines()"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "AutomataError: strategies need hypothesis: pip install hypothesis" in process.stderr


def build_queue_model(capacity, values=(0, 1)):
    contents = [items for n in range(capacity + 1) for items in product(values, repeat=n)]
    return am.Mealy(
        {
            items: {
                ("push", value): ("ok", (*items, value)) if len(items) < capacity else ("no", items)
                for value in values
            }
            | {"pop": (items[0], items[1:]) if items else ("IndexError", items)}
            for items in contents
        },
    )


def create_queue_class(capacity, fault=None):
    class RingBuffer:
        def __init__(self):
            self.slots = [None] * capacity
            self.head = 0
            self.length = 0

        def push(self, value):
            if self.length == capacity + (fault == "overfills"):
                return "no"
            index = self.head + self.length
            self.slots[index if fault == "never wraps" else index % capacity] = value
            self.length += 1
            return "ok"

        def pop(self):
            if not self.length:
                raise IndexError("empty")
            value = self.slots[self.head]
            self.head = (self.head + 1) % capacity
            if fault == "stuck at the end" and self.head == 0:
                self.head = capacity - 1
            self.length -= 1
            return value

    return RingBuffer


def get_ring_state(ring):
    return tuple(ring.slots), ring.head, ring.length


def find_shortest_failure(model, build):
    """Return a shortest failing word, by a reference BFS over pairs of states."""
    seen = set()
    words = [()]
    for word in words:
        ring, simulation = build(), model.start()
        for action in word:
            name, *arguments = action if isinstance(action, tuple) else [action]
            try:
                output = getattr(ring, name)(*arguments)
            except IndexError:
                output = "IndexError"
            if output != simulation.step(action):
                return word
        if (pair := (get_ring_state(ring), simulation._state)) not in seen:
            seen.add(pair)
            words += [(*word, action) for action in model.actions]
    return None


@pytest.mark.parametrize("fault", ["overfills", "never wraps", "stuck at the end"])
@pytest.mark.parametrize("capacity", [2, 3, 6])
def test_injected_fault_gives_shortest_counterexample(capacity, fault):
    model, build = build_queue_model(capacity), create_queue_class(capacity, fault)
    with pytest.raises(testing.Mismatch) as exc_info:
        testing.assert_conforms(model, build, max_steps=40_000)
    assert len(exc_info.value.word) == len(find_shortest_failure(model, build))
    assert (
        exc_info.value.answers[0] == model.run(exc_info.value.word)[-1] != exc_info.value.answers[1]
    )
    assert exc_info.value.is_shortest == ("nothing shorter fails" in str(exc_info.value))
    assert exc_info.value.is_shortest or capacity == 6


def test_deep_fault_is_found_and_shrunk():
    with pytest.raises(testing.Mismatch, match="the shortest case found") as exc_info:
        testing.assert_conforms(
            build_queue_model(100, [7]), create_queue_class(100, "overfills"), max_steps=40_000
        )
    assert exc_info.value.word == (("push", 7),) * 101


def test_correct_object_passes_and_key_makes_check_complete():
    coverage = testing.assert_conforms(
        build_queue_model(3), create_queue_class(3), max_steps=10_000
    )
    assert (coverage.depth, coverage.is_complete) == (5, False)
    assert 10_000 <= coverage.steps < 12_000
    assert testing.assert_conforms(
        build_queue_model(3), create_queue_class(3), key=get_ring_state
    ).is_complete


@FEW_EXAMPLES
@given(
    testing.near_misses(min_length=1, max_length=5, actions="ab")
    | testing.near_misses("dfa", min_length=1, max_length=5, actions="ab")
)
def test_assert_conforms_finds_near_miss_word(near_miss):
    with pytest.raises(testing.Mismatch) as exc_info:
        testing.assert_conforms(near_miss.left, near_miss.right)
    assert (exc_info.value.word, exc_info.value.is_shortest) == (near_miss.word, True)
    assert exc_info.value.answers == tuple(
        get_last_output(model, near_miss.word) for model in near_miss[:2]
    )


def test_an_unexpected_exception_is_the_cause_of_the_mismatch():
    model = am.Mealy({0: {"pop": (None, 0)}})
    with pytest.raises(testing.Mismatch, match=r"pop\(\) raises IndexError") as exc_info:
        testing.assert_conforms(model, list)
    assert isinstance(exc_info.value.__cause__, IndexError)
    assert testing.assert_conforms(am.Mealy({0: {"pop": ("LookupError", 1)}}), list).is_complete


def test_irreproducible_failure_is_reported_as_nondeterministic():
    calls = count()
    model = am.Mealy({0: {"ask": (False, 0)}})
    with pytest.raises(testing.Mismatch, match="not deterministic"):
        testing.assert_conforms(model, object, step=lambda _, action: next(calls) == 30)


def test_a_function_is_checked_against_a_dfa():
    even_as = am.DFA({0: {"a": 1, "b": 0}, 1: {"a": 0, "b": 1}}, [0])
    testing.assert_conforms(even_as, lambda word: word.count("a") % 2 == 0, max_steps=5_000)
    with pytest.raises(testing.Mismatch, match="'aba' -> False, but the model says True"):
        testing.assert_conforms(even_as, lambda word: bool(re.fullmatch("(aa|b)*", word)))
    with pytest.raises(testing.Mismatch, match="'' -> False"):
        testing.assert_conforms(even_as, bool)


def test_the_state_machine_passes_a_correct_object_and_shrinks_a_fault():
    run_state_machine_as_test(
        testing.state_machine(build_queue_model(2), create_queue_class(2)), settings=FEW_EXAMPLES
    )
    with pytest.raises(testing.Mismatch) as exc_info:
        run_state_machine_as_test(
            testing.state_machine(build_queue_model(2), create_queue_class(2, "overfills"))
        )
    assert exc_info.value.word == (("push", 0),) * 3
    assert "state.do_push_0()" in "\n".join(exc_info.value.__notes__)
