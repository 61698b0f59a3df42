"""``automata sizes``."""

from collections.abc import Sequence

import click

from automata.cli.model_options import ModelSource, add_model_options
from automata.cli.output import json_option, print_json, print_result
from automata.search.size_report import DEFAULT_MAX_SIZE, sizes


@click.command("sizes", context_settings={"show_default": True})
@click.argument("arguments", metavar="MODEL", nargs=-1)
@click.option("--tree", is_flag=True, help="Allow a suffix tree to loop only to ancestors.")
@click.option("--effort", default=1.0, help="Multiplies the search for a suffix tree; 0 skips it.")
@click.option("--max-size", default=DEFAULT_MAX_SIZE, help="Build no more nodes.")
@json_option
@add_model_options
def print_sizes(
    arguments: Sequence[str],
    tree: bool,
    effort: float,
    max_size: int,
    as_json: bool,
    source: ModelSource,
) -> None:
    """Print a model's minimal size in each representation, exact or as a bound."""
    (model,) = source.load_machines(arguments)
    size_report = sizes(model, tree=tree, effort=effort, max_size=max_size)
    if as_json:
        print_json(size_report.to_dict())
    else:
        print_result(repr(size_report))
