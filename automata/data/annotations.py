"""What a learned model retains about its data: the read options, and the transitions' durations."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from automata.data.datasets import Data, require_data
from automata.data.read_options import ReadOptions
from automata.runtime.arrays import Int64Array
from automata.runtime.errors import AutomataError

# The quantile that each edge attribute holds.
_QUANTILES = {"duration": 0.5, "duration_p5": 0.05, "duration_p95": 0.95}


@dataclass(frozen=True)
class Annotations:
    """Saved beside a model's own fields. They do not affect its behaviour or its equality."""

    read_options: ReadOptions | None = None
    #: The values of `_QUANTILES` in seconds, by the key that the model gives each transition.
    durations: Mapping[int, tuple[float, ...]] = field(default_factory=dict)

    def get_edge_attributes(self, transition: int) -> dict[str, float]:
        """Return the graph attributes of the transition with this key; empty if it is not timed."""
        return dict(zip(_QUANTILES, self.durations.get(transition, ()), strict=False))

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are set, as JSON values."""
        fields: dict[str, Any] = {}
        if self.read_options is not None:
            fields["read_options"] = self.read_options.to_dict()
        if self.durations:
            fields["durations"] = [[key, *values] for key, values in self.durations.items()]
        return fields

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Validate the fields of `to_dict`, and ignore any others."""
        options = fields.get("read_options")
        quantiles: Any
        try:
            durations = {
                int(key): tuple(map(float, values)) for key, *values in fields.get("durations", ())
            }
            quantiles = np.array(list(durations.values())).reshape(len(durations), len(_QUANTILES))
        except TypeError, ValueError, OverflowError:
            quantiles = np.array(np.nan)
        if not (np.isfinite(quantiles) & (quantiles >= 0)).all():
            raise AutomataError("each of the durations must be a transition and three times >= 0")
        return cls(None if options is None else ReadOptions.from_dict(options), durations)


class AnnotatedModel:
    """A mixin for models that carry `Annotations`."""

    _annotations = Annotations()

    @property
    def read_options(self) -> ReadOptions | None:
        """How the training data was read, if by a line pattern, templates, a filter or by time.

        Pass it to `read_data`, so that a new log gets the same symbols. Otherwise it is None.
        """
        return self._annotations.read_options

    def with_durations(self, data: Data) -> Self:
        """Return the model with the durations of its transitions in `data`.

        A step's duration is the time since the previous step of its episode. The edges of
        `to_networkx` get the median as ``duration``, and ``duration_p5`` and ``duration_p95``.

        Parameters
        ----------
        data
            Data with `timestamps`.

        Returns
        -------
        Self
            An equal model.

        Raises
        ------
        AutomataError
            If `data` has no timestamps, or the model's edges are not transitions between states.
        """
        if require_data(data).timestamps is None:
            raise AutomataError("durations need data with timestamps, but data.timestamps is None")
        if (transitions := self._trace_transitions(data)) is None:
            raise AutomataError(f"the edges of a {type(self).__name__} have no durations")
        return self._annotate(durations=_compute_durations(data, transitions))

    def _trace_transitions(self, data: Data) -> Int64Array | None:
        """Return the key of each step's transition, or a negative number; None if unsupported."""
        return None

    def _annotate(self, **changes: Any) -> Self:
        model = object.__new__(type(self))
        vars(model).update(vars(self), _annotations=replace(self._annotations, **changes))
        return model

    def _restore_annotations(self, fields: Mapping[str, Any]) -> None:
        """Set the annotations of a model that has just been loaded from `fields`."""
        if (annotations := Annotations.from_dict(fields)) != self._annotations:
            vars(self)["_annotations"] = annotations


def annotate_model[ModelT: AnnotatedModel](model: ModelT, data: Data) -> ModelT:
    """Return `model` with the annotations that its training `data` provides."""
    if data.timestamps is not None and (transitions := model._trace_transitions(data)) is not None:
        model = model._annotate(durations=_compute_durations(data, transitions))
    return attach_read_options(model, data.read_options)


def attach_read_options[ModelT: AnnotatedModel](
    model: ModelT, options: ReadOptions | None
) -> ModelT:
    """Return `model` with `options`, if they define its symbols or episodes and can be saved."""
    if options is None or not (
        options.line_pattern or options.mines_templates or options.where or options.splits_by_time
    ):
        return model
    return model._annotate(read_options=options) if options.is_serializable else model


def _compute_durations(data: Data, transitions: Int64Array) -> dict[int, tuple[float, ...]]:
    assert data.timestamps is not None
    seconds = np.diff(data.timestamps, prepend=np.nan)
    seconds[data.offsets[data.offsets < data.n_steps]] = np.nan
    is_timed = (seconds >= 0) & (transitions >= 0)
    seconds, transitions = seconds[is_timed], transitions[is_timed]
    order = np.lexsort((seconds, transitions))
    keys, starts, counts = np.unique(transitions[order], return_index=True, return_counts=True)
    ranks = starts[:, None] + np.outer(counts - 1, list(_QUANTILES.values()))
    lower, upper = (seconds[order[bound(ranks).astype(np.int64)]] for bound in (np.floor, np.ceil))
    quantiles = lower + (upper - lower) * (ranks % 1)
    # Timestamps since 1970 are exact only to microseconds.
    quantiles = quantiles.round(6 if (np.abs(data.timestamps) > 1e6).any() else 9)
    return dict(zip(keys.tolist(), map(tuple, quantiles.tolist()), strict=True))
