"""Starts a Triton kernel whose stages are written in plain Python."""

import dataclasses
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax_triton
import triton
import triton.language as tl

from samu_kernels.batching import check_sizes
from samu_kernels.triton import values

_MOST_ARRAYS = 16
_Array: TypeAlias = tl.tensor


class Pointer(NamedTuple):
    """An array in global memory."""

    start: Any
    shape: tuple[int, ...]

    def load(self, index: tuple, exists: Any) -> Any:
        """As float32, and zero where it doesn't exist. None is a flag that is known to be true."""
        guard = () if exists is None else (exists, 0.0)
        return self.start.call(tl.load, self._address(index), *guard).astype(tl.float32)

    def store(self, index: tuple, value: Any, exists: Any) -> None:
        self.start.call(tl.store, self._address(index), value, exists)

    def _address(self, index: tuple) -> Any:
        # Constants are added last, where they cost no instruction.
        terms = [i * math.prod(self.shape[axis + 1 :]) for axis, i in enumerate(index)]
        return sum(sorted(terms, key=lambda term: isinstance(term, int)), self.start)


@dataclasses.dataclass(frozen=True)
class _Program:
    """What the compiled kernel is specialised on."""

    block_class: Callable[..., Any]
    settings: Any
    tree: Any
    shapes: tuple[tuple[int, ...], ...]

    def __hash__(self) -> int:
        """jax-triton names its dumps by this, and a tree's hash leaves out its static fields."""
        return hash(repr(self))


@values.builtin
def _stage(name: str, program: _Program, index: Any, arrays: tuple, *arguments: Any) -> tuple:
    pointers = jax.tree.unflatten(program.tree, map(Pointer, arrays, program.shapes))
    return getattr(program.block_class(program.settings, index, *pointers), name)(*arguments)


# Triton takes no list of arguments. Those that a launch doesn't need are None.
@triton.jit
def scan(
    a: _Array, b: _Array, c: _Array, d: _Array, e: _Array, f: _Array, g: _Array, h: _Array,
    s: _Array, t: _Array, u: _Array, v: _Array, w: _Array, x: _Array, y: _Array, z: _Array,
    program: tl.constexpr, steps: tl.constexpr,
) -> None:  # fmt: skip
    arrays, index = (a, b, c, d, e, f, g, h, s, t, u, v, w, x, y, z), tl.program_id(0)
    constants = _stage("constants", program, index, arrays)
    carry = _stage("start", program, index, arrays)
    for step in range(steps):
        carry = _stage("step", program, index, arrays, constants, step, carry)
    _stage("finish", program, index, arrays, carry)


def launch(
    block_class: Callable[..., Any],
    settings: Any,
    name: str,
    blocks: int,
    steps: int,
    operands: Any,
    outputs: Any,
) -> Any:
    """Each block is a `block_class(settings, index, operand pointers, output pointers)`.

    It runs `constants` and `start`, then `step` so many times, and `finish`. A block is one warp.
    """
    check_sizes(outputs)
    arrays, tree = jax.tree.flatten((operands, outputs))
    flat_outputs, output_tree = jax.tree.flatten(outputs)
    results = jax_triton.triton_call(
        *jax.tree.leaves(operands),
        kernel=scan,
        out_shape=flat_outputs,
        grid=(blocks,),
        name=name,
        num_warps=1,
        compute_capability=_compute_capability(),
        program=_Program(block_class, settings, tree, tuple(x.shape for x in arrays)),
        steps=steps,
        **dict.fromkeys(scan.arg_names[len(arrays) : _MOST_ARRAYS]),
    )
    return jax.tree.unflatten(output_tree, results)


def _compute_capability() -> int | None:
    """That of `jax.default_device`, which may be an offline one. None asks the first GPU."""
    capability = getattr(jax.config.values["jax_default_device"], "compute_capability", None)
    return capability and int(re.sub(r"\D", "", capability))
