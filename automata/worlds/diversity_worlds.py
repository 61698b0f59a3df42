"""Worlds with more than two observations, whose Diversity models have few tests for many states."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np

from automata.machines import Diversity
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.validation import check_int

type _Vector = tuple[int, int, int]
type _Sticker = tuple[_Vector, _Vector]

_COLOURS = {
    (0, 0, 1): "green",
    (0, 0, -1): "blue",
    (1, 0, 0): "red",
    (-1, 0, 0): "orange",
    (0, 1, 0): "white",
    (0, -1, 0): "yellow",
}
_FRONT_PIECES = {"corner": (1, 1, 1), "edge": (0, 1, 1), "centre": (0, 0, 1)}


def radio() -> Diversity:
    """A radio with stations 0 to 2 and two presets, x and y; it shows the station.

    The actions are ``"up"``, ``"down"``, ``"recall x"``, ``"recall y"``, ``"store x"`` and
    ``"store y"``. A test is a register plus an offset: 9 tests for 27 states.
    """

    def create_shift(offset: int) -> Callable[[tuple[str, int]], tuple[str, int]]:
        return lambda test: (test[0], (test[1] + offset * (test[0] == "station")) % 3)

    def create_copy(source: str, target: str) -> Callable[[tuple[str, int]], tuple[str, int]]:
        return lambda test: (source if test[0] == target else test[0], test[1])

    source_maps = {"up": create_shift(1), "down": create_shift(-1)}
    source_maps |= {f"recall {preset}": create_copy(preset, "station") for preset in "xy"}
    source_maps |= {f"store {preset}": create_copy("station", preset) for preset in "xy"}
    return _build_diversity(("station", 0), source_maps, lambda test: test[1])


def cube(sticker: str = "corner") -> Diversity:
    """A Rubik's cube, seen through one sticker of its front: a corner, an edge or the centre.

    The actions ``"x"`` and ``"y"`` turn the whole cube, and ``"front"`` turns the front face.
    A test is a sticker position: 24, 24 or 6 of them.
    """
    if not isinstance(sticker, str) or sticker not in _FRONT_PIECES:
        raise AutomataError(f"sticker must be corner, edge or centre, not {truncate_repr(sticker)}")

    def create_rotation(
        rotate: Callable[[int, int, int], _Vector],
    ) -> Callable[[_Sticker], _Sticker]:
        return lambda position: (rotate(*position[0]), rotate(*position[1]))

    rotate_about_z = create_rotation(lambda x, y, z: (-y, x, z))
    source_maps = {
        "x": create_rotation(lambda x, y, z: (x, -z, y)),
        "y": create_rotation(lambda x, y, z: (z, y, -x)),
        "front": lambda position: rotate_about_z(position) if position[0][2] == 1 else position,
    }
    return _build_diversity(
        (_FRONT_PIECES[sticker], (0, 0, 1)), source_maps, lambda position: _COLOURS[position[1]]
    )


def grid(side: int = 5, seed: int = 0) -> Diversity:
    """A robot on a torus of randomly coloured squares, which sees the square ahead.

    The actions are ``"forward"``, ``"left"`` and ``"right"``. A test is a square, placed
    relative to the robot.
    """
    side = check_int("side", side, 1, 300)
    colours = np.random.default_rng(check_int("seed", seed)).integers(3, size=(side, side))
    source_maps: dict[str, Callable[[tuple[int, int]], tuple[int, int]]] = {
        "forward": lambda square: (square[0], (square[1] + 1) % side),
        "left": lambda square: (-square[1] % side, square[0]),
        "right": lambda square: (square[1], -square[0] % side),
    }
    return _build_diversity(
        (0, 1 % side), source_maps, lambda square: ("red", "green", "blue")[colours[square]]
    )


def _build_diversity[TestT: Hashable](
    root: TestT,
    source_maps: Mapping[str, Callable[[TestT], TestT]],
    get_initial_value: Callable[[TestT], Hashable],
) -> Diversity:
    """Build the tests that `root` reaches. `source_maps` gives each action's sources."""
    sources: dict[TestT, dict[str, TestT]] = {}
    pending = [root]
    while pending:
        if (test := pending.pop()) not in sources:
            sources[test] = {action: get_source(test) for action, get_source in source_maps.items()}
            pending += sources[test].values()
    return Diversity(
        sources, {test: get_initial_value(test) for test in sources}, actions=list(source_maps)
    )
