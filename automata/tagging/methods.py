"""The registry of the tagger classes that can be trained from the command line."""

from automata.tagging.base import Tagger
from automata.tagging.crf import CRF
from automata.tagging.graph_transformer import GraphTransformer
from automata.tagging.hmm import HMM
from automata.tagging.iohmm import IOHMM
from automata.tagging.memm import MEMM
from automata.tagging.sliding_window import RecurrentWindow, SlidingWindow

#: The tagger classes, by their value of the ``--model`` option.
METHODS: dict[str, type[Tagger]] = {
    "crf": CRF,
    "memm": MEMM,
    "hmm": HMM,
    "iohmm": IOHMM,
    "window": SlidingWindow,
    "recurrent": RecurrentWindow,
    "gtn": GraphTransformer,
}
