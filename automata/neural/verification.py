"""Equivalence checking of an automaton against a network: certified, refuted or unknown."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from automata import active
from automata.active.label_agreement import build_agreement, find_label_words
from automata.data import Data
from automata.machines import Machine, Moore
from automata.neural.base import RecurrentModel
from automata.neural.certificates import find_certificate
from automata.neural.counterexample_search import CounterexampleSearch, compute_max_steps
from automata.neural.exhaustive_search import ExhaustiveSearch
from automata.neural.extraction_result import Extraction
from automata.neural.hidden_traces import HiddenTraces
from automata.neural.labelled_words import (
    Comparison,
    Words,
    compute_confidence,
    compute_label_depths,
    concatenate_data,
    encode_words,
    flatten_words,
    label_words,
    limit_steps,
    list_words,
)
from automata.neural.network import Network
from automata.neural.word_classifiers import BlackBox, Word
from automata.neural.word_sampling import WordSampler
from automata.runtime.arrays import Float64Array, Int32Array
from automata.runtime.budget import Budget
from automata.runtime.errors import AutomataError
lazy from automata.worlds import balanced_sample

# The steps of the user's words from which further words are generated.
_MAX_PARENT_STEPS = 200_000
# The random Wp tests of a black box at effort=1, and their length unless the data has longer words.
_N_TESTS = 2000
_MAX_TEST_LENGTH = 30
_MAX_PROBE_LENGTH = 64
_MIN_SHORT_LENGTH = 7
_SHORT_LENGTH_MARGIN = 3


class Verifier:
    """Verifies candidate automata, and holds the state that the extraction methods share."""

    def __init__(
        self,
        network: RecurrentModel,
        words: Words | None,
        budget: Budget,
        effort: float,
        seed: int,
        max_length: int | None = None,
    ) -> None:
        self.network = network
        self.budget = budget
        self.effort = effort
        self.rng = np.random.default_rng(seed)
        self._seed = seed
        #: No generated word is longer than this.
        self.max_length = network.max_length if max_length is None else max_length
        words = getattr(network, "data", None) if words is None else words
        self._user_words = None if words is None else encode_words(network, words)
        #: The method name recorded for new models.
        self.method: str | None = None
        #: The method that first produced each model.
        self.methods: dict[Machine, str | None] = {}
        #: The result for each model whose verification has finished, without its agreement.
        self.results: dict[Machine, Extraction] = {}
        #: The counterexamples to those models, in the network's action codes.
        self.counterexamples: list[Int32Array] = []
        self._counterexample_data: Any = ()
        self._comparisons: dict[Machine, Comparison] = {}
        #: The results of `probe_model`.
        self.probes: dict[Machine, Comparison] = {}

    @cached_property
    def data(self) -> Data | None:
        """The user's words with the network's labels."""
        if self._user_words is None:
            return None
        return label_words(self.network, self._user_words, self.budget.check_cancelled, True)

    @property
    def n_user_labels(self) -> int:
        """The number of labels in `data`, which are the first ones of `sample`."""
        return 0 if self.data is None else len(self.data.observation_codes)

    @property
    def short_length(self) -> int:
        """The length up to which a network is trusted not to drift, given where labels begin."""
        depths, labels = compute_label_depths(self.sample), self.sample.observation_codes
        first_depths = [int(depths[labels == label].min()) for label in np.unique(labels)]
        return max(_MIN_SHORT_LENGTH, max(first_depths) + _SHORT_LENGTH_MARGIN)

    @cached_property
    def sampler(self) -> WordSampler:
        data = self.data
        parents = [] if data is None else list_words(limit_steps(data, _MAX_PARENT_STEPS, self.rng))
        return WordSampler(
            self.network,
            parents,
            self.max_length,
            self.effort,
            self._seed,
            self.budget.check_cancelled,
        )

    @cached_property
    def sample(self) -> Data:
        """The user's words, followed by generated words of every label that was found."""
        self.budget.report_progress("sampling words")
        generated = self.label_words(self.sampler.sample_words())
        if not len(generated) and self.data is None:
            raise AutomataError("the network diverges: it gives no word a finite score")
        if self.data is None and "hidden_traces" in vars(self):
            del self.hidden_traces
        parts = [generated] if self.data is None else [self.data, generated]
        return concatenate_data(self.network, parts)

    @cached_property
    def confidence(self) -> Float64Array:
        """How clearly the network gives each label of `sample`; used only without `data`."""
        return compute_confidence(self.network, self.sample, None)

    def ensure_sample(self) -> Data:
        """Compute `sample`, whose words then replace the default ones of `hidden_traces`."""
        return self.sample

    def finish_sample(self) -> None:
        """After a cancellation, use the words that have already been run if there is no sample."""
        if not self.has_sample:
            self.sample = self._label_traced_words()

    def _label_traced_words(self) -> Data:
        data = self.hidden_traces.to_data()
        if self._user_words is not None:
            self.data = data
        return data

    @property
    def has_sample(self) -> bool:
        """Whether `sample` is computed; a certificate for a grid does not need it."""
        return "sample" in vars(self)

    @cached_property
    def hidden_traces(self) -> HiddenTraces:
        """The runs whose hidden states are clustered."""
        check_cancelled = self.budget.check_cancelled
        if self._user_words is not None:
            return HiddenTraces(self.network, *self._user_words, check_cancelled)
        words = self.sample if self.has_sample else None
        return HiddenTraces.from_words(self.network, words, self.rng, check_cancelled)

    def label_words(self, words: Sequence[Sequence[int]]) -> Data:
        """Return `words`, in action codes, with the network's labels."""
        return label_words(self.network, flatten_words(words), self.budget.check_cancelled)

    def extend_sample(self, words: Sequence[Word]) -> None:
        """Append those of `words` that are new to `sample`."""
        known_words = set(list_words(self.sample))
        new_data = self.label_words([word for word in words if word not in known_words])
        self.sample = concatenate_data(self.network, [self.sample, new_data])

    def compare_on_sample(self, model: Machine) -> Comparison:
        """Compare `model` with the network on `sample`. Results are cached."""
        if model not in self._comparisons or self._comparisons[model].data is not self.sample:
            self._comparisons[model] = Comparison(self.network, model, self.sample)
        return self._comparisons[model]

    def probe_model(self, model: Moore) -> None:
        """Compare `model` with the network on words that are drawn from each label of `model`.

        They expose a model that gives a rare label too often, which the network's words cannot.
        """
        length = self.sampler.max_length
        if self.data is None:
            access_words = find_label_words(model.targets, model.targets, [model.size - 1])
            depth = max(map(len, access_words), default=0)
            length = min(length, max(self.short_length, 2 * depth + _SHORT_LENGTH_MARGIN))
        length = min(length, _MAX_PROBE_LENGTH)
        per_label = max(1, self.sampler.n_words // (4 * length * len(model.labels)))
        words = list_words(balanced_sample(model, per_label, length, seed=self._seed))
        data = self.label_words([word for word in words if word])
        self.probes[model] = Comparison(self.network, model, data)

    def list_label_words(self, model: Machine) -> list[list[int]]:
        """Return a shortest word for each label of `model`, since random words miss a rare one."""
        targets, outputs, _ = self.network.encode_model(model)
        words = find_label_words(targets, outputs, np.unique(outputs).tolist())
        max_length = self.max_length
        return [word.tolist() for word in words if max_length is None or len(word) <= max_length]

    def add_model(self, model: Machine) -> None:
        """Record `model` as a candidate, without verifying it."""
        self.methods.setdefault(model, self.method)

    def verify_model(self, model: Machine) -> Extraction:
        """Certify or refute `model`, with the cheapest checks first. Results are cached."""
        self.add_model(model)
        if model not in self.results:
            self.budget.report_progress(f"{self.method or 'checking'}: {model.size_text}")
            self.results[model] = self._run_checks(model)
        return self.results[model]

    def extend_proof(self, model: Machine) -> Extraction:
        """Verify `model`, and enumerate more words than each candidate gets."""
        result, network = self.verify_model(model), self.network
        if result.agreed_length is None or isinstance(network, BlackBox):
            return result
        word = result.counterexample
        if word is None or len(word) > result.agreed_length + 1:
            search = ExhaustiveSearch(network, model, self.budget.check_cancelled)
            search.run(compute_max_steps(network, self.effort), None if word is None else len(word))
            result = replace(result, agreed_length=search.agreed_length)
            self.results[model] = self.attach_counterexample(result, search.counterexample)
        return self.results[model]

    def is_refuted(self, model: Machine) -> bool:
        """Return whether a counterexample to `model` is among those found so far."""
        if model in self.results and self.results[model].verdict != "unknown":
            return self.results[model].verdict == "refuted"
        if model in self.probes and self.probes[model].n_errors:
            return True
        return self._compare_counterexamples(model) is not None

    def get_result(self, model: Machine) -> Extraction:
        """Return what is known about `model`, after words that were found for other models too."""
        result = self.results.get(model) or Extraction(
            self.network, model, self.methods[model], None
        )
        if result.verdict != "unknown":
            return result
        words = [
            self.probes[model].find_counterexample() if model in self.probes else None,
            self.compare_on_sample(model).find_counterexample(),
            self._compare_counterexamples(model),
        ]
        return self.attach_counterexample(result, _get_shortest(words))

    def attach_counterexample(self, result: Extraction, word: Int32Array | None) -> Extraction:
        if word is None:
            return result
        return replace(result, counterexample=tuple(self.network.actions.decode(word)))

    def _compare_counterexamples(self, model: Machine) -> Int32Array | None:
        if len(self._counterexample_data) != len(self.counterexamples):
            words = flatten_words([word.tolist() for word in self.counterexamples])
            self._counterexample_data = label_words(self.network, words, None)
        if not self._counterexample_data:
            return None
        return Comparison(self.network, model, self._counterexample_data).find_counterexample()

    def _run_checks(self, model: Machine) -> Extraction:
        network = self.network
        check_cancelled = self.budget.check_cancelled
        result = Extraction(network, model, self.methods[model], None)
        word = self.find_known_counterexample(model)
        if word is None and isinstance(network, Network):  # noqa: SIM102
            if certificate := find_certificate(network, model, check_cancelled, self.effort):
                return replace(result, certificate=certificate)
        search = ExhaustiveSearch(network, model, check_cancelled)
        search.run(compute_max_steps(network, self.effort) // 16)
        if search.counterexample is not None:
            word = search.counterexample
        elif word is None:
            word = self.search_long_words(model)
        if word is not None and len(word):
            self.counterexamples.append(word)
        return self.attach_counterexample(replace(result, agreed_length=search.agreed_length), word)

    def find_known_counterexample(self, model: Machine) -> Int32Array | None:
        """Return the shortest counterexample among the words at hand, without a search."""
        network = self.network
        words = [
            self.probes[model].find_counterexample() if model in self.probes else None,
            Comparison(
                network, model, self.label_words(self.list_label_words(model))
            ).find_counterexample(),
            self._compare_counterexamples(model),
        ]
        if self.has_sample or isinstance(network, BlackBox):
            words.append(self.compare_on_sample(model).find_counterexample())
        if not isinstance(network, BlackBox):
            words.append(self.hidden_traces.compare_outputs(*network.encode_model(model)[:2])[1])
        return _get_shortest(words)

    def search_long_words(self, model: Machine) -> Int32Array | None:
        network = self.network
        if isinstance(network, BlackBox):
            return self._run_tests(model)
        search = CounterexampleSearch(
            network, model, self.rng, self.budget.check_cancelled, self.effort
        )
        word = search.search_long_words()
        if word is None and not self.has_sample:
            word = self.compare_on_sample(model).find_counterexample()
        return word

    def _run_tests(self, model: Machine) -> Int32Array | None:
        """Run random Wp tests in batches."""
        oracle = active.RandomWp(1 + int(min(self.effort, 100) * _N_TESTS), length=6)
        suite = active.suite(model, oracle, seed=int(self.rng.integers(2**62)))
        codes = self.network.actions.encode(suite.actions).tolist()
        words = list_words(suite)
        prefixes = {word[:-1] for word in words}
        max_length = self.max_length or max(_MAX_TEST_LENGTH, self.sampler.max_length)
        tests = [
            [codes[code] for code in word[:max_length]] for word in words if word not in prefixes
        ]
        return Comparison(self.network, model, self.label_words(tests)).find_counterexample()

    def measure_agreement(self, result: Extraction) -> Extraction:
        """Add the agreement on `sample`, or for a certified model on the words at hand."""
        network, model = self.network, result.model
        if self.has_sample:
            comparison = self.compare_on_sample(model)
        else:
            label_data = self.label_words([(), *self.list_label_words(model)])
            data = concatenate_data(network, [self._label_traced_words(), label_data])
            comparison = Comparison(network, model, data)
        matched, totals = comparison.count_labels()
        is_match = ~comparison.is_error
        n_user_labels = self.n_user_labels
        return replace(
            result,
            agreement=float(is_match.mean()),
            label_agreement=build_agreement(network.labels, matched, totals, network.labels),
            data_agreement=float(is_match[:n_user_labels].mean()) if n_user_labels else None,
        )


def _get_shortest(words: Sequence[Int32Array | None]) -> Int32Array | None:
    return min((word for word in words if word is not None), key=len, default=None)
