"""Records of the evidence for each state split."""

from typing import Any, NamedTuple, Self

from automata.control.udm.split_tests import Distinction
from automata.data import Alphabet, Symbol
from automata.data.serialization import symbol_from_json, symbol_to_json
from automata.runtime.arrays import NONE, Int32Array
from automata.runtime.pickling import pickle_as_record


@pickle_as_record("control.way_in", "state observation action visits mean margin")
class WayIn(NamedTuple):
    """An incoming transition of a state, and the mean outcome of the visits through it."""

    #: The previous state, its most probable observation and the action; all None at a start.
    state: int | None
    observation: Symbol
    action: Symbol
    #: The visit count, the mean outcome, and the half-width of its 99% confidence interval.
    visits: float
    mean: float
    margin: float

    def __str__(self) -> str:
        source = f"after {self.action} from state {self.state} ({self.observation})"
        # A margin below the mean's last printed digit is rounding error.
        margin = self.margin if self.margin > 1e-3 * abs(self.mean) else 0
        return f"{self.mean:.3g} ± {margin:.2g} {'at the start' if self.state is None else source}"


@pickle_as_record("control.split", "state clone observation future action predicted low high")
class Split(NamedTuple):
    """A state split and its evidence. State indices are those at the time of the split."""

    #: `state` retains the incoming transitions with low outcomes, and `clone` takes the others.
    state: int
    clone: int
    #: The state's most probable observation.
    observation: Symbol
    #: The (action, observation) steps that the look-ahead followed before it took `action`.
    future: tuple[tuple[Symbol, Symbol], ...]
    action: Symbol
    #: Empty if the outcome is the return; otherwise the observation whose probability is the
    #: outcome.
    predicted: tuple[Symbol, ...]
    low: WayIn
    high: WayIn

    @classmethod
    def of(
        cls,
        found: Distinction,
        clone: int,
        shown: Int32Array,
        actions: Alphabet,
        seen: Alphabet,
    ) -> Self:
        """Decode the distinction `found`; `shown` has each state's most probable code."""

        def create_incoming(incoming_index: int) -> WayIn:
            action, state = divmod(incoming_index, len(shown))
            outcome = (
                float(found.counts[incoming_index]),
                float(found.means[incoming_index]),
                float(found.margins[incoming_index]),
            )
            if action == len(actions):
                return WayIn(None, None, None, *outcome)
            return WayIn(state, seen[shown[state]], actions[action], *outcome)

        return cls(
            found.state,
            clone,
            seen[shown[found.state]],
            tuple((actions[action], seen[code]) for action, code in found.future),
            actions[found.action],
            () if found.observation == NONE else (seen[found.observation],),
            create_incoming(found.low),
            create_incoming(found.high),
        )

    def to_json(self) -> Any:
        """Return the record as JSON values."""
        return symbol_to_json((*self[:-2], tuple(self.low), tuple(self.high)))

    @classmethod
    def from_json(cls, saved: Any) -> Self:
        """Validate and rebuild what `to_json` returned."""
        fields: Any = symbol_from_json(saved)
        split = cls._make([*fields[:-2], *map(WayIn._make, fields[-2:])])
        # Formatting validates the fields, so a malformed file fails on load and not when printed.
        str(split)
        return split

    def __str__(self) -> str:
        steps = "".join(f"{action} / {observation}, " for action, observation in self.future)
        action_text = f"{steps}then {self.action}" if steps else self.action
        outcome = f"shows {self.predicted[0]} with chance" if self.predicted else "returns"
        return (
            f"State {self.state} ({self.observation}) gave rise to {self.clone}: from there, "
            f"{action_text} {outcome} {self.low}, but {self.high}."
        )
