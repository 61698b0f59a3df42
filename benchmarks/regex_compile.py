"""CPU time from a pattern to its minimal DFA, against interegular, greenery and automata-lib.

Usage: python benchmarks/regex_compile.py [AUTOMATA_LIB_PYTHON]

automata-lib has this library's import name, so the argument is the interpreter of another
environment in which it is installed. Each library runs in its own process. Requires POSIX.
"""

import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from random import Random

MAX_SECONDS = 20
LIBRARIES = "automata", "interegular", "greenery", "automata-lib"


def create_keywords(count: int) -> str:
    rng = Random(0)
    letters = "abcdefghijklmnopqrstuvwxyz"
    return "|".join("".join(rng.choices(letters, k=rng.randint(4, 10))) for _ in range(count))


OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
# Every library reads this subset of the syntax.
PATTERNS = {
    "`(ab\\|c)*d`": "(ab|c)*d",
    "Date": "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])",
    "Number": "-?(0|[1-9][0-9]*)(,[0-9]+)?([eE]-?[0-9]+)?",
    "IPv4 address": f"({OCTET}:){{3}}{OCTET}",
    "UUID": "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "`[a-z]{1,200}`": "[a-z]{1,200}",
    "300 keywords": create_keywords(300),
    "`(a\\|b)*a(a\\|b){8}`": "(a|b)*a(a|b){8}",
    "`(a\\|b)*a(a\\|b){15}`": "(a|b)*a(a|b){15}",
}


def load_compiler(library: str) -> Callable[[str], int]:
    """Return a function from a pattern to the number of states of its minimal DFA."""
    if library == "automata":
        import automata

        return lambda pattern: automata.DFA.from_regex(pattern).size
    if library == "interegular":
        import interegular

        return lambda pattern: len(interegular.parse_pattern(pattern).to_fsm().reduce().states)
    if library == "greenery":
        import greenery

        return lambda pattern: len(greenery.parse(pattern).to_fsm().reduce().states)
    from automata.fa.dfa import DFA
    from automata.fa.nfa import NFA

    return lambda pattern: len(DFA.from_nfa(NFA.from_regex(pattern), minify=True).states)


def time_compiler(library: str, pattern: str) -> tuple[int, float]:
    """Return the size and the fastest time in 0.3 s of runs. SIGPROF ends a slow run."""
    compile_pattern = load_compiler(library)
    signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
    times: list[float] = []
    while sum(times) < 0.3:
        start = time.thread_time()
        size = compile_pattern(pattern)
        times.append(time.thread_time() - start)
    return size, min(times)


def main() -> None:
    if sys.argv[1:2] == ["--worker"]:
        print(json.dumps(time_compiler(*sys.argv[2:])))
        return
    commands = {library: [sys.executable] for library in LIBRARIES[:3]}
    if sys.argv[1:]:
        commands["automata-lib"] = [sys.argv[1], "-I"]
    print(f"| Pattern | States | {' | '.join(commands)} | Ratio |")
    print("|---" * (len(commands) + 3) + "|")
    for name, pattern in PATTERNS.items():
        results = {}
        for library, command in commands.items():
            process = subprocess.run(
                [*command, __file__, "--worker", library, pattern], stdout=subprocess.PIPE
            )
            if process.returncode != -signal.SIGPROF:
                process.check_returncode()
                results[library] = json.loads(process.stdout)
        size, seconds = results["automata"]
        # The peers may omit the rejecting sink.
        assert all(size - 1 <= result[0] <= size for result in results.values()), results
        cells = [
            f"{results[library][1] * 1e3:,.3f}" if library in results else f"> {MAX_SECONDS},000"
            for library in commands
        ]
        peer_seconds = [result[1] for library, result in results.items() if library != "automata"]
        ratio = min(peer_seconds, default=MAX_SECONDS) / seconds
        print(f"| {name} | {size:,} | {' | '.join(cells)} | {ratio:,.1f} |", flush=True)


if __name__ == "__main__":
    main()
