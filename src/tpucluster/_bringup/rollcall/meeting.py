"""One process's attendance at a roll call, with the sockets and the thread that it takes.

Every process checks in as a peer. Process 0 first takes the port and serves the roster from a
thread, since JAX keeps the calling thread while the peers wait for their release. It then dials
its own address, which proves that JAX's client can, and finds any other process 0.

The stages are the coordinator's name, finding process 0, and waiting for the rest. In a job each
has the whole time-out, so a pod whose hosts start far apart still comes up.
"""

import queue
import socket
import time
from collections.abc import Callable
from dataclasses import replace

from tpucluster._base.deadline import Deadline
from tpucluster._base.log import Progress, warn
from tpucluster._base.settings import Settings
from tpucluster._base.switches import WATCH
from tpucluster._base.threads import HiddenThread
from tpucluster._bringup.rollcall import dialling, explain, messages, ports, server, timing
from tpucluster._bringup.rollcall.guard import RankGuard
from tpucluster._bringup.rollcall.messages import (
    Conflict,
    ConflictKind,
    Destination,
    Note,
    NoteKind,
    Release,
    Verdict,
)
from tpucluster._bringup.rollcall.peer import FinalPing, Outcome, Peer, Status, Symptom, Unreachable
from tpucluster._bringup.rollcall.plan import Plan, note_of
from tpucluster._bringup.rollcall.roster import Roster
from tpucluster._compare import wording
from tpucluster._compare.messages import Compared
from tpucluster._detect.resolver import Resolver
from tpucluster._errors import TpuClusterError
from tpucluster._net import dns, file_limit

LARGE_POD = 64  # Above this, only process 0 reports a short wait.
_LIST_SECONDS = 2.5  # Over before the metadata client would warn about its retries.


class Meeting:
    """A meeting such as the doctor's, which takes the coordinator's port only if that is free."""

    def __init__(self, plan: Plan, service_is_up: Callable[[], bool] = lambda: True) -> None:
        self.plan = plan
        items = plan.inventory.contents.in_parts if plan.inventory else tuple
        self.peer = Peer(plan.hello, plan.made_at, plan.seconds, items)
        self.server: server.RollCallLoop | None = None
        self.make_server: Callable[..., server.RollCallLoop] = server.RollCallLoop
        self.last_heard: Status | None = None
        self._kept: list[dialling.Kept] = []
        self._service_is_up = service_is_up
        is_quiet = plan.hello.rank != 0 and plan.hello.count > LARGE_POD
        self.progress = Progress(first=30.0) if is_quiet else Progress()
        self._has_described = False
        self._logged: set[Note] = set()
        self._is_handed_over = False

    @property
    def decision(self) -> tuple[Verdict | None, dict[int, messages.Hello]]:
        """On process 0, the roster's verdict and everyone who checked in."""
        future = self.server.decision if self.server else None
        return future.result() if future and future.done() else (None, {})

    @property
    def job(self) -> str:
        """Once it is released: process 0's token, by which all of the job's processes know it."""
        if self.plan.hello.count == 1:
            return self.plan.hello.token
        is_whole = self.peer.outcome != Release(Destination.JAX_ALONE)
        return self.peer.welcome.process_0.token if self.peer.welcome and is_whole else ""

    @property
    def is_watched(self) -> bool:
        """Whether both ends have agreed to keep the connection, for the watch."""
        return self.peer.outcome == Release(Destination.WATCH)

    def wait(self) -> Outcome:
        """Attend the meeting until it has an outcome. Process 0 also holds it."""
        plan = self.plan
        name = dns.wait_for_name(plan.coordinator, self.next_stage(), plan.advice, self.each_turn)
        if plan.hello.rank == 0:
            may_watch = file_limit.make_room_for(plan.hello.count) and plan.hello.watch
            listeners = self.take_port()
            if isinstance(listeners, Conflict):
                return listeners
            own = replace(plan.hello_now(), watch=may_watch)
            roster = Roster(own, plan.names, time.monotonic(), self.next_stage().end)
            self.server = self.make_server(listeners, roster, self._service_is_up)
            self.server.start()
        self.peer.deadline = self.next_stage().end
        outcome = dialling.attend(self.peer, name, self.each_turn, self._kept)
        if self.server is not None:
            has_verdict = self.server.decision.done()
            if isinstance(outcome, Release) and not has_verdict:
                self.tell_roster(lambda roster: roster.met_jax())  # Our own address led to JAX.
            if has_verdict or not isinstance(outcome, Conflict):  # It is about to free the port.
                self.server.port_is_free.wait(timing.LINGER + 1)
        return outcome

    def error_for(self, outcome: explain.Failed) -> TpuClusterError:
        # Another host's time-out may have ended the wait before ours.
        waited = min(time.monotonic() - self.peer.welcomed_at, self.plan.seconds)
        return explain.failure(self.plan, outcome, waited)

    def tell_roster(self, event: Callable[[Roster], None]) -> None:
        server = self.server
        if server is not None:
            server.post(lambda: event(server.roster))

    def tell_of_differences(self) -> None:
        """Warn if the hosts' files or settings differ, or do not all ask for the watch."""
        outcome = self.peer.outcome
        result = outcome if isinstance(outcome, Compared) else self.peer.compared
        if result is not None and result.lines:
            facts = {"ranks": list(result.ranks), "names": list(result.names)}
            warn(wording.warning(result), wording.KIND, **facts)
        if unwatched := self.peer.unwatched:
            text = explain.partly_watched(self.plan, unwatched)
            warn(text, "not-in-effect", variables=[WATCH])

    def hand_over(self) -> dialling.Kept | None:
        """The connection to process 0, if it was kept. The taker closes it and ``server``."""
        self._is_handed_over = True
        return self._kept.pop() if self._kept else None

    def close(self) -> None:
        while self._kept:
            self._kept.pop()[0].close()
        if self.server is not None and not self._is_handed_over:
            self.server.stop()

    def next_stage(self) -> Deadline:
        return Deadline(self.plan.made_at + self.plan.seconds - time.monotonic())

    def take_port(self) -> list[socket.socket] | Conflict:
        listeners = ports.take_free_port(self.plan, self.next_stage(), self.each_turn)
        for listener in listeners:
            # Set after binding, it shares the port only with a later comer, which is JAX.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        return listeners

    def each_turn(self) -> None:
        """Called several times a second: log the news, and report a long wait."""
        peer = self.peer
        verdict = self.decision[0]
        status = peer.status
        self.last_heard = status
        for note in peer.notes:
            if note not in self._logged:
                self._logged.add(note)
                warn(explain.describe_note(self.plan, note))
        # A time-out would blame rank 0, when the news is why it could not reach itself.
        if verdict and not peer.is_connected and not isinstance(verdict, messages.TimedOut):
            peer.finish(verdict)
        elif status is not None:
            self.report_wait(status)

    def report_wait(self, status: Status) -> None:
        self.progress.report(lambda: self.describe_wait(status))

    def describe_wait(self, status: Status) -> str:
        """Words for the wait, and the first time also for what to do about it."""
        text = explain.describe_wait(self.plan, status)
        fix = explain.ways_out(self.plan, status)
        is_first = not self._has_described
        self._has_described = True
        return f"{text}. {fix}" if fix and is_first else text


class JobMeeting(Meeting):
    """A job's meeting guards the rank, and looks the host list up if a framework gave the ranks.

    Close it only after starting JAX: process 0's peers wait until then. Close ``guard`` when this
    process leaves the job.
    """

    def __init__(self, plan: Plan, service_is_up: Callable[[], bool] = lambda: True) -> None:
        super().__init__(plan, service_is_up)
        self.is_repeat = False  # This process has been connected before.
        self.may_rejoin = False  # JAX lets it into a running job.
        self.guard = RankGuard(plan)
        self._next_check = Deadline(0)
        self._list_due: Deadline | None = None
        self._slices: queue.SimpleQueue[tuple[tuple[str, ...], str]] = queue.SimpleQueue()
        if not plan.names.follows_list:
            self._list_due = Deadline(min(timing.LIST_LOOK_UP, plan.seconds / 2))

    def join(self) -> None:
        """Return when JAX may start, or raise."""
        plan = self.plan
        peer = self.peer
        pid = self.guard.ancestor_with_rank()
        if pid is not None:
            raise explain.child_of_holder(plan, pid)
        if plan.hello.count == 1:
            self._join_alone()
            return
        if plan.hello.rank != 0 and self.may_rejoin:
            peer.joins_jax_from = 0
        if plan.hello.rank != 0 and self.is_repeat:  # That JAX may be its last job's, still ending.
            peer.joins_jax_from = max(peer.joins_jax_from, time.monotonic() + timing.OLD_SERVICE)
        has_rank = self.guard.take(min(timing.RANK_GRACE, plan.seconds))
        if not has_rank and plan.hello.rank == 0:  # Asking for the port would end both launches.
            self.guard.wait_for_slow_holder(min(timing.SLOW_HOLDER, plan.seconds / 2))
        outcome = self.wait()
        assert not isinstance(outcome, messages.Busy)  # A job dials again instead.
        if not isinstance(outcome, Release):
            raise self.error_for(outcome)
        if self.may_rejoin and outcome.to is Destination.JAX_ALONE and peer.welcome is None:
            return
        self._refuse_another_job(outcome)
        self.tell_of_differences()
        digests = plan.hello.digests
        if peer.compared is None and digests is not None and digests.is_strict:
            text = "TPUCLUSTER_COMPARE=strict has no effect, because no other host was compared."
            warn(text, "not-in-effect", variables=["TPUCLUSTER_COMPARE"])
        libtpus = {rank: hello.libtpu for rank, hello in self.decision[1].items()}
        if peer.welcome is not None:
            libtpus.setdefault(0, peer.welcome.process_0.libtpu)
        for problem in explain.warnings_after(plan, outcome, libtpus):
            warn(problem)

    def _join_alone(self) -> None:
        """Check the rank and the port of a job of one. JAX would share a taken port, or crash."""
        if not self.guard.take(timing.RANK_GRACE):
            raise ports.port_in_use_error(self.plan.bind.port or 0, self.guard.holder_pid)
        ports.check_port(self.plan)

    def jax_has_connected(self) -> None:
        self.tell_roster(Roster.service_started)  # Whether or not its thread has seen that yet.
        if not self.plan.hello.watch:
            self.guard.give_up_sockets()

    def next_stage(self) -> Deadline:
        return Deadline(self.plan.seconds)

    def take_port(self) -> list[socket.socket] | Conflict:
        return ports.take_port(self.plan, self.next_stage())

    def each_turn(self) -> None:
        self._give_way_to_a_newer_launch()
        self._place_this_host()
        status = self.peer.status
        self.guard.take()
        if isinstance(status, Unreachable) and status.symptom is Symptom.JAX:
            self._refuse_a_held_rank(has_met_jax=True)  # A running job will not give way.
        if self.peer.final_ping is not None and self._next_check.expired():
            self._answer_final_ping(self.peer.final_ping)
        super().each_turn()

    def _answer_final_ping(self, final: FinalPing) -> None:
        now = time.monotonic()
        youngest_age = final.ping.youngest / 1000 + now - final.at
        obstacle = self.guard.obstacle(youngest_age, self.peer.seconds_left(now))
        self._give_way_to_a_newer_launch()  # A copy that has just claimed the rank is no obstacle.
        if obstacle is None:
            self.peer.confirm()
        else:
            self._next_check = Deadline(timing.RECHECK)
            self.peer.decline_to_confirm(
                note_of(obstacle, NoteKind.UNCONFIRMED, self.plan.hello.rank)
            )

    def _give_way_to_a_newer_launch(self) -> None:
        if successor := self.guard.successor():
            conflict = Conflict(ConflictKind.LAUNCH, self.plan.hello_now(), successor)
            launch_end = time.monotonic() - self.guard.launch_age
            self.tell_roster(lambda roster: roster.give_way(conflict, launch_end))
            raise self.error_for(conflict)

    def _refuse_another_job(self, release: Release) -> None:
        """Raise if the port or the rank is a running job's, which JAX would let us abort."""
        plan = self.plan
        guard = self.guard
        self._refuse_a_held_rank(has_met_jax=release.to is Destination.JAX_ALONE)
        pid = guard.complete_job_pid() if release.to is Destination.JAX_ALONE else None
        if pid is not None:
            raise explain.job_is_running(plan, pid)
        if release.to is not Destination.JAX_ALONE and plan.hello.rank == 0:
            guard.mark_job_complete()

    def _refuse_a_held_rank(self, *, has_met_jax: bool) -> None:
        guard = self.guard
        problem = None if guard.take() else guard.rank_is_held()
        if problem is None and has_met_jax:
            problem = guard.running_job_with_rank
        if problem is not None:
            raise explain.rank_held(self.plan, problem, guard.holder_pid)

    def _place_this_host(self) -> None:
        """When ranks were given, look the host list up, so that the missing can be named."""
        if self._list_due is not None and self._list_due.expired():
            self._list_due = None
            settings = Settings()
            HiddenThread("list", lambda: self._slices.put(_own_slice(settings))).start()
        if not self._slices.empty() and self.peer.welcome is not None:
            hosts, own = self._slices.get()
            self.peer.place(own)
            self.tell_roster(lambda roster: roster.table.use_host_list(hosts))


def _own_slice(settings: Settings) -> tuple[tuple[str, ...], str]:
    """The slice's hosts and this one's entry, whatever rank it was given; empty if unknown."""
    if Resolver(settings).explicit.opts_in:  # The overrides promise that nothing is asked.
        settings = Settings({**settings.environ, "TPU_SKIP_MDS_QUERY": "1"})
    with Resolver(settings, limit=Deadline(_LIST_SECONDS)) as resolver:
        try:
            hosts, _, rank_variables = resolver.slice_list
            is_alone = rank_variables == ()
            return ((), "") if is_alone else (hosts, hosts[resolver.rank_in_slice.value])
        except TpuClusterError:
            return (), ""
