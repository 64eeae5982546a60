"""Making this process's ledger, for which it reads the text of its programs."""

import re
from typing import Any

from tpucluster._base.deadline import Deadline
from tpucluster._base.text import fitted
from tpucluster._watch.computations import seconds_since_computation
from tpucluster._watch.programs import launches, messages
from tpucluster._watch.programs.launches import Compiled, digest
from tpucluster._watch.programs.messages import Ledger, LedgerDigest, Program

_IDLE_SECONDS = 1.0
_BRACES = r"""\{(?:[^{}"]|"(?:[^"\\]|\\.)*")*\}"""
# These tell of source files and callers, which may differ between hosts. A kernel's body does too.
_OF_THE_SOURCE = (re.compile(f", metadata={_BRACES}"), re.compile(r'"body": ?"[^"]*"'))
_FIRST_COMPUTATION = re.compile(r"^(ENTRY )?%", re.MULTILINE)
_COMMUNICATION = ("all-", "collective-", "reduce-scatter", " send(", " recv(", "custom-call")


def read_bodies(deadline: Deadline) -> None:
    """Read those that are not read yet, the newest first. JAX holds the GIL while it prints one."""
    programs, _, _ = launches.so_far()
    for program in reversed(programs[-messages.MOST_PROGRAMS :]):
        if program.body is None and not deadline.expired():
            program.body = ""
            text = _text_of(program.call())
            if text:
                program.may_communicate = any(word in text for word in _COMMUNICATION)
                program.body = digest(text)


def make_ledger() -> Ledger:
    programs, counts, latest = launches.so_far()
    kept = list(counts.items())[-messages.MOST_NAMES :]
    places = {name: place for place, (name, _) in enumerate(kept)}
    return Ledger(
        programs=tuple(map(_as_sent, programs[-messages.MOST_PROGRAMS :])),
        counts=tuple(kept),
        latest=tuple(places[name] for name in latest if name in places),
        is_cut=len(programs) > messages.MOST_PROGRAMS or len(kept) < len(counts),
        is_idle=(seconds_since_computation() or 0) >= _IDLE_SECONDS,
    )


def digest_of(ledger: Ledger, number: int) -> LedgerDigest:
    return LedgerDigest(
        number, digest(repr(ledger.programs)), digest(repr((ledger.counts, ledger.latest)))
    )


def _text_of(call: Any) -> str:
    """Empty if the program is freed, calls back into Python by an address, or cannot be shown."""
    try:
        if call is None or call.has_host_callbacks:
            return ""
        text: str = call.xla_executable.hlo_modules()[0].to_string()
    except (AttributeError, IndexError, RuntimeError, ValueError):
        return ""
    start = _FIRST_COMPUTATION.search(text)
    text = text[start.start() :] if start else ""
    for pattern in _OF_THE_SOURCE:
        text = pattern.sub("", text)
    return text


def _as_sent(program: Compiled) -> Program:
    return Program(
        name=program.name,
        signature=program.signature,
        shapes=fitted(";".join(program.shapes), messages.LONGEST_SHAPES),
        body=program.body or "",
        may_communicate=program.may_communicate,
        is_from_thread=program.is_from_thread,
    )
