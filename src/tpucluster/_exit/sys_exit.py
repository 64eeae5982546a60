"""Seeing ``sys.exit`` on a Python that has no ``sys.monitoring``.

Whether a call ends the program shows only later. Python frees the exception that ends it when no
frame is left, and a handler frees one that it has caught inside a frame. If something keeps the
exception alive, the call ended the program if the outermost frame has not moved since.

``sys.exit(main())`` looks the function up before ``main`` runs. So with TPUCLUSTER_ENABLE the
wrapper goes in as Python starts, and this module imports nothing.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any


class Call:
    def __init__(self, error: SystemExit, frame: "FrameType") -> None:
        self.code, self.handled = error.code, error.__context__
        self.ended_program: bool | None = None
        self.places = [(frame.f_globals, frame.f_code, frame.f_lineno)]
        while frame.f_back is not None:
            frame = frame.f_back
            self.places.append((frame.f_globals, frame.f_code, frame.f_lineno))
        self.outermost, self.instruction = frame, frame.f_lasti


class _Tag:
    """Lives and dies with one SystemExit."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def __del__(self, get_frame: "Any" = sys._getframe) -> None:
        self._call.ended_program = get_frame().f_back is None
        if not self._call.ended_program:
            self._call.handled = None  # Its traceback keeps arrays alive.

    def __reduce__(self) -> "Any":
        return bool, ()


class _Exit:
    """No function, because the original does not become a method in a class."""

    __module__, __name__ = "sys", "exit"

    def __init__(self) -> None:
        self.__wrapped__ = sys.exit
        self.last_call: Call | None = None  # On the main thread.

    def __call__(self, *args: "Any") -> None:
        try:
            self.__wrapped__(*args)
        except SystemExit as error:
            frame = sys._getframe().f_back
            call = frame and Call(error, frame)
            if call and call.outermost.f_code.co_name in OUTERMOST_NAMES:
                self.last_call = call
                vars(error)["_tpucluster"] = _Tag(call)
            raise

    def __reduce__(self) -> str:
        return "exit"


OUTERMOST_NAMES = ("<module>", "_run_module_as_main")  # Of a script, and of python -m.

_wrapper: _Exit | None = None


def wrap() -> None:
    global _wrapper
    if _wrapper is None:
        _wrapper = sys.exit = _Exit()  # type: ignore[assignment]


def wrap_if_needed() -> None:
    if not hasattr(sys, "monitoring"):
        wrap()


def unwrap() -> None:
    global _wrapper
    if _wrapper is not None and vars(sys)["exit"] is _wrapper:
        sys.exit, _wrapper = _wrapper.__wrapped__, None


def final_call() -> Call | None:
    """Once the main thread's program is over: the call that ended it, if one did."""
    call = _wrapper.last_call if _wrapper else None
    if call is not None and call.ended_program is None:
        return call if call.outermost.f_lasti == call.instruction else None
    return call if call and call.ended_program else None
