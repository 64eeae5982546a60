"""What on this host can explain an error of the TPU backend's start."""

import socket
from collections.abc import Callable
from dataclasses import replace

from tpucluster._base import variables
from tpucluster._base.deadline import Deadline
from tpucluster._base.log import warn
from tpucluster._base.settings import Settings
from tpucluster._base.text import printable
from tpucluster._errors import Problem, add_to_message
from tpucluster._failure import runtime_errors, wording
from tpucluster._failure.failure import Failure, Kind, Phase
from tpucluster._host import package_checks, tpu_checks
from tpucluster._host.finding import ONE_CHECK_SECONDS, Finding, run_check


def explain(error: Exception, where: str, settings: Settings) -> Failure:
    """Add the findings to the error, and describe it."""
    text = Problem.of(error).message
    findings = examine_tpu(Settings(), text)
    causes = "; ".join(found.message for found in findings)
    fixes = "; ".join(dict.fromkeys(found.fix for found in findings if found.fix))
    may_pass = runtime_errors.is_transient(text) or any(found.retryable for found in findings)
    is_retryable = may_pass and not runtime_errors.is_caused_by_program(text)
    retry_on = variables.well_formed(settings).retry_on
    if findings:
        add_to_message(error, f"tpucluster: {causes}. {_on_this_host(fixes)}")
    if findings and not settings.watch:  # JAX may go on with the CPU.
        warn(f"the TPU backend did not start: {causes}. {_on_this_host(fixes)}")
    return Failure(
        Kind.BACKEND,
        error=type(error).__name__,
        # The findings first, in case libtpu's part is too long for the rest to be sent.
        message=f"{causes}. ({text})" if findings else text,
        location=where,
        fix=fixes,
        retryable=is_retryable or runtime_errors.is_named_in(error, retry_on),
        phase=Phase.BACKEND,
    )


def in_a_line(failure: Failure) -> str:
    """The failure, for the hosts that wait for this one's backend."""
    return f"{wording.error_text(failure)}. {_on_this_host(failure.fix)}"


def _on_this_host(fix: str) -> str:
    return fix and f"Fix, on {printable(socket.gethostname())}: {fix}"


def examine_tpu(settings: Settings, error: str) -> list[Finding]:
    """The findings that can explain that error of libtpu's."""
    deadline = Deadline(ONE_CHECK_SECONDS)

    def run(check: Callable[[Settings], Finding]) -> Finding:
        return run_check(lambda: check(settings), deadline)

    machine = run(tpu_checks.check_machine)
    lock = run(tpu_checks.check_lock)
    chips = run(tpu_checks.check_chip_holders)
    faults = [found for found in (machine, lock, chips) if found.status == "fail"]
    may_be_port = not runtime_errors.is_caused_by_program(error)
    if may_be_port and "fail" not in (lock.status, chips.status):  # Their holder has the ports too.
        ports = run(lambda settings: tpu_checks.check_libtpu_ports(settings, error))
        faults += [ports] if ports.status == "fail" else []
    if runtime_errors.points_at_versions(error):
        checks = package_checks.check_jax, package_checks.check_jaxlib, package_checks.check_libtpu
        faults += [found for found in map(run, checks) if found.status in ("warn", "fail")]
    if chips.status == "unknown" and not faults and runtime_errors.says_chips_are_busy(error):
        return [replace(chips, retryable=True)]
    return faults
