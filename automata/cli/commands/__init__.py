"""One module for each subcommand; `automata.cli.COMMANDS` lists their click commands."""
