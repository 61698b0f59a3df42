"""Plain-text tables with aligned columns."""

from collections.abc import Iterable, Sequence


def format_table(
    rows: Iterable[Sequence[str]], alignments: str, separators: str | Sequence[str] = "  "
) -> str:
    """Format rows of cells as aligned columns.

    A column whose cells are all empty is omitted, with the separator before it. Lines have no
    trailing whitespace.

    Parameters
    ----------
    rows
        The cells of each line, including any header.
    alignments
        One character per column: ``"<"`` aligns it left and ``">"`` aligns it right.
    separators
        The text between adjacent columns: one string for all of them, or one per pair.

    Returns
    -------
    str
        The lines, joined by newlines.

    Examples
    --------
    >>> print(format_table([("name", "bits"), ("mealy", "7")], "<>"))
    name   bits
    mealy     7
    """
    if isinstance(separators, str):
        separators = [separators] * (len(alignments) - 1)
    columns = list(zip(*rows, strict=True))
    if not columns:
        return ""
    lines = [""] * len(columns[0])
    for cells, alignment, separator in zip(columns, alignments, ["", *separators], strict=True):
        if width := max(map(len, cells)):
            prefix = separator if lines[0] else ""
            for index, cell in enumerate(cells):
                lines[index] += f"{prefix}{cell:{alignment}{width}}"
    return "\n".join(line.rstrip() for line in lines)
