"""`EdgeTable`: the edges of a graph in arrays, so that equal attributes are processed once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np

from automata.data import Alphabet, Symbol
from automata.runtime.arrays import BoolArray, Int32Array

type Attributes = Mapping[str, Any]
type Edge = tuple[Symbol, Symbol, Attributes]


@dataclass(frozen=True)
class EdgeTable:
    """Edge i leads from the node ``names[sources[i]]`` and has ``attributes[codes[i]]``.

    Every item of `attributes` is used, and they are in order of first use.
    """

    names: Sequence[Any]
    sources: Int32Array
    targets: Int32Array
    attributes: Sequence[Attributes]
    codes: Int32Array

    @classmethod
    def from_edges(cls, names: Iterable[Symbol], edges: Sequence[Edge]) -> Self:
        """Encode `edges`, whose endpoints must be among the node `names`."""
        states = Alphabet(list(names), "state")
        sources, targets, attributes = zip(*edges, strict=True) if edges else ((), (), ())
        codes = np.arange(len(edges), dtype=np.int32)
        return cls(states, states.encode(sources), states.encode(targets), attributes, codes)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: int) -> tuple[Any, Any, Attributes]:
        source, target = self.names[self.sources[index]], self.names[self.targets[index]]
        return source, target, self.attributes[self.codes[index]]

    def __iter__(self) -> Iterator[tuple[Any, Any, Attributes]]:
        names = list(self.names)
        return zip(
            map(names.__getitem__, self.sources.tolist()),
            map(names.__getitem__, self.targets.tolist()),
            map(self.attributes.__getitem__, self.codes.tolist()),
            strict=True,
        )

    def get_first_edge(self, code: int) -> tuple[Any, Any, Attributes]:
        """Return the first edge that has ``attributes[code]``."""
        return self[int((self.codes == code).argmax())]

    def remove_sources(self, is_removed: BoolArray) -> Self:
        """Remove the nodes of the mask `is_removed`, which no edge enters, and their edges."""
        is_retained = ~is_removed[self.sources]
        indices = (~is_removed).cumsum(dtype=np.int32) - 1
        codes = self.codes[is_retained]
        first_uses = np.full(len(self.attributes), len(codes))
        np.minimum.at(first_uses, codes, np.arange(len(codes)))
        order = first_uses.argsort(kind="stable")
        used_codes = order[: np.count_nonzero(first_uses < len(codes))].tolist()
        return type(self)(
            list(map(self.names.__getitem__, (~is_removed).nonzero()[0].tolist())),
            indices.take(self.sources[is_retained]),
            indices.take(self.targets[is_retained]),
            list(map(self.attributes.__getitem__, used_codes)),
            order.argsort().astype(np.int32).take(codes),
        )

    def expand_attributes(self, replacements: Sequence[Sequence[Attributes]]) -> Self:
        """Replace each edge by one for each item of ``replacements[code]``."""
        attributes = list(chain.from_iterable(replacements))
        if set(map(len, replacements)) <= {1}:
            return replace(self, attributes=attributes)
        sizes = np.array(list(map(len, replacements)))
        counts = sizes[self.codes]
        shifts = np.repeat(sizes.cumsum()[self.codes] - counts.cumsum(), counts)
        codes = (shifts + np.arange(len(shifts))).astype(np.int32)
        sources, targets = self.sources.repeat(counts), self.targets.repeat(counts)
        return type(self)(self.names, sources, targets, attributes, codes)
