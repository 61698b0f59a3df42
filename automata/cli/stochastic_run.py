"""Paths through a stochastic automaton, for ``automata run`` and ``draw --highlight``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from automata.cli.model_options import parse_word
from automata.cli.output import GUESS_MARK, print_json, print_result
from automata.data import Alphabet, Symbol
from automata.draw.labels import escape_unprintable
lazy from automata.stochastic import END, HiddenAutomaton, Mixture
lazy from automata.stochastic.paths import trace_path
lazy from automata.stochastic.pdfa import ObservableStateModel

_MAX_ALTERNATIVES, _MIN_ALTERNATIVE_PROBABILITY = 5, 0.01


def parse_steps(
    model: ObservableStateModel | HiddenAutomaton | Mixture, texts: Sequence[str]
) -> list[Any]:
    """Parse `texts` as symbols or actions; ACTION/OBSERVATION becomes a pair."""
    symbols, actions, _ = model.signature
    if not actions:
        return parse_word(symbols, texts)
    if not any("/" in text for text in texts):
        return parse_word(actions, texts)
    steps: dict[str, Any] = {
        f"{action}/{symbol}": (action, symbol) for action in actions for symbol in symbols
    }
    steps |= {str(action): action for action in actions}
    return [steps[str(text)] for text in parse_word(Alphabet(steps, "action"), texts)]


def print_path(
    model: ObservableStateModel | HiddenAutomaton | Mixture, word: list[Any], as_json: bool
) -> None:
    """Print each step with its probability, and then the distribution of the next symbol."""
    if isinstance(model, HiddenAutomaton | Mixture):
        _print_hidden_steps(model, word, as_json)
        return
    transitions = model._backoff_transitions
    steps = trace_path(transitions, word)
    symbols = [transitions.symbols[step.label % transitions.width] for step in steps]
    fields: dict[str, Any] = {"symbols": symbols}
    if transitions.actions:
        actions = [transitions.actions[step.label // transitions.width] for step in steps]
        fields = {"actions": actions, "observations": symbols}
    rows = [list(map(escape_unprintable, row)) for row in zip(*fields.values(), strict=True)]
    fields |= {
        "probabilities": [step.probability for step in steps],
        "guesses": [step.is_guess for step in steps],
    }
    if transitions.actions:
        distributions = [
            dict(zip(transitions.symbols, step.distribution.tolist(), strict=True))
            for step in steps
        ]
        fields["distributions"] = [list(distribution.items()) for distribution in distributions]
    else:
        next_distribution = model.predict_next(word)
        fields |= _get_next_fields(next_distribution)
    if as_json:
        print_json(fields)
        return
    for index, (row, step) in enumerate(zip(rows, steps, strict=True)):
        row.append(f"{step.probability:.3g}")
        if step.is_guess:
            row.append(GUESS_MARK)
        if transitions.actions:
            del distributions[index][symbols[index]]
            if alternatives := _format_distribution(distributions[index]):
                row.append(f"or {alternatives}")
        print_result("\t".join(row))
    if not transitions.actions:
        _print_next(next_distribution)


def _print_hidden_steps(model: HiddenAutomaton | Mixture, word: list[Any], as_json: bool) -> None:
    next_distribution = model.predict_next(word)
    probabilities = np.exp(model.score_steps([word])[0][:-1]).tolist()
    if as_json:
        fields = {"symbols": word, "probabilities": probabilities}
        print_json(fields | _get_next_fields(next_distribution))
        return
    for symbol, probability in zip(word, probabilities, strict=True):
        print_result(f"{escape_unprintable(symbol)}\t{probability:.3g}")
    _print_next(next_distribution)


def _get_next_fields(distribution: dict[Symbol, float]) -> dict[str, Any]:
    return {
        "next": [item for item in distribution.items() if item[0] is not END],
        "end_probability": distribution.get(END),
    }


def _print_next(distribution: dict[Symbol, float]) -> None:
    named_distribution = {
        "(end)" if key is END else key: value for key, value in distribution.items()
    }
    next_text = _format_distribution(named_distribution)
    print_result(f"Next: {next_text or 'no symbol has a probability of 0.01 or more'}")


def _format_distribution(distribution: dict[Symbol, float]) -> str:
    ranked = sorted(distribution.items(), key=lambda item: -item[1])[:_MAX_ALTERNATIVES]
    return ", ".join(
        f"{escape_unprintable(symbol)}: {probability:.3g}"
        for symbol, probability in ranked
        if probability >= _MIN_ALTERNATIVE_PROBABILITY
    )
