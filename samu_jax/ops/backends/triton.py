"""The `triton` back end: the Triton kernels of `samu_kernels`, imported on first use."""

import dataclasses
import importlib.util
from typing import Any

from samu_jax.ops.backends.base import Backend, Kernels, compute_capability
from samu_jax.ops.requests import Workload


@dataclasses.dataclass(frozen=True)
class Triton(Kernels):
    def settings(self) -> Any:
        import samu_kernels.triton

        return samu_kernels.triton.Triton()

    def unsupported_device(self, device: Any) -> str | None:
        if compute_capability(device):
            return None
        return f"needs an NVIDIA GPU, but JAX's device is {device.device_kind!r}"

    def not_installed(self) -> str | None:
        if importlib.util.find_spec("jax_triton"):
            return super().not_installed()
        return super().not_installed() or "needs the extra: pip install 'samu-jax[triton]'"

    def candidates(self, workload: Workload) -> list[Backend]:
        return [] if workload.is_cell or workload.op == "convolution" else [self]
