"""Each cell's equations in XLA, on either side of its recurrence.

A cell's module has `scan_of(cell)`, for the products and controls before the scan, and
`results(cell, states, final)`, for what follows it.
"""

import dataclasses
from typing import Any

from samu_jax.ops import arguments
from samu_jax.ops.equations import rglru, samu
from samu_jax.ops.requests import Scan

CELLS: dict[str, Any] = {"samu": samu, "rglru": rglru}


def without_gates(scan: Scan) -> Scan:
    """The same scan as a "samu" or a "real" one, all in the state's dtype.

    Padding writes zero, and a real scan's decay there is 1.
    """
    mask, dtype = scan.mask, scan.state.dtype
    if scan.recurrence == "rglru":
        tokens = rglru.write_and_decay(scan.tokens, *scan.shared, scan.reset, mask)
        scan = dataclasses.replace(scan, recurrence="real", tokens=tokens, shared=())
    write, *transition = (x.astype(dtype) for x in scan.tokens)
    if scan.recurrence == "real" and mask is not None:
        transition = [arguments.select(mask, transition[0], 1)]
    return dataclasses.replace(scan, tokens=(arguments.zero_padding(mask, write), *transition))
