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
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

_SECONDS_TO_PREPARE = 300
_SECONDS_TO_RUN = 60
_MOST_PROCESSES = 14  # Each holds about half a gigabyte of the GPU's memory.


class Task(Protocol):
    """Anything that can be pickled."""

    def prepare(self) -> Callable[[], Any]:
        """Compiles, and returns the function that uses the GPU."""
        ...


class Failure(NamedTuple):
    outcome: Literal["crashed", "unavailable"]
    detail: str


AnyTask = TypeVar("AnyTask", bound=Task)


def default_processes() -> int:
    return max(1, min(_MOST_PROCESSES, len(os.sched_getaffinity(0))))


def run_apart(
    groups: Iterable[Sequence[AnyTask]], processes: int | None = None, seconds: float = math.inf
) -> Iterator[tuple[AnyTask, Any]]:
    """Yields each task with its result or its `Failure`. A group shares a process.

    When a process dies, the rest of its group get another. After `seconds` nothing more is yielded.
    """
    waiting, deadline = collections.deque(filter(None, groups)), time.monotonic() + seconds
    with contextlib.suppress(_OutOfTimeError):
        while waiting:
            size = min(len(waiting), processes or default_processes())
            with contextlib.ExitStack() as stack:
                workers = [_Worker(waiting.popleft(), deadline, stack) for _ in range(size)]
                for worker in workers:
                    yield from worker.prepare()
                for worker in workers:
                    yield from worker.run()
                    waiting.extend([worker.unfinished] if worker.unfinished else [])


class _OutOfTimeError(Exception):
    pass


class _Worker:
    def __init__(self, tasks: Sequence[Any], deadline: float, stack: contextlib.ExitStack) -> None:
        self.unfinished, self._deadline = list(tasks), deadline
        self._log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        self._pipe, theirs = Pipe()
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        # Not `multiprocessing`, which would run the user's main script again.
        script = f"from {__name__} import serve; serve({theirs.fileno()})"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", script],
                env=environment,
                pass_fds=[theirs.fileno()],
                stdout=self._log,
                stderr=self._log,
            )
        stack.enter_context(self._pipe)
        stack.callback(self._stop)
        self._send(self.unfinished)

    def prepare(self) -> Iterator[tuple[Any, Failure]]:
        for task in list(self.unfinished):
            if self._pipe.closed:
                break
            if failure := self._receive(_SECONDS_TO_PREPARE, "unavailable"):
                self.unfinished.remove(task)
                yield task, failure

    def run(self) -> Iterator[tuple[Any, Any]]:
        while self.unfinished and not self._pipe.closed:
            self._send("run the next")
            result = self._receive(_SECONDS_TO_RUN, "crashed")
            yield self.unfinished.pop(0), result
            if isinstance(result, Failure):
                break
        self._stop()  # Its memory is the next one's.

    def _send(self, message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # The reply then tells of it.
            self._pipe.send(message)

    def _receive(self, seconds: float, outcome: Literal["crashed", "unavailable"]) -> Any:
        try:
            left = self._deadline - time.monotonic()
            if left > 0 and self._pipe.poll(min(seconds, left)):
                return self._pipe.recv()
            if left < seconds:
                raise _OutOfTimeError
            detail = f"it had not ended after {seconds} s"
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
            pipe.send(run())
        except Exception as error:
            is_full = "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error)
            pipe.send(Failure("unavailable" if is_full else "crashed", _brief(repr(error))))


def _brief(text: str) -> str:
    return " ".join(text.split())[:300]
