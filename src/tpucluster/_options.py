"""The variables that say what to do about a failure."""

from dataclasses import dataclass

from tpucluster._settings import Settings, in_range
from tpucluster._values.deadline import LONGEST_WAIT


@dataclass(frozen=True)
class Options:
    watch: bool = True
    exit_after: float | None = None
    retry_status: int | None = None

    @classmethod
    def read(cls, settings: Settings) -> "Options":
        """Raises ConfigurationError for a malformed one."""
        exit_after = None
        if settings.text("TPUCLUSTER_EXIT_AFTER"):
            exit_after = settings.seconds("TPUCLUSTER_EXIT_AFTER", default=30, may_be_zero=True)
            exit_after = min(exit_after, LONGEST_WAIT)
        return cls(
            settings.flag("TPUCLUSTER_WATCH", default=True), exit_after, retry_status(settings)
        )

    def status_for(self, *, retryable: bool) -> int:
        return self.retry_status if retryable and self.retry_status else 1


def retry_status(settings: Settings) -> int | None:
    text = settings.first("TPUCLUSTER_RETRY_STATUS")
    fix = "Set it to the exit status on which your launcher retries, such as 42, or unset it."
    return in_range(text, 1, 255, fix).value if text else None
