"""Hypothesis strategies for models, and reference implementations to test the kernels against."""

from itertools import product

from hypothesis import strategies as st

import automata as am

SYSTEMS = ("pomdp", "mealy", "diversity", "suffix_tree")
ALL_SYSTEMS = (*SYSTEMS, "linear", "psr", "epsr")
TYPES = am.machines.MACHINE_TYPES


def generate_rows(entry, width, height):
    return st.lists(
        st.lists(entry, min_size=width, max_size=width), min_size=height, max_size=height
    )


@st.composite
def generate_models(
    draw, representations=SYSTEMS, max_size=4, n_actions=None, n_observations=None, partial=False
):
    representation = draw(st.sampled_from(representations))
    if representation in ("psr", "epsr"):
        return am.convert(
            draw(generate_models(("mealy",), max_size, n_actions, n_observations)), representation
        )
    n_actions = n_actions or draw(st.integers(1, 3))
    n_observations = 2 if representation == "dfa" else n_observations or draw(st.integers(1, 3))
    size = draw(st.integers(representation not in ("suffix_tree", "linear"), max_size))
    if representation == "linear":
        bit, n_digits = st.integers(0, 1), (n_observations - 1).bit_length()
        matrices = [
            [draw(generate_rows(bit, size, height)) for _ in range(n_actions)]
            for height in (size, n_digits)
        ]
        return TYPES[representation].from_arrays(
            "abc"[:n_actions],
            range(n_observations),
            draw(generate_rows(bit, size, 1))[0],
            *matrices,
        )
    value = st.integers(0, n_observations - 1)
    if representation == "suffix_tree":
        leaves = draw(st.integers(1, 3))
        edges = draw(
            generate_rows(st.integers(0, size + leaves - 1), n_actions * n_observations, size)
        )
        targets = [[*row, draw(st.integers(size, size + leaves - 1))] for row in edges]
        targets += [[-1] * (n_actions * n_observations + 1)] * leaves
        outputs = [[-1] * n_actions] * size + draw(generate_rows(value, n_actions, leaves))
    else:
        targets = draw(generate_rows(st.integers(-partial, size - 1), n_actions, size))
        if representation == "mealy":
            outputs = [[-1 if target < 0 else draw(value) for target in row] for row in targets]
        else:
            outputs = draw(generate_rows(value, size, 1))[0]
    observations = (False, True) if representation == "dfa" else range(n_observations)
    return TYPES[representation].from_arrays("abc"[:n_actions], observations, targets, outputs)


def generate_words(model, max_length=8):
    return st.lists(st.sampled_from(model.actions), max_size=max_length)


def enumerate_words(actions, max_length):
    return [word for length in range(max_length + 1) for word in product(actions, repeat=length)]


def compute_outputs(model, word):
    """Return the output after each action of `word`, ending with None where it is undefined."""
    if model.representation in ("linear", "psr", "epsr"):
        return list(_compute_matrix_outputs(model, word))
    targets, outputs = model.targets.tolist(), model.outputs.tolist()
    codes = [model.actions.index(action) for action in word]
    output_codes, state = [], 0
    for step_index, action in enumerate(codes):
        if model.representation == "diversity":
            test = 0
            for previous_action in reversed(codes[: step_index + 1]):
                test = targets[test][previous_action]
            output_codes.append(outputs[test])
        elif model.representation == "suffix_tree":
            history = [
                action_code * len(model.observations) + output_code
                for action_code, output_code in zip(codes, output_codes, strict=False)
            ]
            node = 0
            while outputs[node][0] < 0:
                node = targets[node][history.pop() if history else -1]
            output_codes.append(outputs[node][action])
        elif targets[state][action] < 0:
            return [*(model.observations[code] for code in output_codes), None]
        else:
            is_mealy = model.representation == "mealy"
            output_codes.append(
                outputs[state][action] if is_mealy else outputs[targets[state][action]]
            )
            state = targets[state][action]
    return [model.observations[code] for code in output_codes]


def _compute_matrix_outputs(model, word):
    state, n_actions, n_observations = (
        model.initial.tolist(),
        len(model.actions),
        len(model.observations),
    )

    def multiply_gf2(matrix):
        return [
            sum(entry * state_bit for entry, state_bit in zip(row, state, strict=True)) % 2
            for row in matrix.tolist()
        ]

    def evaluate_sums(sums):
        return [sum(weight * state[test] for test, weight in weights.items()) for weights in sums]

    for action in map(model.actions.index, word):
        if model.representation == "linear":
            observation = min(
                n_observations - 1,
                sum(bit << index for index, bit in enumerate(multiply_gf2(model.readouts[action]))),
            )
            state = multiply_gf2(model.updates[action])
        else:
            probabilities = evaluate_sums(
                model.sums[action * n_observations : (action + 1) * n_observations]
            )
            observation = probabilities.index(max(probabilities))
            is_psr = model.representation == "psr"
            state = evaluate_sums(
                model.sums[action * n_observations + observation :: n_actions * n_observations]
                if is_psr
                else model.sums[n_actions * n_observations + action :: n_actions]
            )
            if sorted(probabilities) != [0] * (n_observations - 1) + [1] or not set(state) <= {
                0,
                1,
            }:
                yield None
                return
        yield model.observations[observation]


def compute_behaviour(model, word):
    if isinstance(model, am.Moore):
        return [model.observations[model.outputs[0]], *compute_outputs(model, word)]
    return compute_outputs(model, word)


def is_consistent(model, data):
    if isinstance(data, am.Sample):
        return all(compute_behaviour(model, word)[-1] == label for word, label in data)
    return all(
        compute_outputs(model, [action for action, _ in episode])
        == [observation for _, observation in episode]
        for episode in data
    )
