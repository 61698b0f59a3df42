"""Reference implementations as specifications, and the adapter shared with active learning."""

from collections import deque
from functools import partial

import numpy as np
import pytest

import automata as am
from automata.testing import Mismatch, assert_conforms

ACTIONS = [("push", "a"), ("push", "b"), "pop"]


class Queue:
    def __init__(self, capacity=2):
        self.capacity, self.items = capacity, []

    def push(self, value):
        if len(self.items) == self.capacity:
            raise OverflowError
        self.items.append(value)

    def pop(self):
        return self.items.pop(0)


class ResettableQueue(Queue):
    def reset(self):
        self.items = []


def step_queue(items, action):
    if action == "pop":
        return (items[0], items[1:]) if items else ("IndexError", items)
    return ("OverflowError", items) if len(items) == 2 else (None, (*items, action[1]))


def create_queue(capacity=2):
    return Queue(capacity)


MODEL = am.Mealy.from_function(step_queue, (), ACTIONS)


def test_from_function_enumerates_reachable_states():
    assert MODEL.size == 7
    assert MODEL.names[0] == ()
    assert assert_conforms(MODEL, Queue, key=lambda queue: tuple(queue.items)).is_complete
    partial_model = am.Mealy.from_function(lambda n, _: (n, n + 1) if n < 2 else None, 0, "a")
    assert (partial_model.size, partial_model.is_total) == (3, False)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda n, _: (0, n + 1), "max_states=50"),
        (lambda n, _: (0, [n]), "hashable"),
        (lambda n, _: n, r"function\(0, 'a'\) must return"),
        (3, "callable"),
    ],
)
def test_from_function_rejects_invalid_functions(function, message):
    with pytest.raises(am.AutomataError, match=message):
        am.Mealy.from_function(function, 0, "a", max_states=50)


@pytest.mark.parametrize(
    "system", [Queue, lambda: Queue(2), partial(Queue, 2), create_queue, ResettableQueue()]
)
def test_learning_and_testing_accept_the_same_systems(system):
    assert am.equivalent(am.active.learn(system, ACTIONS, oracle="wp:2").model, MODEL)
    assert am.active.check(MODEL, system, "wp:1")
    assert assert_conforms(MODEL, system, max_steps=500).depth >= 2
    assert assert_conforms(system, Queue, ACTIONS, max_steps=500).depth >= 2


def test_learn_accepts_step_function_and_resetless_object():
    def step(queue, action):
        return queue.pop() if action == "-" else queue.push(action)

    assert am.active.learn(Queue, "a-", step=step, oracle="wp:2").model.size == 3
    assert am.active.learn(Queue(), "a-", step=step, reset=False).model.size == 3


def test_word_function_with_default_argument_is_not_a_factory():
    assert am.active.learn(lambda word=(): len(word) % 3 == 0, "a").model.size == 3


def test_exception_of_step_method_propagates_from_learn():
    class Disconnected:
        def step(self, action):
            raise ConnectionError

    with pytest.raises(ConnectionError):
        am.active.learn(Disconnected, "a")


@pytest.mark.parametrize(
    ("actions", "message"), [(["push", "pop"], "does not fit Queue.push"), (["psh"], "no method")]
)
def test_invalid_action_is_not_observed_as_exception(actions, message):
    with pytest.raises(am.AutomataError, match=message):
        am.active.learn(Queue, actions)
    with pytest.raises(am.AutomataError, match=message):
        assert_conforms(Queue, Queue, actions)


def test_infinite_state_reference_finds_deep_fault():
    actions = [("append", 1), "pop", "__len__"]
    with pytest.raises(Mismatch, match=r"__len__\(\) -> 20, but the reference says 21") as raised:
        assert_conforms(list, lambda: deque(maxlen=20), actions, max_steps=10_000)
    assert len(raised.value.word) == 22


def test_exception_of_reference_is_expected():
    with pytest.raises(Mismatch, match="but the reference raises OverflowError") as raised:
        assert_conforms(Queue, partial(Queue, 3), ACTIONS)
    assert raised.value.is_shortest
    assert len(raised.value.word) == 3
    assert isinstance(raised.value.answers[0], OverflowError)


def test_key_applies_to_both_objects():
    def get_key(queue):
        return tuple(queue.items)

    assert assert_conforms(Queue, ResettableQueue(), ACTIONS, key=get_key).is_complete


def test_arrays_nan_and_fluent_calls_compare_equal():
    class Fluent:
        array, nan = np.arange(3), float("nan")

        def chain(self):
            return self

    assert assert_conforms(Fluent, Fluent, ["array", "nan", "chain"], max_steps=100).depth >= 1


def test_vacuous_comparisons_are_reported():
    with pytest.warns(UserWarning, match="never returned a value for 'pop'"):
        assert_conforms(Queue, Queue, ["pop"], max_steps=100)
    queue = ResettableQueue()
    with pytest.raises(am.AutomataError, match="same object"):
        assert_conforms(queue, queue, ACTIONS)
    with pytest.raises(am.AutomataError, match="the reference must be a class"):
        assert_conforms(Queue(), Queue, ACTIONS)
    with pytest.raises(am.AutomataError, match="pass actions"):
        assert_conforms(Queue, Queue)
