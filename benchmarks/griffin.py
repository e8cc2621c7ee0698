"""Griffin against the `recurrentgemma` package's, on the same weights, in float32.

A training step is the loss and its gradient, and neither model rematerialises. A prefill gives the
last token's logits and a carry to go on from. Decoding is 64 steps in one compiled loop.
"""

import argparse
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from official_griffin import official
from timing import measure, print_heading, print_row

from samu_jax.models import CellSpec, Hawk
from samu_jax.training import process

_VOCABULARY, _DECODED = 256, 64


def programs(model: Hawk) -> dict[str, dict[str, Any]]:
    """Each takes both models' parameters, both carries, and the tokens."""
    theirs = official(model)[0]

    def positions(tokens: Array) -> Array:
        return jnp.broadcast_to(jnp.arange(tokens.shape[1]), tokens.shape)

    def our_loss(params: Any, tokens: Array) -> Array:
        carry = model.initialize_carry(len(tokens), 0)
        hidden: Any = model.apply({"params": params}, carry, tokens, method="hidden")[1]
        return model.total_nats(params, hidden, jnp.roll(tokens, -1, 1))

    def their_loss(variables: Any, tokens: Array) -> Array:
        logits = theirs.apply(variables, tokens, positions(tokens), return_cache=False)[0]
        targets = jnp.roll(tokens, -1, 1)
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets).sum()

    def trained(loss: Any, side: int) -> Any:
        def step(params: Any, _: Any, tokens: Array) -> Any:
            value, gradients = jax.value_and_grad(loss)(params[side], tokens)
            return value, optax.tree.norm(gradients)

        return step

    def our_prefill(params: Any, _: Any, tokens: Array) -> Any:
        found: Any = model.apply({"params": params[0]}, model.initialize_carry(1), tokens)
        return found[1][:, -1], found[0]

    def their_prefill(params: Any, _: Any, tokens: Array) -> Any:
        logits, cache = theirs.apply(params[1], tokens, positions(tokens))
        return logits[:, -1], cache

    def our_decode(params: Any, carries: Any, tokens: Array) -> Array:
        def step(carry: Any, token: Array) -> Any:
            return model.apply({"params": params[0]}, carry, token[None, None])

        return lax.scan(step, carries[0], tokens[0, :_DECODED])[1]

    def their_decode(params: Any, carries: Any, tokens: Array) -> Array:
        def step(cache: Any, both: Array) -> Any:
            return theirs.apply(params[1], *both[:, None, None], cache)[::-1]

        places = tokens.shape[1] + jnp.arange(_DECODED)
        return lax.scan(step, carries[1], jnp.stack([tokens[0, :_DECODED], places], 1))[1]

    return {
        "training step": {"ours": trained(our_loss, 0), "theirs": trained(their_loss, 1)},
        "prefill": {"ours": our_prefill, "theirs": their_prefill},
        "decoding": {"ours": our_decode, "theirs": their_decode},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in dict(width=512, layers=6, tokens=2048, window=1024, rounds=9).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    sizes = parser.parse_args()
    process.keep_freed_memory(2**31 - 1)  # So that neither model's time is that of page faults
    heads = sizes.width // 128
    spec, kinds = CellSpec("rglru", sizes.width, {"num_blocks": heads}), ("recurrent",) * 2
    gemma: dict[str, Any] = dict(window=sizes.window, heads=heads, tied=True, logit_cap=30.0)
    shape = _VOCABULARY, _VOCABULARY, sizes.width, sizes.layers
    model = Hawk(spec, *shape, blocks=(*kinds, "attention"), **gemma)
    tokens = jax.random.randint(jax.random.key(0), (1, sizes.tokens), 0, _VOCABULARY)
    ours = jax.jit(model.initial_params)(jax.random.key(1), tokens[:, :1])
    params, carries = (ours, official(model)[1](ours)), None

    print_heading("program", "ms", "theirs, ms", "times as fast", "compile s", "theirs, s")
    for name, pair in programs(model).items():
        # The two carries are laid out differently, so a prefill is checked by its logits.
        compared = (lambda x: x[0]) if name == "prefill" else (lambda x: x)
        run = measure(pair, params, carries, tokens, rounds=sizes.rounds, compared=compared)
        if name == "prefill":
            carries = tuple(x.outputs[1] for x in run.values())
        seconds = [x.seconds for x in run.values()]
        times = *(f"{1e3 * x:.0f}" for x in seconds), f"{seconds[1] / seconds[0]:.2f}"
        print_row(name, *times, *(f"{x.compile_seconds:.1f}" for x in run.values()))


if __name__ == "__main__":
    main()
