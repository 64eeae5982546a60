"""Jobs whose processes are plain Python commands, hooked by TPUCLUSTER_ENABLE.

Unless ``real`` or the variable REAL_JAX says otherwise, light_jax stands in for JAX.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import LIGHT_JAX
from harness.waiting import wait_until
from tpucluster.testing import Pod

SECONDS = 120
ALWAYS_REAL = bool(os.environ.get("REAL_JAX"))
RUN = (sys.executable, "-u", "-m", "tpucluster", "run")
FIRST = "This is the job's first failure."


class Process:
    """One command, with its output in a file."""

    def __init__(self, command, env, log, typed):
        self._log = log
        with log.open("w") as output, tempfile.TemporaryFile("w+") as keys:
            keys.write(typed)
            keys.seek(0)
            self._child = subprocess.Popen(
                list(map(str, command)),
                env=env,
                cwd=log.parent,
                stdin=keys,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self._child.pid

    def __repr__(self):
        return self.output

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    @property
    def said(self):
        """tpucluster's own lines, apart from details and those about the start."""
        lines = [line.partition("tpucluster: ")[2] for line in self.output.splitlines()]
        return [line for line in lines if line and not re.match(r" |after |process \d+ of", line)]

    @property
    def is_running(self):
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None

    def wait_for(self, text, seconds=60):
        try:
            wait_until(lambda: text in self.output, seconds)
        except AssertionError:
            raise AssertionError(f"no {text!r} in:\n{self.output}") from None

    def wait(self, seconds=SECONDS):
        """Its status. It is not reaped, so that its group's id stays ours."""
        try:
            wait_until(lambda: not self.is_running, seconds)
        except AssertionError:
            raise AssertionError(f"still running:\n{self.output}") from None
        ending = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        return ending.si_status if ending.si_code == os.CLD_EXITED else -ending.si_status

    def close(self):
        os.killpg(self.pid, signal.SIGKILL)
        self._child.wait(SECONDS)


class Job:
    """An emulated pod, and the commands that are started on its hosts."""

    def __init__(self, size, *, real=False, environment="gke", **env):
        self.is_real = real or ALWAYS_REAL
        self._env = env
        self._parts = contextlib.ExitStack()
        self.pod = Pod(size, environment=environment)
        self.processes = []

    def __enter__(self):
        self.folder = Path(self._parts.enter_context(tempfile.TemporaryDirectory()))
        self._parts.enter_context(self.pod)
        return self

    def __exit__(self, *exc_info):
        self._parts.close()

    def environ(self, host, **more):
        env = {**self.pod.environ(host), "TPUCLUSTER_ENABLE": "1", **self._env, **more}
        folders = [env["PYTHONPATH"], env.pop("ALSO_ON_PATH", self.folder)]
        if self.is_real:
            env["FIT_JAX_TO_LOOPBACK"] = "1"
        else:
            folders.insert(0, LIGHT_JAX)
            env["LIGHT_JAX_FOLDER"] = str(self.folder)
        path = [os.path.dirname(sys.executable), env["PATH"]]
        return {**env, "PYTHONPATH": ":".join(map(str, folders)), "PATH": ":".join(path)}

    def start(self, host, *words, typed="", before=(sys.executable, "-u"), **env):
        log = self.folder / f"{len(self.processes)}.log"
        process = Process([*before, *words], self.environ(host, **env), log, typed)
        self._parts.callback(process.close)
        self.processes.append(process)
        return process

    def run(self, host, *words, **env):
        """Start it under `tpucluster run`."""
        return self.start(host, *words, before=RUN, TPUCLUSTER_ENABLE="", **env)

    def run_all(self, *words, **env):
        return [self.run(host, *words, **env) for host in range(self.pod.size)]

    def start_all(self, *words, **options):
        return [self.start(host, *words, **options) for host in range(self.pod.size)]
