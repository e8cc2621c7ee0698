"""Each lesson's numbers, against the library's own cells and analysis."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from analysis.driven import CERTAIN, gated_cell, run, steered_cell, switched
from numpy.testing import assert_allclose

import samu_jax
from samu_jax import analysis

pytestmark = pytest.mark.browser


def check(explainer, lesson, settings, oracle):
    """`oracle(numbers)` gives what the lesson must compute, and the values that it must show."""
    explainer.open(lesson)
    explainer.jump(6)
    explainer.set(**settings)
    script = "all => Object.fromEntries(all.map(e => [e.name, Number(e.value)]))"
    values = explainer.page.eval_on_selector_all("#controls [name]", script)
    numbers = explainer.page.evaluate("player.numbers()")
    expected, on_screen = oracle(numbers, **values)
    for path, value in expected.items():
        found = numbers
        for key in path.split("."):
            found = found[key]
        assert_allclose(found, value, rtol=2e-5, atol=5e-6, err_msg=path)
    words = " ".join(explainer.words for _ in explainer.frames())
    for shown in on_screen:
        text = shown if isinstance(shown, str) else f"{float(shown):z.3f}"
        assert text.replace("-", "−") in words


def logit(gate):
    return {0: -CERTAIN, 1: CERTAIN}.get(gate) or np.log(gate / (1 - gate))


def dense(weight, bias=None):
    return {"kernel": jnp.full((1, 1), float(weight))} | (
        {} if bias is None else {"bias": jnp.full(1, float(bias))}
    )


def plain_params(w):
    return {"cell": {"i": dense(1, 0), "h": dense(w)}}


def plain_states(w, inputs):
    xs = jnp.array(inputs, float)[:, None]
    return samu_jax.RNN(nn.SimpleCell(1)).apply({"params": plain_params(w)}, xs)[:, 0]


def lstm(c, steps, f, g, i, o):
    """The last c and h, under gates that their biases hold still."""
    biases = {"f": logit(f), "g": np.arctanh(g), "i": logit(i), "o": logit(o)}
    params = {f"i{k}": dense(0) for k in biases} | {f"h{k}": dense(0, b) for k, b in biases.items()}
    layer, start = (
        samu_jax.RNN(nn.OptimizedLSTMCell(1), return_carry=True),
        (jnp.full(1, c, float), jnp.zeros(1)),
    )
    (c, h), _ = layer.apply(
        {"params": {"cell": params}}, jnp.zeros((steps, 1)), initial_carry=start
    )
    return c[0], h[0]


@pytest.mark.parametrize("settings", [{}, dict(w=0.85)])
def test_a_plain_rnn(still, settings):
    def oracle(_, w):
        states, weaker = (plain_states(weight, [1, 0, 0, -1]) for weight in (w, w / 2))
        shares = [f"{float(hs[2] / hs[0]):.0%}" for hs in (states, weaker)]
        return {"states": states, "weaker": weaker}, [*states, *shares]

    check(still, "rnn", settings, oracle)


@pytest.mark.parametrize("settings", [{}, dict(c=-1.7, f=1, g=-0.6, i=0.35, o=0.2)])
def test_the_lstm(still, settings):
    def oracle(_, c, f, g, i, o):
        memory, h = lstm(c, 1, f, g, i, o)
        expected = {"memory": memory, "h": h, "squeezed": lstm(c, 1, f, g, i, 1)[1]}
        expected |= {"kept": lstm(c, 1, f, g, 0, o)[0], "written": lstm(c, 1, 0, g, i, o)[0]}
        course = [c]
        for sign in 4 * [1, -1]:
            course.append(lstm(course[-1], 1, f, sign * g, i, o)[0])
        later = {"piledUp": lstm(c, 10, 1, g, i, o)[0], "course": course}
        return expected | later, [*expected.values(), course[-1]]

    check(still, "lstm", settings, oracle)


@pytest.mark.parametrize("settings", [{}, dict(f=0.87, links=27)])
def test_the_routes_for_credit_are_gradients(still, settings):
    def oracle(numbers, f, links):
        def linear_states(h):
            layer = samu_jax.RNN(nn.SimpleCell(1, activation_fn=lambda x: x))
            xs = jnp.zeros((links, 1))
            return layer.apply({"params": plain_params(0.8)}, xs, initial_carry=h[None])[:, 0]

        plain = np.array([1, *jax.jacfwd(linear_states)(jnp.ones(()))])
        gated = [jax.grad(lambda c, n=n: lstm(c, n, f, 0, 0, 1)[0])(1.0) for n in (5, links)]
        assert_allclose(np.take(numbers["gated"], [5, links]), gated, rtol=2e-5)
        expected = {"plain": plain, "ratio": gated[1] / plain[-1]}
        expected["halfLife"] = np.log(2) * analysis.time_scale(f)
        return expected, [f"{float(x):.4f}" for x in (plain[5], plain[-1], *gated)]

    check(still, "credit", settings, oracle)


@pytest.mark.parametrize("settings", [{}, dict(x=-0.7, h=-0.3, r=0.9, z=0.15)])
def test_the_gru(still, settings):
    def oracle(_, x, h, r, z):
        def step(z):
            params = {"ir": dense(0, logit(r)), "iz": dense(0, logit(z)), "in": dense(1, 0)}
            params |= {"hr": dense(0), "hz": dense(0), "hn": dense(1, 0)}
            return nn.GRUCell(1).apply({"params": params}, jnp.array([h]), jnp.array([x]))[1][0]

        expected = {"state": step(z), "candidate": step(0)}
        return expected, expected.values()

    check(still, "gru", settings, oracle)


@pytest.mark.parametrize("settings", [{}, dict(ending=-1, w=0.9, heard=5)])
def test_both_directions(still, settings):
    def oracle(_, ending, w, heard):
        layer = samu_jax.Bidirectional(*(samu_jax.RNN(nn.SimpleCell(1)) for _ in range(2)))
        params = {"forward_rnn": plain_params(w), "backward_rnn": plain_params(w)}
        ys = np.array(
            layer.apply({"params": params}, jnp.array([[0], [0], [0], [0], [ending]], float))
        )
        bank = f"[{ys[1, 0]:.3f}, {ys[1, 1]:.3f}]"
        return {"forward": ys[:, 0], "backward": ys[:, 1]}, [*ys.ravel(), bank]

    check(still, "directions", settings, oracle)
    assert ("not yet" in still.words) == (not settings)


@pytest.mark.parametrize("settings", [{}, dict(a=0.97, seed=7)])
def test_rglru_and_the_convex_gate(still, settings):
    def oracle(numbers, a, seed):
        expected, shown = {"timeScale": analysis.time_scale(a)}, []
        assert np.var(numbers["noise"]) == pytest.approx(1, abs=0.3)
        for gate in "rglru", "convex":
            inputs = [numbers[name] for name in ("impulse", "noise", "constant")]
            padded = np.array([np.resize(us, max(map(len, inputs))) for us in inputs])
            starts = [[0.0], [numbers[gate]["start"]], [0.0]]
            states = run(*gated_cell(gate, [a]), padded[..., None], starts)[..., 0]
            hs = [row[: len(us)] for row, us in zip(states, inputs, strict=True)]
            variance, gain = analysis.stationary_variance(a, gate), analysis.dc_power_gain(a, gate)
            # A variance sums the squared responses to the start and to an impulse at each step.
            gates = np.array(numbers["gates"])
            responses = switched(gate, gates, np.eye(len(gates)))
            own = dict(zip(("onImpulse", "onNoise", "onConstant"), hs, strict=True)) | {
                "variance": variance,
                "dcGain": gain,
                "variances": analysis.stationary_variance(numbers["sweep"], gate),
                "dcGains": analysis.dc_power_gain(numbers["sweep"], gate),
                "switching": (responses**2).sum(axis=0) + np.cumprod(gates**2),
            }
            expected |= {f"{gate}.{name}": value for name, value in own.items()}
            shown += [hs[0][0], np.mean(hs[1] ** 2), variance, gain**0.5]
        return expected, [*shown, f"= {analysis.dc_power_gain(a):.1f}"]

    check(still, "rglru", settings, oracle)


def samu_states(modes, controls, writes=0, start=1):
    """[mode, token, (re, im)] of a real cell, whose selector is chosen to give these controls."""
    nu, theta = (np.array([mode[name] for mode in modes]) for name in ("nu", "theta"))
    eta, delta = np.transpose(controls) / 2  # At a control_scale of 2
    radial = np.tan(np.arcsin(2 * eta) / 2)  # This undoes r / (1 + r²).
    selector = jnp.float32(np.arctanh([radial, delta]).T[None])
    xs = np.zeros((1, len(controls), 2))
    xs[0, :, 0] = writes
    state = np.repeat([[start, 0.0]], len(nu), axis=1)
    states = np.vstack([state, run(*steered_cell(nu, theta, 2.0), xs, state, selector=selector)[0]])
    return states.reshape(-1, 2, len(nu)).transpose(2, 0, 1)


@pytest.mark.parametrize(
    "settings", [{}, dict(nu=0.17, theta=0.45, eta=-0.3, delta=-0.5, laterEta=0.25, laterDelta=0.4)]
)
def test_samu(still, settings):
    def oracle(numbers, nu, theta, **controls):
        modes, writes = numbers["modes"], np.array([1, 0, 0, 1, 0, 0, 0])
        assert modes[0] == {"nu": nu, "theta": theta}
        earlier = 3 * [(controls["eta"], controls["delta"])]
        later = 4 * [(controls["laterEta"], controls["laterDelta"])]
        stepped = samu_states(modes, earlier + later, writes)[0]
        expected = {
            "free": samu_states(modes, 10 * [(0, 0)]),
            "steered": samu_states(modes, 10 * earlier[:1]),
            "inOrder": samu_states(modes, earlier + later)[0],
            "swapped": samu_states(modes, later + earlier)[0],
            "stepped": stepped,
            "midway": stepped[3],
            "gamma": samu_states(modes, earlier, [1, 0, 0], start=0)[0, 1, 0],
            "multipliers": [
                samu_states(modes, x)[0, -1] for x in (earlier, later, earlier + later)
            ],
            "atOnce": stepped[-1],
        }
        shown = [stepped[-1, 0], expected["swapped"][-1, 0]]
        for name, tokens, written in (
            ("earlier", earlier, writes[:3]),
            ("later", later, writes[3:]),
            ("joined", earlier + later, writes),
        ):
            # One summary's C, G and D must give the cell's own multiplier in every mode.
            count, rate, turn = (numbers[name][key] for key in "CGD")
            ends = samu_states(modes, tokens)[:, -1] @ [1, 1j]
            rebuilt = [np.exp(-m["nu"] * rate + 1j * (count * m["theta"] + turn)) for m in modes]
            assert_allclose(rebuilt, ends, rtol=2e-5)
            expected[f"{name}.q"] = q = samu_states(modes, tokens, written, start=0)[0, -1]
            shown += [rate, turn, q[0]]
        return expected, shown

    check(still, "samu", settings, oracle)
