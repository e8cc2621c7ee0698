"""Settings of the whole process, which the commands make. The library leaves them to its caller."""

import ctypes
import importlib.util
import os
import platform

import jax

from samu_jax.paths import cache_folder, user_path

_CACHE_BYTES = 2**30
CACHE_OPTIONS = {  # JAX's default, and ours
    "jax_persistent_cache_min_compile_time_secs": (1.0, 0.0),
    "jax_compilation_cache_max_size": (-1, _CACHE_BYTES),
}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h


def keep_compiled_programs(workdir: str | None) -> None:
    """Turns on JAX's persistent cache, unless the user has chosen for themselves."""
    if jax.config.jax_compilation_cache_dir is not None:
        return
    # Only process 0 would write, and a GPU's autotuner waits for processes that skip compiling.
    if not jax.config.jax_enable_compilation_cache or jax.distributed.is_initialized():
        return
    folder = cache_folder() / "compiled"
    # The cache holds machine code, and a run folder may have come from anyone.
    if not folder.is_absolute() or (
        workdir and folder.resolve().is_relative_to(user_path(workdir).resolve())
    ):
        return
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return  # A read-only home only costs the time to compile.
    if not os.access(folder, os.W_OK):
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    for name, (default, value) in CACHE_OPTIONS.items():
        if name.upper() not in os.environ and getattr(jax.config, name) == default:
            jax.config.update(name, value)


def keep_freed_memory(largest: int = 2**29) -> None:
    """Has glibc reuse blocks of up to `largest` bytes. Call it before JAX starts its threads.

    XLA on a CPU allocates a program's temporaries afresh in each call. By default glibc maps and
    unmaps them, and faulting the pages in again takes a third of an update. Only the main arena
    can keep a block of over 64 MiB, so all threads must share that one. The heap fragments,
    and may hold several such blocks in place of one, so larger ones still go back to the system.
    """
    is_tuned = any(name.startswith("MALLOC_") for name in os.environ)
    is_tuned |= "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if is_tuned or platform.libc_ver()[0] != "glibc" or _may_have_accelerator():
        return
    mallopt = ctypes.CDLL(None).mallopt
    if mallopt(_M_MMAP_THRESHOLD, largest):  # An old glibc refuses more than 32 MiB.
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_TRIM_THRESHOLD, -1)  # Never


def _may_have_accelerator() -> bool:
    """Asking JAX for its devices would start its threads."""
    if jax.config.jax_platforms == "cpu":
        return False
    return any(importlib.util.find_spec(plugin) for plugin in ("jax_plugins", "libtpu"))
