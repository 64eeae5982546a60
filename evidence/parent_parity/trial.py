"""Running one command, and collecting all that a user could see of it."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import time
from typing import NamedTuple

from evidence.parent_parity.commands import ENDINGS, PROGRAM
from harness.jobs import RUN, Job
from harness.waiting import wait_until
from tpucluster._base.deadline import Deadline
from tpucluster._host import processes

LOGIN_SHELL = PROGRAM.with_name("login_shell.py")
EFFECT_SECONDS = 2.5  # For a signal to arrive, and for a save.
SECONDS = 60


class Outcome(NamedTuple):
    status: int | None  # Negative after a signal, and None if it has not ended.
    files: dict[str, str]


def run(command, *, is_supervised):
    options, variables = ENDINGS[command.ending] if is_supervised else ((), {})
    words = [*RUN, *options, *command.words] if is_supervised else command.words
    with Job(1) as job, contextlib.ExitStack() as parts:
        folder = job.folder / "work"
        folder.mkdir()
        keyboard, terminal = pty.openpty()
        for descriptor in (keyboard, terminal):
            parts.callback(os.close, descriptor)
        news = job.folder / "news"
        descriptor = parts.enter_context(news.open("w")).fileno()
        leader = ["setsid", *["--ctty"] * command.has_terminal, sys.executable, "-IS", LOGIN_SHELL]
        session = subprocess.Popen(
            [*leader, str(descriptor)],
            env={**job.environ(0, **variables, TPUCLUSTER_WATCH="1"), "WORDS": json.dumps(words)},
            cwd=folder,
            stdin=terminal if command.has_terminal else subprocess.DEVNULL,
            stdout=parts.enter_context((folder / "stdout").open("w")),
            stderr=subprocess.DEVNULL,
            pass_fds=[descriptor],
        )
        parts.callback(session.wait, SECONDS)
        parts.callback(session.kill)
        parts.callback(end_all_in, folder)
        wait_until(lambda: all((folder / f"{name}.ready").exists() for name in command.programs))
        if command.target is not None:
            time.sleep(0.5)  # A supervisor starts its command first, and then itself.
            send(command, int(news.read_text().split()[0]), session.pid, keyboard)
            time.sleep(EFFECT_SECONDS)
        (folder / "go").touch()
        deadline = Deadline(SECONDS)
        deadline.wait_until(lambda: len(news.read_text().split()) > 1 and not working_in(folder))
        status = next(map(int, news.read_text().split()[1:]), None)
        return Outcome(status, {file.name: file.read_text() for file in folder.iterdir()})


def send(command, pid, session, keyboard):
    if command.target == "keyboard":
        os.write(keyboard, b"\x03")
    elif command.target == "name":
        pkill = ["pkill", f"-{command.signal.name}", f"--session={session}", "-f", PROGRAM.name]
        subprocess.run(pkill, check=True)
    else:
        os.kill(pid if command.target == "pid" else -pid, command.signal)


def working_in(folder):
    """The command's processes, detached ones too."""
    found = []
    for pid in processes.pids():
        with contextlib.suppress(OSError):
            found += [pid] * (os.readlink(f"/proc/{pid}/cwd") == str(folder))
    return found


def end_all_in(folder):
    for pid in working_in(folder):
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
