"""Lets plain Python build a Triton kernel, so that it can share its equations with Mosaic GPU.

Triton compiles a function's source, and takes no closures or classes. But it *runs* its builtins
while it compiles, as JAX runs a traced function. So the kernel is a loop around one builtin, in
which tensors are wrapped as `Value`s.
"""

import functools
from collections.abc import Callable
from typing import Any

import triton.language as tl

from samu_kernels import arithmetic


class Value:
    """A tensor, and the compiler's state, which each of Triton's operations must be handed."""

    def __init__(self, tensor: Any, compiler: dict[str, Any]) -> None:
        self.tensor, self._compiler = tensor, compiler

    def call(self, builtin: Callable[..., Any], *operands: Any, **options: Any) -> Any:
        tensors = (x.tensor if isinstance(x, Value) else x for x in operands)
        result = builtin(*tensors, **options, _semantic=self._compiler["_semantic"])
        return Value(result, self._compiler)

    def astype(self, dtype: Any) -> Any:
        return self.call(tl.cast, self, dtype)

    def sum_lanes(self) -> Any:
        generator = self._compiler["_generator"]
        return self.call(tl.reduce, self, 0, tl.standard._sum_combine, _generator=generator)

    def __abs__(self) -> Any:
        return self.call(tl.abs, self)


def _operator(name: str) -> Callable[..., Any]:
    # Looked up late, since Triton's interpreter replaces them.
    return lambda self, *others: self.call(getattr(tl.tensor, name), self, *others)


for _name in "add radd sub rsub mul rmul floordiv mod neg and or eq lt gt".split():  # noqa: SIM905
    setattr(Value, f"__{_name}__", _operator(f"__{_name}__"))

_PRIMITIVES: dict[Any, Callable[..., Any]] = {
    arithmetic.exp2: lambda x: x.call(tl.exp2, x),
    arithmetic.rsqrt: lambda x: x.call(tl.rsqrt, x),
    arithmetic.full_like: lambda x, fill: x.call(tl.full, list(x.tensor.shape), fill, tl.float32),
    arithmetic.maximum: lambda x, y: x.call(tl.maximum, x, y, tl.PropagateNan.ALL),
    arithmetic.minimum: lambda x, y: x.call(tl.minimum, x, y, tl.PropagateNan.ALL),
    arithmetic.select: lambda flag, x, y: flag.call(tl.where, flag, x, y),
}
for _primitive, _function in _PRIMITIVES.items():
    _primitive.register(Value, _function)


def builtin(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a builtin of a function that takes `Value`s and returns a tuple of them."""

    def run(*arguments: Any, _semantic: Any = None, _generator: Any = None) -> Any:
        wrap = functools.partial(_wrapped, {"_semantic": _semantic, "_generator": _generator})
        return tuple(value.tensor for value in function(*map(wrap, arguments)))

    setattr(run, tl.core.TRITON_BUILTIN, True)
    return run


def _wrapped(compiler: dict[str, Any], x: Any) -> Any:
    if isinstance(x, tl.tuple | tuple):
        return tuple(_wrapped(compiler, each) for each in x)
    if isinstance(x, tl.constexpr):
        return x.value
    return Value(x, compiler) if isinstance(x, tl.tensor) else x
