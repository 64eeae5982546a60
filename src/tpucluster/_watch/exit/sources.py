"""Telling a supervisor that may restart this process which files it runs."""

import contextlib
import threading

from tpucluster._base.log import is_muted, never_failing
from tpucluster._base.settings import Settings
from tpucluster._base.threads import HiddenThread, why_no_threads
from tpucluster._compare.fingerprint import HostIdentity
from tpucluster._compare.inventory import Inventory
from tpucluster._watch import timing
from tpucluster._watch.exit import channel
from tpucluster._watch.exit.supervisor import supervisor


class SourceTeller(contextlib.AbstractContextManager["SourceTeller"]):
    """Tells of what is imported now, and until it is closed of what is imported later.

    With ``is_compared``, the comparison of hosts says what is left out.
    """

    def __init__(self, settings: Settings, *, is_compared: bool) -> None:
        self._is_compared = is_compared
        self._told = 0
        self._is_closed = threading.Event()
        token = is_muted.set(is_compared)
        try:
            self._inventory = Inventory(settings, HostIdentity({}, {}))
        finally:
            is_muted.reset(token)
        self._tell()
        if not why_no_threads():
            HiddenThread("sources", self._follow_imports).start()

    def __exit__(self, *exc_info: object) -> None:
        self._is_closed.set()

    def _follow_imports(self) -> None:
        is_muted.set(self._is_compared)
        pause = timing.FIRST_IMPORT_PAUSE
        with never_failing("comparison"):
            while not self._is_closed.wait(pause):
                pause = min(2 * pause, timing.LONGEST_IMPORT_PAUSE)
                if self._inventory.may_have_grown:
                    self._inventory.refresh()
                    self._tell()

    def _tell(self) -> None:
        sources = self._inventory.sources
        for start in range(self._told, len(sources), channel.MOST_SOURCES):
            supervisor.tell(channel.Runs(tuple(sources[start : start + channel.MOST_SOURCES])))
        self._told = len(sources)
