"""The estimator tags that scikit-learn's utilities, such as `check_is_fitted`, read."""

from typing import Any

from automata.runtime.optional import import_optional


def create_sklearn_tags(estimator_type: str | None = None, requires_target: bool = False) -> Any:
    """Return the tags of an estimator whose input is sequences, not a two-dimensional array."""
    utils = import_optional("sklearn.utils", "estimator tags")
    return utils.Tags(
        estimator_type,
        utils.TargetTags(required=requires_target),
        input_tags=utils.InputTags(two_d_array=False),
    )
