"""What a command prints, reports and exits with when it has failed."""

import argparse
import sys

from tpucluster._errors import ConfigurationError, TpuClusterError
from tpucluster._exit import report
from tpucluster._exit.shell import this_process
from tpucluster._settings import Settings

_PART_OF_A_LAUNCH = ("detect", "env")


def fail(error: TpuClusterError, options: argparse.Namespace) -> int:
    print(f"tpucluster: {error}", file=sys.stderr)
    status, settings = status_of_failure(retryable=error.retryable), Settings()
    if options.name in _PART_OF_A_LAUNCH:
        failure = report.Report.of_error(error, report.BRING_UP, status=status).of_launch(settings)
        this_process.failed(failure, settings)
        if vars(options).get("json") or vars(options).get("format") == "json":
            print(failure.to_json())
    return status


def status_of_failure(*, retryable: bool) -> int:
    try:
        return Settings().failure_status(retryable=retryable)
    except ConfigurationError as error:
        print(f"tpucluster: {error}", file=sys.stderr)
        return 1
