"""Saying why some hosts have not arrived, once the others have waited a while."""

from tpucluster._base.text import duration, fitted
from tpucluster._bringup.rollcall.naming import RankNames, as_absent
from tpucluster._failure.failure import LONGEST_TEXT, MOST_RANKS
from tpucluster._failure.wording import label
from tpucluster._supervisor import messages
from tpucluster._supervisor.members import Member, Members
from tpucluster._supervisor.messages import Stage
from tpucluster._watch.timers import Timer

_MOST_ASKED = 8


class Stragglers:
    """The hub's part in that. It calls ``ask`` when the timer expires."""

    def __init__(self, members: Members) -> None:
        self.timer = Timer()
        self._members = members
        self._has_named_unseen = False

    def ask(self) -> None:
        members = self._members
        stages = {member.stage for member in members.by_link.values()}
        if not stages <= {Stage.STARTED, Stage.ARRIVED} or Stage.ARRIVED not in stages:
            return
        late = [link for link, member in members.by_link.items() if member.stage is Stage.STARTED]
        for link in late[:_MOST_ASKED]:
            if not members.by_link[link].was_asked:
                members.by_link[link].was_asked = True
                members.tell(link, messages.WhyNotThere())
        if not members.is_complete and not self._has_named_unseen:
            self._has_named_unseen = True
            members.tell_all(
                unseen(sorted(set(range(members.names.count)) - members.taken), members.names)
            )

    def answered(self, member: Member, answer: messages.NotThereYet) -> None:
        if member.stage is not Stage.STARTED or not member.was_asked:
            return
        text = (
            f"{label(member.who)} has been running for {duration(answer.seconds)}, "
            "and has not come to initialize() or the TPU backend."
        )
        if answer.location:
            text += f" It is at {answer.location}."
        elif not answer.has_imported_jax:
            text += " It has not been seen to import JAX."
        self._members.tell_all(messages.Absence(text, (member.who.rank,)))


def unseen(ranks: list[int], names: RankNames) -> messages.Absence:
    """The line on hosts whose supervisors have not been heard from."""
    text = (
        f"no supervisor of this launch has been heard from on {names.list(as_absent(ranks))}: "
        "nothing was started there with this command and `tpucluster run`, or it cannot be reached."
    )
    return messages.Absence(fitted(text, LONGEST_TEXT), tuple(ranks[:MOST_RANKS]))
