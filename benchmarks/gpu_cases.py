"""What the GPU benchmark times: SAMU and RG-LRU in bfloat16, and what stands beside them."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import layers
from gpu_baselines import Copy, Peer, installed_peers

from samu_jax.ops import Pallas, Workload, backends
from samu_jax.ops.checks import timing
from samu_jax.ops.checks.attempts import Attempt
from samu_jax.ops.requests import Op

SCANS, FORWARD, LAYERS = "Scan, forward and backward", "Scan, forward", "Layer"
MODELS, STEPS = "Block, and training step", "Decode and prefill"

# As (batch, time, real states). The goals hold for the first three.
GOAL_SHAPES = (8, 2048, 1024), (1, 32768, 1024), (32, 2048, 2048)
_OTHER_SHAPES = (4, 5000, 2560), (128, 512, 384)
_STEPS = (1, 1, 1024), (128, 1, 1024), (1, 1, 2560), (128, 1, 2560)
_CELLS: tuple[Op, ...] = "samu", "rglru"


class Entry(NamedTuple):
    """A `workers.Task` that fills one place in the report. A peer's has no cell."""

    section: str
    cell: str
    shape: layers.Shape
    column: str
    task: Any

    def prepare(self) -> Callable[[], Any]:
        return self.task.prepare()


class Whole(NamedTuple):
    """A `workers.Task` that times one of `layers`."""

    build: Callable[[], layers.Program]

    def prepare(self) -> Callable[[], timing.Timing]:
        program = self.build()
        make = jax.jit(program.make_arguments).lower().compile()
        compiled = jax.jit(program.run).lower(make.out_info).compile()
        return lambda: timing.measure(compiled, make())


def _whole(build: Any, *arguments: Any) -> Whole:
    return Whole(functools.partial(build, *arguments))


def own_groups() -> Iterator[list[Entry]]:
    """Each shares a process, and a scan's share their reference. The most important come first."""
    first = GOAL_SHAPES[0]
    for shape in GOAL_SHAPES:
        yield from (_scans(SCANS, cell, shape, _contenders(shape)) for cell in _CELLS)
    for cell in _CELLS:
        for shape in GOAL_SHAPES:
            yield [Entry(LAYERS, cell, shape, "pallas", _whole(layers.layer, cell, shape))]
        for section, name, build in [
            (LAYERS, cell, layers.layer),
            (MODELS, f"{cell} block", layers.block),
            (MODELS, f"{cell} Hawk", layers.training_step),
        ]:
            columns = ("associative",) if section == LAYERS else ("pallas", "associative")
            for column in columns:
                yield [Entry(section, name, first, column, _whole(build, cell, first, column))]
    for family, column in [
        ("Griffin", "pallas"),
        ("Griffin", "associative"),
        ("official Griffin", "pallas"),
        ("Transformer", "pallas"),
    ]:
        task = _whole(layers.language_model, family, first, column)
        yield [Entry(MODELS, family, first, column, task)]
    memoryless = _whole(layers.training_step, "none", first, "auto")
    yield [Entry(MODELS, "Hawk with no recurrence", first, "pallas", memoryless)]
    yield [Entry(LAYERS, "samu", s, "products", _whole(layers.products, s)) for s in GOAL_SHAPES]
    yield [Entry(LAYERS, "", first, "recurrentgemma", _whole(layers.recurrentgemma_layer, first))]
    for cell in _CELLS:
        yield from (_step(cell, shape) for shape in _STEPS)
        yield from (_scans(SCANS, cell, shape, {"pallas": Pallas()}) for shape in _OTHER_SHAPES)
        yield _scans(FORWARD, cell, first, {"pallas": Pallas()})
    yield _step("samu", (16, 4, 1024))


def peer_groups() -> Iterator[list[Entry]]:
    """Apart from the others, since they use the profiler through PyTorch."""
    passes = [*((SCANS, shape) for shape in GOAL_SHAPES), (FORWARD, GOAL_SHAPES[0])]
    for name in installed_peers():
        yield [
            Entry(s, "", shape, name, Peer(name, Workload("real", "bfloat16", *shape), s == SCANS))
            for s, shape in passes
        ]


def toy_groups() -> list[list[Entry]]:
    """Tiny sizes in the interpreter, to try the scripts out on a CPU."""
    shape, interpreted = (1, 8, 64), Pallas(interpret=True)
    layer = _whole(layers.layer, "rglru", shape, "pallas_interpret")
    return [
        _scans(SCANS, "samu", shape, {"pallas": interpreted, "xla": backends.resolve("xla")}),
        [
            Entry(LAYERS, "rglru", shape, "pallas", layer),
            Entry(LAYERS, "rglru", shape, "products", _whole(layers.products, shape)),
        ],
    ]


def _contenders(shape: layers.Shape) -> dict[str, Any]:
    found: dict[str, Any] = {"pallas": Pallas()}
    found |= {name: Pallas(schedule=name) for name in ("serial", "joined", "chunked")}
    if not backends.Triton().not_installed():
        found["triton"] = backends.Triton()
    return found | ({"associative": backends.Associative()} if shape == GOAL_SHAPES[0] else {})


def _scans(section: str, cell: Op, shape: layers.Shape, contenders: dict[str, Any]) -> list[Entry]:
    workload, training = Workload(cell, "bfloat16", *shape), section == SCANS
    tasks = {name: Attempt(workload, training, False, b) for name, b in contenders.items()}
    columns = {"copy": Copy(workload, training), **tasks}
    return [Entry(section, cell, shape, *column) for column in columns.items()]


def _step(cell: str, shape: layers.Shape) -> list[Entry]:
    """The input is as wide as the state."""
    op: Any = f"{cell}_cell"
    blocks = shape[2] // layers.GATE_BLOCK if cell == "rglru" else 1
    workload = Workload(op, "bfloat16", *shape, blocks, shape[2])
    contenders = {"pallas": Pallas(fused=True), "xla": backends.resolve("xla")}
    return [
        Entry(STEPS, cell, shape, name, Attempt(workload, False, False, backend))
        for name, backend in contenders.items()
    ]
