"""What the kernels are timed beside, as `workers.Task`s: a copy, and other packages' scans."""

import importlib
import importlib.util
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from floor import floor_bytes

from samu_jax.calibration import Workload
from samu_jax.ops.checks import timing

# Each one's module and function. All run `h = a h + b` on given decays, and compute no gates.
PEERS = {
    "accelerated-scan warp": ("accelerated_scan.warp", "scan"),
    "accelerated-scan triton": ("accelerated_scan.scalar", "scan"),
    "fla chunk": ("fla.ops.hgrn", "chunk_hgrn"),
    "fla recurrent": ("fla.ops.hgrn", "fused_recurrent_hgrn"),
}
_CHECKED_TOKENS = 32


class Copy(NamedTuple):
    """The floor: one kernel that reads half of the workload's fewest bytes, and writes as many."""

    workload: Workload
    training: bool

    def prepare(self) -> Callable[[], timing.Timing]:
        words = floor_bytes(self.workload, self.training) // 8
        make = jax.jit(lambda: jax.random.bits(jax.random.key(0), (words,))).lower().compile()
        copy = jax.jit(jnp.invert).lower(make.out_info).compile()
        return lambda: timing.measure(copy, make())


def installed_peers() -> list[str]:
    found = importlib.util.find_spec
    return [name for name, (module, _) in PEERS.items() if found(module.split(".")[0])]


class Peer(NamedTuple):
    """A PyTorch scan over as many real states, in the layout that it prefers."""

    name: str
    workload: Workload
    training: bool

    def prepare(self) -> Callable[[], timing.Timing]:
        self._check(*self._arguments())  # The first call also compiles and tunes.
        self._torch().cuda.empty_cache()
        return self._measure

    @staticmethod
    def _torch() -> Any:
        return importlib.import_module("torch")

    @property
    def _is_fla(self) -> bool:
        """It takes [batch, time, width] and log decays; the other has time last, and decays."""
        return self.name.startswith("fla")

    def _arguments(self) -> tuple[Any, ...]:
        torch, (_, dtype, batch, time, width, *_) = self._torch(), self.workload
        shape = (batch, time, width) if self._is_fla else (batch, width, time)
        options = {
            "dtype": getattr(torch, dtype),
            "device": "cuda" if torch.cuda.is_available() else "cpu",
        }
        write, cotangent = (torch.randn(shape, **options) for _ in range(2))
        log_decay = -torch.rand(shape, **options)
        decay = log_decay if self._is_fla else log_decay.exp()
        return write.requires_grad_(self.training), decay.requires_grad_(self.training), cotangent

    def _run(self, write: Any, decay: Any, cotangent: Any) -> Any:
        module, function = PEERS[self.name]
        scan = getattr(importlib.import_module(module), function)
        states = scan(write, decay)[0] if self._is_fla else scan(decay, write)
        if self.training:
            self._torch().autograd.grad(states, (write, decay), cotangent)
        return states

    def _check(self, write: Any, decay: Any, cotangent: Any) -> None:
        arrays = self._run(write, decay, cotangent), write, decay
        tokens = (
            x.detach().movedim(1 if self._is_fla else 2, 0)[:_CHECKED_TOKENS].float()
            for x in arrays
        )
        expected = 0
        for state, b, a in zip(*tokens, strict=True):
            expected = (a.exp() if self._is_fla else a) * expected + b
            self._torch().testing.assert_close(state, expected, atol=0.2, rtol=0.05)

    def _measure(self) -> timing.Timing:
        """As `timing.measure` does, through PyTorch's own use of the same profiler."""
        torch, sets = self._torch(), [self._arguments()]
        copies = timing.copies_to_rotate(sum(x.nbytes for x in sets[0][: 2 + self.training]))
        sets += [self._arguments() for _ in range(copies - 1)]
        device = "CUDA" if torch.cuda.is_available() else "CPU"
        torch.get_device_module().synchronize()
        with torch.profiler.profile(
            activities=[getattr(torch.profiler.ProfilerActivity, device)]
        ) as profile:
            for arguments in itertools.islice(itertools.cycle(sets), timing.CALLS):
                self._run(*arguments)
                torch.get_device_module().synchronize()
        kernels = [e.time_range for e in profile.events() if e.device_type.name == device]
        durations = [span.elapsed_us() for span in sorted(kernels, key=lambda span: span.start)]
        return timing.from_kernel_times(durations, timing.CALLS)
