"""What one token does to a block's lanes, in Triton. `backend.Scan` lists the tables' rows.

A number is a pair of vectors. A real recurrence's second is zero, and the compiler drops it.
"""

import triton
import triton.language as tl

from samu_kernels import backend

PADDING, RESET = tl.constexpr(backend.PADDING), tl.constexpr(backend.RESET)
_STEEPEST_SQRT = tl.constexpr(backend.STEEPEST_SQRT)


@triton.jit
def load(
    pointer: tl.tensor, exists: tl.tensor, parts: tl.constexpr, lanes: tl.constexpr
) -> tl.tuple:
    real = tl.load(pointer, exists, 0.0).to(tl.float32)
    if parts == 2:
        imaginary = tl.load(pointer + lanes, exists, 0.0).to(tl.float32)
    else:
        imaginary = tl.full(real.shape, 0.0, tl.float32)
    return real, imaginary


@triton.jit
def store(
    pointer: tl.tensor, value: tl.tuple, exists: tl.tensor, parts: tl.constexpr, lanes: tl.constexpr
) -> None:
    tl.store(pointer, value[0], exists)
    if parts == 2:
        tl.store(pointer + lanes, value[1], exists)


@triton.jit
def where(condition: tl.tensor, if_so: tl.tuple, otherwise: tl.tuple) -> tl.tuple:
    return tl.where(condition, if_so[0], otherwise[0]), tl.where(condition, if_so[1], otherwise[1])


@triton.jit
def times(a: tl.tuple, b: tl.tuple, parts: tl.constexpr) -> tl.tuple:
    if parts == 2:
        return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]
    else:  # noqa: RET505, since Triton would compile what follows a return
        return a[0] * b[0], b[1]


@triton.jit
def read(
    arrays: tl.tuple,
    place: tl.tensor,
    controls: tl.tensor,
    exists: tl.tensor,
    recurrence: tl.constexpr,
    lanes: tl.constexpr,
    groups: tl.constexpr,
) -> tl.tuple:
    """A token's kind and its inputs. One that doesn't exist reads as padding."""
    inputs = (tl.load(controls, exists, PADDING), tl.load(arrays[0] + place, exists, 0.0))
    if recurrence == "samu":
        inputs += (tl.load(arrays[0] + place + lanes, exists, 0.0),)
        for row in tl.static_range(1, 4):
            inputs += (tl.load(controls + row * groups, exists, 0.0),)
    else:
        inputs += (tl.load(arrays[1] + place, exists, 0.0),)
        if recurrence == "rglru":
            inputs += (tl.load(arrays[2] + place, exists, 0.0),)
    return inputs


@triton.jit
def _gates(inputs: tl.tuple, rate: tl.tensor) -> tl.tuple:
    """RG-LRU's two gates, a, and sqrt(1 - a^2), by a series where that difference would cancel."""
    input_gate = 1 / (1 + tl.exp(-inputs[2].to(tl.float32)))
    a_gate = 1 / (1 + tl.exp(-inputs[3].to(tl.float32)))
    y = rate * a_gate
    a = tl.exp(-y)
    series = y * (2 + y * (-2 + y * (4 / 3 + y * (-2 / 3 + y * (4 / 15)))))
    root = tl.sqrt(tl.where(y < 1 / 16, series, 1 - a * a))
    return input_gate, a_gate, a, tl.where(inputs[0] == RESET, 1.0, root)


@triton.jit
def terms(inputs: tl.tuple, constants: tl.tuple, recurrence: tl.constexpr) -> tl.tuple:
    """The multiplier and the write."""
    first, second = inputs[1].to(tl.float32), inputs[2].to(tl.float32)
    zero = tl.full(first.shape, 0.0, tl.float32)
    if recurrence == "samu":
        radius = tl.exp(-constants[0] * inputs[3])
        cos, sin = times((constants[1], constants[2]), (inputs[4], inputs[5]), 2)
        multiplier, write = (radius * cos, radius * sin), (first, second)
    elif recurrence == "real":
        multiplier, write = (second, zero), (first, zero)
    else:
        input_gate, _, a, scale = _gates(inputs, constants[0])
        multiplier, write = (a, zero), (scale * input_gate * first, zero)
    return multiplier, write


@triton.jit
def advance(
    kind: tl.tensor, multiplier: tl.tuple, write: tl.tuple, state: tl.tuple, parts: tl.constexpr
) -> tl.tuple:
    kept = times(multiplier, state, parts)
    updated = where(kind == RESET, write, (kept[0] + write[0], kept[1] + write[1]))
    return where(kind == PADDING, state, updated)


@triton.jit
def rglru_slopes(
    inputs: tl.tuple, rate: tl.tensor, d_write: tl.tensor, multiplied: tl.tensor
) -> tl.tuple:
    """The gradients of x, the input logit, a's logit and the rate."""
    input_gate, a_gate, a, scale = _gates(inputs, rate)
    x = inputs[1].to(tl.float32)
    through_scale = input_gate * x * a / tl.maximum(scale, 0.5 / _STEEPEST_SQRT)
    d_rate = tl.where(inputs[0] > RESET, d_write * a * (through_scale - multiplied) * a_gate, 0.0)
    d_x = d_write * scale * input_gate
    return d_x, d_x * x * (1 - input_gate), d_rate * rate * (1 - a_gate), d_rate
