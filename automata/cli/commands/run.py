"""``automata run``."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import starmap
from typing import Any

import click

from automata.cli.data_options import add_data_options, merge_saved_options, warn_unmatched_lines
from automata.cli.model_options import ModelSource, add_model_options, parse_word
from automata.cli.output import GUESS_MARK, json_option, print_json, print_result
from automata.cli.stochastic_run import parse_steps, print_path
from automata.data import Alphabet, Symbol, read_data
from automata.data.io.abbadingo import format_distinct_symbols
from automata.draw.labels import escape_unprintable
from automata.machines import Machine, Moore, System
from automata.machines.base import require_machine
from automata.runtime.errors import AutomataError


@click.command("run")
@click.argument("arguments", metavar="MODEL [ACTION]...", nargs=-1)
@click.option(
    "--words", "words_path", metavar="FILE", help="Run every word or episode in a file of data."
)
@json_option
@add_model_options
@add_data_options
def run_model(
    arguments: Sequence[str],
    words_path: str | None,
    as_json: bool,
    source: ModelSource,
    read_options: dict[str, Any],
) -> None:
    """Print a model's outputs for a sequence of actions.

    A system prints each action with its observation, and a classifier the label of the word.
    (guess) marks an output that depends on a transition with no support in the data.

    A stochastic automaton prints each action's most probable observation, its probability and the
    alternatives; ACTION/OBSERVATION selects another. A model of events prints each event's
    probability, and the distribution of the next event.
    """
    (model,), texts = source.load_leading_models(arguments)
    is_stochastic = hasattr(model, "has_ends")
    if is_stochastic:
        symbols, actions, _ = model.signature
        inputs = actions or symbols
        is_system = bool(actions)
    else:
        inputs = require_machine(model).actions
        is_system = isinstance(model, System)
    if words_path is None:
        if read_options:
            raise click.UsageError("the options that read data apply only to --words")
        if not texts and is_system:
            raise click.UsageError(
                f"specify at least one action: {', '.join(map(escape_unprintable, inputs[:12]))}"
            )
        if is_stochastic:
            print_path(model, parse_steps(model, texts), as_json)
        else:
            _print_outputs(model, parse_word(inputs, texts), as_json, _format_row)
        return
    if texts:
        raise click.UsageError("specify either actions or --words")
    read_options = merge_saved_options(model, words_path, read_options)
    data = read_data(words_path, keep_unlabelled=True, **read_options)
    warn_unmatched_lines(data)
    action_texts = Alphabet(format_distinct_symbols(inputs), "action")
    format_row = cache(_format_row)
    for index in range(len(data)):
        if index and (is_system or is_stochastic) and not as_json:
            print_result("")
        try:
            word: list[Symbol] = list(map(str, data.word(index)))
            if not inputs.has_character_classes:
                word = inputs.decode(action_texts.encode(word))
            if is_stochastic:
                print_path(model, word, as_json)
            else:
                _print_outputs(model, word, as_json, format_row)
        except AutomataError as error:
            raise AutomataError(f"{words_path}, word {index + 1}: {error}") from None


def _print_outputs(
    model: Machine, word: list[Symbol], as_json: bool, format_row: Callable[..., str]
) -> None:
    fields: dict[str, Any] = {"actions": word}
    if isinstance(model, Moore):
        fields |= {"label": model.classify(word), "guess": model.rests_on_guess(word)}
        rows = [(fields["label"], fields["guess"])]
    else:
        assert isinstance(model, System)
        fields |= {"observations": model.run(word), "guesses": model.guesses(word)}
        rows = list(zip(*fields.values(), strict=True))
    if as_json:
        print_json(fields)
    elif rows:
        print_result("\n".join(starmap(format_row, rows)))


def _format_row(*row: Symbol) -> str:
    *symbols, is_guess = row
    cells = list(map(escape_unprintable, symbols))
    if is_guess:
        cells.append(GUESS_MARK)
    return "\t".join(cells)
