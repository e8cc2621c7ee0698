"""The implementations of a scan, by name and with settings."""

import dataclasses
import importlib.util
import typing
from typing import Any, Literal

import jax

Name = Literal["auto", "reference", "xla", "associative", "pallas", "pallas_interpret", "triton"]
IMPLEMENTATIONS: tuple[Name, ...] = typing.get_args(Name)

_FIRST_JAX_WITH_KERNELS = (0, 11)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Pallas:
    """The Mosaic GPU kernels with settings: pass one as `implementation`.

    `Pallas()` is `"pallas"`. A setting that is left as None follows from the shape.

    Attributes:
        schedule: "serial" gives each block a whole sequence. "chunked" splits time between
            blocks, in three launches. "joined" splits it within clusters of blocks, in one.
        chunk: The tokens of a block, in the chunked schedule: 8, 16, 32 or a larger power of two.
        time_tile: The tokens that a block copies at once: 8, 16, 32 or 64.
        mode_tile: The modes or real channels of a scan's block: 128 or 256.
        step_tile: Those of a block of a cell's one-launch step: 16, 32 or 64.
        fused: Whether a cell does its matrix products and its recurrence in one launch, when it
            is not being differentiated.
        interpret: Runs the kernels in JAX's GPU interpreter, on any machine.
    """

    schedule: Literal["serial", "chunked", "joined"] | None = None
    chunk: int | None = None
    time_tile: int | None = None
    mode_tile: int | None = None
    step_tile: int | None = None
    fused: bool | None = None
    interpret: bool = False

    def __repr__(self) -> str:
        given = (f for f in dataclasses.fields(self) if getattr(self, f.name) != f.default)
        return f"Pallas({', '.join(f'{f.name}={getattr(self, f.name)!r}' for f in given)})"

    def __post_init__(self) -> None:
        choices: dict[str, tuple[Any, ...]] = {
            "schedule": ("serial", "chunked", "joined"),
            "time_tile": (8, 16, 32, 64),
            "mode_tile": (128, 256),
            "step_tile": (16, 32, 64),
            "fused": (True, False),
            "interpret": (True, False),
        }
        for name, allowed in choices.items():
            value = getattr(self, name)
            if value is not None and not (value in allowed and type(value) is type(allowed[0])):
                raise ValueError(f"{name} is {value!r}, but must be one of {allowed}")
        if self.chunk is None:
            return
        if self.schedule not in (None, "chunked"):
            raise ValueError(f"chunk is {self.chunk}, but the {self.schedule} schedule has none")
        least = self.time_tile or 8
        if not isinstance(self.chunk, int) or self.chunk < least or self.chunk.bit_count() != 1:
            raise ValueError(f"chunk is {self.chunk!r}, but must be a power of two from {least} up")


Implementation = Name | Pallas


def checked(implementation: Implementation | str) -> Implementation:
    """Returns a name, or for the Mosaic GPU kernels always a `Pallas`.

    Raises:
        ValueError: If the name is unknown, or cannot run on this JAX.
    """
    if not isinstance(implementation, Pallas) and implementation not in IMPLEMENTATIONS:
        raise ValueError(
            f"implementation {implementation!r} is not one of {', '.join(IMPLEMENTATIONS)}"
        )
    if implementation in ("pallas", "pallas_interpret"):
        implementation = Pallas(interpret=implementation == "pallas_interpret")
    implementation = typing.cast(Implementation, implementation)
    if is_kernel(implementation) and not jax_has_kernels():
        raise ValueError(
            f"implementation {name_of(implementation)!r} needs jax 0.11 or later, and so Python "
            f"3.12 or later; this is jax {jax.__version__}"
        )
    if not is_installed(implementation):
        raise ValueError("implementation 'triton' needs the extra: pip install 'samu-jax[triton]'")
    return implementation


def jax_has_kernels() -> bool:
    return jax.__version_info__ >= _FIRST_JAX_WITH_KERNELS


def is_installed(implementation: Implementation) -> bool:
    return implementation != "triton" or importlib.util.find_spec("jax_triton") is not None


def name_of(implementation: Implementation) -> Name:
    if isinstance(implementation, Pallas):
        return "pallas_interpret" if implementation.interpret else "pallas"
    return implementation


def is_kernel(implementation: Implementation) -> bool:
    return name_of(implementation) in ("pallas", "pallas_interpret", "triton")


def kernel_backend(implementation: Implementation) -> Any:
    """The `samu_kernels` back end. It is imported here, so that other users never load it."""
    if isinstance(implementation, Pallas):
        from samu_kernels.mosaic import Mosaic

        p = implementation
        return Mosaic(p.schedule, p.chunk, p.time_tile, p.mode_tile, p.interpret)
    from samu_kernels.triton import Triton

    return Triton()
