"""``automata infer``."""

from collections.abc import Sequence
from typing import Any

import click

import automata as am
from automata.cli.data_options import add_data_options, read_data_with_warnings
from automata.cli.model_options import WORLD_HELP, machine_output_option, save_and_report
from automata.cli.output import ExitStatus, json_option, progress_option, stop_on_interrupt
from automata.data import Data

_WORLD_EPISODES, _WORLD_LENGTH = 1000, 100


@click.command("infer")
@click.argument("path", metavar="[DATA]", required=False)
@machine_output_option
@json_option
@click.option(
    "-r",
    "--representation",
    "representations",
    multiple=True,
    metavar="NAME",
    help="Search these: pomdp, mealy, diversity, suffix_tree, linear, psr, epsr, all, dfa, moore, "
    "probabilistic_automaton, markov_chain, hidden_automaton. Repeatable.",
)
@click.option("--prove", is_flag=True, help="Search until the model is proved minimal.")
@click.option("--tree", is_flag=True, help="Let suffix trees loop only to ancestors.")
@click.option(
    "--noise/--no-noise",
    default=None,
    help="Require a deterministic model with outliers, or with none. By default the data decides.",
)
@click.option("--max-errors", type=int, metavar="N", help="Let up to N observations be wrong.")
@click.option("--max-size", type=int, metavar="N", help="Fit a model of at most this size.")
@click.option("--effort", type=float, default=1, help="Multiply the work budget.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop with the best model so far.")
@click.option("--seed", type=int, default=0, help="For the search, and for a world's data.")
@click.option("-j", "--jobs", "n_jobs", type=int, default=1, help="Threads; -1 for all.")
@click.option(
    "--held-out/--no-held-out",
    "estimates_accuracy",
    default=None,
    help="Search again to measure accuracy on held-out data. By default on, except with --json.",
)
@progress_option
@click.option("--world", metavar="NAME", help=WORLD_HELP)
@click.option("--episodes", type=int, help=f"To draw from the world.  [default: {_WORLD_EPISODES}]")
@click.option("--length", type=int, help=f"Of each of those episodes.  [default: {_WORLD_LENGTH}]")
@add_data_options
def infer_model(
    path: str | None,
    outputs: Sequence[str],
    as_json: bool,
    representations: Sequence[str],
    estimates_accuracy: bool | None,
    world: str | None,
    episodes: int | None,
    length: int | None,
    read_options: dict[str, Any],
    **search_options: Any,
) -> ExitStatus:
    """Find the model with the shortest description of DATA.

    DATA is an event log, a table of episode, action and observation, a file of labelled words,
    or - for standard input. Ctrl-C stops the search and writes the best model so far.
    """
    data: Data
    if path is not None and world is None:
        if (episodes, length) != (None, None):
            raise click.UsageError("--episodes and --length apply only to --world")
        data = read_data_with_warnings(path, read_options, for_learning=True)
    elif world is not None and path is None:
        if read_options:
            raise click.UsageError("the options that read a file do not apply to --world")
        episodes = _WORLD_EPISODES if episodes is None else episodes
        length = _WORLD_LENGTH if length is None else length
        data = am.worlds.sample(
            am.worlds.by_name(world), episodes, length, seed=search_options["seed"]
        )
    else:
        raise click.UsageError("specify either a data file or --world")
    names = [name.strip() for argument in representations for name in argument.split(",")]
    with stop_on_interrupt() as stop:
        result = am.infer(data, names or None, stop=stop, **search_options)
        if estimates_accuracy is None:
            estimates_accuracy = not as_json
        # `str` estimates the held-out accuracy, which the JSON output then includes too.
        format_result = str if estimates_accuracy else repr
        save_and_report(result, outputs, as_json, stop.is_set(), format_result=format_result)
    return ExitStatus.INTERRUPTED if stop.is_set() else ExitStatus.SUCCESS
