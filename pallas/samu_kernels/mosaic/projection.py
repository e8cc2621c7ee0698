"""The products of a cell's input with its weights, and SAMU's controller, for 64 rows at once."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from samu_kernels.mosaic import arithmetic
from samu_kernels.mosaic.arithmetic import Number
from samu_kernels.mosaic.launch import Ref, barrier, shared
from samu_kernels.mosaic.streaming import Stream, stream_tiles

ROWS = 64  # Of a tensor-core product.
MATRIX = plgpu.Layout.WGMMA
BY_ROW, BY_COLUMN = MATRIX.reduce(1), MATRIX.reduce(0)

_SLAB = 64  # The features whose 128 bytes make one swizzled row.


class Controller(NamedTuple):
    """SAMU's parameters. Each pair is (radial, phase)."""

    directions: tuple[Any, Any]  # [features + 1, groups]
    raw_amplitudes: tuple[Any, Any]  # [groups]


class SamuParameters(NamedTuple):
    weights: tuple[Any, Any]  # wx1 and wx2, in bfloat16
    nu_log: Any
    theta_log: Any
    gamma_log: Any | None
    controller: Controller | None


def least_shared_bytes(features: int, columns: int) -> int:
    """For the controller's two unit directions, and two stages of the input and two matrices."""
    return 2 * 4 * features + 2 * 2 * _SLAB * (ROWS + 2 * columns)


def load(ref: Ref, layout: Any) -> Array:
    return plgpu.load(ref, layout=layout, optimized=False).astype(jnp.float32)


def zeros(shape: tuple[int, ...], layout: Any) -> Array:
    return plgpu.layout_cast(jnp.zeros(shape, jnp.float32), layout)


def spread(vector: Array, axis: int, columns: int) -> Array:
    """Makes a matrix of a value for each row (axis 0) or each column (axis 1)."""
    return plgpu.layout_cast(lax.broadcast_in_dim(vector, (ROWS, columns), (axis,)), MATRIX)


def mode_constants(parameters: SamuParameters, modes: pl.Slice, layout: Any) -> tuple[Array, ...]:
    """Returns gamma, nu, cos(theta) and sin(theta)."""
    nu, theta = (
        jnp.exp(load(ref.at[modes], layout)) for ref in (parameters.nu_log, parameters.theta_log)
    )
    if parameters.gamma_log is None:
        gamma = jnp.sqrt(arithmetic.one_minus_square(jnp.exp(-nu), nu)) + 1e-8
    else:
        gamma = jnp.exp(load(parameters.gamma_log.at[modes], layout))
    return gamma, nu, jnp.cos(theta), jnp.sin(theta)


def project(
    x: Ref,
    corner: tuple[Array, Array | int],
    weights: Sequence[Ref],
    columns: pl.Slice,
    directions: Sequence[Ref] = (),
    *,
    shared_bytes: int,
    interpret: bool,
) -> tuple[Number, Number]:
    """Multiplies 64 rows of x, from `corner` on, by some columns of each matrix.

    Also returns each row's `[x, 1] @ unit(direction)`. That runs in float32 on the ordinary cores,
    while the tensor cores work. `shared_bytes` must be at least `least_shared_bytes`.
    """
    features, width = weights[0].shape[0], int(columns.size)
    swizzle = min(128, 2 * width)
    slabs = 2 if features % (2 * _SLAB) == 0 and width <= 32 else 1  # In a step.
    tiled = plgpu.TilingTransform((8, swizzle // 2)), plgpu.SwizzleTransform(swizzle)

    def streams(slab: int) -> tuple[Stream, list[Stream]]:
        def first(step: Array) -> Array:
            return (step * slabs + slab) * _SLAB

        # Swizzled but not tiled, so that any number of rows may overhang.
        rows = Stream(
            x,
            (ROWS, _SLAB),
            lambda step: (corner[0], corner[1] + first(step)),
            (plgpu.SwizzleTransform(128),),
        )
        tile = _SLAB, width
        return rows, [Stream(w, tile, lambda i: (first(i), columns.start), tiled) for w in weights]

    def accumulate(units: Sequence[Ref], *products: Ref) -> tuple[Number, Number]:
        def one_step(step: Array, sums: Number, tiles: Any, _: Any) -> Number:
            for slab, (tile, matrices) in enumerate(tiles):
                rows = plgpu.load(tile, layout=MATRIX)
                for product, matrix in zip(products, matrices, strict=True):
                    # The interpreter takes no operand from registers.
                    plgpu.wgmma(product, tile if interpret else rows, matrix)
                part = pl.ds((step * slabs + slab) * _SLAB, _SLAB)
                terms = (spread(load(unit.at[part], BY_COLUMN), 1, _SLAB) for unit in units)
                sums = arithmetic.plus(
                    sums, tuple((rows.astype(jnp.float32) * t).sum(1) for t in terms)
                )
            plgpu.wgmma_wait(0)
            return sums

        sums = stream_tiles(
            one_step,
            lambda: tuple(map(_normalise, directions, units)),
            features // (slabs * _SLAB),
            [streams(slab) for slab in range(slabs)],
            bytes_in_flight=shared_bytes - 4 * features * len(directions),
        )
        return tuple(product[...] for product in products), sums

    def with_units(*units: Ref) -> tuple[Number, Number]:
        accumulators = [plgpu.ACC((ROWS, width), jnp.float32)] * len(weights)
        return pl.run_scoped(functools.partial(accumulate, units), *accumulators)

    return pl.run_scoped(with_units, *(shared((features,), jnp.float32) for _ in directions))


def project_and_steer(
    x: Ref,
    first_row: Array,
    parameters: SamuParameters,
    modes: pl.Slice,
    control_scale: float,
    **options: Any,
) -> tuple[Number, Number]:
    """Returns the writes before gamma, and each row's exp(eta), cos(delta) and sin(delta)."""
    controller = parameters.controller
    if controller is None:
        one = zeros((ROWS,), BY_ROW) + 1
        writes, _ = project(x, (first_row, 0), parameters.weights, modes, **options)
        return writes, (one, one, one - 1)
    group_size = parameters.nu_log.shape[0] // controller.raw_amplitudes[0].shape[0]
    group = lax.div(modes.start, jnp.int32(group_size))
    directions = [ref.at[:, group] for ref in controller.directions]
    writes, projections = project(
        x, (first_row, 0), parameters.weights, modes, directions, **options
    )
    radial, phase = map(jnp.tanh, projections)
    radial_gain, phase_gain = (
        control_scale * jnp.tanh(ref[group].astype(jnp.float32))
        for ref in controller.raw_amplitudes
    )
    eta, delta = radial_gain * radial / (1 + radial * radial), phase_gain * phase
    return writes, (jnp.exp(eta), jnp.cos(delta), jnp.sin(delta))


def _normalise(direction: Ref, unit: Ref) -> Array:
    """Stores a direction's weights at unit length, and returns its bias for each row."""
    features = unit.shape[0]
    weights = load(direction.at[:features], plgpu.Layout.WG_STRIDED((features,), vec_size=1))
    bias = direction[features].astype(jnp.float32)
    scale = lax.rsqrt(jnp.maximum((weights * weights).sum() + bias * bias, 1e-24))
    unit[...] = weights * scale
    barrier()
    return zeros((ROWS,), BY_ROW) + bias * scale
