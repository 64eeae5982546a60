"""The watch's work that may block, such as logging, done in order beside its socket loop."""

import queue
from collections.abc import Callable

from tpucluster._log import log
from tpucluster._threads import start_daemon

_STOP_SECONDS = 3.0


class Errands:
    """Its thread starts now, because Python 3.12 starts none once the main thread has ended."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread = start_daemon("errands", self._run)

    def add(self, errand: Callable[[], object]) -> None:
        self._waiting.put(errand)

    def stop(self) -> None:
        self._waiting.put(None)
        if self._thread is not None:
            self._thread.join(_STOP_SECONDS)

    def _run(self) -> None:
        while (errand := self._waiting.get()) is not None:
            try:
                errand()
            except Exception:
                log.exception("tpucluster: the watch broke down")
