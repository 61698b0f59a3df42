"""A recurrent network as a distribution over sequences."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from automata._core.data.prefix_tree import build_tree
from automata._core.stochastic.sampling import sample_columns
from automata.data import Alphabet
from automata.draw.subgraph import Graph
from automata.neural.base import require_finite
from automata.neural.layers import copy_float_array
from automata.neural.network import Network
from automata.runtime.arrays import Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, truncate_repr, wrap_field_errors
from automata.runtime.pickling import pickle_as_saved
from automata.runtime.validation import check_int
from automata.stochastic import END, SequenceModel
from automata.stochastic.base import Signature
from automata.stochastic.batches import SequenceBatch
from automata.stochastic.lockstep_sampling import sample_in_lockstep

# The hidden values and scores that are held in memory at once.
_MAX_CHUNK_VALUES = 1 << 22


@pickle_as_saved("neural.language_model")
class LanguageModel(SequenceModel):
    """A network that predicts the next symbol or the end, as `train` returns for sequences.

    It has the methods of a stochastic model, such as `predict_next`, `sample` and `score`.

    Parameters
    ----------
    network
        Its scores are the logits of its actions, in their order, and then of the end. With one
        action, a single score is the logit of the end.
    losses
        The training loss of each epoch, in nats per step.
    validation_losses
        The loss on held-out data after each epoch; empty if none was held out.

    Examples
    --------
    >>> from automata import neural
    >>> model = neural.train(["abab", "ab", "ababab"] * 20)
    >>> round(model.predict_next("aba")["b"], 1)
    1.0
    """

    representation: ClassVar[str] = "language_model"

    def __init__(
        self, network: Network, losses: ArrayLike = (), validation_losses: ArrayLike = ()
    ) -> None:
        if not isinstance(network, Network) or len(network.labels) != len(network.actions) + 1:
            raise AutomataError(
                f"network must be a Network with one score per action and one for the end, not "
                f"{truncate_repr(network)}"
            )
        self.network = network
        self.symbols = Alphabet(list(network.actions), "symbol")
        self.losses = copy_float_array(losses, "losses").ravel()
        self.validation_losses = copy_float_array(validation_losses, "validation_losses").ravel()

    @property
    def signature(self) -> Signature:
        return Signature(self.symbols, Alphabet((), "action"))

    @property
    def size(self) -> int:
        """The number of values in a hidden state."""
        return self.network.state_size

    @property
    def has_ends(self) -> bool:
        """Whether the model also predicts where a sequence ends, which it always does."""
        return True

    def _compute_log_probabilities(self, states: Float64Array) -> Float64Array:
        scores, labels = self.network.compiled_rnn.compute_scores(states)
        require_finite(labels)
        if scores.shape[1] == 1:
            scores = np.pad(scores, ((0, 0), (1, 0)))
        scores -= scores.max(axis=1, keepdims=True)
        return np.asarray(scores - np.log(np.exp(scores).sum(axis=1, keepdims=True)))

    def _run_batch(
        self, batch: SequenceBatch, start: Float64Array, has_scores: bool = True
    ) -> tuple[Float64Array, Float64Array]:
        """Return the log probability of each step, and the final state of each sequence.

        An unknown symbol scores -inf and leaves the state unchanged.
        """
        is_known = ~batch.is_unknown
        codes = batch.codes[is_known]
        offsets = np.append(0, np.cumsum(is_known))[batch.offsets]
        scores = np.zeros(len(codes))
        final_states = np.tile(start, (len(batch), 1))
        chunk_size = max(1, _MAX_CHUNK_VALUES // (self.size + len(self.symbols)))
        first = 0
        # A chunk is either whole sequences, or a part of one long sequence.
        while first < len(codes):
            index = int(np.searchsorted(offsets, first, side="right")) - 1
            end_index = int(np.searchsorted(offsets, first + chunk_size, side="right")) - 1
            if first > offsets[index] or end_index == index:
                end_index = index + 1
            bounds = np.clip(offsets[index : end_index + 1] - first, 0, chunk_size)
            steps = slice(first, first + int(bounds[-1]))
            parents, incoming, nodes = build_tree(codes[steps], bounds, len(self.symbols))
            states, _ = self.network.compiled_rnn.unroll_tree(
                final_states[index], parents, incoming, None
            )
            if has_scores:
                log_probabilities = self._compute_log_probabilities(states)
                scores[steps] = log_probabilities[parents[nodes], codes[steps]]
            final_nodes = np.where(np.diff(bounds), nodes[bounds[1:] - 1], 0)
            final_states[index:end_index] = states[final_nodes]
            first = steps.stop
        all_scores = np.full(batch.n_steps, -np.inf)
        all_scores[is_known] = scores
        return all_scores, final_states

    def _score_batch_steps(self, batch: SequenceBatch) -> tuple[Float64Array, Float64Array]:
        steps, states = self._run_batch(batch, self.network.start[0])
        return steps, self._compute_log_probabilities(states)[:, -1]

    def _predict_batch(self, batch: SequenceBatch) -> Float64Array:
        states = self._run_batch(batch, self.network.start[0], has_scores=False)[1]
        return np.exp(self._compute_log_probabilities(states))

    def _advance_filter(self, filter_state: Any, batch: SequenceBatch) -> tuple[Any, Float64Array]:
        steps, states = self._run_batch(batch, self._export_filter_state(filter_state))
        return states[0], steps

    def _export_filter_state(self, filter_state: Any) -> Any:
        return np.array(self.network.start[0] if filter_state is None else filter_state)

    def _compute_forecast(self, filter_state: Any, actions: Int32Array) -> Any:
        """Sum over every continuation, whose number is exponential in the steps."""
        n_symbols = len(self.symbols)
        max_paths = _MAX_CHUNK_VALUES // (self.size + n_symbols)
        check_int("steps", len(actions), 1, 1 + int(np.emath.logn(max(2, n_symbols), max_paths)))
        states = self._export_filter_state(filter_state)[None]
        masses = np.exp(self._compute_log_probabilities(states))
        end_mass = 0.0
        for _ in actions[1:]:
            end_mass += masses[:, -1].sum()
            codes = np.tile(np.arange(n_symbols, dtype=np.int32), len(states))
            states, _ = self.network.run_batch(states.repeat(n_symbols, axis=0), codes[:, None])
            masses = masses[:, :-1].reshape(-1, 1) * np.exp(self._compute_log_probabilities(states))
        totals = masses.sum(axis=0)
        totals[-1] += end_mass
        return dict(zip([*self.symbols, END], totals.tolist(), strict=True))

    def _sample_batch(self, episodes: int, length: int | None, seed: int) -> SequenceBatch:
        if length is not None:
            return super()._sample_batch(episodes, length, seed)
        offsets, _, rng = self._prepare_sampling(episodes, 0, seed)
        return self._sample_sequences(len(offsets) - 1, None, rng)

    def _generate_batch(
        self, offsets: Int64Array, actions: Int32Array | None, rng: np.random.Generator
    ) -> SequenceBatch:
        return self._sample_sequences(len(offsets) - 1, int(np.diff(offsets).max(initial=0)), rng)

    def _sample_sequences(
        self, n_sequences: int, length: int | None, rng: np.random.Generator
    ) -> SequenceBatch:
        def draw_steps(states: Float64Array) -> tuple[Int32Array, Float64Array]:
            cumulative = np.exp(self._compute_log_probabilities(states)).cumsum(axis=1)
            codes = sample_columns(cumulative, np.arange(len(states)), rng.random(len(states)))
            is_step = codes < len(self.symbols)
            return codes, self.network.run_batch(states[is_step], codes[is_step, None])[0]

        states = self.network.start.repeat(n_sequences, axis=0)
        return sample_in_lockstep(self.symbols, states, draw_steps, length)

    def _build_graph(self, min_probability: float) -> Graph:
        graph = self.network.to_networkx()
        graph.graph["caption"] = "The layers; extract_probabilistic gives an automaton's states."
        graph.nodes[len(graph) - 1]["label"] = "next symbol or end"
        return graph

    def to_dict(self) -> dict[str, Any]:
        """Return the model as JSON values."""
        return {
            "network": self.network.to_dict(),
            "losses": self.losses.tolist(),
            "validation_losses": self.validation_losses.tolist(),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        """Validate the output of `to_dict` and construct the model."""
        with wrap_field_errors("language model"):
            network = Network.from_dict(fields["network"])
            return cls(network, fields["losses"], fields["validation_losses"])

    def __repr__(self) -> str:
        loss_text = ""
        if len(self.validation_losses):
            loss_text = f"; held-out perplexity {np.exp(self.validation_losses.min()):.3g}"
        return f"<LanguageModel: {self._format_counts('unit')}{loss_text}>"
