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
from tpucluster._compare.configuration import ConfigurationFiles
from tpucluster._compare.files import FileReader
from tpucluster._compare.fingerprint import HostIdentity, short_digest
from tpucluster._compare.messages import (
    MOST_OPTION_ITEMS,
    Digests,
    Extent,
    Item,
    Items,
    Source,
    Subject,
)
from tpucluster._compare.variables import program_variables
from tpucluster._host.own_code import LONGEST_PATH, Origin, site_folder_of
from tpucluster._net import wire

SCRIPT = f"{POSITIONAL}0"

READING_SECONDS = 2.0  # A network disk may be slow, or stuck.
_TOO_SLOW = f"which could not be read within {READING_SECONDS:g} s"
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
    """The settings' arguments and variables, the files that those name, and the imported code."""

    def __init__(self, settings: Settings, identity: HostIdentity) -> None:
        self._settings = settings
        self._ignored = settings.compare_ignore
        self._reader = FileReader()
        self._code = ImportedCode(self._reader)
        self._arguments = _arguments(settings)
        self._ran_out_of_time = False
        self._has_read_configuration = False
        self._is_idle = threading.Event()  # No thread reads files.
        self._is_idle.set()
        self._said: set[str] = set()  # The reasons for leaving something out.
        self._options: list[Item] = []
        self._options_digests = self._take_options(identity)
        self.contents = self.refresh()

    @property
    def may_have_grown(self) -> bool:
        return self._code.may_have_grown

    @property
    def sources(self) -> list[Source]:
        """Where the files and packages are. Later ones are added at the end."""
        return [each for each in list(self._code.sources) if not self._is_ignored(each.name)]

    @property
    def extent(self) -> Extent:
        names: dict[Subject, list[str]] = {subject: [] for subject in Subject}
        for item in self.contents.items:
            names[item.subject].append(item.name)
        return Extent(
            files=len(names[Subject.FILE]),
            configuration_files=tuple(names[Subject.CONFIGURATION]),
            versions=len(names[Subject.VERSION]),
            arguments=sum(name != SCRIPT for name in names[Subject.ARGUMENT]),
            variables=len(names[Subject.VARIABLE]),
            left_out=tuple(self._reader.left_out.phrases().values()),
        )

    def refresh(self) -> Contents:
        """Take in what has been imported since the last time, as far as READING_SECONDS allow."""
        self._read_in_time()
        self._say_what_is_left_out()
        code = [item for item in list(self._code.items.values()) if not self._is_ignored(item.name)]
        digest = short_digest("\0".join(sorted(f"{item.name}\0{item.digests[0]}" for item in code)))
        is_strict = self._settings.compare == "strict"
        digests = Digests(digest, *self._options_digests, is_strict=is_strict)
        self.contents = Contents(digests, [*self._options, *code])
        return self.contents

    def _take_options(self, identity: HostIdentity) -> tuple[str, str]:
        """Returns their digests, as they stand and without this host's identity."""
        found = {
            Subject.ARGUMENT: self._arguments,
            Subject.VARIABLE: program_variables(self._settings),
        }
        texts = [
            (subject, fitted(name, 100), "\n".join(given))
            for subject, values in found.items()
            for name, given in sorted(values.items())
            if not self._is_ignored(name)
        ]
        for _, name, _ in texts[MOST_OPTION_ITEMS:]:
            reason = f"for coming after {MOST_OPTION_ITEMS} arguments and variables"
            self._reader.left_out.add(name, reason)
        masked = []
        for subject, name, text in texts[:MOST_OPTION_ITEMS]:
            own = identity.for_setting(name, text, is_variable=subject is Subject.VARIABLE)
            self._options.append(Item(subject, name, own.fingerprint(text)))
            masked.append((name, own.masked(text)))
        return short_digest(repr(texts[:MOST_OPTION_ITEMS])), short_digest(repr(masked))

    def _read_in_time(self) -> None:
        deadline = Deadline(READING_SECONDS)
        if self._is_idle.is_set():
            self._is_idle.clear()
            if not HiddenThread("files", lambda: self._read(deadline)).start():
                self._read(deadline)
        is_too_slow = not self._is_idle.wait(READING_SECONDS) or self._ran_out_of_time
        if is_too_slow and _TOO_SLOW not in self._said:
            self._reader.left_out.add("some files", _TOO_SLOW)

    def _read(self, deadline: Deadline) -> None:
        with never_failing("comparison"):
            try:
                self._ran_out_of_time = not self._code.take_in_new_modules(deadline)
                if not self._has_read_configuration:
                    self._has_read_configuration = True
                    self._read_configuration()
            finally:
                self._is_idle.set()

    def _read_configuration(self) -> None:
        """A path may be from the folder in which the script began, or from the script's own."""
        home, *others = own_folders()
        folders = [*others[:1], self._settings.text("PWD"), *others[1:]]
        files = ConfigurationFiles(self._reader, list(dict.fromkeys(filter(None, folders))))
        arguments = {
            name: given
            for name, given in self._arguments.items()
            if name != SCRIPT and not self._is_ignored(name)
        }
        for path, content in files.read(arguments):
            name = min(
                (path.removeprefix(f"{each}/") for each in [*folders, home] if each), key=len
            )
            name = name.removeprefix(f"{site_folder_of(name)}/") if site_folder_of(name) else name
            self._code.add_file(
                Subject.CONFIGURATION, fitted(name[-LONGEST_PATH:], 100), path, content
            )

    def _say_what_is_left_out(self) -> None:
        phrases = self._reader.left_out.phrases()
        if news := [phrase for reason, phrase in phrases.items() if reason not in self._said]:
            self._said.update(phrases)
            warn(f"the comparison leaves out {'; '.join(news)}.", "not-compared")

    def _is_ignored(self, name: str) -> bool:
        """A package also goes by its distribution's name."""
        if not self._ignored:
            return False
        names = filter(None, [name, self._code.distribution_names.get(name)])
        return any(is_ignored(each, self._ignored) for each in names)


def is_ignored(name: str, patterns: Sequence[str]) -> bool:
    """A flag within a variable goes by its own name, and by the variable's."""
    names = [_plain(part) for part in name.split(" in ")]
    return any(
        each == _plain(pattern) or fnmatch.fnmatchcase(each, _plain(pattern))
        for each in names
        for pattern in patterns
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
    return name.lstrip("-").lower().replace("-", "_")


def _arguments(settings: Settings) -> dict[str, list[str]]:
    """None where they are a launcher's own, as in Ray's workers and in notebooks."""
    script = place_of_module(attributes_of(sys.modules.get("__main__")))
    if is_interactive() or (script is not None and script.origin is Origin.LIBRARY):
        return {}
    return {SCRIPT: [script.path if script else ""], **named_values(map(str, settings.argv[1:]))}
