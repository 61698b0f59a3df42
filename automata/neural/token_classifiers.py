"""Black boxes that map a batch of token sequences to scores: whole modules and ONNX graphs."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from os import PathLike
from typing import Any, Self

import numpy as np

from automata.data import Alphabet, Symbol
from automata.neural.base import CancelCheck
from automata.neural.import_common import DecisionRule, Tokens, parse_tokens, require_no_labels
from automata.neural.onnx_graph import OnnxFunction
from automata.neural.word_classifiers import BlackBox, Word
from automata.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.pickling import State, pickle_as_state
from automata.runtime.validation import check_int

_N_PROBE_WORDS = 32
_PROBE_LENGTH = 5


@pickle_as_state("neural.token_classifier")
class TokenClassifier(BlackBox):
    """A function from tokens ``[word, position]`` to scores, with a decision rule."""

    def __init__(self, arguments: State) -> None:
        self._arguments = arguments
        actions, self._tokens = parse_tokens(arguments["alphabet"], None)
        module = arguments["module"]
        if isinstance(module, str | PathLike):
            module = OnnxFunction(module, arguments["output"])
        elif arguments["output"] is not None:
            raise AutomataError("output applies only to an ONNX file")
        batch_size = check_int("batch_size", arguments["batch_size"], 1)
        batch_size = 1 if getattr(module, "has_fixed_batch", False) else batch_size
        super().__init__(module, actions, batch_size, arguments["max_length"])
        self._prefix, self._suffix = (
            [] if arguments[name] is None else [check_int(name, arguments[name], 0, 2**31)]
            for name in ("start_token", "end_token")
        )
        self._decide = arguments["decide"]
        self._configure_decision(self._run_probes(), arguments["labels"])
        self._reads_empty_word = bool(self._prefix or self._suffix) or self._probe_empty_word()

    def _run_probes(self) -> Float64Array:
        """Return the scores of some words, which must not depend on the rest of their batch."""
        shape = _N_PROBE_WORDS, min(_PROBE_LENGTH, self.max_length or _PROBE_LENGTH)
        words = np.random.default_rng(0).integers(len(self.actions), size=shape, dtype=np.int32)
        scores = self._run_batches(words, None)
        single_scores = np.concatenate([self._run_module(word[None]) for word in words[:4]])
        # The tolerance allows for half precision.
        tolerance = 0.05 * np.abs(np.nan_to_num(scores)).max()
        if single_scores.shape != scores[:4].shape or not np.allclose(
            single_scores, scores[:4], 0, tolerance, equal_nan=True
        ):
            raise AutomataError(
                "the module's scores for a word depend on the other words of its batch, or are "
                "random; it must take tokens of the shape (words, length), as with batch_first=True"
            )
        return scores

    def _probe_empty_word(self) -> bool:
        try:
            return not np.isnan(self._run_module(np.zeros((1, 0), np.int32))).any()
        except AutomataError:
            return False

    def _configure_decision(self, scores: Float64Array, labels: Iterable[Symbol] | None) -> None:
        width, decide = scores.shape[1], self._decide
        self._score_count = width
        if callable(decide):
            require_no_labels(labels)
            return
        if decide is not None and (not isinstance(decide, Real) or width > 1):
            raise AutomataError(
                f"decide must be a function, or a threshold for a module with one score; this "
                f"module has {width}, and decide is {truncate_repr(decide)}"
            )
        if decide is None and width == 1:
            if ((scores >= 0) & (scores <= 1)).all():
                raise AutomataError(
                    "the module's single score may be a logit or a probability; pass decide=0 or "
                    "decide=0.5"
                )
            self._decide = 0
        default_labels = (False, True) if width <= 2 else range(width)
        self.labels = Alphabet(default_labels if labels is None else labels, "label")
        if len(self.labels) != len(default_labels):
            raise AutomataError(
                f"labels must have {len(default_labels)} entries for this module, not "
                f"{format_values(self.labels)}"
            )

    def _run_batches(self, words: Int32Array, check_cancelled: CancelCheck) -> Float64Array:
        assert self.batch_size is not None
        parts = []
        for start in range(0, len(words), self.batch_size):
            if check_cancelled is not None:
                check_cancelled()
            parts.append(self._run_module(words[start : start + self.batch_size]))
        return np.concatenate(parts)

    def _run_module(self, words: Int32Array) -> Float64Array:
        prefix, suffix = (
            np.tile(np.array(affix, np.int64), (len(words), 1))
            for affix in (self._prefix, self._suffix)
        )
        tokens = np.hstack([prefix, self._tokens[words], suffix])
        try:
            output = _call_module(self._function, tokens)
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            raise AutomataError(
                f"the module fails on tokens of the shape {tokens.shape}: {error}. It must take "
                f"only the tokens of alphabet; if it limits the length of a word, pass max_length"
            ) from error
        is_array = isinstance(output, np.ndarray) and output.dtype.kind in "biuf"
        # squeeze() removes the batch axis of a single word too.
        if is_array and len(words) == 1 and output.ndim < 2:
            output = output.reshape(1, -1)
        if not (is_array and output.ndim in (1, 2) and len(output) == len(words) and output.size):
            description = f"the shape {output.shape}" if is_array else truncate_repr(output)
            raise AutomataError(
                f"for tokens of the shape {tokens.shape}, the module must return scores of the "
                f"shape ({len(words)},) or ({len(words)}, labels), not {description}"
            )
        return np.array(output, np.float64).reshape(len(words), -1)

    def compute_scores(
        self, words: Int32Array, check_cancelled: CancelCheck
    ) -> Float64Array | None:
        if callable(self._decide):
            return None
        scores = self._run_batches(words, check_cancelled)
        if scores.shape[1] != self._score_count:
            raise AutomataError(
                f"the number of scores changes from {self._score_count} to {scores.shape[1]} with "
                f"the length of the word; the module must score whole words, not each position"
            )
        return scores if scores.shape[1] > 1 else np.insert(scores, 0, self._decide, axis=1)

    def _query_labels(self, words: Sequence[Word], check_cancelled: CancelCheck) -> Int32Array:
        codes = np.array(words, np.int32)
        if not (codes.size or self._reads_empty_word):
            return np.full(len(words), NONE, np.int32)
        if (scores := self.compute_scores(codes, check_cancelled)) is None:
            return self._encode_labels(list(map(self._decide, self._run_module(codes))))
        return np.where(np.isnan(scores).any(axis=1), NONE, scores.argmax(axis=1)).astype(np.int32)

    def _get_state(self) -> State:
        return self._arguments

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls(state)


def is_torch_module(value: object) -> bool:
    """Return whether `value` is an `nn.Module`, without importing PyTorch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


@contextmanager
def _use_eval_mode(module: Any) -> Iterator[None]:
    training_modules = [submodule for submodule in module.modules() if submodule.training]
    for submodule in training_modules:
        submodule.training = False
    try:
        yield
    finally:
        for submodule in training_modules:
            submodule.training = True


def _call_module(module: Any, tokens: Int64Array) -> Any:
    if is_torch_module(module):
        torch = sys.modules["torch"]
        device = next((parameter.device for parameter in module.parameters()), None)
        with torch.no_grad(), _use_eval_mode(module):
            output = module(torch.as_tensor(tokens, device=device))
    else:
        output = module(tokens)
    output = getattr(output, "logits", output)
    if hasattr(output, "detach"):
        return output.detach().cpu().double().numpy()
    return np.asarray(output) if hasattr(output, "__array__") or type(output) is list else output


def from_module(
    module: Any,
    alphabet: Tokens,
    *,
    start_token: int | None = None,
    end_token: int | None = None,
    decide: DecisionRule = None,
    labels: Iterable[Symbol] | None = None,
    max_length: int | None = None,
    batch_size: int = 256,
    output: str | None = None,
) -> TokenClassifier:
    """Wrap a whole model, such as a Transformer or a bidirectional network, as a black box.

    Parameters
    ----------
    module
        Maps integer tokens ``[word, position]`` to scores ``[word]`` or ``[word, label]``, or to an
        object with such ``logits``. A batch has words of one length, so there is no padding.
        An `nn.Module` is not copied, and runs in eval mode on its own device. Any other function
        receives a NumPy array. A path names an ONNX file.
    alphabet
        The symbols in token order, or a dict from symbols to tokens.
    start_token, end_token
        Tokens to put before and after every word. They are not symbols of the automaton. Without
        them, a module may fail on the empty word, which then has no label.
    decide
        A threshold for a single score, or a function from a NumPy array of one word's scores to its
        label. By default a single logit gives True above 0, and several scores give their argmax.
    labels
        The labels for those results; by default False and True, or integers if there are more.
    max_length
        The most symbols that `module` can read, without `start_token` and `end_token`.
    batch_size
        The most words in one call.
    output
        The ONNX output that holds the scores, if there are several.

    Returns
    -------
    TokenClassifier
        A network that can be refuted or checked up to a length, but not certified.

    Raises
    ------
    AutomataError
        If `module` fails on some test words or mixes the words of a batch, or if its single score
        may be a probability and `decide` is None.

    Examples
    --------
    >>> from automata import neural
    >>> odd = from_module(lambda tokens: tokens.sum(axis=1) % 2, "ab", decide=0.5)
    >>> neural.extract(odd)
    <Extraction: dfa, 2 states, unknown>
    """
    actions, tokens = parse_tokens(alphabet, None)
    return TokenClassifier(
        {
            "module": module,
            "alphabet": dict(zip(actions, tokens.tolist(), strict=True)),
            "start_token": start_token,
            "end_token": end_token,
            "decide": decide,
            "labels": None if labels is None else list(Alphabet(labels, "label")),
            "max_length": max_length,
            "batch_size": batch_size,
            "output": output,
        }
    )
