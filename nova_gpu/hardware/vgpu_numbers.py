"""The numbers of the vGPU types of NVIDIA's cards with VFs, where the driver's table is absent."""

from __future__ import annotations

from typing import Iterator


def _each(sizes: str, series: str) -> str:
    return " ".join(size + letter for size in sizes.split() for letter in series)


def _graphics(sizes: str) -> str:
    return f"1B 2B {_each(sizes, 'Q')} {_each(sizes, 'A')}"


_GRAPHICS_16 = _graphics("1 2 4 8 16")
_GRAPHICS_24 = _graphics("1 2 3 4 6 8 12 24")
_GRAPHICS_48 = _graphics("1 2 3 4 6 8 12 16 24 48")
_COMPUTE_24 = "4C 6C 8C 12C 24C"
_COMPUTE_48 = "4C 6C 8C 12C 16C 24C 48C"
_MIG_40 = "1-5C 2-10C 3-20C 4-20C 7-40C"
_MIG_80 = "1-10C 2-20C 3-40C 4-40C 7-80C"
_A100_40 = f"4C 5C 8C 10C 20C 40C {_MIG_40}"
_A100_80 = f"4C 8C 10C 16C 20C 40C 80C {_MIG_80}"
_HOPPER_80 = "1-10CME 1-10C 1-20C 2-20C 3-40C 4-40C 7-80C 4C 5C 8C 10C 16C 20C 40C 80C"
_HOPPER_94 = "1-12CME 1-12C 1-24C 2-24C 3-47C 4-47C 7-94C 4C 6C 11C 15C 23C 47C 94C"
_HOPPER_141 = "1-18CME 1-18C 1-35C 2-35C 3-71C 4-71C 7-141C 4C 7C 8C 14C 17C 28C 35C 70C 141C"
_MIG_96 = "1-12CME 1-12C 1-24C 2-24C 3-48C 4-48C 7-96C"

# For each family, the first number of each run of types that are numbered in a row.
_RUNS = {
    "GRID A100X": {457: _A100_40, 704: "1-5CME", 1056: "1-10C"},
    "GRID A100": {468: _A100_40, 706: "1-5CME", 1053: "1-10C"},
    "GRID A100DX": {615: _A100_80, 705: "1-10CME", 1057: "1-20C"},
    "GRID A100D": {692: _A100_80, 707: "1-10CME", 1054: "1-20C"},
    "GRID A800DX": {994: f"1-10CME {_MIG_80}", 1058: "1-20C"},
    "GRID A800D": {1007: f"1-10CME {_MIG_80}", 1055: "1-20C"},
    "GRID A800": {1089: "1-5CME 1-5C 1-10C 2-10C 3-20C 4-20C 7-40C"},
    "NVIDIA A30": {684: f"{_COMPUTE_24} 1-6C 2-12C 4-24C", 708: "1-6CME", 1052: "2-12CME"},
    "NVIDIA A2": {742: f"{_GRAPHICS_16} 4C 8C 16C"},
    "NVIDIA A16": {709: f"{_GRAPHICS_16} 4C 8C 16C"},
    "NVIDIA A10": {588: _GRAPHICS_24, 610: _COMPUTE_24},
    "NVIDIA A10M": {798: _graphics("1 2 4 5 10 20")},
    "NVIDIA A40": {555: _GRAPHICS_48, 581: _COMPUTE_48},
    "NVIDIA RTXA5000": {657: f"{_GRAPHICS_24} {_COMPUTE_24}"},
    "NVIDIA RTXA5500": {760: _GRAPHICS_24},
    "NVIDIA RTXA6000": {522: _GRAPHICS_48, 548: _COMPUTE_48},
    "NVIDIA L2": {1245: _GRAPHICS_24},
    "NVIDIA L4": {908: _GRAPHICS_24},
    "NVIDIA L20": {1204: _GRAPHICS_48},
    "NVIDIA L40": {869: _GRAPHICS_48},
    "NVIDIA L40S": {1145: _GRAPHICS_48},
    "NVIDIA RTX5000-Ada": {1028: _graphics("1 2 4 8 16 32")},
    "NVIDIA RTX6000-Ada": {939: _GRAPHICS_48},
    "NVIDIA H100": {821: _MIG_80, 993: "1-10CME", 1059: "1-20C"},
    "NVIDIA H100L": {1061: _HOPPER_94},
    "NVIDIA H100XL": {1291: _HOPPER_94},
    "NVIDIA H100XM": {1130: _HOPPER_80},
    "NVIDIA H100XS": {1305: "1-8CME 1-8C 1-16C 2-16C 3-32C 4-32C 7-64C"},
    "NVIDIA H800": {979: f"1-10CME {_MIG_80}", 1060: "1-20C"},
    "NVIDIA H800L": {1075: _HOPPER_94},
    "NVIDIA H800XM": {1276: _HOPPER_80},
    "NVIDIA H20": {1397: _MIG_96},
    "NVIDIA H20X": {2134: _HOPPER_141},
    "NVIDIA H200": {1429: _HOPPER_141},
    "NVIDIA H200X": {1413: _HOPPER_141},
    "NVIDIA GH200": {1196: f"{_MIG_96} 96C"},
    "NVIDIA GH200L": {1450: "1-18CME 1-18C 1-36C 2-36C 3-72C 4-72C 7-144C 144C"},
    "NVIDIA B200X": {2151: "1-23CME 1-23C 1-45C 2-45C 3-90C 4-90C 7-180C"},
    "NVIDIA B300X": {2258: "1-34C 1-34CME 1-67C 2-67C 3-135C 4-135C 7-269C"},
    "NVIDIA GB200": {1445: "1-24CME 1-24C 2-47C 4-95C", 1458: "1-47C 3-95C 7-189C"},
    "NVIDIA RTX 6000D": {2199: _each("1-42", "QAC"), 2203: _each("2-84", "QAC")},
    "NVIDIA RTX Pro 6000 Blackwell DC": {
        1518: f"2B {_each('3 4 6', 'QA')} {_each('8 12 16 24 32 48 96', 'QAC')}",
        1546: f"1-2Q 1-2A 1-2B {_each('1-3 1-4 1-6', 'QA')} {_each('1-8 1-12 1-24', 'QAC')}",
        1564: _each("2-12 2-16 2-24 2-48 4-24 4-32 4-48 4-96", "QAC"),
        2158: "1-3B",
    },
}


def names() -> Iterator[tuple[int, str]]:
    """Yield each type's number and name."""
    for family, runs in _RUNS.items():
        for first, kinds in runs.items():
            yield from enumerate((f"{family}-{kind}" for kind in kinds.split()), first)
