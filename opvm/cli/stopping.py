"""Ctrl-C and SIGTERM end the program within two seconds, wherever it is.

Every command is safe to kill, so one that is slow to unwind is not waited for.
"""

import atexit
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_TO_UNWIND_S, _TO_END_S = 1.2, 1.7


class Stop:
    def __init__(self, say: Callable[[], object]) -> None:
        self.status = 0  # once a signal has come, the exit status that shells expect for it
        self._say, self._is_said = say, threading.Lock()
        self._sentinel: tuple[int, int] | None = None  # its process, and our end of the pipe to it

    def listen(self) -> None:
        """For the program's own process, before it starts a thread."""
        atexit.register(self._at_exit)  # registered first, it runs last
        if hasattr(os, "fork"):
            with suppress(OSError):  # no process to spare
                self._post_sentinel()
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._on_signal)

    def say_once(self) -> None:
        if self._is_said.acquire(blocking=False):
            self._say()

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        if self.status:
            return
        self.status = 128 + number
        sys.unraisablehook = lambda _: None  # what the interruption breaks is no news
        threading.excepthook = lambda _: None
        timer = threading.Timer(_TO_UNWIND_S, self._end)
        timer.daemon = True
        timer.start()
        raise KeyboardInterrupt

    def _at_exit(self) -> None:
        """Unloading torch can take seconds, and no timer runs meanwhile."""
        if self.status and self._is_said.locked():
            self._end()
        self._dismiss_sentinel()

    def _end(self) -> None:
        try:
            processes = sys.modules.get("multiprocessing.process")  # an import could wait for the stuck main thread
            for worker in processes.active_children() if processes else ():
                worker.kill()
                worker.join()
            self.say_once()
            self._dismiss_sentinel()
        finally:
            os._exit(self.status)

    def _post_sentinel(self) -> None:
        """While native code holds the interpreter, no handler or thread of ours runs. Another process does."""
        program, (their_end, our_end) = os.getpid(), os.pipe()
        if (sentinel := os.fork()) == 0:
            try:
                os.close(our_end)
                _stand_guard(their_end, program)
            finally:
                os._exit(0)
        os.close(their_end)
        os.set_blocking(our_end, False)
        signal.set_wakeup_fd(our_end, warn_on_full_buffer=False)  # each signal's number is written there at once
        self._sentinel = sentinel, our_end
        os.register_at_fork(after_in_child=self._leave_to_parent)

    def _dismiss_sentinel(self) -> None:
        if self._sentinel:
            (sentinel, _), self._sentinel = self._sentinel, None
            with suppress(OSError):
                os.kill(sentinel, signal.SIGKILL)
                os.waitpid(sentinel, 0)

    def _leave_to_parent(self) -> None:
        """A signal to a forked worker is not one to the program."""
        if self._sentinel:
            (_, our_end), self._sentinel = self._sentinel, None
            signal.set_wakeup_fd(-1)
            os.close(our_end)
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_DFL)


def _stand_guard(pipe: int, program: int) -> None:
    """Until the pipe closes with the program."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    deadline = None
    while select.select([pipe], [], [], deadline and max(deadline - time.monotonic(), 0))[0]:
        if not (numbers := os.read(pipe, 64)):
            return
        if not deadline and any(number in numbers for number in _SIGNALS):
            deadline = time.monotonic() + _TO_END_S
    if os.getppid() == program:
        os.kill(program, signal.SIGKILL)
