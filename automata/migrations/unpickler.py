"""Loads pickles of format version 1, which name the modules and attributes of release 0.1.0.

The first pass loads each of the library's objects as an inert `Record`. The second pass pickles
the result in memory, with every record as a call of `restore_object`, and loads that. The pickle
module thus replaces the records inside any container, including other libraries' objects.
"""

import io
import pickle
import re
from collections.abc import Callable
from functools import cache, partial
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from automata.migrations.records import Record, get_custom_attributes
from automata.migrations.version1 import convert_record, is_convertible
from automata.runtime.errors import AutomataError
from automata.runtime.pickling import has_registered_base, restore_object

_RENAMED_TYPES = {"machines.too_many": "machines.size_limit_error"}
_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def load_pickle(path: str | PathLike[str]) -> Any:
    """Load a pickle that release 0.1.0 or a later release wrote.

    As with `pickle.load`, the file can run arbitrary code, so it must be trusted.

    Parameters
    ----------
    path
        A file written by `pickle.dump`. It may also hold containers and other libraries' objects.

    Returns
    -------
    object
        The file's content, with the library's objects converted to this release's types.

    Raises
    ------
    AutomataError
        If the file is not a readable pickle, or holds an object that cannot be converted.
    """
    try:
        with Path(path).open("rb") as file:
            unpickler = _RecordUnpickler(file)
            content = unpickler.load()
        if not unpickler.has_records:
            return content
        buffer = io.BytesIO()
        _RecordPickler(buffer).dump(content)
        return pickle.loads(buffer.getbuffer())
    # Unpickling calls arbitrary constructors, which can raise any exception.
    except Exception as error:
        raise AutomataError(f"cannot load the pickle {path}: {error}") from error


@cache
def _create_record_type(module: str, name: str) -> type[Record]:
    package = module.split(".")[1]
    type_name = f"{package}.{_WORD_BOUNDARY.sub('_', name.lstrip('_')).lower()}"
    type_name = _RENAMED_TYPES.get(type_name, type_name)
    return type(name, (Record,), {"type_name": type_name, "package": package})


def _reconstruct_object(default: Callable[..., Any], cls: type, base: type, value: Any) -> Any:
    """Replace the constructor that protocols 0 and 1 call instead of `__new__`."""
    if not issubclass(cls, Record):
        return default(cls, base, value)
    if cls.type_name == "data.alphabet":
        return cls(value)
    return cls(*value or ())


class _RecordUnpickler(pickle.Unpickler):
    has_records = False

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("automata."):
            self.has_records = True
            return _create_record_type(module, name)
        target = super().find_class(module, name)
        if (module, name) in {("copy_reg", "_reconstructor"), ("copyreg", "_reconstructor")}:
            return partial(_reconstruct_object, target)
        return target


class _RecordPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Record):
            arguments = convert_record(value)
            custom = get_custom_attributes(value)
            # An attribute that the class no longer declares can hold an internal type.
            custom = {name: item for name, item in custom.items() if is_convertible(item)}
            return restore_object, arguments, custom or None
        if isinstance(value, type) and issubclass(value, Record):
            # The pickle refers to a public class or function itself.
            return resolve_name, (f"automata.{value.package}:{value.__name__}",)
        if has_registered_base(type(value)) and not isinstance(value, BaseException):
            raise AutomataError(
                f"{type(value).__name__} subclasses a class of the library, whose attributes "
                f"have changed; save it with release 0.1.0 as JSON instead"
            )
        return NotImplemented
