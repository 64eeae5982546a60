"""tpucluster status --sample: printing where the hosts' time goes."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

from tpucluster._watch.sampling.messages import Group, Sampled, Share
from tpucluster._watch.status import Answer, take_sample

_LINES_IN_TEXT = 3


def print_samples(answers: Sequence[Answer], seconds: float, *, as_json: bool) -> int:
    """Returns the exit status, which is 1 unless every process has answered."""
    with ThreadPoolExecutor(len(answers) or 1) as pool:
        results = list(pool.map(lambda answer: take_sample(answer, seconds), answers))
    pairs = list(zip(answers, results, strict=True))
    if as_json:
        print(json.dumps({"jobs": [_as_json(*pair, seconds) for pair in pairs]}))
    else:
        print("".join(_as_text(*pair, seconds) for pair in pairs), end="")
    is_whole = all(each and each.groups and each.groups[-1].shares for each in results)
    return 0 if is_whole else 1


def _trouble(result: Sampled | None) -> str | None:
    if result is None:
        return "No sample came. `tpucluster status` shows who does not answer."
    return None if result.groups else "A sample of another length is under way. Try again after it."


def _as_text(answer: Answer, result: Sampled | None, seconds: float) -> str:
    lines = [f"Job at {answer.job.coordinator_address}, sampled for {seconds:g} s:"]
    lines += [f"{group.who}: {_shares(group)}" for group in (result.groups if result else ())]
    lines += filter(None, [_trouble(result)])
    return "\n  ".join(lines) + "\n"


def _shares(group: Group) -> str:
    return ", ".join(map(_share, group.shares[:_LINES_IN_TEXT])) or "not answering"


def _share(share: Share) -> str:
    if not share.location:
        return f"{share.percent}% after the program's end"
    return f"{share.percent}% in {share.location} in {share.function}"


def _as_json(answer: Answer, result: Sampled | None, seconds: float) -> dict[str, object]:
    return {
        "coordinator_address": answer.job.coordinator_address,
        "seconds": seconds,
        "groups": [asdict(group) for group in (result.groups if result else ())],
        "error": _trouble(result),
    }
