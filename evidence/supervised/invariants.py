"""What must hold of every supervised pod. Each check yields the ways in which it does not."""

import collections
import re
from signal import SIGKILL, SIGSEGV, SIGSTOP, SIGTERM

SIGTERMS = [("supervisor", SIGTERM), ("host", SIGTERM)]
FREEZES = [("script", SIGSTOP), ("host", SIGSTOP)]
# What a line may say of a worker, and the blows that would make it true.
CLAIMS = {
    "was killed by SIGKILL": [("script", SIGKILL)],
    "was killed by SIGTERM": SIGTERMS,
    "crashed with SIGSEGV": [("script", SIGSEGV)],
    "was lost with its supervisor": [("supervisor", SIGKILL)],
    "is lost": [("supervisor", SIGKILL)],
    "has got SIGTERM": SIGTERMS,
    "exited with": SIGTERMS,
    "ended with": SIGTERMS,
    "it does not answer": FREEZES,
    "aborted": [],
}
NAME = r"worker (\d) \([^)]*\):? "
FAILURE = re.compile(rf"(?:lost contact with )?{NAME}(?!is waiting|finished \d|has been running)")


def happened(result, event, **facts):
    facts["event"] = event
    return [each for each in result.events if facts.items() <= each.items()]


def first_accounts(result):
    """Each host's lines on failures in the first attempt."""
    for lines in result.said:
        ends = [n for n, line in enumerate(lines) if line.startswith("starting the command again")]
        yield [line for line in lines[: min(ends, default=None)] if FAILURE.match(line)]


def hit_a_training_job(scenario, result):
    """Whether the first blow has come while every host trained, and none has finished since."""
    has_any_finished = happened(result, "finished", attempt=0)
    return scenario.trains_first and result.dealt and not has_any_finished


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
        for host, claim in re.findall(rf"{NAME}({'|'.join(CLAIMS)})", line):
            has_aborted = claim == "aborted" and happened(result, "aborted", host=int(host))
            if not has_aborted and not any((int(host), *blow) in dealt for blow in CLAIMS[claim]):
                yield line


def one_account(scenario, result):
    """While the hub lives, every host that logs a first failure logs the same."""
    cut_off = {blow.host for blow in result.dealt if blow[2:] == ("supervisor", SIGKILL)}
    is_hub_frozen = any(blow[1:] == (0, "host", SIGSTOP) for blow in result.dealt)
    is_hub_out = (0 in cut_off or is_hub_frozen) and len(result.dealt) > 1
    if not scenario.can_meet or is_hub_out or not hit_a_training_job(scenario, result):
        return
    accounts = [lines for n, lines in enumerate(first_accounts(result)) if n not in cut_off]
    if len({lines[0] if lines else None for lines in accounts}) > 1:
        yield f"the accounts differ: {accounts}"
    if len(result.dealt) == 1 and any(len(lines) != 1 for lines in accounts):
        yield f"one blow has not had one line on each host: {accounts}"


def true_account(scenario, result):
    """The first failure is that of a host that took a blow, in every log and report."""
    if not scenario.can_meet or not hit_a_training_job(scenario, result):
        return
    victims = {blow.host for blow in result.dealt}
    for lines in first_accounts(result):
        if lines and int(FAILURE.match(lines[0])[1]) not in victims:
            yield f"an innocent host is blamed: {lines[0]}"
    for report in filter(None, result.reports):
        first = [*report["earlier"], report][0]
        if not set(first["ranks"]) <= victims:
            yield f"an innocent host is blamed: {first}"


def no_work_lost(scenario, result):
    """A save that a preemption has begun finishes. So does a helper, unless a restart follows."""
    for blow in result.dealt[:1]:
        own_blows = [each for each in result.dealt if each.host == blow.host]
        is_preempted = all(each[2:] in SIGTERMS for each in own_blows)
        saves = [len(happened(result, event, host=blow.host)) for event in ("saving", "saved")]
        if is_preempted and saves[0] > saves[1]:
            yield f"host {blow.host} was ended as it saved"
    has_restarted = any("starting the command again" in str(lines) for lines in result.said)
    if has_restarted or (scenario.max_restarts and len(result.dealt) > 1):
        return  # The second blow may have come after all had agreed to a restart.
    for helper in happened(result, "helper"):
        if helper not in result.survivors and not happened(result, "finished", host=helper["host"]):
            yield f"ended for no restart: {helper}"


def nothing_left(scenario, result):
    for event in result.survivors:
        has_successor = happened(
            result, "started", host=event["host"], attempt=event["attempt"] + 1
        )
        if event["event"] == "started" or has_successor:
            yield f"still running: {event}"


def bounded(scenario, result):
    for host, status in enumerate(result.statuses):
        if status is None:
            yield f"host {host} has not ended, after saying {result.said[host][-2:]}"


def recovery(scenario, result):
    """A restart gets over one death or one freeze."""
    if not result.dealt and any(result.statuses):
        yield f"a healthy job has ended with {result.statuses}"
    if len(result.dealt) != 1 or happened(result, "finished", attempt=0):
        return
    (blow,) = result.dealt
    is_death = blow.target == "script" and blow.signal != SIGSTOP
    is_freeze = blow[2:] in FREEZES and scenario.can_meet and scenario.trains_first
    if scenario.max_restarts and (is_death or is_freeze) and any(result.statuses):
        yield f"the job has ended with {result.statuses}"


def violations(scenario, result):
    """Each as the check's name and a text."""
    checks = [one_attempt, true_words, one_account, true_account, no_work_lost]
    checks += [nothing_left, bounded, recovery]
    return [(check.__name__, text) for check in checks for text in check(scenario, result)]
