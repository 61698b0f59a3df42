"""Converts the objects in a pickle of format version 1 to the arguments of `restore_object`.

Every string here is an attribute name of release 0.1.0, a permanent type name or a permanent
state key. None is a name in today's source, so none changes when the source is renamed.
"""

import math
from collections.abc import Callable

from automata import Alphabet
from automata.migrations import converters
from automata.migrations.records import Record, convert_alphabets, select_fields
from automata.runtime.errors import AutomataError
from automata.runtime.pickling import State


def is_convertible(value: object) -> bool:
    """Return False for the record of a type that is internal to the library."""
    return (
        not isinstance(value, Record)
        or value.type_name in _FIELDS
        or value.type_name in _CONVERTERS
    )


def convert_record(record: Record) -> tuple[str, State]:
    """Return the type name and the state from which `restore_object` constructs the object."""
    type_name = record.type_name
    if not is_convertible(record):
        raise AutomataError(
            f"{type(record).__name__} is not a public type of automata.{record.package}"
        )
    state = select_fields(record, _FIELDS[type_name]) if type_name in _FIELDS else {}
    if type_name in _CONVERTERS:
        state |= _CONVERTERS[type_name](record)
    return type_name, state


def _assign_value[T](value: T, package: str, names: str) -> dict[str, T]:
    return {f"{package}.{name}": value for name in names.split()}


#: Per type, the attributes that are copied without conversion.
_FIELDS = {
    **_assign_value(
        "actions observations targets outputs names support",
        "machines",
        "mealy deterministic_pomdp moore dfa diversity looping_suffix_tree",
    ),
    **_assign_value("actions observations initial names sums", "machines", "psr epsr"),
    **_assign_value(
        "actions observations action_codes observation_codes offsets origin",
        "data",
        "traces sample",
    ),
    "active.conformance": (
        "model evidence stopped_by queries steps outvoted counterexample expected observed"
    ),
    "active.environment": "environment=_environment rewards=_rewards seed=_seed",
    "active.evidence": "exact extra_states tests",
    "active.learned": (
        "model algorithm evidence stopped_by queries steps test_queries test_steps history "
        "outvoted recalled reset start_known learning_seconds"
    ),
    "active.random_walk": "steps length",
    "active.random_wp": "tests length",
    "active.round": "size queries steps",
    "active.run": "actions observations",
    "active.w": "extra_states",
    "active.wp": "extra_states",
    "control.belief_model": "start transitions emissions values visits",
    "control.edit": "kind tokens results scale compare change margin states accepted",
    "control.episode": "first steps ended",
    "control.episodes": (
        "actions observations action_codes observation_codes rewards durations endings"
    ),
    "control.mdp": "discount start rewards",
    "control.plan": "actions goals steps branches chance",
    "control.policy": "model values choices error",
    "control.reduction": "model blocks lower_bounds upper_bounds policy",
    "control.segment": "module first last",
    "control.solution": "model discount vectors vector_actions upper_bound stopped_by",
    "control.split": "state clone observation future action predicted low high",
    "control.trial": "steps mean_return mean_length size",
    "control.way_in": "state observation action visits mean margin",
    "data.origin": "path lines",
    "data.prefix_tree": "actions observations parents incoming outputs",
    "draw.view": "focus radius hide_loops hide_sink hide_guesses widths label_width max_arrows",
    "machines.difference": (
        "word answers models=_models actions=_inputs titles=_titles places=_places"
    ),
    "machines.linear_machine": "actions observations initial updates readouts names support",
    "machines.simulation": "model state=_state",
    "machines.support": "edges outputs",
    "merging.merge": "word state_word weight evidence",
    "neural.black_box": "actions function=_function",
    "neural.certificate": "model boxes states successors least_gain",
    "neural.custom_head_network": "body=_body decide=_decide",
    "neural.extraction": "network model method agreement counterexample certificate",
    "neural.layer": "cell weights biases recurrent recurrent_biases initial gain",
    "neural.network": "actions layers labels embedding is_system training data",
    "neural.step_network": "actions step=_step decide=_decide",
    "neural.training": "losses gains n_errors n_labels n_states n_runs",
    "search.candidate": "model lower_bound n_exceptions",
    "search.change": "step representation bits",
    "search.disbelieved": "episode step observed expected line",
    "search.online_learner": (
        "actions observations mistakes history exact=_exact tree=_tree_form seed=_seed "
        "action_codes=_action_codes observation_codes=_observation_codes "
        "episode_starts=_episode_starts simulation=_simulation"
    ),
    "search.result": "model candidates stopped_by disbelieved noise_rate exception_bits",
    "search.size": "representation model least_size least_bits exact",
    "search.sizes": "sizes=_sizes",
    "series.alignment": "distance path",
    "series.clustering": "labels prototypes medoids sample tree silhouette window normalize",
    "series.criterion": "noise penalty min_length max_length",
    "series.grammar": "symbols=_symbols bounds=_bounds",
    "series.labelled_series": "series labels",
    "series.neighbours": "indices distances",
    "series.recording": "sensors channels actions action_codes rewards episode_bounds",
    "series.rule": "number",
    "series.segmentation": "recording bounds known_at criterion",
    "series.token": "symbol begin end action reward",
    "series.tokenizer": "clustering",
    "series.tokens": "segmentation symbols n_tokens",
    "stochastic.expectations": "log_totals start transitions emissions end",
    "stochastic.forecast": "mean covariance",
    "stochastic.mark": "value",
    "stochastic.pomdp": "discount start transitions emissions rewards=_paid",
    "stochastic.signature": "symbols actions n_values",
    "stochastic.steps": "offsets rows moves",
    "stochastic.surprise": "sequence step log_probability",
    "stochastic.tracker": "model log_likelihood memory=_memory",
    "stochastic.trellis": "log=_log n_jobs=_n_threads check=_check",
    "tagging.change_point": "label early late",
    "tagging.cost_matrix": "costs",
    "tagging.evaluation": "n_tokens accuracy sentence_accuracy chunks by_type",
    "tagging.graph": "sources targets inputs outputs weights starts accepts origins",
    "tagging.label_loss": "",
    "tagging.score": "value slopes",
    "tagging.scores": "correct predicted true",
    "tagging.selection": "features scores",
    "tagging.sequence_loss": "",
    "testing.checked": "steps depth is_complete",
    "testing.near_miss": "left right word",
    "testing.raised": "error",
    "worlds.corridor_robot": "maze cue length jitter noise max_steps random=_random",
    "worlds.noise_sensors": "task count random=_random",
    "worlds.task": (
        "actions observations start transitions emissions rewards states endings max_steps"
    ),
}

#: Per type, a function that returns the rest of the state.
_CONVERTERS: dict[str, Callable[[Record], State]] = {
    **dict.fromkeys(converters.AGENT_CONVERTERS, converters.convert_agent),
    **_assign_value(
        converters.convert_estimator,
        "stochastic",
        "hmm iohmm hmm_clusters hidden_mode_mdp markov_chain linear_psr",
    ),
    **_assign_value(
        converters.convert_tagger,
        "tagging",
        "crf memm hmm iohmm sliding_window recurrent_window graph_transformer cascade",
    ),
    **_assign_value(
        converters.convert_error,
        "runtime",
        "automata_error inconsistent_data_error limit_error not_fitted_error",
    ),
    **_assign_value(
        converters.convert_error, "active", "nondeterminism_error not_connected_error program_error"
    ),
    "testing.mismatch": converters.convert_error,
    "machines.size_limit_error": converters.convert_error,
    "formats.nondeterminism_error": converters.convert_error,
    "data.alphabet": lambda record: {"symbols": record.args[0], "role": record.state["role"]},
    "data.origin": converters.convert_origin,
    "machines.table_simulation": lambda record: {
        "model": record.args[0],
        "state": record.state[1]["_state"],
    },
    "search.result": lambda _: {"baseline_bits": math.nan, "generalizes": False, "accuracy": None},
    "search.online_learner": converters.convert_online_learner,
    "active.environment": lambda record: {
        "final_observation": "ended" if record.state["_ended"] else None
    },
    "testing.checked": lambda _: {"label_agreement": frozendict()},
    "stochastic.probabilistic_automaton": converters.convert_automaton,
    "stochastic.pomdp": lambda record: convert_alphabets(record, "states actions observations"),
    "stochastic.trellis": converters.convert_trellis,
    "series.grammar": lambda record: convert_alphabets(record, "terminals"),
    "series.tokenizer": converters.convert_tokenizer,
    "series.token_stream": converters.convert_token_stream,
    "series.prototypes": converters.convert_prototypes,
    "control.mdp": converters.convert_mdp,
    "control.perception": converters.convert_perception,
    "neural.custom_head_network": lambda record: {
        "labels": record.state.get("labels", Alphabet((), "label"))
    },
    "neural.step_network": lambda record: {
        "labels": record.state.get("labels", Alphabet((), "label")),
        "initial": record.state["start"][0],
    },
    "worlds.corridor_robot": converters.convert_corridor_robot,
}
