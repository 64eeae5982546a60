"""Naming the hosts for which the TPU backend waits, in a job that has called initialize().

The roll call's connections are closed by then, so each process leaves word in JAX's own key-value
store: that it has reached the backend, and why it has failed there.
"""

import contextlib
import threading
from typing import Any

from tpucluster._base.deadline import Deadline
from tpucluster._base.log import never_failing, warn
from tpucluster._base.text import printable
from tpucluster._base.threads import HiddenThread, attempt, why_no_threads
from tpucluster._bringup import backend, slow_backend
from tpucluster._bringup.observer import BackendPlace
from tpucluster._bringup.rollcall.plan import Plan

_REACHED = "tpucluster/reached"
_FAILED = "tpucluster/failed"
_POLL = 0.5
_POLLS_A_SECOND = 200  # In the whole job.
_MOST_READERS = 64  # Of everyone's keys, since that costs process 0 the square of the job's size.
_STORE_SECONDS = 1.0
_LONGEST_TEXT = 1500


class BackendWait:
    """One start of the backend. With ``is_quiet`` it only leaves word, since the watch speaks."""

    def __init__(self, client: Any, plan: Plan, *, is_quiet: bool) -> None:
        self._client = client
        self._plan = plan
        self._rank = plan.hello.rank
        self._is_quiet = is_quiet
        self._has_ended = threading.Event()
        self._thread = HiddenThread("backend", self._run)

    def begin(self) -> None:
        if self._plan.hello.count > 1 and not why_no_threads():
            self._thread.start()

    def failed(self, text: str) -> None:
        self._end()
        attempt(lambda: self._set(_FAILED, printable(text, _LONGEST_TEXT)), _STORE_SECONDS)

    def started(self, place: BackendPlace) -> None:
        self._end()

    def _end(self) -> None:
        self._has_ended.set()
        self._thread.join(_STORE_SECONDS)

    def _set(self, folder: str, text: str) -> None:
        self._client.key_value_set(f"{folder}/{self._rank}", text)

    def _read(self, folder: str) -> dict[int, str]:
        entries = self._client.key_value_dir_get(folder)
        return {int(key.rpartition("/")[2]): text for key, text in entries}

    def _run(self) -> None:
        # The store raises RuntimeError once process 0 has gone, and JAX then has its own say.
        with never_failing("bring-up"), contextlib.suppress(RuntimeError):
            try:
                self._set(_REACHED, "1")
            except RuntimeError:  # The key is there, so this is another try.
                self._client.key_value_delete(f"{_FAILED}/{self._rank}")
            if not self._is_quiet:
                self._wait()

    def _wait(self) -> None:
        count = self._plan.hello.count
        patience = Deadline(slow_backend.SECONDS)
        while not self._has_ended.wait(patience.allow(max(_POLL, count / _POLLS_A_SECOND))):
            if failures := self._read(_FAILED):
                self._say_who_failed(failures)
                return
            if patience.expired():
                if self._rank % -(-count // _MOST_READERS) == 0:
                    self._say_who_is_missing()
                return

    def _say_who_failed(self, failures: dict[int, str]) -> None:
        first = min(failures)
        more = f" So did {len(failures) - 1} more." if len(failures) > 1 else ""
        text = printable(failures[first], _LONGEST_TEXT).rstrip()
        who = self._plan.names.label(first)
        warn(f"{who} failed to start its TPU backend: {text}{more}", ranks=sorted(failures)[:100])

    def _say_who_is_missing(self) -> None:
        missing = tuple(sorted(set(range(self._plan.hello.count)) - self._read(_REACHED).keys()))
        if missing:
            backend.say_slow(f"Not seen there: {self._plan.names.of(missing)}.", missing)
        else:
            backend.say_slow(slow_backend.ALL_ARE_THERE)
