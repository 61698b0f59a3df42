from automata._core.search.partial_model import PartialModel
from automata.runtime.arrays import Int32Array

NEW_STATE: int

class BeamExpander:
    def __init__(self, model: PartialModel) -> None: ...
    def expand(self, decisions: Int32Array, first_row: int) -> Int32Array: ...
