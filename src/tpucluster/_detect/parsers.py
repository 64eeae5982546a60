"""Reading lists of hosts, tpu-env and bounds. Each parser raises ValueError with the reason."""

import math
import re

from tpucluster._base.address import Address, is_ip, parse_address
from tpucluster._base.settings import MAX_INPUT_BYTES
from tpucluster._base.text import quoted, trim, whole_number

_TRIPLE = re.compile(r"([\w.-]*):([\w.-]*):(.+)")
_WORD = re.compile(r"[A-Za-z][A-Za-z']*[:.!]?")
_TPU_ENV_LINE = re.compile(r"([A-Za-z_][\w.-]*)[ \t]*:(.*)")
_TPU_ENV_LANDMARK = re.compile(r"(TPU_)?(ACCELERATOR_TYPE|WORKER_ID|HOST_BOUNDS)|MEGASCALE_\w+")
_MOST_PHRASES = 100  # More bad entries than this make no sentence, so there is no need to go on.


def parse_host_list(text: str, *, prose_is_empty: bool = False) -> tuple[str, ...]:
    """Read one host for each process. Order and repeats are kept, since position is rank."""
    if len(text) > MAX_INPUT_BYTES:
        raise ValueError("it is larger than 1 MiB")
    lines = (line.removesuffix(",") for line in map(trim, trim(text).splitlines()) if line)
    entries = (trim(entry) for line in lines for entry in line.split(","))
    hosts = []
    bad = []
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
    """Whether a list is mostly plain words. A lone word passes for a host, but has no digits."""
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
