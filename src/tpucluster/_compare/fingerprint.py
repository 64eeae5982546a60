"""Comparing a value between hosts without sending it, and without minding what identifies a host.

A value such as ``/logs/run-2/host-5`` differs from host to host by design. Masking all of a host's
numbers would not do, since rank 2 would mask the run's number too. So a value has a digest for
each way of reading it, and agrees with another if they have one in common.
"""

import hashlib
import itertools
import re
from collections.abc import Iterator, Mapping

MOST_READINGS = 64

Fingerprint = tuple[str, ...]  # The first digest is of the value as it stands.

_DIGEST_LENGTH = 8
_MOST_PLACES = 64
# Not a part of a longer number or of a decimal fraction.
_NUMBER = r"(?<![0-9])(?<![0-9]\.)0*{}(?![0-9]|\.[0-9])"
# A seed or a port, to which a host may have added its rank.
_SUM = re.compile(r"(.*:|)([0-9]{1,18})", re.DOTALL)
_NAMES_A_NUMBER_OF_THE_HOST = re.compile(
    r"^(-.|arg\d+)$|(rank|id|idx|index|worker|host|node|proc|process|shard|task|slice|replica|part"
    r"|seed|port|offset|num|number)$",
    re.IGNORECASE,
)


class HostIdentity:
    """What is particular to this host. ``numbers`` has them by role, and ``names`` their roles.

    ``roles_of_two`` are those in which the whole job has only the numbers 0 and 1.
    """

    def __init__(
        self,
        numbers: Mapping[str, int],
        names: Mapping[str, str],
        roles_of_two: tuple[str, ...] = (),
    ) -> None:
        self._roles_of_two = roles_of_two
        self._numbers = numbers
        self._names = names
        longest_first = sorted(filter(None, names), key=len, reverse=True)
        patterns = [*map(re.escape, longest_first), *map(_NUMBER.format, numbers.values())]
        self._pattern = re.compile(f"({'|'.join(patterns) or '(?!)'})")

    def for_setting(self, name: str, value: str, *, is_variable: bool) -> "HostIdentity":
        """The identity that a setting may follow. A switch is never a rank.

        JAX's own numbers follow none unless their names say so. An argument's 0 or 1 may, where
        other hosts can show that by having higher ones.
        """
        if not value.isdecimal() or _NAMES_A_NUMBER_OF_THE_HOST.search(name.partition(" in ")[0]):
            return self
        ruled_out = self._numbers if is_variable else self._roles_of_two * (value in ("0", "1"))
        numbers = {role: each for role, each in self._numbers.items() if role not in ruled_out}
        return HostIdentity(numbers, {})

    def fingerprint(self, text: str) -> Fingerprint:
        return tuple(map(short_digest, itertools.islice(self._readings(text), MOST_READINGS)))

    def masked(self, text: str) -> str:
        """The text without this host's identity. It is the same on most hosts of a healthy job."""
        return self._pattern.sub("\0", text)

    def _readings(self, text: str) -> Iterator[str]:
        """The text with ever more of this host's numbers and names replaced by roles."""
        yield text
        if match := _SUM.fullmatch(text):
            for role, number in self._numbers.items():
                yield f"{match[1]}\0{role}+{int(match[2]) - number}"
        parts = self._pattern.split(text, _MOST_PLACES)
        places = range(1, len(parts), 2)
        for size in range(1, len(places) + 1):
            for chosen in itertools.combinations(places, size):
                for roles in itertools.product(*(self._roles(parts[place]) for place in chosen)):
                    masks = dict(zip(chosen, roles, strict=True))
                    yield "".join(masks.get(place, part) for place, part in enumerate(parts))

    def _roles(self, word: str) -> list[str]:
        if word in self._names:
            return [f"\0{self._names[word]}"]
        digits = word.lstrip("0") or "0"
        return [f"\0{role}" for role, number in self._numbers.items() if str(number) == digits]


def agree(one: Fingerprint, other: Fingerprint) -> bool:
    return not set(one).isdisjoint(other)


def short_digest(text: str) -> str:
    """Too short to say anything of a long secret."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:_DIGEST_LENGTH]
