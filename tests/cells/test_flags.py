"""Positions in a segment, cast to booleans, would reset on every token but the first."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from samu_jax import RNN, Bidirectional, RealTime, RGLRUCell, SAMUCell, analysis, ops
from samu_jax.models import CellSpec, Hawk

XS, KEY = np.ones((2, 5, 4), np.float32), jax.random.key(0)
SAMU_OPERANDS = XS, XS[..., :1], XS[..., :1], XS[0, 0, :2], XS[0, 0, :2]
HAWK = Hawk(CellSpec("samu", 4), None, 2, 4, 1)


def first(tree):
    return jax.tree.map(lambda x: x[:, 0] if x.ndim > 1 else x, tree)


def of_cell(cell, xs, **keywords):
    return cell.init(KEY, cell.initialize_carry(None, (2, 4)), xs, **keywords)


ENTRIES = {
    "samu_scan": lambda flags: ops.samu_scan(*SAMU_OPERANDS, **flags),
    "samu_step": lambda flags: ops.samu_step(*first(SAMU_OPERANDS), **first(flags)),
    "sharded": lambda flags: ops.sharded_samu_scan(*SAMU_OPERANDS, **flags, axis_name="time"),
    "real_scan": lambda flags: ops.real_scan(XS, XS, **flags),
    "real_step": lambda flags: ops.real_step(*first((XS, XS)), **first(flags)),
    "rglru_scan": lambda flags: ops.rglru_scan(XS, XS, XS, XS[0, 0], **flags),
    "rglru_step": lambda flags: ops.rglru_step(*first((XS,) * 3), XS[0, 0], **first(flags)),
    "scan": lambda flags: of_cell(RGLRUCell(4), XS, **flags, method="scan"),
    "step": lambda flags: of_cell(SAMUCell(4), XS[:, 0], **first(flags)),
    "real time": lambda flags: of_cell(RealTime(SAMUCell(4)), XS, **flags, method="scan"),
    "a stepped cell": lambda flags: RNN(nn.GRUCell(4)).init(KEY, XS, **flags),
    "both directions": lambda flags: Bidirectional(*[RNN(SAMUCell(4))] * 2).init(KEY, XS, **flags),
    "hawk": lambda flags: HAWK.init(KEY, HAWK.initialize_carry(2), XS, **flags),
    "profile": lambda flags: analysis.profile_cell(SAMUCell(4), {}, XS, **flags),
}


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize(
    ("name", "dtype", "fix"), [("reset", "int32", "segment_pos == 0"), ("mask", "float32", "== 1")]
)
def test_flags_that_are_not_boolean_are_refused(entry, name, dtype, fix):
    flags = {name: np.tile(np.arange(5, dtype=dtype), (2, 1))}
    with pytest.raises(ValueError, match=f"{name} has dtype {dtype}, but must be boolean.*{fix}"):
        jax.eval_shape(ENTRIES[entry], flags)
