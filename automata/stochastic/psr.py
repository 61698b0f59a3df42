"""Linear predictive state representations (Littman, Sutton and Singh, 2002)."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from automata._core.stochastic import psr_filter
from automata.data import Symbol
from automata.draw.labels import format_symbol
from automata.draw.subgraph import Graph
from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, truncate_repr, wrap_field_errors
from automata.runtime.limits import MAX_DIMENSIONS
from automata.runtime.pickling import pickle_as_state
from automata.runtime.validation import check_float, check_int, check_random_state
from automata.stochastic import networkx_export, serialization
from automata.stochastic.backoff_transitions import has_action_type
from automata.stochastic.base import SequenceModel, Signature
from automata.stochastic.batches import SequenceBatch, Sequences, create_training_batch
from automata.stochastic.estimator import Estimator
from automata.stochastic.model_selection import (
    list_candidate_sizes,
    select_size,
    split_train_validation,
)
from automata.stochastic.padded_weights import compute_logs
from automata.stochastic.pomdp import POMDP
from automata.stochastic.pomdp_to_psr import compute_minimal_psr
from automata.stochastic.spectral import HankelMatrix
from automata.stochastic.validation import check_finite_array

_MAX_RANK_FAILURES = 4


@dataclass(frozen=True, eq=False)
class _PSRWeights:
    signature: Signature
    initial: Float64Array
    #: [action][observation][from][to]
    operators: Float64Array
    final: Float64Array
    #: [action][observation][dimension]: the state to resume from after an invalid prediction.
    resets: Float64Array
    floor: float
    #: The core tests, as lists of (action, observation) codes.
    tests: list[list[tuple[int, int]]] | None = None

    @cached_property
    def readouts(self) -> Float64Array:
        return np.ascontiguousarray(self.operators @ self.final)


@pickle_as_state("stochastic.linear_psr")
class LinearPSR(Estimator, SequenceModel):
    """A linear PSR: its state vector predicts tests, and each step multiplies it by a matrix.

    The probability of observations, given their actions, is ``initial_`` times each step's
    ``operators_[action, observation]`` times ``final_``. `from_pomdp` gives the exact PSR of a
    model. `fit` learns one from `Traces`, or from sequences of symbols, by a singular value
    decomposition, which has no local optima. The actions in the data may depend only on the last
    few steps.

    Parameters
    ----------
    rank
        An integer; or an iterable of integers, or ``"auto"``, to select from on held-out data.
    length
        The maximum length of a history and of a test. It is reduced if the episodes are short.
    max_words
        The number of most frequent histories, and of most frequent tests, in the Hankel matrix.
    floor
        The lower bound on each prediction, since learned weights can predict negative values.
    alphabet
        Observations to declare, in this order, whether or not the data contains them.
    seed
        The random seed of the validation split.

    Attributes
    ----------
    rank_, singular_values_, held_out_scores_
        The last two are set only by `fit`.
    core_tests_
        For an exact PSR: the shortest tests whose probabilities determine those of all others.
    """

    representation: ClassVar[str] = "linear_psr"

    def __init__(
        self,
        rank: int | Iterable[int] | str = "auto",
        *,
        length: int = 4,
        max_words: int = 200,
        floor: float = 1e-4,
        alphabet: Iterable[Symbol] | None = None,
        seed: int = 0,
    ) -> None:
        self.rank = rank
        self.length = length
        self.max_words = max_words
        self.floor = floor
        self.alphabet = alphabet
        self.seed = seed

    @classmethod
    def from_pomdp(cls, model: POMDP) -> Self:
        """Return the PSR of minimal rank that is equivalent to `model` from its start distribution.

        Raises
        ------
        AutomataError
            If `model` is not a `POMDP`.
        LimitError
            If the operators could exceed the limit on PSR weights.
        """
        if not isinstance(model, POMDP):
            raise AutomataError(f"expected a stochastic.POMDP, not {truncate_repr(model)}")
        initial, operators, final, tests = compute_minimal_psr(model)
        psr = cls(len(initial))
        resets = np.tile(initial, (*operators.shape[:2], 1))
        psr._fitted = _PSRWeights(model.signature, initial, operators, final, resets, 0.0, tests)
        return psr

    def fit(self, sequences: Sequences, y: object = None) -> Self:
        """Estimate the PSR by spectral learning.

        Parameters
        ----------
        sequences
            `Traces`, or sequences of symbols.
        y
            Ignored; scikit-learn passes it.

        Returns
        -------
        self
            The fitted estimator.
        """
        ranks = list_candidate_sizes("rank", self.rank, MAX_DIMENSIONS)
        length = check_int("length", self.length, 1, 64)
        max_words = check_int("max_words", self.max_words, 2, MAX_DIMENSIONS)
        floor = check_float("floor", self.floor, 1e-12, 0.1)
        batch = create_training_batch(
            sequences, has_action_type(sequences), is_numeric=False
        ).declare_symbols(self.alphabet)

        def create_weights(hankel: HankelMatrix, rank: int) -> _PSRWeights:
            return _PSRWeights(
                Signature(batch.symbols, batch.actions), *hankel.estimate_weights(rank), floor
            )

        rank = ranks[0]
        scores = dict[int, float]()
        if len(ranks) > 1:
            training, validation = split_train_validation(batch, check_random_state(self.seed))
            training_hankel = HankelMatrix(training, length, max_words)

            def score_rank(rank: int) -> Float64Array:
                candidate_model = LinearPSR()
                candidate_model._fitted = create_weights(training_hankel, rank)
                return candidate_model.score_samples(validation)

            ranks[1:] = [candidate for candidate in ranks[1:] if candidate <= training_hankel.rank]
            max_failures = _MAX_RANK_FAILURES if isinstance(self.rank, str) else np.inf
            rank, scores = select_size(ranks, score_rank, max_failures)
        hankel = HankelMatrix(batch, length, max_words)
        self._fitted = create_weights(hankel, rank)
        self.singular_values_ = hankel.singular_values
        self.held_out_scores_ = scores
        return self

    def test_probability(self, test: Iterable[Any], history: Iterable[Any] = ()) -> float:
        """Return the probability of a test's observations, given its actions.

        Parameters
        ----------
        test
            The steps to predict.
        history
            The steps observed before them.
        """
        tracker = self.tracker()
        tracker.extend(history)
        return float(np.exp(self._advance_filter(tracker.state, self._read_batch([test]))[1].sum()))

    @property
    def _weights(self) -> _PSRWeights:
        weights: _PSRWeights = self._get_fitted()
        return weights

    @property
    def signature(self) -> Signature:
        return self._weights.signature

    @property
    def size(self) -> int:
        return len(self.initial_)

    @property
    def rank_(self) -> int:
        return self.size

    @property
    def initial_(self) -> Float64Array:
        return self._weights.initial

    @property
    def operators_(self) -> Float64Array:
        return self._weights.operators

    @property
    def final_(self) -> Float64Array:
        return self._weights.final

    @property
    def core_tests_(self) -> list[list[tuple[Symbol, Symbol]]] | None:
        symbols, actions, _ = self.signature
        tests = self._weights.tests
        if tests is None:
            return None
        return [
            [(actions[action], symbols[observation]) for action, observation in test]
            for test in tests
        ]

    def _run_filter(
        self, state: Any, batch: SequenceBatch, uniforms: Float64Array | None
    ) -> tuple[Float64Array, Float64Array, Int32Array]:
        weights = self._weights
        action_codes = batch.action_codes
        codes = np.where(batch.is_unknown, np.int32(NONE), batch.codes)
        probabilities, final_state = psr_filter.run_filter(
            weights.operators,
            weights.readouts,
            weights.resets,
            weights.floor,
            weights.initial if state is None else state,
            np.zeros_like(codes) if action_codes is None else action_codes,
            codes,
            batch.offsets,
            uniforms,
        )
        return compute_logs(probabilities), final_state, codes

    def _score_batch_steps(self, batch: SequenceBatch) -> tuple[Float64Array, None]:
        return self._run_filter(None, batch, None)[0], None

    def _generate_batch(
        self, offsets: Int64Array, actions: Int32Array | None, rng: np.random.Generator
    ) -> SequenceBatch:
        symbols, model_actions, _ = self.signature
        batch = SequenceBatch(
            offsets, symbols, np.zeros(offsets[-1], np.int32), None, model_actions, actions
        )
        return replace(batch, codes=self._run_filter(None, batch, rng.random(batch.n_steps))[2])

    def _advance_filter(self, filter_state: Any, batch: SequenceBatch) -> tuple[Any, Float64Array]:
        log_probabilities, final_state, _ = self._run_filter(filter_state, batch, None)
        return final_state, log_probabilities

    def _export_filter_state(self, filter_state: Any) -> Any:
        return (self.initial_ if filter_state is None else filter_state).copy()

    def _compute_forecast(self, filter_state: Any, actions: Int32Array) -> Any:
        state = self._export_filter_state(filter_state)
        action_operators = self.operators_.sum(axis=1)
        for action in actions[:-1].tolist():
            state = state @ action_operators[action]
            # Renormalize, since learned operators only approximately preserve a total of 1.
            state /= max(abs(state @ self.final_), 1e-9 * abs(state).max(), 1e-300)
        symbols = self.signature.symbols
        n_symbols = len(self.signature.symbols)
        codes = np.arange(n_symbols, dtype=np.int32)
        last_actions = actions[-1:].repeat(n_symbols)
        single_steps = SequenceBatch(
            np.arange(n_symbols + 1), symbols, codes, action_codes=last_actions
        )
        return dict(
            zip(
                symbols,
                np.exp(self._run_filter(state, single_steps, None)[0]).tolist(),
                strict=True,
            )
        )

    def _build_graph(self, min_probability: float) -> Graph:
        caption = (
            "Each dimension of the state starts with the value shown. On a step, it takes the "
            "weighted sum of those whose arrows enter it, over the step's probability."
        )
        graph = networkx_export.create_graph(self.representation, caption, min_probability)
        symbols, actions, _ = self.signature
        for dimension, (initial, final) in enumerate(zip(self.initial_, self.final_, strict=True)):
            graph.add_node(dimension, initial=initial, final=final, observation=f"{initial:.2f}")
        for index in np.argwhere(abs(self.operators_) >= max(min_probability, 1e-12)).tolist():
            action, symbol_code, source, target = index
            weight = float(self.operators_[tuple(index)])
            edge = {
                "symbol": symbols[symbol_code],
                "label": f"{format_symbol(symbols[symbol_code])}: {weight:.2g}",
            }
            if actions:
                edge |= {
                    "action": actions[action],
                    "label": f"{format_symbol(actions[action])} / {edge['label']}",
                }
            graph.add_edge(source, target, weight=weight, **edge)
        return graph

    def _format_summary(self) -> str:
        return self._format_counts("dimension")

    def to_dict(self) -> dict[str, Any]:
        weights = self._weights
        return {
            "parameters": self._serialize_params(),
            "symbols": serialization.symbols_to_json(weights.signature.symbols),
            "actions": serialization.symbols_to_json(weights.signature.actions),
            "floor": weights.floor,
            "tests": weights.tests,
            "initial": serialization.array_to_json(weights.initial),
            "operators": serialization.array_to_json(weights.operators),
            "final": serialization.array_to_json(weights.final),
            "resets": serialization.array_to_json(weights.resets),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        def load_array(name: str, *shape: int | None) -> Float64Array:
            return check_finite_array(name, serialization.array_from_json(fields[name]), shape)

        with wrap_field_errors():
            model = cls._from_saved_params(fields["parameters"])
            symbols, actions = serialization.alphabets_from_json(fields)
            initial = load_array("initial", None)
            leading_shape = (max(1, len(actions)), len(symbols))
            rank = len(initial)
            model._fitted = _PSRWeights(
                Signature(symbols, actions),
                initial,
                load_array("operators", *leading_shape, rank, rank),
                load_array("final", rank),
                load_array("resets", *leading_shape, rank),
                check_float("floor", fields["floor"], 0, 0.1),
                fields["tests"]
                and [
                    [
                        (range(len(actions))[action], range(leading_shape[1])[observation])
                        for action, observation in test
                    ]
                    for test in fields["tests"]
                ],
            )
        return model
