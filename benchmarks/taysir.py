"""The networks and validation words of TAYSIR 2023 (Eyraud and others), tasks 1.2 and 1.9."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn


class TaysirClassifier(nn.Module):
    """A tanh RNN on one-hot tokens, and linear layers on the top layer's last hidden states."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        with np.load(path) as file:
            weights = {name: torch.tensor(file[name]) for name in file}
        n_units, self.n_tokens = weights["rnn.weight_ih_l0"].shape
        self.rnn = nn.RNN(
            self.n_tokens,
            n_units,
            1 + ("rnn.weight_ih_l1" in weights),
            batch_first=True,
            bidirectional="rnn.weight_ih_l0_reverse" in weights,
        )
        matrices = [
            weights[name]
            for name in sorted(weights)
            if name.startswith("head") and name.endswith("weight")
        ]
        self.head = nn.Sequential(*(nn.Linear(*matrix.shape[::-1]) for matrix in matrices))
        self.load_state_dict(weights)

    def forward(self, tokens: Any) -> Any:
        states = self.rnn(nn.functional.one_hot(tokens, self.n_tokens).float())[1]
        return self.head(torch.cat(list(states[-1 - self.rnn.bidirectional :]), dim=1))


def load_task(directory: Path, task: str) -> tuple[TaysirClassifier, list[tuple[int, ...]]]:
    """Return the network, and its words, each of which has the start and the end token."""
    with gzip.open(directory / f"task-{task}.words.gz", "rt") as file:
        words = [tuple(map(int, line.split()[1:])) for line in file.readlines()[1:]]
    return TaysirClassifier(directory / f"task-{task}.npz"), words
