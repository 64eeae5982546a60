"""Asking this host's supervisors about themselves, for `tpucluster status`."""

from tpucluster._base.deadline import Deadline
from tpucluster._base.text import duration
from tpucluster._failure.policy_wording import policy_in_words
from tpucluster._net import local_names
from tpucluster._net.local_questions import ask
from tpucluster._supervisor import messages
from tpucluster._supervisor.messages import Description
from tpucluster._supervisor.parent import NAME_PREFIX

_SECONDS = 1.0
_STATES = {
    "started": "has not come to initialize() or the TPU backend",
    "arrived": "waits for the other hosts",
    "joined": "is in its job",
    "left": "has left its job",
}


def ask_local_supervisors() -> list[Description]:
    """Those of this user's that answer in time; for root, anyone's."""
    deadline = Deadline(_SECONDS)
    names = sorted(set(local_names.in_use(NAME_PREFIX).values()))
    question = messages.DescribeYourself()
    answers = (ask(each, question, Description, deadline.allow(_SECONDS, 0.05)) for each in names)
    return list(filter(None, answers))


def as_text(supervisor: Description) -> str:
    text = "its command has ended"
    if supervisor.command_pid is not None:
        text = (
            f"its command, pid {supervisor.command_pid}, has run for "
            f"{duration(supervisor.seconds)} and {_STATES.get(supervisor.state, 'runs')}"
        )
    if supervisor.max_restarts:
        text += f", after {supervisor.restarts} of at most {supervisor.max_restarts} restarts"
    company = "has met the other hosts'" if supervisor.supervisors_met else "works alone"
    lines = [f"Supervisor, pid {supervisor.pid}: {text}. It {company}."]
    lines.append(policy_in_words(supervisor.policy))
    first = supervisor.restarts - len(supervisor.earlier) + 1
    for number, report in enumerate(supervisor.earlier, max(1, first)):
        lines.append(f"Attempt {number} failed at {report.time}: {report.message}")
    return "\n  ".join(lines) + "\n"
