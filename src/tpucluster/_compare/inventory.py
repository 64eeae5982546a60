"""All that one process compares with the others."""

import contextlib
import fnmatch
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tpucluster._base.deadline import Deadline
from tpucluster._base.interpreter import is_interactive
from tpucluster._base.log import never_failing, warn
from tpucluster._base.settings import Settings
from tpucluster._base.text import fitted
from tpucluster._base.threads import HiddenThread
from tpucluster._compare.arguments import POSITIONAL, named_values
from tpucluster._compare.code import ImportedCode, attributes_of, place_of_module
from tpucluster._compare.fingerprint import HostIdentity, short_digest
from tpucluster._compare.messages import MOST_OPTION_ITEMS, Digests, Item, Items, Subject
from tpucluster._compare.variables import program_variables
from tpucluster._host.own_code import Origin
from tpucluster._net import wire

SCRIPT = f"{POSITIONAL}0"

READING_SECONDS = 2.0  # A network disk may be slow, or stuck.
_ROOM = wire.MAX_PEER_LINE - 200


class Contents(NamedTuple):
    """A process's items at one moment."""

    digests: Digests
    items: Sequence[Item]

    def in_parts(self) -> Iterator[Items]:
        """As messages that each fit a line."""
        part: list[Item] = []
        size = 0
        for item in self.items:
            length = len(wire.encode(item))
            if size + length > _ROOM:
                yield Items(tuple(part), is_last=False)
                part = []
                size = 0
            part.append(item)
            size += length
        yield Items(tuple(part), is_last=True)


class Inventory:
    """The arguments and variables of the settings, and the code as it is imported."""

    def __init__(self, settings: Settings, identity: HostIdentity) -> None:
        self._exempt = [name.lstrip("-") for name in settings.compare_ignore]
        self._is_strict = settings.compare == "strict"
        self._code = ImportedCode()
        self._is_idle = threading.Event()  # No thread reads files.
        self._is_idle.set()
        self._has_warned = False
        found = {
            Subject.ARGUMENT: _arguments(settings),
            Subject.VARIABLE: program_variables(settings),
        }
        texts = [
            (subject, fitted(name, 100), "\n".join(given))
            for subject, values in found.items()
            for name, given in sorted(values.items())
            if not self._is_exempt(name)
        ][:MOST_OPTION_ITEMS]
        self._options = [Item(kind, name, identity.fingerprint(text)) for kind, name, text in texts]
        self._options_digests = (
            short_digest(repr(texts)),
            short_digest(repr([(name, identity.masked(text)) for _, name, text in texts])),
        )
        self.contents = self.refresh()

    @property
    def may_have_grown(self) -> bool:
        return self._code.may_have_grown

    def refresh(self) -> Contents:
        """Take in what has been imported since the last time, as far as READING_SECONDS allow."""
        self._read_in_time()
        code = [item for item in list(self._code.items.values()) if not self._is_exempt(item.name)]
        digest = short_digest(repr(sorted((item.name, item.digests) for item in code)))
        digests = Digests(digest, *self._options_digests, is_strict=self._is_strict)
        self.contents = Contents(digests, [*self._options, *code])
        return self.contents

    def _read_in_time(self) -> None:
        deadline = Deadline(READING_SECONDS)
        if self._is_idle.is_set():
            self._is_idle.clear()
            if not HiddenThread("files", lambda: self._read(deadline)).start():
                self._read(deadline)
        self._is_idle.wait(READING_SECONDS)
        if deadline.expired() and not self._has_warned:
            self._has_warned = True
            warn(
                "some of this host's code is left out of the comparison of hosts, because its "
                f"files could not be read within {READING_SECONDS:g} s."
            )

    def _read(self, deadline: Deadline) -> None:
        with never_failing("comparison"):
            try:
                self._code.take_in_new_modules(deadline)
            finally:
                self._is_idle.set()

    def _is_exempt(self, name: str) -> bool:
        """A flag within a variable goes by its own name, and by the variable's."""
        if not self._exempt:
            return False
        names = [_plain(part.lstrip("-")) for part in name.split(" in ")]
        return any(
            each == _plain(pattern) or fnmatch.fnmatchcase(each, _plain(pattern))
            for each in names
            for pattern in self._exempt
        )


def own_folders() -> list[str]:
    """The folders that may have other names on other hosts."""
    script = place_of_module(attributes_of(sys.modules.get("__main__")))
    folders = [os.path.expanduser("~")]
    with contextlib.suppress(OSError):  # The working folder has been deleted.
        folders.append(os.getcwd())
        if script is not None:
            folders.append(os.path.abspath(script.file).removesuffix(script.path))
    return [folder.rstrip("/") for folder in folders]


def _plain(name: str) -> str:
    return name.lower().replace("-", "_")


def _arguments(settings: Settings) -> dict[str, list[str]]:
    """None where they are a launcher's own, as in Ray's workers and in notebooks."""
    script = place_of_module(attributes_of(sys.modules.get("__main__")))
    if is_interactive() or (script is not None and script.origin is Origin.LIBRARY):
        return {}
    return {SCRIPT: [script.path if script else ""], **named_values(map(str, settings.argv[1:]))}
