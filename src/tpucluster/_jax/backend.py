"""The start of a backend, which is where most TPU jobs fail.

A healthy start gains a thread that sleeps until it is over. One that raises gains what the doctor
knows of this host, and one that takes long asks who has not reached it. JAX holds its backend lock
throughout, so nothing here may call into JAX. What only trouble needs is imported then.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tpucluster._errors import ConfigurationError, Problem, add_to_message
from tpucluster._jax import internals
from tpucluster._log import log
from tpucluster._machine.tpu import is_tpu_host
from tpucluster._settings import Settings
from tpucluster._threads import start_daemon
from tpucluster._watch import timing

if TYPE_CHECKING:
    from tpucluster._watch.loops import ProcessLoop


def warn_of_fewer_processes(backend: Any) -> None:
    count = getattr(internals.find("distributed", "global_state"), "num_processes", None) or 1
    with _never_failing():
        seen = len({device.process_index for device in backend.devices()}) if count > 1 else 1
        if seen < count:
            log.warning(
                "tpucluster: the job has %d processes, but the TPU backend has joined only %d of "
                "them, so these will train by themselves. If the job has several slices, set "
                "MEGASCALE_NUM_SLICES, MEGASCALE_SLICE_ID and MEGASCALE_COORDINATOR_ADDRESS on "
                "every host.",
                count,
                seen,
            )


@contextlib.contextmanager
def watching_tpu(where: str, watch: "ProcessLoop | None") -> Iterator[None]:
    started = threading.Event()
    if watch is not None:
        watch.report_backend(is_starting=True)
    is_connected = internals.is_connected(internals.find("distributed", "global_state"))
    start_daemon("backend", lambda: _wait(started, watch, is_connected))
    try:
        yield
    except Exception as error:
        started.set()
        with _never_failing():
            _explain(error, where, watch)
        raise
    finally:
        started.set()
        if watch is not None:
            watch.report_backend(is_starting=False)


def _wait(started: threading.Event, watch: "ProcessLoop | None", is_connected: bool) -> None:
    if started.wait(timing.SLOW_BACKEND):
        return
    with _never_failing():
        settings = Settings()
        if watch is not None:
            watch.report_slow_backend()
        elif not is_connected and is_tpu_host(settings) and settings.watch:
            from tpucluster._jax.preflight import timeout_of
            from tpucluster._jax.unconnected import meet_while_waiting

            meet_while_waiting(settings, timeout_of(settings, {}), started)


def _explain(error: Exception, where: str, watch: "ProcessLoop | None") -> None:
    settings = Settings()
    # Everywhere else JAX tries the TPU backend only in passing, and expects it to fail.
    if not is_tpu_host(settings) and not internals.asks_for_tpu():
        return
    from tpucluster._doctor.checks import examine_tpu
    from tpucluster._exit import report
    from tpucluster._exit.hooks import is_multiprocessing_child
    from tpucluster._exit.machine import Ending
    from tpucluster._exit.shell import this_process
    from tpucluster._watch import messages

    findings = examine_tpu(settings)
    is_busy = any(found.retryable for found in findings.values())
    causes = "; ".join(found.message for found in findings.values())
    fixes = "; ".join(dict.fromkeys(found.fix for found in findings.values() if found.fix))
    problem = Problem.of(error)
    problem.retryable = is_busy
    if findings:
        # The doctor's part first, in case libtpu's is too long for the rest to be sent.
        problem.cause, problem.fix = f"{causes}. ({problem.cause})", f"Fix: {fixes}"
        add_to_message(error, f"tpucluster: {causes}. {problem.fix}")
    if watch is not None:
        watch.report_failure(Ending(type(error).__name__, problem, where), messages.BACKEND)
        return
    if findings:
        # JAX may swallow the error, and go on with the CPU.
        log.warning("tpucluster: the TPU backend did not start: %s. %s", causes, problem.fix)
    # A data loader that strays onto the TPU is not the job, and must not write its report.
    if not this_process.is_forked and not is_multiprocessing_child():
        this_process.expect_failure()
        failure = report.Report.of_error(error, report.BACKEND, problem)
        this_process.failed(failure, settings, is_first=True)


@contextlib.contextmanager
def _never_failing() -> Iterator[None]:
    try:
        yield
    except ConfigurationError as error:
        log.warning("tpucluster: %s", error)
    except Exception:
        log.exception("tpucluster: watching the TPU backend's start broke down")
