"""The training record of a network."""

from dataclasses import dataclass
from typing import Any, Self

from automata.neural.layers import copy_float_array
from automata.runtime.arrays import Float64Array
from automata.runtime.errors import AutomataError
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_int


@pickle_as_record(
    "neural.training", "losses gains n_errors n_labels n_states n_runs has_inserted_rules"
)
@dataclass(frozen=True, eq=False)
class Training:
    """The record of the training run that produced a network.

    Attributes
    ----------
    losses, gains
        The noise-free loss and the neuro gain after each epoch.
    n_errors, n_labels
        The number of misclassified prefixes, and the number of distinct labelled prefixes.
    n_states
        The size of the automaton that was certified equal to the network, or None.
    n_runs
        The number of runs from which this one was selected.
    has_inserted_rules
        Whether the run started from an automaton that `infer` found, instead of random weights.
    """

    losses: Float64Array
    gains: Float64Array
    n_errors: int
    n_labels: int
    n_states: int | None
    n_runs: int = 1
    has_inserted_rules: bool = False

    @property
    def fitted(self) -> bool:
        """Whether the network has no errors on its training data."""
        return not self.n_errors

    @property
    def epochs(self) -> int:
        """The number of epochs in the run."""
        return len(self.losses)

    def to_dict(self) -> dict[str, Any]:
        """Return the record as JSON values."""
        return {
            "losses": self.losses.tolist(),
            "gains": self.gains.tolist(),
            "n_errors": self.n_errors,
            "n_labels": self.n_labels,
            "n_states": self.n_states,
            "n_runs": self.n_runs,
            "has_inserted_rules": self.has_inserted_rules,
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Validate the output of `to_dict` and construct the record."""
        losses = copy_float_array(fields["losses"], "losses")
        if losses.ndim != 1:
            raise AutomataError("losses must be a list of numbers")
        return cls(
            losses,
            copy_float_array(fields["gains"], "gains", losses.shape),
            check_int("n_errors", fields["n_errors"]),
            check_int("n_labels", fields["n_labels"]),
            None if fields["n_states"] is None else check_int("n_states", fields["n_states"]),
            check_int("n_runs", fields["n_runs"]),
            bool(fields.get("has_inserted_rules")),
        )

    def __repr__(self) -> str:
        if self.has_inserted_rules:
            return f"fits all {self.n_labels:,} labels of its data, with rules inserted from infer"
        if self.fitted:
            return f"fits all {self.n_labels:,} labels of its data after {self.epochs:,} epochs"
        return (
            f"did not fit its data: {self.n_errors:,} of {self.n_labels:,} labels are wrong after "
            f"{self.epochs:,} epochs"
        )
