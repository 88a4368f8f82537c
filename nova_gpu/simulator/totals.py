"""Tell a spreadsheet's rows of totals from the hosts or tasks of a trace."""

from __future__ import annotations

import re
from typing import Sequence

from nova_gpu.simulator.table import Row, tell, whole

# A word of its own, as in `T4 Total` and `Total (2 hosts)`, and not part of a name.
_TOTAL = re.compile(r"(?<![\w.-])((grand|sub)[_-]?)?totals?(?!\.?[\w-])|^(average|avg)\W*$")
# Each could also be the name of a task. Another script's letters are rarely a name.
_SUM = re.compile(r"(sum|summe|suma|somme|gesamt\w*|totale|totaal|all|[^\x00-\x7f]+)\W*")
_STATISTIC = re.compile(r"(sum|mean|median|min|minimum|max|maximum|count)\W*")


def check(rows: Sequence[Row], columns: Sequence[str]) -> list[str]:
    """Raise for a row of totals, and return notes on the rows that only may be none of the trace.

    Being the sum of the others may be chance, unless the row is called that or has empty cells.
    """
    numbers = [[whole(row.text(name)) or 0 for name in columns] for row in rows]
    sums = [sum(column) for column in zip(*numbers)]
    doubtful, commented = [], []
    for row, own in zip(rows, numbers):
        texts = (cell for name, cell in row.cells.items() if name not in columns)
        label = next((text.lower() for text in texts if text and whole(text) is None), "")
        is_sum = len(rows) > 2 and [2 * number for number in own] == sums
        sparse = is_sum and all(_filled(row) < _filled(other) for other in rows if other is not row)
        if _TOTAL.search(label) or sparse or (is_sum and _SUM.fullmatch(label)):
            raise row.error(
                "it looks like a total; delete it, or else rename it and fill its cells"
            )
        if is_sum or _STATISTIC.fullmatch(label):
            doubtful.append(row)
        elif label.startswith("#"):
            commented.append(row)
    return [
        *tell(doubtful, "it counts like any other row; delete it if it sums up the others"),
        *tell(commented, "it counts like any other row, since a # starts no comment in CSV"),
    ]


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells.values()))
