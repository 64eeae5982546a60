"""What the machine shows of why the command died: a crash's stack, memory and libtpu's log."""

import collections
import os
import re
import signal
import time

from tpucluster._host import libtpu_log
from tpucluster._host.own_code import Place, location
from tpucluster._supervisor import memory
from tpucluster._supervisor.attempt import Attempt
from tpucluster._supervisor.deaths import Death
from tpucluster._supervisor.parent import ChildEnded

SAMPLE_SECONDS = 10.0

_LONGEST_DUMP = 64 * 1024
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class Autopsy:
    """Call ``sample`` every SAMPLE_SECONDS, so that an old out-of-memory kill is not blamed."""

    def __init__(self, crash_file: int, oom_kills: int) -> None:
        self._crash_file = crash_file
        self._counter = memory.oom_counter()
        # A large process takes seconds to die, so the count from before the last one is needed.
        self._counts = collections.deque([oom_kills], maxlen=2)

    def begin_attempt(self) -> None:
        self._counts.clear()
        self.sample()

    def sample(self) -> None:
        self._counts.append(memory.oom_kills(self._counter) or 0)

    def examine(self, ended: ChildEnded, attempt: Attempt) -> Death:
        was_memory_short = (memory.oom_kills(self._counter) or 0) > self._counts[0]
        dump = self._take_crash_dump()
        return Death(
            status=ended.status,
            signal=ended.signal,
            has_crash_dump=bool(dump),
            location=_crash_location(dump),
            was_memory_short=was_memory_short,
            peak_memory=ended.peak_memory,
            memory_limit=memory.memory_limit() if was_memory_short else None,
            verdict=_verdict_of(attempt) if ended.status == 128 + signal.SIGABRT else "",
        )

    def _take_crash_dump(self) -> str:
        """The last stack that faulthandler wrote, which is then forgotten."""
        start = max(0, os.fstat(self._crash_file).st_size - _LONGEST_DUMP)
        dump = os.pread(self._crash_file, _LONGEST_DUMP, start).decode(errors="replace")
        os.ftruncate(self._crash_file, 0)
        return dump.rpartition("Fatal Python error")[2]


def _verdict_of(attempt: Attempt) -> str:
    began = time.time() - (time.monotonic() - attempt.began)
    return libtpu_log.verdict_in(attempt.process.libtpu_logs, attempt.process.pid, began)


def _crash_location(dump: str) -> str:
    frames = _FRAME.findall(dump)
    return location(_place(file, int(line), function) for file, line, function in frames)


def _place(file: str, line: int, function: str) -> Place:
    """A dump has no names of modules. An installed file's follows from its path."""
    installed = re.split("/(?:site|dist)-packages/", file)[1:]
    module = installed[-1].removesuffix(".py").replace("/", ".") if installed else "__main__"
    if file.startswith(os.path.dirname(os.path.dirname(__file__))):
        module = "tpucluster"
    return Place(file, line, function, module.removesuffix(".__init__"))
