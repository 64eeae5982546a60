"""The meeting of hosts that start the TPU backend without ``initialize()``.

They meet once the backend has started, to compare what they run, or sooner if that takes long, so
that the missing can be named. Its troubles are nobody's failure. Without the watch, the backend's
start waits a moment for the meeting and then calls it off, so that nothing is left running.
"""

import contextlib
import threading
from collections.abc import Callable

from tpucluster._base import variables
from tpucluster._base.deadline import Deadline
from tpucluster._base.log import Progress, is_muted, never_failing
from tpucluster._base.settings import Settings
from tpucluster._base.switches import WATCH
from tpucluster._base.threads import HiddenThread, why_no_threads
from tpucluster._bringup import backend, internals, preflight, slow_backend
from tpucluster._bringup.observer import BackendPlace, Observer
from tpucluster._bringup.rollcall.meeting import Meeting
from tpucluster._bringup.rollcall.messages import Busy, Purpose, Release
from tpucluster._bringup.rollcall.peer import Status
from tpucluster._bringup.rollcall.plan import Plan, job_key, make_plan, with_inventory
from tpucluster._compare.messages import Compared
from tpucluster._detect.parsers import parse_bounds
from tpucluster._detect.resolver import Resolver
from tpucluster._errors import Problem, TpuClusterError
from tpucluster._host.own_code import note_callers

# Once the backend has started every host is there, so they try to meet for no longer than this.
_UNWATCHED_SECONDS = 3.0
_WATCHED_SECONDS = 60.0
_CALL_OFF_SECONDS = 1.0


class _CalledOffError(Exception):
    """Meeting is of no use any more."""


def settings_in_effect(asked: Settings) -> Settings:
    """The settings without what is malformed or can do nothing here. It says what it drops."""
    settings = variables.without_malformed(asked)
    variables.warn_of_misspelt(settings)
    if not settings.roll_call or internals.uses_mtls({}) or why_no_threads():
        settings = Settings({**settings.environ, "TPUCLUSTER_ROLL_CALL": "0", WATCH: "0"})
    return preflight.in_effect(settings, is_recoverable=False)


class UnconnectedWait:
    """The public methods are for the script's threads. The meeting has a thread of its own."""

    def __init__(self, settings: Settings, observer: Observer) -> None:
        self._settings = settings
        self._observer = observer
        self._timeout = preflight.timeout_of(settings, {})
        self._backend_has_ended = threading.Event()
        self._place: BackendPlace | None = None
        self._is_called_off = False
        self._thread = HiddenThread("backend", self._run)

    def begin(self) -> None:
        note_callers()
        self._observer.arrived(self._settings, None, slow_backend.SECONDS)
        self._thread.start()

    def failed(self, text: str) -> None:
        self.call_off()

    def started(self, place: BackendPlace) -> None:
        self._place = place
        is_of_use = self._settings.watch or self._settings.compare != "off"
        if place.count <= 1 or not is_of_use:
            self.call_off()
            return
        self._backend_has_ended.set()
        if not self._settings.watch:
            self._thread.join(_UNWATCHED_SECONDS)
            self.call_off()

    def call_off(self) -> None:
        self._is_called_off = True
        self._backend_has_ended.set()
        if not self._settings.watch:
            self._thread.join(_CALL_OFF_SECONDS)

    def _run(self) -> None:
        with never_failing("bring-up"), contextlib.suppress(_CalledOffError):
            is_slow = not self._backend_has_ended.wait(slow_backend.SECONDS)
            if is_slow and self._meet_while_waiting():
                return
            self._backend_has_ended.wait()
            self._meet_after_start()

    def _keep_in_step(self) -> None:
        """Raise if the meeting is called off, and mute it once the backend no longer waits."""
        if self._is_called_off:
            raise _CalledOffError
        is_muted.set(self._backend_has_ended.is_set())

    def _meet_while_waiting(self) -> bool:
        """Returns whether the hosts have met."""
        seconds = max(self._timeout - slow_backend.SECONDS, slow_backend.GATHERING)
        try:
            with Resolver(self._settings, limit=Deadline(seconds)) as resolver:
                if _libtpu_is_alone(resolver):
                    return False
                plan = _plan_of(resolver, seconds)
            if plan.hello.count > 1:
                self._meet(plan)
            return plan.hello.count > 1
        except TpuClusterError as error:
            self._keep_in_step()
            if not self._backend_has_ended.is_set():
                backend.say_slow(str(Problem.of(error)))
                self._observer.could_not_meet(error, is_final=False)
            return False

    def _meet_after_start(self) -> None:
        limit = _WATCHED_SECONDS if self._settings.watch else _UNWATCHED_SECONDS
        deadline = Deadline(min(self._timeout, limit))
        self._keep_in_step()
        try:
            with Resolver(self._settings, limit=deadline) as resolver:
                plan = _plan_of(resolver, deadline.seconds)
            self._meet(plan)
        except TpuClusterError as error:
            self._keep_in_step()
            is_muted.set(False)
            self._observer.could_not_meet(error, is_final=True)

    def _meet(self, plan: Plan) -> None:
        self._keep_in_step()
        if not plan.is_direct or (self._place and self._place.count != plan.hello.count):
            raise TpuClusterError(f"{plan} does not fit the TPU backend's processes.")
        meeting = _BackendMeeting(with_inventory(plan, self._settings), self._keep_in_step)
        with contextlib.closing(meeting):
            self._observer.attending(meeting)
            outcome = meeting.wait()
            if isinstance(outcome, Busy):
                raise TpuClusterError(f"Another job or a doctor is using {plan.coordinator}.")
            if not isinstance(outcome, Release | Compared):
                raise meeting.error_for(outcome)
            is_muted.set(False)
            self._observer.released(meeting)
            meeting.tell_of_differences()
        if not self._backend_has_ended.is_set() and not meeting.is_watched:
            backend.say_slow(slow_backend.ALL_ARE_THERE)


class _BackendMeeting(Meeting):
    """A meeting that calls ``keep_in_step`` at each turn, and words its wait as the backend's."""

    def __init__(self, plan: Plan, keep_in_step: Callable[[], None]) -> None:
        super().__init__(plan)
        self.progress = Progress(first=slow_backend.GATHERING)
        self._keep_in_step = keep_in_step

    def each_turn(self) -> None:
        self._keep_in_step()
        super().each_turn()

    def report_wait(self, status: Status) -> None:
        if self.progress.take_turn():
            backend.say_slow(f"This one is {self.describe_wait(status).rstrip('.')}.")


def _plan_of(resolver: Resolver, seconds: float) -> Plan:
    watch = resolver.settings.watch
    return make_plan(resolver, seconds, purpose=Purpose.BACKEND, watch=watch, job=job_key(resolver))


def _libtpu_is_alone(resolver: Resolver) -> bool:
    """libtpu waits for others only if its bounds are not all ones, whatever the list says."""
    own = resolver.settings.first("TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS")
    with contextlib.suppress(ValueError):
        bounds = own.value if own else resolver.tpu_env.get("HOST_BOUNDS", "")
        return parse_bounds(bounds) == 1
    return False
