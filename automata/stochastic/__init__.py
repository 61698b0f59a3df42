"""Stochastic sequence models: HMMs, POMDPs, PSRs, Markov chains and probabilistic automata."""

from automata.runtime.errors import NotFittedError
from automata.stochastic.base import SequenceModel, Surprise, Tracker
from automata.stochastic.distances import compute_distance
from automata.stochastic.gaussian import Forecast
from automata.stochastic.hidden_automaton import HiddenAutomaton
from automata.stochastic.hidden_mode_mdp import HiddenModeMDP
from automata.stochastic.hmm import HMM, IOHMM
from automata.stochastic.hmm_mixture import HMMClusters
from automata.stochastic.markov import MarkovChain
from automata.stochastic.mixture import Mixture
from automata.stochastic.pdfa import END, ProbabilisticAutomaton
from automata.stochastic.pomdp import POMDP
from automata.stochastic.psr import LinearPSR
from automata.stochastic.trellis import Steps, Trellis

__all__ = [
    "END",
    "HMM",
    "IOHMM",
    "POMDP",
    "Forecast",
    "HMMClusters",
    "HiddenAutomaton",
    "HiddenModeMDP",
    "LinearPSR",
    "MarkovChain",
    "Mixture",
    "NotFittedError",
    "ProbabilisticAutomaton",
    "SequenceModel",
    "Steps",
    "Surprise",
    "Tracker",
    "Trellis",
    "compute_distance",
]
