"""The one place that acts on how this process ends. Any thread may call it."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import NoReturn, Protocol

from tpucluster._base import variables
from tpucluster._base.deadline import Deadline
from tpucluster._base.interpreter import is_forked, is_interactive
from tpucluster._base.log import warn
from tpucluster._base.settings import Settings
from tpucluster._base.switches import SUPERVISOR
from tpucluster._base.threads import call_within
from tpucluster._failure import publishing
from tpucluster._failure.failure import EXITS, Failure
from tpucluster._failure.policy import Policy
from tpucluster._failure.policy_variables import policy_of
from tpucluster._failure.report import Report
from tpucluster._watch.exit import channel, hooks, leaving, machine, sys_exit
from tpucluster._watch.exit.describe import describe
from tpucluster._watch.exit.machine import ExitMachine, ExitStage
from tpucluster._watch.exit.supervisor import supervisor

_SIGTERM_SECONDS = 2.0  # Process 0, whose service has the record, can hang.


class Watch(Protocol):
    """What the shell needs of the watch."""

    @property
    def sigterm_time(self) -> str: ...
    def report_failure(self, failure: Failure) -> None: ...
    def report_shutdown(self, in_hand: Failure | None, *, is_idle: bool) -> None: ...
    def report_sigterm(self, time: str) -> None: ...
    def report_of(self, failure: Failure) -> Report: ...
    def say_goodbye(self) -> None: ...
    def stop(self) -> None: ...


class ExitShell:
    """Feeds the exit machine with events, and carries out its actions."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # Around the machine, and never around an action.
        self._machine = ExitMachine(Policy())
        self._settings = Settings({})
        self._hooks = hooks.ExitHooks(self.program_failed, self._exiting)
        self._watch: Watch | None = None
        self._ask_jax_for_sigterm: Callable[[], str] = str
        self._in_hand: BaseException | None = None  # Only while shutdown() holds it anyway.

    @property
    def retry_on(self) -> tuple[str, ...]:
        """Before any bring-up, it is read afresh."""
        settings = self._settings if self._settings.environ else Settings()
        return variables.well_formed(settings).retry_on

    @property
    def may_have_missed_an_error(self) -> bool:
        return self._hooks.may_have_missed_an_error

    def look_for_missed_error(self) -> None:
        self._hooks.look_for_missed_error()

    def begin(self, settings: Settings) -> None:
        """A bring-up has begun. It raises by itself if a variable is malformed."""
        with self._lock:
            self._settings = variables.well_formed(settings)
            self._machine = ExitMachine(policy_of(self._settings))
            self._watch = None
            self._ask_jax_for_sigterm = str
            self._hook_if_needed()

    def expect_failure(self) -> None:
        """Something has failed outside a bring-up. It counts only if it ends the process."""
        settings = Settings()
        if not (self._hooks.is_on or is_forked() or settings.is_surely_disabled):
            self.begin(variables.without_malformed(settings))

    def watch_began(self, settings: Settings, watch: Watch, *, has_barrier: bool) -> None:
        with self._lock:
            self.begin(settings)
            self._watch = watch
            self._machine.watch_began(has_barrier=has_barrier)
            self._hook_if_needed()

    def connected(self, ask_jax_for_sigterm: Callable[[], str]) -> None:
        self._ask_jax_for_sigterm = ask_jax_for_sigterm
        self._step(ExitMachine.connected)

    def left_job(self, watch: Watch | None) -> None:
        """The job with that watch, or without one, is over for this process."""
        if watch is not self._watch:
            return
        supervisor.tell(channel.Left())
        if watch is not None and watch.sigterm_time:
            self.got_sigterm(watch.sigterm_time)
        with self._lock:
            self._machine.left_job()
            self._hook_if_needed()

    def stop(self) -> None:
        self.begin(Settings({}))

    def in_forked_child(self) -> None:
        """Forget the parent's job, which is not the child's to speak for."""
        self._lock = threading.RLock()
        self.stop()

    def first_failure_is(self, failure: Failure | None) -> None:
        self._step(lambda state: state.first_failure_is(failure))

    def publish(self, failure: Failure | None) -> None:
        """Have the report written, or with None removed. A supervisor does so if there is one."""
        policy = self._machine.policy
        if supervisor.tell(channel.ToReport(failure and failure.cut_to_send())):
            return
        if failure is None:
            publishing.retract()
        elif os.environ.get(SUPERVISOR) and publishing.was_written_by_another(policy):
            return  # This process has outlived its supervisor, whose account stands.
        elif self._watch is None:
            publishing.publish(Report.of(failure, policy), policy)
        else:
            publishing.publish(self._watch.report_of(failure), policy)

    def got_sigterm(self, time: str) -> None:
        supervisor.tell(channel.GotSigterm())
        self._step(lambda state: state.got_sigterm(time))

    def program_failed(self, error: BaseException) -> None:
        """``error`` is ending the program. The supervisor hears once the watch has spoken."""
        if self._machine.own is not None or is_interactive():
            return
        failure = describe(error, self.retry_on, is_in_job=self._machine.has_had_watch)
        if failure is None:
            return
        if failure.kind in EXITS:
            self._look_for_sigterm()
        self._step(lambda state: state.program_failed(failure))
        supervisor.tell(channel.ProgramFailed(failure.cut_to_send()))

    def backend_started(self) -> None:
        self._step(ExitMachine.backend_started)

    def will_end(self, at: float) -> None:
        self._step(lambda state: state.will_end(at))

    def time_is_up(self, cause: Failure | None = None) -> None:
        if cause is not None:
            supervisor.tell(channel.ProgramFailed(cause.cut_to_send()))
        self._step(lambda state: state.time_is_up(cause))

    @contextlib.contextmanager
    def shutting_down(self) -> Iterator[None]:
        """Goes around JAX's wait for every other process."""
        is_idle = not hooks.other_working_threads()
        if is_idle and not threading.main_thread().is_alive():
            self._hooks.at_exit()  # An exit handler of the script's may be ahead of ours.
        else:
            self._look_for_sigterm()
        self._in_hand = sys.exc_info()[1]
        try:
            in_hand = None
            if self._in_hand is not None:
                in_hand = describe(self._in_hand, self.retry_on, is_in_hand=True)
            self._step(lambda state: state.shutting_down(in_hand, is_idle=is_idle))
            yield
        finally:
            self._in_hand = None

    def _exiting(self) -> None:
        self._look_for_sigterm()
        self._step(ExitMachine.exiting)
        if self._watch is not None and hooks.skips_exit_handlers():
            self._watch.stop()  # No shutdown() will follow, and the close must not seem a crash.

    def _look_for_sigterm(self) -> None:
        if not (self._machine.has_had_watch or self._has_use_for_status or supervisor.is_there):
            return
        with contextlib.suppress(TimeoutError):
            if time := call_within(_SIGTERM_SECONDS, self._ask_jax_for_sigterm):
                if self._watch is not None:
                    self._watch.report_sigterm(time)
                self.got_sigterm(time)

    def _step(self, event: machine.Event) -> None:
        with self._lock:
            actions = event(self._machine)
        for action in actions:
            self._carry_out(action)

    def _carry_out(self, action: machine.Action) -> None:
        watch = self._watch
        match action:
            case machine.TellOfFailure(failure) if watch:
                watch.report_failure(failure)
            case machine.TellOfShutdown(in_hand, is_idle) if watch:
                watch.report_shutdown(in_hand, is_idle=is_idle)
            case machine.Publish(failure):
                self.publish(failure)
            case machine.SayPreempted(text):
                warn(text, "preempted")
            case machine.SetStatus(status) if hooks.skips_exit_handlers():
                self._end(status)
            case machine.SetStatus(status):
                leaving.set_status(status)
            case machine.EndProcess(at):
                time.sleep(max(0, at - time.monotonic()))
                self._end()

    def _end(self, status: int | None = None) -> NoReturn:
        supervisor.tell(channel.IsEnding())
        was_printed = self._have_error_printed()
        leaving.flush()
        leaving.flush_logs()
        if self._watch is not None:
            self._watch.say_goodbye()
        if not was_printed:
            self._have_error_printed()  # A peer's exit may have caused one.
        own = self._machine.own
        was_interrupted = own is not None and own.error == "KeyboardInterrupt"
        leaving.exit_now(status or self._machine.status, of_sigint=was_interrupted)

    def _have_error_printed(self) -> bool:
        """See to it that an error is printed, if one ends the program or is held in shutdown()."""
        self._hooks.look_for_missed_error()
        if self._machine.own is None:
            in_hand = self._in_hand
            leaving.print_error(in_hand, sys.excepthook)
            return in_hand is not None
        main_thread = threading.main_thread()
        if not Deadline(leaving.PRINT_SECONDS).wait_until(lambda: not main_thread.is_alive()):
            leaving.print_error(hooks.uncaught_exception(), sys.__excepthook__)
        return True

    @property
    def _has_use_for_status(self) -> bool:
        asked = self._settings.first("TPUCLUSTER_RETRY_STATUS", "TPUCLUSTER_REPORT")
        return asked is not None

    def _hook_if_needed(self) -> None:
        if self._machine.stage is ExitStage.WATCHED or self._has_use_for_status:
            sys_exit.wrap()
            self._hooks.start()
        elif self._settings.in_kubernetes:
            self._hooks.start()
        elif self._hooks.is_on:
            self._hooks.stop()
            self._hooks = hooks.ExitHooks(self.program_failed, self._exiting)


this_process = ExitShell()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=this_process.in_forked_child)
