"""Taking out of the check's file what its reader need not learn."""

import re
import socket
from collections.abc import Mapping, Sequence

_ADDRESS = re.compile(r"\b\d{1,3}(\.\d{1,3}){3}\b|\b[0-9a-f]{1,4}(:[0-9a-f]{0,4}){3,7}\b")
_URL = re.compile(r"\b\w+://\S+")
_USER = re.compile(r", user [^)]*\)")
_SHORTEST_SECRET = 8
# The check shows the values of these.
_SHOWN = re.compile(r"TPU_(ACCELERATOR_TYPE|TOPOLOGY|\w*BOUNDS)|TPUCLUSTER_\w+")


def redacted(text: str, hosts: Sequence[str], environ: Mapping[str, str]) -> str:
    """The text without addresses, URLs, names of hosts and users, and values of variables."""
    own_name = socket.gethostname()
    marks = {
        value: f"<{name}>"
        for name, value in environ.items()
        if len(value) >= _SHORTEST_SECRET and not _SHOWN.fullmatch(name)
    }
    marks |= dict.fromkeys([*hosts, own_name, own_name.partition(".")[0]], "<host>")
    for value in sorted(filter(None, marks), key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", marks[value], text)
    return _USER.sub(")", _URL.sub("<url>", _ADDRESS.sub("<address>", text)))
