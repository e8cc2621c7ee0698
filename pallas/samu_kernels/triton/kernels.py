"""A block walks one sequence for a few lanes, with the state in registers.

It asks for a whole run of tokens before it uses the first, since it is memory's latency that
bounds a serial scan.
"""

import triton
import triton.language as tl

from samu_kernels.triton.tokens import (
    PADDING,
    RESET,
    advance,
    load,
    read,
    rglru_slopes,
    store,
    terms,
    times,
    where,
)


@triton.jit
def _locate(
    controls: tl.tensor,
    table: tl.tensor,
    recurrence: tl.constexpr,
    time: tl.constexpr,
    lanes: tl.constexpr,
    groups: tl.constexpr,
    tile: tl.constexpr,
) -> tl.tuple:
    """The block's sequence, column and lanes, its first token's controls, and its constants."""
    sequence, column = tl.program_id(0) // (lanes // tile), tl.program_id(0) % (lanes // tile)
    own = column * tile + tl.arange(0, tile)
    group = own if groups == lanes else column // (lanes // tile // groups)
    rows: tl.constexpr = 4 if recurrence == "samu" else 1
    count: tl.constexpr = 3 if recurrence == "samu" else 1 if recurrence == "rglru" else 0
    constants = ()
    for row in tl.static_range(count):
        constants += (tl.load(table + (sequence * count + row) * lanes + own),)
    return sequence, column, own, controls + sequence * time * rows * groups + group, constants


@triton.jit
def forward(
    first: tl.tensor,
    second: tl.tensor,
    third: tl.tensor,
    controls: tl.tensor,
    table: tl.tensor,
    initial: tl.tensor,
    states: tl.tensor,
    final: tl.tensor,
    entries: tl.tensor,
    recurrence: tl.constexpr,
    time: tl.constexpr,
    parts: tl.constexpr,
    lanes: tl.constexpr,
    groups: tl.constexpr,
    tile: tl.constexpr,
    run: tl.constexpr,
    keep_entries: tl.constexpr,
) -> None:
    sequence, _, own, controls, constants = _locate(
        controls, table, recurrence, time, lanes, groups, tile
    )
    width: tl.constexpr = parts * lanes
    runs: tl.constexpr = (time + run - 1) // run
    stride: tl.constexpr = groups * (4 if recurrence == "samu" else 1)
    origin = sequence * time * width + own

    state = load(initial + sequence * width + own, True, parts, lanes)
    for r in range(runs):
        if keep_entries:
            store(entries + (sequence * runs + r) * width + own, state, True, parts, lanes)
        tokens = ()
        for k in tl.static_range(run):
            t = r * run + k
            place, row = origin + t * width, controls + t * stride
            tokens += (
                read((first, second, third), place, row, t < time, recurrence, lanes, groups),
            )
        for k in tl.static_range(run):
            t, kind = r * run + k, tokens[k][0]
            multiplier, write = terms(tokens[k], constants, recurrence)
            state = advance(kind, multiplier, write, state, parts)
            output = where(kind == PADDING, (0.0, 0.0), state)
            store(states + origin + t * width, output, t < time, parts, lanes)
    store(final + sequence * width + own, state, True, parts, lanes)


@triton.jit
def backward(
    first: tl.tensor,
    second: tl.tensor,
    third: tl.tensor,
    controls: tl.tensor,
    table: tl.tensor,
    entries: tl.tensor,
    d_states: tl.tensor,
    d_final: tl.tensor,
    d_first: tl.tensor,
    d_second: tl.tensor,
    d_third: tl.tensor,
    d_controls: tl.tensor,
    d_table: tl.tensor,
    d_initial: tl.tensor,
    recurrence: tl.constexpr,
    time: tl.constexpr,
    parts: tl.constexpr,
    lanes: tl.constexpr,
    groups: tl.constexpr,
    tile: tl.constexpr,
    run: tl.constexpr,
) -> None:
    """Replays each run from its entry state into registers, and walks it in reverse."""
    sequence, column, own, controls, constants = _locate(
        controls, table, recurrence, time, lanes, groups, tile
    )
    width: tl.constexpr = parts * lanes
    runs: tl.constexpr = (time + run - 1) // run
    stride: tl.constexpr = groups * (4 if recurrence == "samu" else 1)
    origin = sequence * time * width + own

    from_future = load(d_final + sequence * width + own, True, parts, lanes)
    d_constants = tl.full((tile,), 0.0, tl.float32), tl.full((tile,), 0.0, tl.float32)
    for i in range(runs):
        r = runs - 1 - i
        state = load(entries + (sequence * runs + r) * width + own, True, parts, lanes)
        tokens, d_outputs, replayed = (), (), ()
        for k in tl.static_range(run):
            t = r * run + k
            place, row = origin + t * width, controls + t * stride
            tokens += (
                read((first, second, third), place, row, t < time, recurrence, lanes, groups),
            )
            d_outputs += (load(d_states + place, t < time, parts, lanes),)
        for k in tl.static_range(run):
            multiplier, write = terms(tokens[k], constants, recurrence)
            replayed += ((multiplier, where(tokens[k][0] > RESET, state, (0.0, 0.0))),)
            state = advance(tokens[k][0], multiplier, write, state, parts)

        for k in tl.static_range(run - 1, -1, -1):
            t, kind = r * run + k, tokens[k][0]
            place, exists, is_real = origin + t * width, t < time, kind != PADDING
            multiplier, multiplied = replayed[k]
            total = from_future[0] + d_outputs[k][0], from_future[1] + d_outputs[k][1]
            d_write = where(is_real, total, (0.0, 0.0))
            to_past = times((multiplier[0], -multiplier[1]), total, parts)
            to_past = where(kind > RESET, to_past, (0.0, 0.0))
            from_future = where(is_real, to_past, from_future)

            if recurrence == "samu":
                store(d_first + place, d_write, exists, parts, lanes)
                d_log_radius, d_angle = times(to_past, (multiplied[0], -multiplied[1]), 2)
                d_nu = -d_log_radius * tokens[k][3]
                d_constants = d_constants[0] + d_nu, d_constants[1] + d_angle
                row, d_eta = 2 * (sequence * time + t), d_nu * constants[0]
                if groups == lanes:
                    store(d_controls + row * lanes + own, (d_eta, d_angle), exists, 2, lanes)
                else:
                    sums, row = (tl.sum(d_eta), tl.sum(d_angle)), row * (lanes // tile) + column
                    store(d_controls + row, sums, exists, 2, lanes // tile)
            elif recurrence == "real":
                tl.store(d_first + place, d_write[0], exists)
                tl.store(d_second + place, d_write[0] * multiplied[0], exists)
            else:
                slopes = rglru_slopes(tokens[k], constants[0], d_write[0], multiplied[0])
                tl.store(d_first + place, tl.where(is_real, slopes[0], 0.0), exists)
                tl.store(d_second + place, tl.where(is_real, slopes[1], 0.0), exists)
                tl.store(d_third + place, tl.where(is_real, slopes[2], 0.0), exists)
                d_constants = d_constants[0] + slopes[3], d_constants[1]

    store(d_initial + sequence * width + own, from_future, True, parts, lanes)
    if recurrence != "real":
        store(d_table + sequence * width + own, d_constants, True, parts, lanes)
