"""tpucluster status"""

import argparse
import dataclasses
import json
import sys
from typing import Any

from tpucluster._values.text import counted
from tpucluster._watch.status import Answer, ask_local_jobs
from tpucluster._watch.wording import describe_rows


def main(options: argparse.Namespace) -> int:
    answers = ask_local_jobs()
    if options.json:
        print(json.dumps({"jobs": [_as_json(answer) for answer in answers]}))
    else:
        sys.stdout.write("".join(map(_as_text, answers)))
    if not answers:
        print(
            "tpucluster: no job is running on this host, or none that you may ask. A job answers "
            "its own user and root, in its own network namespace, unless TPUCLUSTER_WATCH is off.",
            file=sys.stderr,
        )
    return int(not answers)


def _as_text(answer: Answer) -> str:
    size = f", {counted(len(answer.rows), 'process')}" if answer.is_complete else ""
    lines = [f"Job at {answer.job.coordinator_address}{size}:", describe_rows(answer.rows)]
    lines += [f"First failure: {first.message}" for first in answer.job.failures]
    return "\n  ".join(lines) + "\n"


def _as_json(answer: Answer) -> dict[str, Any]:
    return {
        "coordinator_address": answer.job.coordinator_address,
        "first_failure": next(map(dataclasses.asdict, answer.job.failures), None),
        "processes": [
            {
                "rank": row.rank,
                "host": row.host or None,
                "pid": row.pid or None,
                "state": row.state,
                "location": row.location or None,
            }
            for row in answer.rows
        ],
    }
