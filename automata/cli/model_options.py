"""Options that load and save models, and the matching of command-line text to symbols."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import click

from automata import formats, worlds
from automata.cli.output import print_json, print_result, print_warning
from automata.data import Alphabet, CharacterClass, Symbol
from automata.data.io.abbadingo import format_distinct_symbols
from automata.data.io.write import get_output_format
from automata.draw.image_formats import DIAGRAM_FORMATS, IMAGE_FORMATS, get_diagram_format
from automata.formats.dot.aalpy_labels import AalpySymbolError
from automata.formats.edge_labels import EDGE_LABEL_MODES
from automata.formats.registry import WRITERS, Savable
from automata.machines import Machine, Moore, convert
from automata.machines.base import require_machine
from automata.machines.moore import has_boolean_labels
from automata.machines.nfa import determinize_if_nfa
from automata.runtime.errors import AutomataError, format_values
from automata.runtime.files import get_extension, require_writable, to_path
from automata.runtime.overwrite_guard import declare_output

type Callback = Callable[..., Any]

WORLD_HELP = f"A built-in system instead of a file, such as register:4: {', '.join(worlds.WORLDS)}."

_BOOLEAN_TEXTS = {
    "1": "True",
    "true": "True",
    "+": "True",
    "0": "False",
    "false": "False",
    "-": "False",
}


@dataclass(frozen=True)
class ModelSource:
    """The options that select and load a command's models."""

    world_names: Sequence[str]
    load_options: dict[str, Any]

    def load_leading_machines(
        self, arguments: Sequence[str], count: int = 1
    ) -> tuple[list[Machine], list[str]]:
        """Load `count` machines from `arguments`, then worlds; also return the other arguments."""
        models, remaining_arguments = self.load_leading_models(arguments, count)
        return list(map(require_machine, models)), remaining_arguments

    def load_leading_models(
        self, arguments: Sequence[str], count: int = 1, *, determinize: bool = True
    ) -> tuple[list[Any], list[str]]:
        """Like `load_leading_machines`, for models of any type; by default an NFA becomes a DFA."""
        n_files = count - len(self.world_names)
        if not 0 <= n_files <= len(arguments):
            expected = "one model: a file or" if count == 1 else f"{count} models: files or"
            raise click.UsageError(f"specify {expected} --world", click.get_current_context())
        file_models = [formats.load(path, **self.load_options) for path in arguments[:n_files]]
        if determinize:
            file_models = list(map(determinize_if_nfa, file_models))
        return [*file_models, *map(worlds.by_name, self.world_names)], list(arguments[n_files:])

    def load_machines(self, arguments: Sequence[str], count: int = 1) -> list[Machine]:
        """Load `count` machines, and reject any further argument."""
        return list(map(require_machine, self.load_models(arguments, count)))

    def load_models(
        self, arguments: Sequence[str], count: int = 1, *, determinize: bool = True
    ) -> list[Any]:
        """Like `load_machines`, for models of any type."""
        if extra_arguments := arguments[max(0, count - len(self.world_names)) :]:
            raise click.UsageError(
                f"unexpected argument {extra_arguments[0]!r}", click.get_current_context()
            )
        return self.load_leading_models(arguments, count, determinize=determinize)[0]


def add_model_options(callback: Callback) -> Callback:
    """Add the options that select and load models; `callback` gets them as `source`."""

    @click.option("--world", "world_names", multiple=True, metavar="NAME", help=WORLD_HELP)
    @add_load_options
    @functools.wraps(callback)
    def collect_options(
        world_names: Sequence[str], load_options: dict[str, Any], **kwargs: Any
    ) -> Any:
        return callback(source=ModelSource(world_names, load_options), **kwargs)

    return collect_options


def add_load_options(callback: Callback) -> Callback:
    """Add the options of `load`; `callback` gets them as `load_options`."""

    @click.option(
        "--read-as",
        type=click.Choice(["mealy", "dfa", "nfa", "moore", "pomdp", "probabilistic_automaton"]),
        help="The representation of another tool's file, if it cannot be detected.",
    )
    @click.option("--start", metavar="STATE", help="The start state in another tool's file.")
    @click.option(
        "--edge-labels",
        type=click.Choice(EDGE_LABEL_MODES),
        help="Read another tool's ambiguous labels as text, comma-separated lists or OpenFst ids.",
    )
    @click.option("--model-encoding", metavar="NAME", help="Of the model file; by default UTF-8.")
    @functools.wraps(callback)
    def collect_options(
        read_as: str | None,
        start: str | None,
        edge_labels: str | None,
        model_encoding: str | None,
        **kwargs: Any,
    ) -> Any:
        load_options = {
            "representation": read_as,
            "start": start,
            "edge_labels": edge_labels,
            "encoding": model_encoding,
        }
        return callback(load_options=load_options, **kwargs)

    return collect_options


def declare_output_file(path: str) -> str:
    """Declare `path` to the overwrite guard; the ``type`` of each option that names an output."""
    declare_output(to_path(path), path)
    return path


def create_output_option(
    validate_path: Callable[[str], object], help_text: str
) -> Callable[[Callback], Callback]:
    """Return a repeatable ``-o`` option that calls `validate_path` before the command starts."""

    def validate_paths(
        _: click.Context, __: click.Parameter, paths: Sequence[str]
    ) -> Sequence[str]:
        for path in paths:
            validate_path(path)
        return paths

    return click.option(
        "-o",
        "--output",
        "outputs",
        multiple=True,
        metavar="FILE",
        type=declare_output_file,
        callback=validate_paths,
        help=help_text,
    )


def require_model_path(path: str, extra_extensions: Sequence[str] = ()) -> None:
    """Raise unless a model that is not a deterministic machine can be saved to `path`."""
    if get_extension(path) not in (extensions := (".json", *DIAGRAM_FORMATS, *extra_extensions)):
        raise AutomataError(
            f"cannot save to {path}: the name must end in one of {format_values(extensions)}"
        )
    require_writable(path)


def _require_machine_path(path: str) -> None:
    formats.require_savable(path)
    writer = WRITERS.get(get_extension(path))
    if writer is not None and not (writer.requires_machine or writer.accepts_machine):
        raise AutomataError(f"cannot save a deterministic machine to {path}; use .json or .dot")


machine_output_option = create_output_option(
    _require_machine_path,
    "Write the model: .json, .dot, .svg, .png, .pdf, .graphml, .mmd or .att. May be repeated.",
)


def save_outputs(model: Savable, paths: Iterable[str]) -> None:
    """Save `model` to each of `paths`, images last, and then raise the first error."""
    errors: list[AutomataError] = []
    for path in sorted(paths, key=lambda path: get_extension(path) in IMAGE_FORMATS):
        try:
            formats.save(model, path)
            print_warning(f"Wrote {path}")
        except AalpySymbolError as error:
            errors.append(error)
            # This is detected only after learning, and must not lose the model.
            if not os.path.lexists(fallback_path := to_path(path).with_suffix(".gv")):
                formats.save(model, fallback_path)
                print_warning(f"Wrote {fallback_path} instead of {path}")
        except AutomataError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def save_and_report(
    result: Any,
    paths: Iterable[str],
    as_json: bool,
    is_interrupted: bool,
    *,
    format_result: Callable[[Any], str] = str,
) -> None:
    """Save ``result.model`` before printing `result`, so that a broken pipe cannot lose it."""
    if is_interrupted:
        print_warning("Interrupted; this is the best model so far. Ctrl-C again abandons it.")
    try:
        save_outputs(result.model, paths)
    finally:
        report = format_result(result)
        if as_json:
            print_json(result.to_dict())
        else:
            print_result(report)


def require_diagram_path(path: str) -> None:
    """Raise unless `path` is writable and has the extension of a diagram format."""
    get_diagram_format(path)
    require_writable(path)


def require_data_path(path: str) -> None:
    """Raise unless `path` is writable and has the extension of a data format."""
    get_output_format(path, None)
    require_writable(path)


def parse_word(actions: Alphabet, texts: Sequence[str]) -> list[Symbol]:
    """Parse `texts` as a word over `actions`. One-character actions need no separators."""
    if actions.has_character_classes:
        word = [part for text in texts for part in ([text] if text in actions else text)]
        actions.encode(word)
        return list(word)
    action_texts = Alphabet(format_distinct_symbols(actions), "action")
    parts: list[str] = []
    for text in texts:
        if text in action_texts:
            parts.append(text)
        elif all(len(str(action)) == 1 for action in action_texts):
            parts += [
                character
                for character in text
                if character in action_texts or character not in " ,"
            ]
        elif all(part in action_texts for part in text.split(",")):
            parts += text.split(",")
        else:
            parts += text.split()
    return actions.decode(action_texts.encode(parts))


def create_label_formatter(labels: Alphabet, other_labels: Alphabet) -> Callable[[Symbol], str]:
    """Return a formatter for `labels`; it maps 1 and 0 to True and False to match a DFA."""
    boolean_texts = {_BOOLEAN_TEXTS.get(str(label).lower()) for label in labels}
    if (
        has_boolean_labels(other_labels)
        and None not in boolean_texts
        and len(boolean_texts) == len(labels)
    ):
        return lambda label: _BOOLEAN_TEXTS[str(label).lower()]
    return str


def stringify_action(action: Symbol) -> Symbol:
    """Return `action` as a string, unless it is a character class, which matches strings."""
    return action if isinstance(action, CharacterClass) else str(action)


def stringify_symbols(model: Machine, other_observations: Alphabet) -> Machine:
    """Return `model` with string symbols, for comparison with another model or with data."""
    base_model = convert(model, "moore") if isinstance(model, Moore) else model
    return base_model.map_symbols(
        stringify_action, create_label_formatter(model.observations, other_observations)
    )
