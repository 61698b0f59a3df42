"""Graph transformer network (Bottou, Bengio and LeCun, 1997) for tagging and segmentation."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np

from automata._core.tagging.linear_float64 import apply_softmax
from automata.data import Symbol
from automata.runtime.arrays import BoolArray, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError
from automata.runtime.limits import MAX_LABELS
from automata.runtime.pickling import pickle_as_state
from automata.runtime.validation import check_int
from automata.stochastic import Steps, Trellis
from automata.tagging.corpus import Corpus, Labellings, Sentences
from automata.tagging.feature_matrix import FeatureMatrix
from automata.tagging.graphs import EPSILON, Graph, Score, compose, forward_score, viterbi
from automata.tagging.lattice import Lattice
from automata.tagging.linear import LinearTagger
from automata.tagging.losses import Loss, SequenceLoss, resolve_loss
from automata.tagging.metrics import Evaluation, edit_accuracy
from automata.tagging.optimizers import Batch, Objective, Optimizer, WeightTable, allocate_weights


@pickle_as_state("tagging.graph_transformer")
@dataclass(eq=False, repr=False, kw_only=True)
class GraphTransformer(LinearTagger):
    """A neural network that scores a graph of readings, composed with a label grammar.

    The loss is the forward score of all paths minus that of the paths that output the true labels.
    Its gradient is backpropagated through the graphs. The other options are those of
    `LinearTagger`.

    Parameters
    ----------
    hidden
        The number of tanh units, in addition to the direct weights. With ``hidden=0`` and
        ``aligned=True``, the model is a CRF.
    aligned
        If False, each label covers one or more tokens, and the segment boundaries are latent.
    """

    representation: ClassVar[str] = "graph_transformer"

    hidden: int = 16
    aligned: bool = True
    algorithm: str = "adagrad"

    def grammar(self) -> Graph:
        """Return the learned transducer from token readings to label codes.

        With n labels, reading i starts label i. If ``aligned=False``, reading n + i continues it.
        """
        model = self._get_fitted_model()
        return model._build_grammar(model._get_layer_weights(model._weight_table)[1])

    def readings(self, sentences: Sentences) -> Iterator[Graph]:
        """Yield a linear graph for each of `sentences`, with an arc per reading of each token."""
        model = self._get_fitted_model()
        for chunk in Corpus.from_sentences(sentences).iter_chunks(4096):
            scores = model._score_readings(chunk) if chunk.items else np.zeros((0, 1))
            for start, end in pairwise(chunk.offsets.tolist()):
                yield Graph.linear(scores[start:end])

    def segments(self, sentences: Sentences) -> list[list[tuple[Symbol, int, int]]]:
        """Decode the segments on the best path of each sentence.

        Parameters
        ----------
        sentences
            A list of tokens for each sentence.

        Returns
        -------
        list of list of tuple
            The label, start index and exclusive end index of each segment, by sentence.
        """
        grammar = self.grammar()
        result = []
        for readings in self.readings(sentences):
            best_path = viterbi(compose(readings, grammar))
            spans = pairwise(
                [*np.flatnonzero(best_path.outputs != EPSILON).tolist(), len(best_path.outputs)]
            )
            result.append(
                [(self.labels_[best_path.outputs[start]], start, end) for start, end in spans]
            )
        return result

    def predict(
        self, sentences: Sentences, loss: Loss | str = "sequence", *, scheme: str | None = "auto"
    ) -> list[list[Symbol]]:
        """Return labels as `Tagger.predict` does; with ``aligned=False``, one per segment."""
        if self._get_fitted_model().aligned:
            return super().predict(sentences, loss, scheme=scheme)
        self._get_fitted_model()._get_constraints(scheme)
        if not isinstance(resolve_loss(loss), SequenceLoss):
            raise AutomataError(
                f"aligned=False supports only loss='sequence' (the best path), not {loss!r}"
            )
        return [[label for label, _, _ in segments] for segments in self.segments(sentences)]

    def score(self, sentences: Sentences, labels: Labellings) -> float:
        """Return the token accuracy, or the `edit_accuracy` with ``aligned=False``."""
        if self._get_fitted_model().aligned:
            return super().score(sentences, labels)
        return edit_accuracy(labels, self.predict(sentences))

    def evaluate(self, sentences: Sentences, labels: Labellings) -> Evaluation:
        if not self._get_fitted_model().aligned:
            raise AutomataError(
                "evaluate requires aligned=True; use score for labels that are not aligned"
            )
        return super().evaluate(sentences, labels)

    def log_likelihood(self, sentences: Sentences, labels: Labellings) -> float:
        model = self._get_fitted_model()
        corpus = Corpus.from_sentences(sentences)
        truth = Corpus.from_sentences(labels, "labels")
        corpus.require_paired(truth, model.aligned)
        grammar = self.grammar()
        pairs = zip(
            self.readings(corpus.split_items(corpus.items)),
            truth.split_items(truth.items),
            strict=True,
        )
        return -sum(
            _compute_path_loss(graph, grammar, self.labels_.encode(sentence_labels)).value
            for graph, sentence_labels in pairs
        )

    def _is_aligned(self) -> bool:
        return bool(self.aligned)

    @property
    def _n_readings(self) -> int:
        return len(self.labels_) * (1 if self.aligned else 2)

    def _get_weight_shape(self) -> tuple[int, int]:
        # Columns: the readings, then the hidden units. Rows: the features, then the source label of
        # each transition, then the hidden units.
        hidden = check_int("hidden", self.hidden, max_value=MAX_LABELS)
        return len(self.features_) + len(self.labels_) + hidden, self._n_readings + hidden

    def _count_entries_per_token(self) -> int:
        return self._n_readings * len(self.labels_)

    def _build_upper_matrix(self) -> FeatureMatrix:
        return FeatureMatrix.from_indices(
            np.arange(len(self.features_), self._get_weight_shape()[0])[:, None]
        )

    def _get_layer_weights(self, table: WeightTable) -> tuple[Float64Array, Float64Array]:
        """Return the weights [hidden unit][reading] and [label][next reading]."""
        matrix = self._build_upper_matrix()
        upper_weights = table.compute_scores(matrix, matrix.rows)[:, : self._n_readings]
        return upper_weights[len(self.labels_) :], upper_weights[: len(self.labels_)]

    def _run_network(
        self, preactivations: Float64Array, output_weights: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        """Return the scores [token][reading] and the hidden activations for `preactivations`."""
        activations = np.tanh(preactivations[:, self._n_readings :])
        return preactivations[:, : self._n_readings] + activations @ output_weights, activations

    def _score_readings(self, corpus: Corpus) -> Float64Array:
        preactivations = self._compute_scores(self.features_.transform_corpus(corpus))
        return self._run_network(preactivations, self._get_layer_weights(self._weight_table)[0])[0]

    def _compute_arc_mask(self) -> BoolArray:
        """Return the grammar's arc mask [node][reading]; the nodes are the labels and a start."""
        nodes, readings = np.indices((len(self.labels_) + 1, self._n_readings))
        arc_mask: BoolArray = (readings < len(self.labels_)) | (
            readings == len(self.labels_) + nodes
        )
        return arc_mask

    def _build_grammar(self, transitions: Float64Array) -> Graph:
        n_labels = len(self.labels_)
        arc_mask = self._compute_arc_mask()
        nodes, readings = np.nonzero(arc_mask)
        arcs = (
            nodes,
            readings % n_labels,
            readings,
            np.where(readings < n_labels, readings, EPSILON),
        )
        weights = np.vstack([transitions, np.zeros(self._n_readings)])[arc_mask]
        return Graph.of(
            np.column_stack(arcs), weights, starts=[n_labels], accepts=range(n_labels + 1)
        )

    def _train_weights(
        self,
        corpus: Corpus,
        matrix: FeatureMatrix,
        truth: Corpus,
        codes: Int32Array,
        optimizer: Optimizer,
    ) -> None:
        surplus = corpus.lengths - truth.lengths
        is_invalid = (surplus < 0) | ((surplus > 0) & (truth.lengths == 0))
        if is_invalid.any():
            index = is_invalid.argmax()
            raise AutomataError(
                f"sentences[{index}] has {corpus.lengths[index]:,} tokens and "
                f"{truth.lengths[index]:,} labels, but each label covers at least one token and "
                f"each token needs a label"
            )
        objective = self._create_objective(matrix, codes, corpus.offsets, truth.offsets)
        n_rows, n_columns = self._get_weight_shape()
        n_readings = self._n_readings
        rng = optimizer.rng
        scales = matrix.compute_frequency_scale(len(self.features_))[:, None]
        objective.weights[: len(scales), n_readings:n_columns] = scales * rng.standard_normal(
            (len(scales), self.hidden), np.float32
        )
        objective.weights[n_rows - self.hidden :, :n_readings] = rng.normal(
            0, 0.3, (self.hidden, n_readings)
        )
        self.weights_ = optimizer.minimize(objective)

    def _create_objective(
        self,
        matrix: FeatureMatrix,
        codes: Int32Array,
        offsets: Int64Array,
        label_offsets: Int64Array,
    ) -> Objective:
        upper_matrix = self._build_upper_matrix()
        arc_mask = self._compute_arc_mask()
        n_readings = self._n_readings

        def compute_loss(table: WeightTable, batch: Batch) -> float:
            output_weights, transitions = self._get_layer_weights(table)
            scores, activations = self._run_network(
                table.compute_scores(matrix, batch.rows), output_weights
            )
            grammar = self._build_grammar(transitions)
            total = 0.0
            score_gradient = np.empty_like(scores)
            transition_gradient = np.zeros(arc_mask.shape)
            for sentence, (start, end) in zip(
                batch.sentences, pairwise(batch.offsets), strict=True
            ):
                label_indices = (
                    batch.rows[start:end]
                    if self.aligned
                    else slice(*label_offsets[sentence : sentence + 2])
                )
                readings = Graph.linear(scores[start:end])
                score = _compute_path_loss(readings, grammar, codes[label_indices])
                total += score.value
                score_gradient[start:end] = score.gradient(readings).reshape(-1, n_readings)
                transition_gradient[arc_mask] += score.gradient(grammar)
            table.backpropagate(
                matrix,
                batch.rows,
                np.hstack(
                    [score_gradient, score_gradient @ output_weights.T * (1 - activations**2)]
                ),
            )
            residuals = np.vstack([transition_gradient[:-1], activations.T @ score_gradient])
            table.backpropagate(
                upper_matrix, upper_matrix.rows, np.pad(residuals, ((0, 0), (0, self.hidden)))
            )
            return total

        return Objective(
            compute_loss,
            offsets,
            allocate_weights(*self._get_weight_shape()),
            self._get_weight_shape()[1],
            is_divisible=self.aligned,
        )

    def _build_lattice(self, corpus: Corpus, allowed_labels: BoolArray | None) -> Lattice:
        n_labels = len(self.labels_)
        arc_mask = self._compute_arc_mask()
        scores = self._score_readings(corpus)
        reading_labels = np.arange(self._n_readings) % n_labels
        transitions = np.where(
            arc_mask[:n_labels], self._get_layer_weights(self._weight_table)[1], -np.inf
        )[reading_labels]
        trellis = Trellis(np.where(arc_mask[n_labels], 0, -np.inf), transitions, log=True)
        lattice = Lattice(scores, Steps(corpus.offsets), trellis)
        if not self.aligned:
            lattice.outputs = np.broadcast_to(
                np.eye(n_labels)[reading_labels], (*scores.shape, n_labels)
            )
        return lattice if allowed_labels is None else lattice.restrict_labels(allowed_labels)

    def _compute_transition_table(self) -> tuple[list[Symbol], Float64Array, str]:
        table = (
            self._get_layer_weights(self._weight_table)[1][:, : len(self.labels_)]
            + self._get_label_weights()[0]
        )
        apply_softmax(table)
        caption = "The probability of the next label, from the input-independent weights."
        return list(self.labels_), table, caption


def _compute_path_loss(readings: Graph, grammar: Graph, truth: Int32Array) -> Score:
    constrained = compose(readings, compose(grammar, Graph.path(truth)))
    return forward_score(compose(readings, grammar)) - forward_score(constrained)
