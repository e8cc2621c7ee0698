"""What the GPU scripts run: SAMU and RG-LRU in bfloat16, at equal state bytes."""

from samu_jax.calibration import Workload
from samu_jax.ops.requests import Op

# As (batch, time, real states).
TARGET_SHAPES = (8, 2048, 1024), (4, 2048, 2048), (1, 32768, 1024)
_OTHER_SHAPES = (1, 65536, 2560), (128, 2048, 1024)
_STEPS = (1, 1, 1024), (16, 1, 1024), (128, 1, 1024), (1, 1, 2560), (128, 1, 2560)
_PREFILLS = (16, 4, 1024), (64, 512, 1024)
_GATE_BLOCK = 256  # RecurrentGemma's


def _scans(*shapes: tuple[int, int, int]) -> list[Workload]:
    ops: tuple[Op, ...] = "samu", "rglru"
    return [Workload(op, "bfloat16", *shape) for shape in shapes for op in ops]


def _cells(op: Op, *shapes: tuple[int, int, int]) -> list[Workload]:
    """The input is as wide as the state."""
    return [
        Workload(
            op,
            "bfloat16",
            b,
            t,
            width,
            -(-width // _GATE_BLOCK) if op == "rglru_cell" else 1,
            width,
        )
        for b, t, width in shapes
    ]


# In order of importance, since a deadline cuts off the end.
WORKLOADS = [
    *_scans(*TARGET_SHAPES),
    *_cells("samu_cell", *_STEPS),
    *_cells("rglru_cell", *_STEPS),
    *_scans(*_OTHER_SHAPES),
    *_cells("samu_cell", *_PREFILLS),
]
TOY_WORKLOADS = [*_scans((1, 8, 256))[:1], *_cells("rglru_cell", (2, 1, 64))]


def modes(workload: Workload) -> tuple[bool, ...]:
    """The values of `training`."""
    return (False,) if workload.is_cell else (False, True)
