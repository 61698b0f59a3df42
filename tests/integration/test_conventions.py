"""The conventions of docs/index.md hold in every package."""

import inspect
import math
import re

import numpy as np
import pytest

import automata as am
from automata import active, control, merging, neural, series, stochastic, tagging, testing, worlds
from automata.runtime.validation import check_choice, check_float, check_positive

PACKAGES = (
    am,
    am.properties,
    active,
    control,
    merging,
    neural,
    series,
    stochastic,
    tagging,
    testing,
    worlds,
)
DEFAULTS = {"seed": 0, "n_jobs": 1, "progress": None, "stop": None}
DISALLOWED_NAMES = re.compile(
    r"random_state|n_threads|verbose|time_limit|(normal|minim|optim|token)ise"
)


def iterate_public_signatures():
    for package in PACKAGES:
        for name in package.__all__:
            value = getattr(package, name)
            if inspect.isclass(value):
                for key, member in inspect.getmembers(value, inspect.isfunction):
                    if key == "__init__" or not key.startswith("_"):
                        yield f"{name}.{key}", inspect.signature(member).parameters
            elif inspect.isfunction(value):
                yield name, inspect.signature(value).parameters


def test_common_options_have_one_name_and_one_default():
    signatures = list(iterate_public_signatures())
    assert len(signatures) > 300
    for name, parameters in signatures:
        assert not any(map(DISALLOWED_NAMES.search, [name, *parameters])), name
        if {"model", "system"} <= parameters.keys():
            assert list(parameters)[:2] == ["model", "system"], name
        # Gymnasium fixes the signature of reset.
        if name.endswith(".reset"):
            continue
        for key in DEFAULTS.keys() & parameters.keys():
            assert parameters[key].default in (DEFAULTS[key], inspect.Parameter.empty), (name, key)


@pytest.mark.parametrize(
    "call",
    [
        lambda: stochastic.HMM(2).decode("ab"),
        lambda: tagging.CRF().predict([["a"]]),
        lambda: series.Tokenizer().transform([1.0, 2.0]),
        lambda: control.QLearning().controller(),
    ],
)
def test_unfitted_model_raises_not_fitted_error(call):
    with pytest.raises(am.NotFittedError):
        call()


@pytest.mark.parametrize("invalid_value", [None, "1", -1, math.nan, math.inf, 10**400, [1]])
def test_validation_error_names_the_parameter(invalid_value):
    for check in (
        check_float,
        check_positive,
        lambda name, value: check_choice(name, value, {"a"}),
    ):
        with pytest.raises(am.AutomataError, match="rate"):
            check("rate", invalid_value)


def test_validators_accept_numpy_scalars():
    assert check_float("rate", np.float32(0.5)) == check_positive("rate", np.int8(1)) / 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: am.infer(worlds.sample(worlds.flip()), stop=True), "threading.Event"),
        (lambda: worlds.flip().map_symbols({"left": 0}), "a function of each action"),
        (lambda: worlds.by_name(None), "unknown world"),
        (lambda: tagging.chunks(None), "labels of one sentence"),
        (lambda: series.Recording([1.0], channels=1), "list of names"),
        (lambda: am.equivalent(tagging.CRF(), worlds.flip()), "type is crf"),
    ],
)
def test_wrong_argument_type_raises_descriptive_error(call, message):
    with pytest.raises(am.AutomataError, match=message):
        call()
