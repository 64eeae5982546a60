"""Running a script, module or command string in this process, the way ``python`` does.

The launcher of `tpucluster run` needs that, and so do the emulator's hosts. Whatever this imports
is taken before a script's own module of that name, so it imports next to nothing.
"""

import builtins
import io
import os
import sys

TYPE_CHECKING = False  # Type checkers honour the name; importing typing takes milliseconds.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


def run_like_python(command: "Sequence[str]") -> None:
    """Run a checked ``command`` as ``__main__``. Whatever ends it passes through."""
    first, *rest = command
    # Not runpy.run_path(), which takes __main__ away again before threads and atexit hooks end.
    main = type(sys)("__main__")
    sys.modules["__main__"] = main
    vars(main)["__builtins__"] = builtins
    if first.startswith("-"):
        option = first[:2]
        value = first[2:] or rest.pop(0)
        sys.argv = [option, *rest]
        _set_first_path(os.getcwd() if option == "-m" else "")
        if option == "-m":
            _runpy()._run_module_as_main(value)
        else:
            exec(compile(value, "<string>", "exec", dont_inherit=True), vars(main))
        return
    sys.argv = [first, *rest]
    path = first if os.path.isabs(first) else os.path.join(os.getcwd(), first)
    if os.path.isdir(path) or _is_zip_file(path):
        _set_first_path(path, always=True)
        _runpy()._run_module_as_main("__main__", alter_argv=False)
        return
    import importlib.machinery

    _set_first_path(os.path.dirname(os.path.realpath(path)))
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __loader__=loader)
    if sys.version_info < (3, 15):
        vars(main)["__cached__"] = None
    with io.open_code(path) as file:
        source = file.read()
    exec(compile(source, path, "exec", dont_inherit=True), vars(main))


def _runpy() -> "Any":
    """Its private function is what python -m calls. The public one has no real __main__."""
    import runpy

    return runpy


def _is_zip_file(path: str) -> bool:
    import zipimport

    try:
        return os.path.isfile(path) and zipimport.zipimporter(path) is not None
    except ImportError:
        return False


def _set_first_path(path: str, *, always: bool = False) -> None:
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = path  # In place of the entry that Python made for us.
    elif always:
        sys.path.insert(0, path)
