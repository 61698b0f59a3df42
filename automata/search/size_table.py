"""The result types of `sizes`, and their text table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, Self

from automata.machines import MACHINE_TYPES, Machine
from automata.runtime.pickling import State, pickle_as_record, pickle_as_state
from automata.runtime.text_table import format_table

_BOUND_PREFIXES = {"exact": "", "upper": "<= ", "lower": ">= "}


@pickle_as_record("search.size", "representation model least_size least_bits exact")
@dataclass(frozen=True)
class Size:
    """Bounds on the size of a system's minimal model in one representation."""

    representation: str
    #: The smallest model that was built, or None if all exceeded `max_size`.
    model: Machine | None
    #: A lower bound on the states, tests, nodes or dimensions of any equivalent model.
    least_size: int
    #: A lower bound on the bits of any equivalent model.
    least_bits: int
    #: Whether `model` is proved minimal.
    exact: bool

    @property
    def bound(self) -> Literal["exact", "upper", "lower"]:
        """Whether `size` and `bits` are exact, upper bounds or lower bounds."""
        if self.model is None:
            return "lower"
        return "exact" if self.exact else "upper"

    @property
    def size(self) -> int:
        """The size of `model`, or `least_size` if `model` is None."""
        return self.least_size if self.model is None else self.model.size

    @property
    def bits(self) -> int:
        """The bits of `model`, or `least_bits` if `model` is None."""
        return self.least_bits if self.model is None else self.model.bits


@pickle_as_state("search.sizes")
class Sizes(Mapping[str, Size]):
    """A mapping from representation names to `Size`. Its `repr` is a table."""

    def __init__(self, sizes: Mapping[str, Size]) -> None:
        self._sizes = {name: sizes[name] for name in MACHINE_TYPES if name in sizes}

    def __getitem__(self, representation: str) -> Size:
        return self._sizes[representation]

    def __iter__(self) -> Iterator[str]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)

    @property
    def smallest(self) -> Machine:
        """The model with the fewest bits among those that were built."""
        models = filter(None, (entry.model for entry in self.values()))
        return min(models, key=lambda model: model.bits)

    def to_dict(self) -> dict[str, dict[str, int | str]]:
        """Return the table, without the models, as JSON values."""
        return {
            name: {
                "size": entry.size,
                "bits": entry.bits,
                "bound": entry.bound,
                "least_size": entry.least_size,
                "least_bits": entry.least_bits,
            }
            for name, entry in self.items()
        }

    def __repr__(self) -> str:
        smallest = self.smallest
        is_proved = all(entry.exact or entry.least_bits >= smallest.bits for entry in self.values())
        rows = [("representation", "size", "", "bits", "")]
        for name, entry in self.items():
            prefix = _BOUND_PREFIXES[entry.bound]
            remark = "exact" if entry.exact else f"{entry.bound} bound"
            if entry.bound == "upper":
                remark += f"; size >= {entry.least_size:,}"
            if entry.model is smallest:
                remark += "  <- smallest" if is_proved else "  <- smallest found"
            unit = MACHINE_TYPES[name].unit + ("" if entry.size == 1 else "s")
            rows.append((name, f"{prefix}{entry.size:,}", unit, f"{prefix}{entry.bits:,}", remark))
        return format_table(rows, "<><><", ["  ", " ", "  ", "  "])

    def _get_state(self) -> State:
        return {"sizes": self._sizes}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls(state["sizes"])
