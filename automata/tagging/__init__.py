"""Sequence labelling: supervised taggers that assign a label to each token of a sentence."""

from automata.tagging import graphs
from automata.tagging.base import Tagger
from automata.tagging.cascade import Cascade
from automata.tagging.conll import read_conll, write_conll
from automata.tagging.crf import CRF
from automata.tagging.feature_selection import (
    Selection,
    backward_elimination,
    forward_selection,
    select_by_importance,
    select_by_information,
    select_by_penalty,
)
from automata.tagging.graph_transformer import GraphTransformer
from automata.tagging.hmm import HMM
from automata.tagging.iohmm import IOHMM
from automata.tagging.losses import ChangePoint, CostMatrix, LabelLoss, Loss, SequenceLoss
from automata.tagging.memm import MEMM
from automata.tagging.methods import METHODS
from automata.tagging.metrics import Evaluation, accuracy, chunk_f1, chunks, edit_accuracy, evaluate
from automata.tagging.sliding_window import RecurrentWindow, SlidingWindow

__all__ = [
    "CRF",
    "HMM",
    "IOHMM",
    "MEMM",
    "METHODS",
    "Cascade",
    "ChangePoint",
    "CostMatrix",
    "Evaluation",
    "GraphTransformer",
    "LabelLoss",
    "Loss",
    "RecurrentWindow",
    "Selection",
    "SequenceLoss",
    "SlidingWindow",
    "Tagger",
    "accuracy",
    "backward_elimination",
    "chunk_f1",
    "chunks",
    "edit_accuracy",
    "evaluate",
    "forward_selection",
    "graphs",
    "read_conll",
    "select_by_importance",
    "select_by_information",
    "select_by_penalty",
    "write_conll",
]
