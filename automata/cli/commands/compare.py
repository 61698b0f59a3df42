"""``automata compare``."""

from collections.abc import Sequence
from typing import Any

import click

from automata.cli.model_options import (
    ModelSource,
    add_model_options,
    create_output_option,
    parse_word,
    require_diagram_path,
    stringify_action,
    stringify_symbols,
)
from automata.cli.output import (
    GUESS_MARK,
    ExitStatus,
    format_shell_word,
    json_option,
    print_json,
    print_result,
    print_warning,
)
from automata.data import Symbol
from automata.data.io.read import FORMAT_OF_EXTENSION
from automata.draw.labels import escape_unprintable
from automata.machines import DFA, UNDEFINED, Difference, Machine
from automata.machines.alphabet_checks import ActionMismatchError, split_character_classes
from automata.machines.equivalence import get_last_output
from automata.runtime.errors import AutomataError
from automata.runtime.files import get_extension
from automata.runtime.limits import MAX_CONVERTED_SIZE

_LOG_EXTENSIONS = {*FORMAT_OF_EXTENSION, ".log"} - {".json"}


@click.command("compare")
@click.argument("arguments", metavar="MODEL MODEL", nargs=-1)
@click.option("--actions", multiple=True, help="Compare only on these actions. May be repeated.")
@click.option("--common-actions", is_flag=True, help="Compare on the actions that both have.")
@click.option(
    "--max-size", default=MAX_CONVERTED_SIZE, show_default=True, help="Build no more states."
)
@create_output_option(require_diagram_path, "Draw where they differ: .svg, .png, .pdf or .dot.")
@json_option
@add_model_options
def compare_models(
    arguments: Sequence[str],
    actions: Sequence[str],
    common_actions: bool,
    max_size: int,
    outputs: Sequence[str],
    as_json: bool,
    source: ModelSource,
) -> ExitStatus:
    """Test two models for equivalence, or print a shortest counterexample.

    The exit status is 1 if they differ. (guess) marks an output that depends on a transition with
    no support in the data, so more data may remove the difference.

    For two logs, use 'automata diff': models that were inferred from two logs of one system
    usually differ by chance.
    """
    for path in arguments:
        if get_extension(path) in _LOG_EXTENSIONS:
            raise AutomataError(
                f"{path} is a log, not a model; compare two logs with 'automata diff BEFORE "
                f"AFTER', or a model and a log with 'automata score MODEL DATA'"
            )
    left_model, right_model = source.load_machines(arguments, 2)
    names = [*arguments, *source.world_names]
    left_model, right_model = (
        model.map_symbols(stringify_action) for model in (left_model, right_model)
    )
    all_actions = split_character_classes([*left_model.actions, *right_model.actions])
    selected_actions = parse_word(all_actions, actions) if actions else None
    if common_actions:
        selected_actions = [
            action
            for action in selected_actions or all_actions
            if action in left_model.actions and action in right_model.actions
        ]
        if not selected_actions:
            raise AutomataError("the models have no action in common")
    # stringify_symbols returns a Moore machine, which no longer rejects on a missing action.
    left_model, right_model = (
        model.extend_actions(all_actions) if isinstance(model, DFA) else model
        for model in (left_model, right_model)
    )
    left, right = (
        stringify_symbols(left_model, right_model.observations),
        stringify_symbols(right_model, left_model.observations),
    )
    try:
        difference = Difference(
            left, right, actions=selected_actions, max_size=max_size, titles=names
        )
    except ActionMismatchError as error:
        raise AutomataError(f"{error}, with --actions or --common-actions") from None
    for path in outputs:
        difference.render(path)
        print_warning(f"Wrote {path}")
    if (word := difference.word) is None:
        if as_json:
            print_json({"equivalent": True})
        else:
            print_result("The models are equivalent.")
        return ExitStatus.SUCCESS
    last_outputs = [
        {"model": name} | _describe_last_output(model, word)
        for name, model in zip(names, (left, right), strict=True)
    ]
    if as_json:
        print_json({"equivalent": False, "counterexample": word, "answers": last_outputs})
        return ExitStatus.DIFFERENT
    print_result(f"The models differ after: {format_shell_word(word)}")
    for last_output in last_outputs:
        text = (
            escape_unprintable(last_output["answer"]) if last_output["defined"] else "(undefined)"
        )
        guess_suffix = f" {GUESS_MARK}" if last_output["guess"] else ""
        print_result(f"  {last_output['model']}: {text}{guess_suffix}")
    if any(last_output["guess"] for last_output in last_outputs):
        print_warning("Note: to test whether two logs support a difference, use 'automata diff'.")
    return ExitStatus.DIFFERENT


def _describe_last_output(model: Machine, word: Sequence[Symbol]) -> dict[str, Any]:
    if (last_output := get_last_output(model, word)) is UNDEFINED:
        return {"defined": False, "answer": None, "guess": False}
    return {"defined": True, "answer": last_output, "guess": model.rests_on_guess(word)}
