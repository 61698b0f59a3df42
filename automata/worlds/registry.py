"""Lookup of worlds by name, as used by the command line."""

import inspect
from collections.abc import Callable

from automata.machines import System
from automata.runtime.errors import AutomataError
from automata.runtime.validation import check_choice
from automata.worlds import diversity_worlds, families

_BUILDERS: tuple[Callable[..., System], ...] = (
    families.register,
    families.delay,
    families.rotwrite,
    families.oneshot,
    families.latch,
    families.primes,
    families.lfsr,
    families.stutter,
    families.flip,
    families.parity,
    diversity_worlds.radio,
    diversity_worlds.cube,
    diversity_worlds.grid,
)
WORLDS = {builder.__name__: builder for builder in _BUILDERS}


def by_name(text: str) -> System:
    """Build a world from its name and arguments.

    Parameters
    ----------
    text
        Colon-separated parts, such as ``"register:4"`` or ``"cube:edge"``.

    Returns
    -------
    System
        The world.

    Raises
    ------
    AutomataError
        If the name is not in `WORLDS`, or the arguments are invalid.
    """
    name, *tokens = (part.strip() for part in str(text).split(":"))
    check_choice("world", name, WORLDS)
    arguments = [int(token) if token.isdecimal() and len(token) < 20 else token for token in tokens]
    signature = inspect.signature(WORLDS[name])
    try:
        signature.bind(*arguments)
    except TypeError:
        usage = ":".join([name, *(parameter.upper() for parameter in signature.parameters)])
        raise AutomataError(f"write this world as {usage}, not {text}") from None
    return WORLDS[name](*arguments)
