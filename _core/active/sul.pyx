"""The system under learning (SUL) on integer codes, with query and step budgets."""

from libc.stdint cimport INT64_MAX, int32_t, int64_t

from common.memory cimport NONE, Arena, allocate_ints, fill_ints, free_arena

from automata.runtime.errors import AutomataError, truncate_repr


class BudgetExhausted(Exception):
    """Raised to stop a learner; the argument names the exhausted budget."""


cdef int raise_exhausted(bint is_query_budget) except -1 with gil:
    raise BudgetExhausted("queries" if is_query_budget else "steps")


cdef class SUL:
    """Executes words on the system that one of the `use_` methods sets.

    A word of length n has n + 1 outputs, the first of which belongs to the empty word. Unobservable
    outputs are NONE. `intern` returns the code of an observation.
    """

    def __init__(self, tuple actions, intern, bint is_labelled):
        self.actions = actions
        self.n_actions = len(actions)
        self.intern = intern
        self.is_labelled = is_labelled
        self.code_cache = {}
        self.max_queries = self.max_steps = INT64_MAX

    def use_table(self, targets, outputs, int32_t initial_label):
        """Simulate a total Mealy table whose initial state has the output `initial_label`."""
        self.targets, self.outputs, self.initial_label = targets, outputs, initial_label
        self.is_native = self.is_stepwise = True

    def use_steps(self, reset, step):
        """Call ``reset()``, which returns a classifier's initial label, and ``step(action)``."""
        self.reset, self.step = reset, step
        self.is_stepwise = True

    def announce_steps(self, announce):
        """After `use_steps`: call `announce` with the actions that the next steps will take."""
        self.function = announce

    def use_function(self, function, bint last_output_only):
        """Call `function` on a word; it returns all outputs, or one if `last_output_only`."""
        self.function = function
        self.last_output_only = last_output_only

    def run(self, list word, bint needs_reset=True):
        """Run `word`, after a reset if `needs_reset`, and return the observable output codes."""
        cdef Arena arena = Arena(NULL)
        cdef int32_t i, length = len(word)
        cdef int32_t* actions
        cdef int32_t* outputs
        try:
            actions = allocate_ints(&arena, length)
            outputs = allocate_ints(&arena, length + 1)
            for i in range(length):
                actions[i] = word[i]
            outputs[0] = NONE
            self.execute_word(actions, 0, length, needs_reset, outputs)
            return [outputs[i] for i in range(length + 1) if outputs[i] != NONE]
        finally:
            free_arena(&arena)

    cdef int consume_budget(self, bint needs_reset, int64_t n_steps) except -1 nogil:
        # Called before the steps run, so that no budget is exceeded.
        if self.query_count + needs_reset > self.max_queries:
            raise_exhausted(True)
        if self.step_count + n_steps > self.max_steps:
            raise_exhausted(False)
        self.query_count += needs_reset
        self.step_count += n_steps
        return 0

    cdef int32_t encode_observation(self, object observation) except -1:
        try:
            entry = self.code_cache.get(observation)
        except TypeError:
            return self.intern(observation)
        # 1, 1.0 and True are equal as dict keys, so `intern` must be called for each type.
        if entry is None or (<tuple> entry)[1] is not type(observation):
            entry = self.code_cache[observation] = self.intern(observation), type(observation)
        return (<tuple> entry)[0]

    cdef int execute_word(
        self, const int32_t* word, int32_t start, int32_t end, bint needs_reset, int32_t* outputs
    ) except -1:
        # Runs word[start:end], after a reset if `needs_reset`, in which case `start` is 0.
        cdef int32_t index, i = start, state = 0
        if self.check_cancelled is not None:
            self.check_cancelled()
        self.consume_budget(needs_reset, end - start)
        if self.is_native:
            outputs[0] = self.initial_label
            for i in range(end):
                outputs[i + 1] = self.outputs[state, word[i]]
                state = self.targets[state, word[i]]
            return 0
        if not self.is_stepwise:
            return self.call_function(word, end, outputs)
        if self.function is not None:
            self.function(tuple([self.actions[word[index]] for index in range(start, end)]))
        try:
            if needs_reset:
                initial_observation = self.reset()
                outputs[0] = (
                    self.encode_observation(initial_observation) if self.is_labelled else NONE
                )
            while i < end:
                if i > start and self.check_cancelled is not None:
                    self.check_cancelled()
                i += 1
                outputs[i] = self.encode_observation(self.step(self.actions[word[i - 1]]))
        except BaseException:
            self.step_count -= end - i
            raise
        return 0

    cdef int call_function(self, const int32_t* word, int32_t length, int32_t* outputs) except -1:
        cdef int32_t i
        actions = tuple([self.actions[word[i]] for i in range(length)])
        result = self.function(actions)
        fill_ints(outputs, length + 1, NONE)
        if self.last_output_only:
            outputs[length] = self.encode_observation(result)
            return 0
        if not hasattr(result, "__len__") or len(result) != length:
            raise AutomataError(
                f"the function must return one observation for each action, but for "
                f"{truncate_repr(actions)} it returned {truncate_repr(result)}; if that is the "
                f'label of the whole word, pass representation="moore"'
            )
        for i, observation in zip(range(length), result):
            outputs[i + 1] = self.encode_observation(observation)
        return 0
