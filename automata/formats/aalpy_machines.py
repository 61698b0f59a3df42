"""Conversion to and from the deterministic machines of AALpy."""

from typing import Any

from automata.data import Symbol
from automata.formats.edge_table import Edge
from automata.formats.graph_import import ModelBuilder
from automata.machines import Machine, System, TabularMachine, convert
from automata.machines.base import require_machine
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.optional import import_optional


def from_aalpy(machine: object) -> TabularMachine:
    """Convert an AALpy machine to a model.

    Parameters
    ----------
    machine
        An AALpy ``MealyMachine``, ``MooreMachine`` or ``Dfa``.

    Returns
    -------
    TabularMachine
        A `Mealy`, `Moore` or `DFA`. The state ids become its names if they are distinct.

    Raises
    ------
    AutomataError
        If AALpy is not installed, `machine` has another type, or a transition targets a state that
        is not in ``machine.states``.
    """
    aalpy = import_optional("aalpy.automata", "AALpy's machines")
    representations = {aalpy.MealyMachine: "mealy", aalpy.Dfa: "dfa", aalpy.MooreMachine: "moore"}
    representation = next(
        (name for base, name in representations.items() if isinstance(machine, base)), None
    )
    if representation is None:
        raise AutomataError(
            f"expected AALpy's MealyMachine, MooreMachine or Dfa, not {truncate_repr(machine)}"
        )
    aalpy_machine: Any = machine
    states = list(dict.fromkeys([aalpy_machine.initial_state, *aalpy_machine.states]))
    is_named = len({state.state_id for state in states} - {None}) == len(states)
    names = {state: state.state_id if is_named else index for index, state in enumerate(states)}
    nodes: dict[Symbol, dict[str, Any]] = {}
    edges: list[Edge] = []
    for state, name in names.items():
        nodes[name] = (
            {}
            if representation == "mealy"
            else dict.fromkeys(("accepting", "observation"), state.output)
        )
        for action, target in state.transitions.items():
            if target not in names:
                raise AutomataError(
                    f"the action {truncate_repr(action)} leads from {truncate_repr(name)} out of "
                    f"the machine: its target is not in machine.states"
                )
            edge = {"action": action}
            if representation == "mealy" and action in state.output_fun:
                edge["observation"] = state.output_fun[action]
            edges.append((name, names[target], edge))
    return ModelBuilder(representation, nodes, edges, names[states[0]]).build_model(is_named)


# AALpy is optional and has no type annotations, so the return type is Any.
def to_aalpy(model: Machine) -> Any:
    """Convert a model to an AALpy machine.

    Parameters
    ----------
    model
        A deterministic machine.

    Returns
    -------
    MealyMachine, Dfa or MooreMachine
        A ``MealyMachine`` for a `System`, a ``Dfa`` for a `DFA`, and otherwise a ``MooreMachine``.

    Raises
    ------
    AutomataError
        If AALpy is not installed, or `model` is not a deterministic machine.
    """
    aalpy = import_optional("aalpy.automata", "AALpy's machines")
    if isinstance(require_machine(model), System):
        model = convert(model, "mealy")
    graph = model.to_networkx()
    representation = model.representation
    state_type, machine_type = {
        "mealy": (aalpy.MealyState, aalpy.MealyMachine),
        "moore": (aalpy.MooreState, aalpy.MooreMachine),
        "dfa": (aalpy.DfaState, aalpy.Dfa),
    }[representation]
    states = {}
    for node, attributes in graph.nodes(data=True):
        output = [] if representation == "mealy" else [attributes["observation"]]
        states[node] = state_type(node if graph.graph["named"] else f"s{node}", *output)
    for source, target, edge in graph.edges(data=True):
        states[source].transitions[edge["action"]] = states[target]
        if representation == "mealy":
            states[source].output_fun[edge["action"]] = edge["observation"]
    return machine_type(states[graph.graph["start"]], list(states.values()))
