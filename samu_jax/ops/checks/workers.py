"""Runs tasks in other processes, because a kernel that faults ruins its process's CUDA context.

Several processes compile at once. Then they use the GPU one at a time, while the others wait.
"""

import collections
import contextlib
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import jax

_SECONDS_TO_PREPARE = 300
_SECONDS_TO_RUN = 60
SHARE_TO_PREPARE = 0.6  # Of the time that is left.
_MOST_PROCESSES = 14  # Each holds about half a gigabyte of the GPU's memory.


class Task(Protocol):
    """Anything that can be pickled."""

    def prepare(self) -> Callable[[], Any]:
        """Compiles, and returns the function that uses the GPU."""
        ...


class Failure(NamedTuple):
    outcome: Literal["crashed", "unavailable"]
    detail: str
    so_far: Any = None  # The task's provisional result, if it had one


class Provisional(NamedTuple):
    """A result that is reported at once, and the step that completes it.

    If the process dies or hangs in that step, the task is not blamed, and is run once more.
    """

    result: Any
    finish: Callable[[], Any] | None


AnyTask = TypeVar("AnyTask", bound=Task)


def default_processes() -> int:
    return max(1, min(_MOST_PROCESSES, len(os.sched_getaffinity(0))))


def run_apart(
    groups: Iterable[Sequence[AnyTask]], processes: int | None = None, seconds: float = math.inf
) -> Generator[tuple[AnyTask, Any], None, None]:
    """Yields each task with its result or its `Failure`. A group shares a process.

    When a process dies, the rest of its group get another. What `seconds` leaves no time for
    is not yielded.
    """
    waiting, deadline = collections.deque(filter(None, groups)), time.monotonic() + seconds
    retried: list[AnyTask] = []
    while waiting and (left := deadline - time.monotonic()) > 0:
        size = min(len(waiting), processes or default_processes())
        # One that compiles slowly must leave the others time to run.
        prepared_by = time.monotonic() + SHARE_TO_PREPARE * left
        with contextlib.ExitStack() as stack:
            workers = [_Worker(waiting.popleft(), stack) for _ in range(size)]
            for worker in workers:
                yield from worker.prepare(prepared_by)
            for worker in workers:
                yield from worker.run(deadline, retried)
                waiting.extend([worker.unfinished] if worker.unfinished else [])


def _environment() -> dict[str, str]:
    """A worker takes only the memory that it needs, and only on this process's first card."""
    changes = {"PYTHONPATH": os.pathsep.join(sys.path), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if jax.default_backend() == "gpu":
        index, visible = jax.local_devices()[0].local_hardware_id, os.getenv("CUDA_VISIBLE_DEVICES")
        changes |= {
            "CUDA_VISIBLE_DEVICES": visible.split(",")[index] if visible else str(index),
            "JAX_CUDA_VISIBLE_DEVICES": "all",
            "JAX_PLATFORMS": "cuda,cpu",  # If it can't have the card, it must not time the CPU.
        }
    return os.environ | changes


class _Worker:
    def __init__(self, tasks: Sequence[Any], stack: contextlib.ExitStack) -> None:
        self.unfinished = list(tasks)
        self._log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        self._pipe, theirs = Pipe()
        # Not `multiprocessing`, which would run the user's main script again.
        script = f"from {__name__} import serve; serve({theirs.fileno()})"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", script],
                env=_environment(),
                pass_fds=[theirs.fileno()],
                stdout=self._log,
                stderr=self._log,
            )
        stack.enter_context(self._pipe)
        stack.callback(self._stop)
        self._send(self.unfinished)

    def prepare(self, deadline: float) -> Iterator[tuple[Any, Failure]]:
        for task in list(self.unfinished):
            if self._pipe.closed or not self._replies_in_time(_SECONDS_TO_PREPARE, deadline):
                break
            if failure := self._receive("unavailable"):
                self.unfinished.remove(task)
                yield task, failure

    def run(self, deadline: float, retried: list[Any]) -> Iterator[tuple[Any, Any]]:
        while self.unfinished and not self._pipe.closed:
            self._send("run the next")
            if not self._replies_in_time(_SECONDS_TO_RUN, deadline):
                break
            result = self._receive("crashed")
            if isinstance(first := result, Provisional):
                if not self._replies_in_time(_SECONDS_TO_RUN, deadline):
                    break
                result = self._receive("unavailable")
                if isinstance(result, Failure) and result.outcome == "unavailable":
                    if self.unfinished[0] not in retried:
                        retried.append(self.unfinished[0])
                        break
                    result = result._replace(so_far=first.result)
            yield self.unfinished.pop(0), result
            if isinstance(result, Failure):
                break
        self._stop()  # Its memory is the next one's.

    def _send(self, message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # The reply then tells of it.
            self._pipe.send(message)

    def _replies_in_time(self, patience: float, deadline: float) -> bool:
        """Waits for a reply. If the deadline comes first, the tasks are dropped with no blame."""
        left = max(0, deadline - time.monotonic())
        if self._pipe.poll(min(patience, left)) or patience < left:
            return True
        self._stop()
        self.unfinished.clear()
        return False

    def _receive(self, outcome: Literal["crashed", "unavailable"]) -> Any:
        detail = "it hung"
        try:
            if self._pipe.poll():
                return self._pipe.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            self._log.seek(0)
            detail = f"its process ended with status {status}: {_brief(self._log.read()[-300:])}"
        self._stop()
        return Failure(outcome, detail)

    def _stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()


def serve(descriptor: int) -> None:
    """A worker's whole life: it reports on preparing each task, and then runs those on request."""
    pipe, ready = Connection(descriptor), []
    for task in pipe.recv():
        try:
            ready.append(task.prepare())
            pipe.send(None)
        except Exception as error:
            pipe.send(Failure("unavailable", _brief(repr(error))))
    for run in ready:
        pipe.recv()
        try:
            result = run()
            if isinstance(result, Provisional) and result.finish:
                pipe.send(result._replace(finish=None))
                result = result.finish()
            pipe.send(result)
        except Exception as error:
            is_full = "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error)
            pipe.send(Failure("unavailable" if is_full else "crashed", _brief(repr(error))))


def _brief(text: str) -> str:
    return " ".join(text.split())[:300]
