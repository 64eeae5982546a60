"""The one place that acts on how this process ends. Any thread may call it."""

import atexit
import contextlib
import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NoReturn

from tpucluster import _variables
from tpucluster._errors import ConfigurationError
from tpucluster._exit import machine, report
from tpucluster._exit.hooks import ExitHooks, describe, uncaught_exception
from tpucluster._exit.machine import Ending, ExitMachine
from tpucluster._old_pythons import wrap_sys_exit
from tpucluster._settings import Settings
from tpucluster._threads import attempt
from tpucluster._values.deadline import Deadline

if TYPE_CHECKING:
    from tpucluster._watch.loops import ProcessLoop

_PRINT_SECONDS = 10.0  # For a script's own excepthook, which may send the exception somewhere.
_PUBLISH_SECONDS = 2.0  # A network file system can hang.
_FLUSH_SECONDS = 0.5
_LOG_FLUSH_SECONDS = 6.0  # Google's handler allows itself 5 s.
_CHILD_SECONDS = 1.0


class ExitShell:
    def __init__(self) -> None:
        self.is_forked = False
        self._lock = threading.RLock()  # Around the machine, and never around an action.
        self._machine, self._settings = ExitMachine(), Settings({})
        self._hooks = ExitHooks(self._step)
        self._watch: ProcessLoop | None = None
        self._in_hand: BaseException | None = None  # Only while shutdown() holds it anyway.

    def begin(self, settings: Settings, watch: "ProcessLoop | None" = None) -> None:
        """A bring-up has begun, or has been released to ``watch``."""
        with self._lock:
            self._machine = ExitMachine(_retry_status(settings))
            self._machine.is_watched = self._machine.was_watched = watch is not None
            self._machine.has_barrier = watch is None or watch.limits.has_barrier
            self._settings, self._watch = settings, watch
            self._hook_if_needed()

    def expect_failure(self) -> None:
        """Something has failed outside a bring-up. It counts only if it ends the process."""
        settings = Settings()
        is_disabled = settings.flag("TPUCLUSTER_DISABLE", default=False, strict=False)
        if not (self._hooks.is_on or self.is_forked or is_disabled):
            self.begin(_variables.without_malformed(settings))

    def connected(self) -> None:
        if self._machine.first is None:
            report.retract()

    def watch_ended(self, watch: "ProcessLoop") -> None:
        with self._lock:
            if watch is self._watch:
                self._machine.is_watched = False
                self._hook_if_needed()

    def stop(self) -> None:
        self.begin(Settings({}))

    def in_forked_child(self) -> None:
        """Its parent's job is not its own to speak for."""
        self._lock, self.is_forked = threading.RLock(), True
        self.stop()

    def failed(self, failure: report.Report, settings: Settings, *, is_first: bool = False) -> None:
        self._settings = settings
        self._step(lambda state: state.failed(failure, is_first=is_first))

    def will_end(self, at: float) -> None:
        with self._lock:
            self._machine.ends_at = at

    def grace_ended(self, cause: report.Report | None = None) -> None:
        self._step(lambda state: state.grace_ended(cause))

    @contextlib.contextmanager
    def shutting_down(self) -> Iterator[None]:
        """Around JAX's wait for every other process."""
        others = set(threading.enumerate()) - {threading.current_thread()}
        is_idle = not any(thread.is_alive() and not thread.daemon for thread in others)
        if is_idle and self._hooks.main_has_ended.is_set():
            self._step(ExitMachine.exiting)  # An exit handler of the script's may be ahead of ours.
        self._in_hand = sys.exc_info()[1]
        try:
            in_hand = self._in_hand and describe(self._in_hand)
            self._step(lambda state: state.shutting_down(in_hand or None, is_idle=is_idle))
            yield
        finally:
            with self._lock:
                self._in_hand = self._machine.in_hand = None

    def _step(self, event: machine.Event) -> None:
        with self._lock:
            actions, watch, settings = event(self._machine), self._watch, self._settings
        for action in actions:
            match action:
                case machine.Tell(ending) if watch:
                    watch.report_failure(ending)
                case machine.TellOfShutdown(in_hand, is_idle) if watch:
                    watch.report_shutdown(in_hand, is_idle=is_idle)
                case machine.Publish(report.Report() as failure):
                    _publish(failure, settings)
                case machine.Publish(Ending() as ending) if watch:
                    _publish(watch.report_of(ending), settings)
                case machine.SetStatus(status):
                    raise SystemExit(status)  # From the excepthook, that is a normal exit.
                case machine.ExitNow(status, runs_exit_handlers):
                    if runs_exit_handlers:
                        atexit._run_exitfuncs()
                    _exit_now(status)
                case machine.LeaveWatch() if watch:
                    watch.stop()
                case machine.End(at):
                    time.sleep(max(0, at - time.monotonic()))
                    self._end()

    def _end(self) -> NoReturn:
        had_ending = self._have_ending_printed()
        _flush()
        if (watch := self._watch) is not None:
            watch.say_goodbye()
        if not had_ending:
            self._have_ending_printed()  # A peer's exit may have caused one.
        with self._lock:
            status = self._machine.status
        _exit_now(status)

    def _have_ending_printed(self) -> bool:
        """Only an exception that ends the program, or that shutdown() holds."""
        self._hooks.look_for_uncaught()
        if self._machine.ending is not None:
            if not self._hooks.main_has_ended.wait(_PRINT_SECONDS):
                _print(uncaught_exception(), sys.__excepthook__)
            return True
        _print(in_hand := self._in_hand, sys.excepthook)
        return in_hand is not None

    def _hook_if_needed(self) -> None:
        settings = self._settings
        is_asked = _retry_status(settings) or settings.text("TPUCLUSTER_REPORT")
        if self._machine.is_watched or is_asked:
            wrap_sys_exit(is_needed=True)
        if self._machine.is_watched or is_asked or settings.in_kubernetes:
            self._hooks.start()
        elif self._hooks.is_on:
            self._hooks.stop()
            self._hooks = ExitHooks(self._step)


def _retry_status(settings: Settings) -> int | None:
    with contextlib.suppress(ConfigurationError):  # It must not replace the real error.
        return settings.retry_status
    return None


def _publish(failure: report.Report, settings: Settings) -> None:
    attempt(lambda: report.publish(failure, settings), _PUBLISH_SECONDS)


def _exit_now(status: int) -> NoReturn:
    """Without JAX's exit barrier. Only a variable that the user set leads here."""
    _flush()
    attempt(_end_daemon_children, 2 * _CHILD_SECONDS)
    os._exit(status)


def _end_daemon_children() -> None:
    """As at Python's own exit. One that was forked has inherited JAX's deafness to SIGTERM."""
    module, patience = sys.modules.get("multiprocessing"), Deadline(_CHILD_SECONDS)
    children = [child for child in module.active_children() if child.daemon] if module else []
    for child in children:
        child.terminate()
    for child in children:
        child.join(patience.remaining())
        child.kill()


def _flush() -> None:
    attempt(lambda: sys.stdout.flush(), _FLUSH_SECONDS)
    attempt(lambda: sys.stderr.flush(), _FLUSH_SECONDS)
    attempt(logging.shutdown, _LOG_FLUSH_SECONDS)


def _print(error: BaseException | None, hook: Callable[..., object]) -> None:
    if isinstance(error, SystemExit):
        if not isinstance(error.code, int | None):
            attempt(lambda: print(error.code, file=sys.stderr), _FLUSH_SECONDS)
    elif error is not None and not attempt(
        lambda: hook(type(error), error, error.__traceback__), _PRINT_SECONDS
    ):
        attempt(lambda: traceback.print_exception(error), _FLUSH_SECONDS)


this_process = ExitShell()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=this_process.in_forked_child)
