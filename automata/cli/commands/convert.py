"""``automata convert``."""

from collections.abc import Sequence

import click

from automata import formats
from automata.cli.model_options import (
    ModelSource,
    add_model_options,
    create_output_option,
    save_outputs,
)
from automata.cli.output import json_option, print_json, print_result
from automata.formats.dispatch import generate_json_lines
from automata.machines import MACHINE_TYPES, Machine, convert
from automata.machines.base import require_machine
from automata.machines.nfa import determinize_if_nfa
from automata.runtime.limits import MAX_CONVERTED_SIZE


@click.command("convert")
@click.argument("arguments", metavar="MODEL", nargs=-1)
@create_output_option(
    formats.require_savable, "Write the model or its diagram, by extension. May be repeated."
)
@click.option(
    "--to",
    "representation",
    type=click.Choice([*MACHINE_TYPES, "product"]),
    help="The new representation.",
)
@click.option("--minimize", is_flag=True, help="Merge equivalent nodes.")
@click.option("--tree", is_flag=True, help="Unroll a suffix tree, so it loops only to ancestors.")
@click.option(
    "--max-size", default=MAX_CONVERTED_SIZE, show_default=True, help="Build no more nodes."
)
@json_option
@add_model_options
def convert_model(
    arguments: Sequence[str],
    outputs: Sequence[str],
    representation: str | None,
    minimize: bool,
    tree: bool,
    max_size: int,
    as_json: bool,
    source: ModelSource,
) -> None:
    """Change a model's representation or file format. Without -o, print it as JSON."""
    (model,) = source.load_models(arguments, determinize=False)
    if minimize or representation:
        model = determinize_if_nfa(model, max_size)
    if minimize:
        model = require_machine(model).minimize()
    if representation or tree:
        representation = representation or model.representation
        model = convert(require_machine(model), representation, tree=tree, max_size=max_size)
    save_outputs(model, outputs)
    if not outputs:
        print_result("\n".join(generate_json_lines(model)))
    elif not isinstance(model, Machine):
        if as_json:
            print_json({"representation": model.representation})
        else:
            print_result(repr(model))
    elif as_json:
        print_json({"representation": model.representation, "size": model.size, "bits": model.bits})
    else:
        print_result(f"{model.representation}: {model.size_text}, {model.bits:,} bits")
