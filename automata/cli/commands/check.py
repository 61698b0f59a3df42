"""``automata check``."""

from collections.abc import Sequence
from typing import Any

import click

from automata import active, formats
from automata.cli.model_options import add_load_options, stringify_action, stringify_symbols
from automata.cli.output import ExitStatus, json_option, print_error, print_json, print_result
from automata.cli.sul_options import (
    SULSource,
    add_experiment_options,
    add_sul_options,
    stop_on_signals,
)
from automata.machines import DFA, Machine
from automata.machines.base import require_machine
from automata.machines.nfa import determinize_if_nfa


@click.command("check")
@click.argument("path", metavar="MODEL")
@click.argument("program", metavar="[-- COMMAND...]", nargs=-1)
@json_option
@click.option(
    "--retries", type=int, default=0, help="Repeat a failed test up to this often, and vote."
)
@add_experiment_options
@add_sul_options
@add_load_options
def check_conformance(
    path: str,
    program: Sequence[str],
    as_json: bool,
    source: SULSource,
    load_options: dict[str, Any],
    **options: Any,
) -> ExitStatus:
    """Test whether a program conforms to MODEL.

    The program uses the line protocol of learn. The exit status is 1 if there is a counterexample,
    and 2 if a budget is exhausted before the tests finish.
    """
    model = require_machine(determinize_if_nfa(formats.load(path, **load_options)))
    system = source.create_system(program, is_acceptor=isinstance(model, DFA))
    if isinstance(system, Machine):
        system, model = (
            stringify_symbols(system, model.observations),
            stringify_symbols(model, system.observations),
        )
    elif not isinstance(model, DFA):
        model = model.map_symbols(stringify_action, str)
    with stop_on_signals() as stop:
        conformance = active.check(model, system, stop=stop, **options)
        if as_json:
            print_json(conformance.to_dict())
        else:
            print_result(str(conformance))
    if conformance.counterexample is not None:
        return ExitStatus.DIFFERENT
    if stop.is_set():
        return ExitStatus.INTERRUPTED
    if not conformance:
        print_error("the tests did not finish; raise the budget, or choose fewer with --oracle")
    return ExitStatus.SUCCESS if conformance else ExitStatus.INVALID_INPUT
