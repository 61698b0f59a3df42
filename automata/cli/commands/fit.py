"""``automata fit``."""

import inspect
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from automata import merging, stochastic
from automata.cli.data_options import add_data_options, add_numeric_options
from automata.cli.model_options import create_output_option, require_model_path, save_outputs
from automata.cli.output import (
    json_option,
    print_json,
    print_result,
    print_warning,
    progress_option,
)
from automata.cli.sequence_io import SequenceFile
from automata.data.annotations import attach_read_options
from automata.draw.labels import escape_unprintable
from automata.runtime.errors import AutomataError
from automata.runtime.files import get_extension
from automata.runtime.limits import MAX_HIDDEN_STATES
from automata.runtime.text_table import format_table
from automata.runtime.validation import check_int
from automata.stochastic.batches import SequenceBatch
from automata.stochastic.hmm import IS_FULL_COVARIANCE

#: The learner of each model type, and whether it requires actions (True), has none (False) or
#: accepts both (None).
_MODEL_TYPES: dict[str, tuple[Any, bool | None]] = {
    "hmm": (stochastic.HMM, False),
    "iohmm": (stochastic.IOHMM, True),
    "pomdp": (stochastic.IOHMM, True),
    "modes": (stochastic.HiddenModeMDP, True),
    "clusters": (stochastic.HMMClusters, False),
    "psr": (stochastic.LinearPSR, None),
    "markov": (stochastic.MarkovChain, None),
    "alergia": (merging.alergia, None),
}
_SIZE_PARAMETERS = "n_clusters", "n_states", "n_modes", "rank", "order"


def _parse_size(
    _: click.Context, __: click.Parameter, text: str | None
) -> int | range | str | None:
    if text in (None, "auto"):
        return text
    if not (size_match := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", str(text))):
        raise click.BadParameter("expected a number, a range such as 2-8, or auto")
    min_size, max_size = (
        check_int("a size", int(bound), 0, MAX_HIDDEN_STATES)
        for bound in size_match.groups(size_match[1])
    )
    return min_size if min_size == max_size else range(min_size, max_size + 1)


@click.command("fit")
@click.argument("path", metavar="DATA")
@create_output_option(
    partial(require_model_path, extra_extensions=[".pomdp", ".prism"]),
    "Write the model: .json, .dot, .svg, .png, .pdf or .pomdp. May be repeated.",
)
@click.option(
    "-m",
    "--model",
    "model_type",
    type=click.Choice(list(_MODEL_TYPES)),
    help="[default: hmm or iohmm]",
)
@click.option(
    "-k",
    "--size",
    callback=_parse_size,
    metavar="N",
    help="States, modes, clusters, rank or order: 4, 2-8 or auto.  [default: auto]",
)
@click.option("--cluster-states", "n_states", type=int, help="In each cluster.  [default: 3]")
@click.option(
    "--numbers", is_flag=True, help="Each row is a vector of numbers, of which some may be missing."
)
@click.option(
    "--emissions", type=click.Choice(["gaussian", "poisson"]), help="Of those.  [default: gaussian]"
)
@click.option("--covariance", type=click.Choice(list(IS_FULL_COVARIANCE)), help="Of the Gaussians.")
@click.option("--components", "n_components", type=int, help="Gaussians in each state.")
@click.option("--topology", type=click.Choice(["full", "left-right"]), help="Of an HMM.")
@click.option("--starts", "n_init", type=int, help="Random starts of EM; 1 is one plain run.")
@click.option("--alpha", type=float, help="The level of ALERGIA's tests.  [default: 0.05]")
@click.option("--ends/--no-ends", default=None, help="Predict where sequences end, or do not.")
@click.option("--smoothing", type=float, help="The smoothing for unobserved events.")
@click.option("--discount", type=float, help="Of a POMDP.  [default: 0.95]")
@click.option("--effort", type=float, help="Multiply the work of choosing a size.  [default: 1]")
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop with the best model so far.")
@click.option("--seed", type=int, help="[default: 0]")
@click.option("-j", "--jobs", "n_jobs", type=int, help="Threads; -1 for all.  [default: 1]")
@progress_option
@json_option
@click.option("--label", metavar="LABEL", help="Learn only from the words that have this label.")
@add_numeric_options
@add_data_options
def fit_model(
    path: str,
    outputs: Sequence[str],
    model_type: str | None,
    size: int | range | str | None,
    numbers: bool,
    as_json: bool,
    label: str | None,
    numeric_options: dict[str, Any],
    read_options: dict[str, Any],
    **option_values: Any,
) -> None:
    """Fit a stochastic model to DATA's sequences, and print its likelihood."""
    if any(get_extension(output) == ".pomdp" for output in outputs):
        if model_type not in (None, "pomdp"):
            raise click.UsageError("a .pomdp file needs --model pomdp")
        model_type = "pomdp"
    if numbers and (
        "symbol" in read_options or label or model_type not in (None, "hmm", "iohmm", "clusters")
    ):
        raise click.UsageError(
            "--numbers is for hmm, iohmm and clusters, with no --symbol or --label"
        )
    if numeric_options and not numbers:
        raise click.UsageError("--ignore and --decimal need --numbers")
    if numbers:
        sequence_file = SequenceFile.read_numbers(path, read_options, numeric_options)
    else:
        sequence_file = SequenceFile.read_symbols(path, read_options, label, for_learning=True)
    model_type = model_type or ("iohmm" if len(sequence_file.batch.actions) > 1 else "hmm")
    learner, needs_actions = _MODEL_TYPES[model_type]
    batch = (
        sequence_file if needs_actions is None else sequence_file.adapt_actions(needs_actions)
    ).batch
    options = _build_learner_options(model_type, size, option_values)
    if not numbers and {"emissions", "covariance", "n_components"} & options.keys():
        raise AutomataError("--emissions, --covariance and --components need --numbers")
    chooses_size = model_type in ("hmm", "iohmm", "pomdp") and options["n_states"] == "auto"
    if chooses_size and "n_init" not in options and options.get("topology") != "left-right":
        options.setdefault("effort", 1.0)
    if model_type == "alergia":
        model = learner(batch, **options)
    elif model_type == "pomdp":
        model = stochastic.POMDP.learn(batch, **options)
    else:
        model = learner(**options).fit(batch)
    if sequence_file.channels is not None:
        model.feature_names_in_ = list(sequence_file.channels)
    save_outputs(attach_read_options(model, sequence_file.read_options), outputs)
    _print_fit_report(model, batch, as_json)


def _build_learner_options(
    model_type: str, size: int | range | str | None, option_values: dict[str, Any]
) -> dict[str, Any]:
    """Return the learner's keyword arguments, and reject the options that it does not accept."""
    learner, _ = _MODEL_TYPES[model_type]
    parameters = set(inspect.signature(learner).parameters)
    if model_type == "pomdp":
        parameters.add("discount")
    size_name = next((name for name in _SIZE_PARAMETERS if name in parameters), None)
    options = {name: value for name, value in option_values.items() if value is not None}
    unused = options.keys() - (parameters - {size_name}) - {"seed", "progress"}
    if size is not None and size_name is None:
        unused.add("size")
    for option in click.get_current_context().command.params:
        if option.name in unused:
            raise click.UsageError(f"{option.opts[-1]} does not apply to --model {model_type}")
    options = {name: value for name, value in options.items() if name in parameters}
    return options if size_name is None else options | {size_name: "auto" if size is None else size}


def _print_fit_report(model: Any, batch: SequenceBatch, as_json: bool) -> None:
    log_likelihood, n_steps = model.score(batch), batch.n_steps
    criteria = {}
    if isinstance(model, stochastic.HMM):
        criteria = {
            "parameters": model.n_parameters_,
            "aic": model.aic(batch),
            "bic": model.bic(batch),
        }
    held_out_scores = getattr(model, "held_out_scores_", {})
    labels = {"clusters": model.labels_.tolist()} if hasattr(model, "labels_") else {}
    if as_json:
        fields = {"representation": model.representation, "size": model.size, "steps": n_steps}
        print_json(
            fields
            | {"log_likelihood": log_likelihood, "held_out": held_out_scores}
            | criteria
            | labels
        )
        return
    if held_out_scores:
        rows = [(str(size), f"{score:,.1f}") for size, score in held_out_scores.items()]
        print_result(format_table([("size", "held-out log-likelihood"), *rows], ">>"))
    print_result(escape_unprintable(model))
    print_result(
        f"Log-likelihood {log_likelihood:,.1f} over {n_steps:,} steps: "
        f"{log_likelihood / n_steps:.4f} a step"
    )
    if criteria:
        print_result(
            "Free parameters {parameters:,}, AIC {aic:,.1f}, BIC {bic:,.1f}".format(**criteria)
        )
    if labels:
        print_result(
            f"Clusters, in the order of the sequences: {' '.join(map(str, labels['clusters']))}"
        )
    if not getattr(model, "converged_", True):
        hint = "; --effort allows more work" if getattr(model, "effort", None) else ""
        print_warning(f"Note: the fit was stopped before it converged{hint}.")
