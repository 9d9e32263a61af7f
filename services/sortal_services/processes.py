"""How processes end: children cannot outlive their parent, and a server stops when asked."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

# The pipe closes however the parent ends, even by SIGKILL, and the shell then ends the child's group.
_WATCHDOG = 'trap "" INT TERM HUP; read _; kill -s KILL -- "-$0"'
# For a process that serves a model.
ONE_THREAD = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "TOKENIZERS_PARALLELISM": "false",
}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Child:
    def __init__(self, command: Sequence[str], **popen_options: Any) -> None:
        # In its own session, so Ctrl-C reaches only the parent, which stops things in order.
        self.process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, start_new_session=True, **popen_options
        )
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, str(self.process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def run_only_when_idle(self) -> None:
        """As far as the system allows."""
        pid = self.process.pid
        with suppress(OSError, AttributeError):  # all but the first are Linux's
            os.setpriority(os.PRIO_PROCESS, pid, 19)
            os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))
            Path(f"/proc/{pid}/autogroup").write_text("19")  # sessions share the processor equally otherwise

    def stop(self, patience_seconds: float = 0) -> int:
        """SIGTERM, then SIGKILL when patience runs out. Returns the exit status."""
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)
        try:
            self.process.wait(patience_seconds)
        except subprocess.TimeoutExpired:
            self.process.kill()
        status = self.process.wait()
        self._watchdog.kill()
        with self._watchdog:
            return status


def python_child(module: str, environment: Mapping[str, str]) -> tuple[Connection, Child]:
    """Runs `module`, whose one argument is the number of its end of the connection.

    multiprocessing's own spawn would run the user's main script again.
    """
    connection, far_end = Pipe()
    with far_end:
        command = [sys.executable, "-P", "-m", module, str(far_end.fileno())]
        # Whatever a library prints must not get among the results on standard output.
        return connection, Child(
            command, pass_fds=[far_end.fileno()], env={**os.environ, **environment}, stdout=2
        )


def settle_memory() -> None:
    """For our own process, once started. The collector would take a sixth of its time, going over the same objects."""
    gc.freeze()
    gc.set_threshold(20_000)
    # Keep a batch's buffers on the heap; glibc would otherwise fault their pages in again for every batch.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def run_until_stopped(serving: Coroutine[Any, Any, None]) -> None:
    """Ctrl-C and SIGTERM cancel it."""
    import asyncio  # which no compute process needs

    async def until_cancelled() -> None:
        task = asyncio.create_task(serving)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(until_cancelled())


@contextmanager
def until_stopped() -> Iterator[None]:
    """For a command that runs until it is told to stop: Ctrl-C and SIGTERM are then its normal end."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
