"""Small mazes: two with perceptual aliasing, and the four rooms."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from automata.data import Alphabet, Symbol
from automata.runtime.arrays import Float64Array
from automata.runtime.validation import check_float, check_int
from automata.worlds.tasks import Task

MOVES = {"N": (-1, 0), "S": (1, 0), "E": (0, 1), "W": (0, -1)}
CHEESE_CELLS = [(0, column) for column in range(5)] + [
    (1, 0),
    (1, 2),
    (1, 4),
    (2, 0),
    (2, 4),
    (2, 2),
]
#: The (row, column) of the four cells that connect the rooms of `four_rooms`.
FOUR_ROOMS_HALLWAYS = (3, 6), (6, 2), (7, 9), (10, 6)


def cheese_maze(noise: float = 0.0, *, visible: bool = False) -> Task:
    """Return McCallum's cheese maze, where the observation lists the walls, such as "EW".

    ::

        0  1  2  3  4
        5     6     7
        8    10     9

    An episode starts in any cell but the goal, cell 10, which gives reward 1 and terminates it. A
    collision costs 1 and any other move 0.1. Episodes are truncated at 50 steps. The optimal mean
    length is 4.3 steps, or 3.9 with `visible`.

    Parameters
    ----------
    noise
        The probability of a uniformly random observation.
    visible
        Whether the observation is the cell's index instead.

    Returns
    -------
    Task
        The environment.
    """
    n_cells = len(CHEESE_CELLS)
    goal = 10
    transitions, rewards = np.zeros((4, n_cells, n_cells)), np.zeros((4, n_cells))
    walls = [""] * n_cells
    for cell, (row, column) in enumerate(CHEESE_CELLS):
        for action, (side, (row_step, column_step)) in enumerate(MOVES.items()):
            neighbor = row + row_step, column + column_step
            target = CHEESE_CELLS.index(neighbor) if neighbor in CHEESE_CELLS else cell
            transitions[action, cell, target] = 1
            rewards[action, cell] = {goal: 1.0, cell: -1.0}.get(target, -0.1)
            if target == cell:
                walls[cell] += side
    observations, emissions = _build_emissions(
        range(n_cells) if visible else [*walls[:goal], "cheese"], noise
    )
    start = (np.arange(n_cells) != goal) / goal
    return Task(
        MOVES, observations, start, transitions, emissions, rewards, endings=[goal], max_steps=50
    )


def t_maze(length: int = 5, noise: float = 0.0) -> Task:
    """Return the T-maze of Bakker (2001), whose first cell shows which way to turn at the junction.

    At the junction, "N" or "S" terminates the episode, with reward 4 if it matches the cue and -0.1
    otherwise. A collision costs 0.1. Episodes are truncated at ``10 * length + 20`` steps.

    Parameters
    ----------
    length
        The number of moves from the first cell to the junction.
    noise
        The probability of a uniformly random observation.

    Returns
    -------
    Task
        The environment.
    """
    length = check_int("length", length, min_value=1, max_value=500)
    states: list[Symbol] = [(cue, cell) for cue in "NS" for cell in range(length + 1)]
    terminal_state = len(states)
    transitions, rewards = (
        np.zeros((4, terminal_state + 1, terminal_state + 1)),
        np.zeros((4, terminal_state + 1)),
    )
    transitions[:, terminal_state, terminal_state] = 1
    state_observations = []
    for state in range(terminal_state):
        cue, cell = "NS"[state // (length + 1)], state % (length + 1)
        state_observations.append({0: f"cue {cue}", length: "junction"}.get(cell, "corridor"))
        for action, (move, (row_step, column_step)) in enumerate(MOVES.items()):
            if row_step and cell == length:
                target, reward = terminal_state, 4.0 if move == cue else -0.1
            elif column_step and 0 <= cell + column_step <= length:
                target, reward = state + column_step, 0.0
            else:
                target, reward = state, -0.1
            transitions[action, state, target] = 1
            rewards[action, state] = reward
    observations, emissions = _build_emissions([*state_observations, "end"], noise)
    start = np.isin(np.arange(terminal_state + 1), [0, length + 1]) / 2
    return Task(
        MOVES,
        observations,
        start,
        transitions,
        emissions,
        rewards,
        states=[*states, "end"],
        endings=["end"],
        max_steps=10 * length + 20,
    )


def four_rooms(
    goal: tuple[int, int] = (7, 9), start: tuple[int, int] | None = (1, 1), slip: float = 1 / 3
) -> Task:
    """Return the four rooms of Sutton, Precup and Singh (1999). The observation is (row, column).

    Rows and columns run from 1 to 11, and `FOUR_ROOMS_HALLWAYS` are the gaps in the inner walls.
    Entering the goal gives reward 1 and terminates the episode. All other rewards are 0.

    Parameters
    ----------
    goal
        The terminal cell; by default the east hallway.
    start
        The first cell, or None for a uniformly random one.
    slip
        The probability of moving in one of the three other directions.

    Returns
    -------
    Task
        The environment.
    """
    slip = check_float("slip", slip, max_value=1)
    cells = Alphabet(
        [
            (row, column)
            for row, column in product(range(1, 12), repeat=2)
            if (row, column) in FOUR_ROOMS_HALLWAYS
            or (column != 6 and row != (6 if column < 6 else 7))
        ],
        "cell",
    )
    identity = np.eye(len(cells))
    moves = np.zeros((4, *identity.shape))
    for (action, offset), (state, cell) in product(enumerate(MOVES.values()), enumerate(cells)):
        neighbor = tuple(np.add(np.array(cell), offset).tolist())
        moves[action, state, cells.code(neighbor) if neighbor in cells else state] = 1
    is_goal = identity[cells.code(goal)]
    return Task(
        MOVES,
        cells,
        (1 - is_goal) / (len(cells) - 1) if start is None else identity[cells.code(start)],
        (1 - slip) * moves + slip / 3 * (moves.sum(axis=0) - moves),
        identity,
        np.broadcast_to(is_goal, moves.shape),
        states=cells,
        endings=[goal],
    )


def _build_emissions(
    state_observations: Sequence[Symbol], noise: float
) -> tuple[Alphabet, Float64Array]:
    noise = check_float("noise", noise, max_value=1)
    observations = Alphabet(state_observations, "observation")
    exact_emissions = np.eye(len(observations))[observations.encode(state_observations)]
    return observations, (1 - noise) * exact_emissions + noise / len(observations)
