"""Converts the attributes of release 0.1.0's objects to the fields of their saved files.

Every string here is part of a file format, and does not change when the source is renamed.
"""

import numpy as np

from automata.migrations.records import Record, convert_alphabets, get_parameters, select_fields
from automata.runtime.pickling import State


def convert_origin(record: Record) -> State:
    names = record.state["names"]
    if isinstance(names, Record):
        values = names.state["array"]
        is_text = names.state["unpack"] is not str
        names = [
            value.decode(errors="replace").strip() if is_text else str(value) for value in values
        ]
    return {"names": names}


def convert_online_learner(record: Record) -> State:
    frontiers = {
        name: [shape.args for shape in ladder.state["_frontier"]]
        for name, ladder in record.state["_ladders"].items()
    }
    return {"frontiers": frontiers}


def convert_edges(edges: Record) -> State:
    return {**edges.state, **convert_alphabets(edges, "symbols actions")}


def convert_automaton(record: Record) -> State:
    names = record.state.get("_names")
    return convert_edges(record.state["_table"]) | {"names": names and list(names.args[0])}


def convert_emissions(emissions: Record) -> State:
    if emissions.type_name == "stochastic.outcomes":
        parts = emissions.state
        return convert_emissions(parts["states"]) | convert_emissions(parts["rewards"])
    if emissions.type_name == "stochastic.categorical":
        return select_fields(emissions, "emissions=probabilities")
    return select_fields(emissions, "weights means covariances")


def convert_fitted_model(record: Record, fitted: Record) -> State:
    if record.type_name == "stochastic.markov_chain":
        return convert_edges(fitted.state["edges"]) | select_fields(fitted, "order oldest")
    symbols, actions, _ = fitted.state["signature"].args
    model = {"symbols": list(symbols.args[0]), "actions": list(actions.args[0])}
    if record.type_name == "stochastic.linear_psr":
        return model | select_fields(fitted, "initial operators final resets floor tests")
    if record.type_name == "stochastic.hmm_clusters":
        model |= select_fields(record, "n_states=_width labels=labels_")
    chain = fitted.state["chain"]
    model |= select_fields(chain, "start transitions")
    model |= select_fields(fitted, "history n_iter converged held_out_scores")
    return model | convert_emissions(chain.state["emissions"])


def convert_estimator(record: Record) -> State:
    fitted = record.state.get("_fitted")
    return {
        "parameters": get_parameters(record),
        "model": fitted and convert_fitted_model(record, fitted) | {"parameters": {}},
        "attributes": {name: value for name, value in record.state.items() if name.endswith("_")},
    }


def convert_trellis(record: Record) -> State:
    start, transitions, end = record.state["_parts"]
    start_shape, transition_shape = record.state["_shapes"]
    return {
        "start": start.reshape(start_shape),
        "transitions": transitions.reshape(transition_shape),
        "end": end,
    }


def convert_prototypes(record: Record) -> State:
    metric, batch = record.args
    series = np.split(batch.state["values"], batch.state["bounds"][1:-1])
    return select_fields(metric, "compare scale window") | {"series": series}


def convert_tokenizer(record: Record) -> State:
    state = {"settings": get_parameters(record, "examples")}
    if not record.state["examples"]:
        return state
    fields = "channels usual_reward=_usual_reward examples counts successions"
    criterion = select_fields(record.state["_criterion"], "noise penalty min_length max_length")
    return (
        state
        | select_fields(record, fields)
        | {
            "criterion": criterion | {"noise": criterion["noise"].tolist()},
            "prototypes": convert_prototypes(record.state["_prototypes"]),
        }
    )


def convert_token_stream(record: Record) -> State:
    keys = "criterion", "prototypes", "cut_at", "usual_reward", "begin", "ticks"
    return dict(zip(keys, (*record.args, *record.state), strict=True))


def convert_mdp(record: Record) -> State:
    entries = record.state["moves"].tocoo()
    return convert_alphabets(record, "states actions") | {
        "endings": np.flatnonzero(record.state["endings"]).tolist(),
        "rows": entries.row,
        "next_states": entries.col,
        "chances": entries.data,
    }


def convert_table_agent(record: Record) -> tuple[State, State]:
    size = len(record.state["observations"].args[0])
    width = 2 * len(record.state["actions"].args[0]) + 2
    table = record.state["_table"][:size]
    return (
        select_fields(record, "gain restart_value=_restart_value") | {"table": table[:, :width]},
        select_fields(record, "terminal_count=_n_endings") | {"traces": table[:, width:]},
    )


def convert_udm(record: Record) -> tuple[State, State]:
    splits = [
        (*fields, low.args, high.args)
        for *fields, low, high in (split.args for split in record.state["splits"])
    ]
    model = select_fields(record.state["model"], "start transitions emissions values visits")
    return model | {"splits": splits}, select_fields(record, "recent_episodes=_recent")


def convert_perception(record: Record) -> State:
    rules = [
        select_fields(rule, "tokens results prototypes scale after action")
        for rule in record.state["rules"]
    ]
    for rule in rules:
        rule["prototypes"] = rule["prototypes"] and convert_prototypes(rule["prototypes"])
    prototypes = convert_prototypes(record.state["prototypes"])
    return {"prototypes": prototypes, "noise": record.state["noise"], "rules": rules}


def convert_sensor_udm(record: Record) -> tuple[State, State]:
    model, training = convert_udm(record)
    model["perception"] = convert_perception(record.state["perception"])
    model["edits"] = [edit.args for edit in record.state["edits"]]
    model["n_ticks"] = record.state["n_ticks"]
    training["experiences"] = [
        (log, frames.state["values"], frames.state["bounds"])
        for log, frames in (experience.args for experience in record.state["_experiences"])
    ]
    return model, training


def convert_tree_agent(record: Record) -> tuple[State, State]:
    nodes = [node.state for node in record.state["tree"].state["nodes"]]
    # The saved file lists the inner nodes in the order in which they were split.
    inner = sorted((node["other"], index) for index, node in enumerate(nodes) if node["test"])
    books = record.state["_features"].state["books"]
    model = select_fields(record, "values=_values splits") | {
        "features": [book and book.state["symbols"] for book in books],
        "tree": [
            [index, nodes[index]["test"].args, list(nodes[index]["children"])] for _, index in inner
        ],
    }
    return model, select_fields(record, "trials=_stored")


def convert_self_segmentation(record: Record) -> tuple[State, State]:
    training = "candidate_table=_rival score=_score run=_run reward_range=_reward_range"
    return select_fields(record, "table=_table used=_used"), select_fields(record, training)


AGENT_CONVERTERS = {
    "control.td": convert_table_agent,
    "control.q_learning": convert_table_agent,
    "control.sarsa": convert_table_agent,
    "control.actor_critic": convert_table_agent,
    "control.udm": convert_udm,
    "control.sensor_udm": convert_sensor_udm,
    "control.usm": convert_tree_agent,
    "control.u_tree": convert_tree_agent,
    "control.self_segmentation": convert_self_segmentation,
}


def convert_agent(record: Record) -> State:
    state: State = {"settings": get_parameters(record, "actions")}
    values = record.state.get("_values")
    if not (record.state["observations"].args[0] if values is None else len(values)):
        return state
    model, training = AGENT_CONVERTERS[record.type_name](record)
    state["curve"] = [trial.args for trial in record.state["curve"]]
    state["training"] = training | {"has_completed_round": False}
    return state | model | convert_alphabets(record, "actions observations")


def convert_tagger_emissions(emissions: Record) -> State:
    state = select_fields(emissions, "features logs numbers means variances")
    return state | {"features": state["features"].args[0]}


def convert_fitted_tagger(record: Record) -> State:
    attributes = record.state
    if record.type_name == "tagging.cascade":
        return {"stages": [attributes["cheap_"], attributes["expensive_"]]}
    if record.type_name == "tagging.hmm":
        spelling = attributes["_spelling"]
        return {
            "transitions": attributes["transitions_"],
            "emissions": convert_tagger_emissions(attributes["_emissions"]),
            "spelling": spelling and convert_tagger_emissions(spelling),
        }
    transition_features = attributes.get("transition_features_")
    state = {
        # Features were pickled as a call whose argument is their saved form.
        "features": attributes["features_"].args[0],
        "transition_features": transition_features and transition_features.args[0],
        "losses": attributes.get("losses_"),
        "timed_out": False,
    }
    if attributes["_fitted_with"].get("classifier") is None:
        return state | {"weights": attributes["weights_"]}
    scorer = select_fields(attributes["_foreign"], "classifier classes=present is_dense")
    return state | scorer | {"has_class_scores": True}


def convert_tagger(record: Record) -> State:
    layout = record.state["layout_"]
    state = {
        "parameters": get_parameters(record),
        "layout": layout and select_fields(layout, "inputs label n_columns is_conllu"),
    }
    if "_fitted_with" not in record.state:
        return state
    state |= select_fields(record, "options=_fitted_with labels=labels_")
    return state | convert_fitted_tagger(record)


def convert_corridor_robot(record: Record) -> State:
    if record.state["_n_steps"] is None:
        return {"episode": None}
    return {"episode": tuple(select_fields(record, "_n_steps _cell _paying").values())}


def convert_error(record: Record) -> State:
    # AttributeError adds its own slots to the state.
    attributes = {
        name: value for name, value in record.state.items() if name not in ("args", "name")
    }
    return {"args": record.args, "attributes": attributes}
