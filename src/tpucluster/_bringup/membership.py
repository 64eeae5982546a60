"""What is kept of a bring-up until shutdown()."""

import contextlib
from typing import TYPE_CHECKING

from tpucluster._bringup.observer import Observer

if TYPE_CHECKING:
    from tpucluster._bringup.rollcall.plan import Plan


class Membership:
    """This process's part in one job. Unless the observer is the watch, nothing of it runs."""

    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self.parts = contextlib.ExitStack()  # Closed when this process leaves the job.
        self.plan: Plan | None = None  # Once tpucluster has connected it.
        self.is_watched = False  # The watch has taken the connection to process 0.
        self.is_in_job = True
        self.has_started_a_backend = False

    def leave_job(self) -> None:
        """JAX has shut down. A watch may go on, to judge this process's own stall."""
        self.is_in_job = False
        self.observer.left_job()
        self.parts.close()

    def close(self) -> None:
        self.observer.close()
        self.parts.close()
