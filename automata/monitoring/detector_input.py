"""Conversion of the anomaly detector's input to `Events`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from automata.data import Alphabet, Sample, Symbol, Traces
from automata.monitoring.checks.base import Events
from automata.monitoring.event_batch import create_event_batch
from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from automata.stochastic.batches import SequenceBatch, Sequences


@dataclass(frozen=True)
class EventLog:
    """Episodes in their own alphabet. A step of `Traces` is an (action, observation) symbol."""

    symbols: Alphabet
    codes: Int32Array
    offsets: Int64Array
    timestamps: Float64Array | None

    @classmethod
    def from_sequences(cls, sequences: Sequences) -> Self:
        timestamps = sequences.timestamps if isinstance(sequences, Traces | Sample) else None
        batch = create_event_batch(sequences)
        return cls(batch.symbols, batch.codes, batch.offsets, timestamps)

    @classmethod
    def from_word(cls, word: Sequence[Symbol], timestamps: Any) -> Self:
        return cls.from_sequences(Sample([(word, True)], timestamps=timestamps))

    def get_word(self, index: int) -> list[Symbol]:
        return self.symbols.decode(self.codes[self.offsets[index] : self.offsets[index + 1]])

    def rank_symbols(self) -> Alphabet:
        """Return the used symbols, the most frequent first."""
        counts = np.bincount(self.codes, minlength=len(self.symbols))
        ranking = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        return Alphabet(self.symbols.decode(ranking.astype(np.int32)))

    def encode(self, symbols: Alphabet) -> Events:
        """Return the episodes in the alphabet `symbols`."""
        batch = SequenceBatch(self.offsets, self.symbols, self.codes)
        batch = batch.recode_alphabets(symbols, batch.actions)
        codes = np.where(batch.is_unknown, np.int32(NONE), batch.codes)
        ends = self.offsets[1:]
        gaps = None
        if self.timestamps is not None:
            gaps = np.diff(np.insert(self.timestamps, ends, np.nan), prepend=np.nan)
        offsets = self.offsets + np.arange(len(self.offsets))
        return Events(np.insert(codes, ends, len(symbols)), offsets, len(symbols), gaps)
