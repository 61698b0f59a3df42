"""Formulas that no spreadsheet program has computed. calamine reads them as empty cells or 0."""

import io
import posixpath
import re
import zipfile
from xml.etree import ElementTree

_FORMULA_TAG = re.compile(rb"</(?:\w+:)?f>")


def find_uncomputed_formulas(archive: zipfile.ZipFile, sheet_name: str) -> list[tuple[int, int]]:
    """Return the 0-based (row, column) of each formula in a sheet that has no computed result."""
    workbook_path = next(
        target
        for _, type_uri, target in _read_relationships(archive, "")
        if type_uri.endswith("/officeDocument")
    )
    workbook = ElementTree.fromstring(archive.read(workbook_path))
    sheet = next(tag for tag in workbook.iterfind(".//{*}sheet") if tag.get("name") == sheet_name)
    sheet_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    targets = {key: target for key, _, target in _read_relationships(archive, workbook_path)}
    content = archive.read(targets[sheet_id])
    if not (b"</f>" in content or (b":f>" in content and _FORMULA_TAG.search(content))):
        return []
    # XlsxWriter stores 0 as every result, and asks for a recalculation when the file is opened.
    is_stale = any(
        tag.get("fullCalcOnLoad") in ("1", "true") for tag in workbook.iterfind("{*}calcPr")
    )
    positions = []
    row_number = 0
    for _, row in ElementTree.iterparse(io.BytesIO(content)):
        if row.tag.rpartition("}")[2] != "row":
            continue
        row_number, column_number = int(row.get("r", row_number + 1)), 0
        for cell in row:
            column_number = _parse_column_number(cell.get("r", "")) or column_number + 1
            if cell.find("{*}f") is None:
                continue
            result = cell.findtext("{*}v")
            is_empty_text = result == "" and cell.get("t") == "str"
            if (not result and not is_empty_text) or (is_stale and result == "0"):
                positions.append((row_number - 1, column_number - 1))
        row.clear()
    return positions


def _read_relationships(archive: zipfile.ZipFile, part: str) -> list[tuple[str, str, str]]:
    """Return the id, type and archive path of each relationship of `part`."""
    directory, name = posixpath.split(part)
    root = ElementTree.fromstring(archive.read(posixpath.join(directory, "_rels", f"{name}.rels")))
    return [
        (
            tag.attrib["Id"],
            tag.attrib["Type"],
            posixpath.normpath(posixpath.join(directory, tag.attrib["Target"])).lstrip("/"),
        )
        for tag in root
    ]


def _parse_column_number(reference: str) -> int:
    """Return the 1-based column of a reference such as AB12, or 0 if it is empty."""
    number = 0
    for letter in reference.rstrip("0123456789"):
        number = 26 * number + ord(letter) - ord("A") + 1
    return number
