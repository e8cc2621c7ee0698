"""Does jobs one after another, or in several processes that each have their own cores."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.queues import SimpleQueue
from typing import Any

import jax

from samu_jax.errors import UserError
from samu_jax.models import CELLS
from samu_jax.training import process

_CACHE_OPTIONS = "jax_compilation_cache_dir", *process.CACHE_OPTIONS
_SECONDS_TO_CLOSE = 2


@contextlib.contextmanager
def open_workers(count: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Yields a function that works like `map`."""
    if count == 1:
        yield map
        return
    if jax.default_backend() != "cpu" or not hasattr(os, "sched_setaffinity"):
        raise UserError("--jobs shares out CPU cores, on Linux; here it must be 1")
    cores = sorted(os.sched_getaffinity(0))
    if not 1 <= count <= len(cores):
        raise UserError(
            f"--jobs is {count}, but must be from 1 to this machine's {len(cores)} cores"
        )

    try:
        cells = pickle.dumps(CELLS)
    except (pickle.PicklingError, AttributeError) as error:
        raise UserError(
            f"with --jobs, a cell's class must be in a module of its own: {error}"
        ) from error

    context = multiprocessing.get_context("spawn")  # JAX's threads don't survive a fork.
    shares, each = context.SimpleQueue(), len(cores) // count
    for index in range(count):
        shares.put(cores[index * each : (index + 1) * each])
    options = {name: getattr(jax.config, name) for name in _CACHE_OPTIONS}
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(count, context, _start, (shares, options, cells)) as pool:
        try:
            yield pool.map
        except BrokenProcessPool:
            raise UserError("a job was killed, perhaps for memory; try fewer --jobs") from None
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()  # A run can be stopped at any moment, and resumes.
            raise


def _start(shares: SimpleQueue, options: dict[str, Any], cells: bytes) -> None:
    os.sched_setaffinity(0, shares.get())  # Before JAX sizes its thread pool
    process.keep_freed_memory()
    for name, value in options.items():
        jax.config.update(name, value)
    CELLS.update(pickle.loads(cells))  # With those that the user has added
    signal.signal(signal.SIGTERM, _stop)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _stop(*_: object) -> None:
    """Unwinds the run, which closes its simulators, and takes no further job."""
    threading.Timer(_SECONDS_TO_CLOSE, os._exit, [1]).start()
    raise KeyboardInterrupt


def _end_with_parent() -> None:
    """An orphan would keep its run folder locked."""
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os._exit(1)
