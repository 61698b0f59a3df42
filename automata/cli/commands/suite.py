"""``automata suite``."""

import sys
from collections.abc import Sequence

import click

from automata import active
from automata.cli.model_options import (
    ModelSource,
    add_model_options,
    create_output_option,
    require_data_path,
)
from automata.cli.output import print_warning
from automata.cli.sul_options import ORACLE_HELP
from automata.data.io.write import write_data, write_stream


@click.command("suite")
@click.argument("arguments", metavar="[MODEL]", nargs=-1)
@create_output_option(require_data_path, "Write the tests here, as data; by default print them.")
@click.option("--oracle", multiple=True, metavar="NAME", help=f"{ORACLE_HELP}  [default: wp:1]")
@click.option("--seed", type=int, default=0, help="For random tests.")
@add_model_options
def write_suite(
    arguments: Sequence[str],
    outputs: Sequence[str],
    oracle: Sequence[str],
    seed: int,
    source: ModelSource,
) -> None:
    """Write a test suite for MODEL, with the expected outputs."""
    (model,) = source.load_machines(arguments)
    tests = active.suite(model, oracle or None, seed=seed)
    for path in outputs:
        write_data(tests, path)
        print_warning(f"Wrote {path}: {len(tests):,} tests, {tests.n_steps:,} steps")
    if not outputs:
        write_stream(tests, sys.stdout.buffer)
