"""The base class of all taggers: fitting, prediction, scoring and serialization."""

import copy
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import is_
from typing import Any, ClassVar, Self

import numpy as np
lazy import networkx as nx

from automata._core.tagging.linear_float64 import count_violations
from automata.data import Alphabet, Symbol
from automata.data.serialization import symbol_from_json, symbol_to_json
from automata.draw import Drawable
from automata.runtime.arrays import NONE, BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import (
    AutomataError,
    LimitError,
    NotFittedError,
    format_values,
    truncate_repr,
    wrap_field_errors,
)
from automata.runtime.limits import MAX_LABELS, MAX_PATHS
from automata.runtime.mixins import DictEqualityMixin, ParamsMixin
from automata.runtime.pickling import State
from automata.runtime.sklearn_tags import create_sklearn_tags
from automata.runtime.validation import check_float, check_int, require_table_fits
from automata.tagging.chunk_schemes import create_constraints, infer_scheme
from automata.tagging.conll import ColumnSpec
from automata.tagging.corpus import Corpus, Labellings, Sentences, TokenFormat
from automata.tagging.feature_matrix import concatenate_ranges
from automata.tagging.lattice import Lattice
from automata.tagging.losses import Loss, SequenceLoss, resolve_loss
from automata.tagging.metrics import Evaluation, accuracy, evaluate
lazy from automata.draw.subgraph import Graph

# Sentences are decoded in chunks whose lattices have about this many entries.
_LATTICE_ENTRIES = 1 << 18


@dataclass(eq=False, repr=False)
class Tagger(ParamsMixin, DictEqualityMixin, Drawable):
    """Base class of the models that label each token, with scikit-learn's estimator interface.

    A token is a string, a number, a tuple of columns or a feature dict. A label is any hashable
    value. `fit` stores its results in attributes whose names end in an underscore.

    Attributes
    ----------
    scheme_
        The chunk scheme that the training labels follow, such as ``"IOB2"``, or None.
    """

    representation: ClassVar[str]

    def __post_init__(self) -> None:
        # `fit` sets these attributes, so they are not dataclass fields.
        self.labels_: Alphabet
        self._fitted_options: dict[str, Any]
        #: The columns of the training file, if the tagger was trained by ``automata tag train``.
        self.layout_: ColumnSpec | None = None
        self.scheme_: str | None = None

    def fit(self, sentences: Sentences, labels: Labellings) -> Self:
        """Train the tagger. If training fails, the tagger is unchanged.

        Parameters
        ----------
        sentences
            A list of tokens for each sentence.
        labels
            A list of labels for each sentence.

        Returns
        -------
        Self
            The fitted tagger.

        Raises
        ------
        AutomataError
            If an option is invalid, the data is empty, or `labels` does not match `sentences`.
        LimitError
            If there are too many labels or weights, or `timeout` expires in the first pass.
        """
        corpus = Corpus.from_sentences(sentences)
        truth = Corpus.from_sentences(labels, "labels")
        corpus.require_paired(truth, self._is_aligned())
        if not corpus.items or not truth.items:
            raise AutomataError(
                "there is nothing to learn from: sentences and labels contain no labelled token"
            )
        model = type(self)(**self.get_params(deep=False))
        model.labels_ = Alphabet.from_used_symbols(truth.items, "label")
        if len(model.labels_) > MAX_LABELS:
            raise LimitError(
                f"{len(model.labels_):,} different labels are over the limit of {MAX_LABELS:,}; "
                f"the first are {format_values(model.labels_, 5)}"
            )
        codes = model.labels_.encode(truth.items)
        model._fit(corpus, truth, codes)
        if model._is_aligned():
            model.scheme_ = infer_scheme(tuple(model.labels_), codes, truth.offsets)
        model._fitted_options = model.get_params(deep=False)
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        vars(self).update(vars(model))
        return self

    def predict(
        self, sentences: Sentences, loss: Loss | str = "sequence", *, scheme: str | None = "auto"
    ) -> list[list[Symbol]]:
        """Return the labelling of each sentence that minimizes the expected `loss`.

        Parameters
        ----------
        sentences
            A list of tokens for each sentence.
        loss
            ``"sequence"`` for the most probable label sequence, ``"label"`` for the most probable
            label of each token, a `CostMatrix` or a `ChangePoint`.
        scheme
            Return only labellings that are legal in ``"IOB2"`` (or ``"BIO"``), ``"IOBES"``,
            ``"IOB1"``, ``"IOE2"`` or ``"IOE1"``. ``"auto"`` is `scheme_`, and None allows all.

        Returns
        -------
        list of list
            A list of labels for each sentence.

        Raises
        ------
        NotFittedError
            If the tagger is not fitted.
        AutomataError
            If `loss` or `scheme` is invalid, or the token format is not that of the training data.
        """
        model = self._get_fitted_model()
        corpus = Corpus.from_sentences(sentences)
        decoder = None if isinstance(loss, str) and loss == "sequence" else resolve_loss(loss)
        constraints = model._get_constraints(scheme)
        labels: list[Symbol] = []
        for chunk in model._iter_chunks(corpus):
            if decoder is None or type(decoder) is SequenceLoss:
                codes = model._decode_legal_path(chunk, constraints)
            else:
                lattice = replace(model._build_lattice(chunk, None), constraints=constraints)
                codes = decoder.decode(lattice, model.labels_)
            labels += model.labels_.decode(codes)
        return corpus.split_items(labels)

    def n_best(
        self, sentences: Sentences, n: int, *, scheme: str | None = "auto"
    ) -> list[list[tuple[list[Symbol], float]]]:
        """Return the most probable labellings of each sentence.

        Parameters
        ----------
        sentences, scheme
            As for `predict`.
        n
            The maximum number of labellings per sentence.

        Returns
        -------
        list of list
            For each sentence, (labels, log probability) pairs, most probable first.

        Raises
        ------
        AutomataError
            If the tagger has hidden states or decodes greedily, so that its paths do not rank
            labellings.
        """
        model = self._get_fitted_model()
        if not model._has_label_paths():
            raise AutomataError(
                f"n_best needs a tagger that scores whole labellings, such as a CRF, but this "
                f"{type(self).__name__} has hidden states or decodes greedily"
            )
        corpus = Corpus.from_sentences(sentences)
        n = check_int("n", n, 1, MAX_PATHS)
        require_table_fits(n, len(corpus.items))
        constraints = model._get_constraints(scheme)
        rankings: list[list[tuple[list[Symbol], float]]] = [
            [] if length else [([], 0.0)] for length in corpus.lengths.tolist()
        ]
        for chunk in model._iter_chunks(corpus):
            lattice = replace(model._build_lattice(chunk, None), constraints=constraints)
            paths, scores = lattice.find_best_paths(n)
            for path, rank_scores in zip(paths, scores.T.tolist(), strict=True):
                labellings = chunk.split_items(model.labels_.decode(path.clip(0)))
                for index, (labels, score) in enumerate(zip(labellings, rank_scores, strict=True)):
                    if labels and score > -np.inf:
                        rankings[chunk.first_index + index].append((labels, score))
        return rankings

    def predict_proba(self, sentences: Sentences) -> list[Float64Array]:
        """Return the marginal label probabilities of each token.

        Parameters
        ----------
        sentences
            A list of tokens for each sentence.

        Returns
        -------
        list of ndarray
            An array `[token][label]` for each sentence, with columns in the order of `labels_`.
        """
        model = self._get_fitted_model()
        corpus = Corpus.from_sentences(sentences)
        marginals = [
            model._build_lattice(chunk, None).compute_marginals()
            for chunk in model._iter_chunks(corpus)
        ]
        table = np.concatenate([np.empty((0, len(model.labels_))), *marginals])
        return [table[start:end] for start, end in pairwise(corpus.offsets.tolist())]

    def predict_marginals(self, sentences: Sentences) -> list[list[dict[Symbol, float]]]:
        """Return `predict_proba` as a dict from label to probability for each token."""
        return [
            [dict(zip(self.labels_, row, strict=True)) for row in table.tolist()]
            for table in self.predict_proba(sentences)
        ]

    def score(self, sentences: Sentences, labels: Labellings) -> float:
        """Return the fraction of tokens for which `predict` returns the label in `labels`."""
        return accuracy(labels, self.predict(sentences))

    def evaluate(self, sentences: Sentences, labels: Labellings) -> Evaluation:
        """Return the accuracy of `predict` on `labels`, and precision and recall by type."""
        return evaluate(labels, self.predict(sentences))

    def log_likelihood(self, sentences: Sentences, labels: Labellings) -> float:
        """Return the conditional log-likelihood of `labels` given `sentences`."""
        model = self._get_fitted_model()
        corpus = Corpus.from_sentences(sentences)
        truth = Corpus.from_sentences(labels, "labels")
        corpus.require_paired(truth)
        codes = model.labels_.encode(truth.items)
        total = 0.0
        for chunk in model._iter_chunks(corpus):
            lattice = model._build_lattice(chunk, None)
            chunk_codes = codes[corpus.offsets[chunk.first_index] :][: len(chunk.items)]
            constrained = lattice.restrict_labels(
                chunk_codes[:, None] == np.arange(len(model.labels_))
            )
            total += float(
                np.sum(constrained.compute_log_partitions() - lattice.compute_log_partitions())
            )
        return total

    def to_networkx(self, min_probability: float = 0.1) -> Graph:
        """Return the learned transitions as a graph.

        Parameters
        ----------
        min_probability
            Transitions below this probability are omitted, except each state's most probable.

        Returns
        -------
        networkx.MultiDiGraph
            A graph whose edges have the attributes ``probability`` and ``label``.

        Raises
        ------
        AutomataError
            If the tagger has no transitions, or `min_probability` is not in [0, 1].
        """
        names, probabilities, caption = self._get_fitted_model()._compute_transition_table()
        threshold = check_float("min_probability", min_probability, max_value=1)
        graph: Graph = nx.MultiDiGraph(representation=self.representation)
        graph.graph["caption"] = (
            f"{caption} Below {threshold:g}, only a state's most probable transition is shown."
        )
        graph.add_nodes_from(names)
        is_visible = (probabilities >= threshold) | (
            probabilities == probabilities.max(axis=1, keepdims=True)
        )
        for source, target in np.argwhere(is_visible & (probabilities > 0)).tolist():
            probability = float(probabilities[source, target])
            graph.add_edge(
                names[source], names[target], probability=probability, label=f"{probability:.2f}"
            )
        return graph

    def _repr_svg_(self) -> Any:
        try:
            return super()._repr_svg_()
        except AutomataError:
            return None

    @property
    def classes_(self) -> list[Symbol]:
        """The labels as a list; scikit-learn's name for `labels_`."""
        return list(self.labels_)

    def clone(self, **params: Any) -> Self:
        """Return an unfitted copy of the tagger, with the options in `params` replaced."""
        return type(self)(**copy.deepcopy(self.get_params(deep=False))).set_params(**params)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted_options")

    def __sklearn_tags__(self) -> Any:
        return create_sklearn_tags(requires_target=True)

    def to_dict(self) -> dict[str, Any]:
        """Return the fitted tagger as JSON values."""
        model = self._get_fitted_model()
        return {
            "options": {
                name: _to_json_value(value) for name, value in model._get_saved_options().items()
            },
            "labels": list(map(symbol_to_json, model.labels_)),
            "layout": model.layout_ and model.layout_.to_dict(),
            **({"scheme": model.scheme_} if model.scheme_ else {}),
            **model._to_fields(),
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """Validate `saved`, a result of `to_dict`, and return the fitted tagger."""
        with wrap_field_errors("tagger"):
            model = cls(**saved["options"])
            model.labels_ = Alphabet(list(map(symbol_from_json, saved["labels"])), "label")
            if not 0 < len(model.labels_) <= MAX_LABELS:
                raise AutomataError(
                    f"a tagger has from 1 to {MAX_LABELS:,} labels, not {len(model.labels_):,}"
                )
            model._from_fields(saved)
            model.scheme_ = saved.get("scheme")
            model._get_constraints("auto")
            model.layout_ = saved["layout"] and ColumnSpec.from_dict(saved["layout"])
        model._fitted_options = model.get_params(deep=False)
        return model

    def __repr__(self) -> str:
        call = self._format_call()
        return f"<{call}: {self._format_summary()}>" if hasattr(self, "_fitted_options") else call

    def _get_fitted_model(self) -> Self:
        """Return the tagger with the options of the last `fit`, on which its weights depend."""
        if not hasattr(self, "_fitted_options"):
            raise NotFittedError(
                f"this {type(self).__name__} is not fitted; call fit(sentences, labels) first"
            )
        options = self._fitted_options
        if all(map(is_, map(vars(self).get, options), options.values(), strict=True)):
            return self
        model = copy.copy(self)
        vars(model).update(self._fitted_options)
        return model

    def _iter_chunks(self, corpus: Corpus) -> Iterable[Corpus]:
        token_count = max(1, _LATTICE_ENTRIES // self._count_entries_per_token())
        return corpus.iter_chunks(token_count) if corpus.items else ()

    def _decode_best_path(self, corpus: Corpus) -> Int32Array:
        return self._build_lattice(corpus, None).decode_best_path()

    def _decode_legal_path(self, corpus: Corpus, constraints: BoolArray | None) -> Int32Array:
        codes = self._decode_best_path(corpus)
        if constraints is None:
            return codes
        # A best path that is legal is the best legal path, so only the others are decoded again.
        if violation_counts := count_violations(codes, corpus.offsets, constraints):
            indices = list(violation_counts)
            offsets, rows = concatenate_ranges(corpus.offsets[indices], corpus.lengths[indices])
            subset = Corpus([corpus.items[row] for row in rows.tolist()], offsets)
            lattice = replace(self._build_lattice(subset, None), constraints=constraints)
            codes[rows] = lattice.decode_best_path()
        return codes

    def _get_constraints(self, scheme: str | None) -> BoolArray | None:
        name = self.scheme_ if isinstance(scheme, str) and scheme == "auto" else scheme
        if name is None:
            return None
        if not isinstance(name, str):
            raise AutomataError(f"scheme must be a string or None, not {truncate_repr(name)}")
        if not self._is_aligned():
            raise AutomataError(f"scheme={name!r} needs a tagger with a label for each token")
        return create_constraints(name, tuple(self.labels_))

    def _has_label_paths(self) -> bool:
        """Return whether each labelling is one path of the lattice, with its exact probability."""
        return self._is_aligned()

    def _is_aligned(self) -> bool:
        return True

    def _count_entries_per_token(self) -> int:
        return len(self.labels_)

    def _format_summary(self) -> str:
        return f"{len(self.labels_):,} labels"

    def _get_saved_options(self) -> dict[str, Any]:
        return self.get_params(deep=False)

    def _compute_transition_table(self) -> tuple[list[Symbol], Float64Array, str]:
        """Return the state names, the transition probabilities [from][to] and a caption."""
        raise AutomataError(f"this {type(self).__name__} has no transitions to draw")

    @abstractmethod
    def _get_token_format(self) -> TokenFormat:
        """Return the token format of the training data."""

    @abstractmethod
    def _fit(self, corpus: Corpus, truth: Corpus, codes: Int32Array) -> None: ...

    @abstractmethod
    def _build_lattice(self, corpus: Corpus, allowed_labels: BoolArray | None) -> Lattice:
        """Return the distribution over labellings, restricted to `allowed_labels`."""

    @abstractmethod
    def _to_fields(self) -> dict[str, Any]: ...

    @abstractmethod
    def _from_fields(self, saved: dict[str, Any]) -> None: ...

    def __copy__(self) -> Self:
        # The default would rebuild the feature tables from `_get_state`.
        model = type(self).__new__(type(self))
        vars(model).update(vars(self))
        return model

    def _get_fitted_state(self) -> State:
        return self._to_fields()

    def _set_fitted_state(self, state: State) -> None:
        self._from_fields(state)

    def _get_state(self) -> State:
        state = {
            "parameters": self.get_params(deep=False),
            "layout": self.layout_ and self.layout_.to_dict(),
        }
        if not self.__sklearn_is_fitted__():
            return state
        return state | {
            "options": self._fitted_options,
            "labels": self.labels_,
            "scheme": self.scheme_,
            **self._get_fitted_model()._get_fitted_state(),
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        model = cls(**state["options" if "options" in state else "parameters"])
        if "options" in state:
            model._restore_fit(state)
        model.layout_ = state["layout"] and ColumnSpec.from_dict(state["layout"])
        return model.set_params(**state["parameters"])

    def _restore_fit(self, state: State) -> None:
        self.labels_ = state["labels"]
        self.scheme_ = state.get("scheme")
        self._fitted_options = dict(state["options"])
        self._set_fitted_state(state)


def shift_labels(codes: Int32Array, offsets: Int64Array, distance: int = 1) -> Int32Array:
    """Return the label code `distance` tokens earlier in the same sentence, or NONE."""
    lengths = np.diff(offsets)
    source_indices = np.arange(len(codes)) - distance
    is_in_sentence = (source_indices >= np.repeat(offsets[:-1], lengths)) & (
        source_indices < np.repeat(offsets[1:], lengths)
    )
    return np.where(is_in_sentence, codes[source_indices.clip(0, len(codes) - 1)], NONE).astype(
        np.int32
    )


def _to_json_value(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    is_scalar = value is None or isinstance(value, str | int | float)
    return value if is_scalar else [_to_json_value(item) for item in value]
