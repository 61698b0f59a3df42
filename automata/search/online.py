"""Walsh and Littman's online learner: predict with the smallest model, and refit on each error."""

from collections.abc import Iterable
from copy import deepcopy
from itertools import islice, pairwise
from typing import NamedTuple, Self

from automata.data import Alphabet, PrefixTree, Symbol, Traces
from automata.machines import Machine, System
from automata.merging.evidence import compute_first_order_bits
from automata.merging.validation import require_few_symbols
from automata.runtime.arrays import NONE
from automata.runtime.budget import Budget
from automata.runtime.errors import AutomataError
from automata.runtime.pickling import State, pickle_as_record, pickle_as_state
from automata.runtime.validation import check_int
from automata.search.portfolio import Portfolio
from automata.search.postprocessing import finalize_model
from automata.search.schedule import WorkLimit
from automata.search.size_bounds import ALL_SYSTEMS, SYSTEMS, LowerBound, resolve_representations
from automata.search.step_history import StepHistory

# A refit's min_work is _BASE_WORK plus _WORK_PER_NODE per node of the prefix tree.
_BASE_WORK = 1_000_000
_WORK_PER_NODE = 200
_MAX_WORK_FACTOR = 4
# The advantage is the moving average of the first-order predictor's mistakes per mistake of the
# model. After _MIN_MISTAKES, an advantage below _MIN_ADVANTAGE defers the refit until the data has
# grown by _DEFERRAL_FRACTION, and multiplies its work by _DEFERRED_WORK_FACTOR.
_ADVANTAGE_RATE = 1 / 32
_MIN_ADVANTAGE = 1.2
_MIN_MISTAKES = 100
# No refit is deferred while the model has under this multiple of the bits of the data.
_MIN_BITS_RATIO = 2
_DEFERRAL_FRACTION = 1 / 16
_DEFERRED_WORK_FACTOR = 3


@pickle_as_record("search.change", "step representation bits")
class Change(NamedTuple):
    """The model that the learner adopted after `step` steps."""

    step: int
    representation: str
    bits: int


@pickle_as_state("search.online_learner")
class OnlineLearner:
    """Predicts each observation with the smallest model found for all previous steps.

    An infeasible size stays infeasible, so each refit resumes from the previous lower bounds.

    If, after 100 mistakes, the models predict hardly better than the previous step alone does, a
    refit is deferred until the data has grown by a sixteenth. Until then, the prediction is the
    most frequent observation of the action after the previous step.

    Parameters
    ----------
    actions, observations
        Every symbol that can occur.
    representations, tree, seed
        As for `infer`.
    exact
        Prove every refit minimal, as in the paper, with no work limit and no deferral. It then
        makes fewer than 2**B mistakes on a system that has a model of B bits. Otherwise a refit
        gets a small budget; if it finds no model at all, the previous one is retained.

    Attributes
    ----------
    mistakes
        The number of observations that differed from the prediction.
    history
        A `Change` for the first model, and for each one after it.

    Examples
    --------
    >>> learner = OnlineLearner(["tick"], [0, 1])
    >>> for observation in [1, 0, 1, 0, 1]:
    ...     learner.observe("tick", observation)
    >>> learner.predict("tick"), learner.mistakes
    (0, 2)
    """

    def __init__(
        self,
        actions: Iterable[Symbol],
        observations: Iterable[Symbol],
        representations: str | Iterable[str] | None = None,
        exact: bool = False,
        *,
        tree: bool = False,
        seed: int = 0,
    ) -> None:
        self.actions = Alphabet(actions, "action")
        self.observations = Alphabet(observations, "observation")
        if not self.actions or not self.observations:
            raise AutomataError("OnlineLearner requires at least one action and one observation")
        require_few_symbols(self.actions, self.observations)
        self.mistakes = 0
        self.history: list[Change] = []
        self._exact = exact
        self._tree_form = tree
        self._seed = check_int("seed", seed)
        names = resolve_representations(representations, SYSTEMS, ALL_SYSTEMS)
        alphabet_sizes = len(self.actions), len(self.observations)
        self._lower_bounds = {name: LowerBound(name, *alphabet_sizes) for name in names}
        self._steps = StepHistory()
        self._advantage = 1.0
        # The step count at which a deferred refit is due, or None.
        self._refit_step: int | None = None
        self._refit_model(self.traces)

    @property
    def traces(self) -> Traces:
        """All observed steps, as `Traces`."""
        return self._build_traces([], [])

    @property
    def model(self) -> Machine:
        """The current model, with its support in `traces`.

        While a refit is deferred, this searches for a model of all steps.
        """
        traces = self.traces
        model = None if self._refit_step is None else self._search_model(traces)[0]
        return (model or self._model).with_support(traces)

    def predict(self, action: Symbol) -> Symbol:
        """Return the predicted observation of `action`, without recording a step."""
        if self._refit_step is not None:
            code = self._steps.predict_observation(self.actions.code(action))
            if code != NONE:
                return self.observations[code]
        return self._simulation.peek(action)

    def observe(self, action: Symbol, observation: Symbol) -> None:
        """Record a step, and refit if the model mispredicted it.

        Parameters
        ----------
        action, observation
            The action that was executed, and the system's output.

        Raises
        ------
        InconsistentDataError
            If the step contradicts an earlier episode. As after any error, it is not recorded.
        """
        action_code = self.actions.code(action)
        observation_code = self.observations.code(observation)
        steps = self._steps
        is_mistake = self.predict(action) != observation
        advantage = self._advantage
        refit_step = self._refit_step
        if refit_step is None:
            if steps.predict_observation(action_code) != observation_code:
                advantage += _ADVANTAGE_RATE
            if is_mistake:
                advantage /= 1 + _ADVANTAGE_RATE
                refit_step = len(steps) + 1
                if advantage < _MIN_ADVANTAGE and self._can_defer_refit():
                    refit_step += int(_DEFERRAL_FRACTION * len(steps))
        # For a step that contradicts an earlier episode, the refit raises the error.
        is_due = refit_step == len(steps) + 1
        if is_due or steps.find_observation(action_code) not in (NONE, observation_code):
            self._refit_model(self._build_traces([action_code], [observation_code]))
            refit_step = None
        else:
            self._simulation.step(action)
        steps.append_step(action_code, observation_code)
        self._advantage, self._refit_step = advantage, refit_step
        self.mistakes += is_mistake

    def new_episode(self) -> None:
        """Start a new episode: the system has been reset to its initial state."""
        self._steps.start_episode()
        self._simulation.reset()

    def _can_defer_refit(self) -> bool:
        if self._exact or self.mistakes < _MIN_MISTAKES:
            return False
        # A short model may be nearly correct, which the advantage shows only several refits later.
        baseline_bits = compute_first_order_bits(PrefixTree.from_data(self.traces))
        is_retained = self.history[-1].step < len(self._steps) * (1 - _DEFERRAL_FRACTION)
        return is_retained or self._model.bits > _MIN_BITS_RATIO * baseline_bits

    def _build_traces(self, action_codes: list[int], observation_codes: list[int]) -> Traces:
        """Return the recorded steps, followed by those with these codes."""
        codes = self._steps.actions[:], self._steps.observations[:]
        codes[0].extend(action_codes)
        codes[1].extend(observation_codes)
        offsets = [*self._steps.episode_starts, len(codes[0])]
        return Traces.from_codes(self.actions, self.observations, *codes, offsets)

    def _search_model(self, traces: Traces) -> tuple[Machine | None, dict[str, LowerBound]]:
        """Return the smallest model found for `traces`, or None, and the new lower bounds."""
        prefix_tree = PrefixTree.from_data(traces)
        seed = (self._seed + self.mistakes) % 2**64
        # Copy the bounds: a failed refit discards the newest step, on which they may depend.
        lower_bounds = deepcopy(self._lower_bounds)
        portfolio = Portfolio(prefix_tree, lower_bounds, self._tree_form, seed, Budget())
        min_work = _BASE_WORK + _WORK_PER_NODE * len(prefix_tree)
        if self._refit_step is not None:
            min_work *= _DEFERRED_WORK_FACTOR
        portfolio.run(
            WorkLimit(min_work, _MAX_WORK_FACTOR * min_work, incumbent_factor=1.5),
            prove=self._exact,
        )
        search = portfolio.incumbent_search
        return finalize_model(search, self._tree_form) if search else None, lower_bounds

    def _refit_model(self, traces: Traces) -> None:
        model, self._lower_bounds = self._search_model(traces)
        if model:
            self._model = model
            self.history.append(Change(traces.n_steps, model.representation, model.bits))
        assert isinstance(self._model, System)
        self._simulation = self._model.start()
        self._simulation.skip(traces.word(len(traces) - 1))

    def _get_state(self) -> State:
        return {
            "actions": self.actions,
            "observations": self.observations,
            "mistakes": self.mistakes,
            "history": self.history,
            "exact": self._exact,
            "tree": self._tree_form,
            "seed": self._seed,
            "frontiers": {
                name: lower_bound.get_frontier() for name, lower_bound in self._lower_bounds.items()
            },
            "action_codes": self._steps.actions,
            "observation_codes": self._steps.observations,
            "episode_starts": self._steps.episode_starts,
            "advantage": self._advantage,
            "refit_step": self._refit_step,
            "simulation": self._simulation,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        learner = cls.__new__(cls)
        learner.actions = state["actions"]
        learner.observations = state["observations"]
        learner.mistakes = state["mistakes"]
        learner.history = state["history"]
        learner._exact = state["exact"]
        learner._tree_form = state["tree"]
        learner._seed = state["seed"]
        learner._advantage = state.get("advantage", 1.0)
        learner._refit_step = state.get("refit_step")
        learner._steps = StepHistory()
        steps = zip(state["action_codes"], state["observation_codes"], strict=True)
        for start, stop in pairwise([*state["episode_starts"], len(state["action_codes"])]):
            learner._steps.start_episode()
            for step in islice(steps, stop - start):
                learner._steps.append_step(*step)
        learner._simulation = state["simulation"]
        learner._model = learner._simulation.model
        learner._lower_bounds = {}
        for name, frontier in state["frontiers"].items():
            learner._lower_bounds[name] = LowerBound(
                name, len(learner.actions), len(learner.observations)
            )
            learner._lower_bounds[name].set_frontier(frontier)
        return learner
