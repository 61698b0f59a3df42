"""Passive learning by state merging: RPNI, EDSM and ALERGIA."""

from automata.merging.alergia_learner import alergia
from automata.merging.edsm_rpni import Merge, edsm, rpni

__all__ = ["Merge", "alergia", "edsm", "rpni"]
