"""Having every process sample its main thread, for `tpucluster status --sample`."""

from collections.abc import Hashable

from tpucluster._watch import timing
from tpucluster._watch.coordinator.members import Members
from tpucluster._watch.sampling import messages
from tpucluster._watch.sampling.groups import grouped
from tpucluster._watch.timers import Timer


class Samples:
    """Takes one sample at a time. It serves all who ask for the same length meanwhile."""

    def __init__(self, members: Members) -> None:
        self._members = members
        self._patience = Timer()
        self._seconds = 0.0
        self._askers: set[Hashable] = set()
        self._profiles: dict[int, messages.Profile] = {}

    @property
    def next_due(self) -> float:
        return self._patience.due

    def asked(self, link: Hashable, seconds: float, now: float) -> None:
        members = self._members
        if not self._askers:
            self._seconds = seconds
            self._profiles = {}
            self._patience.start(now + seconds + 2 * timing.survey(members.count))
            members.tell_all(messages.SendProfile(seconds))
        if seconds == self._seconds:
            self._askers.add(link)
        else:
            members.tell(link, messages.Sampled())

    def answered(self, rank: int, profile: messages.Profile) -> None:
        self._profiles[rank] = profile

    def advance(self, now: float) -> None:
        members = self._members
        have_all_answered = len(self._profiles) >= len(members.links)
        if self._askers and (have_all_answered or now >= self._patience.due):
            self._patience.cancel()
            result = grouped(self._profiles, members.names)
            while self._askers:
                members.tell(self._askers.pop(), result)
