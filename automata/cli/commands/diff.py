"""``automata diff``."""

from collections.abc import Sequence
from typing import Any

import click

from automata.cli.data_options import add_data_options, read_data_with_warnings
from automata.cli.model_options import create_output_option, require_diagram_path
from automata.cli.output import ExitStatus, json_option, print_json, print_result, print_warning
from automata.monitoring.comparison import DEFAULT_ALPHA, compare_logs


@click.command("diff")
@click.argument("before_path", metavar="BEFORE")
@click.argument("after_path", metavar="AFTER")
@click.option(
    "--alpha",
    default=DEFAULT_ALPHA,
    show_default=True,
    help="The accepted probability of a difference between two logs of one system.",
)
@click.option("--seed", default=0, show_default=True, help="The seed of the models.")
@create_output_option(require_diagram_path, "Draw the differences: .svg, .png, .pdf or .dot.")
@json_option
@add_data_options
def diff_logs(
    before_path: str,
    after_path: str,
    alpha: float,
    seed: int,
    outputs: Sequence[str],
    as_json: bool,
    read_options: dict[str, Any],
) -> ExitStatus:
    """Report the behaviour that is new, missing, or more or less frequent in the log AFTER.

    Only statistically significant differences are reported, each with its counts and a witness
    episode. The exit status is 1 if there are any. AFTER is read with the options and the message
    templates of BEFORE.
    """
    before = read_data_with_warnings(before_path, read_options)
    after = read_data_with_warnings(after_path, {"read_options": before.read_options})
    comparison = compare_logs(before, after, alpha=alpha, seed=seed)
    try:
        for path in outputs:
            comparison.render(path)
            print_warning(f"Wrote {path}")
    finally:
        if as_json:
            print_json(comparison.to_dict())
        else:
            print_result(str(comparison))
    return ExitStatus.DIFFERENT if comparison.differences else ExitStatus.SUCCESS
