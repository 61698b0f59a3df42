import json
import pickle

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import automata as am
from automata import active, worlds
from automata.cli import command_group
from automata.machines.equivalence import get_last_output

OLD = worlds.random_machine("mealy", 25, "abcd", "xyz", seed=1).minimize()


def edit_model(model, *, target=None, output=None):
    """Return `model` with the next target, or the next output, at the given table indices."""
    targets, outputs = model.targets.copy(), model.outputs.copy()
    if target is not None:
        targets[target] = (targets[target] + 1) % model.size
    if output is not None:
        outputs[output] = (outputs[output] + 1) % len(model.observations)
    return type(model).from_arrays(model.actions, model.observations, targets, outputs)


def assert_witnesses_differ(result, reference):
    for change in result.changes:
        if change.witness is not None:
            outputs = [get_last_output(side, change.witness) for side in (reference, result.model)]
            assert outputs[0] != outputs[1]


@pytest.mark.parametrize("kind", ["output", "target"])
@pytest.mark.parametrize("is_exact", [True, False])
def test_one_change_is_repaired_and_listed(kind, is_exact):
    new = edit_model(OLD, **{kind: (20, 2)})
    oracle = new if is_exact else lambda _: None
    result = active.learn(new, reference=OLD, oracle=oracle)
    assert am.equivalent(result.model, new)
    assert [(change.kind, change.action) for change in result.changes] == [(kind, "c")]
    assert result.changes[0].witness is not None
    assert_witnesses_differ(result, OLD)
    assert result.history[-1].steps < active.learn(new, oracle=new).steps / (5 if is_exact else 2)
    assert f"1 change from the reference:\n  {kind} of 'c' in state [" in str(result)
    assert pickle.loads(pickle.dumps(result)).changes == result.changes


def test_unchanged_system_is_still_tested():
    result = active.learn(OLD, reference=OLD, oracle="wp:0")
    assert (result.changes, result.rounds) == ((), 1)
    assert result.evidence.extra_states == 0
    assert "no change" in str(result)


def test_unfinished_call_lists_no_changes():
    result = active.learn(edit_model(OLD, target=(20, 2)), reference=OLD, max_queries=1)
    assert (result.stopped_by, result.changes) == ("queries", None)
    assert active.learn(OLD, oracle=OLD).changes is None


@settings(max_examples=60, deadline=None)
@given(
    st.sampled_from(["mealy", "moore", "dfa"]),
    st.integers(1, 6),
    st.integers(1, 9),
    st.sampled_from(["ab", "abc", "a", "xy"]),
    st.sampled_from(["model", "function", "exact"]),
    st.integers(0, 1000),
)
def test_any_reference_gives_right_model(kind, size, reference_size, actions, mode, seed):
    system = worlds.random_machine(kind, size, "ab", seed=seed)
    reference = worlds.random_machine(kind, reference_size, actions, seed=seed + 1)
    function = system.run if kind == "mealy" else system.classify
    result = active.learn(
        function if mode == "function" else system,
        "ab",
        reference=reference,
        oracle=system if mode == "exact" else active.Wp(size - 1),
    )
    assert am.equivalent(result.model, system)
    assert result.model.size == system.minimize().size
    if actions == "ab":
        assert bool(result.changes) != am.equivalent(reference, system)
        assert_witnesses_differ(result, reference)


def test_unrelated_reference_costs_little():
    reference = worlds.random_machine("mealy", 500, "abcd", "xyz", seed=2)
    result = active.learn(OLD, reference=reference, oracle=OLD)
    assert result.queries < 1.3 * active.learn(OLD, oracle=OLD).queries


def test_added_state_and_action_are_listed():
    old = am.Mealy({0: {"coin": ("click", 1)}, 1: {"coin": ("refund", 1)}})
    new = am.Mealy(
        {
            0: {"coin": ("click", 1), "kick": ("alarm", 2)},
            1: {"coin": ("refund", 1), "kick": ("alarm", 2)},
            2: {"coin": ("jam", 2), "kick": ("alarm", 2)},
        }
    )
    changes = active.learn(new, reference=old).changes
    assert list(map(str, changes)) == ["added action 'kick'", "added state ['kick']"]
    changes = active.learn(old, reference=new).changes
    assert list(map(str, changes)) == ["removed action 'kick'"]


def test_added_state_is_repaired():
    # The new state copies the target of one transition, but for one output.
    targets, outputs = (np.vstack([t, t[OLD.targets[20, 2]]]) for t in (OLD.targets, OLD.outputs))
    targets[20, 2] = OLD.size
    outputs[-1, 0] = (outputs[-1, 0] + 1) % 3
    new = am.Mealy.from_arrays(OLD.actions, OLD.observations, targets, outputs)
    result = active.learn(new, reference=OLD, oracle=new)
    assert am.equivalent(result.model, new)
    assert sorted(change.kind for change in result.changes) == ["added state", "target"]
    assert result.queries < active.learn(new, oracle=new).queries / 4


def test_reference_sets_classifier_representation():
    old = worlds.random_machine("moore", 12, "ab", "xyz").minimize()
    new = edit_model(old, output=7)
    result = active.learn(new.classify, "ab", reference=old)
    assert am.equivalent(result.model, new)
    assert [change.kind for change in result.changes] == ["label"]


def test_product_reference_repairs_one_component():
    parts = [
        worlds.random_machine("mealy", 9, [f"a{index}", f"b{index}"], "xyz", seed=index).minimize()
        for index in range(8)
    ]
    new = am.Product([edit_model(parts[0], output=(5, 1)), *parts[1:]])
    result = active.learn(new, reference=am.Product(parts), oracle=new)
    assert isinstance(result.model, am.Product)
    assert am.equivalent(result.model, new)
    assert [(change.kind, change.action) for change in result.changes] == [("output", "b0")]
    assert result.queries < active.learn(new, representation="product", oracle=new).queries / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": "old.json"}, "must be a deterministic model"),
        ({"reference": OLD, "reset": False}, "requires reset=True"),
        ({"reference": OLD, "representation": "diversity"}, "does not apply"),
        ({"reference": OLD, "representation": "moore"}, "cannot be the reference"),
        ({"reference": worlds.random_machine("dfa", 2, "abcd")}, "transducer"),
    ],
)
def test_invalid_reference_is_rejected(options, message):
    with pytest.raises(am.AutomataError, match=message):
        active.learn(OLD, **options)


def test_command_lists_changes_of_program(tmp_path):
    am.save(am.Mealy({0: {1: (1, 0), 2: (2, 0)}}), path := tmp_path / "old.json")
    arguments = ["-a", "1,2", "--reference", str(path), "--oracle", "wp:0", "--json"]
    result = CliRunner().invoke(command_group, ["learn", *arguments, "--", "sed", "-u", "s/2/3/"])
    assert json.loads(result.stdout)["changes"] == [
        {"kind": "output", "state": [], "action": "2", "old": "2", "new": "3", "witness": ["2"]}
    ]
