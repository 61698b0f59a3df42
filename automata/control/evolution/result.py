"""The result of `evolve`."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from automata._core.control import fitness
from automata.control.evolution.genomes import encode_machine
from automata.control.real_observations import BinCodebook
from automata.control.rollout import Actor, Codebook
from automata.data import Alphabet
from automata.draw import Drawable
from automata.machines import Mealy
from automata.runtime.errors import AutomataError, format_count, wrap_field_errors
from automata.runtime.mixins import DictEqualityMixin
from automata.runtime.pickling import pickle_as_saved
from automata.runtime.validation import check_choice, check_int
from automata.stochastic.validation import check_finite_array
lazy from automata.draw.subgraph import Graph
lazy from automata.neural import Network

_STOP_REASONS = "target_return", "stagnation", "steps", "timeout", "interrupt"


@pickle_as_saved("control.evolution")
@dataclass(frozen=True, eq=False, repr=False)
class Evolution(Actor, DictEqualityMixin, Drawable):
    """An evolved controller. `evaluate` and `controller` run `model`.

    On an observation that the search never encountered, they take the first action and keep the
    state, whereas `model` itself raises an error.

    Attributes
    ----------
    model
        A `Mealy` machine whose inputs are the environment's observations, and whose outputs are its
        actions. Its `support` counts the transitions of sampled episodes.
    mean_return, standard_error
        The return of `model` on new episodes, which had no part in selecting it.
    network, network_return
        With `n_units`, the `neural.Network` from which `model` was extracted, and its mean return
        on the same episodes. Otherwise None.
    thresholds
        For real observations, the bin boundaries of each dimension; an input of `model` is then the
        tuple of bin indices, and a boundary belongs to the lower bin. Otherwise None.
    curve
        The step count and the validation return at each improvement.
    n_steps
        The number of environment steps that the search took.
    stopped_by
        ``"target_return"``, ``"stagnation"``, ``"steps"``, ``"timeout"`` or ``"interrupt"``. None
        of them proves the controller optimal.
    """

    representation: ClassVar[str] = "evolution"

    model: Mealy
    mean_return: float
    standard_error: float
    network: Network | None
    network_return: float | None
    thresholds: list[list[float]] | None
    curve: list[tuple[int, float]]
    n_steps: int
    stopped_by: str

    @property
    def actions(self) -> Alphabet:  # type: ignore[override]
        return Alphabet(self.model.observations, "action")

    def to_networkx(self) -> Graph:
        """Return the graph of `model`."""
        return self.model.to_networkx()

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as JSON values."""
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "model": self.model.to_dict(),
            "network": None if self.network is None else self.network.to_dict(),
        }

    @classmethod
    def from_dict(cls, saved_fields: dict[str, Any], /) -> Self:
        """Validate and rebuild what `to_dict` returned."""
        with wrap_field_errors():
            network, thresholds = saved_fields["network"], saved_fields["thresholds"]
            if thresholds is not None:
                thresholds = [
                    sorted(check_finite_array("thresholds", row, (len(row),)).tolist())
                    for row in thresholds
                ]
            result = cls(
                Mealy.from_dict(saved_fields["model"]),
                float(saved_fields["mean_return"]),
                float(saved_fields["standard_error"]),
                None if network is None else Network.from_dict(network),
                None if network is None else float(saved_fields["network_return"]),
                thresholds,
                [(check_int("steps", step), float(mean)) for step, mean in saved_fields["curve"]],
                check_int("n_steps", saved_fields["n_steps"]),
                check_choice("stopped_by", saved_fields["stopped_by"], _STOP_REASONS),
            )
        if not result.model.is_total:
            raise AutomataError("model must have a transition for every state and observation")
        return result

    def __repr__(self) -> str:
        network = "" if self.network is None else f" (network {self.network_return:.3g})"
        return (
            f"<Evolution: {format_count(self.model.size, 'state')}, mean return "
            f"{self.mean_return:.3g} ± {self.standard_error:.2g}{network}, stopped by "
            f"{self.stopped_by}>"
        )

    def _create_codebook(self) -> Codebook:
        if self.thresholds is None:
            return Codebook(self.model.actions)
        return BinCodebook(self.thresholds)

    def _create_greedy_policy(self, codebook: Codebook, seed: int) -> fitness.MachinePolicy:
        genome = encode_machine(self.model, codebook.alphabet, self.actions)
        return fitness.MachinePolicy(genome, len(self.actions))
