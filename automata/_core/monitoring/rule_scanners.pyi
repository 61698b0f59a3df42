from automata.runtime.arrays import Float64Array, Int32Array, Int64Array

class Scanner:
    def __init__(self, end_label: int, n_tracked: int) -> None: ...
    def scan_label(self, label: int) -> float: ...
    def scan(self, labels: Int32Array) -> tuple[Float64Array, Int64Array]: ...

class PairScanner(Scanner):
    def __init__(
        self, end_label: int, table: Float64Array, totals: Int64Array | None = None
    ) -> None: ...

class CountScanner(Scanner):
    def __init__(
        self, offsets: Int64Array, table: Float64Array, n_checked_at_end: int, growth: float
    ) -> None: ...

class InvariantScanner(Scanner):
    def __init__(
        self,
        end_label: int,
        n_tracked: int,
        symbols: Int64Array,
        coefficients: Int64Array,
        constants: Int64Array,
        surprises: Float64Array,
    ) -> None: ...
