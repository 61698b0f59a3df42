"""A thread pool whose tasks are cancelled together."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor

from automata.runtime.budget import Budget


def map_in_threads[ItemT, ResultT](
    function: Callable[[ItemT, Callable[[], None]], ResultT],
    items: Sequence[ItemT],
    n_threads: int,
) -> Generator[ResultT]:
    """Yield ``function(item, check_cancelled)`` for each of `items`, in order.

    Parameters
    ----------
    function
        Should call ``check_cancelled`` regularly. That raises `Cancelled` once an exception or
        Ctrl-C has ended the iteration.
    items
        The first argument of each call.
    n_threads
        The size of the pool. With one thread or one item, the calling thread does the work.
    """
    if n_threads == 1 or len(items) == 1:
        yield from (function(item, lambda: None) for item in items)
        return
    with ThreadPoolExecutor(n_threads) as pool, Budget() as budget:
        yield from pool.map(lambda item: function(item, budget.check_cancelled), items)
