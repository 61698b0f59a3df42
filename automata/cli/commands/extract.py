"""``automata extract``."""

from collections.abc import Sequence
from typing import Any

import click

from automata import formats, neural
from automata.cli.commands.train import require_json_path
from automata.cli.data_options import add_data_options, warn_unmatched_lines
from automata.cli.model_options import (
    create_label_formatter,
    declare_output_file,
    machine_output_option,
    save_outputs,
    stringify_symbols,
)
from automata.cli.output import (
    ExitStatus,
    json_option,
    print_json,
    print_result,
    print_warning,
    progress_option,
    stop_on_interrupt,
)
from automata.data import Alphabet, Data, read_data
from automata.data.io.abbadingo import format_distinct_symbols
from automata.draw.plots import require_plot_path, save_plot
from automata.machines import DFA, Machine, convert
from automata.machines.base import require_machine
from automata.machines.moore import has_boolean_labels
from automata.neural.base import RecurrentModel
from automata.neural.extraction import METHODS
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.files import get_extension

_PICKLE_EXTENSIONS = ".pt", ".pth", ".pkl", ".pickle", ".ckpt", ".bin"


@click.command("extract")
@click.argument("path", metavar="NETWORK")
@machine_output_option
@click.option(
    "--data", "data_path", metavar="FILE", help="Words like the training words; labels are ignored."
)
@click.option(
    "--against",
    "model_path",
    metavar="MODEL",
    help="Verify this automaton instead of extracting one.",
)
@click.option(
    "--certificate",
    metavar="FILE",
    type=declare_output_file,
    help="Write the proof, if there is one, as .json.",
)
@click.option(
    "--plot",
    metavar="FILE",
    type=declare_output_file,
    help="Plot the hidden states: .svg, .png or .pdf.",
)
@click.option(
    "--plot-candidates",
    metavar="FILE",
    type=declare_output_file,
    help="Plot the candidates' disagreement against their size.",
)
@json_option
@click.option("--max-states", type=int, metavar="N", help="Return at most this many states.")
@click.option(
    "--tolerance",
    type=float,
    metavar="FRACTION",
    help="Return the smallest automaton with at most this disagreement on each label.",
)
@click.option("--max-length", type=int, metavar="N", help="With --against: prove words up to N.")
@click.option(
    "--method", type=click.Choice(list(METHODS)), multiple=True, help="By default, each in turn."
)
@click.option("--alphabet", metavar="A,B,C", help="ONNX: the symbols, by default token numbers.")
@click.option("--tokens", metavar="2,3,4", help="ONNX: their tokens, if not all of them in order.")
@click.option("--scores", metavar="OUTPUT", help="ONNX: the output that holds the scores.")
@click.option("--threshold", type=float, help="ONNX: accept when the one score is above this.")
@click.option("--black-box", is_flag=True, help="ONNX: run the whole graph, such as a Transformer.")
@click.option("--start-token", type=int, metavar="N", help="Black box: put it before each word.")
@click.option("--end-token", type=int, metavar="N", help="Black box: put it after each word.")
@click.option(
    "--context-length", type=int, metavar="N", help="Black box: the most symbols it reads."
)
@click.option("--effort", type=float, default=1, help="Multiply the work budget.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop with the best model so far.")
@click.option("--seed", type=int, default=0, help="For generated words and for clustering.")
@progress_option
@add_data_options
def extract_model(
    path: str,
    outputs: Sequence[str],
    data_path: str | None,
    model_path: str | None,
    certificate: str | None,
    plot: str | None,
    plot_candidates: str | None,
    as_json: bool,
    max_length: int | None,
    black_box: bool,
    method: Sequence[str],
    read_options: dict[str, Any],
    **options: Any,
) -> ExitStatus:
    """Extract an automaton from NETWORK, and verify whether the two agree on every word.

    NETWORK is a .json file from automata train, or an .onnx file. The verdict is certified,
    refuted, bounded or unknown. With --against, the exit status is 1 when the automaton is refuted.
    A language model gives a probabilistic automaton, with its error instead of a verdict.
    """
    if read_options and data_path is None:
        raise click.UsageError("the options that read data apply only to --data")
    choice_options = {name: options.pop(name) for name in ("max_states", "tolerance")}
    choice_options["method"] = method or None
    if model_path is None and max_length is not None:
        raise click.UsageError("--max-length applies only to --against")
    for name, value in {**choice_options, "plot_candidates": plot_candidates}.items():
        if model_path is not None and value is not None:
            raise click.UsageError(f"--{name.replace('_', '-')} does not apply to --against")
    if black_box and (plot or certificate):
        raise click.UsageError("a black box has no hidden states for --plot or --certificate")
    if certificate is not None:
        require_json_path(certificate)
    for plot_path in filter(None, [plot, plot_candidates]):
        require_plot_path(plot_path)
    black_box_options = {name: options.pop(name) for name in ("start_token", "end_token")}
    black_box_options["max_length"] = options.pop("context_length")
    if not black_box and any(value is not None for value in black_box_options.values()):
        raise click.UsageError("--start-token, --end-token and --context-length need --black-box")
    network = _load_network(
        path,
        options.pop("alphabet"),
        options.pop("tokens"),
        options.pop("scores"),
        options.pop("threshold"),
        black_box_options if black_box else None,
    )
    if isinstance(network, neural.LanguageModel):
        other_options = data_path, model_path, certificate, plot, plot_candidates, method
        if any(other_options) or options.pop("effort") != 1:
            raise click.UsageError(
                "a language model takes only --tolerance, --max-states, --timeout and --seed"
            )
        options |= {name: value for name, value in choice_options.items() if value is not None}
        return _extract_from_language_model(network, outputs, as_json, options)
    data = None if data_path is None else _read_words(data_path, read_options, network)
    with stop_on_interrupt() as stop:
        if model_path is None:
            extraction = neural.extract(network, data, stop=stop, **choice_options, **options)
        else:
            model = _load_matched_model(model_path, network)
            extraction = neural.verify(
                network, model, data, max_length=max_length, stop=stop, **options
            )
        try:
            if certificate is not None and extraction.certificate is not None:
                save_outputs(extraction.certificate, [certificate])
            elif certificate is not None:
                print_warning(f"There is no proof, so {certificate} was not written.")
            save_outputs(extraction.model, outputs)
            if plot is not None:
                save_plot(neural.plot_states(extraction, data), plot)
                print_warning(f"Wrote {plot}")
            if plot_candidates is not None:
                save_plot(neural.plot_candidates(extraction), plot_candidates)
                print_warning(f"Wrote {plot_candidates}")
        finally:
            if as_json:
                print_json(extraction.to_dict())
            else:
                print_result(str(extraction))
    if stop.is_set():
        return ExitStatus.INTERRUPTED
    if max_length is not None and extraction.verdict == "unknown":
        raise AutomataError(
            f"the proof ended before --max-length {max_length}; raise --effort or --timeout"
        )
    return (
        ExitStatus.DIFFERENT
        if model_path and extraction.verdict == "refuted"
        else ExitStatus.SUCCESS
    )


def _extract_from_language_model(
    model: neural.LanguageModel, outputs: Sequence[str], as_json: bool, options: dict[str, Any]
) -> ExitStatus:
    with stop_on_interrupt() as stop:
        extraction = neural.extract_probabilistic(model, stop=stop, **options)
        try:
            save_outputs(extraction.model, outputs)
        finally:
            if as_json:
                print_json(extraction.to_dict())
            else:
                print_result(str(extraction))
    return ExitStatus.INTERRUPTED if stop.is_set() else ExitStatus.SUCCESS


def _load_network(
    path: str,
    alphabet: str | None,
    tokens: str | None,
    scores: str | None,
    threshold: float | None,
    black_box_options: dict[str, Any] | None,
) -> RecurrentModel | neural.LanguageModel:
    if get_extension(path) in _PICKLE_EXTENSIONS:
        raise AutomataError(
            f"{path} is not opened, as unpickling a file can run any code; export the network "
            f"with torch.onnx.export, or use automata.neural.from_torch and automata.save"
        )
    if black_box_options is not None:
        symbols = _parse_alphabet(alphabet, tokens)
        if get_extension(path) != ".onnx" or symbols is None:
            raise click.UsageError("--black-box needs an .onnx file, and --alphabet or --tokens")
        return neural.from_module(
            path, symbols, output=scores, decide=threshold, **black_box_options
        )
    if get_extension(path) == ".onnx":
        return neural.from_onnx(
            path, _parse_alphabet(alphabet, tokens), output=scores, decide=threshold
        )
    if (alphabet, tokens, scores, threshold) != (None,) * 4:
        raise click.UsageError("--alphabet, --tokens, --scores and --threshold apply only to ONNX")
    if get_extension(path) not in ("", ".json") or not isinstance(
        network := formats.load(path), RecurrentModel | neural.LanguageModel
    ):
        raise AutomataError(f"{path} is not a network; expected ONNX or a file from automata train")
    return network


def _parse_alphabet(symbols: str | None, tokens: str | None) -> list[str] | dict[str, int] | None:
    if symbols is None and tokens is None:
        return None
    symbol_texts = [text.strip() or text for text in (symbols or tokens or "").split(",")]
    if "" in symbol_texts or len(set(symbol_texts)) < len(symbol_texts):
        raise click.UsageError(
            f"the symbols must be distinct and not empty: {truncate_repr(symbol_texts)}"
        )
    if tokens is None:
        return symbol_texts
    try:
        return dict(zip(symbol_texts, map(int, tokens.split(",")), strict=True))
    except ValueError:
        raise click.UsageError("--tokens takes one integer for each symbol") from None


def _index_by_text(alphabet: Alphabet) -> dict[str, Any]:
    return dict(zip(format_distinct_symbols(alphabet), alphabet, strict=True))


def _read_words(path: str, read_options: dict[str, Any], network: RecurrentModel) -> Data:
    data = read_data(path, keep_unlabelled=True, **read_options)
    warn_unmatched_lines(data)
    actions_by_text = _index_by_text(network.actions)
    actions = [actions_by_text.get(str(action), action) for action in data.actions]
    codes = data.action_codes, data.observation_codes, data.offsets
    return data.from_codes(actions, data.observations, *codes)


def _load_matched_model(path: str, network: RecurrentModel) -> Machine:
    """Load the model at `path`, and map its symbols to the network's by their text."""
    model = require_machine(formats.load(path))
    actions = _index_by_text(network.actions)
    labels = dict(
        zip(
            map(create_label_formatter(network.labels, model.observations), network.labels),
            network.labels,
            strict=True,
        )
    )
    matched_model = stringify_symbols(model, network.labels).map_symbols(
        lambda text: actions.get(text, text), lambda text: labels.get(text, text)
    )
    is_dfa = isinstance(model, DFA) and has_boolean_labels(matched_model.observations)
    return convert(matched_model, "dfa") if is_dfa else matched_model
