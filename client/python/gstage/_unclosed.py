"""What becomes of a reader that its program never closes.

One that is dropped in the middle of a run may be the victim of an exception that is still on its
way up, or the program may just have seen enough. So it is closed a moment later, or at the exit,
and as a failed reader only if there has been an uncaught exception by then.
"""

import atexit
import contextlib
import sys
import threading
import weakref

from . import _native
from ._open_step import OpenStep

_SETTLE_SECONDS = 1.0
_dropped: set["Connection"] = set()
_is_exiting = False


def _last_uncaught() -> object:
    return getattr(sys, "last_value", None)


class Connection:
    """A reader's handle. `gather` has to outlive it, and is None unless closing is collective."""

    def __init__(self, handle: int, lock: "threading.RLock", gather: object) -> None:
        self.handle, self._lock, self._gather = handle, lock, gather
        self.is_in_run = False
        self.step: weakref.ref[OpenStep] | None = None

    def leave_step(self) -> None:
        step = self.step() if self.step else None
        if step is not None:
            step.leave()

    def _take(self) -> int:
        """At exit, a daemon thread can still be inside a call. The handle is then left to it.

        If such a thread is between two calls, its next one has to fail.
        """
        if not self._lock.acquire(blocking=False):
            return 0
        self.leave_step()
        handle, self.handle = self.handle, 0
        self._lock.release()
        _dropped.discard(self)
        return handle

    def close(self, failed: bool) -> None:
        _native.reader_close(self._take(), failed)

    def close_at_exit(self) -> None:
        _native.reader_close_at_exit(self._take())

    def forget(self) -> None:
        if not self.is_in_run or self._gather:
            self.close(False)
        elif _is_exiting:
            self.close_at_exit()
        else:
            _dropped.add(self)
            before = _last_uncaught()
            timer = threading.Timer(
                _SETTLE_SECONDS, lambda: self.close(_last_uncaught() is not before)
            )
            timer.daemon = True
            with contextlib.suppress(RuntimeError):  # The interpreter is shutting down.
                timer.start()


@atexit.register
def _close_dropped() -> None:
    global _is_exiting  # noqa: PLW0603
    _is_exiting = True
    for each in list(_dropped):
        each.close_at_exit()
