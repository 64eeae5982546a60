"""What a frame's source says of it: which loops it is in, and whether it reads input."""

import contextlib
import functools
import os
import re
import tokenize
from collections.abc import Iterable
from typing import NamedTuple

from tpucluster._base.threads import attempt
from tpucluster._host import processes
from tpucluster._host.own_code import Place

_LARGEST_FILE = 500_000
_MOST_FILES = 64
_MOST_LOOPS = 4
_SECONDS = 0.3  # A file system that hangs may be the stall's very cause.
_READS_INPUT = re.compile(r"\b(input|recv\w*|accept)\(|\bstdin\b")


class _Source(NamedTuple):
    """One file."""

    lines: list[str]
    loops: list[range]  # Their lines, in the order in which they end.


_sources: dict[str, _Source | None] = {}


def read(places: Iterable[Place]) -> None:
    """Read their files, for the functions below. Each is tried once."""
    new = list({place.file for place in places} - _sources.keys())[: _MOST_FILES - len(_sources)]
    _sources.update(dict.fromkeys(new))
    if new:
        attempt(lambda: _sources.update((file, _source_of(file)) for file in new), _SECONDS)


def loops_around(place: Place) -> tuple[int, ...] | None:
    """The first line of each, innermost first. None if the source is not known."""
    source = _sources.get(place.file)
    if source is None:
        return None
    return tuple(loop.start for loop in source.loops if place.line in loop)[:_MOST_LOOPS]


def reads_input(place: Place) -> bool:
    source = _sources.get(place.file)
    line = source.lines[place.line - 1 : place.line] if source else []
    return any(map(_READS_INPUT.search, line))


def _source_of(file: str) -> _Source | None:
    """None for a file that is large, or may have been edited since it was imported."""
    with contextlib.suppress(OSError, ValueError, SyntaxError, tokenize.TokenError):
        status = os.stat(file)
        started = processes.own_start() + processes.CLOCK_SLACK
        if status.st_size <= _LARGEST_FILE and status.st_mtime <= started:
            with tokenize.open(file) as text:
                lines = text.readlines()
            return _Source(lines, _loops_in(lines))
    return None


def _loops_in(lines: list[str]) -> list[range]:
    """By tokens, since compiling the file would repeat its warnings."""
    loops = []
    blocks: list[int] = []  # The first line of each open block, or 0 unless that is a loop.
    statement: list[tokenize.TokenInfo] = []
    header = 0
    last_line = 0
    for token in tokenize.generate_tokens(functools.partial(next, iter(lines), "")):
        if token.type == tokenize.NEWLINE and statement:
            words = [each.string for each in statement[:2]]
            is_loop = words[0] in ("for", "while") or words == ["async", "for"]
            header = statement[0].start[0] * is_loop
            last_line = token.start[0]
            statement = []
        elif token.type == tokenize.INDENT:
            blocks.append(header)
        elif token.type == tokenize.DEDENT:
            first = blocks.pop()
            loops += [range(first, last_line + 1)] if first else []
        elif token.type not in (tokenize.NL, tokenize.COMMENT):
            statement.append(token)
    return loops
