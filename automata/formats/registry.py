"""The registries of model types, readers and writers, which are imported on first use.

Each entry is a ``"module:name"`` string, so that it adds nothing to the import time.
"""

from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from automata.machines import MACHINE_TYPES
from automata.machines.base import require_machine
from automata.runtime.errors import AutomataError, format_values, truncate_repr

#: Each `Savable` class that is not in `MACHINE_TYPES`, by its `representation`.
MODEL_TYPES: dict[str, str] = {
    "action_rules": "automata.control:ActionRules",
    "anomaly_detector": "automata.monitoring:AnomalyDetector",
    "certificate": "automata.neural:Certificate",
    "crf": "automata.tagging:CRF",
    "grammar": "automata.series:Grammar",
    "cascade": "automata.tagging:Cascade",
    "graph_transformer": "automata.tagging:GraphTransformer",
    "hmm_tagger": "automata.tagging:HMM",
    "iohmm_tagger": "automata.tagging:IOHMM",
    "recurrent_window": "automata.tagging:RecurrentWindow",
    "sliding_window": "automata.tagging:SlidingWindow",
    "memm": "automata.tagging:MEMM",
    "hidden_automaton": "automata.stochastic:HiddenAutomaton",
    "hidden_mode_mdp": "automata.stochastic:HiddenModeMDP",
    "hmm": "automata.stochastic:HMM",
    "hmm_clusters": "automata.stochastic:HMMClusters",
    "iohmm": "automata.stochastic:IOHMM",
    "language_model": "automata.neural:LanguageModel",
    "linear_psr": "automata.stochastic:LinearPSR",
    "markov_chain": "automata.stochastic:MarkovChain",
    "mixture": "automata.stochastic:Mixture",
    "network": "automata.neural:Network",
    "nfa": "automata.machines:NFA",
    "probabilistic_automaton": "automata.stochastic:ProbabilisticAutomaton",
    "product": "automata.machines:Product",
    "sensor_udm": "automata.control:SensorUDM",
    "sequence_memory": "automata.neural:SequenceMemory",
    "stochastic_pomdp": "automata.stochastic:POMDP",
    "tokenizer": "automata.series:Tokenizer",
    "udm": "automata.control:UDM",
    "usm": "automata.control:USM",
    "u_tree": "automata.control:UTree",
    "td": "automata.control:TD",
    "q_learning": "automata.control:QLearning",
    "sarsa": "automata.control:SARSA",
    "actor_critic": "automata.control:ActorCritic",
    "self_segmentation": "automata.control:SelfSegmentation",
    "smdp_q_learning": "automata.control:SMDPQLearning",
    "evolution": "automata.control:Evolution",
    "mdp": "automata.control:MDP",
    "mdp_policy": "automata.control:Policy",
    "pomdp_solution": "automata.control:Solution",
    "plan": "automata.control:Plan",
}

#: The parser from text to a model, by extension. `load` prefixes its errors with the file name.
READERS: dict[str, str] = {
    ".pomdp": "automata.formats.cassandra:read_pomdp",
    ".regex": "automata.formats.regex:read_regex",
}

#: Like `READERS`, for parsers that also take `load`'s representation, start and edge_labels.
DIAGRAM_READERS: dict[str, str] = {
    ".aut": "automata.formats.aldebaran:read_aldebaran",
    ".jff": "automata.formats.jflap:read_jflap",
    **dict.fromkeys((".mmd", ".mermaid", ".md"), "automata.formats.mermaid:read_mermaid"),
}


class Writer(NamedTuple):
    """An entry of `WRITERS`."""

    #: ``"module:name"`` of a function that yields the lines of a file, or rejects the model.
    function: str
    #: Whether the format stores deterministic machines only.
    requires_machine: bool = False
    #: Whether a format for other models stores deterministic machines too.
    accepts_machine: bool = False


#: The writer of each text format other than JSON, by extension.
WRITERS: dict[str, Writer] = {
    ".dot": Writer("automata.formats.dot.native:generate_aalpy_dot_lines", requires_machine=True),
    ".gv": Writer("automata.formats.dot.native:generate_dot_lines", requires_machine=True),
    ".graphml": Writer("automata.formats.graphml:generate_graphml_lines", requires_machine=True),
    ".mmd": Writer("automata.formats.graphml:generate_mermaid_lines", requires_machine=True),
    ".mermaid": Writer("automata.formats.graphml:generate_mermaid_lines", requires_machine=True),
    ".att": Writer("automata.formats.att:generate_att_lines", requires_machine=True),
    ".regex": Writer("automata.formats.regex:generate_regex_lines", requires_machine=True),
    ".prism": Writer("automata.formats.prism:generate_prism_lines", accepts_machine=True),
    ".pddl": Writer("automata.control.strips.action_rules:generate_pddl_lines"),
    ".pomdp": Writer("automata.formats.cassandra:generate_pomdp_lines"),
}


class Savable(Protocol):
    """The protocol of the types in `MODEL_TYPES`. A `draw.Drawable` can also be rendered."""

    representation: ClassVar[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the whole model as JSON values, under keys other than format and version."""

    @classmethod
    def from_dict(cls, fields: dict[str, Any], /) -> Self:
        """Validate a result of `to_dict` and return the model; unknown keys are ignored."""


def get_model_type(representation: object) -> type[Savable]:
    """Return the class for the `representation` field of a saved file."""
    if isinstance(representation, str):
        if representation in MODEL_TYPES:
            model_type: type[Savable] = resolve_name(MODEL_TYPES[representation])
            return model_type
        if representation in MACHINE_TYPES:
            return MACHINE_TYPES[representation]
    choices = format_values([*MACHINE_TYPES, *MODEL_TYPES], max_items=30)
    raise AutomataError(
        f"unknown representation {truncate_repr(representation)}; choose from {choices}"
    )


def require_model(model: object) -> Savable:
    """Return `model` if it is a machine or has a registered type, and otherwise raise."""
    name = getattr(model, "representation", None)
    if isinstance(name, str) and name in MODEL_TYPES and isinstance(model, get_model_type(name)):
        return model
    return require_machine(model)
