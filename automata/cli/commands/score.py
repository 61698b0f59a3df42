"""``automata score``."""

from collections.abc import Sequence
from typing import Any

import click

from automata.cli.data_options import (
    add_data_options,
    add_numeric_options,
    merge_saved_options,
    read_data_with_warnings,
)
from automata.cli.failure_report import describe_failures, print_failures
from automata.cli.model_options import (
    ModelSource,
    add_model_options,
    create_label_formatter,
    stringify_symbols,
)
from automata.cli.output import json_option, print_json, print_result, print_warning
from automata.data import Traces
from automata.machines.base import require_machine
from automata.runtime.errors import format_values
lazy from automata.cli.likelihood_report import print_likelihood_report
lazy from automata.cli.sequence_io import SequenceFile


@click.command("score", context_settings={"show_default": True})
@click.argument("arguments", metavar="MODEL DATA", nargs=-1)
@click.option(
    "--worst",
    "n_worst",
    type=click.IntRange(0),
    default=5,
    help="List this many unlikely sequences and steps.",
)
@click.option(
    "--max-failures",
    type=click.IntRange(0),
    default=100,
    help="List this many failed episodes; --json lists all.",
)
@json_option
@add_model_options
@add_numeric_options
@add_data_options
def score_model(
    arguments: Sequence[str],
    n_worst: int,
    max_failures: int,
    as_json: bool,
    numeric_options: dict[str, Any],
    source: ModelSource,
    read_options: dict[str, Any],
) -> None:
    """Print the fraction of DATA's episodes or words that a model predicts without an error.

    Each failed episode is listed by its id, with the step and line of its first failure. For a
    stochastic model, print DATA's likelihood, and its failed and least likely sequences.
    """
    (loaded_model,), paths = source.load_leading_models(arguments)
    if len(paths) != 1:
        raise click.UsageError("specify one data file after the model")
    if hasattr(loaded_model, "score_steps"):
        if loaded_model.signature.symbols:
            sequence_file = SequenceFile.read_symbols(
                paths[0], merge_saved_options(loaded_model, paths[0], read_options)
            )
        else:
            columns = {"observation": getattr(loaded_model, "feature_names_in_", None)}
            sequence_file = SequenceFile.read_numbers(
                paths[0], columns | read_options, numeric_options
            )
        print_likelihood_report(loaded_model, sequence_file, n_worst, max_failures, as_json)
        return
    if numeric_options:
        raise click.UsageError("--ignore and --decimal are for stochastic models")
    loaded_model = require_machine(loaded_model)
    raw_data = read_data_with_warnings(
        paths[0], merge_saved_options(loaded_model, paths[0], read_options)
    )
    model = stringify_symbols(loaded_model, raw_data.observations)
    data = raw_data.from_codes(
        map(str, raw_data.actions),
        map(
            create_label_formatter(raw_data.observations, loaded_model.observations),
            raw_data.observations,
        ),
        raw_data.action_codes,
        raw_data.observation_codes,
        raw_data.offsets,
    )
    failures = describe_failures(model, data, raw_data.origin)
    if unknown_symbols := [
        symbol for symbol in data.observations if symbol not in model.observations
    ]:
        print_warning(
            f"The model never gives these {data.observations.role}s: "
            f"{format_values(unknown_symbols)}"
        )
    correct_count = len(data) - len(failures)
    unit = "episodes" if isinstance(data, Traces) else "words"
    if as_json:
        fields = {
            "score": correct_count / len(data),
            "right": correct_count,
            "total": len(data),
            "unit": unit,
        }
        print_json(fields | {"failures": failures})
    else:
        # Rounded down, so that 100% means all.
        percent = 10_000 * correct_count // len(data) / 100
        print_result(
            f"{percent:.2f}%: {correct_count:,} of {len(data):,} {unit} are predicted without "
            f"an error"
        )
        print_failures(f"Failed {unit}", failures, max_failures)
