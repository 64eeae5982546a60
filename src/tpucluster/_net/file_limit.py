"""Process 0's limit on open files."""

import contextlib
import glob

from tpucluster._errors import ConfigurationError
from tpucluster._host import paths

_SPARE_FILES = 16
_ROOM_FOR_OTHER_CLIENTS = 2048


def make_room_for(count: int) -> bool:
    """Raise the open-file limit, and leave it raised: JAX too needs a socket for each process.

    Returns whether there is room to keep ours open beside JAX's.
    """
    import resource  # Not on Windows, where install() must still be harmless.

    in_use = len(glob.glob("*", root_dir=paths.PROC / "self/fd"))
    needed = in_use + count + _SPARE_FILES
    wanted = needed + count + _ROOM_FOR_OTHER_CLIENTS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return True
    target = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft < target:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (target, hard))
            soft = target
    if soft < needed:
        raise ConfigurationError(
            f"Process 0 needs {needed} open files for {count} processes, but its limit "
            f"(RLIMIT_NOFILE) is {soft}.",
            fix=f"Raise it before the job starts: ulimit -n {wanted}, or in Docker "
            f"--ulimit nofile={wanted}.",
        )
    return soft >= needed + count
