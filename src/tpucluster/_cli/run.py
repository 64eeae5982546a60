"""tpucluster run: set TPUCLUSTER_ENABLE, and become the command."""

import os
import shutil
import signal
import site
import sys
from pathlib import Path

from tpucluster._errors import ConfigurationError, TpuClusterError
from tpucluster._jax import activation
from tpucluster._scripts import check_command, run_like_python
from tpucluster._settings import Settings
from tpucluster._values.text import quoted

_STARTUP_FOLDER = str(Path(activation.__file__).with_name("startup"))


def run(command: list[str]) -> int:
    if command[:1] == ["--"]:
        command = command[1:]
    try:
        is_for_python = _is_for_python(command)
        if is_for_python:
            check_command(command)
        Settings().flag("TPUCLUSTER_DISABLE", default=False)
    except TpuClusterError as error:
        print(f"tpucluster: {error}", file=sys.stderr)
        return 2
    os.environ["TPUCLUSTER_ENABLE"] = "1"
    if not _reads_our_pth():
        folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP_FOLDER, *filter(None, folders)])
        if is_for_python and (sys.flags.no_site or sys.flags.ignore_environment):
            activation.enable()  # Under -S, -E or -I, a new Python would not read that folder.
            run_like_python(command)
            return 0
    if is_for_python:
        command = [sys.executable, *_interpreter_options(), *command]
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"tpucluster: cannot run {quoted(command[0])}: {error.strerror}.", file=sys.stderr)
        return 2


def _is_for_python(command: list[str]) -> bool:
    """Whether it is what would follow ``python``, rather than a program."""
    first = command[0] if command else ""
    if not first or first.startswith("-") or first.endswith(".py"):
        return True
    if not os.path.isfile(first):
        if os.path.exists(first) and (
            os.path.exists(f"{first}/__main__.py") or not shutil.which(first)
        ):
            return True  # A folder, or a pipe.
        if not shutil.which(first):
            raise ConfigurationError(
                f"There is no script or program {quoted(first)}.", fix="Check its path, and PATH."
            )
        return False
    try:
        with open(first, "rb") as file:
            line = file.readline(256)
    except OSError:
        return not os.access(first, os.X_OK)
    if not line.startswith((b"#!", b"\x7fELF")) or (line.startswith(b"#!") and b"python" in line):
        return True
    if not shutil.which(first):
        raise ConfigurationError(
            f"{quoted(first)} is not a Python script, and not a command as it stands.",
            fix="Make it executable and give it as ./FILE, or name its interpreter: run bash FILE.",
        )
    return False


def _interpreter_options() -> list[str]:
    """Those that this Python was started with, such as the -u of `python -u -m tpucluster`."""
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    if options and options[-1].startswith("-") and options[-1][-1] in "mc":
        options[-1] = options[-1][:-1]
    return [option for option in options if option != "-"]


def _reads_our_pth() -> bool:
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    folders = [] if sys.flags.no_site else [*site.getsitepackages(), *user]
    return any(os.path.isfile(os.path.join(folder, "tpucluster.pth")) for folder in folders)
