"""Whether an exception only tells of a worker process that was killed, which a retry may cure."""

import re

from tpucluster._errors import Problem
from tpucluster._watch.dead_children import dead_children

# As concurrent.futures, joblib, PyTorch, Grain and Hugging Face's datasets put it.
_OF_LIBRARIES = re.compile(
    r"terminated abruptly|worker process managed by the executor was unexpectedly terminated"
    r"|DataLoader worker \(pid.*(is killed by signal|exited unexpectedly)"
    r"|[Ww]orker process (\d+ )?was terminated unexpectedly with exit code -"
    r"|subprocesses has abruptly died"
)
_OF_WAITING = ("EOFError", "BrokenPipeError", "ConnectionResetError", "Empty", "TimeoutError")
_OF_A_WORKER = re.compile(r"worker|loader|child|process", re.IGNORECASE)
_FATAL = ("SIGKILL", "SIGSEGV", "SIGBUS", "SIGABRT")


def tells_of_lost_worker(error: BaseException) -> bool:
    """A loader of the user's own has no known words, so there a child must have died too."""
    text = Problem.of(error).message
    if _OF_LIBRARIES.search(text):
        return not _is_of_unpickling(error)
    is_of_waiting = type(error).__name__ in _OF_WAITING
    may_be_about_one = is_of_waiting or (type(error) is RuntimeError and _OF_A_WORKER.search(text))
    return bool(may_be_about_one) and any(child.signal in _FATAL for child in dead_children())


def _is_of_unpickling(error: BaseException) -> bool:
    """A pool has the same words for a result that it cannot read, and adds that traceback."""
    cause = error.__cause__
    return type(cause).__name__ == "_RemoteTraceback" and "Traceback (" in str(cause)
