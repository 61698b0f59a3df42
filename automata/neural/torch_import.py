"""Import of recurrent networks from PyTorch modules."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from automata.data import Alphabet, Symbol
from automata.neural import import_common
from automata.neural.base import require_finite
from automata.neural.black_box import CustomHeadNetwork, StepNetwork
from automata.neural.import_common import DecisionRule, HeadBuilder, Tokens
from automata.neural.layers import Layer, copy_float_array
from automata.neural.network import Network
from automata.neural.torch_copies import copy_module, get_dtype, get_module_type, is_reproducible
from automata.runtime.arrays import Float64Array
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.optional import import_optional

_CELLS = {"RNN_TANH": "tanh", "RNN_RELU": "relu", "GRU": "gru", "LSTM": "lstm"}
_TORCH_STEP_NANOSECONDS = 100_000


def from_torch(
    rnn: Any,
    alphabet: Tokens,
    embedding: Any = None,
    head: Any = None,
    initial: Any = None,
    decide: DecisionRule = None,
    *,
    labels: Iterable[Symbol] | None = None,
) -> Network | CustomHeadNetwork | StepNetwork:
    """Import a PyTorch network in eval mode, and check the result against its forward pass.

    A module in half precision, with a forward hook or with a custom `forward` continues to run in
    PyTorch, so it can be refuted but not certified.

    Parameters
    ----------
    rnn
        An `nn.RNN`, `nn.GRU` or `nn.LSTM` with any number of layers.
    alphabet
        The symbols in token order, or a dict from symbols to tokens, which may omit tokens.
    embedding
        An `nn.Embedding`, or its matrix. By default the input is one-hot.
    head
        Maps the top layer's last output to scores. Certification requires it to consist of Linear,
        ReLU, Tanh, Sigmoid, Dropout and a final (Log)Softmax; any other function runs in PyTorch.
    initial
        The initial state of `rnn` for one word: ``h0``, or ``(h0, c0)``. By default zeros.
    decide
        A threshold for a single score, or a function from a tensor of scores to a label; a function
        prevents certification. By default a single score gives True above 0, or above 0.5 after a
        Sigmoid, and several scores give their argmax.
    labels
        The labels for those results; by default False and True, or integers if there are more.

    Returns
    -------
    Network
        The imported network, or an uncertifiable wrapper if any part runs user or PyTorch code.

    Raises
    ------
    AutomataError
        If `rnn` is bidirectional or has `proj_size`, if the shapes are incompatible, or if the
        imported network does not reproduce the module's outputs.
    """
    torch = import_optional("torch", "PyTorch networks")
    _require_supported_rnn(torch.nn, rnn)
    if head is None and decide is None:
        raise AutomataError(
            "head and decide are both None; a network needs a head or a decision rule"
        )
    with torch.no_grad():
        vectors = _compute_token_vectors(torch, rnn, copy_module(torch, embedding))
        actions, tokens = import_common.parse_tokens(alphabet, len(vectors))
        initial_arrays = _parse_initial_state(rnn, initial)
        is_head_reproducible = is_reproducible(torch, head)
        head = copy_module(torch, head, to_double=is_head_reproducible)
        copied_head = _copy_head(torch.nn, head, rnn.hidden_size)
        if not (is_reproducible(torch, rnn) and is_head_reproducible):
            if decide is None and copied_head is not None and copied_head.width == 1:
                cells = [layer.cell for layer in copied_head.layers]
                decide = 0.5 if cells[-1:] == ["sigmoid"] else 0
            classify = _create_classifier(torch, head, rnn, decide, labels)
            rnn = copy_module(torch, rnn)
            return _create_step_network(
                torch, rnn, actions, vectors[tokens], initial_arrays, classify
            )
        original_rnn = rnn
        rnn = copy_module(torch, rnn, to_double=True)
        layers = [_import_layer(rnn, index, initial_arrays) for index in range(rnn.num_layers)]
        head_builder = copied_head or HeadBuilder(rnn.hidden_size)
        precision = "float64" if get_dtype(torch, original_rnn) == torch.float64 else "float32"
        body = Network(
            actions, layers + head_builder.layers, embedding=vectors[tokens], precision=precision
        )
        initial_tensors = [torch.tensor(part)[:, None] for part in initial_arrays]
        for word in import_common.generate_test_words(len(actions)):
            inputs = torch.tensor(vectors[tokens[word]]).unsqueeze(0 if rnn.batch_first else 1)
            outputs, _ = rnn(
                inputs, tuple(initial_tensors) if len(initial_tensors) > 1 else initial_tensors[0]
            )
            last_output = outputs.reshape(len(word), -1)[-1:]
            scores = last_output if head is None or copied_head is None else head(last_output)
            symbols = actions.decode(word)
            # The top layer's output is checked too, as a saturated head could hide a difference.
            top_units = body.state(symbols)[-len(layers[-1].initial) :][: rnn.hidden_size]
            for imported, original in [
                (top_units, last_output),
                (head_builder.apply_softmax(body.scores(symbols)), scores),
            ]:
                import_common.require_same_scores(imported, original.numpy(), 1e-6, "the module")
    if copied_head is None:
        return CustomHeadNetwork(
            body, _create_classifier(torch, head, original_rnn, decide, labels)
        )
    if callable(decision_function := decide):
        return import_common.attach_decision_rule(
            body, head_builder, lambda scores: decision_function(torch.tensor(scores)), labels
        )
    return import_common.attach_decision_rule(body, head_builder, decide, labels)


def _require_supported_rnn(nn: Any, rnn: Any) -> None:
    if not isinstance(rnn, nn.RNNBase):
        raise AutomataError(
            f"expected an nn.RNN, nn.GRU or nn.LSTM, not {truncate_repr(rnn)}; pass the recurrent "
            f"module, embedding and head separately, or the whole model to from_module"
        )
    if rnn.bidirectional:
        raise AutomataError(import_common.BIDIRECTIONAL_MESSAGE)
    if rnn.proj_size:
        raise AutomataError(
            f"an LSTM with proj_size={rnn.proj_size} is not supported; use from_step"
        )


def _create_step_network(
    torch: Any,
    rnn: Any,
    actions: Alphabet,
    vectors: Float64Array,
    initial_arrays: list[Float64Array],
    classify: Callable[[Float64Array], list[Symbol]],
) -> StepNetwork:
    """Wrap `rnn` in its own precision. A state is (last output, h) or (last output, h, c)."""
    dtype = get_dtype(torch, rnn)
    inputs = torch.tensor(vectors, dtype=dtype)
    hidden = [torch.tensor(part, dtype=dtype)[:, None] for part in initial_arrays]
    start = hidden[0][-1], *hidden

    def run_tokens(state: Any, codes: Any) -> Any:
        is_lstm = len(state) > 2
        batch = inputs[codes].unsqueeze(0 if rnn.batch_first else 1)
        try:
            outputs, final_state = rnn(batch, tuple(state[1:]) if is_lstm else state[1])
            return outputs.reshape(len(codes), -1)[-1:], *(
                final_state if is_lstm else [final_state]
            )
        except (RuntimeError, TypeError, ValueError, AttributeError) as error:
            raise AutomataError(
                f"rnn(inputs, initial) must return (outputs, state), but it fails: {error}"
            ) from None

    for word in import_common.generate_test_words(len(actions)):
        state = start
        for code in word.tolist():
            state = run_tokens(state, [code])
        stepwise_outputs, full_sequence_outputs = (
            _to_numpy(result[0][0], "the output") for result in (state, run_tokens(start, word))
        )
        import_common.require_same_scores(
            stepwise_outputs, full_sequence_outputs, torch.finfo(dtype).eps ** 0.5, "the module"
        )
    network = StepNetwork(
        lambda state, action: run_tokens(state, [actions.code(action)]),
        actions,
        start,
        lambda state: classify(state[0].double().numpy())[0],
    )
    network.step_cost = _TORCH_STEP_NANOSECONDS
    return network


def _to_numpy(values: Any, description: str) -> Float64Array:
    return copy_float_array(
        values.detach().cpu().double() if hasattr(values, "detach") else values, description
    )


def _compute_token_vectors(torch: Any, rnn: Any, embedding: Any) -> Float64Array:
    if embedding is None:
        return np.eye(rnn.input_size)
    if isinstance(embedding, torch.nn.Embedding):
        module = embedding
        embedding = module(torch.arange(module.num_embeddings))
        for word in import_common.generate_test_words(len(embedding)):
            if not torch.allclose(
                module(torch.tensor(word).long()), embedding[word], equal_nan=True
            ):
                raise AutomataError(
                    "the embedding's vector for a token depends on its position or on other "
                    "tokens; from_step can wrap any computation"
                )
    vectors = _to_numpy(embedding, "the embedding")
    if vectors.shape[1:] != (rnn.input_size,):
        raise AutomataError(
            f"the embedding must have the shape (tokens, {rnn.input_size}), not {vectors.shape}"
        )
    return vectors


def _parse_initial_state(rnn: Any, initial: Any) -> list[Float64Array]:
    """Return h0, and c0 for an LSTM, each with the shape [layer, unit]."""
    n_layers = rnn.num_layers
    n_units = rnn.hidden_size
    is_lstm = rnn.mode == "LSTM"
    if initial is None:
        return [np.zeros((n_layers, n_units))] * (2 if is_lstm else 1)
    if is_lstm and not (isinstance(initial, tuple | list) and len(initial) == 2):
        raise AutomataError("an LSTM's initial state must be a pair (h0, c0)")
    parts = [_to_numpy(part, "the initial state") for part in (initial if is_lstm else [initial])]
    valid_shapes: list[tuple[int, ...]] = [(n_layers, n_units), (n_layers, 1, n_units)]
    if n_layers == 1:
        valid_shapes.append((n_units,))
    for part in parts:
        if part.shape not in valid_shapes:
            raise AutomataError(
                f"the initial state must have the shape {(n_layers, n_units)} or "
                f"{(n_layers, 1, n_units)}, not {part.shape}"
            )
    return [part.reshape(n_layers, n_units) for part in parts]


def _import_layer(rnn: Any, index: int, initial_arrays: list[Float64Array]) -> Layer:
    names = [f"{name}_l{index}" for name in ("weight_ih", "bias_ih", "weight_hh", "bias_hh")]
    arrays: Any = [
        _to_numpy(getattr(rnn, name), name) if hasattr(rnn, name) else None for name in names
    ]
    arrays.append(np.concatenate([part[index] for part in initial_arrays]))
    return Layer(_CELLS[rnn.mode], *arrays)


def _copy_head(nn: Any, module: Any, width: int) -> HeadBuilder | None:
    """Return the head as layers, or None if the kernel does not support one of its modules."""
    if module is not None and not callable(module):
        raise AutomataError(f"the head must be a module or a function, not {truncate_repr(module)}")
    head = HeadBuilder(width)
    activations = {nn.ReLU: "relu", nn.Tanh: "tanh", nn.Sigmoid: "sigmoid"}
    softmaxes = {nn.Softmax: "softmax", nn.LogSoftmax: "log_softmax"}
    for submodule in _iterate_submodules(nn, module):
        if head.softmax:
            return None
        if get_module_type(nn, submodule) is nn.Linear:
            biases = None if submodule.bias is None else _to_numpy(submodule.bias, "the head")
            head.add_linear(_to_numpy(submodule.weight, "the head"), biases)
        elif type(submodule) in activations:
            head.add_activation(activations[type(submodule)])
        elif type(submodule) in softmaxes:
            head.softmax = softmaxes[type(submodule)]
        else:
            return None
    return head


def _iterate_submodules(nn: Any, module: Any) -> Iterator[Any]:
    if type(module) is nn.Sequential:
        for submodule in module:
            yield from _iterate_submodules(nn, submodule)
    elif module is not None and type(module) not in (nn.Dropout, nn.Identity, nn.Flatten):
        yield module


def _create_classifier(
    torch: Any, head: Any, rnn: Any, decide: DecisionRule, labels: Iterable[Symbol] | None
) -> Callable[[Float64Array], list[Symbol]]:
    """Return a function from rows of top-layer outputs to labels, which runs `head` in PyTorch."""
    # A head without weights receives its inputs in the precision of `rnn`.
    dtype = get_dtype(torch, head, get_dtype(torch, rnn))
    n_units = rnn.hidden_size

    def compute_scores(outputs: Float64Array) -> Any:
        with torch.no_grad():
            rows = torch.tensor(outputs, dtype=dtype)
            return rows if head is None else head(rows).reshape(len(outputs), -1)

    try:
        width = compute_scores(np.zeros((1, n_units))).shape[1]
    except (RuntimeError, TypeError, AttributeError, IndexError) as error:
        shape = f"(words, {n_units})"
        raise AutomataError(f"the head fails on a tensor of shape {shape}: {error}") from None
    if callable(decision_function := decide):
        import_common.require_no_labels(labels)
        return lambda outputs: list(map(decision_function, compute_scores(outputs)))
    if decide is None and width == 1:
        raise AutomataError(
            "the head's single score may be a logit or a probability; pass decide=0 or decide=0.5"
        )
    # An identity network applies the same decision rule as an imported `Network`.
    identity_network = Network(
        [0], [Layer("identity", np.zeros((width, 1)), recurrent=np.eye(width))]
    )
    decision_network: Any = import_common.attach_decision_rule(
        identity_network, HeadBuilder(width), decide, labels
    )

    def compute_labels(outputs: Float64Array) -> list[Symbol]:
        scores = np.ascontiguousarray(compute_scores(outputs).double(), np.float64)
        return list(
            decision_network.labels.decode(
                require_finite(decision_network.compiled_rnn.compute_scores(scores)[1])
            )
        )

    return compute_labels
