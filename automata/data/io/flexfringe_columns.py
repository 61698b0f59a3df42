"""FlexFringe's CSV headers, which state the role of a column as in ``symb:activity``."""

import re
from collections.abc import Sequence

_HEADER = re.compile(r"(?:ff_)?(id|symb|t?type|eval|[st]?attr)(?:[:/].*)?")
_ROLES = {"id": "episode", "symb": "symbol", "type": "label", "ttype": "label", "eval": "output"}


def find_flexfringe_columns(headers: Sequence[str]) -> dict[str, list[int]]:
    """Return the columns of each role, or an empty dict if no header marks a symbol column."""
    columns: dict[str, list[int]] = {}
    for index, header in enumerate(headers):
        if match := _HEADER.fullmatch(str(header).strip()):
            columns.setdefault(_ROLES.get(match[1], "attribute"), []).append(index)
    return columns if "symbol" in columns else {}
