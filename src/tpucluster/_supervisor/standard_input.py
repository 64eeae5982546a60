"""Whether a command that is started again gets the input that it got the first time."""

import array
import contextlib
import fcntl
import os
import re
import stat
import termios
from collections.abc import Sequence

_READS_ITS_SCRIPT = r"\b(python[\d.]*|(ba|da|z)?sh)( -\w+)*( -| -s| /dev/stdin|$)( |;|$)"


class StandardInput:
    """Make it before the command first starts. A file can be read again, and a pipe cannot."""

    def __init__(self, words: Sequence[str]) -> None:
        self._words = words
        self._unread = _unread_bytes()
        self._offset: int | None = None
        with contextlib.suppress(OSError):
            self._offset = os.lseek(0, 0, os.SEEK_CUR)

    def rewind(self) -> None:
        if self._offset is not None:
            with contextlib.suppress(OSError):
                os.lseek(0, self._offset, os.SEEK_SET)

    def why_not_again(self) -> str:
        """An empty script would end with status 0, and so pass for a finished job."""
        may_hold_script = re.search(_READS_ITS_SCRIPT, " ".join(self._words))
        was_read = _is_pipe(0) and (may_hold_script or _unread_bytes() < self._unread)
        if was_read or any(map(_is_pipe, self._words[:2])):
            return "it has read from a pipe, which cannot be read again. Give it a file instead"
        return ""


def _is_pipe(file: int | str) -> bool:
    with contextlib.suppress(OSError, ValueError):
        mode = os.stat(file).st_mode
        return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
    return False


def _unread_bytes() -> int:
    count = array.array("i", [0])
    with contextlib.suppress(OSError):
        fcntl.ioctl(0, termios.FIONREAD, count)
    return count[0]
