"""Benchmark systems, each compact in some representations and large in others, and samplers."""

from automata.worlds.diversity_worlds import cube, grid, radio
from automata.worlds.families import (
    delay,
    flip,
    latch,
    lfsr,
    oneshot,
    parity,
    primes,
    register,
    rotwrite,
    stutter,
)
from automata.worlds.languages import balanced_sample, tomita
from automata.worlds.registry import WORLDS, by_name
from automata.worlds.sampling import random_machine, sample

# Lazy, because these import the stochastic models.
lazy from automata.worlds.corridor import CorridorRobot
lazy from automata.worlds.mazes import FOUR_ROOMS_HALLWAYS, cheese_maze, four_rooms, t_maze
lazy from automata.worlds.tasks import NoiseSensors, Task, simulator

__all__ = [
    "FOUR_ROOMS_HALLWAYS",
    "WORLDS",
    "CorridorRobot",
    "NoiseSensors",
    "Task",
    "balanced_sample",
    "by_name",
    "cheese_maze",
    "cube",
    "delay",
    "flip",
    "four_rooms",
    "grid",
    "latch",
    "lfsr",
    "oneshot",
    "parity",
    "primes",
    "radio",
    "random_machine",
    "register",
    "rotwrite",
    "sample",
    "simulator",
    "stutter",
    "t_maze",
    "tomita",
]
