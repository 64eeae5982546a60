"""Running a script, module or command string in this process, the way ``python`` does.

The emulator's hosts need that, and so does `tpucluster run` where no start-up file would be read.
"""

import builtins
import importlib.machinery
import io
import os
import pkgutil
import runpy
import sys
import types
from collections.abc import Sequence

from tpucluster._errors import ConfigurationError
from tpucluster._values.text import quoted

USAGE = "SCRIPT [ARGS], -m MODULE [ARGS] or -c CODE [ARGS]"


def check_command(command: Sequence[str]) -> None:
    first = command[0] if command else ""
    if not first or (first in ("-m", "-c") and len(command) == 1):
        raise ConfigurationError("There is nothing to run.", fix=f"Give {USAGE}.")
    if first.startswith("-") and first[:2] not in ("-m", "-c"):
        raise ConfigurationError(
            f"The option {quoted(first)} is not one of {USAGE}.",
            fix="Give interpreter options to Python itself: python -u -m tpucluster run SCRIPT",
        )
    if not first.startswith("-") and not os.access(first, os.R_OK):
        raise ConfigurationError(f"Cannot open the script {quoted(first)}.", fix="Check its path.")


def run_like_python(command: Sequence[str]) -> None:
    """Run a checked ``command`` as ``__main__``. Whatever ends it passes through."""
    first, *rest = command
    # Not runpy.run_path(), which takes __main__ away again before threads and atexit hooks end.
    main = types.ModuleType("__main__")
    sys.modules["__main__"] = main
    vars(main)["__builtins__"] = builtins
    # What python -m itself calls; the public run_module() does not use the real __main__.
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]
    if first.startswith("-"):
        option = first[:2]
        value = first[2:] or rest.pop(0)
        sys.argv = [option, *rest]
        _set_first_path(os.getcwd() if option == "-m" else "")
        if option == "-m":
            run_module(value)
        else:
            exec(compile(value, "<string>", "exec", dont_inherit=True), vars(main))
        return
    sys.argv = [first, *rest]
    path = os.path.join(os.getcwd(), first)
    if pkgutil.get_importer(path) is not None:  # A folder or a zip file.
        _set_first_path(path, always=True)
        run_module("__main__", alter_argv=False)
        return
    _set_first_path(os.path.dirname(os.path.realpath(path)))
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    with io.open_code(path) as file:
        source = file.read()
    exec(compile(source, path, "exec", dont_inherit=True), vars(main))


def _set_first_path(path: str, *, always: bool = False) -> None:
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = path  # In place of the entry that Python made for us.
    elif always:
        sys.path.insert(0, path)
