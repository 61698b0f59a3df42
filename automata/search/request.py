"""The validated arguments of one call of `infer`, and the work that they allow."""

from dataclasses import dataclass
from typing import Literal

from automata.data import Data, PrefixTree
from automata.runtime.budget import Budget
from automata.search.schedule import WorkLimit

# The default min_work, in units of about ten nanoseconds: a base plus a cost per prefix tree node.
_BASE_WORK = 50_000_000
_WORK_PER_NODE = 100
# max_work / min_work: the limit grows up to this factor while the incumbent keeps improving.
_MAX_WORK_FACTOR = 5
# Noisy rounds are slower. No proof stops them, so the work on small data is capped per node.
_NOISY_EFFORT = 2
_MAX_NOISY_WORK_PER_NODE = 20_000

type ProductPolicy = Literal["never", "optional", "required"]


@dataclass(frozen=True)
class Request:
    """The data and the options that every stage of the search shares."""

    data: Data
    #: The representations to search, in the order that breaks ties.
    names: tuple[str, ...]
    tree_form: bool
    effort: float
    seed: int
    n_jobs: int
    budget: Budget
    #: The search for a consistent model ends at the first one with at most this many bits.
    target_bits: int = 0
    #: Whether an affine system found by regression may win, even if `names` lacks ``"linear"``.
    tries_regression: bool = False
    #: Whether a consistent model of traces can be a product of models in `names`.
    product_policy: ProductPolicy = "never"

    def compute_work_limit(self, tree: PrefixTree, *, is_noisy: bool = False) -> WorkLimit:
        """Return the work limits of a deterministic search."""
        work = _BASE_WORK + _WORK_PER_NODE * len(tree)
        if is_noisy:
            work = min(_NOISY_EFFORT * work, _MAX_NOISY_WORK_PER_NODE * len(tree))
        return WorkLimit(self.effort * work, _MAX_WORK_FACTOR * self.effort * work)
