"""Read a CSV file as people, Windows and spreadsheets save it."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from nova_gpu.errors import TraceError
from nova_gpu.model.text import decode

_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 30
_BLANKS = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n")
_PLAIN = re.compile(r"\+?\d{1,15}([.,]\d{1,20})?(e\+?\d{1,2})?", re.ASCII)
_GROUPED = re.compile(r"\+?[1-9]\d{0,2}([,. '\u2019_])\d{3}(\1\d{3}){0,4}((?!\1)[.,]0+)?", re.ASCII)


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: Mapping[str, str]

    def text(self, column: str) -> str:
        value = self.cells.get(column, "")
        return "" if value.lower() in _BLANKS else value

    def number(self, column: str, most: int) -> int:
        """Every number in a trace is whole, so 64.000 and 64,000 both mean thousands."""
        value = self.cells.get(column, "")
        text = value.lower().lstrip("'")
        grouped = _GROUPED.fullmatch(text)
        number = None
        if grouped:
            number = Decimal(re.sub(r"\D", "", text[: len(text) - len(grouped[3] or "")]))
            # As a count of GPUs, 2.000 can only be a decimal.
            if number > most and re.fullmatch(r"\d+[.,]000", text):
                number /= 1000
        elif _PLAIN.fullmatch(text):
            number = Decimal(text.replace(",", "."))
        if number is None or number != int(number) or number > most:
            raise self.error(f"{column} is {value!r}; expected a whole number from 0 to {most}")
        return int(number)

    def error(self, problem: str) -> TraceError:
        return TraceError(f"{self.path}, line {self.line}: {problem}")


def read(path: Path, required: Sequence[str]) -> list[Row]:
    """Columns may come in any order, and a title may stand above them."""
    text = _text_of(path)
    try:
        delimiter, header_line, header = _find_header(path, text, required)
        rows = []
        for line, cells in _records(text, delimiter):
            if line <= header_line or not any(cells) or cells[0].startswith(("#", "```")):
                continue
            row = Row(path, line, dict(zip(header, cells)))
            if any(cells[len(header) :]):
                raise row.error(f"it has {len(cells)} cells and the header has {len(header)}")
            is_header = all(_column(row.cells.get(name, "")) == name for name in required)
            if not is_header and _column(cells[0]) not in ("total", "sum", "grand_total"):
                rows.append(row)
    except csv.Error as error:
        raise TraceError(f"{path} is not a CSV file: {error}") from error
    if not rows:
        raise TraceError(f"{path} has no rows below its header")
    return rows


def _text_of(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise TraceError(f"cannot read {path}: {error.strerror}") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise TraceError(f"{path} is a workbook or an archive; save or unpack it as CSV")
    # This also turns the several no-break spaces into plain ones.
    return re.sub("[\ufeff\u200b\x1a\0]", "", unicodedata.normalize("NFKC", decode(data)))


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [re.sub(r'^="(.*)"$', r"\1", cell.strip()) for cell in cells]


def _find_header(path: Path, text: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    missing = list(required)
    for delimiter in _DELIMITERS:
        for _, (line, cells) in zip(range(_LINES_BEFORE_HEADER), _records(text, delimiter)):
            header = [_column(cell) for cell in cells]
            absent = [name for name in required if name not in header]
            if not absent:
                twice = [name for name in header if name and header.count(name) > 1]
                if twice:
                    raise TraceError(f"{path}, line {line}: there are two columns {twice[0]}")
                return delimiter, line, header
            missing = min(missing, absent, key=len)
    raise TraceError(
        f"{path} has no column {', '.join(missing)}; its header must name {', '.join(required)}"
    )


def _column(cell: str) -> str:
    return "_".join(re.findall("[a-z0-9]+", cell.lower()))
