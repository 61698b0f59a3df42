"""``automata solve``."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

import click

from automata import control, formats
from automata.cli.model_options import create_output_option, require_model_path, save_outputs
from automata.cli.output import (
    ExitStatus,
    json_option,
    print_json,
    print_result,
    print_warning,
    progress_option,
    stop_on_interrupt,
)
from automata.draw.labels import escape_unprintable
from automata.runtime.errors import AutomataError
from automata.stochastic import POMDP

_STOP_MESSAGES = {
    "precision": "the bounds are within the precision",
    "timeout": "time ran out; a longer --timeout narrows the bounds",
    "interrupt": "interrupted",
    "memory": "the search reached its limit of memory",
}


@click.command("solve")
@click.argument("path", metavar="FILE")
@create_output_option(require_model_path, "Write the policy: .json, .dot, .svg, .png or .pdf.")
@json_option
@click.option("--precision", type=float, default=1e-3, help="Stop at this gap.  [default: 0.001]")
@click.option("--timeout", type=float, default=10.0, metavar="SECONDS", help="[default: 10]")
@click.option("--discount", type=float, help="Instead of the file's own.")
@click.option(
    "-n", "--episodes", type=click.IntRange(2), metavar="N", help="Also run the policy N times."
)
@click.option("--seed", type=int, default=0, help="For the search and the simulation.")
@progress_option
@click.option("--model-encoding", metavar="NAME", help="Of the file; by default UTF-8.")
def solve_pomdp(
    path: str,
    outputs: Sequence[str],
    as_json: bool,
    episodes: int | None,
    model_encoding: str | None,
    **solver_options: Any,
) -> ExitStatus:
    """Find a policy for the POMDP in FILE, and bounds on the best return.

    FILE is a .pomdp file or a saved POMDP. Ctrl-C stops the search and writes the policy so far.
    """
    model = formats.load(path, encoding=model_encoding)
    if not isinstance(model, POMDP):
        raise AutomataError(
            f"solve needs a POMDP with probabilities and rewards, such as a .pomdp file, but the "
            f"type of {path} is {model.representation}"
        )
    with stop_on_interrupt() as stop:
        policy = control.solve(model, stop=stop, **solver_options)
    if stop.is_set():
        print_warning("Interrupted; this is the best policy so far.")
    report: dict[str, Any] = {
        "lower_bound": policy.lower_bound,
        "upper_bound": policy.upper_bound,
        "first_action": policy.action(model.start),
        "vectors": len(policy.vectors),
        "stopped_by": policy.stopped_by,
    }
    try:
        save_outputs(policy, outputs)
        if episodes and not stop.is_set():
            returns = policy.simulate(episodes, seed=solver_options["seed"])
            standard_error = returns.std(ddof=1) / math.sqrt(episodes)
            report |= {
                "simulated_mean": float(returns.mean()),
                "standard_error": float(standard_error),
            }
    finally:
        if as_json:
            print_json(report)
        else:
            print_result(_format_report(report))
    return ExitStatus.INTERRUPTED if stop.is_set() else ExitStatus.SUCCESS


def _format_report(report: dict[str, Any]) -> str:
    # Round outwards, so that the printed values are still bounds.
    lower_bound = Context(7, ROUND_FLOOR).create_decimal(report["lower_bound"])
    upper_bound = Context(7, ROUND_CEILING).create_decimal(report["upper_bound"])
    lines = [
        f"Best return   between {lower_bound:g} and {upper_bound:g}",
        f"First action  {escape_unprintable(report['first_action'])}",
        f"Policy        {report['vectors']:,} vectors",
        f"Stopped       {_STOP_MESSAGES[report['stopped_by']]}",
    ]
    if "simulated_mean" in report:
        mean, standard_error = report["simulated_mean"], report["standard_error"]
        lines.append(f"Simulated     {mean:.5g} ± {standard_error:.2g} (one standard error)")
    return "\n".join(lines)
