"""The `triton` back end: the Triton kernels of `samu_kernels`, imported on first use."""

import dataclasses
import importlib.util
from typing import Any

from samu_jax.ops.backends.base import Backend, Kernels, compute_capability
from samu_jax.ops.requests import Workload


@dataclasses.dataclass(frozen=True)
class Triton(Kernels):
    chunk: int | None = None  # The tokens of a block: 0 for all of them, None to go by the shape

    def __str__(self) -> str:
        return self.name if self.chunk is None else repr(self)

    def settings(self) -> Any:
        import samu_kernels.triton

        return samu_kernels.triton.Triton(self.chunk)

    def unsupported_device(self, device: Any) -> str | None:
        if compute_capability(device):
            return None
        return f"needs an NVIDIA GPU, but JAX's device is {device.device_kind!r}"

    def not_installed(self) -> str | None:
        if importlib.util.find_spec("jax_triton"):
            return super().not_installed()
        return super().not_installed() or "needs the extra: pip install 'samu-jax[triton]'"

    def candidates(self, workload: Workload) -> list[Backend]:
        if workload.is_cell or workload.op == "convolution":
            return []
        return [Triton(chunk) for chunk in (0, 128) if chunk < workload.time]
