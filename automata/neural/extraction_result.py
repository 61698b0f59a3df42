"""The result of `extract` and `verify`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from automata.active.label_agreement import (
    LabelAgreement,
    describe_agreement,
    describe_single_label,
    serialize_agreement,
)
from automata.data import Symbol
from automata.machines import Machine, Moore
from automata.neural.base import RecurrentModel
from automata.neural.certificates import Certificate, critical_gain
from automata.neural.network import Network
from automata.runtime.errors import truncate_repr
from automata.runtime.pickling import pickle_as_record

type Verdict = Literal["certified", "bounded", "unknown", "refuted"]


@pickle_as_record(
    "neural.extraction",
    "network model method agreement counterexample certificate label_agreement agreed_length "
    "max_length data_agreement total_bits alternatives",
)
@dataclass(frozen=True, eq=False)
class Extraction:
    """An automaton, with the verdict on whether it equals a network on every word.

    Attributes
    ----------
    verdict
        ``"certified"``, with a `certificate`; ``"refuted"``, with a `counterexample`;
        ``"bounded"``, if they are equal on every word up to `max_length`; or ``"unknown"``. The
        verdict does not show that either is correct for the source of the data.
    method
        The extraction method that produced the model, or None if it was passed to `verify`.
    agreement
        The fraction of words on which the two agree, among the data and generated words of every
        label. For a transducer, the fraction of their steps. None if the timeout expired first.
    label_agreement
        The same comparison as an `active.Agreement` for each label that the network returned.
    data_agreement
        Like `agreement`, on the data alone; None without data.
    agreed_length
        The two are proved equal on every word up to this length. None if they are certified, or
        no length was proved.
    max_length
        The argument of `verify`.
    total_bits
        The description length by which `extract` ranked the model, or None.
    """

    network: RecurrentModel
    model: Machine
    method: str | None
    agreement: float | None
    counterexample: tuple[Symbol, ...] | None = None
    certificate: Certificate | None = None
    label_agreement: LabelAgreement = frozendict()
    agreed_length: int | None = None
    max_length: int | None = None
    data_agreement: float | None = None
    total_bits: float | None = None
    _alternatives: tuple[Extraction, ...] = ()

    @property
    def verdict(self) -> Verdict:
        if self.counterexample is not None:
            return "refuted"
        if self.certificate is not None:
            return "certified"
        is_bounded = self.max_length is not None and self.agreed_length == self.max_length
        return "bounded" if is_bounded else "unknown"

    @property
    def size(self) -> int:
        """The number of states of `model`."""
        return self.model.size

    @property
    def candidates(self) -> tuple[Extraction, ...]:
        """This result, and each automaton found that beats all smaller ones, by rising size."""
        return tuple(sorted((self, *self._alternatives), key=lambda candidate: candidate.size))

    @cached_property
    def critical_gain(self) -> float | None:
        """A gain at and above which equivalence is proved, or None; computed on first access."""
        if not isinstance(self.network, Network) or self.network.gain is None:
            return None
        certificate = critical_gain(self.network, self.model)
        return None if certificate is None else certificate.least_gain

    def to_dict(self) -> dict[str, Any]:
        """Return a summary as JSON values, without the model."""
        training = getattr(self.network, "training", None)
        return self._summarize() | {
            "boxes": self.certificate and len(self.certificate.boxes),
            "critical_gain": self.certificate and self.critical_gain,
            "fitted": training and training.fitted,
            "candidates": [candidate._summarize() for candidate in self.candidates],
        }

    def _summarize(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "representation": self.model.representation,
            "size": self.size,
            "method": self.method,
            "agreement": self.agreement,
            "label_agreement": serialize_agreement(self.label_agreement),
            "data_agreement": self.data_agreement,
            "counterexample": self.counterexample,
            "agreed_length": self.agreed_length,
            "total_bits": self.total_bits,
        }

    def __str__(self) -> str:
        method_text = "" if self.method is None else f", by {self.method}"
        lines = [f"{self.model.representation} with {self.model.size_text}{method_text}"]
        unit = "steps" if self.network.is_system else "words"
        bound_text = f"equal to the network on every word up to length {self.agreed_length}"
        if self.certificate is not None:
            n_boxes = len(self.certificate.boxes)
            lines.append(f"certified: equal to the network on every word ({n_boxes:,} boxes)")
            if self.critical_gain is not None:
                lines.append(f"critical gain: equal at every gain from {self.critical_gain:.3g} on")
        elif self.counterexample is not None:
            lines.append(self._describe_counterexample(self.counterexample))
            if self.agreed_length is not None:
                lines.append(bound_text)
            if self.agreement is not None:
                text = f"they agree on {_format_percent(self.agreement)} of ordinary {unit}"
                if self.data_agreement is not None:
                    text += f", and on {_format_percent(self.data_agreement)} of the data"
                lines.append(text)
        elif self.verdict == "bounded":
            lines.append(f"bounded: {bound_text}")
        else:
            lines.append("unknown: no word was found on which they differ, and no proof")
            if self.agreed_length is not None:
                lines.append(bound_text)
        if self.certificate is None and self.label_agreement:
            lines.append(describe_agreement(self.label_agreement, unit))
        if self._alternatives:
            lines.append(self._describe_candidates())
        if caveat := describe_single_label(self.label_agreement):
            lines.append(caveat)
        if (training := getattr(self.network, "training", None)) and not training.fitted:
            lines.append(f"the network {training}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        verdict = "; ".join(
            filter(None, [self.verdict, describe_single_label(self.label_agreement)])
        )
        return f"<Extraction: {self.model.representation}, {self.model.size_text}, {verdict}>"

    def _describe_counterexample(self, word: tuple[Symbol, ...]) -> str:
        model: Any = self.model
        model_label = model.classify(word) if isinstance(model, Moore) else model.run(word)[-1]
        is_text = all(isinstance(action, str) and len(action) == 1 for action in model.actions)
        word_text = truncate_repr("".join(map(str, word)) if is_text else word, 400)
        return (
            f"refuted: on {word_text} (length {len(word):,}) the network gives "
            f"{truncate_repr(self.network.classify(word))} and the model "
            f"{truncate_repr(model_label)}"
        )

    def _describe_candidates(self) -> str:
        candidates = self.candidates
        largest = candidates[-1]
        text = f"{len(candidates)} candidates of {candidates[0].size:,} to {largest.size:,} states"
        if largest is self or largest.agreement is None:
            return text
        percent = _format_percent(largest.agreement)
        return f"{text}; the largest agrees on {percent}, with the verdict {largest.verdict}"


def _format_percent(fraction: float) -> str:
    # Rounded down, so that only complete agreement shows as 100%.
    return f"{int(fraction * 10_000) / 100:.2f}%"
