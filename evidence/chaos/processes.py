"""Starting light hosts, and talking to them."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
import threading
import time

from evidence import ROOT
from evidence.chaos import light_host
from tpucluster._base.deadline import Deadline
from tpucluster._host.processes import open_files
from tpucluster._net import local_names

START_SECONDS = 60
PROCESS_TABLE = threading.Lock()  # Starting one process reaps others, which is not thread-safe.

# A fork server starts a host in milliseconds, with none of this process's threads or sockets.
forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(["__main__", light_host.__name__])


class LightHost:
    """``as_command`` starts it as a user would, so that other hosts can see it as a copy."""

    def __init__(self, role, *, as_command):
        self.lines = []  # What its watch has logged.
        self.is_at_barrier = False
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
        """Its next message apart from lines. None if it hung or died."""
        deadline = Deadline(seconds)
        with contextlib.suppress(EOFError, OSError):
            while self._pipe.poll(deadline.remaining()):
                if not isinstance(message := self._pipe.recv(), tuple):
                    return message
                self.lines.append(message[1])
        return None

    def wait_for(self, text, deadline):
        while not any(text in line for line in self.lines) and not deadline.expired():
            self.receive(0)
            time.sleep(0.02)

    def status(self, deadline):
        """None if it is still running then."""
        while (status := self._poll()) is None and not deadline.expired():
            time.sleep(0.02)
        while self.receive(0):
            pass
        return status

    def signal(self, number):
        if self._poll() is None:
            os.kill(self._process.pid, number)

    def _poll(self):
        with PROCESS_TABLE:
            is_command = isinstance(self._process, subprocess.Popen)
            return self._process.poll() if is_command else self._process.exitcode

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
