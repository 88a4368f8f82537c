"""A spiral that turns in a terminal, so that a simulated desktop has something that moves."""

from __future__ import annotations

import colorsys
import itertools
import math
import sys
import time

COLUMNS, ROWS = 48, 22
_FRAMES_PER_S = 30
_FRAMES_PER_TURN = 90


def _frame(number: int) -> str:
    def cell(column: int, row: int) -> str:
        # A cell is twice as high as it is wide.
        x, y = (column - COLUMNS / 2) / 2, row - ROWS / 2
        turns = math.atan2(y, x) / math.tau + math.hypot(x, y) / 16 - number / _FRAMES_PER_TURN
        red, green, blue = (round(5 * part) for part in colorsys.hsv_to_rgb(turns % 1, 0.7, 0.9))
        return f"\033[48;5;{16 + 36 * red + 6 * green + blue}m "

    rows = ("".join(cell(column, row) for column in range(COLUMNS)) for row in range(ROWS))
    return "\033[?25l\033[H" + "\n".join(rows)


def main() -> None:
    for frame in itertools.cycle(map(_frame, range(_FRAMES_PER_TURN))):
        sys.stdout.write(frame)
        sys.stdout.flush()
        time.sleep(-time.monotonic() % (1 / _FRAMES_PER_S))


if __name__ == "__main__":
    main()
