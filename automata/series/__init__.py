"""Real-valued series: segmentation, dynamic time warping, clustering, tokens and Sequitur."""

from automata.series.clustering import Clustering, cluster
from automata.series.dtw_distance import average, dtw, dtw_matrix, dtw_path, nearest
from automata.series.io import LabelledSeries, read_recording, read_series
from automata.series.plots import plot_cuts, plot_dendrogram, plot_prototypes, plot_warping
from automata.series.recordings import Recording
from automata.series.segmentation import Segmentation, estimate_noise, segment, segment_scales
from automata.series.sequitur_grammar import Grammar, Rule, sequitur
from automata.series.tokenizer import Token, Tokenizer, Tokens, TokenStream

__all__ = [
    "Clustering",
    "Grammar",
    "LabelledSeries",
    "Recording",
    "Rule",
    "Segmentation",
    "Token",
    "TokenStream",
    "Tokenizer",
    "Tokens",
    "average",
    "cluster",
    "dtw",
    "dtw_matrix",
    "dtw_path",
    "estimate_noise",
    "nearest",
    "plot_cuts",
    "plot_dendrogram",
    "plot_prototypes",
    "plot_warping",
    "read_recording",
    "read_series",
    "segment",
    "segment_scales",
    "sequitur",
]
