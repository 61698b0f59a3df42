"""PyTorch classifiers of regular languages, trained without regard to later extraction."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from networks import create_random_dfa
from torch import nn

import automata as am
from automata import worlds

CELLS = {"gru": nn.GRU, "lstm": nn.LSTM, "elman": nn.RNN}
MAX_UPDATES = 2000
BATCH_SIZE = 64


def create_dyck_dfa(brackets: str, max_depth: int) -> am.DFA:
    """Return the DFA of balanced words over the pairs in `brackets`, nested to `max_depth`."""
    stacks: list[str | None] = ["", None]
    targets = []
    for stack in stacks:
        row = []
        for index, bracket in enumerate(brackets):
            if stack is None:
                successor = None
            elif index % 2:
                successor = stack[:-1] if stack.endswith(brackets[index - 1]) else None
            else:
                successor = stack + bracket if len(stack) < max_depth else None
            if successor not in stacks:
                stacks.append(successor)
            row.append(stacks.index(successor))
        targets.append(row)
    return am.DFA.from_arrays(brackets, (False, True), targets, [int(s == "") for s in stacks])


def list_targets(seed: int) -> dict[str, Callable[[], am.DFA]]:
    """Return a constructor for each of the 14 target languages."""
    return {
        **{f"tomita{number}": partial(worlds.tomita, number) for number in range(1, 8)},
        "dyck1": partial(create_dyck_dfa, "()", 4),
        "dyck2": partial(create_dyck_dfa, "()[]", 2),
        **{f"random{size}": partial(create_random_dfa, size, seed) for size in (5, 10, 20)},
        "date": lambda: am.DFA.from_regex(
            "[012][012][012][012]-[01][012]-[012][012]", alphabet="012-"
        ),
        "email": lambda: am.DFA.from_regex(r"[ab][ab0]*@[ab0]+\.[ab][ab][ab]?", alphabet="ab0@."),
    }


def sample_training_words(target: am.DFA, has_edits: bool, seed: int) -> am.Sample:
    """Return a balanced sample up to length 16, and optionally edits of 1,000 accepted words."""
    rng = np.random.default_rng(seed)
    words = {tuple(word) for word, _ in worlds.balanced_sample(target, 50, 16, seed=seed)}
    accepted = sorted(filter(target.classify, words))
    if len(accepted) < len(words) / 4:
        words |= {tuple(word) for word, label in worlds.balanced_sample(target, 400, 16) if label}
        accepted = sorted(filter(target.classify, words))
    for index in rng.integers(len(accepted), size=1000 * has_edits):
        word = accepted[index]
        position = rng.integers(len(word) + 1)
        n_inserted, n_deleted = [(1, 1), (1, 0), (0, 1)][rng.integers(3)]
        symbol = target.actions[rng.integers(len(target.actions))]
        words.add(word[:position] + (symbol,) * n_inserted + word[position + n_deleted :])
    return am.Sample([(word, target.classify(word)) for word in sorted(words)])


class RecurrentClassifier(nn.Module):
    """An embedding, one recurrent layer, and a linear head on the last step."""

    def __init__(self, cell: str, n_tokens: int, n_units: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(n_tokens, 8)
        self.rnn = CELLS[cell](8, n_units, batch_first=True)
        self.head = nn.Linear(n_units, 1)

    def forward(self, tokens: Any, lengths: Any) -> Any:
        outputs = nn.functional.pad(self.rnn(self.embedding(tokens))[0], (0, 0, 1, 0))
        return self.head(outputs[torch.arange(len(tokens)), lengths])[:, 0]


class TransformerClassifier(nn.Module):
    """Two encoder layers with learned positions; the last token of the vocabulary starts a word."""

    def __init__(self, n_tokens: int, max_length: int = 64) -> None:
        super().__init__()
        self.embedding = nn.Embedding(n_tokens + 1, 32)
        self.positions = nn.Embedding(max_length, 32)
        layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(32, 1)

    def forward(self, tokens: Any, lengths: Any = None) -> Any:
        tokens = nn.functional.pad(tokens, (1, 0), value=self.embedding.num_embeddings - 1)
        positions = torch.arange(tokens.shape[1])
        mask = None if lengths is None else positions > lengths[:, None]
        inputs = self.embedding(tokens) + self.positions(positions)
        return self.head(self.encoder(inputs, src_key_padding_mask=mask)[:, 0])[:, 0]


def train_classifier(module: Any, target: am.DFA, data: am.Sample, learning_rate: float) -> int:
    """Run Adam until no training word is wrong and the loss is below 0.01; return the errors."""
    words = [torch.tensor(target.actions.encode(word), dtype=torch.long) for word, _ in data]
    tokens = nn.utils.rnn.pad_sequence(words, batch_first=True)
    lengths = torch.tensor(list(map(len, words)))
    labels = torch.tensor([float(label) for _, label in data])
    # Short words come first, since parity is seldom learned without a curriculum.
    max_length = int(lengths[labels > 0].min()) + 4
    optimizer = torch.optim.Adam(module.parameters(), learning_rate, fused=True)
    compute_loss = nn.BCEWithLogitsLoss()
    for update in range(1, MAX_UPDATES + 1):
        batch = torch.multinomial((lengths <= max_length).float(), BATCH_SIZE, replacement=True)
        optimizer.zero_grad()
        loss = compute_loss(module(tokens[batch, :max_length], lengths[batch]), labels[batch])
        loss.backward()
        max_length += bool(loss < 0.05 or update > MAX_UPDATES / 2)
        nn.utils.clip_grad_norm_(module.parameters(), 1)
        optimizer.step()
        if update % 100 == 0 and max_length >= tokens.shape[1]:
            with torch.no_grad():
                scores = module(tokens, lengths)
            n_errors = int(((scores > 0) != labels).sum())
            if not n_errors and compute_loss(scores, labels) < 0.01:
                break
    return n_errors


def load_classifier(
    name: str, cell: str, has_edits: bool, seed: int, cache_directory: Path
) -> tuple[Any, am.DFA, am.Sample, int]:
    """Return the module, its target, its training words and its number of training errors."""
    torch.manual_seed(seed)
    target = list_targets(seed)[name]()
    data = sample_training_words(target, has_edits, seed)
    n_tokens = len(target.actions)
    is_transformer = cell == "transformer"
    module = (
        TransformerClassifier(n_tokens)
        if is_transformer
        else RecurrentClassifier(cell, n_tokens, 64 if target.size > 15 else 32)
    )
    path = cache_directory / f"{name}-{cell}-{seed}.pt"
    if not path.exists():
        n_errors = train_classifier(
            module, target, data, 0.01 if cell in ("gru", "lstm") else 0.003
        )
        cache_directory.mkdir(parents=True, exist_ok=True)
        torch.save((module.state_dict(), n_errors), path)
    weights, n_errors = torch.load(path, weights_only=True)
    module.load_state_dict(weights)
    return module.eval(), target, data, n_errors


def list_networks(seed: int) -> list[tuple[str, str, bool]]:
    """Return 28 triples (target, cell, has_edits): each target with two of the three cells.

    Without edits, no rejected word resembles a date or an address, so both always have them.
    """
    return [
        (name, list(CELLS)[(index + seed + shift) % 3], not shift or name in ("date", "email"))
        for index, name in enumerate(list_targets(seed))
        for shift in (0, 1)
    ]
