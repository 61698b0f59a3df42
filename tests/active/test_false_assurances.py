"""The guarantees of `check` and `learn` are sound with respect to the live system."""

import json
import pickle
import random
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata import neural, testing, worlds
from automata.active import RandomWalk, RandomWp, Wp, check, learn, suite
from automata.active.label_agreement import find_label_words
from automata.cli import main
from tests.helpers.fake_systems import RecordingSystem, create_random_mealy

PASSWORD = tuple("abbabaabbbaababbabbbaaab")
EMPTY_LANGUAGE = am.DFA({0: {"a": 0, "b": 0}}, [])


def build_password_dfa():
    length = len(PASSWORD)
    rows = {state: dict.fromkeys("ab", length + 1) for state in range(length + 2)}
    for state, symbol in enumerate(PASSWORD):
        rows[state][symbol] = state + 1
    return am.DFA(rows, [length])


class CorruptingSystem(RecordingSystem):
    """Corrupts the output of the step with the index `fault_index`."""

    def __init__(self, model, fault_index):
        super().__init__(model)
        self.fault_index = fault_index

    def step(self, action):
        output = super().step(action)
        return "corrupt" if self.n_steps == self.fault_index else output


@pytest.mark.parametrize("representation", ["mealy", "moore", "diversity"])
def test_check_fails_on_any_single_corrupt_output(representation):
    model = worlds.random_machine(representation, 4, seed=3)
    step_count = check(model, RecordingSystem(model), Wp(1)).steps
    assert step_count > 10
    for fault_index in range(1, step_count + 1):
        verdict = check(model, CorruptingSystem(model, fault_index), Wp(1))
        assert not verdict
        assert verdict.observed == "corrupt" != verdict.expected
        assert verdict.evidence.extra_states is None


def test_check_command_fails_on_an_intermittent_fault(tmp_path, capsys):
    am.save(am.Mealy({0: {"get": ("ok", 0), "put": ("ok", 0)}}), path := tmp_path / "model.json")
    script = "n=0; while read a; do n=$((n + 1)); [ $n = 21 ] && echo bad || echo ok; done"
    arguments = ["--oracle", "wp:3", "--reset", "reset", "--json", "--", "sh", "-c", script]
    with pytest.raises(SystemExit, match="1"):
        main(["check", str(path), *arguments])
    assert json.loads(capsys.readouterr().out)["observed"] == "bad"
    with pytest.raises(SystemExit, match="0"):
        main(["check", str(path), "--retries", "60", *arguments])


@pytest.mark.parametrize("oracle", ["wp:2", "random_wp"])
@pytest.mark.parametrize("representation", ["mealy", "moore", "diversity"])
def test_resume_detects_every_single_mutation(representation, oracle, tmp_path):
    model = worlds.random_machine(representation, 6, "abc", seed=2).minimize()
    options = {"oracle": oracle, "representation": representation, "journal": tmp_path / "j"}
    learn(RecordingSystem(model), "abc", **options)
    content = options["journal"].read_bytes()
    for index in range(0, model.targets.size, 2):
        targets = model.targets.copy()
        targets.flat[index] = (targets.flat[index] + 1) % model.size
        mutant = type(model).from_arrays(model.actions, model.observations, targets, model.outputs)
        options["journal"].write_bytes(content)
        result = learn(RecordingSystem(mutant), "abc", **options)
        assert am.equivalent(result.model, mutant)
        assert bool(result.discarded) != am.equivalent(mutant, model)


def test_stale_runs_stay_in_the_journal_and_are_ignored(tmp_path):
    path, changed_model = tmp_path / "j", create_random_mealy(6, 5)
    learn(RecordingSystem(create_random_mealy(6, 4)), "abc", oracle="wp:2", journal=path)
    content = path.read_bytes()
    result = learn(RecordingSystem(changed_model), "abc", oracle="wp:2", journal=path)
    assert "discarded" in str(result)
    assert (result.recalled, result.outvoted) == (0, 0)
    assert path.read_bytes().startswith(content)
    resumed = learn(RecordingSystem(changed_model), "abc", oracle="wp:2", journal=path)
    assert (resumed.model, resumed.discarded) == (result.model, 0)
    assert 0 < resumed.queries == resumed.replayed < result.queries / 2
    assert "recorded run" in resumed.guarantee
    with pytest.raises(am.active.NondeterminismError, match="name a new journal"):
        learn(
            RecordingSystem(create_random_mealy(6, 4)),
            "abc",
            oracle="wp:2",
            journal=path,
            retries=0,
        )


def test_single_corrupt_replay_does_not_discard_journal(tmp_path):
    model, options = create_random_mealy(5, 1), {"oracle": "wp:1", "journal": tmp_path / "j"}
    learn(RecordingSystem(model), "abc", **options)
    result = learn(CorruptingSystem(model, 1), "abc", **options)
    assert am.equivalent(result.model, model)
    assert not result.discarded


def test_resuming_with_a_small_budget_makes_progress(tmp_path):
    model, options = create_random_mealy(5, 1), {"oracle": "wp:1", "journal": tmp_path / "j"}
    results = [learn(RecordingSystem(model), "abc", max_queries=20, **options) for _ in range(15)]
    assert all(result.queries <= 20 for result in results)
    assert results[-1].stopped_by == "oracle"


def test_stale_data_gives_no_guarantee():
    data = suite(create_random_mealy(6, 4), Wp(3))
    with pytest.raises(am.InconsistentDataError):
        learn(RecordingSystem(create_random_mealy(6, 5)), "abc", oracle="wp:1", data=data)


def test_results_report_that_no_accepted_word_was_seen():
    system = build_password_dfa().classify
    network = neural.from_step(
        lambda state, _: state, alphabet="ab", initial=0, decide=lambda _: False
    )
    results = [
        learn(system, "ab"),
        learn(system, "ab", oracle="wp:2"),
        check(EMPTY_LANGUAGE, system),
        neural.extract(system, alphabet="ab"),
        neural.extract(network, effort=0.02),
        neural.verify(network, EMPTY_LANGUAGE, effort=0.02),
    ]
    with pytest.warns(UserWarning, match="no accepted word"):
        results.append(testing.assert_conforms(EMPTY_LANGUAGE, system, max_steps=2_000))
    for result in results:
        assert "no accepted word was seen" in str(result)
        assert "no accepted word was seen" in repr(result)
        assert result.label_agreement[True] == (0, 0)
        assert result.label_agreement[False].matched == result.label_agreement[False].total > 0
    assert pickle.loads(pickle.dumps(results[0])) == results[0]
    assert {"label": True, "matched": 0, "total": 0} in results[0].to_dict()["label_agreement"]


def test_each_label_of_the_model_is_tested():
    model = build_password_dfa()
    assert check(model, lambda _: False, RandomWalk(50)).counterexample == PASSWORD
    assert check(model, model.classify, RandomWalk(50)).label_agreement[True] == (1, 1)
    assert (PASSWORD, True) in [(tuple(word), label) for word, label in suite(model, RandomWalk(9))]
    with pytest.raises(testing.Mismatch) as error_info:
        testing.assert_conforms(model, lambda _: False, max_steps=10)
    assert error_info.value.word == PASSWORD
    _, _, is_complete = checked = testing.assert_conforms(model, model, max_steps=10)
    assert (is_complete, checked.label_agreement[True]) == (False, (1, 1))
    extraction = neural.verify(neural.from_machine(EMPTY_LANGUAGE), model, effort=0.001)
    assert extraction.counterexample == PASSWORD


def test_agreement_by_label_exposes_a_constant_model():
    network = neural.from_machine(worlds.tomita(1))
    extraction = neural.verify(network, EMPTY_LANGUAGE.map_symbols({"a": "0", "b": "1"}.get))
    assert extraction.agreement > 0.85
    assert extraction.label_agreement[True].matched == 0 < extraction.label_agreement[True].total
    assert "True 0 of" in str(extraction)


@given(st.integers(1, 8), st.integers(0, 999), st.integers(1, 30))
def test_label_counts_equal_a_reference(size, seed, max_queries):
    target, labels = worlds.random_machine("moore", size, seed=seed), {}

    def classify_word(word):
        return labels.setdefault(word, target.classify(word))

    options = {"representation": "moore", "max_queries": max_queries + 2, "oracle": RandomWp(9)}
    result = learn(classify_word, target.actions, **options)
    for label in set(labels.values()):
        words = [word for word in labels if labels[word] == label]
        matched = sum(result.model.classify(word) == label for word in words)
        assert result.label_agreement[label] == (matched, len(words))


@given(st.integers(1, 5), st.integers(0, 999))
def test_label_words_are_shortest(size, seed):
    rng = random.Random(seed)
    targets = np.array([rng.choices(range(-1, size), k=2) for _ in range(size)], np.int32)
    outputs = np.array([rng.choices(range(4), k=2) for _ in range(size)], np.int32)

    def get_last_output(word):
        state = 0
        for action in word:
            output, state = outputs[state, action], targets[state, action]
            if state < 0:
                return None
        return output

    expected = {}
    for length in range(1, size + 1):
        for word in product(range(2), repeat=length):
            expected.setdefault(get_last_output(word), length)
    expected.pop(None, None)
    words = find_label_words(targets, outputs, range(4))
    assert {get_last_output(word): len(word) for word in words} == expected


def test_journal_with_truncated_header_starts_anew(tmp_path):
    journal = tmp_path / "runs.jsonl"
    journal.write_text('{"automata_journal": 1, "sh')
    for _ in range(2):
        result = am.active.learn(am.worlds.flip(), journal=journal)
        assert am.equivalent(result.model, am.worlds.flip())
    assert result.recalled
