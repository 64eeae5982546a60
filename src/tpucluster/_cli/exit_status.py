"""The exit status of a command that has failed."""

import sys

from tpucluster._errors import ConfigurationError
from tpucluster._options import retry_status
from tpucluster._settings import Settings


def status_of_failure(*, retryable: bool) -> int:
    try:
        return (retry_status(Settings()) or 1) if retryable else 1
    except ConfigurationError as error:
        print(f"tpucluster: {error}", file=sys.stderr)
        return 1
