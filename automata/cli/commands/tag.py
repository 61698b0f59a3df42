"""``automata tag``."""

import json
import time
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import click

from automata import formats, tagging
from automata.cli.model_options import (
    create_output_option,
    declare_output_file,
    require_model_path,
    save_outputs,
)
from automata.cli.output import (
    json_option,
    print_json,
    print_result,
    print_warning,
    progress_option,
)
from automata.runtime.errors import AutomataError, format_values
from automata.runtime.files import atomic_write, get_display_name, require_writable
from automata.tagging.chunk_schemes import SCHEMES
from automata.tagging.conll import CONLLU_COLUMNS, ColumnSpec, ConllFile
from automata.tagging.metrics import Scores
from automata.tagging.optimizers import ALGORITHMS

_COLUMN_HELP = "An input column: its number from 0, or a CoNLL-U name. May be repeated."
_column_option = click.option("--column", "columns", multiple=True, metavar="C", help=_COLUMN_HELP)
_label_option = click.option("--label", metavar="C", help="The column of labels.")
_encoding_option = click.option("--encoding", metavar="NAME", help="Of DATA; by default UTF-8.")
_loss_option = click.option(
    "--loss",
    type=click.Choice(["sequence", "label"]),
    default="sequence",
    help="Choose the most probable label sequence (the default), or label of each token.",
)
_scheme_option = click.option(
    "--scheme",
    type=click.Choice(["auto", "none", *SCHEMES], case_sensitive=False),
    default="auto",
    callback=lambda _, __, name: None if name == "none" else name,
    help="Keep chunk labels legal in this scheme; by default that of the training labels.",
)


@click.group("tag")
def dispatch_tag_command() -> None:
    """Label each token of a sentence: train, predict, evaluate.

    DATA is a CoNLL file, with a token's columns on each line and an empty line after each sentence,
    or a CoNLL-U file.
    """


@dispatch_tag_command.command("train")
@click.argument("path", metavar="DATA")
@create_output_option(
    require_model_path, "Write the tagger as .json, or its transitions as .svg or .png."
)
@click.option(
    "-m",
    "--model",
    "method",
    type=click.Choice(list(tagging.METHODS)),
    default="crf",
    show_default=True,
)
@_column_option
@_label_option
@_encoding_option
@click.option("--feature", "features", multiple=True, metavar="TEMPLATE", help="May be repeated.")
@click.option("--transition", "transitions", multiple=True, metavar="TEMPLATE", help="Likewise.")
@click.option("--window", type=int, help="Tokens on each side, by default 2.")
@click.option("--min-count", type=int, help="Drop rarer features.")
@click.option("--l1", type=float, help="[default: 0]")
@click.option("--l2", type=float, help="[default: 0.1]")
@click.option("--algorithm", type=click.Choice(ALGORITHMS))
@click.option("--max-iter", type=int, help="Passes over the data.")
@click.option("--history", type=int, help="Earlier labels that a recurrent window sees.")
@click.option("--direction", type=click.Choice(["forward", "backward"]), help="Of the same.")
@click.option("--rounds", type=int, help="Of training the same on its own labels.")
@click.option("--states", "n_states", type=int, help="Hidden states of an IOHMM.")
@click.option(
    "--bidirectional", is_flag=True, default=None, help="Add a backward chain to an IOHMM."
)
@click.option("--hidden", type=int, help="Hidden units of a graph transformer.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop with the weights so far.")
@click.option("--seed", type=int)
@progress_option
def train_tagger(
    path: str,
    outputs: Sequence[str],
    method: str,
    columns: Sequence[str],
    label: str | None,
    encoding: str | None,
    **options: Any,
) -> None:
    """Train a tagger on DATA.

    By default the last column is the label and the others are the input. In CoNLL-U, upos is the
    label and form is the input. Templates call the input columns word, x1, x2 and so on, or by
    their CoNLL-U names.
    """
    tagger_type = tagging.METHODS[method]
    tagger_options = {name: value for name, value in options.items() if value not in (None, ())}
    for name in sorted(tagger_options.keys() - {field.name for field in fields(tagger_type)}):
        flag = next(
            parameter.opts[0] for parameter in train_tagger.params if parameter.name == name
        )
        if name not in ("seed", "progress"):
            raise AutomataError(f"{flag} does not apply to --model {method}")
        del tagger_options[name]
    file = ConllFile.read(path, encoding)
    column_spec = file.select_columns(columns or None, label)
    if file.is_conllu:
        names = (CONLLU_COLUMNS[index] for index in column_spec.inputs)
        tagger_options["columns"] = ["word" if name == "form" else name for name in names]
    start_time = time.monotonic()
    model = tagger_type(**tagger_options).fit(
        file.get_values(column_spec.inputs), file.get_values([column_spec.label])
    )
    model.layout_ = column_spec
    if getattr(model, "timed_out_", False):
        print_warning(
            "--timeout expired before training converged; the tagger has the weights so far."
        )
    print_result(
        f"{tagger_type.__name__} with {model._format_summary()}, from "
        f"{len(file.offsets) - 1:,} sentences in {time.monotonic() - start_time:.1f} s\n"
        f"labels: {format_values(model.labels_)}"
    )
    save_outputs(model, outputs)
    if not outputs:
        print_warning("The tagger was not saved; -o tagger.json would keep it.")


@dispatch_tag_command.command("predict")
@click.argument("model_path", metavar="MODEL")
@click.argument("path", metavar="DATA")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=declare_output_file,
    help="Write here instead of to standard output.",
)
@click.option("--text", is_flag=True, help="DATA has a sentence on each line, with spaces between.")
@_column_option
@_label_option
@_encoding_option
@_loss_option
@_scheme_option
@click.option(
    "--n-best",
    type=click.IntRange(1),
    metavar="N",
    help="Print a JSON line for each sentence, with its N most probable labellings.",
)
def predict_labels(
    model_path: str,
    path: str,
    output: str | None,
    text: bool,
    columns: Sequence[str],
    label: str | None,
    encoding: str | None,
    loss: str,
    scheme: str | None,
    n_best: int | None,
) -> None:
    """Print DATA with each token's label in a new last column, or in its CoNLL-U column."""
    if n_best is not None and loss != "sequence":
        raise click.UsageError("--n-best ranks label sequences, so it needs --loss sequence")
    if output is not None:
        require_writable(output)
    model = _load_tagger(model_path)
    file = ConllFile.from_text(path, encoding) if text else ConllFile.read(path, encoding)
    column_spec = file.select_prediction_columns(
        model.layout_, _count_input_columns(model), columns or None, label
    )
    sentences = _extract_tokens(model, file, column_spec)
    if n_best is None:
        predicted = model.predict(sentences, loss, scheme=scheme)
        label_index = column_spec.label if file.is_conllu or label is not None else None
        result = "\n".join(file.format_labelled_lines(predicted, label_index))
    else:
        rankings = model.n_best(sentences, n_best, scheme=scheme)
        result = "\n".join(map(_format_ranking, sentences, rankings, strict=True))
    if output is None:
        print_result(result)
        return
    with atomic_write(output) as stream:
        stream.write(f"{result}\n".encode())


@dispatch_tag_command.command("evaluate")
@click.argument("model_path", metavar="MODEL")
@click.argument("path", metavar="DATA")
@_column_option
@_label_option
@_encoding_option
@_loss_option
@_scheme_option
@json_option
def evaluate_tagger(
    model_path: str,
    path: str,
    columns: Sequence[str],
    label: str | None,
    encoding: str | None,
    loss: str,
    scheme: str | None,
    as_json: bool,
) -> None:
    """Print accuracy, precision, recall and F1 against the labels in DATA."""
    model = _load_tagger(model_path)
    file = ConllFile.read(path, encoding)
    column_spec = file.select_prediction_columns(
        model.layout_, _count_input_columns(model), columns or None, label
    )
    if column_spec.label == file.n_columns:
        raise AutomataError(
            f"{get_display_name(path)} has no column of labels; --label can name one"
        )
    gold_labels = file.get_values([column_spec.label])
    if {gold_label for row in gold_labels for gold_label in row}.isdisjoint(
        map(str, model.labels_)
    ):
        raise AutomataError(
            f"column {column_spec.label} of {get_display_name(path)} has none of the tagger's "
            f"labels ({format_values(model.labels_, 5)}); --label can name another"
        )
    predicted = model.predict(_extract_tokens(model, file, column_spec), loss, scheme=scheme)
    result = tagging.evaluate(gold_labels, [list(map(str, row)) for row in predicted])
    if as_json:
        chunks = result.chunks and _serialize_scores(result.chunks)
        by_type = {name: _serialize_scores(scores) for name, scores in result.by_type.items()}
        print_json(
            {
                "n_tokens": result.n_tokens,
                "accuracy": result.accuracy,
                "sentence_accuracy": result.sentence_accuracy,
                "chunks": chunks,
                "by_type": by_type,
            }
        )
    else:
        print_result(repr(result))


def _format_ranking(tokens: list[Any], ranking: list[tuple[list[Any], float]]) -> str:
    labellings = [
        {"labels": list(map(str, labels)), "log_probability": log_probability}
        for labels, log_probability in ranking
    ]
    return json.dumps({"tokens": tokens, "labellings": labellings})


def _serialize_scores(scores: Scores) -> dict[str, float]:
    return {
        "precision": scores.precision,
        "recall": scores.recall,
        "f1": scores.f1,
        "correct": scores.correct,
        "predicted": scores.predicted,
        "true": scores.true,
    }


def _load_tagger(path: str) -> tagging.Tagger:
    model = formats.load(path)
    if not isinstance(model, tagging.Tagger):
        raise AutomataError(
            f"{get_display_name(path)} is not a tagger; its type is {model.representation}"
        )
    if model._get_token_format() == "dict" or not model._is_aligned():
        raise AutomataError(
            f"{get_display_name(path)} takes feature dicts or finds segments, so it works only in "
            f"Python"
        )
    return model


def _count_input_columns(model: tagging.Tagger) -> int:
    return token_format if isinstance(token_format := model._get_token_format(), int) else 1


def _extract_tokens(
    model: tagging.Tagger, file: ConllFile, column_spec: ColumnSpec
) -> list[list[Any]]:
    sentences = file.get_values(column_spec.inputs)
    return (
        [[(token,) for token in row] for row in sentences]
        if model._get_token_format() == 1
        else sentences
    )
