"""Model files by extension, and conversion to and from the objects of other libraries."""

from automata.formats.aalpy_machines import from_aalpy, to_aalpy
from automata.formats.dispatch import load, require_savable, save
from automata.formats.gym_import import from_gymnasium
from automata.formats.networkx_graphs import from_networkx

__all__ = [
    "from_aalpy",
    "from_gymnasium",
    "from_networkx",
    "load",
    "require_savable",
    "save",
    "to_aalpy",
]
