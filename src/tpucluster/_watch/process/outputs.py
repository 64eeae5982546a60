"""The watch's work that may block: the log, the report and the ending of the process."""

import functools
import math
import queue
import threading
from collections.abc import Callable

from tpucluster._base.log import never_failing, pass_to_handlers, warn
from tpucluster._base.threads import HiddenThread
from tpucluster._failure.failure import Failure
from tpucluster._watch.exit import channel
from tpucluster._watch.exit.shell import this_process
from tpucluster._watch.exit.supervisor import supervisor
from tpucluster._watch.messages import State
from tpucluster._watch.process.machine import ProcessWatch

_STOP_SECONDS = 3.0


class Outputs:
    """Carries out what the machine has decided, in order, on a thread of its own.

    That thread starts now, because Python 3.12 starts none once the program has ended.
    """

    def __init__(self) -> None:
        self.first_failure: Failure | None = None
        self.is_first_failure_out = threading.Event()  # It is logged and written.
        self.are_programs_out = threading.Event()  # After a halt: their difference is, too.
        self.is_ending = False
        self._awaits_programs = False
        self._sigterm_time = ""
        self._queue: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread = HiddenThread("outputs", self._run)
        self._thread.start()

    def add(self, task: Callable[[], object]) -> None:
        self._queue.put(task)

    def expect_programs(self) -> None:
        self._awaits_programs = True

    def follow(self, watch: ProcessWatch, now: float) -> None:
        """Take on whatever ``watch`` has for the log, the report or the end."""
        first = watch.failures.first
        if watch.end.at < math.inf and (first or watch.own.state is State.FAILED):
            this_process.will_end(watch.end.at)
        if watch.failures.sigterm_time != self._sigterm_time:
            self._sigterm_time = watch.failures.sigterm_time
            self.add(lambda: supervisor.tell(channel.GotSigterm()))
        while watch.lines.unlogged:
            line = watch.lines.unlogged.pop(0)
            log = pass_to_handlers if line.is_shown else warn
            self.add(functools.partial(log, line.text, rank=watch.own.hello.rank, **line.fields))
        if first != self.first_failure:
            self.first_failure = first
            self.add(lambda: this_process.first_failure_is(first))
            self.add(self.is_first_failure_out.set if first else self.is_first_failure_out.clear)
        if self._awaits_programs and not watch.halt.is_waiting:
            self._awaits_programs = False
            self.add(self.are_programs_out.set)
        if now >= watch.ends_at and not self.is_ending:
            self.is_ending = True
            self.add(this_process.time_is_up)

    def stop(self) -> None:
        self._queue.put(None)
        self._thread.join(_STOP_SECONDS)

    def _run(self) -> None:
        while task := self._queue.get():
            with never_failing():
                task()
