"""``automata tokenize``."""

import sys
from collections.abc import Sequence
from typing import Any

import click
import numpy as np

from automata import formats, series
from automata.cli.model_options import (
    create_output_option,
    declare_output_file,
    require_data_path,
    require_model_path,
    save_outputs,
)
from automata.cli.output import json_option, print_json, print_warning, progress_option
from automata.data import write_data
from automata.data.io.write import write_stream
from automata.draw.plots import require_plot_path, save_plot
from automata.runtime.errors import AutomataError, format_values
from automata.series.prototypes import COMPARISONS

_READ_OPTIONS = (
    "sensors",
    "ignore",
    "action",
    "reward",
    "episode",
    "order_by",
    "keep_order",
    "separator",
    "decimal",
    "encoding",
)
_PLOT_DESCRIPTIONS = {
    "plot": "the first segments with their tokens",
    "plot_prototypes": "each token's prototype",
    "plot_dendrogram": "the last merges of the clustering",
}


@click.command("tokenize")
@click.argument("path", metavar="STREAM")
@create_output_option(
    require_data_path, "Write the traces: .csv, .tsv, .jsonl, .xlsx, .xes or .txt."
)
@click.option(
    "--save",
    "save_paths",
    metavar="FILE",
    type=declare_output_file,
    multiple=True,
    help="Write the tokenizer, or its diagram.",
)
@click.option(
    "--load", "load_path", metavar="FILE", help="Use a saved tokenizer instead of learning one."
)
@click.option(
    "--plot",
    metavar="FILE",
    type=declare_output_file,
    help=f"Plot {_PLOT_DESCRIPTIONS['plot']}: .svg, .png or .pdf.",
)
@click.option(
    "--plot-prototypes",
    metavar="FILE",
    type=declare_output_file,
    help=f"Plot {_PLOT_DESCRIPTIONS['plot_prototypes']}.",
)
@click.option(
    "--plot-dendrogram",
    metavar="FILE",
    type=declare_output_file,
    help=f"Plot {_PLOT_DESCRIPTIONS['plot_dendrogram']}.",
)
@json_option
@click.option("-k", "--tokens", "n_tokens", type=int, help="How many; by default, by silhouette.")
@click.option("--penalty", type=float, help="For a cut: more gives fewer; inf cuts only at events.")
@click.option("--noise", type=float, help="The sensors' standard deviation; by default estimated.")
@click.option("--min-length", type=int, help="Of a segment, in ticks.  [default: 3]")
@click.option("--max-length", type=int, help="Likewise.  [default: 1000]")
@click.option("--compare", type=click.Choice(COMPARISONS), help="[default: warp]")
@click.option("--window", type=int, help="Warp by less than this many ticks.")
@click.option("--seed", type=int, help="For the sample that is clustered.  [default: 0]")
@click.option("-j", "--jobs", "n_jobs", type=int, help="Threads; -1 for all.  [default: 1]")
@click.option("--timeout", type=float, metavar="SECONDS", help="Cancel learning after this long.")
@progress_option
@click.option("--sensor", "sensors", metavar="COLUMN", multiple=True, help="Use only these.")
@click.option("--ignore", metavar="COLUMN", multiple=True, help="Leave these out.")
@click.option("--action", metavar="COLUMN", help="Holds the action under way.")
@click.option("--reward", metavar="COLUMN", help="Holds the rewards.")
@click.option("--episode", metavar="COLUMN", multiple=True, help="Holds the episode ids.")
@click.option("--order-by", metavar="COLUMN", multiple=True, help="Sort each episode by this.")
@click.option("--keep-order", is_flag=True, help="Keep the row order of the file.")
@click.option("--separator", metavar="CHAR", help="Between cells; also 'tab'.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal separator.")
@click.option("--encoding", metavar="NAME", help="By default UTF-8.")
def tokenize_stream(
    path: str,
    outputs: Sequence[str],
    save_paths: Sequence[str],
    load_path: str | None,
    as_json: bool,
    progress: bool | None,
    **options: Any,
) -> None:
    """Turn sensor readings into traces of (action, token), which infer can read.

    STREAM is a CSV or TSV table with one tick to a row. Without -o, print the traces as CSV.
    --json prints each token with its ticks instead.
    """
    settings = {name: value for name, value in options.items() if value is not None and value != ()}
    plots = {name: settings.pop(name) for name in _PLOT_DESCRIPTIONS if name in settings}
    read_options = {name: settings.pop(name) for name in _READ_OPTIONS if name in settings}
    for output_path in plots.values():
        require_plot_path(output_path)
    for output_path in save_paths:
        require_model_path(output_path)
    timeout = None if load_path else settings.pop("timeout", None)
    tokenizer = (
        series.Tokenizer(**settings)
        if load_path is None
        else _load_tokenizer(load_path, settings, plots)
    )
    recording = series.read_recording(path, **read_options)
    if load_path:
        tokens = tokenizer.transform(recording)
    else:
        tokens = tokenizer.fit_transform(recording, timeout=timeout, progress=progress)
    print_warning(
        f"{len(recording):,} ticks became {len(tokens):,} segments of median length "
        f"{np.median(tokens.segmentation.lengths):g}, with {tokenizer.size} tokens.\n"
        f"Sensors: {format_values(tokenizer.channels or range(1, recording.n_channels + 1), 30)}"
    )
    for output_path in outputs:
        write_data(tokens.to_traces(), output_path)
        print_warning(f"Wrote {output_path}")
    save_outputs(tokenizer, save_paths)
    for name, output_path in plots.items():
        figure = series.plot_cuts(tokens) if name == "plot" else getattr(series, name)(tokenizer)
        save_plot(figure, output_path)
        print_warning(f"Wrote {output_path}")
    if as_json:
        print_json(
            [
                {
                    "symbol": token.symbol,
                    "begin": token.begin,
                    "end": token.end,
                    "action": token.action,
                    "reward": token.reward,
                }
                for token in tokens
            ]
        )
    elif not outputs:
        write_stream(tokens.to_traces(), sys.stdout.buffer)


def _load_tokenizer(path: str, settings: dict[str, Any], plots: dict[str, str]) -> series.Tokenizer:
    if settings or "plot_dendrogram" in plots:
        raise click.UsageError("a loaded tokenizer takes no settings, and has no dendrogram")
    tokenizer = formats.load(path)
    if not isinstance(tokenizer, series.Tokenizer):
        raise AutomataError(f"{path} is not a tokenizer; its type is {tokenizer.representation}")
    return tokenizer
