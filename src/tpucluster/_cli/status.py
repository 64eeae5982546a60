"""tpucluster status: printing where every process of a job is."""

import argparse
import json
import os
import sys
from dataclasses import asdict
from typing import Any

from tpucluster._base.text import counted
from tpucluster._cli.sample import print_samples
from tpucluster._compare import wording as comparison
from tpucluster._failure.policy_wording import policy_as_json, policy_in_words
from tpucluster._supervisor import status as supervisors_status
from tpucluster._watch.messages import Frame, Snapshot
from tpucluster._watch.status import Answer, ask_local_jobs, compare_programs
from tpucluster._watch.wording import picture
from tpucluster._watch.wording.failures import as_note
from tpucluster._watch.wording.next_step import next_step
from tpucluster._watch.wording.rows import size

_HOW_TO_WATCH = (
    "To have a job watched, start it with `tpucluster run`, or with TPUCLUSTER_WATCH=1 beside "
    "install(), or call install(watch=True)."
)


def status(options: argparse.Namespace) -> int:
    answers = ask_local_jobs(is_brief=bool(options.sample) or not options.json)
    if options.sample and answers:
        return print_samples(answers, options.sample, as_json=options.json)
    for answer in answers:
        answer.programs = compare_programs(answer)
    supervisors = [] if options.sample else supervisors_status.ask_local_supervisors()
    if options.json:
        found: dict[str, object] = {"jobs": [_as_json(answer) for answer in answers]}
        if supervisors:
            found["supervisors"] = [
                {**asdict(each), "policy": policy_as_json(each.policy)} for each in supervisors
            ]
        print(json.dumps(found))
    else:
        sys.stdout.writelines(
            [*map(as_text, answers), *map(supervisors_status.as_text, supervisors)]
        )
    if not answers and not supervisors:
        print(f"tpucluster: {_why_none()}", file=sys.stderr)
        return 1
    return 0 if all(answer.does_everyone_answer for answer in answers) else 1


def _why_none() -> str:
    """Why no job has answered."""
    from tpucluster._doctor.holders import CHIPS, find_holdings  # It is slow to load.

    holders = find_holdings().holders
    if not holders:
        return (
            "no job is watched on this host, or none that you may ask. A job answers its own user "
            f"and root, in its own network namespace. {_HOW_TO_WATCH}"
        )
    holder = min(holders, key=lambda each: CHIPS not in each.held)
    if os.geteuid() not in (0, holder.process.uid):
        reason = "A job answers only its own user and root."
    else:
        reason = f"It runs without the watch, or has left its job. {_HOW_TO_WATCH}"
    return f"no job answers, but there is {holder}. {reason}"


def as_text(answer: Answer) -> str:
    count = f", {counted(size(answer.rows), 'process')}" if answer.is_complete else ""
    lines = [f"Job at {answer.job.coordinator_address}{count}:"]
    lines += picture.in_lines(answer.rows, answer.snapshots)
    lines += filter(None, [next_step(answer.rows, answer.snapshots)])
    lines += [f"The hosts differ: {line}" for line in _differences(answer)]
    if answer.programs and answer.programs.finding:
        lines.append(as_note(answer.programs.text))
    if answer.job.extent is not None:
        lines.append(comparison.extent(answer.job.extent))
    if answer.job.policy and not answer.job.is_supervised:  # Else the supervisor gives it.
        lines.append(policy_in_words(answer.job.policy))
    if first := answer.job.first_failure:
        lines.append(f"First failure: {first.message}")
    return "\n  ".join(lines) + "\n"


def _differences(answer: Answer) -> list[str]:
    return list(answer.job.compared.lines) if answer.job.compared else []


def _programs_as_json(answer: Answer) -> dict[str, Any] | None:
    result = answer.programs
    if result is None or not result.finding:
        return None
    return {"message": result.finding, "fix": result.advice or None, "ranks": result.ranks}


def _frame_as_json(frame: Frame) -> dict[str, Any]:
    return {"file": frame.file, "line": frame.line, "function": frame.function}


def _threads_as_json(snapshot: Snapshot) -> dict[str, Any]:
    stacks = [
        {"thread": s.thread, "frames": [*map(_frame_as_json, s.frames)], "doing": s.doing or None}
        for s in snapshot.stacks
    ]
    dead = [*map(asdict, snapshot.dead_threads)]
    return {
        "stacks": stacks,
        "dead_threads": dead,
        "dead_children": [*map(asdict, snapshot.dead_children)],
        "unfinished_computation": snapshot.has_unfinished_computation,
    }


def _as_json(answer: Answer) -> dict[str, Any]:
    threads = {number: _threads_as_json(each) for number, each in answer.snapshots.items()}
    unseen = _threads_as_json(Snapshot())
    return {
        "coordinator_address": answer.job.coordinator_address,
        "first_failure": answer.job.first_failure and asdict(answer.job.first_failure),
        "differences": _differences(answer),
        "next_step": next_step(answer.rows, answer.snapshots) or None,
        "programs": _programs_as_json(answer),
        "policy": answer.job.policy and policy_as_json(answer.job.policy),
        "compared": answer.job.extent and asdict(answer.job.extent),
        "processes": [
            {
                "rank": row.rank,
                "host": row.host or None,
                "pid": row.pid or None,
                "state": row.state.value,
                "location": row.location or None,
                **threads.get(row.snapshot, unseen),
            }
            for row in answer.rows
        ],
    }
