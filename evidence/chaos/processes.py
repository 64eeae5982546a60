"""Starting light hosts, and talking to them."""

import contextlib
import multiprocessing
import subprocess
import sys
import threading

from evidence import ROOT
from evidence.chaos import light_host
from tpucluster._machine.processes import open_files
from tpucluster._net import local_names

START_SECONDS = 60
PROCESS_TABLE = threading.Lock()  # Starting one process reaps others, which is not thread-safe.

# A fork server starts a host in milliseconds, with none of this process's threads or sockets.
forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(["__main__", light_host.__name__])


class LightHost:
    """``as_command`` starts it as a user would, so that other hosts can see it as a copy."""

    def __init__(self, role, *, as_command):
        self._pipe, theirs = forks.Pipe()
        with theirs, PROCESS_TABLE:
            if as_command:
                self._process = subprocess.Popen(
                    [sys.executable, "-W", "ignore", "-m", light_host.__name__],
                    env={**role["environ"], "LIGHT_HOST_PIPE": str(theirs.fileno())},
                    pass_fds=[theirs.fileno()],
                    cwd=ROOT,
                )
            else:
                self._process = forks.Process(target=light_host.main, args=[theirs], daemon=True)
                self._process.start()
        self.send(role)

    def send(self, command):
        with contextlib.suppress(OSError):
            self._pipe.send(command)

    def receive(self, seconds):
        """None if it hung or died."""
        with contextlib.suppress(EOFError, OSError):
            return self._pipe.recv() if self._pipe.poll(seconds) else None

    def holds_its_rank(self):
        return not local_names.in_use("rank/").keys().isdisjoint(open_files(self._process.pid))

    def kill(self):
        with PROCESS_TABLE:
            if isinstance(self._process, subprocess.Popen):
                self._process.kill()
                self._process.wait(START_SECONDS)
            elif self._process.is_alive():
                self._process.kill()
                self._process.join(START_SECONDS)

    def close(self):
        self.kill()
        self._pipe.close()
