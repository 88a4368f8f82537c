"""Read the rows of a CSV file by the names of its columns."""

from __future__ import annotations

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from nova_gpu.errors import TraceError

_DELIMITERS = ",;\t|"
_BLANKS = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n")
# 1.500 is one and a half in some countries, and fifteen hundred in others.
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_WHOLE = re.compile(r"([0-9]{1,15})([.,]0+)?")


@dataclass(frozen=True)
class Row:
    """One row of a file, with its cells by the names of their columns."""

    path: Path
    line: int
    cells: Mapping[str, str]

    def text(self, column: str) -> str:
        value = self.cells.get(column, "")
        return "" if value.lower() in _BLANKS else value

    def number(self, column: str, most: int) -> int:
        """Return the whole number in a column."""
        value = self.cells.get(column, "")
        if _AMBIGUOUS.fullmatch(value):
            raise self.error(
                f"{column} is {value!r}, which may have decimals or thousands; write a whole "
                "number with no separator"
            )
        number = _whole(value)
        if number is None or number > most:
            raise self.error(
                f"{column} is {value!r}; expected a whole number from 0 to {most}, in plain "
                "digits with no separator or exponent"
            )
        return number

    def error(self, problem: str) -> TraceError:
        return TraceError(f"{self.path}, line {self.line}: {problem}")


def read(path: Path, required: Sequence[str]) -> list[Row]:
    """Return the rows below the header, less empty ones. The `required` columns hold numbers."""
    text = _text_of(path)
    delimiter, header_line, header = _find_header(path, text, required)
    rows = []
    for line, cells in _records(path, text, delimiter):
        row = Row(path, line, dict(zip(header, cells)))
        if any("\n" in cell and cell.count(delimiter) >= len(header) - 1 for cell in cells):
            raise row.error("a quote that opens here takes in the lines after it; remove it")
        if line < header_line:
            if all(_whole(row.text(name)) is not None for name in required):
                raise row.error(f"it is above the header, which is on line {header_line}")
        elif any(cells[len(header) :]):
            raise row.error(f"it has {len(cells)} cells and the header has {len(header)}")
        elif any(cells) and _names(cells) != header:
            rows.append(row)
    if not rows:
        raise TraceError(f"{path} has no rows below its header")
    _refuse_totals(rows, required)
    return rows


def _text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TraceError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise TraceError(f"{path} is not UTF-8 text; save or unpack it as CSV in UTF-8") from error


def _records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the cells of each record, with the line on which it starts."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise TraceError(f"{path}, line {line}: it is not CSV: {error}") from error


def _find_header(path: Path, text: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    """Return the delimiter, and the line and names of the first row that has every column."""
    missing = list(required)
    for line, written in enumerate(text.split("\n"), 1):
        for delimiter in _DELIMITERS:
            header = _names(written.split(delimiter))
            absent = [name for name in required if name not in header]
            if not absent:
                header = _names(next(_records(path, written, delimiter))[1])
                twice = [name for name in header if name and header.count(name) > 1]
                if twice:
                    raise TraceError(f"{path}, line {line}: there are two columns {twice[0]}")
                return delimiter, line, header
            missing = min(missing, absent, key=len)
    raise TraceError(
        f"{path} has no column {', '.join(missing)}; its header must name {', '.join(required)}"
    )


def _refuse_totals(rows: Sequence[Row], required: Sequence[str]) -> None:
    """Raise for a row that is called a total.

    Being the sum of the others may be chance, unless the row is called that or has empty cells.
    """
    numbers = [[_whole(row.text(name)) or 0 for name in required] for row in rows]
    sums = [sum(column) for column in zip(*numbers)]
    for row, own in zip(rows, numbers):
        words = _names([cell for name, cell in row.cells.items() if name not in required and cell])
        label = words[0] if words else ""
        is_sum = len(rows) > 2 and [2 * number for number in own] == sums
        sparse = is_sum and all(_filled(row) < _filled(other) for other in rows if other is not row)
        if re.fullmatch("(grand_|sub_?)?totals?", label) or sparse or (is_sum and label == "sum"):
            raise row.error(
                "it looks like a total; delete it, or else rename it and fill its cells"
            )


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells.values()))


def _whole(text: str) -> int | None:
    match = _WHOLE.fullmatch(text)
    return int(match[1]) if match else None


def _names(cells: Sequence[str]) -> list[str]:
    return ["_".join(re.findall("[a-z0-9]+", cell.lower())) for cell in cells]
