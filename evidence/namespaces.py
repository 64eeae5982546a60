"""Running a module again in namespaces of its own, which have no network but loopback.

With its own process ids too, every process that it starts ends with it.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from evidence import ROOT

_ENTER = """
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # With 127.0.0.1 alone, glibc may resolve no name to IPv4.
hostname localhost
for file in hosts resolv.conf; do mount --bind "$0/$file" "/etc/$file"; done
"$@"
"""


def folder():
    """A temporary one, which exists only inside."""
    return Path(os.environ["NAMESPACE_FOLDER"])


def run_inside(check, module, *, seconds, environ=(), names=""):
    """``names`` lead to loopback there. Returns the exit status."""
    if "NAMESPACE_FOLDER" in os.environ:
        routes = Path("/proc/net/route").read_text().splitlines()[1:]
        assert not routes, "this is not a network namespace of its own"
        return check()
    with tempfile.TemporaryDirectory() as temporary:
        Path(temporary, "hosts").write_text(f"127.0.0.1 localhost {names}\n")
        Path(temporary, "resolv.conf").write_text("nameserver 127.0.0.1\n")
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        unshare = ["unshare", *as_root, "--net", "--uts", "--pid", "--kill-child", "--mount-proc"]
        program = [sys.executable, "-u", "-m", module, *sys.argv[1:]]
        return subprocess.run(
            [*unshare, "sh", "-ec", _ENTER, temporary, *program],
            env={
                **os.environ,
                **dict(environ),
                "NAMESPACE_FOLDER": temporary,
                "HOME": temporary,
                "ISOLATED": "1",
            },
            cwd=ROOT,
            timeout=seconds,
        ).returncode
