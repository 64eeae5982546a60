"""Keeping this process's inventory up to date, and giving it to the coordinator."""

from collections.abc import Callable

from tpucluster._base.log import never_failing
from tpucluster._base.threads import HiddenThread
from tpucluster._compare.inventory import Inventory
from tpucluster._compare.messages import SendDigests, SendItems
from tpucluster._watch import timing
from tpucluster._watch.process.contact import Contact
from tpucluster._watch.timers import Timer


class LateImports:
    """Runs on the watch's thread, and reads files on another, since a file system can hang."""

    def __init__(
        self,
        inventory: Inventory,
        contact: Contact,
        post: Callable[[Callable[[], object]], None],
        now: float,
    ) -> None:
        self.timer = Timer()
        self._inventory = inventory
        self._contact = contact
        self._post = post
        self._told = inventory.contents
        self._pause = timing.FIRST_IMPORT_PAUSE
        self._is_asked = False
        self._is_reading = False
        self.timer.start(now + self._pause)

    def received(self, message: SendDigests | SendItems) -> None:
        if isinstance(message, SendDigests):
            self._is_asked = True
            self.look()
        else:
            for part in self._told.in_parts():
                self._contact.tell(part)

    def advance(self, now: float) -> None:
        if self.timer.expire(now):
            self.look()
            self._pause *= 2
            if self._pause <= timing.LONGEST_IMPORT_PAUSE:  # Later looks go with the watch's own.
                self.timer.start(now + self._pause)

    def look(self) -> None:
        if self._is_reading or not self._contact.is_linked:
            return
        if self._inventory.may_have_grown:
            self._is_reading = HiddenThread("inventory", self._read).start()
        if not self._is_reading:
            self._tell()

    def _read(self) -> None:
        """After a fault nothing is posted, so there are no more looks."""
        with never_failing("comparison"):
            self._inventory.refresh()
            self._post(self._tell)

    def _tell(self) -> None:
        contents = self._inventory.contents
        if self._is_asked or contents.digests != self._told.digests:
            self._told = contents
            self._contact.tell(contents.digests)
        self._is_asked = False
        self._is_reading = False
