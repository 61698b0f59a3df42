"""``automata learn``."""

from collections.abc import Sequence
from typing import Any

import click

from automata import active, formats
from automata.active.learners import ALGORITHMS
from automata.active.learning import REPRESENTATIONS
from automata.active.line_protocol import LineSystem
from automata.active.stochastic_learner import TOLERANCES
from automata.cli.data_options import add_data_options, read_data_with_warnings
from automata.cli.model_options import (
    declare_output_file,
    machine_output_option,
    require_model_path,
    save_and_report,
)
from automata.cli.output import ExitStatus, json_option
from automata.cli.sul_options import (
    SULSource,
    add_experiment_options,
    add_sul_options,
    parse_actions,
    stop_on_signals,
)
from automata.data import Alphabet, Data
from automata.machines import DFA, Machine
from automata.machines.base import require_machine


@click.command("learn")
@click.argument("program", metavar="[-- COMMAND...]", nargs=-1)
@click.option("-a", "--actions", multiple=True, metavar="A,B,C", help="The actions; repeatable.")
@click.option("--actions-file", metavar="FILE", help="The actions, one on each line.")
@machine_output_option
@json_option
@click.option("--algorithm", type=click.Choice(list(ALGORITHMS)), default="lsharp")
@click.option("-r", "--representation", type=click.Choice(REPRESENTATIONS))
@click.option(
    "--reference", "reference_path", metavar="MODEL", help="An older model; lists what changed."
)
@click.option("--no-reset", is_flag=True, help="Learn from one continuing run.")
@click.option("--data", "data_path", metavar="FILE", help="Recorded runs, which save queries.")
@click.option(
    "--journal",
    metavar="FILE",
    type=declare_output_file,
    help="Log every query here, and resume from it.",
)
@click.option("--max-states", type=int, default=10_000, metavar="N", help="Stop at this size.")
@click.option("--retries", type=int, default=60, help="The maximum repetitions in a vote.")
@click.option("--confidence", type=float, help="For random outputs.  [default: 0.95]")
@click.option("--tolerance", type=float, help="The error allowed in a probability.")
@click.option("-j", "--jobs", "n_jobs", type=int, default=1, help="Instances; -1 for one per CPU.")
@add_experiment_options
@add_sul_options
@add_data_options
def learn_model(
    program: Sequence[str],
    actions: Sequence[str],
    actions_file: str | None,
    outputs: Sequence[str],
    as_json: bool,
    reference_path: str | None,
    no_reset: bool,
    data_path: str | None,
    source: SULSource,
    read_options: dict[str, Any],
    **options: Any,
) -> ExitStatus:
    """Learn the model of a program by active learning.

    The program gets each action as a line on standard input, and must print one line in reply,
    unless --prompt or --pause ends its replies. --connect learns a TCP server instead.
    Ctrl-C or SIGTERM stops the learner and writes the best model so far.

    \b
    Try:  automata learn -a a,b -- sed -u -n 'x;p'
    """
    if read_options and data_path is None:
        raise click.UsageError("the options that read data apply only to --data")
    if options["representation"] in TOLERANCES:
        for path in outputs:
            require_model_path(path)
    reference = None if reference_path is None else require_machine(formats.load(reference_path))
    if options["representation"] is None and isinstance(reference, DFA):
        options["representation"] = "dfa"
    system = source.create_system(program, is_acceptor=options["representation"] == "dfa")
    if reference is not None:
        if not isinstance(system, Machine):
            # A program's actions and replies are text, except for the booleans of an acceptor.
            reference = reference.map_symbols(
                str, None if options["representation"] == "dfa" else str
            )
        options["reference"] = reference
    inputs = parse_actions(actions, actions_file, system)
    data = (
        None
        if data_path is None
        else _match_data(read_data_with_warnings(data_path, read_options), system)
    )
    with stop_on_signals() as stop:
        result = active.learn(system, inputs, reset=not no_reset, data=data, stop=stop, **options)
        save_and_report(result, outputs, as_json, stop.is_set())
    return ExitStatus.INTERRUPTED if stop.is_set() else ExitStatus.SUCCESS


def _match_data(data: Data, system: LineSystem | Machine) -> Data:
    """Map the symbols of `data` to those of a simulated model that have the same text."""
    if not isinstance(system, Machine):
        return data

    def match_symbols(alphabet: Alphabet, model_alphabet: Alphabet) -> list[Any]:
        by_text = {str(symbol): symbol for symbol in model_alphabet}
        return [by_text.get(str(symbol), symbol) for symbol in alphabet]

    alphabets = (
        match_symbols(data.actions, system.actions),
        match_symbols(data.observations, system.observations),
    )
    return data.from_codes(*alphabets, data.action_codes, data.observation_codes, data.offsets)
