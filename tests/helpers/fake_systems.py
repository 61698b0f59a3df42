"""Fake systems under learning, which record the queries that they receive."""

import automata as am
from automata import worlds


class RecordingSystem:
    """Simulates `model` through `reset` and `step`, and records every word in `runs`."""

    def __init__(self, model):
        self.model = model
        self.runs = []
        self.n_steps = 0
        self.targets = model.targets.tolist()
        self.outputs = model.outputs.tolist()
        self._clear_state()

    def _clear_state(self):
        self.state = self.outputs if isinstance(self.model, am.Diversity) else 0
        self.word = []

    def on_reset(self):
        pass

    def reset(self):
        self.on_reset()
        self._clear_state()
        self.runs.append(self.word)
        return self.model.classify(()) if isinstance(self.model, am.Moore) else None

    def step(self, action):
        self.word.append(action)
        self.n_steps += 1
        column, previous_state = self.model.actions.index(action), self.state
        if isinstance(self.model, am.Diversity):
            self.state = [previous_state[row[column]] for row in self.targets]
            return self.model.observations[self.state[0]]
        self.state = self.targets[previous_state][column]
        is_mealy = isinstance(self.model, am.Mealy)
        code = self.outputs[previous_state][column] if is_mealy else self.outputs[self.state]
        return self.model.observations[code]

    def find_redundant_runs(self):
        """Return the runs that are a prefix of an earlier run, and so could have been cached."""
        prefixes, redundant_runs = set(), []
        for run in map(tuple, self.runs):
            if run in prefixes:
                redundant_runs.append(run)
            prefixes.update(run[:end] for end in range(len(run) + 1))
        return redundant_runs


def create_random_mealy(size, seed, actions="abc"):
    return worlds.random_machine("mealy", size, actions, seed=seed)
