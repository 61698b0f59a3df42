"""Recurrent networks: training, import, automaton extraction and equivalence certificates."""

from automata.neural.black_box import from_step
from automata.neural.certificates import Certificate, critical_gain
from automata.neural.extraction import extract, verify
from automata.neural.extraction_result import Extraction
from automata.neural.history import Training
from automata.neural.language_model import LanguageModel
from automata.neural.layers import Layer
from automata.neural.network import Network, from_machine
from automata.neural.onnx_import import from_onnx
from automata.neural.plots import plot_candidates, plot_states, plot_training
from automata.neural.probabilistic_extraction import ProbabilisticExtraction, extract_probabilistic
from automata.neural.sequence_memory import SequenceMemory
from automata.neural.token_classifiers import from_module
from automata.neural.torch_import import from_torch
from automata.neural.training import train
from automata.neural.word_classifiers import from_function

__all__ = [
    "Certificate",
    "Extraction",
    "LanguageModel",
    "Layer",
    "Network",
    "ProbabilisticExtraction",
    "SequenceMemory",
    "Training",
    "critical_gain",
    "extract",
    "extract_probabilistic",
    "from_function",
    "from_machine",
    "from_module",
    "from_onnx",
    "from_step",
    "from_torch",
    "plot_candidates",
    "plot_states",
    "plot_training",
    "train",
    "verify",
]
