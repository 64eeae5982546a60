"""Comparing a value between hosts without sending it, and without minding each host's own numbers.

A value such as ``--rank=3`` or ``/logs/vm-3`` differs from host to host by design. Masking a host's
own words would make those agree, but would part ``--steps=1`` on rank 1 from the same on rank 2. So
a value has two digests, and agrees with another if either does.
"""

import hashlib
import re
from collections.abc import Iterable

Fingerprint = tuple[str, str]  # Of the value as it stands, and masked.

_DIGEST_LENGTH = 8
# Not a part of a word or of a decimal fraction.
_NUMBER = r"(?<![0-9])(?<![0-9]\.)0*{}(?![0-9]|\.[0-9])"


class OwnWords:
    """The numbers and the names that are particular to this host."""

    def __init__(self, numbers: Iterable[int], names: Iterable[str]) -> None:
        self._numbers = sorted(set(numbers))
        self._names = sorted(set(filter(None, names)), key=len, reverse=True)

    def fingerprint(self, text: str) -> Fingerprint:
        return _digest(text), _digest(self._masked(text))

    def _masked(self, text: str) -> str:
        for name in self._names:
            text = text.replace(name, "\0")
        for number in self._numbers:
            text = re.sub(_NUMBER.format(number), "\0", text)
        return text


def agree(one: Fingerprint, other: Fingerprint) -> bool:
    return one[0] == other[0] or one[1] == other[1]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:_DIGEST_LENGTH]
