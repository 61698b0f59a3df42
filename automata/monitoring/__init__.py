"""Anomaly detection, log comparison, temporal invariants and sequential patterns."""

from automata.monitoring.invariants import Invariant, mine_invariants
from automata.monitoring.patterns import Pattern, mine_patterns
lazy from automata.monitoring.comparison import LogComparison, LogDifference, compare_logs
lazy from automata.monitoring.detector import AnomalyDetector
lazy from automata.monitoring.explanation import Explanation, Violation
lazy from automata.monitoring.stream import EventStream

__all__ = [
    "AnomalyDetector",
    "EventStream",
    "Explanation",
    "Invariant",
    "LogComparison",
    "LogDifference",
    "Pattern",
    "Violation",
    "compare_logs",
    "mine_invariants",
    "mine_patterns",
]
