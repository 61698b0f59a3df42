"""Splits edge labels into transitions, and rejects those of other types of automata."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from fractions import Fraction

from automata.runtime.errors import AutomataError, truncate_repr

#: The values of the ``edge_labels`` parameter of `load`.
EDGE_LABEL_MODES = "literal", "lists", "openfst"

#: An action, and its observation if the label has one.
type Step = tuple[str, str | None]

EPSILON = re.compile(
    r"[εϵɛ𝜀𝜖λΛτ]|@0@|@_EPSILON_SYMBOL_@|[<(\[$]?\\?(?i:eps|(?:var)?epsilon|lambda|tau)[>)\]$]?"
)

# These may also be ordinary actions, so they are epsilon only if an NFA was requested.
_AMBIGUOUS_EPSILON = re.compile(r"[Λτ]|(?i:lambda|tau)")

_LIST_ITEM = re.compile(r"(?:\([^()]*+\)|\[[^\[\]]*+\]|\{[^{}]*+\}|[^,])++")
_OTHER_DELIMITER = re.compile(r"\s*+[|;]\s*+|\s++")
_STEP_DELIMITER = re.compile(r"[,;|]")
_GUARD = re.compile(r"\[[^\[\]<>=≤≥≠]++(?:[<>≤≥≠]|==|(?<=!)=)[^\[\]]++\]|:=")
_SYMBOL_CLASS = re.compile(
    r"\[\^?[^\[\]-]{1,99}-[^\[\]]++\]|\[\^[^\[\]]++\]|\w ?(?:-|\.\.\.?) ?\w|Σ.*|else|otherwise"
)
_STACK_OPERATION = re.compile(r".*/ ?(?:(?:push|pop)\(.*+|\('[^']*+', '.*+)")
_STACK_OR_TAPE_RULE = re.compile(
    r"[^,A-Z], ?(?:[A-Z][0-9₀]?|[$#⊥εϵλ]) ?(?:/|;|->|→).*"
    r"|[^,]{1,9}, ?[^,]{1,9}(?:->|→).*"
    r"|\S ?(?:/|;|->|→) ?(?:\S, ?[LRSN]|[LR](?<=[>→] .))"
)
_NUMBER = r"[0-9]{1,20}/[1-9][0-9]{0,20}|(?:[0-9]{0,20}\.)?[0-9]{1,30}(?:e-[0-9]{1,3})?%?"
_PROBABILITY = re.compile(rf"(?:^|(?<=[:/,;|(\[=\s]))({_NUMBER})[)\]]?$|^({_NUMBER})(?=[:,\s])")
_WEIGHT = re.compile(r"(?:[:,] ?| [(\[])-?[0-9]++(\.[0-9]++)?[)\]]?$")
_OPENFST_WEIGHT = re.compile(r"/-?[0-9]*+\.[0-9]++$")
_TRANSDUCER_PAIR = re.compile(r"([^:]++):([^:]++)")
# Allows for probabilities that were rounded to two decimals.
ROUNDING_ERROR = 0.0051


def create_label_error(label: str, problem: str) -> AutomataError:
    """Return the error for a label that ``edge_labels="literal"`` would accept."""
    return AutomataError(
        f"the label {truncate_repr(label)} {problem}. If it is plain text, pass "
        f"edge_labels='literal' "
        f"(--edge-labels literal)"
    )


def validate_automaton_type(edges: Iterable[tuple[str, str]], labels: Collection[str]) -> None:
    """Reject probabilities, weights and stack operations.

    `edges` yields the source and label of each edge, and `labels` holds the distinct labels.
    """
    first_label = min(labels)
    if _has_probabilities(edges, labels):
        raise create_label_error(
            first_label,
            "has a probability, as in an MDP or a Markov chain; only AALpy's notation is read, "
            "with a __start0 marker and no representation",
        )
    if all(map(_WEIGHT.search, labels)):
        for label in sorted(labels):
            if (match := _WEIGHT.search(label)) and match[1]:
                raise create_label_error(label, "has a weight, which a machine cannot represent")
    stack_labels = [label for label in labels if "(" in label and _STACK_OPERATION.fullmatch(label)]
    if stack_labels or all(map(_STACK_OR_TAPE_RULE.fullmatch, labels)):
        raise create_label_error(
            min(stack_labels or labels),
            "has a stack or tape operation, as in a pushdown automaton or a Turing machine",
        )


def _has_probabilities(edges: Iterable[tuple[str, str]], labels: Collection[str]) -> bool:
    """Return whether every label has a number, and those of each state sum to an integer."""
    probabilities = {}
    for label in labels:
        if not (match := _PROBABILITY.search(label)):
            return False
        text = match[1] or match[2]
        probabilities[label] = float(Fraction(text.rstrip("%"))) / (100 if "%" in text else 1)
    if max(probabilities.values()) > 1:
        return False
    if all(label.endswith((":1", ":1.0")) for label in labels):
        return True
    rows = defaultdict(list)
    for source, label in edges:
        rows[source].append(probabilities[label])
    return any(0 < value < 1 for value in probabilities.values()) and all(
        abs(sum(row) - max(1, round(sum(row)))) <= ROUNDING_ERROR * len(row)
        for row in rows.values()
    )


def validate_classifier_actions(actions: Collection[str], is_complete: bool) -> None:
    """Reject symbol classes, words, weights and transducer pairs as actions of a classifier."""
    pairs = [match.groups() for match in map(_TRANSDUCER_PAIR.fullmatch, actions) if match]
    if (
        pairs
        and len(pairs) == len(actions)
        and (
            any(left == right for left, right in pairs)
            or all(len(action) == 3 for action in actions)
        )
    ):
        raise create_label_error(min(actions), "is an input:output pair of a transducer")
    for action in sorted(actions):
        letters = list(filter(str.isalpha, action))
        if _SYMBOL_CLASS.fullmatch(action):
            raise create_label_error(action, "denotes a set of symbols; list them instead")
        if _OPENFST_WEIGHT.search(action):
            raise create_label_error(action, "has a weight, which a machine cannot represent")
        is_word = len(action) > 1 and letters and all(letter in actions for letter in letters)
        if is_word and not is_complete and not any(map(str.isdigit, action)):
            raise create_label_error(action, "is a word or a regular expression over other actions")


def is_epsilon(label: str, is_nfa_requested: bool) -> bool:
    """Return whether `label` is read as the empty word in an acceptor."""
    is_ambiguous = not is_nfa_requested and _AMBIGUOUS_EPSILON.fullmatch(label)
    return not is_ambiguous and EPSILON.fullmatch(label) is not None


def validate_action(action: str) -> None:
    """Reject an epsilon transition or a guard."""
    if EPSILON.fullmatch(action):
        raise create_label_error(
            action, "is an epsilon transition, which needs representation='nfa'"
        )
    if _GUARD.search(action):
        raise create_label_error(action, "has a guard or an assignment, so it needs variables")


def split_steps(step: Step, separator: str, actions: Collection[str]) -> list[Step]:
    """Split ``a/x, b/y``, which was parsed as the action ``a`` and one long observation."""
    first_action, observation = step
    if observation is None or separator not in f"{observation} ":
        return [step]
    *segments, last_observation = f"{observation} ".split(separator)
    # Each segment would be one step's observation, a delimiter, and the next step's action.
    pairs = [[part.strip() for part in _STEP_DELIMITER.split(segment)] for segment in segments]

    def is_action(text: str) -> bool:
        return text in actions or len(text) == len(first_action) == 1

    if all(len(pair) == 2 and is_action(pair[1]) for pair in pairs):
        step_actions = [first_action, *(pair[1] for pair in pairs)]
        observations = [*(pair[0] for pair in pairs), last_observation.strip()]
        return list(zip(step_actions, observations, strict=True))
    word_lists = [_STEP_DELIMITER.sub(" ", segment).split() for segment in segments]
    if all(len(pair) > 1 for pair in pairs) or any(
        len(words) > 1 and is_action(words[-1]) for words in word_lists
    ):
        raise create_label_error(
            f"{first_action}{separator}{observation}",
            "may hold several transitions; put each on its own line or edge",
        )
    return [step]


def split_list(action: str) -> list[str]:
    """Split `action` at the commas that are outside brackets."""
    items = [item.strip() for item in _LIST_ITEM.findall(action)] if "," in action else []
    return items if len(items) > 1 else [action]


def split_lists(actions: Collection[str], is_complete: bool) -> dict[str, list[str]]:
    """Return the items of each action, or raise if it is unclear whether one is a list.

    Commas delimit items if some item also occurs elsewhere, or all are single characters.
    `is_complete` is true if every state has every one of `actions`.
    """
    items = {action: split_list(action) for action in actions}
    lists = sorted(action for action in actions if len(items[action]) > 1)
    list_items = [item for action in lists for item in items[action]]
    is_unambiguous = (
        len(set(list_items)) < len(list_items)
        or any(item in actions for item in list_items)
        or all(len(item) == 1 for item in list_items)
    )
    for action in lists:
        has_empty_item = "" in items[action] or ",," in f",{action},"
        if has_empty_item or not is_unambiguous:
            raise create_label_error(
                action,
                "may be a list of actions; if so, pass edge_labels='lists' (--edge-labels lists)",
            )
    for action in sorted({item for parts in items.values() for item in parts}):
        parts = _OTHER_DELIMITER.split(action)
        if len(parts) > 1 and (
            not is_complete
            if all(part in actions for part in parts)
            else all(len(part) == 1 for part in parts)
        ):
            raise create_label_error(action, "may hold several actions; separate them with commas")
    return items
