"""Import of optional dependencies."""

from importlib import import_module
from typing import Any

from automata.runtime.errors import AutomataError


def import_optional(name: str, purpose: str) -> Any:
    """Import the module `name`, or raise `AutomataError` with an installation hint.

    `purpose` is a plural noun phrase for the feature that needs it, such as ``"plots"``.
    """
    try:
        return import_module(name)
    except ImportError as error:
        raise make_import_error(name, purpose, error) from None


def make_import_error(name: str, purpose: str, error: ImportError) -> AutomataError:
    """Return the error for a failed import of the optional module `name`."""
    package = name.partition(".")[0]
    return AutomataError(f"{purpose} need {package}: pip install {package} ({error})")
