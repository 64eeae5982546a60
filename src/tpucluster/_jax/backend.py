"""Watching the TPU backend's start, which is where most TPU jobs fail.

If it raises, the error gains what the doctor knows of this host. If it takes long, the watch asks
who has not reached it. JAX holds its backend lock throughout, so nothing here may call into JAX.

Without ``initialize()`` there is no watch yet, so the hosts meet in the background. They begin when
the backend has started, or sooner if that takes long, so that the missing can be named. The script
never waits for that meeting, and its troubles are nobody's failure.
"""

import contextlib
import re
import socket
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tpucluster import _variables
from tpucluster._detect.resolver import OVERRIDES, Resolver
from tpucluster._detect.slice_list import parse_bounds
from tpucluster._errors import HostsMissingError, Problem, TpuClusterError, add_to_message
from tpucluster._exit import hooks, machine, report
from tpucluster._exit.shell import this_process
from tpucluster._jax import internals, preflight
from tpucluster._log import is_muted, never_failing, warn
from tpucluster._machine.tpu import may_pass
from tpucluster._rollcall.meeting import Meeting
from tpucluster._rollcall.messages import BACKEND, Busy, Release
from tpucluster._rollcall.peer import Status
from tpucluster._rollcall.plan import Plan, make_plan
from tpucluster._settings import Settings
from tpucluster._stacks import note_callers
from tpucluster._threads import HiddenThread, why_no_threads
from tpucluster._values.deadline import Deadline, Progress
from tpucluster._values.text import printable
from tpucluster._watch import messages, text, timing
from tpucluster._watch.computations import Runtime
from tpucluster._watch.loops import ProcessLoop

_BUSY = re.compile("busy|already in use", re.IGNORECASE)
_WISHES = [f"TPUCLUSTER_{name}" for name in ("EXIT_AFTER", "STALL_EXIT", "RETRY_STATUS", "REPORT")]


def start_tpu(
    start: Callable[[], Any],
    where: str,
    watch: ProcessLoop | None,
    background: "BackgroundWatch | None",
) -> Any:
    rank = count = 0
    if background is not None:
        HiddenThread("backend", background.run).start()
    try:
        backend = start() if watch is None else _start_in_sight_of(watch, start)
        with never_failing():
            processes = {device.process_index for device in backend.devices()}
            rank, count = sum(each < backend.process_index() for each in processes), len(processes)
    except Exception as error:
        with never_failing():
            _explain(error, where, background.watch if background else watch)
        raise
    finally:
        with never_failing():
            if background is not None:
                background.backend_ended(rank, count)
    expected = getattr(internals.find("distributed", "global_state"), "num_processes", None) or 1
    if 0 < count < expected:
        warn(
            f"the job has {expected} processes, but the TPU backend has joined only {count} of "
            "them, so these will train by themselves. If the job has several slices, set "
            "MEGASCALE_NUM_SLICES, MEGASCALE_SLICE_ID and MEGASCALE_COORDINATOR_ADDRESS on every "
            "host."
        )
    return backend


def _start_in_sight_of(watch: ProcessLoop, start: Callable[[], Any]) -> Any:
    watch.report_backend(is_starting=True)
    try:
        return start()
    finally:
        watch.report_backend(is_starting=False)


def _explain(error: Exception, where: str, watch: ProcessLoop | None) -> None:
    from tpucluster._doctor.checks import examine_tpu  # A healthy host has no need of it.

    settings, problem = Settings(), Problem.of(error)
    findings = examine_tpu(settings, is_busy=bool(_BUSY.search(problem.cause)))
    causes = "; ".join(found.message for found in findings)
    is_retryable = any(found.retryable for found in findings) or may_pass(problem.cause)
    fixes = "; ".join(dict.fromkeys(found.fix for found in findings if found.fix))
    problem.fix, problem.retryable = fixes, is_retryable
    fix = f"Fix, on {printable(socket.gethostname())}: {fixes}"
    if findings:
        # The doctor's part first, in case libtpu's is too long for the rest to be sent.
        problem.cause = f"{causes}. ({problem.cause})"
        add_to_message(error, f"tpucluster: {causes}. {fix}")
    if watch is not None:
        watch.report_failure(machine.Ending(type(error).__name__, problem, where), messages.BACKEND)
        return
    if findings:
        warn(f"the TPU backend did not start: {causes}. {fix}")  # JAX may go on with the CPU.
    # A data loader that strays onto the TPU is not the job, and must not write its report.
    if not this_process.is_forked and not hooks.is_multiprocessing_child():
        this_process.expect_failure()
        failure = replace(report.Report.of_error(error, report.BACKEND), retryable=is_retryable)
        failure = replace(failure, message=problem.message, fix=fix if findings else "")
        this_process.failed(failure, settings, is_first=True)


class BackgroundWatch:
    """``run`` has a thread of its own. The rest is for the thread that starts the backend."""

    def __init__(self, settings: Settings, runtime: Runtime) -> None:
        self.watch: ProcessLoop | None = None
        self._settings, self._runtime = preflight.in_effect(settings, is_recoverable=False), runtime
        self._timeout = preflight.timeout_of(settings, {})
        self._lock, self._parts = threading.Lock(), contextlib.ExitStack()
        self._is_over = threading.Event()  # The backend's start is.
        self._count, self._is_closed = 0, False
        note_callers()

    def backend_ended(self, rank: int, count: int) -> None:
        """``count`` is 0 if it has failed."""
        is_asked = self._settings.first(*_WISHES) or self._settings.in_kubernetes
        try:
            if count > 1 or (count == 1 and is_asked):
                # Until the hosts have met, the backend's word on this process's place has to do.
                values = dict(zip(OVERRIDES, ("localhost", count, rank), strict=True))
                loop = self._start_loop(plan := make_plan(Resolver(self._settings, values), 0))
                loop.report_backend(is_starting=False)
                if count == 1:
                    loop.attend(Meeting(plan))
                    loop.go_on_alone()
            self._count = count
        finally:
            self._is_over.set()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self.watch is not None:
                self.watch.stop()
            self._parts.close()

    def run(self) -> None:
        with never_failing(), contextlib.suppress(_CalledOffError):
            if self._is_over.wait(timing.SLOW_BACKEND) or not self._meet_while_waiting():
                self._is_over.wait()
                if self._count > 1:
                    self._meet_after_start()

    def is_waiting(self) -> bool:
        """Whether the backend is still starting. It raises once meeting is of no use."""
        if self._is_closed or (self._is_over.is_set() and self._count <= 1):
            raise _CalledOffError
        is_muted.set(self._is_over.is_set())
        return not self._is_over.is_set()

    def _meet_while_waiting(self) -> bool:
        try:
            return self._meet(max(self._timeout - timing.SLOW_BACKEND, timing.GATHERING))
        except TpuClusterError as error:
            if self.is_waiting():
                warn(text.slow_backend(str(Problem.of(error))).text, "slow-backend")
                if isinstance(error, HostsMissingError):
                    self._end_if_asked(error)
            return False

    def _end_if_asked(self, error: HostsMissingError) -> None:
        settings = self._settings
        for name in settings.ending_variables()[:1]:
            rest_of_stall = max(0, (settings.stall_exit or 0) - self._timeout)
            grace = rest_of_stall if settings.exit_after is None else settings.exit_after
            warn(text.ending(grace, name).text, "ending", seconds=round(grace))
            if not self._is_over.wait(grace):
                this_process.grace_ended(report.Report.of_error(error, report.BACKEND))

    def _meet_after_start(self) -> None:
        try:
            self._meet(min(self._timeout, timing.LAST_MEETING))
        except TpuClusterError as error:
            self.is_waiting()
            is_muted.set(False)
            cause = Problem.of(error).message.rstrip(".")
            self._settings.without_ending(f"across hosts, because they could not meet: {cause}")
            if self.watch is not None:
                self.watch.go_on_alone()

    def _meet(self, seconds: float) -> bool:
        """False if libtpu waits for nobody."""
        with Resolver(self._settings, limit=Deadline(seconds)) as resolver:
            if self.is_waiting() and _libtpu_is_alone(resolver):
                return False
            plan = make_plan(resolver, seconds, purpose=BACKEND, watch=True)
        if self.is_waiting() and plan.hello.count == 1:
            return False
        if self._count not in (0, plan.hello.count) or not plan.is_direct:
            raise TpuClusterError(f"{plan} does not fit the TPU backend's processes.")
        loop, meeting = self._start_loop(plan), _QuietMeeting(plan, self)
        loop.attend(meeting)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(meeting.close)
            outcome = meeting.wait()
            if isinstance(outcome, Busy):
                raise TpuClusterError(f"Another job or a doctor is using {plan.coordinator}.")
            if not isinstance(outcome, Release):
                raise meeting.error_for(outcome)
            with self._lock:
                self.is_waiting()
                self._parts.push(on_failure.pop_all())
                loop.released(meeting)
        return True

    def _start_loop(self, plan: Plan) -> ProcessLoop:
        with self._lock:
            if self.watch is None:
                limits = replace(preflight.limits_of(self._settings, {}), has_barrier=False)
                self.watch = ProcessLoop(plan, self._settings, limits, self._runtime)
                self.watch.report_backend(is_starting=True)
                self.watch.start()
                this_process.begin(self._settings, self.watch)
            return self.watch


def background_watch(runtime: Runtime) -> BackgroundWatch | None:
    """For a script on a TPU host that has not called initialize()."""
    with never_failing():
        settings = _variables.without_malformed(Settings())
        _variables.warn_of_misspelt(settings)
        may_meet = settings.roll_call and not why_no_threads()
        if may_meet and settings.watch:
            return BackgroundWatch(settings, runtime)
        settings.without_ending("without the watch")
    return None


class _CalledOffError(Exception):
    pass


class _QuietMeeting(Meeting):
    """It speaks only while the backend waits."""

    def __init__(self, plan: Plan, watch: BackgroundWatch) -> None:
        super().__init__(plan)
        self.progress, self._watch = Progress(first=timing.GATHERING), watch

    def each_turn(self) -> None:
        self._watch.is_waiting()
        super().each_turn()

    def report_wait(self, status: Status) -> None:
        if self._watch.is_waiting() and self.progress.is_due():
            remark = text.slow_backend(f"This one is {self.describe_wait(status).rstrip('.')}.")
            warn(remark.text, remark.kind)


def _libtpu_is_alone(resolver: Resolver) -> bool:
    """It waits for other processes only if its bounds are not all ones, whatever the list says."""
    own = resolver.settings.first("TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS")
    with contextlib.suppress(ValueError):
        bounds = own.value if own else resolver.tpu_env.get("HOST_BOUNDS", "")
        return parse_bounds(bounds) == 1
    return False
