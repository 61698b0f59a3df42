"""Active automata learning and conformance testing of systems that can be queried."""

from automata.active.change import Change
from automata.active.conformance import Conformance, check, suite
from automata.active.equivalence_oracles import RandomWalk, RandomWp, W, Wp
from automata.active.errors import NondeterminismError, NotConnectedError, ProgramError
from automata.active.label_agreement import Agreement
from automata.active.learning import learn
from automata.active.process_sul import Program
from automata.active.result import Evidence, Learned
from automata.active.socket_sul import Server
from automata.active.sul import Environment

__all__ = [
    "Agreement",
    "Change",
    "Conformance",
    "Environment",
    "Evidence",
    "Learned",
    "NondeterminismError",
    "NotConnectedError",
    "Program",
    "ProgramError",
    "RandomWalk",
    "RandomWp",
    "Server",
    "W",
    "Wp",
    "check",
    "learn",
    "suite",
]
