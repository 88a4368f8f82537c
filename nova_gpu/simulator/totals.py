"""Tell a spreadsheet's rows of totals from the hosts or tasks of a trace."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Sequence

from nova_gpu.simulator.table import Row, tell, whole

# A word of its own, as in `T4 Total`, and not part of a longer one.
_WORD = re.compile(r"(?<![\w.-])((grand|sub)[ _-]?)?totals?(?!\.?[\w-])")
_TOTAL = re.compile(rf"\W*({_WORD.pattern}|average|avg)\s*(\(.*\))?\W*")
# Each could also be the name of a task. Another script's letters are rarely a name.
_SUM = re.compile(r"(sum|summe|suma|somme|gesamt\w*|totale|totaal|all|[^\x00-\x7f]+)\W*")
_STATISTIC = re.compile(r"(sum|mean|median|min|minimum|max|maximum|count)\W*")


def check(rows: Sequence[Row], columns: Sequence[str]) -> list[str]:
    """Raise for a row of totals, and return notes on the rows that only may be none of the trace.

    Being the sum of the others may be chance, unless the row is called that or has empty cells.
    A row such as `T4 Total` is held against the rows that have a cell `T4`.
    """
    numbers = [[whole(row.text(name)) or 0 for name in columns] for row in rows]
    texts = [[c.lower() for name, c in row.cells.items() if name not in columns] for row in rows]
    labels = [next((text for text in own if text and whole(text) is None), "") for own in texts]
    groups = defaultdict(list)
    for own, cells, label in zip(numbers, texts, labels):
        for text in () if _WORD.search(label) else set(cells):
            groups[text].append(own)
    sums, subtotals = _sums(numbers), {text: _sums(group) for text, group in groups.items()}
    doubtful, commented = [], []
    for row, own, label in zip(rows, numbers, labels):
        is_sum = len(rows) > 2 and [2 * number for number in own] == sums
        sparse = is_sum and all(_filled(row) < _filled(other) for other in rows if other is not row)
        group, has_word = _WORD.subn("", label)
        adds_up = has_word and (is_sum or own == subtotals.get(group.strip(" :()")))
        if _TOTAL.fullmatch(label) or adds_up or sparse or (is_sum and _SUM.fullmatch(label)):
            raise row.error(
                "it looks like a total; delete it, or else rename it and fill its cells"
            )
        if is_sum or has_word or _STATISTIC.fullmatch(label):
            doubtful.append(row)
        elif label.startswith("#"):
            commented.append(row)
    return [
        *tell(doubtful, "it counts like any other row; delete it if it sums up the others"),
        *tell(commented, "it counts like any other row, since a # starts no comment in CSV"),
    ]


def _sums(numbers: Sequence[Sequence[int]]) -> list[int]:
    return [sum(column) for column in zip(*numbers)]


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells.values()))
