"""A wrapper of ``sys.exit``, by which the status of a failure is seen. Python has no hook for that.

The wrapper calls what it has wrapped. In a watched job it then turns an exit with any status but 0
into a subclass of SystemExit whose ``code`` is a property, which Python reads when the exit really
ends the program. ``sys.exit(main())`` looks the function up before ``main`` runs, so the wrapper
goes in early. With TPUCLUSTER_ENABLE that is as Python starts, and so this module imports next to
nothing. A script that `tpucluster run` starts inside a ``try`` needs no wrapper.
"""

import _thread
import os
import sys

TYPE_CHECKING = False  # Type checkers honour the name; importing typing takes milliseconds.
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, Protocol

    class Observer(Protocol):
        """Whoever wants to know of an exit."""

        def locate_caller(self) -> str: ...
        def exit_code_is_read(self, error: SystemExit, reader: FrameType | None) -> None: ...


_launched_pid = 0
_CODE: "Any" = vars(SystemExit)["code"]

_observers: "dict[int | None, Observer]" = {}  # By the ident of the thread whose exits each sees.


class _ObservedExit(SystemExit):
    """A SystemExit that tells the observer who reads its code."""

    location = ""  # Before Python 3.12, it has no traceback by the time that its code is read.

    def _read_code(self) -> "Any":
        if observer := _observers.get(_thread.get_ident()):
            observer.exit_code_is_read(self, sys._getframe().f_back)
        return code_of(self)

    code = property(_read_code, _CODE.__set__)

    def at(self, location: str) -> "_ObservedExit":
        self.location = location
        return self

    def __reduce__(self) -> "Any":
        return SystemExit, self.args


# A script that prints its exit sees what it would see without tpucluster.
_ObservedExit.__module__ = "builtins"
_ObservedExit.__name__ = "SystemExit"
_ObservedExit.__qualname__ = "SystemExit"


class _SysExit:
    """The wrapper. It is no function, because the original does not become a method in a class."""

    __module__ = "sys"
    __name__ = "exit"

    def __init__(self) -> None:
        self.__wrapped__ = sys.exit

    def __call__(self, *args: "Any", **kwargs: "Any") -> None:
        try:
            self.__wrapped__(*args, **kwargs)
        except SystemExit as error:
            observer = _observers.get(_thread.get_ident())
            if observer is None or type(error) is not SystemExit or is_clean(error):
                raise
            arguments = error.args
        else:
            return
        raise _ObservedExit(*arguments).at(observer.locate_caller())

    def __reduce__(self) -> str:
        return "exit"


def code_of(error: SystemExit) -> "Any":
    """``error.code``, read without telling the observer."""
    return _CODE.__get__(error)


def is_clean(error: BaseException) -> bool:
    """Whether it is an exit with status 0."""
    code = code_of(error) if isinstance(error, SystemExit) else 1
    return code is None or (isinstance(code, int) and code == 0)


def location_of(error: BaseException) -> str:
    """Where ``sys.exit`` was called, if that raised ``error`` and was observed."""
    return error.location if isinstance(error, _ObservedExit) else ""


def wrap() -> None:
    if not isinstance(sys.exit, _SysExit) and os.getpid() != _launched_pid:
        vars(sys)["exit"] = _SysExit()


def leave_to_launcher() -> None:
    """This process's exits all pass through the launcher's ``try``."""
    global _launched_pid
    _launched_pid = os.getpid()
    unwrap()


def unwrap() -> None:
    current: Any = sys.exit
    if isinstance(current, _SysExit):
        vars(sys)["exit"] = current.__wrapped__


def observe(thread: int | None, observer: "Observer") -> None:
    """Tell ``observer`` of that thread's exits."""
    _observers[thread] = observer


def stop_observing() -> None:
    _observers.clear()
