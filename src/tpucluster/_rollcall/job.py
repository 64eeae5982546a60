"""The meeting of a job that is about to start JAX.

On top of the plain meeting it guards the rank against other launches, and, when a framework gave
the ranks, looks the host list up in the background so that the missing can be named.
"""

import queue
import time
from collections.abc import Callable

from tpucluster._detect.resolver import Resolver
from tpucluster._errors import TpuClusterError
from tpucluster._log import log
from tpucluster._machine.processes import describe
from tpucluster._rollcall import explain, timing
from tpucluster._rollcall.channel import check_port, port_in_use_error
from tpucluster._rollcall.early_failure import note_of
from tpucluster._rollcall.guard import RankGuard
from tpucluster._rollcall.meeting import Meeting
from tpucluster._rollcall.messages import HOLDING, Busy, Conflict, Release
from tpucluster._rollcall.peer import Unreachable
from tpucluster._rollcall.plan import Plan
from tpucluster._settings import Settings
from tpucluster._threads import start_daemon
from tpucluster._values.deadline import Deadline

_LIST_SECONDS = 2.5  # Over before the metadata client would warn about its retries.


class JobMeeting(Meeting):
    def __init__(
        self,
        plan: Plan,
        service_is_up: Callable[[], bool] = lambda: True,
        *,
        is_repeat: bool = False,
        may_rejoin: bool = False,
    ) -> None:
        """``may_rejoin``: JAX lets this process into a running job."""
        super().__init__(plan, service_is_up)
        self._is_repeat, self._may_rejoin = is_repeat, may_rejoin
        self.guard = RankGuard(plan)
        self._next_check = Deadline(0)
        self._list_due: Deadline | None = None
        self._slices: queue.SimpleQueue[tuple[tuple[str, ...], str]] = queue.SimpleQueue()
        if not plan.names.follows_list:
            self._list_due = Deadline(min(timing.LIST_LOOK_UP, plan.seconds / 2))

    def join(self) -> None:
        """Return when JAX may start, or raise."""
        plan, peer = self.plan, self.peer
        self._refuse_a_holders_child()
        if plan.hello.count == 1:
            self._join_alone()
            return
        if plan.hello.rank != 0:
            peer.old_service_until = time.monotonic() + (
                timing.OLD_SERVICE if self._is_repeat else 0
            )
            peer.may_join_jax |= self._may_rejoin
        self.guard.take(min(timing.RANK_GRACE, plan.seconds))
        outcome = self.wait()
        assert not isinstance(outcome, Busy)  # A job dials again instead.
        if not isinstance(outcome, Release):
            raise self.error_for(outcome)
        if self._may_rejoin and outcome.abandoned and peer.welcome is None:
            return
        self._refuse_another_job(outcome)
        libtpus = {rank: hello.libtpu for rank, hello in self.decision[1].items()}
        if peer.welcome is not None:
            libtpus.setdefault(0, peer.welcome.libtpu)
        for problem in explain.warnings_after(plan, outcome, libtpus):
            log.warning("tpucluster: %s", problem)

    def _join_alone(self) -> None:
        """A job of one has nobody to meet, but JAX would share a taken port, or crash on it."""
        if not self.guard.take(timing.RANK_GRACE):
            pid = self.guard.holder_pid
            raise port_in_use_error(self.plan.bind.port or 0, describe(pid) if pid else None)
        check_port(self.plan)

    def close(self) -> None:
        super().close()
        self.guard.close()  # Last, so that whoever gets the rank finds the port free.

    def each_turn(self) -> None:
        self._give_way_to_a_newer_launch()
        self._place_this_host()
        status, guard = self.peer.status, self.guard
        if not guard.take() and isinstance(status, Unreachable) and status.reason == "jax":
            # That is a running job, which will not give way.
            raise explain.rank_held(self.plan, guard.rank_is_held(), guard.holder_pid)
        super().each_turn()

    def answer_final_ping(self, youngest_age: float) -> None:
        if not self._next_check.expired():
            return
        now = time.monotonic()
        youngest_age += now - self.peer.final_ping_at
        obstacle = self.guard.obstacle(youngest_age, self.peer.seconds_left(now))
        self._give_way_to_a_newer_launch()  # A copy that has just claimed the rank is no obstacle.
        if obstacle is None:
            self.peer.confirm()
        else:
            self._next_check = Deadline(timing.RECHECK)
            self.peer.hold(note_of(obstacle, HOLDING, self.plan.hello.rank))

    def _refuse_a_holders_child(self) -> None:
        if (pid := self.guard.ancestor_with_rank()) is not None:
            raise explain.child_of_holder(self.plan, pid)

    def _give_way_to_a_newer_launch(self) -> None:
        if successor := self.guard.successor():
            conflict = Conflict("launch", self.plan.hello_now(), successor)
            launch_end = time.monotonic() - self.guard.launch_age
            self.tell_roster(lambda roster: roster.give_way(conflict, launch_end))
            raise self.error_for(conflict)

    def _refuse_another_job(self, release: Release) -> None:
        """The last check before JAX, which would let a stray process abort a running job."""
        plan, guard = self.plan, self.guard
        if not guard.take():
            raise explain.rank_held(plan, guard.rank_is_held(), guard.holder_pid)
        if release.abandoned and (pid := guard.complete_job_pid()) is not None:
            raise explain.job_is_running(plan, pid)
        if not release.abandoned and plan.hello.rank == 0:
            guard.mark_job_complete()

    def _place_this_host(self) -> None:
        if self._list_due is not None and self._list_due.expired():
            self._list_due, settings = None, Settings()
            start_daemon("list", lambda: self._slices.put(_own_slice(settings)))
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
            return (
                ((), "") if rank_variables == () else (hosts, hosts[resolver.rank_in_slice.value])
            )
        except TpuClusterError:
            return (), ""
