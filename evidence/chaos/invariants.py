"""What must hold of every trial."""

from tpucluster._watch.wording import FIRST
from tpucluster.testing._layout import Layout


def violations(scenario, reports, leftovers):
    for host, report in reports.items():
        problem = of_any_host(scenario, report) or of_bring_up(scenario, host, report)
        if problem := problem or of_running_job(scenario, report, reports):
            yield f"host {host} {problem}"
    for host, report in leftovers.items():
        if problem := of_any_host(scenario, report):
            yield f"leftover {host} {problem}"
        elif report.get("reason") != "earlier-run":
            yield f"leftover {host} should have given way: {report}"


def of_any_host(scenario, report):
    if report is None:
        return "hung or died"
    if "foreign" in report:
        return f"raised a foreign exception: {report['foreign']}"
    if report["leaked"]:
        return f"leaked {report['leaked']}"
    return f"took {report['seconds']:.1f} s" if report["seconds"] > scenario.bound else None


def of_bring_up(scenario, host, report):
    absent = set(range(scenario.size)) - scenario.starts.keys()
    if scenario.blocker is None and report.get("place") != (host, scenario.size):
        return f"should have connected with its own rank: {report}"
    if scenario.blocker is not None and "error" not in report:
        return f"should have raised: {report}"
    if report.get("error") == "HostsMissingError" and absent - {*report["missing_ranks"]}:
        return f"did not name all of {sorted(absent)}: {report['message']}"
    return None


def of_running_job(scenario, report, reports):
    lines = report["lines"]
    if scenario.mishap is None:
        return f"reported a healthy job: {lines}" if lines else None
    if not all(each and "place" in each for each in reports.values()):
        return None  # The job never ran, which is another host's violation.
    address = Layout(scenario.hosts, scenario.slices, "gce").address(scenario.victim)
    what = "raised ValueError: injected" if scenario.mishap == "raise" else "lost contact with"
    first = lines[0] if lines else ""
    names_victim = f"({address})" in first or f"({address}," in first
    if not (names_victim and what in first and FIRST in first):
        return f"did not name host {scenario.victim}'s {scenario.mishap} first: {lines}"
    return f"wrote {len(lines)} lines" if len(lines) > 7 else None
