"""What is said of a comparison. No value and no digest is ever shown, apart from versions."""

import re
from collections.abc import Callable, Sequence

from tpucluster._base.text import counted, fitted
from tpucluster._compare import messages
from tpucluster._compare.arguments import POSITIONAL
from tpucluster._compare.comparison import Comparison, Split
from tpucluster._compare.messages import Compared, Extent, Subject

KIND = "hosts-differ"
HEADLINE = "The hosts' files or settings differ, so their results may silently differ."

_MOST_ITEMS = 5  # In one line.
_MOST_SIDES = 4
_MOST_RANKS = 100

Namer = Callable[[Sequence[int]], str]  # From ranks to the names of their hosts.


def result_of(comparison: Comparison, name: Namer) -> Compared:
    """The result, with one line for each way in which the hosts are divided."""
    splits = sorted(comparison.splits(), key=lambda split: list(Subject).index(split.subject))
    alike: dict[object, list[Split]] = {}
    for split in splits:
        alike.setdefault(tuple(side.ranks for side in split.sides), []).append(split)
    lines = [_line(group, name) for group in list(alike.values())[: messages.MOST_LINES - 1]]
    unheard = max((split.unheard for split in splits), default=0)
    notes = ["They differ in more."] if len(alike) > len(lines) else []
    notes += [f"Not compared in detail: {counted(unheard, 'more host')}."] if unheard else []
    odd = {rank for first, *_ in alike.values() for rank in _odd_ranks(first)}
    return Compared(
        lines=tuple(filter(None, [*lines, " ".join(notes)])),
        names=tuple(split.name for split in splits[: messages.MOST_NAMES]),
        ranks=tuple(sorted(odd)[:_MOST_RANKS]),
        is_fatal=bool(splits) and comparison.is_strict,
    )


def fix_for(result: Compared) -> str:
    names = ",".join(dict.fromkeys(name.partition(" in ")[0] for name in result.names))
    return (
        "Give every host the same files, packages, arguments and variables. If they are meant to "
        f"differ, add {names} to TPUCLUSTER_COMPARE_IGNORE on every host."
    )


def warning(result: Compared) -> str:
    return "\n  ".join([HEADLINE, *result.lines, fix_for(result)])


def reminder(result: Compared) -> str:
    """For a later message about a stall, or about different programs."""
    if not result.lines:
        return "No difference was found in the hosts' files and settings."
    return f"The hosts' files or settings differ: {' '.join(result.lines)}"


def extent(compared: Extent) -> str:
    configuration = ", ".join(compared.configuration_files) or "no configuration file"
    text = (
        f"Compared on this host: {counted(compared.files, 'file')} of code, {configuration}, "
        f"{counted(compared.versions, 'version')}, {counted(compared.arguments, 'argument')} and "
        f"{counted(compared.variables, 'variable')}."
    )
    return f"{text} Left out: {'; '.join(compared.left_out)}." if compared.left_out else text


def _odd_ranks(split: Split) -> list[int]:
    """Those outside the majority of the whole job; none if there is no such majority."""
    largest, *others = split.sides
    odd = sorted(rank for side in others for rank in side.ranks)
    return odd if len(largest.ranks) > len(odd) + split.unheard + split.not_imported else []


def _line(splits: Sequence[Split], name: Namer) -> str:
    sides = splits[0].sides
    odd = _odd_ranks(splits[0])
    shown = [_phrase(split, has_majority=bool(odd)) for split in splits[:_MOST_ITEMS]]
    shown += [f"{len(splits) - len(shown)} more"] if len(splits) > len(shown) else []
    what = f"{', in '.join(shown[:-1])}, and in {shown[-1]}" if shown[1:] else shown[0]
    if odd:
        verb = "differs" if len(odd) == 1 else "differ"
        line = f"{fitted(name(odd), 250)} {verb} from the other {len(sides[0].ranks)} in {what}."
    else:
        groups = [fitted(name(side.ranks), 100) for side in sides[:_MOST_SIDES]]
        groups += [counted(len(sides) - len(groups), "more group")] if sides[_MOST_SIDES:] else []
        line = f"{len(sides)} groups differ in {what}: {'; '.join(groups)}."
    return fitted(line, messages.LONGEST_LINE)


def _phrase(split: Split, *, has_majority: bool) -> str:
    name = split.name
    items = [side.item for side in split.sides if side.item]
    if split.subject in (Subject.FILE, Subject.CONFIGURATION):
        return name
    if split.subject is Subject.VERSION:
        usual, *others = (item.digests[0] for item in items[:_MOST_SIDES])
        if has_majority:
            return f"the version of {name} ({' or '.join(others)}, not {usual})"
        return f"the version of {name} ({'; '.join([usual, *others])})"
    if name == f"{POSITIONAL}0":
        return "the name of the script"
    if number := re.fullmatch(rf"{POSITIONAL}(\d+)", name):
        name = f"positional argument {number[1]}"
    if len(items) == 1:
        return f"whether {name} is {'given' if split.subject is Subject.ARGUMENT else 'set'}"
    return f"the value of {name}"
