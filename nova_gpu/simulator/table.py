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
_MOST_TITLE_LINES = 1000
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
        number = whole(value)
        if number is None or number > most:
            raise self.error(
                f"{column} is {value!r}; expected a whole number from 0 to {most}, in plain "
                "digits with no separator or exponent"
            )
        return number

    def error(self, problem: str) -> TraceError:
        return TraceError(f"{self.path}, line {self.line}: {problem}")


@dataclass(frozen=True)
class Table:
    """The rows below a header. `unread` are the columns that have values and were not asked for."""

    rows: Sequence[Row]
    unread: Sequence[str]
    notes: Sequence[str]


def read(path: Path, required: Sequence[str], optional: Sequence[str]) -> Table:
    """Return the rows below the header, less empty ones. The `required` columns hold numbers."""
    text, known = _text_of(path), (*required, *optional)
    delimiter, header_line, header = _find_header(path, text, required, known)
    rows, titles = [], []
    for line, cells in _records(path, text, delimiter):
        row = Row(path, line, dict(zip(header, cells)))
        if any("\n" in cell and cell.count(delimiter) >= len(header) - 1 for cell in cells):
            raise row.error("a quote that opens here takes in the lines after it; remove it")
        numbers = [whole(row.text(name)) is not None for name in required]
        if not any(cells) or line == header_line:
            continue
        if line < header_line:
            if all(numbers):
                raise row.error(f"it is above the header, which is on line {header_line}")
            titles.append(row)
        elif any(cells[len(header) :]):
            raise row.error(
                f"it has {len(cells)} cells and the header has {len(header)}; put quotes around "
                f"a value that holds a {delimiter!r}"
            )
        elif any(numbers) or any(re.match(r"-?\d", row.text(name)) for name in required):
            rows.append(row)
        elif _names(cells, known) != header:
            raise row.error(
                f"it has no number under {', '.join(required)}; delete it if it is a remark or "
                f"a row of units, or else separate its cells by {delimiter!r} as the header does"
            )
    if not rows:
        raise TraceError(f"{path} has no rows below its header")
    unread = [name for name in header if name not in known and any(r.text(name) for r in rows)]
    notes = tell(titles, "it is above the header, so it is taken for a title")
    if unread:
        notes.append(
            f"{path}, line {header_line}: these columns have no effect: {', '.join(unread)}; "
            f"it reads {', '.join(known)}"
        )
    return Table(rows, unread, notes)


def tell(rows: Sequence[Row], remark: str) -> list[str]:
    """Return one note for these rows, which names the first, or none if there is no row."""
    more = f" (and {len(rows) - 1} more like it)" if len(rows) > 1 else ""
    return [f"{row.path}, line {row.line}{more}: {remark}" for row in rows[:1]]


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


def _find_header(
    path: Path, text: str, required: Sequence[str], known: Sequence[str]
) -> tuple[str, int, list[str]]:
    """Return the delimiter, and the line and names of the first row that has every column."""
    missing, nearest = list(required), ""
    for line, written in enumerate(text.split("\n")[:_MOST_TITLE_LINES], 1):
        for delimiter in _DELIMITERS:
            header = _names(written.split(delimiter), known)
            absent = [name for name in required if name not in header]
            if not absent:
                header = _names(next(_records(path, written, delimiter))[1], known)
                for name in known:
                    if header.count(name) > 1:
                        raise TraceError(f"{path}, line {line}: there are two columns {name}")
                return delimiter, line, header
            if len(absent) < len(missing):
                others = ", ".join(name for name in header if name not in known) or "no other"
                missing, nearest = absent, f", and line {line} has {others} beside the rest"
    raise TraceError(
        f"{path} has no column {', '.join(missing)}; its header must name {', '.join(required)}"
        + (nearest or ", with commas, semicolons or tabs between them")
    )


def whole(text: str) -> int | None:
    match = _WHOLE.fullmatch(text)
    return int(match[1]) if match else None


def _names(cells: Sequence[str], known: Sequence[str]) -> list[str]:
    """Return a header's names. A known one is found whatever its case, spaces or punctuation."""
    spelt = {name.replace("_", ""): name for name in known}
    names: list[str] = []
    for number, cell in enumerate(cells, 1):
        name = spelt.get(re.sub(r"[\W_]", "", cell.lower()), cell.strip())
        is_its_own = name in known or (name and name not in names)
        names.append(name if is_its_own else f"column {number}")
    return names
