"""Watching the TPU backend's start, which is where most TPU jobs fail.

If it raises, the error gains what the doctor knows of this host. If it takes long, the watch asks
who has not reached it. JAX holds its backend lock throughout, so nothing here may call into JAX.
"""

import socket
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tpucluster._base.log import never_failing, warn
from tpucluster._base.settings import Settings
from tpucluster._base.text import printable
from tpucluster._bringup import internals
from tpucluster._bringup.background import BackendPlace, BackgroundWatch
from tpucluster._errors import Problem, add_to_message
from tpucluster._failure import report, runtime_errors
from tpucluster._watch.exit import hooks
from tpucluster._watch.exit.describe import is_named_in
from tpucluster._watch.exit.ending import Ending, Way
from tpucluster._watch.exit.shell import this_process
from tpucluster._watch.messages import Kind
from tpucluster._watch.process.driver import ProcessLoop


def start_tpu(
    start: Callable[[], Any],
    where: str,
    watch: ProcessLoop | None,
    background: BackgroundWatch | None,
) -> Any:
    """Call ``start`` and return its backend. A script has a ``watch``, a ``background`` or neither.

    ``where`` is the location from which the script has started the backend.
    """
    place = None
    if background is not None:
        background.start()
    if watch is not None:
        watch.report_backend_start()
    try:
        backend = start()
        with never_failing():
            place = _place_in(backend)
            this_process.backend_started()
    except Exception as error:
        with never_failing():
            _explain(error, where, background.watch if background else watch)
        raise
    finally:
        with never_failing():
            if watch is not None:
                watch.report_backend_end(has_started=place is not None)
            if background is not None:
                background.backend_ended(place)
    if place is not None:
        _compare_with_job(place)
    return backend


def _place_in(backend: Any) -> BackendPlace:
    processes = {device.process_index for device in backend.devices()}
    rank = sum(each < backend.process_index() for each in processes)
    return BackendPlace(rank, len(processes))


def _compare_with_job(place: BackendPlace) -> None:
    """Warn if libtpu has joined other processes than initialize() has."""
    state = internals.find("distributed", "global_state")
    expected = getattr(state, "num_processes", None) or 1
    if place.count > expected and internals.is_connected(state):
        warn(
            f"the job's num_processes is {expected}, but the TPU backend has joined {place.count} "
            "processes. JAX's barriers then do not wait for the other hosts, so a checkpoint can "
            "count as complete before they have written their parts. Call initialize() with no "
            "arguments on every host."
        )
    if 0 < place.count < expected:
        warn(
            f"the job has {expected} processes, but the TPU backend has joined only {place.count} "
            "of them, so these will train by themselves. If the job has several slices, set "
            "MEGASCALE_NUM_SLICES, MEGASCALE_SLICE_ID and MEGASCALE_COORDINATOR_ADDRESS on every "
            "host."
        )


def _explain(error: Exception, where: str, watch: ProcessLoop | None) -> None:
    """Add the doctor's findings to the error, and report it."""
    from tpucluster._doctor.checks import examine_tpu  # A healthy host has no need of it.

    settings = Settings()
    text = Problem.of(error).message
    findings = examine_tpu(settings, text)
    causes = "; ".join(found.message for found in findings)
    fixes = "; ".join(dict.fromkeys(found.fix for found in findings if found.fix))
    advice = f"{causes}. Fix, on {printable(socket.gethostname())}: {fixes}"
    may_pass = runtime_errors.is_transient(text) or any(found.retryable for found in findings)
    is_retryable = may_pass and not runtime_errors.is_caused_by_program(text)
    ending = Ending(
        Way.EXCEPTION,
        error=type(error).__name__,
        # The doctor's part first, in case libtpu's is too long for the rest to be sent.
        message=f"{causes}. ({text})" if findings else text,
        location=where,
        fix=fixes,
        retryable=is_retryable or is_named_in(error, this_process.retry_on),
    )
    if findings:
        add_to_message(error, f"tpucluster: {advice}")
    if watch is not None:
        watch.report_failure(ending, Kind.BACKEND)
        return
    if findings:
        warn(f"the TPU backend did not start: {advice}")  # JAX may go on with the CPU.
    # A data loader that strays onto the TPU is not the job, and must not write its report.
    if not this_process.is_forked and not hooks.is_multiprocessing_child():
        this_process.expect_failure()
        failure = replace(
            report.Report.of_error(error, report.BACKEND),
            message=ending.message,
            fix=fixes and f"Fix, on {printable(socket.gethostname())}: {fixes}",
            retryable=ending.retryable or is_named_in(error, this_process.retry_on),
        )
        this_process.first_failure_is(failure)
