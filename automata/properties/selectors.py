"""Selectors, which denote sets of steps by their actions and observations."""

import inspect
import re
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from automata.data import Alphabet
from automata.properties.step_graph import StepGraph
from automata.runtime.arrays import NONE, BoolArray, Int32Array
from automata.runtime.errors import AutomataError, format_values, truncate_repr
from automata.runtime.pickling import pickle_as_record

#: Per distinct step: 0 if it is not selected, and otherwise `AT_ACTION` or `AT_OBSERVATION`.
type Phases = NDArray[np.int8]

#: The part of a step that completes a match. An action precedes its observation.
AT_ACTION, AT_OBSERVATION = 1, 2

_COLLECTION_TYPES = list, set, frozenset
_MESSAGE_DELIMITER = re.compile(r"\s*[+&|/,]\s*")


@pickle_as_record("properties.text", "text")
@dataclass(frozen=True)
class SymbolText:
    """Selects the symbols of any type whose ``str`` is `text`."""

    text: str

    def __repr__(self) -> str:
        return repr(self.text)


class StepMatcher:
    """Evaluates selectors on the distinct steps of a graph, and rejects unknown symbols."""

    def __init__(self, graph: StepGraph, allow_missing: bool) -> None:
        self._actions, self._observations = graph.actions, graph.observations
        self._allow_missing = allow_missing
        width = len(graph.observations) + 1
        keys = (graph.action_codes + np.int64(1)) * width + graph.observation_codes + 1
        steps, labels = np.unique(keys, return_inverse=True)
        #: The index of each edge's step among the distinct steps.
        self.edge_steps: Int32Array = labels.astype(np.int32)
        self._action_codes, self._observation_codes = steps // width - 1, steps % width - 1
        self.step_count = len(steps)
        #: Remarks on selectors that may not select what the caller intends.
        self.notes: dict[str, None] = {}

    def compute_phases(self, selector: Any) -> Phases:
        """Return which of the distinct steps `selector` selects, and by which of their parts."""
        is_symbol = any(_find_code(alphabet, selector) != NONE for alphabet in self._alphabets)
        if selector is ...:
            return np.full(self.step_count, AT_ACTION, np.int8)
        if not is_symbol and isinstance(selector, _COLLECTION_TYPES):
            phases = np.array(list(map(self.compute_phases, _require_items(selector))))
            is_early = (phases == AT_ACTION).any(axis=0)
            return np.where(is_early, AT_ACTION, phases.max(axis=0)).astype(np.int8)
        if not is_symbol and callable(selector):
            return self._evaluate_predicate(selector)
        if not is_symbol and isinstance(selector, tuple) and len(selector) == 2:
            if self._observations:
                return self._match_pair(*selector)
            if any(part is ... or isinstance(part, SymbolText) for part in selector):
                raise AutomataError(
                    f"{format_selector(selector)} is an (action, observation) pair, but a step of "
                    f"this model is one symbol"
                )
        masks = [self._match_symbols(alphabet, selector) for alphabet in self._alphabets]
        if masks[0].any() and masks[1].any():
            text = format_selector(selector)
            raise AutomataError(
                f"{text} is both an action and an observation; write ({text}, ...) or "
                f"(..., {text}), or in an expression or a command {text}/. or ./{text}"
            )
        if not any(mask.any() for mask in masks):
            self._report_missing(selector, [*self._actions, *self._observations], "symbol")
        is_action, is_observation = masks[0][self._action_codes], masks[1][self._observation_codes]
        return (is_action * AT_ACTION + is_observation * AT_OBSERVATION).astype(np.int8)

    @property
    def _alphabets(self) -> tuple[Alphabet, Alphabet]:
        return self._actions, self._observations

    def _match_pair(self, action: Any, observation: Any) -> Phases:
        is_selected = (
            self._match_role(self._actions, action, "action")[self._action_codes]
            & self._match_role(self._observations, observation, "observation")[
                self._observation_codes
            ]
        )
        return (is_selected * (AT_ACTION if observation is ... else AT_OBSERVATION)).astype(np.int8)

    def _match_role(self, alphabet: Alphabet, selector: Any, role: str) -> BoolArray:
        if selector is ...:
            return np.ones(len(alphabet) + 1, bool)
        if isinstance(selector, _COLLECTION_TYPES) and _find_code(alphabet, selector) == NONE:
            masks = [self._match_role(alphabet, item, role) for item in _require_items(selector)]
            return np.asarray(np.any(masks, axis=0))
        if not (mask := self._match_symbols(alphabet, selector)).any():
            self._report_missing(selector, list(alphabet), role)
        return mask

    def _match_symbols(self, alphabet: Alphabet, selector: Any) -> BoolArray:
        """Return a mask over `alphabet`, with a last entry of False for the code NONE."""
        mask = np.zeros(len(alphabet) + 1, bool)
        if (code := _find_code(alphabet, selector)) != NONE:
            mask[code] = True
        elif isinstance(selector, SymbolText):
            mask[:-1] = [str(symbol) == selector.text for symbol in alphabet]
        elif isinstance(selector, re.Pattern) and isinstance(selector.pattern, bytes):
            mask[:-1] = [
                isinstance(symbol, bytes) and selector.search(symbol) is not None
                for symbol in alphabet
            ]
        elif isinstance(selector, re.Pattern):
            mask[:-1] = [selector.search(str(symbol)) is not None for symbol in alphabet]
        elif callable(selector):
            _require_parameters(selector, ["symbol"])
            mask[:-1] = [bool(selector(symbol)) for symbol in alphabet]
        text = selector.text if isinstance(selector, SymbolText) else selector
        if isinstance(text, str) and alphabet is self._observations and mask.any():
            compounds = [
                symbol
                for symbol in alphabet
                if str(symbol) != text and text in _MESSAGE_DELIMITER.split(str(symbol))
            ]
            if compounds:
                note = f"{text!r} does not select {format_values(compounds, 3)}; a pattern would"
                self.notes[note] = None
        return mask

    def _evaluate_predicate(self, predicate: Any) -> Phases:
        _require_parameters(
            predicate, ["action", "observation"] if self._observations else ["symbol"]
        )
        alphabets = [alphabet for alphabet in self._alphabets if alphabet]
        columns = [
            [alphabet[code] if code != NONE else None for code in codes.tolist()]
            for alphabet, codes in zip(
                alphabets, (self._action_codes, self._observation_codes), strict=False
            )
        ]
        mask = np.array(list(map(bool, map(predicate, *columns, strict=True))), bool)
        if not mask.any() and not any(starmap(predicate, product(*alphabets))):
            self._report_missing(predicate, [*self._actions, *self._observations], "symbol")
        return np.asarray(mask * (AT_OBSERVATION if self._observations else AT_ACTION), np.int8)

    def _report_missing(self, selector: Any, symbols: list[Any], role: str) -> None:
        is_literal = not (callable(selector) or isinstance(selector, re.Pattern))
        problem = f"the model has no {role} {'' if is_literal else 'that matches '}"
        problem += format_selector(selector)
        if self._allow_missing:
            self.notes[problem] = None
            return
        text = selector.text if isinstance(selector, SymbolText) else str(selector)
        symbols_by_text = {str(symbol).casefold(): symbol for symbol in symbols}
        similar = get_close_matches(text.casefold(), symbols_by_text) if is_literal else []
        hint = (
            f"similar: {format_values(map(symbols_by_text.get, similar))}"
            if similar
            else f"it has {format_values(symbols)}"
        )
        raise AutomataError(
            f"{problem} ({hint}). If that is expected, pass allow_missing=True (--allow-missing)"
        )


def format_selector(selector: Any) -> str:
    """Return `selector` as source text, in which the wildcard is ``...``."""
    if selector is ...:
        return "..."
    if type(selector) is tuple and len(selector) == 2:
        return f"({', '.join(map(format_selector, selector))})"
    if isinstance(selector, _COLLECTION_TYPES):
        return f"[{', '.join(sorted(map(format_selector, selector)))}]"
    if callable(selector) and hasattr(selector, "__name__"):
        return str(selector.__name__)
    return truncate_repr(selector, 120)


def _find_code(alphabet: Alphabet, selector: Any) -> int:
    try:
        return alphabet.codes.get(selector, NONE)
    except TypeError:
        return NONE


def _require_items(selectors: Any) -> Any:
    if not selectors:
        raise AutomataError("an empty list of alternatives selects no step")
    return selectors


def _require_parameters(predicate: Any, names: list[str]) -> None:
    try:
        inspect.signature(predicate).bind(*names)
    except ValueError:
        pass  # Some built-in functions have no signature.
    except TypeError:
        raise AutomataError(
            f"the predicate {format_selector(predicate)} must take ({', '.join(names)}) here"
        ) from None
