"""Cascades, in which a fast tagger prunes the label set of a slow one."""

import copy
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from automata.data import Symbol
from automata.draw.drawable import serialize_model
from automata.runtime.arrays import BoolArray, Float64Array, Int32Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.pickling import State, pickle_as_state
from automata.runtime.validation import check_float
from automata.tagging.base import Tagger
from automata.tagging.corpus import Corpus, Sentences, TokenFormat
from automata.tagging.lattice import Lattice, argmax_rows
from automata.tagging.methods import METHODS


@pickle_as_state("tagging.cascade")
@dataclass(eq=False, repr=False)
class Cascade(Tagger):
    """Two taggers, of which the second decodes only the candidate labels of the first.

    Parameters
    ----------
    cheap, expensive
        The first and second stage. Copies are fitted. Either may be a cascade, for more stages.
    threshold
        The candidates of a token are its most probable label and all labels with at least this
        marginal probability.
    """

    representation: ClassVar[str] = "cascade"

    cheap: Tagger
    expensive: Tagger
    threshold: float = 0.001

    @classmethod
    def of_fitted(cls, cheap: Tagger, expensive: Tagger, threshold: float = 0.001) -> Self:
        """Build a fitted cascade from two fitted taggers.

        Parameters
        ----------
        cheap, expensive, threshold
            As for `Cascade`.

        Returns
        -------
        Cascade
            A cascade of shallow copies of the two taggers.

        Raises
        ------
        AutomataError
            If a stage is not fitted or not aligned, or the stages have different `labels_`.
        """
        model = cls(cheap, expensive, threshold)
        model._validate_options()
        model._set_stages(*(copy.copy(stage._get_fitted_model()) for stage in (cheap, expensive)))
        model.scheme_ = expensive.scheme_
        model._fitted_options = model.get_params(deep=False)
        return model

    def candidates(self, sentences: Sentences) -> list[list[list[Symbol]]]:
        """Return the labels that the first stage retains for each token of `sentences`."""
        model = self._get_fitted_model()
        return [
            [
                self.labels_.decode(np.flatnonzero(row).astype(np.int32))
                for row in model._select_candidates(marginals)
            ]
            for marginals in model.cheap_.predict_proba(sentences)
        ]

    def _validate_options(self) -> None:
        check_float("threshold", self.threshold, max_value=1)
        for stage in self.cheap, self.expensive:
            if not (isinstance(stage, Tagger) and stage._is_aligned()):
                raise AutomataError(
                    f"cheap and expensive must each be a tagger with a label for each token, not "
                    f"{truncate_repr(stage)}"
                )

    def _set_stages(self, cheap: Tagger, expensive: Tagger) -> None:
        if cheap.labels_ != expensive.labels_:
            raise AutomataError("the stages of a cascade must be fitted to the same labels")
        self.cheap_, self.expensive_, self.labels_ = cheap, expensive, cheap.labels_

    def _fit(self, corpus: Corpus, truth: Corpus, codes: Int32Array) -> None:
        self._validate_options()
        data = corpus.split_items(corpus.items), truth.split_items(truth.items)
        self._set_stages(self.cheap.clone().fit(*data), self.expensive.clone().fit(*data))

    def _select_candidates(self, marginals: Float64Array) -> BoolArray:
        is_candidate = marginals >= self.threshold
        is_candidate[np.arange(len(is_candidate)), argmax_rows(marginals)] = True
        return is_candidate

    def _build_lattice(self, corpus: Corpus, allowed_labels: BoolArray | None) -> Lattice:
        is_candidate = self._select_candidates(
            self.cheap_._build_lattice(corpus, allowed_labels).compute_marginals()
        )
        return self.expensive_._build_lattice(
            corpus, is_candidate if allowed_labels is None else is_candidate & allowed_labels
        )

    def _has_label_paths(self) -> bool:
        return self.expensive_._has_label_paths()

    def _get_token_format(self) -> TokenFormat:
        return self.cheap_._get_token_format()

    def _count_entries_per_token(self) -> int:
        return max(
            self.cheap_._count_entries_per_token(), self.expensive_._count_entries_per_token()
        )

    def _compute_transition_table(self) -> tuple[list[Symbol], Float64Array, str]:
        return self.expensive_._compute_transition_table()

    def _get_saved_options(self) -> dict[str, Any]:
        return {"cheap": None, "expensive": None, "threshold": self.threshold}

    def _to_fields(self) -> dict[str, Any]:
        return {"stages": [serialize_model(self.cheap_), serialize_model(self.expensive_)]}

    def _from_fields(self, fields: dict[str, Any]) -> None:
        types: list[type[Tagger]] = [*METHODS.values(), Cascade]
        types_by_name = {tagger_type.representation: tagger_type for tagger_type in types}
        cheap, expensive = (
            types_by_name[stage["representation"]].from_dict(stage) for stage in fields["stages"]
        )
        self.cheap, self.expensive = cheap.clone(), expensive.clone()
        self._validate_options()
        self._set_stages(cheap, expensive)

    def _get_fitted_state(self) -> State:
        return {"stages": [self.cheap_, self.expensive_]}

    def _set_fitted_state(self, state: State) -> None:
        self._set_stages(*state["stages"])
