"""Counts what whole layers launch and move on an H100, with no GPU. These are not timings.

    python benchmarks/traffic.py [--json] [--launches] [words that a row's name must have]

XLA compiles each program for the card. A launch's bytes are those of its operands and results,
each counted once. That is logical traffic: a second read may hit the L2 cache.
"""

import argparse
import functools
import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import layers
import offline
from timing import print_row

_SHAPE = 8, 2048, 1024
_MIB = 2**20
_ARRAY = re.compile(r"\b(pred|[a-z]+\d+)\[([\d,]*)\]")
_INSTRUCTION = re.compile(
    r"^\s*(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(.*)$", re.MULTILINE
)
_LAUNCHES_NOTHING = {"parameter", "constant", "bitcast", "get-tuple-element", "tuple", "after-all"}

PROGRAMS: dict[str, Callable[[], layers.Program]] = {
    "SAMU layer": functools.partial(layers.layer, "samu", _SHAPE),
    "SAMU layer, no ReLU": functools.partial(layers.layer, "samu", _SHAPE, activation_fn=None),
    "RG-LRU layer": functools.partial(layers.layer, "rglru", _SHAPE),
    "LRU layer": functools.partial(layers.layer, "lru", _SHAPE),
    "minGRU layer": functools.partial(layers.layer, "mingru", _SHAPE),
    "SAMU block": functools.partial(layers.block, "samu", _SHAPE),
    "SAMU block, masked": functools.partial(layers.block, "samu", _SHAPE, flag="mask"),
    "SAMU block, with resets": functools.partial(layers.block, "samu", _SHAPE, flag="reset"),
    "RG-LRU block": functools.partial(layers.block, "rglru", _SHAPE),
    **{
        f"SAMU, {modes} modes": functools.partial(layers.layer, "samu", (32, 2048, 2 * modes))
        for modes in (192, 256, 320)
    },
    "SAMU, one long sequence": functools.partial(layers.layer, "samu", (1, 32768, 1024)),
    **{
        f"{family} model": functools.partial(layers.language_model, family, _SHAPE)
        for family in ("Griffin", "Transformer")
    },
    "SAMU token": functools.partial(layers.generated_token, "samu", 2560),
    "RG-LRU token": functools.partial(layers.generated_token, "rglru", 2560),
    "LRU token": functools.partial(layers.generated_token, "lru", 1024),
    "minGRU token": functools.partial(layers.generated_token, "mingru", 1024),
    "SAMU at width 960, token": functools.partial(layers.generated_token, "samu", 960),
}


class Launch(NamedTuple):
    name: str
    bytes: int


def launches(function: Callable[[Any], Any], arguments: Any) -> Iterator[Launch]:
    # Products go to cuBLAS. On a card XLA times that against its own, and large ones mostly do.
    compiled = offline.lower(function, arguments).compile({"xla_gpu_enable_triton_gemm": False})
    results: dict[str, int] = {}
    for name, result, opcode, operands, rest in _INSTRUCTION.findall(
        (compiled.as_text() or "").split("\nENTRY")[1]
    ):
        if opcode in ("while", "conditional"):
            raise ValueError(f"the launches inside {name} can't be counted")
        # The only int8 results are cuBLAS's workspaces.
        results[name] = sum(_bytes(*array) for array in _ARRAY.findall(result) if array[0] != "s8")
        if opcode not in _LAUNCHES_NOTHING:
            read = (results[operand] for operand in set(re.findall(r"%([\w.-]+)", operands)))
            source = re.findall(r'op_name="(.*?)"', rest) or [name]
            yield Launch("/".join(source[0].split("/")[-3:]), results[name] + sum(read))


def _bytes(dtype: str, dimensions: str) -> int:
    bits = 8 if dtype == "pred" else int(re.sub(r"\D", "", dtype))
    return math.prod(int(n) for n in dimensions.split(",") if n) * bits // 8


def count(name: str) -> tuple[dict[str, Any], list[Launch]]:
    program = PROGRAMS[name]()
    arguments = jax.eval_shape(program.make_arguments)
    found = list(launches(program.run, arguments))
    total = sum(launch.bytes for launch in found)
    if name.endswith("token"):
        unit, size = "its bfloat16 weights", sum(x.size for x in jax.tree.leaves(arguments[0]))
    elif name.endswith("model"):
        unit, size = "a layer's input", math.prod(_SHAPE)
    else:
        unit, size = "its input", arguments[1].size
    row = {"program": name, "launches": len(found), "MiB": round(total / _MIB)}
    return row | {"times": round(total / (2 * size), 2), "the size of": unit}, found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--launches", action="store_true", help="lists those of 1 MiB or more")
    parser.add_argument("--skip", help="leaves out the rows with this word")
    options = parser.parse_args()
    offline.use_no_device()
    names = (name for name in PROGRAMS if options.skip not in name.split())
    counts = [count(name) for name in names if all(word in name for word in options.words)]
    if not counts:
        parser.error(f"the rows are: {'; '.join(PROGRAMS)}")
    if options.json:
        print(json.dumps([row for row, _ in counts]))
        return
    print_row(*counts[0][0])
    print_row(*["---"] * len(counts[0][0]))
    for row, found in counts:
        print_row(*row.values())
        for launch in found if options.launches else ():
            if launch.bytes >= _MIB:
                print_row(f"`{launch.name}`", "", round(launch.bytes / _MIB), "", "")


if __name__ == "__main__":
    main()
