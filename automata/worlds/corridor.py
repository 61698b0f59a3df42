"""A maze environment with a variable-speed robot that observes four noisy range sensors."""

import math
from typing import Any, ClassVar, Self

import numpy as np

from automata.data import Alphabet, Symbol
from automata.runtime.arrays import Float64Array
from automata.runtime.errors import AutomataError
from automata.runtime.pickling import State, pickle_as_state
from automata.runtime.validation import check_choice, check_float, check_int, check_random_state
from automata.worlds.mazes import CHEESE_CELLS, MOVES

type Cell = tuple[int, int]

MAZES = "t", "cheese"
CUES = "walls", "recesses", "duration"

_HALF_WIDTH = 0.5
_MAX_RANGE = 1.5
_MEDIAN_SPEED = 0.04
_MIN_SPEED = 0.01
_MAX_SPEED = 0.1
_AUTOCORRELATION = 0.9
_STATIONARY_TICKS = 5
# The depths of a passage's two recesses, from its west or north end.
_RECESSES = (0.0, 0.0), (0.3, 0.6), (0.6, 0.3), (0.6, 0.6)
_SIDES = "N", "S", "E", "W"


@pickle_as_state("worlds.corridor_robot")
class CorridorRobot:
    """The T-maze or the cheese maze, with cells a metre apart, as a stream of sensor readings.

    An action drives to the next cell, which takes about 25 ticks, or bumps for 5. Its observation
    is every tick's ranges to the N, S, E and W, up to 1.5 m, as (ticks, 4). Rewards are those of
    `t_maze` and `cheese_maze`. ``info`` gives the ``"duration"`` in units of 25 ticks, and a
    ``"label"``: the ground-truth class of the readings.

    Parameters
    ----------
    maze
        ``"t"`` or ``"cheese"``.
    cue
        How the T-maze's first passage indicates the rewarded arm. ``"walls"``: the start has an
        alcove on that side. ``"recesses"``: a shallow recess comes before or after a deep one;
        other passages, and the cheese maze's, have fixed recesses. ``"duration"``: the passage
        takes twice as long if the north arm is rewarded.
    length
        The number of passages before the T-maze's junction.
    jitter
        The standard deviation of the logarithm of the speed, which drifts from tick to tick.
    noise
        The standard deviation of a reading, in metres.

    Examples
    --------
    >>> robot = CorridorRobot(jitter=0)
    >>> frames, info = robot.reset(seed=0)
    >>> frames.shape, robot.step("E")[0].shape
    ((5, 4), (25, 4))
    """

    actions: ClassVar[Alphabet] = Alphabet(MOVES, "action")
    channels: ClassVar[tuple[str, ...]] = _SIDES

    def __init__(
        self,
        maze: str = "t",
        cue: str = "recesses",
        *,
        length: int = 2,
        jitter: float = 0.5,
        noise: float = 0.05,
    ) -> None:
        maze = check_choice("maze", maze, MAZES)
        cue = check_choice("cue", cue, CUES)
        if (maze, cue) == ("cheese", "duration"):
            raise AutomataError("cue='duration' requires maze='t': the cheese maze has no cue")
        self.maze = maze
        self.cue = cue
        self.length = length = check_int("length", length, min_value=1, max_value=500)
        self.jitter = check_float("jitter", jitter, max_value=10)
        self.noise = check_float("noise", noise, max_value=100)
        self.max_steps = 50 if maze == "cheese" else 10 * length + 20
        corridor_cells = [(0, x) for x in range(length + 1)]
        self._cells = set(
            CHEESE_CELLS if maze == "cheese" else [*corridor_cells, (-1, length), (1, length)]
        )
        self._rng = check_random_state(0)
        self._n_steps: int | None = None

    def reset(self, *, seed: int | None = None) -> tuple[Float64Array, dict[str, Any]]:
        """Start an episode. Return the readings of 5 stationary ticks, and ``info``."""
        if seed is not None:
            self._rng = check_random_state(seed)
        self._n_steps = 0
        self._cell = 0, 0
        self._rewarded_side = "NS"[self._rng.integers(2)]
        if self.maze == "cheese":
            self._cell = CHEESE_CELLS[self._rng.integers(len(CHEESE_CELLS) - 1)]
        return self._read_sensors(
            np.tile(self._compute_ranges(self._cell), (_STATIONARY_TICKS, 1)), None
        )

    def step(self, action: Symbol) -> tuple[Float64Array, float, bool, bool, dict[str, Any]]:
        """Execute `action`. Return (readings, reward, terminated, truncated, ``info``)."""
        if self._n_steps is None:
            raise AutomataError("no episode is in progress; call reset first")
        side = _SIDES[self.actions.code(action)]
        source = self._cell
        target = source[0] + MOVES[side][0], source[1] + MOVES[side][1]
        if target in self._cells:
            self._cell = target
            frames, info = self._read_sensors(*self._simulate_passage(source, target, side))
        else:
            frames, info = self._read_sensors(
                np.tile(self._compute_ranges(source), (_STATIONARY_TICKS, 1)), None
            )
        if self.maze == "cheese":
            terminated = self._cell == CHEESE_CELLS[-1]
            reward = 1.0 if terminated else -1.0 if self._cell == source else -0.1
        else:
            terminated = self._cell[0] != 0
            reward = (
                4.0
                if terminated and side == self._rewarded_side
                else -0.1 * (terminated or self._cell == source)
            )
        truncated = self._n_steps + 1 == self.max_steps and not terminated
        self._n_steps = None if terminated or truncated else self._n_steps + 1
        return frames, reward, terminated, truncated, info

    def __repr__(self) -> str:
        return (
            f"CorridorRobot({self.maze!r}, {self.cue!r}, length={self.length}, "
            f"jitter={self.jitter}, noise={self.noise})"
        )

    def _compute_ranges(self, cell: Cell) -> list[float]:
        alcove = (
            self._rewarded_side if (self.maze, self.cue, cell) == ("t", "walls", (0, 0)) else None
        )
        return [
            _MAX_RANGE
            if (cell[0] + MOVES[side][0], cell[1] + MOVES[side][1]) in self._cells
            else _HALF_WIDTH * (1 + (side == alcove))
            for side in _SIDES
        ]

    def _simulate_passage(
        self, source: Cell, target: Cell, side: str
    ) -> tuple[Float64Array, Symbol]:
        """Return the noise-free ranges along a passage, and the passage's cue."""
        corner = min(source, target)
        is_cue = self.maze == "t" and corner == (0, 0) and side in "EW"
        is_slow = is_cue and self.cue == "duration" and self._rewarded_side == "N"
        distances = self._sample_distances(0.5 if is_slow else 1.0)
        source_ranges, target_ranges = self._compute_ranges(source), self._compute_ranges(target)
        ranges = np.where(distances[:, None] < _HALF_WIDTH, source_ranges, target_ranges)
        front_index = _SIDES.index(side)
        ranges[:, front_index] = target_ranges[front_index] + 1 - distances
        ranges[:, front_index ^ 1] = source_ranges[front_index ^ 1] + distances
        cue_label: Symbol = self._rewarded_side if is_cue else None
        if self.cue == "recesses":
            pattern = 3 * (sum(corner) % 2) if self.maze == "t" else (corner[0] + corner[1] * 3) % 4
            cue_label = depths = _RECESSES[1 + (self._rewarded_side == "S") if is_cue else pattern]
            positions = distances if corner == source else 1 - distances
            wall = _SIDES.index("N" if side in "EW" else "E")
            ranges[:, wall] += np.array([0, depths[0], 0, depths[1], 0, 0])[
                (5 * positions).astype(int)
            ]
        return np.minimum(ranges, _MAX_RANGE), cue_label

    def _sample_distances(self, speed_factor: float) -> Float64Array:
        """Return the cumulative distance after each tick. The log speed is an AR(1) process."""
        innovations = (
            self.jitter * self._rng.normal(size=round(1 / _MIN_SPEED / speed_factor) + 1)
        ).tolist()
        log_speed = innovations.pop()
        innovation_scale = math.sqrt(1 - _AUTOCORRELATION**2)
        distances = [0.0]
        while distances[-1] < 1 - 1e-9:
            speed = min(max(_MEDIAN_SPEED * math.exp(log_speed), _MIN_SPEED), _MAX_SPEED)
            distances.append(distances[-1] + speed_factor * speed)
            log_speed = _AUTOCORRELATION * log_speed + innovation_scale * innovations.pop()
        return np.array([*distances[1:-1], 1.0])

    def _read_sensors(
        self, ranges: Float64Array, cue_label: Symbol
    ) -> tuple[Float64Array, dict[str, Any]]:
        label = tuple(self._compute_ranges(self._cell)), cue_label
        info = {"duration": len(ranges) * _MEDIAN_SPEED, "label": label}
        return ranges + self._rng.normal(0, self.noise, ranges.shape), info

    def _get_state(self) -> State:
        episode = (
            None if self._n_steps is None else (self._n_steps, self._cell, self._rewarded_side)
        )
        return {
            "maze": self.maze,
            "cue": self.cue,
            "length": self.length,
            "jitter": self.jitter,
            "noise": self.noise,
            "max_steps": self.max_steps,
            "random": self._rng,
            "episode": episode,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        robot = cls(
            state["maze"],
            state["cue"],
            length=state["length"],
            jitter=state["jitter"],
            noise=state["noise"],
        )
        robot.max_steps = state["max_steps"]
        robot._rng = state["random"]
        if state["episode"] is not None:
            robot._n_steps, robot._cell, robot._rewarded_side = state["episode"]
        return robot
