"""Real cells, with parameters that make their gates and controls what a test asks for."""

import jax
import jax.numpy as jnp
import numpy as np

import samu_jax

CERTAIN = 40.0  # A sigmoid or a tanh of this is 1.


def run(cell, params, xs, state=None, **sides):
    """From `state`, or from zeros. Neither is a fresh carry, whose first token RG-LRU boosts."""
    xs = jnp.asarray(xs, jnp.float32)
    start = jnp.zeros((len(xs), cell.state_size)) if state is None else jnp.asarray(state)
    params = jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), params)
    scan = jax.jit(lambda *call: cell.apply(*call, method="scan", **sides)[1])
    return np.asarray(scan({"params": params}, cell.carry_from_state(start), xs), np.float64)


def gated_cell(gate, a):
    """A channel for each constant gate in `a`, and the input written as it is."""
    a, size = np.asarray(a), len(a)
    if gate == "convex":
        params = {
            "gate_kernel": np.zeros((size, size)),
            "gate_bias": np.log((1 - a) / a),
            "candidate_kernel": np.eye(size),
            "candidate_bias": np.zeros(size),
        }
        return samu_jax.MinGRUCell(size), params
    fully_open = {"w": np.zeros((1, size, size)), "b": np.full((1, size), CERTAIN)}
    a_param = np.log(np.expm1(-np.log(a) / 8))
    params = {"a_param": a_param, "input_gate": fully_open, "a_gate": fully_open}
    return samu_jax.RGLRUCell(size), params


def switched(gate, gates, us):
    """One channel on `us`, with each token's gate as given. A second channel carries its logit."""
    if gate == "convex":
        cell, params = gated_cell(gate, [0.5, 0.5])
        params["gate_kernel"][1, 0], logits = 1, np.log((1 - gates) / gates)
    else:
        cell, params = gated_cell(gate, [0.01, 0.01])
        params["a_gate"] = {"w": np.array([[[0, 0], [1, 0]]]), "b": np.zeros((1, 2))}
        share = np.log(gates) / np.log(0.01)
        logits = np.log(share / (1 - share))
    return run(cell, params, np.stack(np.broadcast_arrays(us, logits), axis=-1))[..., 0]


def steered_cell(nu, theta, control_scale):
    """Every mode is written x[0] + i x[1]. The selector's two features drive eta and delta."""
    modes = len(nu)
    params = {
        "nu_log": np.log(nu),
        "theta_log": np.log(theta),
        "wx1": np.outer([1, 0], np.ones(modes)),
        "wx2": np.outer([0, 1], np.ones(modes)),
        "radial_direction": np.array([[1], [0], [0]]),
        "phase_direction": np.array([[0], [1], [0]]),
        "raw_radial_amplitude": np.array([CERTAIN]),
        "raw_phase_amplitude": np.array([CERTAIN]),
    }
    return samu_jax.SAMUCell(modes, control_scale=control_scale, activation_fn=None), params


def modes_on(nu, theta, ws, signs, control_scale=1.0, state=None):
    """`signs` of ±1 or 0 take (eta, delta) to ±(control_scale / 2, control_scale) or 0."""
    xs = np.stack([np.real(ws), np.imag(ws)], axis=-1)
    selector = jnp.asarray(np.broadcast_to(CERTAIN * np.asarray(signs), xs.shape), jnp.float32)
    if state is not None:
        state = np.hstack([state.real, state.imag])
    states = run(*steered_cell(nu, theta, control_scale), xs, state, selector=selector)
    return states[..., : len(nu)] + 1j * states[..., len(nu) :]
