"""Noticing how this process ends, and telling the watch.

No one hook sees every ending. ``sys.excepthook`` is the earliest, but libraries replace it. Python
also leaves the exception in ``sys.last_value``, which is looked at before it waits for other
threads, and again at exit, ahead of JAX's barrier. An exception that is on its way through
``finally: shutdown()`` meets that barrier before any of them. None sees the status of ``sys.exit``.
"""

import atexit
import contextlib
import dis
import logging
import os
import sys
import threading
from collections.abc import Iterator
from types import TracebackType

from tpucluster._errors import ConfigurationError, Problem, TpuClusterError
from tpucluster._settings import Settings
from tpucluster._watch import child_process, ending, location, messages, report
from tpucluster._watch.watcher import Watcher

_MAX_CAUSES = 10


class LastWords:
    def __init__(self) -> None:
        self.watcher: Watcher | None = None
        self.retry_status: int | None = None
        self.first_was_retryable: bool | None = None  # Of a failure that has no watcher any more.
        self.is_forked = False
        self._previous_hook = sys.excepthook
        self._is_chained = self._is_registered = self._has_left_status_to_python = False
        self._fatal: BaseException | None = None
        self._expected: TpuClusterError | None = None

    def listen(self, watcher: Watcher | None, status: int | None) -> None:
        self.watcher, self.retry_status = watcher, status
        self.first_was_retryable = self._fatal = None
        if watcher is not None or status is not None:
            self._install_hooks()

    def expect(self, error: TpuClusterError) -> None:
        """Report ``error`` only if it ends the process, since a script may be just probing."""
        settings = Settings()
        is_disabled = settings.flag("TPUCLUSTER_DISABLE", default=False, strict=False)
        if self.watcher is not None or self.is_forked or is_disabled:
            return
        with contextlib.suppress(ConfigurationError):  # It must not replace ``error``.
            self.retry_status = settings.retry_status
        if self.retry_status is not None or report.is_wanted(settings):
            self._expected = error
            self._install_hooks()

    def _install_hooks(self) -> None:
        if not self._is_chained:
            self._is_chained, self._previous_hook, sys.excepthook = True, sys.excepthook, self._hook
        if child_process.is_child():
            child_process.on_uncaught_exception(self._caught_by_multiprocessing)
        if not self._is_registered:
            self._is_registered = True
            atexit.register(self._at_exit)  # Later than JAX's, and so run before it.
            with contextlib.suppress(AttributeError, RuntimeError):
                threading._register_atexit(self._before_threads_end)  # type: ignore[attr-defined]

    def forget(self, watcher: Watcher | None) -> None:
        """That watch has ended."""
        if watcher is not None and watcher is self.watcher:
            self.watcher = None
            self.first_was_retryable = watcher.first.retryable if watcher.first else None
        if self.watcher is None and self.retry_status is None and sys.excepthook == self._hook:
            self._is_chained, sys.excepthook = False, self._previous_hook

    def in_forked_child(self) -> None:
        """Its parent's job is not its own to speak for."""
        self.watcher = self.retry_status = self._expected = None
        self.is_forked = True

    def before_shutdown(self) -> None:
        """JAX is about to wait for every other process."""
        with self._guarded():
            error = sys.exc_info()[1]
            if isinstance(error, Exception) and _is_passing_through(error):
                self._report(error)
            self._finish()
            if not threading.main_thread().is_alive():  # Else the script has more to do.
                self._exit_if_asked()

    def _hook(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        with self._guarded():
            if _is_fatal(error):
                self._report(error)
        self._previous_hook(kind, error, trace)
        status = None
        with self._guarded():
            status = self._status() if self._fatal is error else None
        if status is not None and self.watcher is None:
            self._has_left_status_to_python = True
            raise SystemExit(status)  # From this hook, that sets the status of a normal exit.

    def _look_at_last_exception(self) -> None:
        with self._guarded():
            error = getattr(sys, "last_value", None)
            if isinstance(error, BaseException) and _is_fatal(error):
                self._report(error)

    def _caught_by_multiprocessing(self, error: BaseException) -> None:
        with self._guarded():
            self._report(error)

    def _before_threads_end(self) -> None:
        if self.is_forked and child_process.is_child():  # It skips atexit, and so shutdown().
            self._at_exit()
            if self.watcher is not None:
                with self._guarded():
                    self.watcher.leave()
        else:
            self._look_at_last_exception()

    def _at_exit(self) -> None:
        with self._guarded():
            self._finish()
            self._exit_if_asked()

    def _finish(self) -> None:
        self._look_at_last_exception()
        if self._fatal is None and self.watcher is not None:
            self.watcher.state = messages.FINISHED
            self.watcher.report_finish()
        elif self.watcher is not None:
            self.watcher.wait_for_first_failure()

    def _exit_if_asked(self) -> None:
        status = self._status()
        if self.watcher is not None:
            self.watcher.end_if_asked(status)
        if status is not None and not self._has_left_status_to_python:
            ending.exit_now(status)  # JAX's barrier would abort, with a status of its own.

    def _report(self, error: BaseException) -> None:
        if self._fatal is None:
            self._fatal = error
            if self.watcher is not None:
                self.watcher.state = messages.FAILED
                problem = Problem.of(error)
                self.watcher.report_failure(
                    messages.RAISED, error, problem, location.of_exception(error)
                )
            elif self._expected is not None and self._expected in _causes(error):
                report.publish(report.Report.of_error(self._expected, report.BRING_UP), Settings())

    def _status(self) -> int | None:
        """TPUCLUSTER_RETRY_STATUS, if this process is ending on a retryable failure."""
        if self._fatal is None:
            return None
        retryable = self.first_was_retryable
        if self.watcher is not None:
            self.watcher.wait_for_first_failure()
            retryable = self.watcher.first.retryable if self.watcher.first else None
        if retryable is None:
            retryable = any(
                isinstance(e, TpuClusterError) and e.retryable for e in _causes(self._fatal)
            )
        return self.retry_status if retryable else None

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            logging.getLogger("tpucluster").exception("tpucluster: the watch broke down")


def _is_fatal(error: BaseException) -> bool:
    """Whether it is ending the process, unlike one that a prompt or a test runner has caught."""
    is_interactive = hasattr(sys, "ps1") or sys.flags.inspect
    if is_interactive or (trace := error.__traceback__) is None:
        return False
    caller = trace.tb_frame.f_back
    return caller is None or caller.f_globals.get("__name__") == "tpucluster._scripts"


def _is_passing_through(error: BaseException) -> bool:
    """Whether the block that is handling it will raise it again, as ``finally`` and ``with`` do."""
    if error.__traceback__ is None:
        return False
    frame = error.__traceback__.tb_frame
    rest = (
        each.opname for each in dis.get_instructions(frame.f_code) if each.offset > frame.f_lasti
    )
    ends = (name for name in rest if name in ("POP_EXCEPT", "RERAISE", "RAISE_VARARGS"))
    return next(ends, "POP_EXCEPT") != "POP_EXCEPT"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_MAX_CAUSES):
        if error is not None:
            yield error
            error = error.__cause__


last_words = LastWords()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=last_words.in_forked_child)
