"""What each reply to one key means: a value, absence, another try or an error."""

import math
import time
from collections.abc import Callable
from typing import Any

from tpucluster._metadata.connection import Reply
from tpucluster._values.text import printable, quoted, trim

# A key may be 404 early in boot, so one 404 is not believed, nor one 301, 400 or 403.
_DENIAL_SECONDS = 3.0
_DENIAL_REPLIES = 3


class TransientError(Exception):
    pass


class PermanentError(Exception):
    """Its arguments are the cause and the fix."""


class KeyRead:
    """The attempts at one key."""

    def __init__(
        self,
        key: str,
        path: str,
        parse: Callable[[str], Any],
        denial_seconds: float = _DENIAL_SECONDS,
    ) -> None:
        self.key = key
        self.path = path
        self.start = time.monotonic()
        self.attempts = 0
        self.addresses: dict[str, None] = {}
        self.last_cause = ""
        self._parse = parse
        self._values: dict[str, Any] = {}
        self._denial_seconds = denial_seconds
        self._denials: list[float] = []

    def transient(self, cause: str) -> TransientError:
        self.last_cause = cause
        return TransientError(cause)

    def parsed(self, text: str) -> Any:
        try:
            if not trim(text):
                raise ValueError("it is blank")
            if text not in self._values:  # A long list is slow to parse twice.
                self._values[text] = self._parse(text)
            return self._values[text]
        except ValueError as error:
            cause = f"the reply {quoted(text, 80)} is unusable: {printable(str(error))}"
            raise self.transient(cause) from None

    def until_denial_is_final(self) -> float:
        """Seconds until a denial would be final; infinite when none is pending."""
        left = self._denials[0] + self._denial_seconds - time.monotonic() if self._denials else 0
        return left if left > 0 else math.inf

    def interpret(self, reply: Reply) -> str | None:
        cause = f"HTTP {reply.status}"
        check_address = "Check that GCE_METADATA_IP, if set, points at the metadata server."
        if reply.status == 200:
            if reply.body is None:
                raise PermanentError("the reply is larger than 1 MiB", check_address)
            try:
                text = reply.body.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise self.transient("the reply is not UTF-8") from None
            self.parsed(text)
            return text
        if reply.status in (301, 400, 403, 404):
            if not self._denial_has_lasted():
                raise self.transient(cause)
            if reply.status == 404:
                return None
        if reply.status == 403:
            raise PermanentError(
                f"{cause} (forbidden)",
                "Check that the endpoint is enabled and that no proxy intercepts its traffic.",
            )
        if reply.status in (408, 429) or reply.status >= 500:
            raise self.transient(cause)
        raise PermanentError(cause, check_address)

    def _denial_has_lasted(self) -> bool:
        self._denials.append(time.monotonic())
        lasted = self._denials[-1] - self._denials[0]
        repeated = len(self._denials) >= _DENIAL_REPLIES and lasted >= self._denial_seconds
        return repeated or not self._denial_seconds
