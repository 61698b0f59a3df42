import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import hypergeom

import automata as am
from automata import worlds
from automata.cli import main
from automata.monitoring import compare_logs
from automata.monitoring.proportion_tests import compute_fisher_log_p
from automata.stochastic import END


def create_server(save_reply="queued"):
    return am.Mealy(
        {
            "idle": {"begin": ("ok", "open"), "save": ("ok", "idle"), "end": ("error", "idle")},
            "open": {
                "begin": ("error", "open"),
                "save": (save_reply, "open"),
                "end": ("ok", "idle"),
            },
        }
    )


def sample_orders(seed, count=600, reject_probability=0.2):
    rng = np.random.default_rng(seed)
    return [
        ["order", *["edit"] * rng.geometric(0.5), "check"]
        + (["reject", "refund"] if rng.random() < reject_probability else ["accept", "ship"])
        for _ in range(count)
    ]


def list_changes(before, after):
    return {(item.change, item.step) for item in compare_logs(before, after).differences}


@given(st.lists(st.integers(0, 40), min_size=4, max_size=4))
def test_fisher_bound_is_valid_and_tight_in_the_tail(cells):
    counts, totals = np.array(cells[:2]), np.add(cells[:2], cells[2:]) + 1
    distribution = totals.sum(), counts.sum(), totals[0]
    tails = hypergeom.cdf(counts[0], *distribution), hypergeom.sf(counts[0] - 1, *distribution)
    expected = min(1, 2 * min(tails))
    actual = np.exp(compute_fisher_log_p(counts, totals))
    assert actual >= expected * (1 - 1e-9)
    assert expected > 0.01 or actual <= 1.1 * expected


def test_logs_of_one_system_do_not_differ():
    for seed in range(10):
        assert not list_changes(sample_orders(seed, 60), sample_orders(seed + 10))


def test_repetitions_within_an_episode_are_not_independent_evidence():
    log = sample_orders(0)
    assert not list_changes(log, [*log, ["order", *["timeout"] * 2000]])
    assert not list_changes(["a" * 900] * 3 + ["b" * 900], ["a" * 900] + ["b" * 900] * 3)


def test_rare_new_step_is_listed_but_is_not_a_difference():
    comparison = compare_logs(["ab"] * 50, ["ab"] * 48 + ["ax"] * 2)
    assert (comparison.differences, comparison.unsupported_steps) == ([], ([], ["x"]))
    assert str(comparison).endswith("only after, which is not significant: x")


def test_frequency_change_is_reported_without_its_consequences():
    changes = list_changes(sample_orders(0), sample_orders(1, reject_probability=0.5))
    assert changes == {("more frequent", "reject"), ("less frequent", "accept")}


def test_independent_changes_are_all_reported():
    after = [["login", *episode] for episode in sample_orders(1, reject_probability=0.5)]
    assert list_changes(sample_orders(0), after) >= {("new", "login"), ("more frequent", "reject")}


def test_difference_has_a_real_witness_and_both_counts():
    before, after = ["abc"] * 100, ["abc"] * 70 + ["ab"] * 30
    (difference,) = compare_logs(before, after).differences
    assert (difference.change, difference.step, difference.context) == ("new", END, ("b",))
    assert (difference.before_count, difference.before_total) == (0, 100)
    assert (difference.after_count, difference.after_total) == (30, 100)
    assert (difference.witness, difference.position) == (("a", "b"), 2)
    assert (difference.witness_log, difference.witness_id) == ("after", 70)
    assert json.loads(json.dumps(difference.to_dict()))["step"] is None
    assert list_changes(after, before) == {("missing", END)}


def test_long_range_dependency_is_found_when_local_frequencies_are_equal():
    filler = "mnopqrstuvw"
    before, after = [f"a{filler}x", f"b{filler}y"] * 30, [f"a{filler}y", f"b{filler}x"] * 30
    assert {step for _, step in list_changes(before, after)} == {"x", "y"}


@pytest.mark.parametrize("shape", [(150, 10), (1, 1500)])
def test_changed_reply_is_the_only_difference(shape):
    before = worlds.sample(create_server(), *shape)
    assert not list_changes(before, worlds.sample(create_server(), *shape, seed=1))
    after = worlds.sample(create_server("error"), *shape, seed=1)
    assert list_changes(before, after) == {
        ("new", ("save", "error")),
        ("missing", ("save", "queued")),
    }


def test_different_client_is_not_a_difference():
    rng, server = np.random.default_rng(0), create_server()
    words = rng.choice(["begin", "save"], (200, 15), p=[0.1, 0.9]).tolist()
    after = am.Traces([zip(word, server.run(word), strict=True) for word in words])
    comparison = compare_logs(worlds.sample(server, 300, 6), after)
    assert (comparison.differences, comparison.inputs_differ) == ([], True)
    assert comparison.untested_actions == ["end"]


def test_episode_length_is_not_a_difference_when_the_system_is_too_large_to_learn():
    rng = np.random.default_rng(0)
    outputs, targets = (rng.integers(bound, size=(300, 3)).tolist() for bound in (2, 300))
    system = am.Mealy(
        {
            state: dict(enumerate(zip(outputs[state], targets[state], strict=True)))
            for state in range(300)
        }
    )
    assert not list_changes(worlds.sample(system, 1000, 6), worlds.sample(system, 100, 60, seed=1))


def test_labelled_words_are_compared_by_their_labels():
    def sample_words(seed, modulus):
        rng = np.random.default_rng(seed)
        words = [rng.integers(2, size=rng.integers(9)).tolist() for _ in range(400)]
        return am.Sample([(word, sum(word) % modulus == 0) for word in words])

    assert not list_changes(sample_words(0, 2), sample_words(1, 2))
    assert ("new", (END, False)) in list_changes(sample_words(0, 2), sample_words(1, 3))


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ([], ["a"], "before has no steps"),
        (["a"], am.Traces([[("a", 0)]]), "both must be traces"),
        (am.Traces([[("a", 0)]]), am.Traces([[("b", 0)]]), "no action in common"),
        ([range(99)], [range(99, 198)], "occur only once"),
        ([[1]], [["1"]], "differs only in type"),
        ([[0.5]], [[1.5]], "real numbers"),
        ("before.csv", "after.csv", "expected sequences"),
    ],
)
def test_invalid_logs_are_rejected(before, after, message):
    with pytest.raises(am.AutomataError, match=message):
        compare_logs(before, after)


def test_diagram_has_one_leaf_per_difference():
    comparison = compare_logs(["ab"] * 50, [["a", "<b>"]] * 50)
    graph = comparison.to_networkx()
    leaves = [fields["label"] for _, fields in graph.nodes(data=True) if fields.get("highlight")]
    assert sorted(leaves) == ["missing", "new"]
    assert "&lt;b&gt;" in comparison.to_graphviz().source


def test_diff_command_reports_through_its_exit_status(tmp_path, monkeypatch, capsys):
    def run_command(command_line):
        with pytest.raises(SystemExit) as exit_info:
            main(command_line.split())
        return exit_info.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    for name, probability in ("a", 0.2), ("b", 0.2), ("c", 0.0):
        log = sample_orders(ord(name), 200, probability)
        rows = [f"c{index},{event}\n" for index, episode in enumerate(log) for event in episode]
        (tmp_path / f"{name}.csv").write_text("".join(["ticket,task\n", *rows]))
    options = "--episode ticket --symbol task"
    assert run_command(f"diff a.csv b.csv {options}")[0] == 0
    status, stdout, _ = run_command(f"diff a.csv c.csv {options} --json -o diff.dot")
    differences = json.loads(stdout)["differences"]
    assert (status, {item["step"] for item in differences}) == (1, {"reject", "refund"})
    assert differences[0]["witness_id"].startswith("c")
    assert "missing" in (tmp_path / "diff.dot").read_text()
    assert run_command(f"diff a.csv absent.csv {options}")[0] == 2
    status, _, stderr = run_command("compare a.csv b.csv")
    assert (status, "automata diff" in stderr) == (2, True)
