"""Answering the coordinator's questions about this process's programs."""

from collections.abc import Callable

from tpucluster._base.deadline import Deadline
from tpucluster._base.log import never_failing
from tpucluster._base.threads import HiddenThread
from tpucluster._watch import timing
from tpucluster._watch.process.contact import Contact
from tpucluster._watch.programs import ledger
from tpucluster._watch.programs.messages import Ledger, SendLedger, SendLedgerDigest
from tpucluster._watch.timers import Timer


class Ledgers:
    """Runs on the watch's thread, and reads programs on another, since the runtime can hang."""

    def __init__(self, contact: Contact, post: Callable[[Callable[[], object]], None]) -> None:
        self.timer = Timer()  # For the answer, with the bodies that are read by then.
        self._contact = contact
        self._post = post
        self._number = 0
        self._kept = Ledger()
        self._is_reading = False

    def received(self, message: SendLedgerDigest | SendLedger, now: float) -> None:
        if isinstance(message, SendLedger):
            self._contact.tell(self._kept)
            return
        self._number = message.number
        if not self._is_reading:
            self._is_reading = HiddenThread("programs", self._read).start()
        self.timer.start(now + timing.BODIES * self._is_reading)

    def advance(self, now: float) -> None:
        if self.timer.expire(now):
            self._kept = ledger.make_ledger()
            self._contact.tell(ledger.digest_of(self._kept, self._number))

    def _read(self) -> None:
        with never_failing():
            ledger.read_bodies(Deadline(timing.BODIES))
        self._post(self._has_read)

    def _has_read(self) -> None:
        self._is_reading = False
        if self.timer.is_running:
            self.timer.start(0)
