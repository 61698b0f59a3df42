"""``automata train``."""

from collections.abc import Sequence
from typing import Any

import click

from automata import neural
from automata.cli.data_options import add_data_options, read_data_with_warnings
from automata.cli.model_options import create_output_option, declare_output_file, save_outputs
from automata.cli.output import (
    ExitStatus,
    json_option,
    print_json,
    print_result,
    print_warning,
    progress_option,
    stop_on_interrupt,
)
from automata.draw.plots import require_plot_path, save_plot
from automata.neural.schedules import SCHEDULES
from automata.neural.training import ARCHITECTURES
from automata.runtime.errors import AutomataError, format_count
from automata.runtime.files import get_extension, require_writable


def require_json_path(path: str) -> None:
    """Raise unless `path` is a writable JSON file, for a network or a certificate."""
    if get_extension(path) != ".json":
        raise AutomataError(f"cannot save to {path}: the name must end in .json or .json.gz")
    require_writable(path)


@click.command("train")
@click.argument("path", metavar="DATA")
@create_output_option(require_json_path, "Write the network as .json, for automata extract.")
@click.option(
    "--plot",
    metavar="FILE",
    type=declare_output_file,
    help="Plot loss and gain by epoch: .svg, .png or .pdf.",
)
@json_option
@click.option("--architecture", type=click.Choice(ARCHITECTURES), help="[default: second_order]")
@click.option("--units", type=int, help="Hidden units. By default 16, and more if needed.")
@click.option("--schedule", type=click.Choice(list(SCHEDULES)), help="[default: noisy]")
@click.option("--epochs", type=int, help="The maximum per run.  [default: 2000]")
@click.option("--restarts", type=int, help="The maximum extra runs.  [default: 4]")
@click.option("--gain", type=float, help="The first neuro gain.  [default: 1]")
@click.option("--gain-step", type=float, help="Its rise per epoch.  [default: 0.005]")
@click.option("--rate", type=float, help="The learning rate; by default the schedule's.")
@click.option("--noise", type=float, help="In each unit's sum; by default the schedule's.")
@click.option("--certify/--no-certify", default=True, help="End a run once it is certified.")
@click.option(
    "--insert-rules/--no-insert-rules",
    default=None,
    help="Start the third run from infer's automaton.  [default: unless --epochs is lowered or "
    "--schedule is changed]",
)
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop with the best network so far.")
@click.option("--seed", type=int, default=0, help="For the first weights and the noise.")
@progress_option
@add_data_options
def train_network(
    path: str,
    outputs: Sequence[str],
    plot: str | None,
    as_json: bool,
    read_options: dict[str, Any],
    **options: Any,
) -> ExitStatus:
    """Train a recurrent network on DATA, until it provably is an automaton.

    DATA is a file of labelled words or a table of traces, as for infer. An event log gives a
    language model instead. Ctrl-C stops the training and writes the best network so far.
    """
    if plot is not None:
        require_plot_path(plot)
    data = read_data_with_warnings(path, read_options)
    training_options = {name: value for name, value in options.items() if value is not None}
    with stop_on_interrupt() as stop:
        network = neural.train(data, stop=stop, **training_options)
        try:
            save_outputs(network, outputs)
            if plot is not None:
                save_plot(neural.plot_training(network), plot)
                print_warning(f"Wrote {plot}")
        finally:
            if isinstance(network, neural.LanguageModel):
                _print_language_report(network, as_json)
            else:
                _print_training_report(network, as_json)
    if not outputs:
        print_warning("The network was not saved; -o network.json would keep it.")
    return ExitStatus.INTERRUPTED if stop.is_set() else ExitStatus.SUCCESS


def _print_language_report(model: neural.LanguageModel, as_json: bool) -> None:
    loss = float(model.validation_losses.min()) if len(model.validation_losses) else None
    if as_json:
        print_json({"units": model.size, "epochs": len(model.losses), "validation_loss": loss})
        return
    print_result(f"language model of {model.size} units, after {len(model.losses):,} epochs")
    if loss is None:
        print_result("no held-out loss: there is too little data, or no epoch was completed")
    else:
        print_result(f"held-out loss: {loss:.4f} nats per step")


def _print_training_report(network: neural.Network, as_json: bool) -> None:
    training, layer = network.training, network.layers[0]
    assert training is not None
    if as_json:
        summary = {
            "fitted": training.fitted,
            "n_errors": training.n_errors,
            "n_labels": training.n_labels,
            "n_states": training.n_states,
            "epochs": training.epochs,
            "n_runs": training.n_runs,
            "has_inserted_rules": training.has_inserted_rules,
        }
        print_json(summary | {"units": layer.n_units, "gain": layer.gain})
        return
    print_result(f"{layer}, from {format_count(training.n_runs, 'run')}\n{training}")
    if training.n_states is None:
        print_result("not certified: no automaton was proved equal to it")
    else:
        print_result(
            f"certified: equal on every word to an automaton of {training.n_states:,} states"
        )
