"""`RealTime`, by steps and by chunks, against a plain per-step update of SAMU's traces.

Each program takes a stream of tokens, and returns the untruncated gradient of the outputs' sum
of squares with respect to every parameter.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from timing import Measurement, measure, print_heading, print_row

import samu_jax

FEATURES, MODES, CHUNK, TIME = 64, 192, 128, 1024
BATCHES = 1, 16
CELL = samu_jax.RealTime(samu_jax.SAMUCell(MODES))

Parameters = dict[str, Array]


def with_real_time(chunk: int) -> Callable[[Parameters, Array], Parameters]:
    def loss(params: Parameters, carry: Any, xs: Array) -> tuple[Array, Any]:
        results: Any = CELL.apply({"params": params}, carry, xs, method="scan")
        return jnp.sum(results[1] ** 2), results[0]

    def program(params: Parameters, xs: Array) -> Parameters:
        def call(state: tuple, xs: Array) -> tuple[tuple, None]:
            gradient, carry = jax.grad(loss, has_aux=True)(params, state[0], xs)
            return (carry, jax.tree.map(jnp.add, state[1], gradient)), None

        start = CELL.initialize_carry(None, xs[:, 0].shape), jax.tree.map(jnp.zeros_like, params)
        chunks = xs.reshape(len(xs), -1, chunk, FEATURES).swapaxes(0, 1)
        return lax.scan(call, start, chunks)[0][1]

    return program


def plain(params: Parameters, xs: Array) -> Parameters:
    """The textbook rule, `trace = multiplier * trace + direct`, for each parameter and token."""
    nu, theta = jnp.exp(params["nu_log"]), jnp.exp(params["theta_log"])
    gamma = jnp.sqrt(-jnp.expm1(-2 * nu)) + 1e-8
    controller = {k: v for k, v in params.items() if "direction" in k or "amplitude" in k}

    def control(controller: Parameters, x: Array, signal: str) -> Array:
        direction = controller[f"{signal}_direction"][:, 0]
        s = jnp.tanh(jnp.append(x, 1) @ direction / jnp.linalg.norm(direction))
        gain = jnp.tanh(controller[f"raw_{signal}_amplitude"][0]) / MODES**0.5
        return gain * (s if signal == "phase" else s / (1 + s**2))

    def step(z: Array, traces: Parameters, x: Array) -> tuple[Array, Parameters, Parameters]:
        eta, d_eta = jax.value_and_grad(control)(controller, x, "radial")
        delta, d_delta = jax.value_and_grad(control)(controller, x, "phase")
        rate = nu * jnp.exp(eta)
        multiplier = jnp.exp(lax.complex(-rate, theta + delta))
        carried, w = multiplier * z, lax.complex(x @ params["wx1"], x @ params["wx2"])
        direct = {
            "wx1": x[:, None] * gamma,
            "nu_log": -rate * carried + nu * jnp.exp(-2 * nu) / gamma * w,
            "theta_log": 1j * theta * carried,
            **{k: -d_eta[k] * (rate * carried) for k in controller if "radial" in k},
            **{k: d_delta[k] * (1j * carried) for k in controller if "phase" in k},
        }
        traces = {name: multiplier * traces[name] + direct[name] for name in traces}
        z = carried + gamma * w
        cotangent = 2 * lax.complex(jax.nn.relu(z.real), -jax.nn.relu(z.imag))
        terms = {name: cotangent * trace for name, trace in traces.items()}
        gradient = {k: v.real for k, v in terms.items()} | {"wx2": -terms["wx1"].imag}
        return z, traces, gradient | {k: gradient[k].sum(-1, keepdims=True) for k in controller}

    def token(state: tuple, x: Array) -> tuple[tuple, None]:
        z, traces, gradient = jax.vmap(step)(state[0], state[1], x)
        return (z, traces, jax.tree.map(lambda a, b: a + b.sum(0), state[2], gradient)), None

    traces = {
        name: jnp.zeros((len(xs), *value.shape[:-1], MODES), jnp.complex64)
        for name, value in params.items()
        if name != "wx2"
    }
    start = traces["nu_log"], traces, jax.tree.map(jnp.zeros_like, params)
    return lax.scan(token, start, xs.swapaxes(0, 1))[0][2]


def compare(batch: int) -> dict[str, Measurement]:
    xs = jax.random.normal(jax.random.key(0), (batch, TIME, FEATURES))
    carry = CELL.initialize_carry(None, xs[:, 0].shape)
    params = dict(CELL.init(jax.random.key(1), carry, xs[:, 0])["params"])
    params |= {name: value + 0.5 for name, value in params.items() if "amplitude" in name}
    programs = {"plain steps": plain, "steps": with_real_time(1), "chunks": with_real_time(CHUNK)}
    return measure(programs, params, xs)


def main() -> None:
    print_heading("batch", "traces", "µs a token", "times as fast as plain steps")
    for batch in BATCHES:
        run = compare(batch)
        for name, (seconds, *_) in run.items():
            ratio = run["plain steps"].seconds / seconds
            print_row(batch, name, f"{1e6 * seconds / (batch * TIME):.1f}", f"{ratio:.1f}")


if __name__ == "__main__":
    main()
