"""The result type of `infer`."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self
lazy from html import escape

from automata.machines import Machine
from automata.runtime.errors import AutomataError
from automata.runtime.pickling import State, pickle_as_state
from automata.runtime.validation import check_int
from automata.search.candidate import Accuracy, Candidate
from automata.search.mdl import Outlier
from automata.search.schedule import StopReason
lazy from automata.search.result_report import format_result
lazy from automata.stochastic.mixture import Mixture

_MAX_AVERAGED_MODELS = 1_000


@pickle_as_state("search.result")
@dataclass(frozen=True, repr=False)
class Result:
    """The best model found, whether it generalizes, and what was proved. `str` gives a report."""

    #: A `Machine`, or a `ProbabilisticAutomaton`, `MarkovChain` or `HiddenAutomaton`.
    model: Any
    candidates: Mapping[str, Candidate]
    #: ``"proof"``, ``"budget"``, ``"timeout"``, or ``"interrupt"`` if the stop event was set.
    stopped_by: StopReason
    #: The outliers: the observations that differ from a deterministic model's outputs.
    disbelieved: tuple[Outlier, ...] = ()
    #: Their fraction of all observations; None if there are none and ``noise`` was not requested.
    noise_rate: float | None = None
    #: The code length of the outliers, in bits.
    exception_bits: float = 0.0
    #: The length of the observations with no model, from the frequency of each symbol alone.
    baseline_bits: float = math.nan
    #: Whether the model found structure that will hold on new data: `total_bits` is below
    #: `baseline_bits`, and the model explains a substantial part of the baseline.
    generalizes: bool = False
    _accuracy_estimator: Callable[[], Accuracy] | None = field(default=None, compare=False)
    _model_averager: Callable[[int], Mixture] | None = field(default=None, compare=False)

    @property
    def representation(self) -> str:
        """The name of the model's representation."""
        return str(self.model.representation)

    @property
    def bits(self) -> int:
        """The model's code length, without the data."""
        return self.candidates[self.representation].bits or 0

    @property
    def total_bits(self) -> float:
        """The length of the model plus that of the data given the model."""
        return self.candidates[self.representation].total_bits or 0.0

    @property
    def is_consistent(self) -> bool:
        """Whether the model is deterministic and makes no error on the data."""
        return isinstance(self.model, Machine) and not self.disbelieved

    @property
    def proved_among(self) -> tuple[str, ...]:
        """The representations in which every size below `bits` was proved infeasible."""
        return tuple(
            name
            for name, candidate in self.candidates.items()
            if candidate.lower_bound >= self.bits
        )

    @property
    def proved_minimal(self) -> bool:
        """Whether no searched representation has a smaller model of this data.

        The system may still differ from the model on words that the data does not hold.
        """
        return len(self.proved_among) == len(self.candidates)

    def estimate_accuracy(self) -> float:
        """Search again without a fifth of the data, and return the accuracy on that fifth.

        The first call takes up to the time that `infer` took; later calls reuse its result.

        Returns
        -------
        float
            The fraction of held-out steps, labelled words or events that are predicted correctly.
            A stochastic model predicts its most probable symbol.

        Raises
        ------
        AutomataError
            If the data is too small to split, or the result was unpickled without an estimate.
        """
        return self._accuracy.fraction

    def average_models(self, n_models: int = 5) -> Mixture:
        """Search an event log again with other seeds, and return the average of the models.

        The average predicts new sequences better than one model does, but is too large to read.

        Parameters
        ----------
        n_models
            The number of models, including `model`. Each further one takes the time that `infer`
            took, on up to its ``n_jobs`` threads.

        Raises
        ------
        AutomataError
            If the data was not an event log, or the result was unpickled.
        """
        if self._model_averager is None:
            raise AutomataError(
                "average_models needs the result of infer on an event log, before it is pickled"
            )
        return self._model_averager(check_int("n_models", n_models, 1, _MAX_AVERAGED_MODELS))

    @cached_property
    def _accuracy(self) -> Accuracy:
        if self._accuracy_estimator is None:
            raise AutomataError(
                "a pickled result does not hold its data; call estimate_accuracy() before pickling"
            )
        return self._accuracy_estimator()

    def to_dict(self) -> dict[str, Any]:
        """Return the summary, without the models, as JSON values.

        ``held_out_accuracy`` is None until `estimate_accuracy` has been called.
        """
        accuracy = vars(self).get("_accuracy")
        return {
            "representation": self.representation,
            "size": self.model.size,
            "bits": self.bits,
            "total_bits": _replace_nan(self.total_bits),
            "baseline_bits": _replace_nan(self.baseline_bits),
            "generalizes": self.generalizes,
            "held_out_accuracy": accuracy and accuracy.fraction,
            "coverage": self.model.coverage if isinstance(self.model, Machine) else None,
            "proved_minimal": self.proved_minimal,
            "proved_among": list(self.proved_among),
            "stopped_by": self.stopped_by,
            "noise_rate": self.noise_rate,
            "exception_bits": self.exception_bits,
            "disbelieved": [
                {
                    "episode": outlier.episode,
                    "step": outlier.step,
                    "observed": outlier.observed,
                    "expected": outlier.expected,
                    "line": outlier.line,
                }
                for outlier in self.disbelieved
            ],
            "candidates": {
                name: {
                    "size": None if candidate.model is None else candidate.model.size,
                    "bits": candidate.bits,
                    "total_bits": _replace_nan(candidate.total_bits),
                    "lower_bound": candidate.lower_bound,
                    "n_exceptions": candidate.n_exceptions,
                    "proved_minimal": candidate.proved_minimal,
                }
                for name, candidate in self.candidates.items()
            },
        }

    def __repr__(self) -> str:
        """Return the report, with held-out accuracy only if it is already known."""
        return format_result(self, vars(self).get("_accuracy"))

    def __str__(self) -> str:
        """Return the report with held-out accuracy, unless the search was cut short."""
        if self.stopped_by in ("proof", "budget"):
            with suppress(AutomataError):
                self.estimate_accuracy()
        return repr(self)

    def _repr_html_(self) -> str:
        image = self.model._repr_svg_()
        return f"<pre>{escape(str(self))}</pre>{image[image.index('<svg') :]}"

    def _get_state(self) -> State:
        # The accuracy estimator holds the training data, so only its result is stored.
        return {
            "model": self.model,
            "candidates": self.candidates,
            "stopped_by": self.stopped_by,
            "disbelieved": self.disbelieved,
            "noise_rate": self.noise_rate,
            "exception_bits": self.exception_bits,
            "baseline_bits": self.baseline_bits,
            "generalizes": self.generalizes,
            "accuracy": vars(self).get("_accuracy"),
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        result = cls(
            state["model"],
            state["candidates"],
            state["stopped_by"],
            state["disbelieved"],
            state["noise_rate"],
            state["exception_bits"],
            state["baseline_bits"],
            state["generalizes"],
        )
        if state["accuracy"] is not None:
            vars(result)["_accuracy"] = state["accuracy"]
        return result


def _replace_nan(value: float | None) -> float | None:
    """Results pickled before description lengths were recorded have NaN, which JSON lacks."""
    return None if value is None or math.isnan(value) else value
