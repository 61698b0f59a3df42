"""The statistically significant differences between two logs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

import numpy as np
lazy import networkx as nx

from automata.data import Symbol, Traces
from automata.data.read_options import format_option
from automata.draw import Drawable
from automata.draw.labels import escape_unprintable, format_run_lengths
from automata.monitoring import step_contexts
from automata.monitoring.change_search import Change, ChangeSearch
from automata.monitoring.log_pair import LogPair
from automata.runtime.errors import AutomataError, format_count
from automata.runtime.pickling import pickle_as_record
from automata.runtime.validation import check_positive, check_random_state
from automata.stochastic.batches import Sequences
from automata.stochastic.pdfa import END
lazy from automata.draw.subgraph import Graph

type ChangeType = Literal["new", "missing", "more frequent", "less frequent"]

DEFAULT_ALPHA = 0.01

_MAX_SHOWN_STEPS = 6
_MAX_DRAWN_DIFFERENCES = 16
_MAX_UNIQUE_STEPS = 100
# The level of the test of the inputs. It is lenient, since a rejection only adds a precaution.
_INPUT_ALPHA = 0.05


@pickle_as_record(
    "monitoring.log_difference",
    "change step context before_count before_total after_count after_total p_value witness "
    "witness_id position",
)
@dataclass(frozen=True, repr=False)
class LogDifference:
    """A step whose frequency, in one context, differs between two logs."""

    #: ``"new"``, ``"missing"``, ``"more frequent"`` or ``"less frequent"``.
    change: ChangeType
    #: An event or `END`; of traces, (action, observation); of labelled words, (`END`, label).
    step: Symbol
    #: The steps directly before `step`, empty for any history. None stands for the state that
    #: ``witness[:position]`` reaches, which other histories may also reach.
    context: tuple[Symbol, ...] | None
    #: The occurrences of `step` in the context, in the first log.
    before_count: int
    #: All steps in the context in the first log; of traces, those with the same action.
    before_total: int
    after_count: int
    after_total: int
    #: Adjusted for multiple testing.
    p_value: float
    #: The whole episode, of the log in which `step` is more frequent, that shows it earliest.
    witness: tuple[Symbol, ...]
    #: The witness's id in its file, or else its index in its log.
    witness_id: str | int
    #: The index of `step` in `witness`; its length for `END`.
    position: int

    @property
    def witness_log(self) -> Literal["before", "after"]:
        """The log that contains `witness`."""
        return "after" if self.change in ("new", "more frequent") else "before"

    def to_dict(self) -> dict[str, Any]:
        """Return the fields and ``witness_log``, with None for `END`, as JSON requires."""
        step = None if self.step is END else self.step
        if isinstance(step, tuple) and step[:1] == (END,):
            step = None, *step[1:]
        return vars(self) | {"step": step, "witness_log": self.witness_log}

    def __repr__(self) -> str:
        return (
            f"<LogDifference: {self.change} {self.step!r} after "
            f"[{_format_steps(self.witness[: self.position])}], {self.before_count:,} of "
            f"{self.before_total:,} against {self.after_count:,} of {self.after_total:,}>"
        )

    def __str__(self) -> str:
        before, after = _format_counts(self)
        return (
            f"{self.change}: {_format_step(self.step)}{_format_context(self)}\n"
            f"  {before}; {after}; p {_format_p_value(self.p_value)}\n"
            f"  witness: episode {escape_unprintable(self.witness_id)} of {self.witness_log}, step "
            f"{self.position + 1:,}: {_format_steps((*self.witness[: self.position], self.step))}"
        )


@pickle_as_record(
    "monitoring.log_comparison",
    "differences n_episodes alpha inputs_differ untested_actions unsupported_steps",
)
@dataclass(frozen=True, repr=False)
class LogComparison(Drawable):
    """The result of `compare_logs`. `str` gives a report, and `render` a diagram."""

    #: Steps that only one log contains come first, and then the most significant.
    differences: list[LogDifference]
    #: The number of episodes before and after.
    n_episodes: tuple[int, int]
    alpha: float
    #: Whether the actions or the episode lengths of traces differ in distribution. That is a
    #: change in the client, so it is not among `differences`.
    inputs_differ: bool = False
    #: The actions that only one log contains, whose observations could not be compared.
    untested_actions: list[Symbol] = field(default_factory=list)
    #: The steps that occur only before, and only after, but are not among `differences`: they are
    #: too rare, or the inputs explain them. The most frequent come first.
    unsupported_steps: tuple[Sequence[Symbol], Sequence[Symbol]] = (), ()

    def to_dict(self) -> dict[str, Any]:
        """Return the fields, with each difference as a dict."""
        return vars(self) | {"differences": [item.to_dict() for item in self.differences]}

    def to_networkx(self) -> Graph:
        """Return the prefix tree of the witnesses, with a highlighted leaf per difference."""
        caption = self._format_summary()
        if len(self.differences) > _MAX_DRAWN_DIFFERENCES:
            caption += f" The first {_MAX_DRAWN_DIFFERENCES} are shown."
        if self.differences:
            caption += " Each path from the start is the beginning of a real episode."
        graph: Graph = nx.MultiDiGraph(start=0, caption=caption)
        graph.add_node(0, label="start")
        nodes: dict[tuple[int, tuple[Symbol, ...]], int] = {}
        for difference in self.differences[:_MAX_DRAWN_DIFFERENCES]:
            prefix = difference.witness[: difference.position]
            n_omitted = len(prefix) - _MAX_SHOWN_STEPS // 2 if len(prefix) > _MAX_SHOWN_STEPS else 0
            segments = [prefix[:n_omitted]] * bool(n_omitted) + [
                (step,) for step in prefix[n_omitted:]
            ]
            node = 0
            for segment in segments:
                parent, node = node, nodes.setdefault((node, segment), len(graph))
                if node not in graph:
                    text = (
                        _format_step(segment[0])
                        if len(segment) == 1
                        else f"({len(segment):,} steps)"
                    )
                    graph.add_node(node, label="\N{MIDDLE DOT}")
                    graph.add_edge(parent, node, label=text)
            leaf = len(graph)
            details = [
                _format_context(difference).strip(", ") or "over all contexts",
                *_format_counts(difference),
            ]
            graph.add_node(leaf, label=difference.change, details=details, highlight=True)
            graph.add_edge(node, leaf, label=_format_step(difference.step), highlight=True)
        return graph

    def _format_summary(self) -> str:
        count = len(self.differences)
        subject = (
            format_count(count, "significant difference") if count else "No significant difference"
        )
        before, after = self.n_episodes
        return (
            f"{subject} between {before:,} and {format_count(after, 'episode')} "
            f"(alpha {self.alpha:g})."
        )

    def __repr__(self) -> str:
        return f"<LogComparison: {format_count(len(self.differences), 'difference')}>"

    def __str__(self) -> str:
        paragraphs = [self._format_summary(), *map(str, self.differences)]
        if self.inputs_differ:
            paragraphs.append(
                "The logs differ in their inputs or episode lengths, so outputs were compared "
                "only after similar histories."
            )
        for title, steps in (
            ("Actions in only one log, and so not compared", self.untested_actions),
            ("Steps only before, which is not significant", self.unsupported_steps[0]),
            ("Steps only after, which is not significant", self.unsupported_steps[1]),
        ):
            if steps:
                names = ", ".join(map(_format_step, steps[:_MAX_SHOWN_STEPS]))
                if len(steps) > _MAX_SHOWN_STEPS:
                    names += f" and {len(steps) - _MAX_SHOWN_STEPS:,} more"
                paragraphs.append(f"{title}: {names}")
        return "\n\n".join(paragraphs)


def compare_logs(
    before: Sequences, after: Sequences, *, alpha: float = DEFAULT_ALPHA, seed: int = 0
) -> LogComparison:
    """Find the behaviour that is new, missing, or more or less frequent in a second log.

    The frequency of each step is compared in contexts of several types: the last few steps, the
    set of earlier steps, the whole prefix, and the states of models learned from both logs. A
    change that only follows from another one is omitted.

    Parameters
    ----------
    before, after
        Two event logs, each a list of sequences or a `Sample`; or two `Traces`. Of traces, and of
        samples with several labels, only the outputs given the inputs are compared.
    alpha
        The accepted probability of reporting any difference between two logs of one system.
    seed
        The seed of the models.

    Returns
    -------
    LogComparison
        Its `differences` each have a witness episode, and the counts in both logs.

    Raises
    ------
    AutomataError
        If a log is empty, only one is `Traces`, traces share no action, or most steps are unique.

    Examples
    --------
    >>> before = [["open", "close"]] * 100
    >>> after = [["open", "close"]] * 70 + [["open", "retry", "close"]] * 30
    >>> compare_logs(before, after).differences
    [<LogDifference: new 'retry' after [open], 0 of 300 against 30 of 330>]
    """
    alpha = check_positive("alpha", alpha, 1)
    rng = check_random_state(seed)
    pair = LogPair.from_logs(before, after)
    partitions = [
        *step_contexts.iterate_suffix_partitions(pair),
        *step_contexts.iterate_history_partitions(pair, rng),
    ]
    states, inputs_differ, untested_actions = None, False, []
    if not pair.is_event_log:
        input_search = ChangeSearch(
            pair, np.zeros_like(pair.inputs), pair.inputs, partitions[:3], _INPUT_ALPHA
        )
        inputs_differ = input_search.has_change()
        if (states := step_contexts.infer_machine_states(pair, rng)) is not None:
            partitions.append(step_contexts.Partition(states, None))
        untested_codes = np.setxor1d(pair.inputs[: pair.boundary], pair.inputs[pair.boundary :])
        untested_actions = pair.pooled.actions.decode(untested_codes)
    search = ChangeSearch(pair, pair.inputs, pair.outputs, partitions, alpha)
    changes = search.select_changes(has_equal_inputs=not inputs_differ, states=states)
    if not changes:
        _require_repeated_steps(pair)
    differences = _describe_changes(pair, changes)
    reported_steps = {difference.step for difference in differences}
    only_before, only_after = (
        [step for step in steps if step not in reported_steps]
        for steps in pair.list_exclusive_steps()
    )
    n_episodes = len(pair.logs[0]), len(pair.logs[1])
    return LogComparison(
        differences, n_episodes, alpha, inputs_differ, untested_actions, (only_before, only_after)
    )


def _require_repeated_steps(pair: LogPair) -> None:
    """Raise if most steps are unique, since no test could then have found a difference."""
    n_unique = np.count_nonzero(np.bincount(pair.step_codes) == 1)
    if n_unique > max(_MAX_UNIQUE_STEPS, pair.pooled.n_steps / 2):
        raise AutomataError(
            f"{n_unique:,} of the {pair.pooled.n_steps:,} steps occur only once, so their "
            f"frequencies cannot be compared. If the symbols contain ids or numbers, read the logs "
            f"with {format_option('templates')} or {format_option('map_actions')} and "
            f"{format_option('map_observations')}"
        )


def _describe_changes(pair: LogPair, changes: list[Change]) -> list[LogDifference]:
    @cache
    def decode_episode(index: int) -> tuple[Symbol, ...]:
        data = pair.pooled
        return tuple(data[index] if isinstance(data, Traces) else data.word(index))

    differences = []
    for cell, output, log_p in changes:
        parts = np.split(cell.steps, [np.searchsorted(cell.steps, pair.boundary)])
        matches = [steps[pair.outputs[steps] == output] for steps in parts]
        (before_count, after_count), (before_total, after_total) = (
            map(len, matches),
            map(len, parts),
        )
        log_index = int(after_count * before_total > before_count * after_total)
        change: ChangeType = "less frequent" if after_count else "missing"
        if log_index:
            change = "more frequent" if before_count else "new"
        steps = matches[log_index]
        lengths = pair.offsets[pair.episodes[steps] + 1] - pair.offsets[pair.episodes[steps]]
        step = int(steps[np.lexsort((lengths, pair.positions[steps]))[0]])
        witness, position = decode_episode(int(pair.episodes[step])), int(pair.positions[step])
        index = int(pair.episodes[step]) - log_index * len(pair.logs[0])
        origin = pair.logs[log_index].origin
        length = cell.suffix_length
        differences.append(
            LogDifference(
                change,
                pair.get_step(step),
                None
                if length is None or length > position
                else witness[position - length : position],
                before_count,
                before_total,
                after_count,
                after_total,
                math.exp(log_p),
                witness,
                origin.names[index] if origin and origin.names else index,
                position,
            )
        )
    return differences


def _format_step(step: Symbol) -> str:
    parts = step if isinstance(step, tuple) and len(step) == 2 else (step,)
    return " / ".join("(end)" if part is END else escape_unprintable(part) for part in parts)


def _format_steps(steps: tuple[Symbol, ...]) -> str:
    text = format_run_lengths([_format_step(step) for step in steps[-_MAX_SHOWN_STEPS:]])
    return f"..., {text}" if len(steps) > _MAX_SHOWN_STEPS else text


def _format_context(difference: LogDifference) -> str:
    if difference.context is not None:
        return f", after {_format_steps(difference.context)}" if difference.context else ""
    if not difference.position:
        return ", in the initial state"
    return f", in the state after {_format_steps(difference.witness[: difference.position])}"


def _format_counts(difference: LogDifference) -> list[str]:
    return [
        f"{name}: {count:,} of {total:,} ({100 * count / total:.3g}%)"
        for name, count, total in (
            ("before", difference.before_count, difference.before_total),
            ("after", difference.after_count, difference.after_total),
        )
    ]


def _format_p_value(p_value: float) -> str:
    return "< 1e-99" if p_value < 1e-99 else f"= {p_value:.1g}"
