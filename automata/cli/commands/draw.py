"""``automata draw``."""

from collections.abc import Sequence
from typing import Any

import click

from automata.cli.model_options import (
    ModelSource,
    add_model_options,
    create_output_option,
    parse_word,
    require_diagram_path,
)
from automata.cli.output import print_result, print_warning
from automata.cli.stochastic_run import parse_steps
from automata.draw import View
from automata.draw.drawable import require_drawable
from automata.machines.base import require_machine


@click.command("draw", context_settings={"show_default": True})
@click.argument("arguments", metavar="MODEL", nargs=-1)
@create_output_option(
    require_diagram_path, "Write .svg, .png, .pdf, .dot or .mmd. May be repeated."
)
@click.option("--focus", metavar="STATE", help="Show only the states near this one.")
@click.option("--radius", default=View.radius, help="The maximum distance from --focus, in edges.")
@click.option("--hide-loops", is_flag=True, help="Leave out self-loops.")
@click.option("--hide-sink/--show-sink", default=None, help="Leave out states that no edge leaves.")
@click.option("--hide-guesses/--show-guesses", default=None, help="The edges that no data used.")
@click.option("--counts/--no-counts", default=True, help="Show each edge's training steps.")
@click.option("--durations/--no-durations", default=True, help="Show each edge's median time.")
@click.option("--widths/--no-widths", default=True, help="Scale line widths by those counts.")
@click.option("--highlight", multiple=True, metavar="ACTIONS", help="Colour the path of a word.")
@click.option("--label-width", default=View.label_width, help="Shorten longer symbols; 0 never.")
@click.option(
    "--min-support", type=int, metavar="N", help="Hide edges with fewer training steps; 1 for all."
)
@click.option("--min-probability", type=float, metavar="P", help="Hide less probable edges.")
@click.option("--max-states", type=int, metavar="N", help="Show at most this many states.")
@click.option("--max-arrows", type=int, metavar="N", help="Show at most this many edges.")
@add_model_options
def draw_model(
    arguments: Sequence[str],
    outputs: Sequence[str],
    highlight: Sequence[str],
    source: ModelSource,
    **view_options: Any,
) -> None:
    """Draw a model. Without -o, print the diagram's DOT source.

    A large learned model is reduced to the paths that carry most of its data, unless a limit or a
    threshold is given.
    """
    (model,) = source.load_models(arguments, determinize=bool(highlight))
    require_drawable(model)
    view_options = {name: value for name, value in view_options.items() if value is not None}
    if highlight and getattr(model, "representation", None) in ("hidden_automaton", "mixture"):
        raise click.UsageError("--highlight needs a single path, which hidden states do not have")
    if highlight and hasattr(model, "has_ends"):
        view_options["highlight"] = parse_steps(model, highlight)
    elif highlight:
        view_options["highlight"] = parse_word(require_machine(model).actions, highlight)
    diagram = model.to_graphviz(**view_options)
    for message in diagram.notes:
        print_warning(message)
    if not outputs:
        print_result(diagram.source.rstrip())
    for path in outputs:
        model.render(path, **view_options)
        print_warning(f"Wrote {path}")
