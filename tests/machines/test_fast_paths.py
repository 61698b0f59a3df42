"""Fast paths for common cases, compared with the general implementations."""

import copy
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import automata as am
from automata._core.data.jsonl_tokenizer import PLACEHOLDER, JsonlTokenizer
from automata.data.io.columns import parse_decimals
from automata.formats.dot.parser import parse_simple_dot, parse_with_graphviz

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
OBJECTS = st.recursive(
    st.dictionaries(st.text(max_size=2), SCALARS, max_size=3),
    lambda inner: st.dictionaries(st.text(max_size=2), inner | SCALARS, max_size=3),
    max_leaves=4,
)


@given(OBJECTS, st.booleans(), st.integers(0, 99), st.text('{}[]":,\\u0-1.eE+tn \t\1', max_size=2))
@settings(max_examples=300)
def test_jsonl_tokenizer_extracts_values_only_from_valid_json(record, escaped, position, mutation):
    line = json.dumps(record, ensure_ascii=escaped)
    position %= len(line)
    line = line[:position] + mutation + line[position + len(mutation) // 2 :]
    tokenizer = JsonlTokenizer()
    _, [(_, template)] = tokenizer.feed(f"{line}\n".encode())
    values = map(tokenizer.get_value, tokenizer.get_rows()[2])
    assert "".join(next(values) if char == PLACEHOLDER else char for char in template) == line
    if PLACEHOLDER in template:
        assert isinstance(json.loads(line), dict)


@given(st.data())
@settings(max_examples=40)
def test_jsonl_and_json_array_give_equal_data(tmp_path_factory, data):
    symbol = st.sampled_from([1, "1", 1.5, True, None, 'a"\\', "é", [1, 2], {"x": 1}])
    rows = st.fixed_dictionaries(
        {"episode": st.integers(0, 2), "action": symbol, "observation": symbol},
        optional={"other": OBJECTS},
    )
    records = data.draw(
        st.lists(rows.flatmap(lambda row: st.permutations([*row.items()])), min_size=1)
    )
    lines = [json.dumps(dict(record)) for record in records]
    path = tmp_path_factory.mktemp("json") / "log.jsonl"
    outcomes = []
    for text in "\n \n\u2003\n".join(lines), f"[{','.join(lines)}]":
        path.write_text(text, encoding="utf-8")
        try:
            outcomes.append(list(am.read_data(path, silence="-")))
        except am.AutomataError as error:
            outcomes.append(str(error).split(": ", 1)[-1])
    assert outcomes[0] == outcomes[1]


@given(st.lists(st.from_regex(r"-?[0-9]{0,12}\.?[0-9]{0,12}[-.e]?", fullmatch=True), min_size=1))
def test_parse_decimals_matches_float(texts):
    for text, number in zip(texts, parse_decimals(np.array(texts, bytes)), strict=True):
        if not np.isnan(number) or (text[-1:].isdigit() and len(text) < 16):
            assert number.hex() == float(text).hex()


@given(st.integers(0, 99), st.sampled_from(["mealy", "pomdp"]), st.text("ab"))
def test_run_and_step_fast_paths_match_array_path(seed, representation, word):
    model = am.worlds.random_machine(representation, 5, "ab", "xyz", seed=seed)
    expected = model.run(iter(word))
    assert model.run(word) == list(map(model.start().step, word)) == expected
    classifier = am.worlds.random_machine("moore", 5, "ab", "xyz", seed=seed)
    assert classifier.classify(word) == classifier.classify(iter(word))


def test_simulation_state_survives_errors_and_copies():
    simulation = am.Mealy({0: {"a": ("x", 1)}, 1: {"b": ("y", 0)}}).start()
    assert simulation.step("a") == "x"
    for action, cause in ("a", "undefined"), ("c", "unknown action"), ([], "unknown action"):
        with pytest.raises(am.AutomataError, match=cause):
            simulation.step(action)
    for duplicate in copy.copy(simulation), pickle.loads(pickle.dumps(simulation)), simulation:
        assert [duplicate.peek("b"), duplicate.step("b"), duplicate.step("a")] == ["y", "y", "x"]


def test_help_imports_no_command():
    program = (
        "import sys, automata.cli as c; c.command_group(['-h'], standalone_mode=False); "
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name for name in loaded if name.startswith("automata.cli.")} == {"automata.cli.output"}


NAMES = st.sampled_from(
    ["a", "b", "7", "-1.5", "é", '"a"', '"b c"', '""', '"%1"', "node_1", "Edge", "7a", "a:b"]
)
ATTRIBUTES = st.builds(
    "{}{}{}".format,
    st.sampled_from(["label", "label", "shape", "support", "color", "key"]),
    st.sampled_from(["=", " = "]),
    st.sampled_from(
        ["x", "12", '""', '"é / ]; [y"', '"x\\"y"', '"\\\\"', '"a\\nb"', '<x<b c="]">>', "graph"]
    ),
)
ATTRIBUTE_LISTS = st.builds(
    str.join, st.sampled_from([", ", " ", ";\n"]), st.lists(ATTRIBUTES, max_size=2)
).map(" [{}]".format)
STATEMENTS = st.builds(
    "{}{}".format,
    st.one_of(
        st.builds(
            str.__add__,
            st.lists(NAMES, min_size=1, max_size=2).map(" -> ".join),
            st.just("") | ATTRIBUTE_LISTS,
        ),
        st.builds(str.__add__, st.sampled_from(["node", "EDGE", "graph"]), ATTRIBUTE_LISTS),
        ATTRIBUTES,
    ),
    st.sampled_from([";", "", "; a [label=x]", " // b", "/* c\n*/"]),
)


@given(st.lists(STATEMENTS, min_size=20))
@settings(max_examples=12, suppress_health_check=list(HealthCheck))
def test_simple_dot_parser_matches_graphviz(statements):
    statements = [line for line in statements if parse_simple_dot(f"digraph {{\n{line}\n}}")]
    text = "\n".join(["digraph g {", *statements, "}"])
    fast_graph, graphviz_graph = parse_simple_dot(text), parse_with_graphviz(text)
    assert list(fast_graph.nodes.items()) == list(graphviz_graph.nodes.items())
    assert sorted(fast_graph.iter_edges(), key=str) == sorted(graphviz_graph.iter_edges(), key=str)
