"""The lines that are to be logged, with the fields that alerts read."""

from typing import Any, NamedTuple

from tpucluster._watch.messages import Remark


class Line(NamedTuple):
    """One record. Its fields are public, as json_fields."""

    text: str
    fields: dict[str, Any]
    is_shown: bool = False  # The supervisor has written it to standard error.

    @classmethod
    def of(cls, remark: Remark) -> "Line":
        fields = {
            "kind": remark.kind,
            "ranks": list(remark.ranks),
            "seconds": remark.seconds,
            "picture": list(remark.picture),
        }
        return cls(
            "\n  ".join(filter(None, [remark.text, *remark.picture, remark.next_step])), fields
        )


class LogLines:
    """Collects the lines. The loop logs what it finds in ``unlogged``."""

    def __init__(self) -> None:
        self.unlogged: list[Line] = []

    def say(self, remark: Remark, *, is_shown: bool = False, **more: object) -> None:
        text, fields, _ = Line.of(remark)
        self.unlogged.append(Line(text, {**fields, **more}, is_shown))
