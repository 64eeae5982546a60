"""Reading lists of hosts, tpu-env and bounds, and finding the slice's list in the environment.

Each parser raises ValueError with the reason.
"""

import contextlib
import json
import math
import os
import re
import stat
from functools import cached_property, partial
from typing import NamedTuple

from tpucluster._errors import ConfigurationError
from tpucluster._log import warn
from tpucluster._settings import MAX_INPUT_BYTES, Settings
from tpucluster._values.address import Address, is_ip, parse_address
from tpucluster._values.sourced import Sourced, convert
from tpucluster._values.text import counted, quoted, trim, whole_number

_TRIPLE = re.compile(r"([\w.-]*):([\w.-]*):(.+)")
_WORD = re.compile(r"[A-Za-z][A-Za-z']*[:.!]?")
_TPU_ENV_LINE = re.compile(r"([A-Za-z_][\w.-]*)[ \t]*:(.*)")
_TPU_ENV_LANDMARK = re.compile(r"(TPU_)?(ACCELERATOR_TYPE|WORKER_ID|HOST_BOUNDS)|MEGASCALE_\w+")
_MOST_PHRASES = 100  # More bad entries than this make no sentence, so there is no need to go on.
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


def parse_host_list(text: str, *, prose_is_empty: bool = False) -> tuple[str, ...]:
    """One host for each process. Order and repeats are kept, since position is rank."""
    if len(text) > MAX_INPUT_BYTES:
        raise ValueError("it is larger than 1 MiB")
    lines = (line.removesuffix(",") for line in map(trim, trim(text).splitlines()) if line)
    entries = (trim(entry) for line in lines for entry in line.split(","))
    hosts, bad = [], []
    known: dict[str, str] = {}
    for position, entry in enumerate(entries, start=1):
        try:
            hosts.append(known.get(entry) or known.setdefault(entry, _parse_entry(entry).host))
        except ValueError:
            bad.append((position, entry))
            if len(bad) > _MOST_PHRASES:
                break
    if not bad and not hosts:
        raise ValueError("it is blank")
    if not bad:
        return tuple(hosts)
    if bad[0][0] == 1 and _is_prose([entry for _, entry in bad], hosts):
        if prose_is_empty:
            return ()
        raise ValueError("it is a sentence, not a list of hosts")
    position, entry = bad[0]
    raise ValueError(f"entry {position}, {quoted(entry, 80)}, is not a host or host:port")


def _parse_entry(entry: str) -> Address:
    triple = _TRIPLE.fullmatch(entry)
    # "::10.0.0.1" is a triple with two empty fields, though it is valid IPv6 too.
    if triple and ":" not in triple[3] and is_ip(triple[3]):
        return Address(triple[3])
    try:
        return parse_address(entry)
    except ValueError:
        if triple and triple[2]:
            return parse_address(triple[3])
        raise


def _is_prose(bad_entries: list[str], hosts: list[str]) -> bool:
    """Mostly plain words. One word between two commas passes for a host, but has no digits."""
    phrases = (entry.split() for entry in bad_entries if " " in entry)
    words = sum(bool(_WORD.fullmatch(word)) for phrase in phrases for word in phrase)
    return words >= 2 + 2 * len(hosts) and all(map(_WORD.fullmatch, hosts))


def parse_tpu_env(text: str) -> dict[str, str]:
    """Read ``KEY: 'value'`` lines.

    An error page or a cut-off reply must fail here: read as having no MEGASCALE keys, it would
    turn a multislice pod into one slice.
    """
    values: dict[str, str] = {}
    recognised = False
    lines = [line.rstrip() for line in text.split("\n") if line.strip()]
    for number, line in enumerate(lines, start=1):
        pair = _TPU_ENV_LINE.fullmatch(line.strip())
        key, value = (pair[1], pair[2].strip()) if pair else ("", "")
        is_quoted = value.startswith(("'", '"'))
        if not pair or (is_quoted and (len(value) < 2 or value[-1] != value[0])):
            is_aside = line.startswith(("#", "---"))
            cut_short = number == len(lines) and not line[0].isspace()
            if not is_aside and (cut_short or "MEGASCALE_" in line):
                raise ValueError(f"line {number} is not KEY: 'value'")
            continue
        values[key] = value[1:-1].replace("''", "'") if is_quoted else value
        recognised |= bool(_TPU_ENV_LANDMARK.fullmatch(key)) or (key.isupper() and is_quoted)
    if not recognised:
        raise ValueError("it has no KEY: 'value' lines")
    return values


def parse_bounds(text: str) -> int:
    """The product of bounds such as ``2,2,1``."""
    parts = text.removesuffix(",").split(",")
    try:
        sizes = [whole_number(part) for part in parts[:5]]
    except ValueError:
        sizes = [0]
    if len(parts) > 4 or min(sizes) < 1:
        raise ValueError("bounds are up to four positive numbers with commas between")
    return math.prod(sizes)


class SliceList(NamedTuple):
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
            if (text := self._text(name)) is None:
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
        """A file that is not written yet must not turn a pod's host into a job of its own."""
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
