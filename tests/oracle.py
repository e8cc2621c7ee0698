"""Float64 NumPy loops, written from the equations. They share no code with the library."""

import numpy as np


def f64(x):
    return np.asarray(x).astype(np.float64)


def to_complex(x):
    real, imaginary = np.split(f64(x), 2, axis=-1)
    return real + 1j * imaginary


def to_pairs(z):
    return np.concatenate([z.real, z.imag], axis=-1)


def _flags(shape, reset, mask):
    return (
        np.zeros(shape, bool) if reset is None else np.asarray(reset),
        np.ones(shape, bool) if mask is None else np.asarray(mask),
    )


def _forward(a, w, initial, reset, mask):
    """Returns the outputs, the final state, and the state that each token multiplied."""
    reset, mask = _flags(w.shape[:2], reset, mask)
    outputs, multiplied, final = np.zeros_like(w), np.zeros_like(w), initial.copy()
    for b, t in zip(*np.nonzero(mask), strict=True):
        multiplied[b, t] = 0 if reset[b, t] else final[b]
        outputs[b, t] = final[b] = a[b, t] * multiplied[b, t] + w[b, t]
    return outputs, final, multiplied


def _backward(a, multiplied, d_outputs, d_final, reset, mask):
    """Returns the gradients of a, w and the initial state, each as d/dRe + i d/dIm."""
    reset, mask = _flags(a.shape[:2], reset, mask)
    d_a, d_w, d_state = np.zeros_like(a), np.zeros_like(a), d_final.copy()
    for b, t in reversed(list(zip(*np.nonzero(mask), strict=True))):
        d_w[b, t] = d_state[b] + d_outputs[b, t]
        d_a[b, t] = d_w[b, t] * np.conj(multiplied[b, t])
        d_state[b] = 0 if reset[b, t] else np.conj(a[b, t]) * d_w[b, t]
    return d_a, d_w, d_state


def real_scan(write, decay, initial, reset=None, mask=None):
    """Returns (states, final), and the function from their cotangents to the gradients."""
    states, final, multiplied = _forward(f64(decay), f64(write), f64(initial), reset, mask)

    def gradients(d_states, d_final):
        d_a, d_w, d_initial = _backward(
            f64(decay), multiplied, f64(d_states), f64(d_final), reset, mask
        )
        return d_w, d_a, d_initial

    return (states, final), gradients


def samu_scan(write, eta, delta, nu, theta, initial, reset=None, mask=None):
    """Returns (states, final), and the function from their cotangents to the gradients."""
    eta, delta, nu, theta = map(f64, (eta, delta, nu, theta))
    group = np.arange(len(nu)) // (len(nu) // eta.shape[-1])
    rate = np.exp(eta)[..., group]
    a = np.exp(-nu[None, None] * rate) * np.exp(1j * (theta[None, None] + delta[..., group]))
    states, final, multiplied = _forward(a, to_complex(write), to_complex(initial), reset, mask)

    def gradients(d_states, d_final):
        d_a, d_w, d_initial = _backward(
            a, multiplied, to_complex(d_states), to_complex(d_final), reset, mask
        )
        d_log_a = d_a * np.conj(a)
        d_nu, d_angle = -d_log_a.real * rate, d_log_a.imag
        d_eta, d_delta = (x.reshape(*eta.shape, -1).sum(-1) for x in (d_nu * nu, d_angle))
        sums = d_nu.sum((0, 1)), d_angle.sum((0, 1))
        return to_pairs(d_w), d_eta, d_delta, *sums, to_pairs(d_initial)

    return (to_pairs(states), to_pairs(final)), gradients


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def rglru_scan(x, input_logits, a_logits, a_param, initial, reset=None, mask=None):
    """Returns (states, final), and the function from their cotangents to the gradients."""
    reset, mask = _flags(x.shape[:2], reset, mask)
    x, input_logits, a_logits = (
        np.where(mask[..., None], f64(v), 0) for v in (x, input_logits, a_logits)
    )
    rate, a_gate = 8 * np.logaddexp(0, f64(a_param)), sigmoid(a_logits)
    a, variance = np.exp(-rate * a_gate), -np.expm1(-2 * rate * a_gate)
    scale, input_gate = np.where(reset[..., None], 1, np.sqrt(variance)), sigmoid(input_logits)
    outputs, scan_gradients = real_scan(scale * input_gate * x, a, initial, reset, mask)

    def gradients(d_states, d_final):
        d_w, d_a, d_initial = scan_gradients(d_states, d_final)
        slope = np.where(reset[..., None], 0, 1 / np.maximum(2 * np.sqrt(variance), 1e-3))
        d_log_a = d_a * a - d_w * input_gate * x * slope * 2 * a**2
        return (
            d_w * scale * input_gate,
            d_w * scale * x * input_gate * (1 - input_gate),
            -d_log_a * rate * a_gate * (1 - a_gate),
            -(d_log_a * a_gate).sum((0, 1)) * 8 * sigmoid(f64(a_param)),
            d_initial,
        )

    return outputs, gradients


def samu_cell(params, xs, selector=None, control_scale=None, reset=None, mask=None, initial=None):
    """The states and the final state of SAMU, or of an RTU if there is no controller."""
    p, xs = {name: f64(value) for name, value in params.items()}, f64(xs)
    nu, theta = np.exp(p["nu_log"]), np.exp(p["theta_log"])
    gamma = np.exp(p["gamma_log"]) if "gamma_log" in p else np.sqrt(-np.expm1(-2 * nu)) + 1e-8
    eta = delta = np.zeros((*xs.shape[:2], 1))
    if "phase_direction" in p:
        selector = xs if selector is None else f64(selector)
        with_bias = np.concatenate([selector, np.ones((*xs.shape[:2], 1))], axis=-1)
        phase, radial = (
            np.tanh(with_bias @ (p[name] / np.linalg.norm(p[name], axis=0)))
            for name in ("phase_direction", "radial_direction")
        )
        scale = 1 / np.sqrt(len(nu)) if control_scale is None else control_scale
        delta = scale * np.tanh(p["raw_phase_amplitude"]) * phase
        eta = scale * np.tanh(p["raw_radial_amplitude"]) * radial / (1 + radial**2)
    write = to_pairs(gamma * (xs @ p["wx1"] + 1j * (xs @ p["wx2"])))
    initial = np.zeros((len(xs), 2 * len(nu))) if initial is None else initial
    return samu_scan(write, eta, delta, nu, theta, initial, reset, mask)[0]


def rglru_cell(params, xs, initial, reset=None, mask=None):
    """The states and the final state. `reset` must mark the first token of a fresh carry."""

    def logits(w, b):
        blocks = np.split(f64(xs), len(w), axis=-1)
        return np.concatenate([x @ f64(w[i]) + f64(b[i]) for i, x in enumerate(blocks)], axis=-1)

    gates = logits(**params["input_gate"]), logits(**params["a_gate"])
    return rglru_scan(xs, *gates, params["a_param"], initial, reset, mask)[0]


def directional_derivative(function, point, direction, step=1e-6):
    """By central differences. `point` and `direction` are lists of arrays."""
    above, below = (
        function(*(f64(x) + sign * step * f64(d) for x, d in zip(point, direction, strict=True)))
        for sign in (1, -1)
    )
    return (above - below) / (2 * step)
