"""The ``automata`` command. `COMMANDS` lists its subcommands."""

import os
import sys
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import NoReturn

import click

import automata
from automata.cli.output import ExitStatus, print_error
from automata.runtime.errors import AutomataError
from automata.runtime.overwrite_guard import protect_inputs

#: Per name, the import path and the summary, so that ``--help`` imports none of them.
COMMANDS = {
    "infer": (
        "automata.cli.commands.infer:infer_model",
        "Find the smallest model that explains some data.",
    ),
    "learn": (
        "automata.cli.commands.learn:learn_model",
        "Learn the model of a program by active learning.",
    ),
    "fit": (
        "automata.cli.commands.fit:fit_model",
        "Fit an HMM or another stochastic model to sequences.",
    ),
    "check": (
        "automata.cli.commands.check:check_conformance",
        "Test whether a program conforms to a model.",
    ),
    "suite": ("automata.cli.commands.suite:write_suite", "Write a test suite for a model."),
    "run": (
        "automata.cli.commands.run:run_model",
        "Print a model's outputs for a sequence of actions.",
    ),
    "draw": ("automata.cli.commands.draw:draw_model", "Draw a model."),
    "convert": (
        "automata.cli.commands.convert:convert_model",
        "Change a model's representation or file format.",
    ),
    "compare": (
        "automata.cli.commands.compare:compare_models",
        "Test two models for equivalence, and print a counterexample.",
    ),
    "diff": (
        "automata.cli.commands.diff:diff_logs",
        "Report the significant differences between two logs.",
    ),
    "detect": (
        "automata.cli.commands.detect:detect_anomalies",
        "Report the anomalous episodes of a log, given a normal one.",
    ),
    "verify": (
        "automata.cli.commands.verify:verify_properties",
        "Check properties of a model's runs, and print a counterexample.",
    ),
    "sample": (
        "automata.cli.commands.sample:sample_model",
        "Draw random episodes or sequences from a model.",
    ),
    "score": ("automata.cli.commands.score:score_model", "Score a model on a data set."),
    "sizes": (
        "automata.cli.commands.sizes:print_sizes",
        "Print a model's minimal size in each representation.",
    ),
    "train": (
        "automata.cli.commands.train:train_network",
        "Train a recurrent network until it provably is an automaton.",
    ),
    "extract": (
        "automata.cli.commands.extract:extract_model",
        "Extract an automaton from a recurrent network.",
    ),
    "solve": (
        "automata.cli.commands.solve:solve_pomdp",
        "Find a policy for a POMDP, and bounds on the best return.",
    ),
    "tokenize": (
        "automata.cli.commands.tokenize:tokenize_stream",
        "Turn sensor readings into traces.",
    ),
    "tag": (
        "automata.cli.commands.tag:dispatch_tag_command",
        "Label each token of a sentence: train, predict, evaluate.",
    ),
}


class _LazyGroup(click.Group):
    """A group that imports each subcommand only when it is invoked."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        import_path, _ = COMMANDS[cmd_name]
        command: click.Command = resolve_name(import_path)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        # Click would exit with 1 on a broken pipe, but status 1 means that two models differ.
        try:
            with protect_inputs():
                status = super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return ExitStatus.BROKEN_PIPE
        return status


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(automata.__version__, prog_name="automata")
def command_group() -> None:
    """Infer the smallest finite model that explains your traces; run, compare and draw it.

    \b
    Try:  automata infer --world register:4 -o register.svg
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run one subcommand and exit with its status.

    With ``AUTOMATA_DEBUG=1``, an internal error is raised with its traceback.

    Parameters
    ----------
    arguments
        The command-line arguments; by default ``sys.argv[1:]``.

    Raises
    ------
    SystemExit
        Always, with the exit status.
    """
    try:
        status = (
            command_group.main(arguments, "automata", standalone_mode=False) or ExitStatus.SUCCESS
        )
    except click.ClickException as error:
        error.show()
        status = ExitStatus.INVALID_INPUT
    except click.Abort, KeyboardInterrupt:
        click.echo("Interrupted.", err=True)
        status = ExitStatus.INTERRUPTED
    except (AutomataError, OSError) as error:
        print_error(str(error))
        status = ExitStatus.INVALID_INPUT
    except MemoryError:
        print_error("there is not enough memory for this input")
        status = ExitStatus.INVALID_INPUT
    except Exception as error:
        if os.environ.get("AUTOMATA_DEBUG"):
            raise
        print_error(f"internal error: {error!r}. Set AUTOMATA_DEBUG=1 for the traceback")
        status = ExitStatus.INTERNAL_ERROR
    sys.exit(int(status))
