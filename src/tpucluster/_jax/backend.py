"""The start of a backend, which is where most TPU jobs fail.

If it raises, the error gains what the doctor knows of this host. If it takes long, a thread asks
who has not reached it. Without initialize(), that thread also starts the watch. JAX holds its
backend lock throughout, so nothing here may call into JAX.
"""

import contextlib
import re
import socket
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tpucluster._errors import ConfigurationError, Problem, add_to_message
from tpucluster._jax import internals
from tpucluster._log import log, warn
from tpucluster._machine.tpu import is_tpu_host, may_pass
from tpucluster._settings import Settings
from tpucluster._threads import start_daemon, why_no_threads
from tpucluster._values.text import printable
from tpucluster._watch import timing

if TYPE_CHECKING:
    from tpucluster._jax.unconnected import BackgroundWatch
    from tpucluster._watch.loops import ProcessLoop
    from tpucluster._watch.movement import Runtime

_BUSY = re.compile("busy|already in use", re.IGNORECASE)


def background_watch(runtime: "Callable[[], Runtime]") -> "BackgroundWatch | None":
    """For a script that has not called initialize(). Its imports come now, ahead of any fork."""
    settings = Settings()
    with _never_failing():
        if not is_tpu_host(settings):
            return None
        may_meet = settings.flag("TPUCLUSTER_ROLL_CALL", default=True) and not why_no_threads()
        if may_meet and settings.watch:
            from tpucluster._jax.unconnected import BackgroundWatch

            return BackgroundWatch(settings, runtime())
        settings.without_ending("without the watch")
    return None


def start_tpu(
    start: Callable[[], Any],
    where: str,
    watch: "ProcessLoop | None",
    background: "BackgroundWatch | None",
) -> Any:
    is_over, rank, count = threading.Event(), 0, 0

    def wait() -> None:
        with _never_failing():
            if background is not None:
                background.run()
            elif watch is not None and not is_over.wait(timing.SLOW_BACKEND):
                watch.report_slow_backend()

    if watch is not None:
        watch.report_backend(is_starting=True)
    start_daemon("backend", wait)
    try:
        backend = start()
        with _never_failing():
            processes = {device.process_index for device in backend.devices()}
            rank, count = sum(each < backend.process_index() for each in processes), len(processes)
    except Exception as error:
        is_over.set()
        with _never_failing():
            _explain(error, where, background.loop if background else watch)
        raise
    finally:
        is_over.set()
        with _never_failing():
            if background is not None:
                background.backend_ended(rank, count)
            elif watch is not None:
                watch.report_backend(is_starting=False)
    expected = getattr(internals.find("distributed", "global_state"), "num_processes", None) or 1
    if 0 < count < expected:
        warn(
            f"the job has {expected} processes, but the TPU backend has joined only {count} of "
            "them, so these will train by themselves. If the job has several slices, set "
            "MEGASCALE_NUM_SLICES, MEGASCALE_SLICE_ID and MEGASCALE_COORDINATOR_ADDRESS on every "
            "host."
        )
    return backend


def _explain(error: Exception, where: str, watch: "ProcessLoop | None") -> None:
    settings = Settings()
    # Everywhere else JAX tries the TPU backend only in passing, and expects it to fail.
    if not is_tpu_host(settings) and not internals.asks_for_tpu():
        return
    from tpucluster._doctor.checks import examine_tpu
    from tpucluster._exit import hooks, machine, report
    from tpucluster._exit.shell import this_process
    from tpucluster._watch import messages

    problem = Problem.of(error)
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
        facts: dict[str, Any] = {"message": problem.message, "fix": fix if findings else ""}
        failure = replace(
            report.Report.of_error(error, report.BACKEND), **facts, retryable=is_retryable
        )
        this_process.failed(failure, settings, is_first=True)


@contextlib.contextmanager
def _never_failing() -> Iterator[None]:
    try:
        yield
    except ConfigurationError as error:
        warn(error)
    except Exception:
        log.exception("tpucluster: watching the TPU backend's start broke down")
