"""Work that may block, on daemon threads that can be left behind."""

import contextlib
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def start_daemon(name: str, work: Callable[[], object]) -> threading.Thread | None:
    """None if Python refuses, as 3.12 does once the main thread has ended."""
    thread = threading.Thread(target=work, name=f"tpucluster-{name}", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


def call_within(
    seconds: float, function: Callable[[], T], abort: Callable[[], None] | None = None
) -> T:
    """Call ``function``, or raise TimeoutError after ``seconds``.

    A DNS look-up takes no time-out and ignores Ctrl-C, so the call runs on a daemon thread, which
    can be left behind without keeping the process alive. ``abort`` asks it to return early.
    """
    results: list[T] = []
    errors: list[Exception] = []
    finished = threading.Event()

    def work() -> None:
        try:
            results.append(function())
        except Exception as error:
            errors.append(error)
        finally:
            finished.set()

    if (thread := start_daemon("call", work)) is None:
        return function()
    in_time = False
    try:
        in_time = finished.wait(seconds)
    finally:
        if not in_time and abort is not None:
            abort()
        thread.join(0.1)
    if not in_time:
        raise TimeoutError(f"no answer within {seconds:.3g} s")
    if errors:
        raise errors.pop()
    return results[0]


def attempt(action: Callable[[], object], seconds: float) -> bool:
    """Whether ``action`` returned in time."""
    with contextlib.suppress(Exception):
        call_within(seconds, action)
        return True
    return False


def why_no_threads() -> str:
    """Why this process cannot serve sockets from a thread of its own, if it cannot."""
    for name in ("socket.socket", "select.select", "_thread.start_new_thread"):
        module, _, function = name.partition(".")
        home = getattr(getattr(sys.modules.get(module), function, None), "__module__", "") or ""
        if (library := home.partition(".")[0]) in ("gevent", "eventlet"):
            return f"{library} has patched {module}"
    if (thread := start_daemon("probe", lambda: None)) is None:
        return "Python will not start a thread now"
    thread.join(0.1)
    return ""
