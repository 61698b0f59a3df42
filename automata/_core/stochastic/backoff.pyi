from automata.runtime.arrays import Float64Array, Int32Array, Int64Array

class BackoffAutomaton:
    def __init__(self, transitions: object) -> None: ...
    def follow_label(self, state: int, label: int) -> tuple[float, int]: ...
    def follow_labels(
        self, labels: Int32Array, offsets: Int64Array, starts: Int32Array
    ) -> tuple[Float64Array, Int32Array]: ...
    def sample_labels(
        self,
        actions: Int32Array,
        offsets: Int64Array,
        uniforms: Float64Array,
        start: int,
        end_label: int,
    ) -> Int32Array: ...
