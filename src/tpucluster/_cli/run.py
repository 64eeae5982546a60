"""tpucluster run: start a command with tpucluster switched on, and stay as its parent.

The script's start waits for this module, so it imports little, and some of that only if needed.
"""

import os
import re
import shutil
import signal
import site
import sys
from pathlib import Path

from tpucluster._base.switches import SUPERVISOR, WATCH
from tpucluster._base.text import quoted
from tpucluster._cli.run_options import parse_options
from tpucluster._errors import ConfigurationError, TpuClusterError
from tpucluster._startup.commands import check_command

_STARTUP_FOLDER = Path(__file__).parent.parent / "_startup/path"
_PLAIN_FLAGS = re.compile(r"-[BOu]+")  # Python's, which take no value.


def run(words: list[str]) -> int:
    """Returns only if the command cannot be started."""
    try:
        options = parse_options(words)
        if options.wants_help:
            _show_help()
        is_supervised = not _is_disabled() and options.is_supervised
        command = _command_for(options.words, is_supervised=is_supervised)
    except TpuClusterError as error:
        print(f"tpucluster: {error}", file=sys.stderr)
        return 2
    os.environ.update(options.variables, TPUCLUSTER_ENABLE="1")
    if not os.environ.get(WATCH, "").strip():
        os.environ[WATCH] = "1"
    os.environ.pop(SUPERVISOR, None)
    if not _reads_our_pth():
        folders = [str(_STARTUP_FOLDER), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    try:
        if is_supervised:
            from tpucluster._supervisor.start import supervise

            supervise(command, options.words, options.max_restarts)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvp(command[0], command)
    except OSError as error:
        print(f"tpucluster: cannot run {quoted(command[0])}: {error.strerror}.", file=sys.stderr)
        return 2


def _show_help() -> None:
    """It exits."""
    from tpucluster._cli.arguments import build_parser

    build_parser().parse_args(["run", "--help"])


def _is_disabled() -> bool:
    if "TPUCLUSTER_DISABLE" not in os.environ:
        return False
    from tpucluster._base.settings import Settings

    return Settings().flag("TPUCLUSTER_DISABLE", default=False)


def _command_for(words: list[str], *, is_supervised: bool) -> list[str]:
    """The program and the arguments that run what the user has asked for."""
    launcher = str(_STARTUP_FOLDER / "tpucluster_launcher.py")
    if _is_for_python(words):
        check_command(words)
        reads_no_hook = not _reads_our_pth() and (sys.flags.no_site or sys.flags.ignore_environment)
        needs_launcher = (is_supervised or reads_no_hook) and _can_launch(words)
        return [sys.executable, *_interpreter_options(), *[launcher] * needs_launcher, *words]
    if is_supervised and _is_this_python(words[0]):
        start = 1
        while start < len(words) and _PLAIN_FLAGS.fullmatch(words[start]):
            start += 1
        if _can_launch(words[start:]):
            return [*words[:start], launcher, *words[start:]]
    return words


def _can_launch(words: list[str]) -> bool:
    """Whether the launcher runs these arguments of Python's just as Python does."""
    first = words[0] if words else "-"
    if first.startswith("-"):
        return first[:2] in ("-m", "-c") and (len(first) > 2 or len(words) > 1)
    return os.access(first, os.R_OK) and not first.endswith(".pyc")


def _is_this_python(program: str) -> bool:
    path = shutil.which(program)
    if path is None or os.path.dirname(os.path.abspath(path)) != os.path.dirname(sys.executable):
        return False
    return os.path.samefile(path, sys.executable)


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
