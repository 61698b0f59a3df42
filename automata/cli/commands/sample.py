"""``automata sample``."""

import sys
from collections.abc import Sequence

import click

from automata import worlds
from automata.cli.model_options import (
    ModelSource,
    add_model_options,
    create_output_option,
)
from automata.cli.output import print_warning
from automata.data import Alphabet, write_data
from automata.data.io.read import DATA_FORMATS
from automata.data.io.write import get_output_format, write_stream
from automata.machines.base import require_machine
from automata.runtime.files import require_writable
lazy from automata.cli.sequence_io import convert_batch, save_numbers

_DEFAULT_LENGTH = 20


@click.command("sample", context_settings={"show_default": True})
@click.argument("arguments", metavar="MODEL", nargs=-1)
@create_output_option(
    require_writable, "Write .csv, .tsv, .jsonl, .xlsx, .xes or .txt. May be repeated."
)
@click.option("-n", "--episodes", default=100, help="How many episodes or words.")
@click.option(
    "--length",
    type=int,
    help=f"Of each episode, or a word's maximum.  [default: {_DEFAULT_LENGTH}, or to its end if "
    f"the model has ends]",
)
@click.option("--seed", default=0, help="For the random actions.")
@click.option(
    "--format", "file_format", type=click.Choice(DATA_FORMATS), help="Instead of the extension's."
)
@click.option("--json", "file_format", flag_value="jsonl", help="The same as --format jsonl.")
@add_model_options
def sample_model(
    arguments: Sequence[str],
    outputs: Sequence[str],
    episodes: int,
    length: int | None,
    seed: int,
    file_format: str | None,
    source: ModelSource,
) -> None:
    """Record a model's outputs for random actions, or draw from a stochastic model.

    Without -o, print a system's traces as CSV and a classifier's words in the Abbadingo format.
    Events whose names contain spaces are printed as CSV.
    """
    for path in outputs:
        get_output_format(path, file_format)
    (model,) = source.load_models(arguments)
    if hasattr(model, "score_steps"):
        batch = model._sample_batch(episodes, length, seed)
        has_ends = getattr(model, "has_ends", False)
        if has_ends and (truncated_count := int((batch.lengths == length).sum())):
            print_warning(
                f"Note: {truncated_count:,} of {len(batch):,} sequences reached --length {length} "
                f"and may be truncated."
            )
        if not batch.symbols:
            save_numbers(batch, getattr(model, "feature_names_in_", None), outputs, file_format)
            return
        data = convert_batch(batch)
        if not (file_format or outputs or batch.actions) and _has_whitespace(batch.symbols):
            # Abbadingo separates symbols by spaces, and CSV has no row for an empty sequence.
            file_format = "csv" if batch.lengths.all() else "jsonl"
    else:
        length = _DEFAULT_LENGTH if length is None else length
        data = worlds.sample(require_machine(model), episodes, length, seed=seed)
    if not outputs:
        write_stream(data, sys.stdout.buffer, file_format)
    for path in outputs:
        write_data(data, path, format=file_format)
        print_warning(f"Wrote {path}")


def _has_whitespace(symbols: Alphabet) -> bool:
    return any(str(symbol).split() != [str(symbol)] for symbol in symbols)
