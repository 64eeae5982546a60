"""Finding a younger copy of this program on this host, which may belong to a newer launch."""

import os
import re
from typing import NamedTuple

from tpucluster._host import paths, processes, tcp
from tpucluster._host.processes import has_open, lineage
from tpucluster._net import labels, local_names

_ROLE_VARIABLES = (
    "CLOUD_TPU_TASK_ID=",
    "GCE_METADATA_IP=",
    "JAX_COORDINATOR_ADDRESS=",
    "JAX_COORDINATOR_PORT=",
    "MEGASCALE_SLICE_ID=",
    "OMPI_COMM_WORLD_RANK=",
    "SLURM_PROCID=",
    "TPUCLUSTER_PROCESS_ID=",
    "TPU_VISIBLE_CHIPS=",
    "TPU_WORKER_ID=",
)
# An option of Python's: flags, then perhaps one that takes a value, attached or as the next word.
_OPTION = re.compile(r"-[^cmWX-]*(?:([cmWX])(.*))?|--.*", re.DOTALL)


class Program(NamedTuple):
    """What a command line has Python run."""

    kind: str  # "c", "m" or "script"
    name: str
    arguments: list[str]


def younger_copy(started_after: float, wait_began: float, port: int) -> tuple[int, bool] | None:
    """The pid of a copy that has no place in any job yet, and whether it seems to be a relaunch.

    A copy runs the same script, module or code, with the same variables that decide a rank. A mere
    fork is no copy, and neither is anything that one of the job's processes started.
    """
    me = os.getpid()
    own = _program(me)
    if own is None:
        return None
    for pid in filter(_runs_python, processes.pids()):
        stat = processes.stat(pid)
        if stat is None or stat.started <= started_after or stat.is_mere_fork or pid == me:
            continue
        other = _program(pid)
        if other is None or not _is_same(own, me, other, pid) or role(pid) != role(me):
            continue
        ranks = set(local_names.in_use("rank/"))
        is_of_a_job = any(
            each == me or has_open(each, ranks) or labels.of(each) for each in lineage(pid)
        )
        # One without the roll call holds no rank, but has dialled. Its launcher may have too.
        if not is_of_a_job and not has_open(pid, tcp.connected_sockets(port)):
            # Any other is more likely an idle worker, or another use of the script.
            return pid, own.arguments == other.arguments and stat.started > wait_began
    return None


def role(pid: int) -> str:
    """A digest of the variables, as the process got them, that decide its rank and its job."""
    items = processes.read(pid, "environ").split("\0")
    return local_names.digest("\0".join(sorted(i for i in items if i.startswith(_ROLE_VARIABLES))))


def parse_command(words: list[str]) -> Program | None:
    """What a command line has Python run; None if it is not Python's, or runs nothing."""
    if not words or not os.path.basename(words[0]).startswith("python"):
        return None
    rest = iter(words[1:])
    for word in rest:
        option = _OPTION.fullmatch(word)
        kind = option[1] if option else "script"
        name = word if option is None or kind is None else option[2] or next(rest, "")
        if kind in ("script", "m", "c"):
            arguments = list(rest)
            if os.path.basename(name) == "tpucluster_launcher.py":
                return parse_command(["python", *arguments])
            if name == "tpucluster.testing._worker" and "run" in arguments[:3]:  # An emulated host.
                return parse_command(["python", *arguments[arguments.index("run") + 1 :]])
            return Program(kind, name, arguments)
    return None


def _runs_python(pid: int) -> bool:
    """Whether it does, by one system call, since a TPU VM has thousands of kernel threads."""
    try:
        return "python" in os.readlink(f"{paths.PROC}/{pid}/exe")
    except OSError:
        return False


def _program(pid: int) -> Program | None:
    return parse_command(processes.read(pid, "cmdline").split("\0")[:-1])


def _is_same(one: Program, one_pid: int, other: Program, other_pid: int) -> bool:
    if one.kind == other.kind == "script":
        files = [
            os.path.realpath(paths.PROC / str(pid) / "cwd" / name)
            for pid, name in ((one_pid, one.name), (other_pid, other.name))
        ]
        if all(map(os.path.exists, files)):  # Else one has changed its folder since.
            return files[0] == files[1]
    return (one.kind, one.name) == (other.kind, other.name)
