"""Ablation of warping and feedback in SensorUDM, with the same robots and seeds for every arm.

python benchmarks/sensor_protocol.py run results.jsonl [--seeds 0 20] [--worlds B2] [--arms warp]
python benchmarks/sensor_protocol.py report results.jsonl

`run` appends one line for each world, arm, look-ahead and seed that the file lacks.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy.cluster.vq import kmeans2

from automata.control import UDM, Episodes, SensorUDM
from automata.worlds import CorridorRobot

TRIAL_TICKS = 10_000
N_TRIALS = 6
TEST_EPISODES = 50
TEST_STEPS = 12

WORLDS = {
    "A": CorridorRobot("cheese", "walls", jitter=0.5, noise=0.15),
    "B1": CorridorRobot(jitter=0, noise=0.05),
    "B2": CorridorRobot(jitter=0, noise=0.15),
    "B3": CorridorRobot(jitter=0.5, noise=0.05),
    "B4": CorridorRobot(jitter=0.5, noise=0.15),
    "B5": CorridorRobot(jitter=1, noise=0.05),
    "B6": CorridorRobot(jitter=1, noise=0.15),
    "C": CorridorRobot("t", "duration", jitter=0.25, noise=0.05),
}


class TickCountingRobot:
    """A robot that counts its ticks. With `labels`, it returns its one-hot true label."""

    def __init__(self, robot: CorridorRobot, labels: dict[Any, int] | None) -> None:
        self.robot = robot
        self.actions = robot.actions
        self.labels = labels
        self.ticks = 0

    def reset(self, *, seed: int | None = None) -> Any:
        return self.convert_step(self.robot.reset(seed=seed))

    def step(self, action: str) -> Any:
        return self.convert_step(self.robot.step(action))

    def convert_step(self, step_result: Any) -> Any:
        self.ticks += len(step_result[0])
        if self.labels is None:
            return step_result
        label_index = self.labels.setdefault(step_result[-1]["label"], len(self.labels))
        return np.arange(16) == label_index, *step_result[1:]


class PerTickAgent:
    """UDM with one step per tick, whose token is the index of the nearest k-means center."""

    def __init__(self, n_tokens: int, look_ahead: int, seed: int) -> None:
        self.udm = UDM(look_ahead=look_ahead)
        self.n_tokens = n_tokens
        self.rng = np.random.default_rng(seed)
        self.trials: list[list[Any]] = []

    @property
    def size(self) -> int:
        return self.udm.size

    def train(self, world: TickCountingRobot, n_steps: int) -> None:
        episodes = []
        while n_steps > 0:
            self.reset()
            frames = initial_frames = world.reset(seed=int(self.rng.integers(2**32)))[0]
            transitions = []
            terminated = truncated = False
            while not (terminated or truncated):
                action = self.act(frames) if self.trials else None
                if not self.trials or self.rng.random() < self.udm.exploration:
                    action = self.action = world.actions[self.rng.integers(4)]
                frames, reward, terminated, truncated, _ = world.step(action)
                transitions.append((action, frames, reward))
            episodes.append((initial_frames, transitions, terminated))
            n_steps -= len(transitions)
        if not self.trials:
            all_frames = np.concatenate(
                [frames for _, transitions, _ in episodes for _, frames, _ in transitions]
            )
            self.centers = kmeans2(all_frames, self.n_tokens, minit="++", seed=self.rng)[0]
        self.trials.append([self.expand_to_ticks(*episode) for episode in episodes])
        recent_episodes = [
            episode for trial in self.trials[-self.udm.window :] for episode in trial
        ]
        self.udm.update(
            Episodes(recent_episodes, actions=world.actions, observations=range(self.n_tokens))
        )

    def tokenize_frames(self, frames: Any) -> list[int]:
        return ((frames[:, None] - self.centers) ** 2).sum(axis=2).argmin(axis=1).tolist()

    def expand_to_ticks(self, initial_frames: Any, transitions: list[Any], terminated: bool) -> Any:
        ticks = [
            (action, token, reward if tick == len(frames) else 0.0, 0.04)
            for action, frames, reward in transitions
            for tick, token in enumerate(self.tokenize_frames(frames), 1)
        ]
        return self.tokenize_frames(initial_frames)[-1], ticks, terminated

    def controller(self) -> PerTickAgent:
        return self

    def reset(self) -> None:
        self.action = None

    def act(self, frames: Any) -> Any:
        model = self.udm.model
        tokens = self.tokenize_frames(frames)
        if self.action is None:
            self.belief = model.start * model.emissions[:, tokens[-1]]
        else:
            transitions = model.transitions[self.udm.actions.code(self.action)]
            for token in tokens:
                self.belief = self.belief @ transitions * model.emissions[:, token]
                self.belief /= self.belief.sum()
        self.action = self.udm.actions[(self.belief @ model.values).argmax()]
        return self.action


def create_agent_factory(compare: str, *feedback: str) -> Callable[..., SensorUDM]:
    return lambda **options: SensorUDM(
        compare=compare, feedback=feedback, trial_steps=10**6, **options
    )


ARMS: dict[str, Callable[..., Any]] = {
    "ticks": PerTickAgent,
    "last": create_agent_factory("last"),
    "moments": create_agent_factory("moments"),
    "resample": create_agent_factory("resample"),
    "warp": create_agent_factory("warp"),
    "warp+feedback": create_agent_factory("warp", "warp"),
    "warp+feedback+duration": create_agent_factory("warp", "warp", "duration"),
    "labels": create_agent_factory("last"),
}


def evaluate_agent(
    agent: Any, world: TickCountingRobot, seed: int, stop_early: bool
) -> tuple[bool, float]:
    """Return whether 90% of greedy episodes succeed within `TEST_STEPS`, and the mean return."""
    controller = agent.controller()
    returns = []
    n_failures = 0
    for episode in range(TEST_EPISODES):
        controller.reset()
        frames = world.reset(seed=10**6 + 1000 * seed + episode)[0]
        total = 0.0
        for _ in range(TEST_STEPS):
            frames, reward, terminated, _, _ = world.step(controller.act(frames))
            total += reward
            if terminated:
                break
        returns.append(total)
        n_failures += reward <= 0
        if stop_early and n_failures > TEST_EPISODES // 10:
            break
    return n_failures <= TEST_EPISODES // 10, float(np.mean(returns))


def run_case(name: str, arm: str, look_ahead: int, seed: int, n_tokens: int) -> dict[str, Any]:
    labels = {} if arm == "labels" else None
    world, test = TickCountingRobot(WORLDS[name], labels), TickCountingRobot(WORLDS[name], labels)
    agent = ARMS[arm](n_tokens=n_tokens, look_ahead=look_ahead, seed=seed)
    ticks_to_solve = None
    ticks_per_step = 14.0
    for trial in range(1, N_TRIALS + 1):
        ticks_before = world.ticks
        steps = max(1, round((trial * TRIAL_TICKS - ticks_before) / ticks_per_step))
        agent.train(world, steps)
        ticks_per_step = (world.ticks - ticks_before) / steps
        if ticks_to_solve is None or trial == N_TRIALS:
            solved, mean_return = evaluate_agent(agent, test, seed, stop_early=trial < N_TRIALS)
            ticks_to_solve = ticks_to_solve or (world.ticks if solved else None)
    edit_types = [
        f"{edit.kind}+" if edit.accepted else edit.kind for edit in getattr(agent, "edits", [])
    ]
    return {
        "solved_at": ticks_to_solve,
        "return": mean_return,
        "states": agent.size,
        "ticks": world.ticks,
        "edits": {edit_type: edit_types.count(edit_type) for edit_type in sorted(set(edit_types))},
    }


def format_interval(values: Any, digits: int, sign: str = "") -> str:
    """Return the mean over seeds with its 95% percentile bootstrap interval."""
    means = np.random.default_rng(0).choice(values, (10_000, len(values))).mean(axis=1)
    mean, low, high = np.mean(values), *np.percentile(means, [2.5, 97.5])
    return f"{mean:{sign}.{digits}f} ({low:.{digits}f}, {high:.{digits}f})"


def print_report(rows: list[dict[str, Any]]) -> None:
    cells = defaultdict(dict)
    for row in rows:
        row["thousands"] = min(row["solved_at"] or np.inf, TRIAL_TICKS * N_TRIALS) / 1000
        cells[row["look_ahead"], row["world"], row["arm"]][row["seed"]] = row

    def get_seed_means(look_ahead: int, world: str, arm: str, key: str) -> Any:
        names = {"B": [name for name in WORLDS if name.startswith("B")], "All": list(WORLDS)}
        runs = [cells[look_ahead, name, arm] for name in names.get(world, [world])]
        return np.mean(
            [[runs_by_seed[seed][key] for seed in sorted(runs_by_seed)] for runs_by_seed in runs],
            axis=0,
        )

    def print_table(
        title: str, columns: list[Any], format_cell: Callable[..., str], worlds: list[str]
    ) -> None:
        print(f"\n{title}\n\n| | {' | '.join(worlds)} |\n|{'---|' * (len(worlds) + 1)}")
        for column in columns:
            label = column if isinstance(column, str) else " less ".join(column)
            print(f"| {label} | {' | '.join(format_cell(column, world) for world in worlds)} |")

    arms = list(ARMS)
    pooled = ["A", "B", "C", "All"]
    pairs = [("warp", arm) for arm in arms[:4]] + [(arms[5], "warp"), (arms[6], arms[5])]
    for look_ahead in sorted({row["look_ahead"] for row in rows}):
        for key, digits in (("return", 2), ("thousands", 0), ("states", 0)):

            def format_mean(
                arm: str,
                world: str,
                look_ahead: int = look_ahead,
                key: str = key,
                digits: int = digits,
            ) -> str:
                return format_interval(get_seed_means(look_ahead, world, arm, key), digits)

            print_table(f"Look-ahead {look_ahead}: {key}", arms, format_mean, [*WORLDS, "B", "All"])

        def format_gain(pair: Any, world: str, look_ahead: int = look_ahead) -> str:
            initial_frames, second = (
                get_seed_means(look_ahead, world, arm, "return") for arm in pair
            )
            return format_interval(initial_frames - second, 2, "+")

        print_table(
            f"Look-ahead {look_ahead}: paired gain in return",
            pairs,
            format_gain,
            [*WORLDS][1:-1] + pooled,
        )
    edit_types = sorted({edit_type for row in rows for edit_type in row["edits"]})
    print(
        "\nEdits; + marks the accepted:",
        {
            edit_type: sum(row["edits"].get(edit_type, 0) for row in rows)
            for edit_type in edit_types
        },
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["run", "report"])
    parser.add_argument("results", type=Path)
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 20])
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS))
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--look-ahead", type=int, nargs="+", default=[6, 0])
    parser.add_argument("--tokens", type=int, default=16)
    options = parser.parse_args()
    options.results.touch()
    rows = list(map(json.loads, options.results.read_text().splitlines()))
    if options.task == "report":
        return print_report(rows)
    keys = "seed", "world", "arm", "look_ahead"
    completed = {tuple(row[key] for key in keys) for row in rows}
    for case in product(range(*options.seeds), options.worlds, options.arms, options.look_ahead):
        if case not in completed:
            row = dict(zip(keys, case, strict=True)) | run_case(*case[1:], case[0], options.tokens)
            with options.results.open("a") as file:
                print(json.dumps(row), file=file)
    return None


if __name__ == "__main__":
    main()
