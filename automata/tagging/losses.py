"""Loss functions over labellings, and their minimum Bayes risk decoders."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from automata.data import Alphabet, Symbol
from automata.runtime.arrays import Float64Array, Int32Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.pickling import State, pickle_as_record, pickle_as_state
from automata.runtime.validation import check_float
from automata.stochastic.validation import check_finite_array
from automata.tagging.corpus import Labellings
from automata.tagging.lattice import Lattice
from automata.tagging.metrics import pair_labels


class Loss(ABC):
    """A cost function over labellings, whose expectation `Tagger.predict` minimizes."""

    @abstractmethod
    def decode(self, lattice: Lattice, labels: Alphabet) -> Int32Array:
        """Return the codes in `labels` of the labelling with the minimum expected cost."""

    @abstractmethod
    def cost(self, truth: Sequence[Symbol], predicted: Sequence[Symbol]) -> float:
        """Return the cost of the labels `predicted` for one sentence with the labels `truth`."""

    def mean_cost(self, truth: Labellings, predicted: Labellings) -> float:
        """Return the mean of `cost` over the sentences of `truth` and `predicted`."""
        return float(np.mean([self.cost(*pair) for pair in pair_labels(truth, predicted)]))


@pickle_as_record("tagging.sequence_loss", "")
@dataclass(frozen=True)
class SequenceLoss(Loss):
    """The 0-1 loss over sentences: 1 if any label is incorrect. Viterbi decoding minimizes it."""

    def decode(self, lattice: Lattice, labels: Alphabet) -> Int32Array:
        return lattice.decode_best_path()

    def cost(self, truth: Sequence[Symbol], predicted: Sequence[Symbol]) -> float:
        return float(list(truth) != list(predicted))


@pickle_as_record("tagging.label_loss", "")
@dataclass(frozen=True)
class LabelLoss(Loss):
    """The Hamming loss: 1 for each incorrect label."""

    def decode(self, lattice: Lattice, labels: Alphabet) -> Int32Array:
        return lattice.decode_scores(lattice.compute_marginals())

    def cost(self, truth: Sequence[Symbol], predicted: Sequence[Symbol]) -> float:
        return float(
            sum(
                true_label != predicted_label
                for true_label, predicted_label in zip(truth, predicted, strict=True)
            )
        )


@pickle_as_state("tagging.cost_matrix")
class CostMatrix(Loss):
    """A loss that sums, over the tokens, a cost for the predicted and the true label.

    Parameters
    ----------
    costs
        ``{(predicted, true): cost}``, where unlisted errors cost 1 and correct labels 0; or a
        square array `[predicted][true]`.
    labels
        The order of the rows and columns, if `costs` is an array.
    """

    def __init__(
        self,
        costs: Mapping[tuple[Symbol, Symbol], float] | ArrayLike,
        labels: Sequence[Symbol] | None = None,
    ) -> None:
        if isinstance(costs, Mapping):
            pairs = list(costs)
            if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
                raise AutomataError("each key of the costs must be a pair (predicted, true)")
            values = check_finite_array("costs", list(costs.values()), (len(pairs),))
        elif labels is None:
            raise AutomataError("an array of costs needs labels=, the order of its rows")
        else:
            alphabet = Alphabet(labels, "label")
            pairs = [(predicted, true) for predicted in alphabet for true in alphabet]
            values = check_finite_array("costs", costs, (len(alphabet), len(alphabet))).ravel()
        self.costs: dict[tuple[Symbol, Symbol], float] = dict(
            zip(pairs, values.tolist(), strict=True)
        )

    def decode(self, lattice: Lattice, labels: Alphabet) -> Int32Array:
        matrix: Float64Array = 1 - np.eye(len(labels))
        for (predicted, true), cost in self.costs.items():
            matrix[labels.code(predicted), labels.code(true)] = cost
        return lattice.decode_scores(lattice.compute_marginals() @ -matrix.T)

    def cost(self, truth: Sequence[Symbol], predicted: Sequence[Symbol]) -> float:
        pairs = zip(predicted, truth, strict=True)
        return float(sum(self.costs.get(pair, pair[0] != pair[1]) for pair in pairs))

    def __repr__(self) -> str:
        return f"CostMatrix({truncate_repr(self.costs, 200)})"

    def _get_state(self) -> State:
        return {"costs": self.costs}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls(state["costs"])


@pickle_as_record("tagging.change_point", "label early late")
@dataclass(frozen=True)
class ChangePoint(Loss):
    """A loss that is linear in the position error of the first occurrence of `label`.

    The change point of a sentence without `label` is its end. A prediction has `label` from the
    change point on, and before it the most probable of the other labels.

    Parameters
    ----------
    label
        The label that marks the change.
    early, late
        The cost per token of a change point that is predicted too early or too late.
    """

    label: Symbol
    early: float = 1.0
    late: float = 1.0

    def __post_init__(self) -> None:
        if not check_float("early", self.early) + check_float("late", self.late):
            raise AutomataError("early and late cannot both be 0")

    def decode(self, lattice: Lattice, labels: Alphabet) -> Int32Array:
        code = labels.code(self.label)
        marginals = lattice.compute_marginals()
        marginals[:, code] = -1
        # Delaying by one token saves `early` if the change is ahead, and otherwise costs `late`.
        survival = lattice.compute_survival_probabilities(code)
        has_changed = self.early * survival < self.late * (1 - survival)
        for start, end in pairwise(lattice.steps.offsets.tolist()):
            np.logical_or.accumulate(has_changed[start:end], out=has_changed[start:end])
        return np.where(has_changed, code, marginals.argmax(axis=1)).astype(np.int32)

    def time(self, labels: Sequence[Symbol]) -> int:
        """Return the index of the first `label` in `labels`, or their length if it is absent."""
        return [*labels, self.label].index(self.label)

    def cost(self, truth: Sequence[Symbol], predicted: Sequence[Symbol]) -> float:
        delay = self.time(predicted) - self.time(truth)
        return float(self.late * delay if delay > 0 else self.early * -delay)


def resolve_loss(loss: Loss | str) -> Loss:
    """Return `loss` if it is a `Loss`, and otherwise the loss with that name."""
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, str) and loss in ("sequence", "label"):
        return SequenceLoss() if loss == "sequence" else LabelLoss()
    raise AutomataError(
        f'loss must be "sequence", "label", a CostMatrix or a ChangePoint, '
        f"not {truncate_repr(loss)}"
    )
