"""Planners for MDPs and POMDPs, and reinforcement learning agents for partial observability."""

from automata.control.agents.base import Agent, Trial
from automata.control.agents.self_segmentation import Segment, SelfSegmentation
from automata.control.agents.td import SARSA, TD, ActorCritic, QLearning, TableAgent
from automata.control.agents.utree import USM, TreeAgent, UTree
from automata.control.episodes import Episode, Episodes
from automata.control.evolution.result import Evolution
from automata.control.evolution.search import evolve
from automata.control.options.option import Option, create_subgoal_options
from automata.control.options.smdp import SMDPQLearning
from automata.control.planning.alpha_policy import Solution
from automata.control.planning.bisimulation import Reduction, merge_states
from automata.control.planning.dynamic_programming import Policy, policy_iteration, value_iteration
from automata.control.planning.mdp import MDP
from automata.control.planning.plan_extraction import Plan, extract_plan
from automata.control.planning.pomdp_solver import solve
from automata.control.planning.shortest_words import route_along, route_to
from automata.control.plots import plot_curves
from automata.control.rollout import Controller, explore
from automata.control.strips.action_rules import ActionRules
from automata.control.strips.operators import Operator
from automata.control.strips.planner import PartialOrderPlan
from automata.control.udm.agent import UDM
from automata.control.udm.sensor_udm import Edit, SensorUDM
from automata.control.udm.state_splits import Split, WayIn

__all__ = [
    "MDP",
    "SARSA",
    "TD",
    "UDM",
    "USM",
    "ActionRules",
    "ActorCritic",
    "Agent",
    "Controller",
    "Edit",
    "Episode",
    "Episodes",
    "Evolution",
    "Operator",
    "Option",
    "PartialOrderPlan",
    "Plan",
    "Policy",
    "QLearning",
    "Reduction",
    "SMDPQLearning",
    "Segment",
    "SelfSegmentation",
    "SensorUDM",
    "Solution",
    "Split",
    "TableAgent",
    "TreeAgent",
    "Trial",
    "UTree",
    "WayIn",
    "create_subgoal_options",
    "evolve",
    "explore",
    "extract_plan",
    "merge_states",
    "plot_curves",
    "policy_iteration",
    "route_along",
    "route_to",
    "solve",
    "value_iteration",
]
