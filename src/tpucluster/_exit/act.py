"""The one place that acts on how this process ends: it tells the watch, reports, and exits."""

import atexit
import contextlib
import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable
from typing import NoReturn, Protocol

from tpucluster._errors import ConfigurationError
from tpucluster._exit import report
from tpucluster._exit.decide import Decision, decide
from tpucluster._exit.observe import Ending, Observers
from tpucluster._exit.report import Report
from tpucluster._settings import Settings
from tpucluster._threads import attempt, without_collector

_PRINT_SECONDS = 10.0  # For a script's own excepthook, which may send the exception somewhere.
_FLUSH_SECONDS = 0.5


class Watch(Protocol):
    """This process's side of the watch."""

    first: Report | None

    def report_ending(self, decision: Decision) -> None: ...
    def report_shutdown(self, in_hand: Decision | None, *, is_idle: bool) -> None: ...
    def wait_for_first_failure(self) -> None: ...
    def end_if_asked(self, *, at_once: bool) -> None: ...
    def report_for(self, decision: Decision) -> Report: ...
    def leave(self) -> None: ...


class ThisProcess:
    def __init__(self) -> None:
        self.is_forked = False
        self._observers = Observers(self)
        self._reset(Settings({}))

    def _reset(self, settings: Settings) -> None:
        self.watch: Watch | None = None
        self.first_is_retryable: bool | None = None  # Of a failure that no watch knows of now.
        self._settings = settings
        self._report_for: Callable[[Decision], Report] | None = None  # Once the watch has ended.
        self._ending: Ending | None = None
        self._has_set_status = self._is_exiting = False

    def begin(self, settings: Settings, watch: Watch | None = None) -> None:
        """A bring-up has begun, or has been released to ``watch``."""
        self._reset(settings)
        self.watch = watch
        self._observe_if_needed()

    def expect_failure(self) -> None:
        """Something has failed outside a bring-up. It counts only if it ends the process."""
        settings = Settings()
        is_disabled = settings.flag("TPUCLUSTER_DISABLE", default=False, strict=False)
        if not (self._observers.is_on or self.is_forked or is_disabled):
            self.begin(settings)

    def watch_ended(self, watch: Watch) -> None:
        if watch is self.watch:
            self.watch, first = None, watch.first
            self.first_is_retryable = first.retryable if first else None
            self._report_for = None if first else watch.report_for
            self._observe_if_needed()

    def stop(self) -> None:
        self.begin(Settings({}))

    def in_forked_child(self) -> None:
        """Its parent's job is not its own to speak for."""
        self.stop()
        self.is_forked = True

    def before_shutdown(self) -> None:
        """JAX is about to wait for every other process."""
        if self.watch is None and (status := self._new_status()):
            exit_now(status)  # The barrier would abort the process, with a status of its own.
        if self._observers.main_has_ended.is_set() and _is_only_thread():
            self.exiting()  # An exit handler of the script's has come ahead of ours.
        elif self.watch is not None:
            # Nothing can tell yet whether an exception in hand will be caught.
            in_hand = sys.exc_info()[1]
            decision = None if in_hand is None else self._decide(Ending.by(in_hand))
            self.watch.report_shutdown(decision, is_idle=_is_only_thread())

    def program_ended(self, ending: Ending) -> None:
        if (decision := self._decide(ending)) is None:
            return
        self._ending = ending
        if self.watch is not None:
            self.watch.report_ending(decision)
        elif self._report_for is not None:
            report.publish(self._report_for(decision), self._settings)
        elif decision.our_error is not None and self.first_is_retryable is None:
            failure = Report.of_error(decision.our_error, report.BRING_UP, status=decision.status)
            report.publish(failure, self._settings)

    def exception_printed(self) -> None:
        if self.watch is None and (status := self._new_status()):
            self._has_set_status = True
            raise SystemExit(status)  # From the hook, that sets the status of a normal exit.

    def threads_ended(self) -> None:
        if self.watch is None and (status := self._new_status()):
            atexit._run_exitfuncs()
            exit_now(status)

    def exiting(self) -> None:
        if self.watch is not None and not self._is_exiting:
            self._is_exiting = True
            if self._ending is not None:
                self.watch.wait_for_first_failure()
            self.watch.report_shutdown(None, is_idle=True)
            # JAX's barrier would abort the process, with a status of its own.
            self.watch.end_if_asked(at_once=self._new_status() is not None)

    def skipping_shutdown(self) -> None:
        if self.watch is not None:
            self.watch.leave()

    def end(self, *, retryable: bool, last: Callable[[], None] = lambda: None) -> NoReturn:
        """From another thread, because a variable asks for it. ``last`` runs just before."""
        ending = self._have_ending_printed()
        _flush()
        last()
        ending = ending or self._have_ending_printed()  # A peer's exit may have caused one.
        own = self._decide(ending) if self._ending or _is_exit(ending) else None
        exit_now(own.status if own else self._settings.failure_status(retryable=retryable))

    def _have_ending_printed(self) -> Ending | None:
        """Returns the exception that has ended the main thread, or that it has in hand."""
        self._observers.look_for_uncaught()
        if (ending := self._ending) is not None:
            if not self._observers.main_has_ended.wait(_PRINT_SECONDS):
                _print(ending.error, sys.__excepthook__)
        elif (in_hand := _handled_by_main_thread()) is not None:
            ending = Ending.by(in_hand)
            _print(in_hand, sys.excepthook)
        return ending

    def _decide(self, ending: Ending | None) -> Decision | None:
        first = self.watch.first if self.watch else None
        is_retryable = first.retryable if first else self.first_is_retryable
        return ending and decide(ending, self._retry_status(), is_retryable)

    def _new_status(self) -> int | None:
        decision = None if self._has_set_status else self._decide(self._ending)
        return decision.status if decision and decision.replaces_status else None

    def _retry_status(self) -> int | None:
        with contextlib.suppress(ConfigurationError):  # It must not replace the real error.
            return self._settings.retry_status
        return None

    def _observe_if_needed(self) -> None:
        if self.watch or self._retry_status() or report.is_wanted(self._settings):
            self._observers.start()
        else:
            self._observers.stop()
            self._observers = Observers(self)


def exit_now(status: int) -> NoReturn:
    """Without JAX's exit barrier. Only a variable that the user set leads here."""
    _flush()
    os._exit(status)


def _flush() -> None:
    attempt(lambda: sys.stdout.flush(), _FLUSH_SECONDS)
    attempt(lambda: sys.stderr.flush(), _FLUSH_SECONDS)
    attempt(logging.shutdown, _FLUSH_SECONDS)


def _print(error: BaseException, hook: Callable[..., object]) -> None:
    if isinstance(error, SystemExit):
        if not isinstance(error.code, int | None):
            attempt(lambda: print(error.code, file=sys.stderr), _FLUSH_SECONDS)
    elif not attempt(lambda: hook(type(error), error, error.__traceback__), _PRINT_SECONDS):
        attempt(lambda: traceback.print_exception(error), _FLUSH_SECONDS)


def _is_exit(ending: Ending | None) -> bool:
    return ending is not None and isinstance(ending.error, SystemExit)


def _handled_by_main_thread() -> BaseException | None:
    handled = without_collector(vars(sys)["_current_exceptions"]).get(threading.main_thread().ident)
    error = handled[1] if isinstance(handled, tuple) else handled  # A triple before Python 3.12.
    return error if isinstance(error, BaseException) else None


def _is_only_thread() -> bool:
    """Whether Python would wait for no other thread. Checkpoints are saved on such threads."""
    others = set(threading.enumerate()) - {threading.current_thread()}
    return not any(thread.is_alive() and not thread.daemon for thread in others)


this_process = ThisProcess()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=this_process.in_forked_child)
