"""The one seam between the bring-up and the layers above it."""

import contextlib
from typing import TYPE_CHECKING, NamedTuple

from tpucluster._base.interpreter import is_forked, is_multiprocessing_child
from tpucluster._base.settings import Settings

if TYPE_CHECKING:
    from tpucluster._bringup.rollcall.meeting import Meeting
    from tpucluster._bringup.rollcall.plan import Plan
    from tpucluster._failure.failure import Failure
_has_reported = False


class BackendPlace(NamedTuple):
    """This process's place among those that libtpu has joined."""

    rank: int
    count: int  # type: ignore[assignment]


class Observer:
    """Is told of each step of one bring-up, or of a TPU backend's start without one.

    This base class only reports a failure. It takes no connection, so all of them are closed. The
    watch is a subclass.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def begin(self) -> None:
        """tpucluster, and not JAX alone, is starting this job."""

    def arrived(self, settings: Settings, plan: "Plan | None", patience: float) -> None:
        """This process is about to wait for the rest. ``settings`` are those that are in effect.

        ``plan`` is None if it is not known yet. The wait is worth a remark after ``patience``.
        """

    def attending(self, meeting: "Meeting") -> None:
        """The meeting is about to begin."""

    def released(self, meeting: "Meeting") -> None:
        """The hosts have met. The meeting closes whatever is not taken from it now."""

    def could_not_meet(self, error: Exception, *, is_final: bool) -> None:
        """A script without initialize() has not found the other hosts. It goes on all the same.

        Unless ``is_final``, its backend still waits, and the hosts try again once that has started.
        """

    def connected(self, plan: "Plan") -> None:
        """JAX has connected."""
        _withdraw_report()

    def failed(self, error: BaseException) -> None:
        """The bring-up is about to raise ``error``."""
        from tpucluster._failure.failure import Failure

        if isinstance(error, Exception) and not is_of_a_child(error):
            self.report(Failure.of_bring_up(error))

    def backend_starting(self) -> None:
        """The TPU backend is about to start."""

    def backend_started(self, place: BackendPlace) -> None:
        _withdraw_report()

    def backend_failed(self, failure: "Failure") -> None:
        # A data loader that strays onto the TPU is not the job, and must not write its report.
        if not is_forked() and not is_multiprocessing_child():
            self.report(failure)

    def shutting_down(self) -> contextlib.AbstractContextManager[None]:
        """Goes around JAX's shutdown(), which waits for every other process."""
        return contextlib.nullcontext()

    def left_job(self) -> None:
        """JAX has shut down, and the program goes on."""

    def close(self) -> None:
        """Nothing more will be told."""

    def report(self, failure: "Failure") -> None:
        """Write the report of a failure that the script may yet overcome."""
        global _has_reported
        from tpucluster._failure.policy_variables import policy_of
        from tpucluster._failure.publishing import publish
        from tpucluster._failure.report import Report

        _has_reported = True
        policy = policy_of(self.settings)
        publish(Report.of(failure, policy), policy)


def is_of_a_child(error: BaseException) -> bool:
    """Whether it was raised in a child of the job's process, which must not write the report."""
    return getattr(error, "_is_of_a_child", False)


def _withdraw_report() -> None:
    if _has_reported:
        from tpucluster._failure.publishing import retract

        retract()
