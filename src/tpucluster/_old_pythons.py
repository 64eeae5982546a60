"""What only Pythons before 3.12 need.

With TPUCLUSTER_ENABLE this loads as Python starts, so it imports only what is built in.
"""

import sys

TYPE_CHECKING = False  # Type checkers honour the name; importing typing takes milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")

_IS_OLD = sys.version_info < (3, 12)
BARE_RAISE_RESTORES_TRACEBACK = sys.version_info < (3, 11)


def without_collector(read: "Callable[[], T]") -> "T":
    """These Pythons may start the garbage collector in the middle of any C function.

    In ``sys._current_frames``, 3.11.0 to 3.11.8 then hold a lock that freeing a ``threading.local``
    needs, which freezes the process (CPython issue 106883).
    """
    import gc

    if not (_IS_OLD and gc.isenabled()):
        return read()
    gc.disable()
    try:
        return read()
    finally:
        gc.enable()


class _SysExit:
    """The original makes no exception object unless a handler asks for one, so none could be seen.

    This is no function, because the original does not become a method in a class.
    """

    __module__, __name__ = "sys", "exit"

    def __init__(self) -> None:
        self.__wrapped__ = sys.exit

    def __call__(self, *args: "Any") -> None:
        try:
            self.__wrapped__(*args)
        except SystemExit:
            raise

    def __reduce__(self) -> str:
        return "exit"


def wrap_sys_exit(*, is_needed: bool) -> None:
    """Do it early, since ``sys.exit(main())`` looks the function up before ``main`` runs."""
    current: Any = sys.exit
    if _IS_OLD and is_needed != isinstance(current, _SysExit):
        vars(sys)["exit"] = _SysExit() if is_needed else current.__wrapped__
