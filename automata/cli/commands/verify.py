"""``automata verify``."""

from collections.abc import Sequence
from typing import Any

import click

from automata import properties
from automata.cli.model_options import ModelSource, add_model_options
from automata.cli.output import ExitStatus, json_option, print_json, print_result
from automata.properties.expressions import parse_step
from automata.properties.selectors import SymbolText
from automata.properties.step_graph import build_step_graph
from automata.runtime.limits import MAX_CONVERTED_SIZE


@click.command("verify")
@click.argument("arguments", metavar="MODEL", nargs=-1)
@click.option("--never", multiple=True, metavar="STEP", help="No run has this step.")
@click.option("--precedes", multiple=True, nargs=2, metavar="A B", help="B occurs only after A.")
@click.option("--reset", metavar="STEP", help="For --precedes: after this step, A is needed again.")
@click.option("--responds", multiple=True, nargs=2, metavar="A B", help="B follows each A.")
@click.option("--within", type=int, metavar="N", help="For --responds: in at most N steps.")
@click.option("--matches", multiple=True, metavar="EXPRESSION", help="Each run matches this.")
@click.option(
    "--never-matches", multiple=True, metavar="EXPRESSION", help="No part of a run matches this."
)
@click.option("--allow-missing", is_flag=True, help="Accept symbols that the model lacks.")
@click.option("--min-probability", default=0.0, help="Ignore less probable transitions.")
@click.option(
    "--max-size", default=MAX_CONVERTED_SIZE, show_default=True, help="Build no more states."
)
@json_option
@add_model_options
def verify_properties(
    arguments: Sequence[str],
    never: Sequence[str],
    precedes: Sequence[tuple[str, str]],
    reset: str | None,
    responds: Sequence[tuple[str, str]],
    within: int | None,
    matches: Sequence[str],
    never_matches: Sequence[str],
    as_json: bool,
    source: ModelSource,
    **options: Any,
) -> ExitStatus:
    """Check properties of a model's runs, and print a shortest counterexample of each.

    A step is a symbol, ACTION/OBSERVATION with . for any, or ~PATTERN for a search in the symbol's
    text. An expression combines steps with | ( ) * + ? {m,n} [a b] [^a b]. Each property option
    may be repeated. The exit status is 1 if a property is violated.
    """
    if not (never or precedes or responds or matches or never_matches):
        raise click.UsageError("specify a property, such as --never STEP")
    if (reset is not None and not precedes) or (within is not None and not responds):
        raise click.UsageError("--reset needs --precedes, and --within needs --responds")
    (model,) = source.load_models(arguments)
    graph = build_step_graph(model, max_states=1)
    symbol_texts = set(map(str, [*graph.actions, *graph.observations]))

    def parse_selector(text: str) -> Any:
        return SymbolText(text) if text in symbol_texts else parse_step(text, {})

    reset_selector = () if reset is None else parse_selector(reset)
    rules = [
        *(properties.never(parse_selector(text)) for text in never),
        *(
            properties.precedes(*map(parse_selector, pair), reset=reset_selector)
            for pair in precedes
        ),
        *(properties.responds(*map(parse_selector, pair), within=within) for pair in responds),
        *map(properties.matches, matches),
        *map(properties.never_matches, never_matches),
    ]
    results = [properties.check_property(model, rule, **options) for rule in rules]
    if as_json:
        print_json({"holds": all(results), "results": [result.to_dict() for result in results]})
    else:
        print_result("\n".join(map(str, results)))
    return ExitStatus.SUCCESS if all(results) else ExitStatus.DIFFERENT
