"""Starting to supervise. The command starts first, and the rest is imported while it runs."""

import os
import socket
import sys
from collections.abc import Sequence
from typing import NoReturn

from tpucluster._base.switches import MAX_RESTARTS, SUPERVISOR
from tpucluster._base.threads import HiddenThread
from tpucluster._host import paths
from tpucluster._host.processes import file_in_memory
from tpucluster._net import local_names, sockets
from tpucluster._supervisor import memory
from tpucluster._supervisor.parent import NAME_PREFIX, Parent, Setup
from tpucluster._supervisor.standard_input import StandardInput

DEFAULT_EXIT_AFTER = 30  # Under --max-restarts.


def supervise(command: Sequence[str], words: Sequence[str], max_restarts: int) -> NoReturn:
    """Run ``command`` as a child, and exit when that is over. Raises OSError if it cannot start."""
    pid = os.getpid()
    closed = [number for number in range(3) if not os.path.exists(f"/proc/self/fd/{number}")]
    sockets.fill_standard_descriptors()
    for number in closed:
        os.set_inheritable(number, False)  # The command gets it closed.
    if max_restarts and not os.environ.get("TPUCLUSTER_EXIT_AFTER", "").strip():
        os.environ["TPUCLUSTER_EXIT_AFTER"] = str(DEFAULT_EXIT_AFTER)
    name = f"{NAME_PREFIX}{pid}/{os.urandom(8).hex()}"
    children = paths.read(paths.PROC / f"self/task/{pid}/children") or ""
    setup = Setup(
        words=words,
        max_restarts=max_restarts,
        listener=_listen(name),
        crash_file=file_in_memory("tpucluster-crash"),
        oom_kills=memory.oom_kills(memory.oom_counter()) or 0,
        other_children=[int(child) for child in children.split()],
        standard_input=StandardInput(words),
    )
    address = f"{name}:/proc/{pid}/fd/{setup.crash_file}"
    parent = Parent(command, {**os.environ, SUPERVISOR: address, MAX_RESTARTS: str(max_restarts)})
    parent.start_command(0)
    if not max_restarts:
        _let_go_of_streams()
    if not HiddenThread("supervisor", lambda: _watch_over(parent, setup)).start():
        parent.go_on_alone()
    parent.serve()


def _listen(name: str) -> socket.socket | None:
    try:
        return local_names.listen(name)
    except OSError:  # A sandbox may have no such names.
        return None


def _let_go_of_streams() -> None:
    """So that the other end sees it if the command closes its input or its output."""
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    os.close(nothing)


def _watch_over(parent: Parent, setup: Setup) -> None:
    try:
        from tpucluster._supervisor.driver import SupervisorLoop

        SupervisorLoop(parent, setup).start()
    except Exception as error:
        parent.go_on_alone()
        print(f"tpucluster: the supervisor broke down: {error!r}", file=sys.stderr)
