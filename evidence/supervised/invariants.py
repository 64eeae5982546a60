"""What must hold of every supervised pod. Each check yields the ways in which it does not."""

import collections
import re
import signal

# What a line may say of a worker, and the blows that would make it true.
CLAIMS = {
    "was killed by SIGKILL": [("command", signal.SIGKILL)],
    "was killed by SIGTERM": [("supervisor", signal.SIGTERM)],
    "crashed with SIGSEGV": [("command", signal.SIGSEGV)],
    "was lost with its supervisor": [("supervisor", signal.SIGKILL)],
    "is lost": [("supervisor", signal.SIGKILL)],
    "has got SIGTERM": [("supervisor", signal.SIGTERM)],
    "exited with": [],
    "aborted": [],
}


def one_attempt(scenario, result):
    attempts = collections.defaultdict(set)
    for event in result.events:
        if event["event"] == "joined":
            attempts[event["job"]].add(event["attempt"])
        if event["attempt"] > scenario.max_restarts:
            yield f"too many restarts: {event}"
    yield from (f"a job has the attempts {each}" for each in attempts.values() if len(each) > 1)


def true_words(scenario, result):
    dealt = {(blow.host, blow.target, blow.signal) for blow in result.dealt}
    for line in (line for lines in result.said for line in lines):
        if not dealt:
            yield f"a healthy job hears: {line}"
        for host, claim in re.findall(rf"worker (\d) \(\S+\) ({'|'.join(CLAIMS)})", line):
            if not any((int(host), *blow) in dealt for blow in CLAIMS[claim]):
                yield line


def nothing_left(scenario, result):
    lost = {blow.host for blow in result.dealt if blow[2:] == ("supervisor", signal.SIGKILL)}
    for event in result.survivors:
        if event["event"] != "helper" or event["host"] not in lost:  # Nobody is left to end that.
            yield f"still running: {event}"


def bounded(scenario, result):
    for host, status in enumerate(result.statuses):
        if status is None:
            yield f"host {host} has not ended, after saying {result.said[host][-2:]}"


def recovery(scenario, result):
    """One death in mid-run is named on every host, and a restart gets over it."""
    if not result.dealt and any(result.statuses):
        yield f"a healthy job has ended with {result.statuses}"
    has_any_finished = any(e["event"] == "finished" and not e["attempt"] for e in result.events)
    if [blow.target for blow in result.dealt] != ["command"] or has_any_finished:
        return
    if scenario.max_restarts and any(result.statuses):
        yield f"the job has ended with {result.statuses}"
    for host, lines in enumerate(result.said if scenario.can_meet else []):
        named = [line for line in lines if re.match(r"worker \d \S+ (was killed|crashed)", line)]
        if len(named) != 1:
            yield f"host {host} has named the death {len(named)} times: {lines}"


def violations(scenario, result):
    """Each as the check's name and a text."""
    checks = [one_attempt, true_words, nothing_left, bounded, recovery]
    return [(check.__name__, text) for check in checks for text in check(scenario, result)]
