"""Reading files by their content, within limits, and noting what those leave out."""

import os
import stat
import zlib

from tpucluster._compare.messages import Source
from tpucluster._host.processes import CLOCK_SLACK, own_start

LARGEST_FILE = 4 << 20

_MOST_BYTES = 128 << 20  # Of all files together.

Content = bytes | memoryview


class LeftOut:
    """The names of what is not compared, by the reason."""

    def __init__(self) -> None:
        self._names: dict[str, list[str]] = {}

    def add(self, name: str, reason: str) -> None:
        self._names.setdefault(reason, []).append(name)

    def phrases(self) -> dict[str, str]:
        """One for each reason."""
        return {
            reason: f"{names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}, {reason}"
            for reason, names in self._names.copy().items()
        }


class FileReader:
    """Reads regular files alone, and never a pipe or a device."""

    def __init__(self) -> None:
        self.left_out = LeftOut()
        self.written_since_start: set[str] = set()
        self._buffer = bytearray()
        self._bytes_left = _MOST_BYTES
        self._started = own_start() + CLOCK_SLACK

    def read(self, path: str, name: str = "", limit: int = LARGEST_FILE) -> Content | None:
        """The content with Unix's line endings. The next call may overwrite it."""
        try:
            facts = os.stat(path)
            if not stat.S_ISREG(facts.st_mode) or not self._has_room(facts.st_size, name, limit):
                return None
            if facts.st_mtime > self._started:
                self.written_since_start.add(path)
            return self._read(path, facts.st_size)
        except (OSError, ValueError):
            return None

    def _read(self, path: str, size: int) -> Content:
        if size > len(self._buffer):
            self._buffer = bytearray(size)  # Fresh memory for each file would take as long again.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            size = os.readv(descriptor, [self._buffer])
        finally:
            os.close(descriptor)
        if self._buffer.find(b"\r", 0, size) >= 0:
            return bytes(self._buffer[:size]).replace(b"\r\n", b"\n")
        return memoryview(self._buffer)[:size]

    def _has_room(self, size: int, name: str, limit: int) -> bool:
        if size > limit:
            self.left_out.add(name, f"for being over {limit >> 10:,} KiB")
            return False
        if size > self._bytes_left:
            self.left_out.add(name, f"for coming after {_MOST_BYTES >> 20} MiB of files")
            return False
        self._bytes_left -= size
        return True


def has_changed(source: Source) -> bool:
    if not os.path.exists(source.path):
        return not source.is_generated
    return bool(source.digest) and digest_of(FileReader().read(source.path)) != source.digest


def digest_of(content: Content | None) -> str:
    """A checksum, which only has to tell accidents apart."""
    return f"{zlib.crc32(content or b''):08x}"
