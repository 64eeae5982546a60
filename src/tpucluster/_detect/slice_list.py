"""Finding the slice's list of processes in the environment."""

import contextlib
import json
import os
import stat
from functools import cached_property, partial
from typing import NamedTuple

from tpucluster._base.log import warn
from tpucluster._base.settings import MAX_INPUT_BYTES, Settings
from tpucluster._base.sourced import Sourced, convert
from tpucluster._base.text import counted, quoted, trim
from tpucluster._detect.parsers import (
    parse_bounds,
    parse_host_list,
)
from tpucluster._errors import ConfigurationError

_PATH = "TPU_PROCESS_ADDRESSES_PATH"
_TASK_FIRST = ("CLOUD_TPU_TASK_ID", "TPU_WORKER_ID")
_RANK_VARIABLES = {
    _PATH: _TASK_FIRST,
    "TPU_PROCESS_ADDRESSES": _TASK_FIRST,
    "TPU_WORKER_HOSTNAMES": _TASK_FIRST[::-1],
}
_BOUNDS = ("TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS")
_ALONE = ("127.0.0.1",)  # Not "localhost", which gRPC would look up.
LIST_FIX = "List the slice's processes in rank order, with commas between: 10.0.0.2,10.0.0.3"


class SliceList(NamedTuple):
    """A slice's hosts, one for each process, and where they were listed."""

    hosts: tuple[str, ...]
    source: str
    # Where the rank that goes with this list is. None: in metadata. Empty: it is 0.
    rank_variables: tuple[str, ...] | None


class EnvironmentSearch:
    """Tries the variables in order. ``passed_over`` says why any that is set was of no use."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.passed_over: list[str] = []
        self.listed_text = ""  # The list that was found, as it was written.
        self.found = self._first_list()
        for reason in self.passed_over:
            warn(f"ignoring a variable: {reason}")

    def _first_list(self) -> SliceList | None:
        for name, rank_variables in _RANK_VARIABLES.items():
            text = self._text(name)
            if text is None:
                continue
            hosts = convert(text, partial(parse_host_list, prose_is_empty=True), LIST_FIX).value
            if len(hosts) == 1 and hosts[0].lower() == "local":
                return SliceList(_ALONE, name, ())
            if hosts:
                self.listed_text = text.value
                return SliceList(hosts, name, rank_variables)
            self.passed_over.append(f"{text.source} is not a host list: {quoted(text.value, 80)}")
        return None

    def _text(self, name: str) -> Sourced[str] | None:
        text = self._settings.first(name)
        if text is None or name != _PATH:
            return text
        source = f"The file {quoted(text.value)} ({_PATH})"
        if content := trim(_read_file(text.value, source)):
            return Sourced(content, source)
        self.passed_over.append(f"{source} is empty")
        return None

    def bounds_beyond(self, found: SliceList) -> str:
        """Words for bounds that call for more processes than a variable lists, if they do."""
        text = self._settings.first(*_BOUNDS)
        with contextlib.suppress(ValueError):
            size = parse_bounds(text.value) if text and found.rank_variables else 0
            if text and size > len(found.hosts):
                listed = f"{found.source} lists {counted(len(found.hosts), 'process')}"
                return f"{listed}, but {text.source} {quoted(text.value)} makes {size}"
        return ""

    @cached_property
    def alone_by_bounds(self) -> SliceList | None:
        """This process alone, if there is no list and the bounds are all ones."""
        text = None if self.found else self._settings.first(*_BOUNDS)
        fix = "Set it to bounds such as 2,2,1, or unset it."
        if text is not None and convert(text, parse_bounds, fix).value == 1:
            return SliceList(_ALONE, text.source, ())
        return None

    def refuse_alone_while_file_is_empty(self, found: SliceList) -> None:
        """Raise if an address file that is not written yet would leave this host alone."""
        if self._settings.text(_PATH) and found.source != _PATH and len(found.hosts) == 1:
            raise ConfigurationError(
                f"{self.passed_over[0]}, and {found.source} has this process alone.",
                fix=f"Write the file before the job starts, or unset {_PATH}.",
            )


def _read_file(path: str, source: str) -> str:
    try:
        # Opening a pipe or a device could block for ever.
        if not stat.S_ISREG(os.stat(os.path.expanduser(path)).st_mode):
            raise ValueError("it is not a regular file")
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(MAX_INPUT_BYTES + 1)
        if len(data) > MAX_INPUT_BYTES:
            raise ValueError("it is larger than 1 MiB")
        return data.decode(json.detect_encoding(data))
    except (OSError, ValueError) as error:
        reason = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
        raise ConfigurationError(
            f"{source} cannot be read: {getattr(reason, 'strerror', reason)}.",
            fix=f"Point {_PATH} at a text file of host:port entries, or unset it.",
        ) from None
