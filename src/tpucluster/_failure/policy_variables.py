"""Reading the policy from the variables."""

from tpucluster._base import variables
from tpucluster._base.settings import Settings
from tpucluster._failure.policy import Policy


def policy_of(settings: Settings, *, is_recoverable: bool = False) -> Policy:
    """A malformed variable counts as unset here. The bring-up names it."""
    settings = variables.well_formed(settings)
    has_report = bool(settings.text("TPUCLUSTER_REPORT"))
    return Policy(
        exit_after=None if is_recoverable else settings.exit_after,
        stall_exit=None if is_recoverable else settings.stall_exit,
        retry_status=settings.retry_status,
        report_path=settings.path("TPUCLUSTER_REPORT") if has_report else "",
        run_id=settings.run_id,
        compare=settings.compare,
        compare_ignore=tuple(settings.compare_ignore),
        stall_warn=settings.stall_warn,
        timeout=settings.timeout,
        retry_on=settings.retry_on,
        max_restarts=settings.max_restarts,
        is_recoverable=is_recoverable,
    )
