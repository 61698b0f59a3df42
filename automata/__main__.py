"""``python -m automata`` is the ``automata`` command."""

from automata.cli import main

if __name__ == "__main__":
    main()
