"""Several instances of a system, each in its own thread, behind the interface of one.

An idle instance is reset at once, so a query seldom waits for a reset. A word that is known in
advance can be prefetched. The learner sees the outputs of a single system in the same order.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from automata.active.line_protocol import LineSystem
from automata.active.object_adapter import ObjectAdapter, Step, is_factory
from automata.active.socket_sul import Server
from automata.active.sul import SystemLike, is_function, normalize_observation, resolve_system
from automata.data import Alphabet, Symbol
from automata.machines import Machine
from automata.runtime.budget import Cancelled
from automata.runtime.errors import AutomataError, truncate_repr
from automata.runtime.limits import MAX_INSTANCES
from automata.runtime.validation import check_int

_CANCELLATION_INTERVAL_SECONDS = 0.05

type Word = tuple[Symbol, ...]


class _Failure(NamedTuple):
    """An exception of an instance, which is raised when the learner reaches its step."""

    error: BaseException


class PendingRun:
    """One run on the next free instance: `word`, and then each request until None."""

    def __init__(self, word: Word) -> None:
        self.word = word
        self.requests: SimpleQueue[Word | None] = SimpleQueue()
        #: The first reply of a stepwise system starts with the result of its reset.
        self.replies: SimpleQueue[list[Any]] = SimpleQueue()


class InstancePool:
    """Creates `instance_count` systems from a factory, `Program` or `Server`; close it.

    Each instance is created, reset and stepped in one thread, as ``sqlite3`` requires.
    """

    #: Called periodically while the pool waits; it raises to cancel the wait.
    check_cancelled: Callable[[], None] | None = None

    def __init__(self, instance_count: int) -> None:
        self.instance_count = check_int("n_jobs", instance_count, 1, MAX_INSTANCES)
        self.instances: list[SystemLike] = []
        #: A run from `prefetch_word` that answers the next query.
        self.next_run: PendingRun | None = None
        self._threads: list[threading.Thread] = []
        self._runs: SimpleQueue[PendingRun | None] = SimpleQueue()
        self._has_started = threading.Event()
        self._is_closed = False
        self._current_run: PendingRun | None = None
        self._next_word: Word = ()
        self._results: deque[Any] = deque()

    def create_instances(
        self, factory: Any, actions: Iterable[Symbol] | None, seed: int, step: Step | None
    ) -> tuple[SystemLike, Alphabet]:
        """Like `resolve_system`. The system that is returned queries the pool."""
        if isinstance(factory, LineSystem):
            factory = factory.__copy__
        if not is_factory(factory):
            raise AutomataError(
                f"n_jobs={self.instance_count} needs a class or a function without arguments that "
                f"makes an independent system for each thread, not {truncate_repr(factory)}"
            )
        actions = None if actions is None else Alphabet(actions, "action")
        created: SimpleQueue[list[Any]] = SimpleQueue()
        for _ in range(self.instance_count):
            arguments = lambda: resolve_system(factory, actions, seed, step), created
            self._threads.append(threading.Thread(target=self._serve, args=arguments, daemon=True))
            self._threads[-1].start()
        resolved = [_unwrap_result(self._wait_for_reply(created)[0]) for _ in self._threads]
        self.instances = [instance for instance, _ in resolved]
        instance, alphabet = resolved[0]
        if isinstance(instance, Machine):
            return instance, alphabet
        if is_function(instance):
            return self.call_function, alphabet
        _require_independent(self.instances)
        return self, alphabet

    def prefetch_word(self, word: Word) -> PendingRun:
        """Start to run `word` from a reset."""
        run = self._submit_run(word)
        run.requests.put(None)
        return run

    def announce_word(self, word: Word) -> None:
        """Set the actions of the next steps, which then need only one message to the instance."""
        self._next_word = word

    def reset(self) -> Any:
        """Continue on another instance, and return the result of its reset."""
        self._release_instance()
        self._current_run, self.next_run = self.next_run or self._submit_run(self._next_word), None
        self._results = deque(self._wait_for_reply(self._current_run.replies))
        return _unwrap_result(self._results.popleft())

    def step(self, action: Symbol) -> Any:
        """Return the output of `action`, the next action of the announced or prefetched word."""
        if not self._results:
            assert self._current_run is not None
            self._current_run.requests.put(self._next_word)
            self._results.extend(self._wait_for_reply(self._current_run.replies))
        return _unwrap_result(self._results.popleft())

    def call_function(self, word: Word) -> Any:
        """Return the result of a function of words."""
        run, self.next_run = self.next_run or self.prefetch_word(word), None
        return _unwrap_result(self._wait_for_reply(run.replies)[0])

    def discard_results(self) -> int:
        """End the current run, and return the number of its prefetched steps that were not read."""
        self._release_instance()
        step_count = len(self._results)
        self._results.clear()
        return step_count

    def close(self) -> None:
        """Stop every instance after its current step."""
        self._is_closed = True
        self._has_started.set()
        self._release_instance()
        for _ in self._threads:
            self._runs.put(None)
        for thread in self._threads:
            thread.join()

    def _release_instance(self) -> None:
        if self._current_run is not None:
            self._current_run.requests.put(None)
            self._current_run = None

    def _submit_run(self, word: Word) -> PendingRun:
        if not self._has_started.is_set():
            self._has_started.set()
        self._runs.put(run := PendingRun(word))
        return run

    def _wait_for_reply(self, replies: SimpleQueue[list[Any]]) -> list[Any]:
        while True:
            with suppress(Empty):
                return replies.get(timeout=_CANCELLATION_INTERVAL_SECONDS)
            if self.check_cancelled is not None:
                self.check_cancelled()

    def _require_open(self) -> None:
        if self._is_closed:
            raise Cancelled("interrupt")

    def _serve(
        self, create: Callable[[], tuple[SystemLike, Alphabet]], created: SimpleQueue[list[Any]]
    ) -> None:
        created.put([result := _try_call(create)])
        self._has_started.wait()
        if isinstance(result, _Failure):
            return
        instance = result[0]
        if isinstance(instance, LineSystem):
            instance.check_cancelled = self._require_open
        try:
            while not self._is_closed:
                self._serve_run(instance)
        finally:
            if isinstance(instance, LineSystem):
                instance.check_cancelled = None
                instance.close()

    def _serve_run(self, instance: SystemLike) -> None:
        results = [] if is_function(instance) else [_try_call(lambda: instance.reset())]
        if (run := self._runs.get()) is None or self._is_closed:
            return
        if not results:
            run.replies.put([_try_call(instance, run.word)])
            return

        def execute_action(action: Symbol) -> Symbol:
            self._require_open()
            return normalize_observation(instance.step(action))

        word: Word | None = run.word
        while word is not None:
            for action in word:
                if not (results and isinstance(results[-1], _Failure)):
                    results.append(_try_call(execute_action, action))
            run.replies.put(results)
            results, word = [], run.requests.get()


def _try_call(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except BaseException as error:
        return _Failure(error)


def _unwrap_result(result: Any) -> Any:
    if isinstance(result, _Failure):
        raise result.error
    return result


def _require_independent(instances: list[SystemLike]) -> None:
    targets = [item.target if isinstance(item, ObjectAdapter) else item for item in instances]
    if len(set(map(id, targets))) < len(targets):
        raise AutomataError(
            f"with n_jobs={len(targets)}, the factory must make a new system on each call, but it "
            f"returned one object twice"
        )
    addresses = [
        target.address
        for target in targets
        if isinstance(target, Server) and target.has_shared_state
    ]
    if len(set(addresses)) < len(addresses):
        raise AutomataError(
            f"n_jobs={len(targets)} needs a separate server for each instance, since a reset line "
            f"clears state that the connections to one server share"
        )
