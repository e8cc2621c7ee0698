"""Writes 10,000 steps of the chaotic Mackey-Glass series, with a delay of 17.

Usage: python benchmarks/mackey_glass.py FILE.csv
"""

import sys

import numpy as np

_SUBSTEPS, _DELAY, _SETTLING, _STEPS = 10, 17, 1000, 10_000


def main() -> None:
    x = [1.2] * (_DELAY * _SUBSTEPS + 1)
    for _ in range((_SETTLING + _STEPS) * _SUBSTEPS):
        delayed = x[-1 - _DELAY * _SUBSTEPS]
        x.append(x[-1] + 0.1 * (0.2 * delayed / (1 + delayed**10) - 0.1 * x[-1]))
    values = x[-_STEPS * _SUBSTEPS :: _SUBSTEPS]
    np.savetxt(sys.argv[1], np.c_[: len(values), values], "%g", ",", header="time,x", comments="")


if __name__ == "__main__":
    main()
