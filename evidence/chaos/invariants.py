"""What must hold of every trial. Each violation comes with its invariant's name."""

from evidence.chaos.scenario import ENDINGS
from tpucluster._failure.failure import Order
from tpucluster._failure.wording import ORDERS
from tpucluster.testing._layout import Layout

FIRST = ORDERS[Order.FIRST]


def violations(scenario, reports, leftovers):
    has_run = all(report and "place" in report for report in reports.values())
    for host, report in reports.items():
        found = list(of_any_host(scenario, report))
        if report is not None:
            found += of_bring_up(scenario, host, report)
            found += of_running_job(scenario, host, report) if has_run else ()
        yield from ((name, f"host {host} {text}") for name, text in found)
    for host, report in leftovers.items():
        yield from (
            (name, f"leftover {host} {text}") for name, text in of_any_host(scenario, report)
        )
        if report is None or report.get("reason") != "earlier-run":
            yield "one-launch", f"leftover {host} should have given way: {report}"


def of_any_host(scenario, report):
    if report is None or report["seconds"] > scenario.bound:
        yield "in-time", f"hung, died or took too long: {report}"
    if report and "foreign" in report:
        yield "own-errors", f"raised a foreign exception: {report['foreign']}"
    if report and not report["ends"] and report.get("leaked") != []:
        yield "no-leak", f"leaked {report.get('leaked')}"


def of_bring_up(scenario, host, report):
    absent = set(range(scenario.size)) - scenario.starts.keys()
    if scenario.blocker is None and report.get("place") != (host, scenario.size):
        yield "connects", f"should have connected with its own rank: {report}"
    if scenario.blocker is not None and "error" not in report:
        yield "raises", f"should have raised: {report}"
    if report.get("error") == "HostsMissingError" and absent - {*report["missing_ranks"]}:
        yield "raises", f"did not name all of {sorted(absent)}: {report['message']}"


def of_running_job(scenario, host, report):
    mishap, lines, is_victim = scenario.mishap, report["lines"], host == scenario.victim
    address = Layout(scenario.hosts, scenario.slices, "gce").address(scenario.victim)
    said = "\n".join(lines)
    if mishap not in ("stall", "stall-exit", "held") and "not moved" in said:
        yield "moving", f"remarked on a job that moves: {lines}"
    if mishap in ENDINGS:
        yield from of_ending(mishap, is_victim, address, report)
        return
    if report["status"] != 0 or FIRST in said or "lost contact" in said or (lines and not mishap):
        yield "healthy", f"reported or ended a healthy job: {report['status']}, {lines}"
    wanted = {
        "stall": [f"{len(scenario.stalled)} of {scenario.size} processes", "moving again"],
        "freeze": [] if is_victim else [f"({address}) for", "answers again"],
        "caught": [] if is_victim else [f"({address}) is waiting for the rest in shutdown()"],
    }.get(mishap, [])
    if wanted and (len(lines) != len(wanted) or not all(map(str.__contains__, lines, wanted))):
        yield "remark", f"should have said {wanted}: {lines}"


def of_ending(mishap, is_victim, address, report):
    what, own_status, other_status = ENDINGS[mishap]
    status = own_status if is_victim else other_status
    if report["status"] != status:
        yield "status", f"ended with {report['status']}, not {status}: {report['lines']}"
    if is_victim and what == "lost contact with":
        return
    lines = [
        line for line in report["lines"] if "may yet be" not in line and "not moved" not in line
    ]
    first = lines[0] if lines else ""
    is_named = f"({address})" in first or f"({address}," in first or mishap == "stall-exit"
    # The victim may log its own failure before process 0 has ordered it.
    order = ORDERS[Order.LIKELY_CAUSE] if mishap == "held" else FIRST
    if not (is_named and what in first and (order in first or is_victim)):
        yield "first-failure", f"did not name the {mishap} at {address} first: {lines}"
    if len(lines) > 7:
        yield "first-failure", f"wrote {len(lines)} lines"
