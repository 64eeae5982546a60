"""Telling the supervisor how far this process has come. Without one, all this does nothing."""

from tpucluster._base.settings import Settings
from tpucluster._base.threads import why_no_threads
from tpucluster._watch.exit import channel
from tpucluster._watch.exit.hooks import is_multiprocessing_child
from tpucluster._watch.exit.supervisor import supervisor


def imported_jax() -> None:
    if not is_multiprocessing_child() and not why_no_threads():
        supervisor.start_locating()


def arrived(settings: Settings, processes: int, patience: float) -> None:
    """This process waits for the rest, which is worth a remark after ``patience`` seconds."""
    supervisor.stop_locating()
    path = settings.path("TPUCLUSTER_REPORT") if settings.text("TPUCLUSTER_REPORT") else ""
    supervisor.tell(channel.Arrived(processes, int(patience * 1000), path))


def joined(job: str, processes: int, port: int = 0) -> None:
    """``job`` is process 0's token, if a meeting has shown it."""
    supervisor.tell(channel.Joined(job, processes, port))


def gave_way() -> None:
    supervisor.tell(channel.GaveWay())
