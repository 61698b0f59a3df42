import copy
import json
import math
import pickle

import numpy as np
import pytest
from sklearn import metrics

import automata as am
from automata import series
from automata.cli import main
from automata.series import Recording, Tokenizer, cluster, dtw_matrix
from automata.series.clustering import compute_silhouette
from automata.series.prototypes import COMPARISONS


def generate_curves(count, seed=0):
    """Return `count` time-warped rising, falling and peaked series, and their class labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 3, count)
    knots = [[0, 0, 1, 1], [1, 1, 0, 0], [0, 1, 1, 0]]
    times = [np.linspace(0, 1, rng.integers(15, 50)) ** rng.uniform(0.6, 1.7) for _ in labels]
    curves = [
        np.interp(3 * time_points, range(4), knots[label])
        for time_points, label in zip(times, labels, strict=True)
    ]
    return [curve + rng.normal(0, 0.05, len(curve)) for curve in curves], labels


def is_same_partition(left, right):
    return len(set(zip(left, right, strict=True))) == len(set(left)) == len(set(right))


def generate_lamp_recording(n_episodes=30, seed=0):
    """Return a recording in which "flip" toggles a level. Each action lasts several ticks."""
    rng, rows = np.random.default_rng(seed), []
    for episode in range(n_episodes):
        level = action = 0
        for _ in range(8):
            action = (action + rng.integers(1, 3)) % 3
            level ^= action == 0
            rows += [(level, ["flip", "wait", "look"][action], episode)] * rng.integers(8, 20)
    levels, actions, episodes = zip(*rows, strict=True)
    sensors = np.outer(levels, [1, -2]) + rng.normal(0, 0.05, (len(rows), 2))
    return Recording(sensors, actions, episodes=episodes, channels=["light", "$dark$"])


@pytest.mark.parametrize(
    "options", [{}, {"prototype": "average"}, {"sample": 30}, {"linkage": "average", "window": 8}]
)
def test_clusters_match_generating_classes(options):
    curves, labels = generate_curves(90)
    clustering = cluster(curves, **options)
    assert is_same_partition(clustering.labels, labels)
    assert (np.diff(np.bincount(clustering.labels)) <= 0).all()
    assert clustering.labels[clustering.medoids].tolist() == [0, 1, 2]
    new_curves, new_labels = generate_curves(30, seed=1)
    assert is_same_partition(
        [*clustering.labels, *clustering.predict(new_curves)], [*labels, *new_labels]
    )


def test_identical_series_share_a_cluster():
    assert cluster([[1]] * 5, 3).n_clusters == cluster([[1]]).n_clusters == 1
    assert cluster([[0], [1], [2], [3]], 3, linkage="single").n_clusters == 3
    with pytest.raises(am.AutomataError, match="too few"):
        cluster([[1], [2]], 3)


def test_silhouette_matches_scikit_learn():
    distances, labels = dtw_matrix(generate_curves(20)[0]), np.r_[3, np.arange(19) % 3]
    expected = metrics.silhouette_score(distances, labels, metric="precomputed")
    assert compute_silhouette(distances, labels) == pytest.approx(expected)


@pytest.mark.parametrize("compare", COMPARISONS)
def test_online_tokens_match_batch_tokens(compare):
    rng = np.random.default_rng(0)
    sensors = np.concatenate(generate_curves(30)[0])
    actions, episodes = np.cumsum(rng.random((2, len(sensors))) < 0.02, axis=1)
    rewards = np.where(rng.random(len(sensors)) < 0.01, 5, -0.5)
    recording = Recording(sensors, actions, rewards, episodes)
    tokenizer = Tokenizer(4, noise=0.05, compare=compare, max_length=25)
    expected = list(tokenizer.fit_transform(recording))
    assert list(tokenizer.transform(recording)) == expected
    stream, actual = tokenizer.online(), []
    for tick, is_episode_end in enumerate(np.diff(episodes, append=-1) != 0):
        actual += stream.push(sensors[tick], actions[tick], rewards[tick])
        actual += stream.flush() if is_episode_end else []
        if tick % 97 == 0:
            with pytest.raises(am.AutomataError, match="nan"):
                stream.push(math.nan, "other")
            stream = copy.deepcopy(stream)
    assert actual == expected


def test_tokens_convert_to_traces_and_episodes():
    tokens = Tokenizer().fit_transform(generate_lamp_recording())
    model = am.infer(tokens.to_traces()).model
    off, on, still_on, off_again = model.run(["wait", "flip", "look", "flip"])
    assert off == off_again != on == still_on
    assert am.control.UDM().fit(tokens.to_episodes(False), rounds=1).observations == (None, 0, 1)
    assert list(map(len, tokens.sequences())) == [8] * 30


def test_rewards_are_discounted_inside_a_segment():
    recording = Recording(np.zeros(5), rewards=[0, 0, 8, 0, 0])
    episodes = Tokenizer().fit_transform(recording).to_episodes([True], 0.5)
    assert episodes == [(None, [("next", 0, 2.0, 3), ("next", 0, 0.0, 2)], True)]


def test_tokenizer_round_trips_and_matches_channels_by_name(tmp_path):
    tokenizer, test_recording = (
        Tokenizer(penalty=math.inf).fit(generate_lamp_recording()),
        generate_lamp_recording(3, seed=1),
    )
    expected = list(tokenizer.transform(test_recording))
    tokenizer.online().push([0, 0])
    am.save(tokenizer, tmp_path / "tokens.json")
    actions = test_recording.actions.decode(test_recording.action_codes)
    episodes = np.repeat(range(3), np.diff(test_recording.episode_bounds))
    swapped = Recording(
        test_recording.sensors[:, ::-1], actions, None, episodes, test_recording.channels[::-1]
    )
    for restored in (am.load(tmp_path / "tokens.json"), pickle.loads(pickle.dumps(tokenizer))):
        assert list(restored.transform(swapped)) == expected
    assert "2 tokens for 2 channels" in repr(tokenizer)
    assert "<svg" in tokenizer._repr_svg_()
    for data, message in [([1, 2], "1 channel"), (Recording([1], channels="x"), "no channel")]:
        with pytest.raises(am.AutomataError, match=message):
            tokenizer.transform(data)
    with pytest.raises(am.AutomataError, match="call fit"):
        Tokenizer().transform(test_recording)


def test_invalid_saved_tokenizer_raises():
    saved = Tokenizer().fit(generate_lamp_recording(3)).to_dict()
    for key in saved.keys() - {"channels"}:
        for invalid_value in (None, [[1]], {"a": 1}):
            with pytest.raises(am.AutomataError):
                Tokenizer.from_dict(saved | {key: invalid_value})


def test_plots_contain_tokens_prototypes_and_path():
    tokenizer = Tokenizer()
    tokens = tokenizer.fit_transform(generate_lamp_recording(2))
    (axes,) = series.plot_cuts(tokens).axes
    assert [int(text.get_text()) for text in axes.texts] == tokens.symbols.tolist()
    assert len(series.plot_prototypes(tokenizer).axes) == 2
    assert len(series.plot_dendrogram(tokenizer).axes[0].get_xticklabels()) == 16
    path = series.plot_warping([0, 0, 1], [0, 1, 1]).axes[1].lines[1].get_xydata()
    assert path.tolist() == [[0, 0], [1, 0], [2, 1], [2, 2]]


def test_tokenize_command_fits_saves_and_loads(tmp_path, monkeypatch, capsys):
    def run_command(line):
        with pytest.raises(SystemExit) as exit_info:
            main(line.split())
        return exit_info.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    recording = generate_lamp_recording(1)
    rows = zip(recording.sensors, recording.actions.decode(recording.action_codes), strict=True)
    (tmp_path / "in.csv").write_text("a,b,move\n" + "".join(f"{a},{b},{c}\n" for (a, b), c in rows))
    status, _, error = run_command("tokenize in.csv")
    assert (status, "'move' does not hold numbers" in error) == (2, True)
    assert (
        run_command("tokenize in.csv --action move -k 2 -o out.csv --save t.json --plot p.svg")[0]
        == 0
    )
    assert am.read_data("out.csv").n_steps == 8
    assert (
        run_command("tokenize in.csv --action move --load t.json")[1]
        == (tmp_path / "out.csv").read_text()
    )
    tokens = json.loads(run_command("tokenize in.csv --action move --load t.json --json")[1])
    assert tokens[-1]["end"] == len(recording)
    assert run_command("tokenize in.csv --action move -o in.csv")[0] == 2
    assert run_command("tokenize in.csv --load t.json -k 3")[0] == 2
