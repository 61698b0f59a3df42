"""The lower bound and the solvers of each representation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from automata.data import PrefixTree
from automata.search.exact_solver import ExactSolver
from automata.search.linear_solvers import (
    BerlekampMasseySolver,
    ConversionSolver,
    ExactLinearSolver,
    LinearSpace,
)
from automata.search.lns_solver import LNSSolver
from automata.search.search_spaces import SearchSpace, create_space
from automata.search.size_bounds import LowerBound
from automata.search.solver import Incumbent, Solver
from automata.search.suffix_tree_solvers import HolmesIsbellSolver, TreeFormSolver


@dataclass(eq=False)
class RepresentationSearch:
    """A lower bound, the exact solver that raises it, and heuristic solvers that find models."""

    space: SearchSpace
    lower_bound: LowerBound
    exact_solver: Solver
    heuristic_solvers: list[Solver]

    @property
    def solvers(self) -> list[Solver]:
        """The heuristic solvers, followed by the exact solver."""
        return [*self.heuristic_solvers, self.exact_solver]

    @property
    def incumbent(self) -> Incumbent | None:
        """The smallest consistent tables that any solver has found, or None."""
        incumbents = filter(None, (solver.incumbent for solver in self.solvers))
        return min(incumbents, key=lambda incumbent: incumbent.model_size.bits, default=None)


def create_search(
    representation: str,
    tree: PrefixTree,
    lower_bound: LowerBound,
    tree_form: bool,
    seed: int,
    check_cancelled: Callable[[], None],
) -> RepresentationSearch:
    """Return a new search of `representation` on `tree`."""
    if representation == "linear":
        return _create_linear_search(tree, lower_bound, seed, check_cancelled)
    space = create_space(representation, tree, tree_form)
    heuristic_solvers: list[Solver] = [LNSSolver(space, check_cancelled, seed)]
    if representation == "suffix_tree":
        heuristic_solvers.append(HolmesIsbellSolver(space, check_cancelled, tree_form))
        if not tree_form:
            tree_form_space = create_space(representation, tree, tree_form=True)
            heuristic_solvers.append(
                TreeFormSolver(partial(ExactSolver, tree_form_space, check_cancelled), lower_bound)
            )
    return RepresentationSearch(
        space, lower_bound, ExactSolver(space, check_cancelled, lower_bound), heuristic_solvers
    )


def _create_linear_search(
    tree: PrefixTree, lower_bound: LowerBound, seed: int, check_cancelled: Callable[[], None]
) -> RepresentationSearch:
    space = LinearSpace(tree)
    heuristic_solver: Solver
    if not space.has_one_action:
        source_spaces = [
            create_space(name, tree, tree_form=False) for name in ("mealy", "diversity")
        ]
        heuristic_solver = ConversionSolver(
            space, [(source, LNSSolver(source, check_cancelled, seed)) for source in source_spaces]
        )
    elif space.has_unique_encoding:
        return RepresentationSearch(
            space, lower_bound, BerlekampMasseySolver(space, check_cancelled, lower_bound), []
        )
    else:
        heuristic_solver = BerlekampMasseySolver(space, check_cancelled)
    return RepresentationSearch(
        space,
        lower_bound,
        ExactLinearSolver(space, check_cancelled, lower_bound),
        [heuristic_solver],
    )
