"""Simulators of planning domains. Each maps a state to {action: next state} for legal actions."""

import random
from itertools import pairwise, product


def select_arguments(state, predicate):
    return sorted(fact[1:] for fact in state if fact[0] == predicate)


def select_objects(state, predicate):
    return [arguments[0] for arguments in select_arguments(state, predicate)]


def expand_blocks(state):
    """The four-operator blocks world."""
    successors, clear = {}, select_objects(state, "clear")
    for x in select_objects(state, "holding"):
        released = state - {("holding", x)} | {("clear", x), ("handempty",)}
        successors["putdown", x] = released | {("ontable", x)}
        for y in clear:
            successors["stack", x, y] = released - {("clear", y)} | {("on", x, y)}
    for x in clear if ("handempty",) in state else ():
        held = state - {("clear", x), ("handempty",)} | {("holding", x)}
        if (y := dict(select_arguments(state, "on")).get(x)) is None:
            successors["pickup", x] = held - {("ontable", x)}
        else:
            successors["unstack", x, y] = held - {("on", x, y)} | {("clear", y)}
    return successors


def expand_moves(state):
    """Blocks with one action, which does not name the source; the table is an object."""
    below = dict(select_arguments(state, "on"))
    clear = [x for x in below if x not in below.values()]
    has_clear_facts = bool(select_objects(state, "clear"))
    successors = {}
    for x, y in product(clear, [*clear, "table"]):
        if y not in (x, below[x]):
            moved = below | {x: y}
            facts = [("on", *pair) for pair in moved.items()]
            facts += [("clear", z) for z in moved if has_clear_facts and z not in moved.values()]
            successors["move", x, y] = frozenset(facts)
    return successors


def expand_gripper(state):
    """Gripper, whose actions name neither the current room nor the gripper that drops."""
    (room,) = select_objects(state, "at-robby")
    successors = {
        ("move", target): state - {("at-robby", room)} | {("at-robby", target)}
        for target in select_objects(state, "room")
    }
    for (ball, location), hand in product(
        select_arguments(state, "at"), select_objects(state, "free")
    ):
        if location == room:
            removed = {("at", ball, room), ("free", hand)}
            successors["pick", ball, hand] = state - removed | {("carry", ball, hand)}
    for ball, hand in select_arguments(state, "carry"):
        added = {("at", ball, room), ("free", hand)}
        successors["drop", ball] = state - {("carry", ball, hand)} | added
    return successors


def expand_logistics(state):
    """Logistics, whose actions name neither the origin nor the city."""
    location, city = dict(select_arguments(state, "at")), dict(select_arguments(state, "in-city"))
    successors = {}
    for vehicle in select_objects(state, "vehicle"):
        origin, is_truck = location[vehicle], ("truck", vehicle) in state
        for target in city:
            if city[target] == city[origin] if is_truck else ("airport", target) in state:
                moved = state - {("at", vehicle, origin)} | {("at", vehicle, target)}
                successors["drive" if is_truck else "fly", vehicle, target] = moved
        for package in select_objects(state, "package"):
            outside, inside = ("at", package, origin), ("in", package, vehicle)
            if outside in state:
                successors["load", package, vehicle] = state - {outside} | {inside}
            if inside in state:
                successors["unload", package] = state - {inside} | {outside}
    return successors


def create_blocks_problem(size, rng):
    """Return random towers, and one random tower as the goal."""
    blocks = [f"b{index}" for index in range(size)]
    towers = [[]]
    for block in rng.sample(blocks, size):
        if towers[-1] and rng.random() < 0.3:
            towers.append([])
        towers[-1].append(block)
    state = {("handempty",)}
    for tower in towers:
        state |= {("clear", tower[0]), ("ontable", tower[-1])}
        state |= {("on", *pair) for pair in pairwise(tower)}
    return frozenset(state), {("on", *pair) for pair in pairwise(rng.sample(blocks, size))}


def create_moves_problem(size, rng, predicates=("on", "clear")):
    state, goal = create_blocks_problem(size, rng)
    facts = {("on", block, "table") for block in select_objects(state, "ontable")}
    return frozenset(facts | {fact for fact in state if fact[0] in predicates}), goal


def create_gripper_problem(size, rng):
    rooms, balls = [f"room{i}" for i in range(2 + size // 5)], [f"ball{i}" for i in range(size)]
    state = {("at-robby", rooms[0]), ("free", "left"), ("free", "right")}
    state |= {("room", room) for room in rooms} | {("at", b, rng.choice(rooms)) for b in balls}
    return frozenset(state), {("at", ball, rng.choice(rooms)) for ball in balls}


def create_logistics_problem(size, rng):
    state, locations = {("vehicle", "plane"), ("airplane", "plane"), ("at", "plane", "l0-0")}, []
    for city in range(2 + size // 5):
        truck, names = f"truck{city}", [f"l{city}-{index}" for index in range(3)]
        state |= {("vehicle", truck), ("truck", truck), ("at", truck, rng.choice(names))}
        state |= {("airport", names[0])} | {("in-city", name, f"city{city}") for name in names}
        locations += names
    packages = [f"package{index}" for index in range(size)]
    state |= {("package", name) for name in packages}
    state |= {("at", name, rng.choice(locations)) for name in packages}
    return frozenset(state), {("at", name, rng.choice(locations)) for name in packages}


#: Per domain: the simulator, the problem generator, and the length of a training log.
DOMAINS = {
    "blocks": (expand_blocks, create_blocks_problem, 200),
    "moves": (expand_moves, create_moves_problem, 200),
    "moves_without_clear": (
        expand_moves,
        lambda size, rng: create_moves_problem(size, rng, ["on"]),
        200,
    ),
    "gripper": (expand_gripper, create_gripper_problem, 200),
    "logistics": (expand_logistics, create_logistics_problem, 1_000),
}


def sample_transitions(domain, seed=0, illegal_rate=0.0, failure_rate=0.0, length=None):
    """Return a random walk on a problem of size 3, with illegal actions and random failures."""
    expand_state, create_problem, default_length = DOMAINS[domain]
    rng = random.Random(seed)
    state, _ = create_problem(3, rng)
    log = []
    for _ in range(length or default_length):
        successors = expand_state(state)
        action = rng.choice(sorted(successors))
        if log and rng.random() < illegal_rate:
            objects = sorted({term for fact in state for term in fact[1:]})
            name, *arguments = rng.choice(log)[1]
            action = name, *(rng.choice([term, *objects]) for term in arguments)
        next_state = state if rng.random() < failure_rate else successors.get(action, state)
        log.append((state, action, next_state))
        state = next_state
    return log


def is_valid_plan(expand_state, state, goal, actions):
    for action in actions:
        if (state := expand_state(state).get(action)) is None:
            return False
    return goal <= state
